"""Results in a Jupyter notebook, and as pandas tables. Neither IPython nor pandas is a dependency."""

import sys
from collections.abc import Iterable, Sequence
from html import escape
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from yolov3.errors import Yolov3Error


def in_notebook() -> bool:
    """Whether this process is the kernel of a notebook, as in Jupyter, Colab or VS Code."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython is not None and hasattr(get_ipython(), "kernel")


def display(content: object, **options: Any) -> Any:
    """IPython's `display`. Call it only in a notebook."""
    return import_module("IPython.display").display(content, **options)


def data_frame(rows: Any, columns: Sequence[str] | None = None) -> Any:
    """A `pandas.DataFrame` of rows, or of a mapping of columns."""
    if find_spec("pandas") is None:
        raise Yolov3Error("to_pandas needs pandas: pip install pandas")
    return import_module("pandas").DataFrame(rows, columns=columns)


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """For `_repr_html_`. The notebook styles it, and every cell stays text."""

    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    return (
        f"<table><thead>{line('th', header)}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )


def html_text(value: object) -> str:
    """Escaped. A notebook would also set whatever stands between two dollar signs as a formula."""
    return escape(str(value)).replace("$", "<span>$</span>")

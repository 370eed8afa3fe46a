"""Results in a Jupyter notebook, and as pandas tables. Neither IPython nor pandas is a dependency."""

import sys
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from html import escape
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from yolov3.errors import Yolov3Error

FIRST_PROGRESS_SECONDS = 1  # a shorter call shows none
PROGRESS_SECONDS = 0.25


def in_notebook() -> bool:
    """Whether this process is the kernel of a notebook, as in Jupyter, Colab or VS Code."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython is not None and hasattr(get_ipython(), "kernel")


def display_html(html: str, **options: Any) -> Any:
    """Call it only in a notebook. It takes the options of IPython's `display`, and returns what that does."""
    return import_module("IPython.display").display({"text/html": html, "text/plain": ""}, raw=True, **options)


class NotebookProgress:
    """A bar in plain HTML, which needs no widgets and so works in every kind of notebook."""

    def __init__(self, description: str, total: float | None) -> None:
        self._description = description
        self._total = total
        self._completed = 0.0
        self._start = time.monotonic()
        self._due = self._start + FIRST_PROGRESS_SECONDS
        self._display_id: str | None = None

    def update(
        self,
        advance: float = 0,
        completed: float | None = None,
        total: float | None = None,
        description: str | None = None,
    ) -> None:
        self._completed = self._completed + advance if completed is None else completed
        self._total = total or self._total
        self._description = description or self._description
        if (now := time.monotonic()) >= self._due:
            self._due = now + PROGRESS_SECONDS
            self._show(self._html(now - self._start))

    def close(self) -> None:
        if self._display_id:
            self._show("")

    def _html(self, seconds: float) -> str:
        description = html_text(self._description)
        if not (self._total and self._completed):
            return f"<progress></progress> {description}"
        share = min(self._completed / self._total, 1)
        left = timedelta(seconds=round(seconds * (1 - share) / share))
        return f'<progress value="{share:.4f}"></progress> {description}: {share:.0%}, {left} left'

    def _show(self, html: str) -> None:
        if self._display_id:
            display_html(html, display_id=self._display_id, update=True)
        else:
            self._display_id = display_html(html, display_id=True).display_id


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

"""Tables, progress bars and users' text on a terminal."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from yolov3.utils.notebook import NotebookProgress, in_notebook


def plain(text: str) -> str:
    """Without the control characters through which a file or class name could drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are aligned to the left, and the others to the right."""
    from rich.cells import cell_len

    lines = [[plain(str(cell)) for cell in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines)]
    for line in lines:
        cells = []
        for column, (cell, width) in enumerate(zip(line, widths)):
            gap = " " * (width - cell_len(cell))
            cells.append(cell + gap if column < left else gap + cell)
        print("  ".join(cells).rstrip())


@contextmanager
def progress_bar(description: str, total: float | None = None, shown: bool = True) -> Iterator[Callable[..., Any]]:
    """Gives a function that takes Rich's `advance`, `completed`, `total` and `description`."""
    if shown and in_notebook():
        with closing(NotebookProgress(description, total)) as progress:
            yield progress.update
        return
    if not shown or not sys.stderr.isatty():
        yield lambda **_: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = list(Progress.get_default_columns())
    if total is not None:
        columns.append(MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(description, total=total)
        yield lambda **changes: bar.update(task, **changes)

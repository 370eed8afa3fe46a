"""The files of a run: settings, models, checkpoint, logs and curves."""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from yolov3.errors import Yolov3Error
from yolov3.media.charts import PALETTE, Chart, Series, side_by_side
from yolov3.options.declaration import members
from yolov3.options.training import Settings
from yolov3.utils.files import is_free, replacing

if TYPE_CHECKING:
    from yolov3.training.checkpoint import Row

LEFTOVERS = ".*.part"  # of a save that was killed
LOCK = ".lock"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best = path / "best.safetensors"
        self.last = path / "last.safetensors"
        self.checkpoint = path / "checkpoint.pt"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock of a run that is killed."""
        from filelock import FileLock, Timeout  # which comes with the train extra

        is_new = not self.path.exists()
        lock = FileLock(self.path / LOCK, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise Yolov3Error(f"another run is writing to {self.path}; wait for it, or give a new folder") from None
        try:
            yield
        finally:
            with suppress(OSError):  # on Windows, releasing the lock deletes it
                (self.path / LOCK).unlink()
            lock.release()
            if is_new and is_free(self.path):
                self.path.rmdir()

    def refuse_if_used(self) -> None:
        """A run writes its checkpoint first. So one that failed before that has left nothing but leftovers."""
        if not self.path.exists():
            return
        if not self.path.is_dir() or not all(x.match(LEFTOVERS) or x.name == LOCK for x in self.path.iterdir()):
            raise Yolov3Error(f"{self.path} is not empty; give a new folder, or continue its run with --resume")

    def refuse_if_no_run(self) -> None:
        if not self.checkpoint.is_file():
            raise Yolov3Error(
                f"there is no run to resume in {self.path}: it has no {self.checkpoint.name}. "
                "If the run failed as it began, give its first command again"
            )

    def remove_leftovers(self) -> None:
        for leftover in self.path.glob(LEFTOVERS):
            leftover.unlink()

    def write_settings(self, settings: Settings) -> None:
        """Without `threads`, which would hold back a larger machine that is given the file."""
        names = dict.fromkeys(["data", "model", *members(Settings)])
        content = {name: settings.get(name) for name in names if name != "threads"}
        self._write_text("settings.yaml", yaml.safe_dump(content, allow_unicode=True, sort_keys=False))

    def write_table(self, history: Sequence["Row"]) -> None:
        text = io.StringIO()
        table = csv.DictWriter(text, _columns(history))
        table.writeheader()
        table.writerows({column: f"{value:.8g}" for column, value in row.items()} for row in history)
        self._write_text("results.csv", text.getvalue())

    def add_to_tensorboard(self, row: "Row") -> None:
        from torch.utils.tensorboard import SummaryWriter  # which is slow to import

        with SummaryWriter(self.path / "tensorboard") as board:
            for column, value in row.items():
                board.add_scalar(column, value, int(row["step"]))

    def write_curves(self, history: Sequence["Row"]) -> None:
        panels = {"Training loss": "loss/", "Validation": "val/", "Learning rate": "lr"}
        charts = [Chart(title, "epoch", "", _curves(history, prefix)) for title, prefix in panels.items()]
        side_by_side([chart.draw() for chart in charts]).save(self.path / "training.png")

    def _write_text(self, name: str, text: str) -> None:
        with replacing(self.path / name) as temporary:
            temporary.write_text(text, encoding="utf-8", newline="")


def _curves(history: Sequence["Row"], prefix: str) -> list[Series]:
    """A line with a dot at each validation, for each column whose name starts with `prefix`."""
    curves = []
    columns = [column for column in _columns(history) if column.startswith(prefix)]
    for column, colour in zip(columns, itertools.cycle(PALETTE)):
        rows = [row for row in history if column in row]
        line = Series([row["epoch"] for row in rows], [row[column] for row in rows], column.rpartition("/")[2], colour)
        curves += [line, line._replace(label="", kind="dots", size=4)]
    return curves


def _columns(history: Sequence["Row"]) -> list[str]:
    return list(dict.fromkeys(column for row in history for column in row))

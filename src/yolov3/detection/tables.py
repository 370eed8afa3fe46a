"""The files that list the detections of a whole run. Each gives a function that adds one image's.

Each image's rows are flushed as they come, so that they survive however the run ends.
"""

import csv
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from yolov3.detection.detections import Detections
from yolov3.formats.label_rows import coco_rows
from yolov3.model.class_names import coco_category_ids, coco_image_id
from yolov3.utils.files import create_unused, safe_cell

Table = Iterator[Callable[[Detections], object]]
WriteRows = Callable[[Iterable[Iterable[object]]], None]
CSV_COLUMNS = ("source", "frame", "name", "class_id", "confidence", "left", "top", "right", "bottom")
END_OF_LIST = b"\n]\n"


@contextmanager
def json_lines(folder: Path) -> Table:
    with create_unused(folder / "detections.jsonl").open("w", encoding="utf-8") as file:
        yield lambda found: print(json.dumps(found.to_dict()), file=file, flush=True)


@contextmanager
def spreadsheet(folder: Path, has_seconds: bool, is_tracked: bool) -> Table:
    """The columns that only some runs have come last, so that the others are always in the same places."""

    def add(found: Detections) -> None:
        seconds = [found.seconds if found.clip else None] if has_seconds else []
        rows = [
            [found.source, found.frame, box["name"], box["class_id"], box["confidence"], *box["xyxy"], *seconds]
            for box in found
        ]
        if found.track_id is not None:
            rows = [[*row, track_id] for row, track_id in zip(rows, found.track_id.tolist())]
        write(rows)

    columns = CSV_COLUMNS + (("seconds",) if has_seconds else ()) + (("track_id",) if is_tracked else ())
    with csv_file(folder / "detections.csv", columns) as write:
        yield add


@contextmanager
def csv_file(path: Path, columns: Sequence[str]) -> Iterator[WriteRows]:
    def write(rows: Iterable[Iterable[object]]) -> None:
        writer.writerows(map(_cell, row) for row in rows)
        file.flush()

    # Without the byte-order mark, Excel garbles other scripts.
    with create_unused(path).open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file)
        write([columns])
        yield write


def _cell(value: object) -> object:
    if isinstance(value, str):
        return safe_cell(value)
    return round(value, 6) if isinstance(value, float) else value


@contextmanager
def coco_results(folder: Path) -> Table:
    """The list is closed after each image, and the next image's rows are written over its end."""
    used_ids: set[int | str] = set()

    def image_id(found: Detections) -> int | str:
        if found.clip:
            return f"{found.source}#{found.frame}"
        own = coco_image_id(Path(found.source or "").stem)
        if own in used_ids:
            return str(found.source)
        used_ids.add(own)
        return own

    def add(found: Detections) -> None:
        rows = coco_rows(image_id(found), found.xyxy, found.confidence, found.class_id, coco_category_ids(found.names))
        if not rows:
            return
        is_first = file.seek(-len(END_OF_LIST), os.SEEK_END) == 1
        text = ("\n" if is_first else ",\n") + ",\n".join(map(json.dumps, rows))
        file.write(text.encode() + END_OF_LIST)
        file.flush()

    with create_unused(folder / "coco-results.json").open("wb") as file:
        file.write(b"[" + END_OF_LIST)
        file.flush()
        yield add

"""The files that list the detections of a whole run. Each gives a function that adds one picture's."""

import csv
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from yolov3.class_names import coco_category_ids
from yolov3.detection.detections import Detections
from yolov3.files import safe_cell, unused

Table = Iterator[Callable[[Detections], object]]


@contextmanager
def json_lines(folder: Path) -> Table:
    with unused(folder / "detections.jsonl").open("x", encoding="utf-8") as file:
        yield lambda found: print(json.dumps(found.to_dict()), file=file)


@contextmanager
def spreadsheet(folder: Path) -> Table:
    # Without the byte-order mark, Excel garbles other scripts.
    with unused(folder / "detections.csv").open("x", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["source", "frame", "name", "class_id", "confidence", "left", "top", "right", "bottom"])
        yield lambda found: writer.writerows(
            [
                safe_cell(found.source or ""),
                found.frame,
                safe_cell(x["name"]),
                x["class_id"],
                x["confidence"],
                *x["xyxy"],
            ]
            for x in found
        )


@contextmanager
def coco_results(folder: Path) -> Table:
    def add(found: Detections) -> None:
        stem, categories = Path(found.source or "").stem, coco_category_ids(found.names)
        number = stem.rpartition("_")[2] if stem.startswith("COCO_") else stem
        for detection in found:
            left, top, right, bottom = detection["xyxy"]
            row = {
                "image_id": int(number) if number.isdecimal() else stem,
                "category_id": categories[detection["class_id"]],
                "bbox": [left, top, round(right - left, 2), round(bottom - top, 2)],
                "score": detection["confidence"],
            }
            file.write(("\n" if file.tell() == 1 else ",\n") + json.dumps(row))

    with unused(folder / "coco-results.json").open("x", encoding="utf-8") as file:
        file.write("[")
        try:
            yield add
        finally:
            file.write("\n]\n")


TABLES = {"json": json_lines, "csv": spreadsheet, "coco": coco_results}

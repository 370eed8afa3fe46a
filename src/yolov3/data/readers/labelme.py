"""LabelMe and X-AnyLabeling: a JSON file of shapes for each image."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from yolov3.data.locating import Finder, label_stems
from yolov3.data.readers.names import NOT_CLASSES
from yolov3.data.records import (
    Box,
    LabelError,
    Reading,
    Record,
    are_fractions,
    class_name,
    number,
    read_json,
    recorded_size,
)
from yolov3.data.shapes import Corners, bounds, centred, union
from yolov3.data.splits import split_of_folder

WITHOUT_AREA = ("point", "points", "line", "linestrip", "polyline")
FROM_TWO_CORNERS = ("rectangle", "mask", "polygon", "rotation")


def read_labelme(root: Path, files: Sequence[Path]) -> Reading:
    reading = Reading("labelme")
    paths = [path for path in files if path.suffix.lower() == ".json"]
    finder = Finder.of_images(reading, root, label_stems(paths), files)
    for path in paths:
        with reading.skipping(path):
            content = read_json(path)
            if isinstance(content, dict) and isinstance(content.get("shapes"), list):
                reading.records.append(_record(reading, path, content, finder, split_of_folder(path.parent, root)))
            elif path.stem in finder:
                raise LabelError("it has no list of shapes; save the file again from LabelMe")
    reading.add_unlabelled(finder.unused())
    return reading


def _record(reading: Reading, path: Path, content: dict[str, Any], finder: Finder, split: str | None) -> Record:
    image = finder.image_of(path, split, str(content.get("imagePath", "")))
    objects: dict[object, Box] = {}
    for place, shape in enumerate(content["shapes"], 1):
        where = f"shape {place}"
        try:
            box = _box(reading, path, shape, where)
        except (AttributeError, KeyError, IndexError, TypeError, ValueError):
            raise LabelError(f"{where} needs a label and points; save the file again from LabelMe") from None
        if box:
            # The visible parts of an object that something hides share a label and a group.
            key = place if shape.get("group_id") in (None, "") else (box.label, str(shape["group_id"]))
            objects[key] = objects[key]._replace(xyxy=union(objects[key].xyxy, box.xyxy)) if key in objects else box
    if are_fractions(objects.values()):
        raise LabelError("its points are fractions of the image, but LabelMe's are pixels; export it again")
    size = recorded_size(content.get("imageWidth"), content.get("imageHeight"))
    return Record(path, image, list(objects.values()), split, size)


def _box(reading: Reading, path: Path, shape: dict[str, Any], where: str) -> Box | None:
    shape_type = (shape.get("shape_type") or "polygon").strip().lower()
    name = class_name(shape["label"], where)
    if shape_type in WITHOUT_AREA or name in NOT_CLASSES:
        message = f"{where}, {name} ({shape_type}), outlines no object and is not used; draw a rectangle"
        reading.report("note", path, message)
        return None
    points = [(number(x, f"a point of {where}"), number(y, f"a point of {where}")) for x, y in shape["points"]]
    attributes = {"difficult": shape.get("difficult")}
    for key in ("flags", "attributes"):
        if isinstance(shape.get(key), dict):
            attributes |= shape[key]
    return Box(name, _corners(shape_type, points, where), reading.box_kind(path, attributes), where=where)


def _corners(shape_type: str, points: list[tuple[float, float]], where: str) -> Corners:
    if shape_type == "circle" and len(points) == 2:  # its centre, and a point on its rim
        diameter = 2 * math.dist(*points)
        return centred(*points[0], diameter, diameter)
    if len(points) < 3 and shape_type not in FROM_TWO_CORNERS:
        raise LabelError(f"{where} is of the unknown type {shape_type}, and its points outline nothing; draw a box")
    return bounds(points)

"""The regions of a Label Studio annotation, as boxes. Their numbers are percentages of the upright image."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from yolov3.data.readers.documents import expecting
from yolov3.data.records import IGNORE_FLAGS, Box, LabelError, Reading, class_name, number
from yolov3.data.shapes import Corners, bounds, ellipse_bounds

Region = dict[str, Any]
# By a key of their values. Passing over such a region would teach its object as background.
UNREADABLE = {
    "rle": "brush strokes",
    "bitmasklabels": "bitmasks",
    "imageDataURL": "bitmasks",
    "vertices": "vector paths",
    "sequence": "video tracks",
}


def region_boxes(reading: Reading, path: Path, regions: Iterable[Region], image: str) -> list[Box]:
    """Each control of the labelling interface repeats a region's shape, with its own labels, choices or text."""
    by_shape: dict[Corners, list[Region]] = {}
    boxes = []
    with expecting(f"a region of {image} lacks its position or its labels"):
        for region in regions:
            value = region.get("value") or {}
            if kind_name := next((name for key, name in UNREADABLE.items() if key in value), None):
                raise LabelError(f"{image} has {kind_name}, which cannot be read; draw rectangles")
            if corners := _corners(region, f"a region of {image}"):
                by_shape.setdefault(corners, []).append(region)
            elif "x" in value:
                reading.report("note", path, f"the points on {image} outline no object and are not used; draw a box")
        if len({part.get("to_name") for parts in by_shape.values() for part in parts}) > 1:
            raise LabelError(f"the task of {image} has regions on several images; give each image a task of its own")
        for place, (corners, parts) in enumerate(by_shape.items(), 1):
            where = f"region {place} of {image}"
            notes = [text for part in parts for text in (part.get("meta") or {}).get("text") or ()]
            kind = reading.box_kind(path, {text: True for text in notes if text in IGNORE_FLAGS})
            boxes += [Box(class_name(label, where), corners, kind, where=where) for label in _labels(parts)]
    return boxes


def _labels(parts: list[Region]) -> list[str | None]:
    """A plain rectangle may get its class from a choice. [None] if it has none."""
    for ending in ("labels", "choices"):
        lists = [labels for part in parts for key, labels in part["value"].items() if key.endswith(ending)]
        if found := [label for labels in lists for label in (labels if isinstance(labels, list) else [labels])]:
            return list(dict.fromkeys(found))
    return [None]


def _corners(region: Region, where: str) -> Corners | None:
    """As fractions of the image. None for a point, or for a choice about the whole image."""
    value = region.get("value") or {}
    if "points" in value:
        return bounds((number(x, where) / 100, number(y, where) / 100) for x, y in value["points"])
    if "height" not in value and "radiusX" not in value:
        return None
    radians = math.radians(number(value.get("rotation") or 0, f"the rotation of {where}"))
    aspect = _aspect_ratio(region, where) if radians else 1  # a turn is true only where both axes have one unit
    keys = ("x", "y", "radiusX", "radiusY") if "radiusX" in value else ("x", "y", "width", "height")
    x, y, across, down = (number(value.get(key), f"the {key} of {where}") / 100 for key in keys)
    bounds_of = ellipse_bounds if "radiusX" in value else _rectangle_bounds
    left, top, right, bottom = bounds_of(x * aspect, y, across * aspect, down, radians)
    return left / aspect, top, right / aspect, bottom


def _aspect_ratio(region: Region, where: str) -> float:
    width = number(region.get("original_width"), f"the original_width of {where}, which is rotated,")
    height = number(region.get("original_height"), f"the original_height of {where}, which is rotated,")
    return max(width, 1) / max(height, 1)


def _rectangle_bounds(x: float, y: float, width: float, height: float, radians: float) -> Corners:
    """It is turned clockwise about its first corner, and not about its centre."""
    cos = math.cos(radians)
    sin = math.sin(radians)
    offsets = [(0, 0), (width, 0), (width, height), (0, height)]
    return bounds((x + across * cos - down * sin, y + across * sin + down * cos) for across, down in offsets)

"""The shapes of CVAT's XML, as boxes."""

import math
from collections.abc import Iterable
from pathlib import Path

from yolov3.data.readers.xml_files import Element
from yolov3.data.records import Box, LabelError, Reading, class_name, number
from yolov3.data.shapes import Corners, bounds, ellipse_bounds, rotated_bounds, union

WITH_AREA = ("box", "polygon", "ellipse", "mask")
WITHOUT_AREA = ("points", "polyline", "skeleton", "cuboid", "tag")


def image_boxes(reading: Reading, path: Path, shapes: Iterable[Element]) -> list[Box]:
    """The outlines that share a label and a group are the visible parts of one object."""
    objects: dict[object, Box] = {}
    for place, shape in enumerate(shapes):
        if box := shape_box(reading, path, shape, shape.get("label")):
            is_part = shape.tag != "box" and shape.get("group_id", "0") != "0"
            key = (box.label, shape.get("group_id")) if is_part else place
            objects[key] = box._replace(xyxy=union(box.xyxy, objects[key].xyxy)) if key in objects else box
    return list(objects.values())


def shape_box(reading: Reading, path: Path, shape: Element, label: str | None) -> Box | None:
    line = shape.sourceline
    if shape.tag not in WITH_AREA:
        reading.report("note", path, f"the <{shape.tag}> of {label} outlines no object and is not used; draw a box")
        return None
    attributes = {item.get("name", ""): item.text for item in shape.iterchildren("attribute")}
    return Box(class_name(label, "a shape", line), _corners(shape), reading.box_kind(path, attributes), line=line)


def _corners(shape: Element) -> Corners:
    line = shape.sourceline

    def numbers(*names: str) -> list[float]:
        return [number(shape.get(name), name, line) for name in names]

    radians = math.radians(number(shape.get("rotation", 0), "rotation", line))
    if shape.tag == "box":
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        return rotated_bounds((left, top, right, bottom), radians)
    if shape.tag == "ellipse":
        x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
        return ellipse_bounds(x, y, x_radius, y_radius, radians)
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    points = [point.split(",") for point in shape.get("points", "").strip(" ;").split(";")]
    if any(len(point) != 2 for point in points):
        raise LabelError("a polygon's points must be x,y;x,y and so on; export it again", line)
    return bounds((number(x, "a point", line), number(y, "a point", line)) for x, y in points)

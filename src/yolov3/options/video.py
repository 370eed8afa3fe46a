"""The options of following objects through a video, counting them and hiding them."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Any

from yolov3.errors import Yolov3Error
from yolov3.options.declaration import Option
from yolov3.options.detection import Count, DetectOptions, LoadOptions

MAX_SHAPES = 100
MAX_CORNERS = 1000
MAX_COORDINATE = 1e6

Point = tuple[float, float]
Shape = tuple[Point, ...]
ShapesLike = str | Sequence[Any]  # one shape or several, each as text, as numbers, or as (x, y) pairs


def parse_lines(value: object) -> tuple[Shape, ...]:
    lines = _shapes("line", value, "X1,Y1,X2,Y2")
    for line in lines:
        if len(line) != 2 or line[0] == line[1]:
            raise Yolov3Error(f"a line is two different points, X1,Y1,X2,Y2, not {as_text(line)}")
    return lines


def parse_zones(value: object) -> tuple[Shape, ...]:
    zones = _shapes("zone", value, "X1,Y1,X2,Y2,X3,Y3...")
    for zone in zones:
        if not 3 <= len(zone) <= MAX_CORNERS:
            raise Yolov3Error(f"a zone has 3 to {MAX_CORNERS:,} corners, X1,Y1,X2,Y2,X3,Y3..., not {as_text(zone)}")
        if not sum(x1 * y2 - x2 * y1 for (x1, y1), (x2, y2) in edges(zone)):
            raise Yolov3Error(f"the zone {as_text(zone)} has no area; give its corners in order round it")
    return zones


def edges(polygon: Shape) -> list[tuple[Point, Point]]:
    return list(zip(polygon, polygon[1:] + polygon[:1]))


def as_text(shape: Shape) -> str:
    return ",".join(f"{x:g},{y:g}" for x, y in shape)[:80]


def _shapes(kind: str, value: object, form: str) -> tuple[Shape, ...]:
    several = value if isinstance(value, list | tuple) and not any(map(_is_part_of_shape, value)) else [value]
    if len(several) > MAX_SHAPES:
        raise Yolov3Error(f"there may be up to {MAX_SHAPES} {kind}s, not {len(several):,}")
    shapes = []
    for shape in several:
        numbers = _numbers(shape)
        if not numbers or len(numbers) % 2 or not all(abs(number) <= MAX_COORDINATE for number in numbers):
            raise Yolov3Error(f"a {kind} is {form}, in pixels, not {repr(shape)[:80]}")
        shapes.append(tuple(zip(numbers[::2], numbers[1::2])))
    return tuple(shapes)


def _is_part_of_shape(item: object) -> bool:
    """Whether it is a coordinate or a point."""
    return isinstance(item, int | float) or (isinstance(item, list | tuple) and len(_numbers(item)) == 2)


def _numbers(shape: object) -> list[float]:
    """Brackets and spaces are passed over, so a list of points can be pasted. What is no number gives NaN."""
    try:
        return [float(word) for word in re.findall(r"[^\s,，;()[\]]+", str(shape))]
    except ValueError:
        return [math.nan]


Blur = Annotated[bool, Option("Hide the detected objects beyond recognition, in every output.", False)]
Lines = Annotated[
    ShapesLike,
    Option(
        "Count what crosses this line, by class and direction. May be repeated.",
        metavar="X1,Y1,X2,Y2",
        parse=parse_lines,
        is_repeatable=True,
    ),
]
Zones = Annotated[
    ShapesLike,
    Option(
        "Count what is in this polygon, and for how long. May be repeated.",
        metavar="X1,Y1,X2,Y2,X3,Y3...",
        parse=parse_zones,
        is_repeatable=True,
    ),
]


class ImageOptions(DetectOptions, total=False):
    """The keywords of calling a `Detector`."""

    blur: Blur


class StreamOptions(ImageOptions, total=False):
    """The keywords of `Detector.stream`."""

    track: Annotated[bool, Option("Give each object an id that it keeps from frame to frame.", False)]
    line: Lines
    zone: Zones
    every: Annotated[Count, Option("Use only every Nth frame of a video.", 1, "N")]


def is_tracked(options: StreamOptions) -> bool:
    return bool(options.get("track") or options.get("line") or options.get("zone"))


class DetectCommandOptions(LoadOptions, StreamOptions):
    """The options of `yolov3 detect`."""

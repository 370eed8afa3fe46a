"""The upright box round a shape."""

import math
from collections.abc import Iterable

Corners = tuple[float, float, float, float]  # left, top, right, bottom


def bounds(points: Iterable[tuple[float, float]]) -> Corners:
    xs, ys = zip(*points)
    return min(xs), min(ys), max(xs), max(ys)


def centred(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def rotated_bounds(box: Corners, radians: float) -> Corners:
    """The bounds of a box that is rotated about its centre."""
    if not radians:
        return box
    left, top, right, bottom = box
    width = abs(right - left)
    height = abs(bottom - top)
    # Rounded, so that a quarter turn gives whole pixels again.
    cos = round(abs(math.cos(radians)), 12)
    sin = round(abs(math.sin(radians)), 12)
    return centred((left + right) / 2, (top + bottom) / 2, width * cos + height * sin, width * sin + height * cos)


def ellipse_bounds(x: float, y: float, x_radius: float, y_radius: float, radians: float) -> Corners:
    cos = math.cos(radians)
    sin = math.sin(radians)
    return centred(x, y, 2 * math.hypot(x_radius * cos, y_radius * sin), 2 * math.hypot(x_radius * sin, y_radius * cos))


def union(first: Corners, second: Corners) -> Corners:
    return bounds([first[:2], first[2:], second[:2], second[2:]])

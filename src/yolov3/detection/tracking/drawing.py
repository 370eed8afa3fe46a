"""Zones, lines, their running totals and the tracks' trails on a frame."""

import math

from PIL import Image, ImageDraw

from yolov3.detection.tracking.records import Direction, LineCount, Tracking, ZoneCount
from yolov3.media.colours import track_colour
from yolov3.media.drawing import drawing_scale, tag_image
from yolov3.options.video import Point, Shape

LINE_COLOUR = (255, 214, 10)
ZONE_COLOUR = (48, 219, 240)
ZONE_OPACITY = 40  # of 255
TOTALS_PLACE = 0.1  # along a line, where they are seldom in the objects' way
STEPS: dict[Direction, Point] = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}


def draw_tracking(image: Image.Image, tracking: Tracking, track_ids: list[int]) -> None:
    """Draw the zones, the lines and the trails of these tracks on `image`."""
    thickness = max(round(2 * drawing_scale(image.size)), 1)
    tracking = _fitted(tracking, image)
    draw = ImageDraw.Draw(image, "RGBA")
    for zone in tracking.zones:
        draw.polygon(zone.points, (*ZONE_COLOUR, ZONE_OPACITY))
        draw.line(zone.points + zone.points[:1], ZONE_COLOUR, thickness)
    for line in tracking.lines:
        draw.line(line.points, LINE_COLOUR, thickness)
    for track_id in track_ids:
        draw.line(tracking.trails[track_id], track_colour(track_id), thickness)


def draw_totals(image: Image.Image, tracking: Tracking) -> None:
    """These come last, so that no box or label covers them."""
    font_size = max(round(16 * drawing_scale(image.size)), 10)
    tracking = _fitted(tracking, image)
    for number, zone in enumerate(tracking.zones, 1):
        _draw_occupancy(image, zone, number, font_size)
    for number, line in enumerate(tracking.lines, 1):
        _draw_crossings(image, line, f"line {number} " if len(tracking.lines) > 1 else "", font_size)


def _fitted(tracking: Tracking, image: Image.Image) -> Tracking:
    """With its points in the pixels of `image`, which differ if the video has changed its resolution."""
    if tracking.size == image.size:
        return tracking

    def fit(shape: Shape) -> Shape:
        return tuple((x * image.width / tracking.size.width, y * image.height / tracking.size.height) for x, y in shape)

    return tracking._replace(
        trails={track_id: fit(trail) for track_id, trail in tracking.trails.items()},
        lines=tuple(line._replace(points=fit(line.points)) for line in tracking.lines),
        zones=tuple(zone._replace(points=fit(zone.points)) for zone in tracking.zones),
    )


def _draw_occupancy(image: Image.Image, zone: ZoneCount, number: int, font_size: int) -> None:
    tag = tag_image(f"zone {number}: {zone.occupancy.total()} now, {zone.visits} in all", ZONE_COLOUR, font_size)
    x, y = min(zone.points, key=lambda point: point[::-1])
    _draw_within(image, tag, (x, y - tag.height))


def _draw_crossings(image: Image.Image, line: LineCount, prefix: str, font_size: int) -> None:
    """Each direction's total stands on the side to which it leads."""
    (x1, y1), (x2, y2) = sorted(line.points, key=sum)
    x = x1 + TOTALS_PLACE * (x2 - x1)
    y = y1 + TOTALS_PLACE * (y2 - y1)
    for direction in line.directions:
        tag = tag_image(f"{prefix}{direction}: {line.towards(direction).total()}", LINE_COLOUR, font_size)
        step_x, step_y = STEPS[direction]
        width, height = tag.size
        gap = font_size / 4
        corner = x + step_x * (width / 2 + gap) - width / 2, y + step_y * (height / 2 + gap) - height / 2
        _draw_within(image, tag, corner)


def _draw_within(image: Image.Image, tag: Image.Image, corner: Point) -> None:
    x, y = map(math.floor, corner)
    left = max(min(x, image.width - tag.width), 0)
    top = max(min(y, image.height - tag.height), 0)
    image.paste(tag, (left, top))

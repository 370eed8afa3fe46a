"""What tracking reports."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

from yolov3.ops.size import Size
from yolov3.options.video import Shape

Direction = Literal["up", "down", "left", "right"]


@dataclass(eq=False)
class Crossing:
    """A track crossed a line. `name` follows the track's vote until `is_final`, or until the video ends."""

    frame: int
    seconds: float
    line: int  # from 1, in the order given
    track_id: int
    name: str
    direction: Direction
    is_final: bool = False


@dataclass(eq=False)
class Visit:
    """A track entered a zone. `name` and `duration` go on changing until `is_final`, or until the video ends."""

    frame: int
    seconds: float
    zone: int  # from 1, in the order given
    track_id: int
    name: str
    duration: float = 0  # seconds spent inside
    is_final: bool = False


class LineCount(NamedTuple):
    points: Shape  # in pixels
    directions: tuple[Direction, Direction]  # up and down, or left and right
    totals: Counter[tuple[str, Direction]]  # so far, by class name and direction

    def towards(self, direction: Direction) -> Counter[str]:
        return Counter({name: count for (name, way), count in self.totals.items() if way == direction})


class ZoneCount(NamedTuple):
    points: Shape
    occupancy: Counter[str]  # what is inside now, by class name
    visits: int = 0  # so far
    time_spent: float = 0  # the seconds of all those visits together
    most_at_once: int = 0


class Tracking(NamedTuple):
    """The state of the tracks, lines and zones at one frame."""

    size: Size  # of the first frame, in whose pixels all the points are
    tracks: Counter[str]  # how many there have been, by class name
    trails: dict[int, Shape]  # the latest centres of each track in the frame, oldest first
    lines: tuple[LineCount, ...]
    zones: tuple[ZoneCount, ...]
    crossings: tuple[Crossing, ...]  # made in this frame
    visits: tuple[Visit, ...]  # begun in this frame


class Sighting(NamedTuple):
    """One track's box in one frame."""

    track_id: int
    name: str
    x: float  # of its centre
    y: float
    width: float
    height: float

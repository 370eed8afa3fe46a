"""Count the tracks that cross a line.

A track crosses when its box's centre does. Boxes jitter, so a change of side counts only once the centre is, or has
just been, well away from the line. An object that hovers on the line therefore counts once, and one parked on it never.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from yolov3.detection.tracking.records import Crossing, Direction, LineCount, Sighting
from yolov3.options.video import Shape

FIRST_CLEARANCE = 0.25  # how far from the line is well away, in the box's own extent across the line
LATER_CLEARANCE = 0.5  # to cross again, the whole box must have left the line
VOTING_SECONDS = 2  # for how long a crossing's class follows its track's


class _Place(NamedTuple):
    """Of a box, in the line's own axes."""

    along: float  # 0 to 1 between the line's ends
    across: float  # pixels to one side of the line or the other
    extent: float  # the box's size in that direction


@dataclass(slots=True)
class _Passage:
    """One track's progress across the line."""

    place: _Place  # its latest
    is_beyond: bool  # the side on which it is counted to be, which lags behind its place
    farthest: float  # that it has been from the line on that side
    extent: float  # its largest there, since a box that shrinks to a part of its object moves its centre too
    needed_clearance: float = FIRST_CLEARANCE
    passed_between_ends: bool = False  # at its latest change of side


class LineCounter:
    def __init__(self, number: int, points: Shape) -> None:
        self._number = number
        (x1, y1), (x2, y2) = points
        self._start = x1, y1
        self._length = math.hypot(x2 - x1, y2 - y1)
        self._normal = (y1 - y2) / self._length, (x2 - x1) / self._length
        self._passages: dict[int, _Passage] = {}
        self._open: list[Crossing] = []
        self._final_totals: Counter[tuple[str, Direction]] = Counter()
        is_flat = abs(x2 - x1) >= abs(y2 - y1)
        self.count = LineCount(points, ("up", "down") if is_flat else ("left", "right"), Counter())

    def begin(self, first: Sighting) -> None:
        """Take a new track's first sighting."""
        place = self._place(first)
        self._passages[first.track_id] = _Passage(place, place.across > 0, abs(place.across), place.extent)

    def update(self, sightings: dict[int, Sighting], frame: int, seconds: float) -> list[Crossing]:
        """Take a frame's sightings, by track id. Returns the crossings that they make."""
        crossings = [
            Crossing(frame, seconds, self._number, sighting.track_id, sighting.name, direction)
            for sighting in sightings.values()
            if (direction := self._move(sighting))
        ]
        self._open += crossings
        if self._open:
            self._update_totals(sightings, seconds)
        return crossings

    def forget(self, track_id: int) -> None:
        self._passages.pop(track_id, None)

    def _place(self, sighting: Sighting) -> _Place:
        start_x, start_y = self._start
        normal_x, normal_y = self._normal
        return _Place(
            along=((sighting.x - start_x) * normal_y - (sighting.y - start_y) * normal_x) / self._length,
            across=(sighting.x - start_x) * normal_x + (sighting.y - start_y) * normal_y,
            extent=abs(normal_x) * sighting.width + abs(normal_y) * sighting.height,
        )

    def _move(self, sighting: Sighting) -> Direction | None:
        """The direction in which the track has crossed, if it has."""
        passage = self._passages[sighting.track_id]
        before = passage.place
        passage.place = place = self._place(sighting)
        passage.extent = max(passage.extent, place.extent)
        is_beyond = place.across > 0
        if is_beyond != (before.across > 0):
            share_of_step = before.across / (before.across - place.across)
            passage.passed_between_ends = 0 <= before.along + share_of_step * (place.along - before.along) <= 1
        farthest = max(passage.farthest, abs(place.across))
        if is_beyond == passage.is_beyond:
            passage.farthest = farthest
            return None
        if farthest < passage.needed_clearance * passage.extent:
            return None
        passage.is_beyond = is_beyond
        passage.farthest = abs(place.across)
        passage.extent = max(before.extent, place.extent)
        passage.needed_clearance = LATER_CLEARANCE
        return self._direction(is_beyond) if passage.passed_between_ends else None

    def _direction(self, is_along_normal: bool) -> Direction:
        """As it looks in the frame, so that the order of the line's ends does not matter."""
        normal_x, normal_y = self._normal
        if "down" in self.count.directions:
            return "down" if (normal_y > 0) == is_along_normal else "up"
        return "right" if (normal_x > 0) == is_along_normal else "left"

    def _update_totals(self, sightings: dict[int, Sighting], seconds: float) -> None:
        for crossing in self._open:
            if sighting := sightings.get(crossing.track_id):
                crossing.name = sighting.name
            if seconds - crossing.seconds >= VOTING_SECONDS:
                crossing.is_final = True
                self._final_totals[crossing.name, crossing.direction] += 1
        self._open = [crossing for crossing in self._open if not crossing.is_final]
        totals = self._final_totals.copy()
        totals.update((crossing.name, crossing.direction) for crossing in self._open)
        self.count = self.count._replace(totals=totals)

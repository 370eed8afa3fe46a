"""Count the tracks inside a polygon, and time their visits. A track is inside when its box's centre is."""

from collections import Counter
from dataclasses import dataclass

from yolov3.detection.tracking.records import Sighting, Visit, ZoneCount
from yolov3.options.video import Shape, edges

OUTSIDE_SECONDS = 1  # a track that is back sooner has only hovered on the edge, and its visit goes on
BLINK_SECONDS = 0.5  # a track that is not detected counts as an occupant for so long


@dataclass(slots=True)
class _Stay:
    visit: Visit
    last_inside: float
    is_inside: bool = False  # when it was last seen


class ZoneCounter:
    def __init__(self, number: int, points: Shape) -> None:
        self._number = number
        self._edges = edges(points)
        self._stays: dict[int, _Stay] = {}
        self.count = ZoneCount(points, Counter())

    def update(self, sightings: dict[int, Sighting], frame: int, seconds: float, step: float) -> list[Visit]:
        """Take a frame's sightings, by track id. A frame lasts for `step` seconds. Returns the visits that begin."""
        begun = []
        time_spent = self.count.time_spent
        for track_id, sighting in sightings.items():
            is_inside = self._contains(sighting.x, sighting.y)
            if is_inside and track_id not in self._stays:
                begun.append(Visit(frame, seconds, self._number, track_id, sighting.name))
                self._stays[track_id] = _Stay(begun[-1], seconds)
            stay = self._stays.get(track_id)
            if stay is None:
                continue
            stay.visit.name = sighting.name
            if is_inside:
                elapsed = seconds - stay.last_inside if stay.is_inside else step
                stay.visit.duration += elapsed
                time_spent += elapsed
                stay.last_inside = seconds
            elif seconds - stay.last_inside > OUTSIDE_SECONDS:
                self.forget(track_id)
            stay.is_inside = is_inside
        occupancy = Counter(
            stay.visit.name
            for stay in self._stays.values()
            if stay.is_inside and seconds - stay.last_inside <= BLINK_SECONDS
        )
        most_at_once = max(self.count.most_at_once, occupancy.total())
        self.count = ZoneCount(self.count.points, occupancy, self.count.visits + len(begun), time_spent, most_at_once)
        return begun

    def forget(self, track_id: int) -> None:
        if stay := self._stays.pop(track_id, None):
            stay.visit.is_final = True

    def _contains(self, x: float, y: float) -> bool:
        """A ray from a point inside meets an odd number of edges."""
        is_inside = False
        for (x1, y1), (x2, y2) in self._edges:
            if (y1 > y) != (y2 > y) and x < x1 + (y - y1) * (x2 - x1) / (y2 - y1):
                is_inside = not is_inside
        return is_inside

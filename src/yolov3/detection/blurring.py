"""`blur`: results whose pixels no longer hold the objects that were detected.

Everything that is drawn, cropped or shown comes from a result's pixels, so no output can hold what is hidden here.
"""

import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yolov3.detection.detections import Detections
from yolov3.detection.tracking.following import assign_tracks, rescaled
from yolov3.detection.tracking.track import Match
from yolov3.detection.tracking.tracker import Tracker
from yolov3.media.hiding import hide
from yolov3.ops.boxes import centres, sizes
from yolov3.ops.size import Size

HOLD_SECONDS = 2  # after an object was last detected
LEAD_SECONDS = 1.5  # before it is first detected; frames wait for so long
LEAST_FRAMES = 2  # of either, where frames are far apart
MAX_WAITING_BYTES = 512 << 20
VELOCITY_SECONDS = 0.5  # of sightings that are kept, to tell how the object moves
DRIFT = 0.25  # how far an unseen object may stray from its course, in its sizes a second


def blur_image(found: Detections) -> Detections:
    return _hidden(found, _whole_image(found) if found.is_capped else found.xyxy)


def blur_tracked(found: Detections) -> Detections:
    """A track may go on with a weak box that `blur_video` has passed over."""
    return _hidden(found, found.xyxy)


def blur_video(results: Iterable[Detections], confs: np.ndarray) -> Iterator[Detections]:
    """Objects are tracked, and are hidden along their course in the frames before, between and after their boxes."""
    courses = None
    waiting: deque[tuple[int, Detections]] = deque()
    for place, found in enumerate(results):
        courses = courses or _Courses(found.size, confs)
        courses.add(place, found)
        waiting.append((place, found))
        while len(waiting) > LEAST_FRAMES and (
            found.seconds - waiting[0][1].seconds >= LEAD_SECONDS
            or len(waiting) * found.rgb().nbytes > MAX_WAITING_BYTES
        ):
            yield courses.hide_in(*waiting.popleft())
    while courses and waiting:
        yield courses.hide_in(*waiting.popleft())


def _whole_image(found: Detections) -> np.ndarray:
    """What is hidden where there are too many boxes to list."""
    return np.array([[0, 0, *found.size]])


def _hidden(found: Detections, xyxy: np.ndarray) -> Detections:
    pixels = hide(found.rgb(), xyxy)
    is_path = isinstance(found.image, str | os.PathLike)
    return replace(found, pixels=pixels, image=found.image if is_path else pixels)


class _Courses:
    """Those of all the objects in one video. Each frame is added, and later hidden in, at its place among them."""

    def __init__(self, size: Size, confs: np.ndarray) -> None:
        self._confs = confs
        self._tracker = Tracker(size, trusts_every_box=True)
        self._courses: defaultdict[object, _Course] = defaultdict(_Course)  # by its track, while it has one

    def add(self, place: int, found: Detections) -> None:
        xyxy = rescaled(found.xyxy, found.size, self._tracker.size)
        for row, track in assign_tracks(self._tracker, found, self._confs).items():
            seen = _Seen(place, found.seconds, xyxy[row])
            if track.latest_match is not Match.OVERLAP and track in self._courses:
                # The track may have passed to a neighbour. Then its object is where it was, and so was the neighbour.
                self._courses[object()] = self._courses[track].standing_at_its_end()
                self._courses[object()].coming.append(seen)
            self._courses[track].coming.append(seen)

    def hide_in(self, place: int, found: Detections) -> Detections:
        regions = []
        for key, course in list(self._courses.items()):
            if (region := course.region(place, found.seconds)) is None:
                del self._courses[key]
            else:
                regions.append(region)
        xyxy = rescaled(np.reshape(regions, (-1, 4)), self._tracker.size, found.size)
        return _hidden(found, _whole_image(found) if found.is_capped else xyxy)


class _Seen(NamedTuple):
    place: int  # of the frame, among those that were detected in
    seconds: float
    xyxy: np.ndarray


class _Course:
    """One object's boxes, around the frame that is being hidden."""

    def __init__(self) -> None:
        self.coming: deque[_Seen] = deque()
        self._past: deque[_Seen] = deque()

    def standing_at_its_end(self) -> "_Course":
        """Of an object that is seen only at this one's latest box."""
        course = _Course()
        if self.coming:
            course.coming.append(self.coming[-1])
        else:
            course._past.append(self._past[-1])
        return course

    def region(self, place: int, seconds: float) -> np.ndarray | None:
        """The box that holds the object in this frame, or None if it has been gone for too long."""
        previous = self._past[-1] if self._past else None
        present = self.coming.popleft() if self.coming and self.coming[0].place == place else None
        following = self.coming[0] if self.coming else None
        if previous and not (present or following) and self._is_over(previous, place, seconds):
            return None
        if present:
            self._remember(present)
        # A box may hold only part of its object, so those of the neighbouring sightings are moved here too.
        nearest = [seen for seen in (previous, present, following) if seen]
        velocity = self._velocity()
        boxes = [seen.xyxy + velocity * (seconds - seen.seconds) for seen in nearest]
        if present:
            return _hull(boxes)
        closest = min(nearest, key=lambda seen: abs(seconds - seen.seconds))
        drift = DRIFT * min(abs(seconds - closest.seconds), HOLD_SECONDS) * sizes(closest.xyxy)
        return _hull(boxes + [seen.xyxy for seen in nearest]) + np.concatenate([-drift, drift])  # it may have stopped

    @staticmethod
    def _is_over(last: _Seen, place: int, seconds: float) -> bool:
        return seconds - last.seconds > HOLD_SECONDS and place - last.place > LEAST_FRAMES

    def _remember(self, seen: _Seen) -> None:
        self._past.append(seen)
        while len(self._past) > 2 and seen.seconds - self._past[0].seconds > VELOCITY_SECONDS:
            self._past.popleft()

    def _velocity(self) -> np.ndarray:
        """Of the four edges, in pixels a second."""
        first = (self._past or self.coming)[0]
        last = (self.coming or self._past)[-1]
        shift = centres(last.xyxy) - centres(first.xyxy)
        return np.tile(shift / (last.seconds - first.seconds or 1), 2)


def _hull(boxes: list[np.ndarray]) -> np.ndarray:
    stacked = np.array(boxes)
    return np.concatenate([stacked[:, :2].min(0), stacked[:, 2:].max(0)])

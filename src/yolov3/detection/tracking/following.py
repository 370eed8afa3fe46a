"""From the detections of one video's frames to the same with track ids, trails and counts."""

import logging
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from yolov3.detection.detections import Detections
from yolov3.detection.narrowing import is_strong
from yolov3.detection.tracking.association import Boxes
from yolov3.detection.tracking.lines import LineCounter
from yolov3.detection.tracking.records import Sighting, Tracking
from yolov3.detection.tracking.track import Track
from yolov3.detection.tracking.tracker import Tracker
from yolov3.detection.tracking.zones import ZoneCounter
from yolov3.ops.size import Size
from yolov3.options.video import Shape, as_text

log = logging.getLogger(__name__)
TRAIL_POINTS = 25
IMAGE_SECONDS = 1 / 25  # how long each of a sequence of images is taken to last

Tracked = tuple[Detections, dict[int, Track]]  # with the track of each row that has one


def rescaled(xyxy: np.ndarray, size: Size, new_size: Size) -> np.ndarray:
    """A stream may change its resolution, so objects are followed in the pixels of its first frame."""
    return xyxy if size == new_size else xyxy * np.tile(np.divide(new_size, size), 2)


def assign_tracks(tracker: Tracker, found: Detections, confs: np.ndarray) -> dict[int, Track]:
    xyxy = rescaled(found.xyxy, found.size, tracker.size)
    return tracker.update(Boxes(xyxy, found.confidence, found.class_id, is_strong(found, confs)), found.seconds)


def follow(
    results: Iterable[Detections], confs: np.ndarray, lines: Sequence[Shape] = (), zones: Sequence[Shape] = ()
) -> Iterator[Detections]:
    """Only the boxes of confirmed tracks are kept, each with its track's class."""
    scene = None
    for found, tracks in _confirmed(results, confs):
        scene = scene or _Scene(found, lines, zones)
        if found.is_capped and not is_strong(found, confs)[-1:].any():  # only weak boxes were left out
            found = replace(found, is_capped=False)
        yield scene.update(found, tracks)


def _confirmed(results: Iterable[Detections], confs: np.ndarray) -> Iterator[Tracked]:
    """A frame waits until its new tracks are confirmed or given up, so that objects have ids from their first frame.

    A live frame does not wait, since it would go stale.
    """
    tracker = None
    waiting: deque[Tracked] = deque()
    for found in results:
        tracker = tracker or Tracker(found.size)
        waiting.append((found, assign_tracks(tracker, found, confs)))
        is_live = found.clip and found.clip.is_live
        while waiting and (is_live or all(track.id or track.has_ended for track in waiting[0][1].values())):
            yield waiting.popleft()
    if tracker:
        tracker.finish()
    yield from waiting


class _Scene:
    """The trails, lines and zones of one video."""

    def __init__(self, first: Detections, lines: Sequence[Shape], zones: Sequence[Shape]) -> None:
        self._lines = [LineCounter(number, _in_pixels(line, first)) for number, line in enumerate(lines, 1)]
        self._zones = [ZoneCounter(number, _in_pixels(zone, first)) for number, zone in enumerate(zones, 1)]
        self._names = first.names
        self._size = first.size
        self._trails: dict[Track, Shape] = {}
        self._ended_tracks: Counter[str] = Counter()
        self._gap = float(1 / first.clip.rate) if first.clip else IMAGE_SECONDS  # between the latest two frames
        self._seconds = first.seconds - self._gap

    def update(self, found: Detections, track_of_row: dict[int, Track]) -> Detections:
        rows = sorted(row for row, track in track_of_row.items() if track.id)
        tracks = [track_of_row[row] for row in rows]
        xyxy = found.xyxy[rows]
        return replace(
            found,
            xyxy=xyxy,
            confidence=found.confidence[rows],
            class_id=np.array([track.class_id for track in tracks], np.int64),
            track_id=np.array([track.id for track in tracks], np.int64),
            tracking=self._count(found, tracks, rescaled(xyxy, found.size, self._size)),
        )

    def _count(self, found: Detections, tracks: list[Track], xyxy: np.ndarray) -> Tracking:
        sightings = {}
        for track, box in zip(tracks, xyxy.tolist()):
            if track not in self._trails:
                self._begin(track)
            sightings[track.id] = sighting = self._sighting(track, box)
            self._trails[track] = (*self._trails[track][1 - TRAIL_POINTS :], (sighting.x, sighting.y))
        step = self._frame_duration(found.seconds)
        crossings = [new for line in self._lines for new in line.update(sightings, found.frame, found.seconds)]
        visits = [new for zone in self._zones for new in zone.update(sightings, found.frame, found.seconds, step)]
        self._forget_ended(found.seconds)
        track_counts = self._ended_tracks.copy()
        track_counts.update(self._names[track.class_id] for track in self._trails)
        return Tracking(
            size=self._size,
            tracks=track_counts,
            trails={track.id: self._trails[track] for track in tracks},
            lines=tuple(line.count for line in self._lines),
            zones=tuple(zone.count for zone in self._zones),
            crossings=tuple(crossings),
            visits=tuple(visits),
        )

    def _begin(self, track: Track) -> None:
        """From a live source, a track arrives only once it is confirmed. It may have crossed a line by then."""
        self._trails[track] = ()
        for line in self._lines:
            line.begin(self._sighting(track, track.first_xyxy))

    def _sighting(self, track: Track, xyxy: list[float]) -> Sighting:
        left, top, right, bottom = xyxy
        centre = (left + right) / 2, (top + bottom) / 2
        return Sighting(track.id, self._names[track.class_id], *centre, right - left, bottom - top)

    def _frame_duration(self, seconds: float) -> float:
        """The shorter of the last two gaps, since a single long one is a pause or a lost connection."""
        earlier_gap = self._gap
        self._gap = seconds - self._seconds
        self._seconds = seconds
        return min(self._gap, earlier_gap)

    def _forget_ended(self, seconds: float) -> None:
        """The tracker may be some frames ahead, so a track that has ended there can still have sightings to come."""
        for track in [track for track in self._trails if track.has_ended and track.last_seen < seconds]:
            del self._trails[track]
            self._ended_tracks[self._names[track.class_id]] += 1
            for line in self._lines:
                line.forget(track.id)
            for zone in self._zones:
                zone.forget(track.id)


def _in_pixels(shape: Shape, found: Detections) -> Shape:
    """Coordinates that are all from 0 to 1 are shares of the frame's width and height."""
    width, height = found.size
    xs, ys = zip(*shape)
    if min(xs + ys) >= 0 and max(xs + ys) <= 1:
        return tuple((x * width, y * height) for x, y in shape)
    if max(xs) <= 0 or max(ys) <= 0 or min(xs) >= width or min(ys) >= height:
        source = found.source or "the image"
        log.warning("%s lies outside %s, which is %s, so it will count nothing.", as_text(shape), source, found.size)
    return shape

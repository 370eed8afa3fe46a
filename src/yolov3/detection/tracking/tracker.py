"""The life of a track: it starts at a strong box, is confirmed by being seen again, and ends when it stays away."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from yolov3.detection.tracking.association import Boxes, associate, is_second_view
from yolov3.detection.tracking.motion import Motion
from yolov3.ops.boxes import xyxy_to_cxcywh
from yolov3.ops.size import Size

SIGHTINGS_TO_CONFIRM = 3
SECONDS_TO_CONFIRM = 0.5  # where frames are so far apart, two sightings are enough
LOST_SECONDS = 2  # how long a confirmed track waits for its object
LOST_FRAMES = 2  # the least number of frames that any track waits
NEW_LOST_SECONDS = 0.2  # a track that is not yet confirmed waits for the shorter of these
NEW_LOST_FRAMES = 8


@dataclass(eq=False, slots=True)
class Track:
    first_seen: float
    last_seen: float
    class_id: int  # the one with the most votes
    id: int = 0  # from 1, once it is confirmed
    sightings: int = 0
    misses: int = 0  # frames since it was last seen
    has_ended: bool = False
    votes: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))

    def see(self, class_id: int, confidence: float, seconds: float) -> None:
        self.last_seen = seconds
        self.sightings += 1
        self.misses = 0
        self.votes[class_id] += confidence
        if self.votes[class_id] > self.votes[self.class_id]:
            self.class_id = class_id

    def is_given_up(self, seconds: float) -> bool:
        if self.misses < LOST_FRAMES:
            return False
        unseen = seconds - self.last_seen
        return unseen > LOST_SECONDS if self.id else unseen > NEW_LOST_SECONDS or self.misses >= NEW_LOST_FRAMES


class Tracker:
    """With `trusts_every_box`, each strong box that has no track starts one, which is confirmed at once."""

    def __init__(self, size: Size, trusts_every_box: bool = False) -> None:
        self.size = size  # of the frames
        self._trusts_every_box = trusts_every_box
        self._tracks: list[Track] = []
        self._motion = Motion()
        self._seconds = 0.0
        self._last_id = 0

    def update(self, boxes: Boxes, confidence: np.ndarray, seconds: float) -> dict[int, Track]:
        """Take the next frame. Returns the track of each box that has one."""
        self._advance(seconds)
        if not len(confidence):
            return {}
        cxcywh = xyxy_to_cxcywh(boxes.xyxy)
        track_of_box = self._continue_tracks(boxes, cxcywh)
        track_of_box |= self._start_tracks(boxes, cxcywh, list(track_of_box))
        class_ids = boxes.class_id.tolist()
        confidences = confidence.tolist()
        for box, track in track_of_box.items():
            track.see(class_ids[box], confidences[box], seconds)
            if not track.id and self._is_real(track):
                self._confirm(track)
        return track_of_box

    def finish(self) -> None:
        """The video has ended, so the objects in its last frame cannot be seen again. They are taken on trust."""
        for track in self._tracks:
            if not track.id and not track.misses:
                self._confirm(track)
        self._keep([False] * len(self._tracks))

    def _advance(self, seconds: float) -> None:
        elapsed = max(seconds - self._seconds, 0)
        self._seconds = seconds
        if not self._tracks:
            return
        self._motion.predict(elapsed)
        is_kept = []
        for track, (x, y) in zip(self._tracks, self._motion.cxcywh[:, :2].tolist()):
            # Or its track would pass to the next object that comes in at that edge.
            has_left = track.misses >= LOST_FRAMES and not (0 <= x <= self.size.width and 0 <= y <= self.size.height)
            is_kept.append(not (has_left or track.is_given_up(seconds)))
            track.misses += 1
        if not all(is_kept):
            self._keep(is_kept)

    def _keep(self, is_kept: list[bool]) -> None:
        for track, stays in zip(self._tracks, is_kept):
            track.has_ended = not stays
        self._tracks = [track for track in self._tracks if not track.has_ended]
        self._motion.keep(np.array(is_kept, bool))

    def _continue_tracks(self, boxes: Boxes, cxcywh: np.ndarray) -> dict[int, Track]:
        if not self._tracks:
            return {}
        class_id = np.array([track.class_id for track in self._tracks])
        is_confirmed = np.array([track.id > 0 for track in self._tracks])
        row_of_box = associate(self._motion, class_id, is_confirmed, boxes)
        if row_of_box:
            self._motion.correct(np.array(list(row_of_box.values())), cxcywh[list(row_of_box)])
        return {box: self._tracks[row] for box, row in row_of_box.items()}

    def _start_tracks(self, boxes: Boxes, cxcywh: np.ndarray, tracked: list[int]) -> dict[int, Track]:
        is_tracked = np.zeros(len(cxcywh), bool)
        is_tracked[tracked] = True
        [new] = (boxes.is_strong & ~is_tracked).nonzero()
        if not len(new):
            return {}
        if not self._trusts_every_box:
            new = new[~is_second_view(boxes.xyxy, new, is_tracked)]
        tracks = [Track(self._seconds, self._seconds, class_id) for class_id in boxes.class_id[new].tolist()]
        self._tracks += tracks
        self._motion.add(cxcywh[new])
        return dict(zip(new.tolist(), tracks))

    def _is_real(self, track: Track) -> bool:
        has_lasted = track.last_seen - track.first_seen >= SECONDS_TO_CONFIRM
        return self._trusts_every_box or track.sightings >= SIGHTINGS_TO_CONFIRM or has_lasted

    def _confirm(self, track: Track) -> None:
        self._last_id += 1
        track.id = self._last_id

"""The tracks of one video, from frame to frame."""

import math

import numpy as np

from yolov3.detection.tracking.association import Association, Boxes
from yolov3.detection.tracking.motion import Motion
from yolov3.detection.tracking.track import LOST_FRAMES, LOST_SECONDS, Match, Track
from yolov3.ops.boxes import xyxy_to_cxcywh
from yolov3.ops.size import Size

PAUSE_RATIO = 4  # a gap between frames that is so much longer than the one before it is not the video's own pace


class Tracker:
    """With `trusts_every_box`, each strong box that has no track starts one, which is confirmed at once."""

    def __init__(self, size: Size, trusts_every_box: bool = False) -> None:
        self.size = size  # of the frames
        self._trusts_every_box = trusts_every_box
        self._tracks: list[Track] = []
        self._motion = Motion()
        self._seconds = -math.inf
        self._gap = math.inf  # between the latest two frames
        self._last_id = 0

    def update(self, boxes: Boxes, seconds: float) -> dict[int, Track]:
        """Take the next frame. Returns the track of each box that has one."""
        gap = max(seconds - self._seconds, 0)
        # After a lost connection, only an object that has stayed in its place can be known again.
        has_paused = gap > max(LOST_SECONDS, PAUSE_RATIO * self._gap)
        self._seconds = seconds
        self._gap = gap
        if self._tracks:
            self._motion.predict(0 if has_paused else gap)
            self._end_lost_tracks()
        track_of_box = self._assign(boxes, has_paused) if len(boxes.xyxy) else {}
        if has_paused:
            self._keep([not track.misses for track in self._tracks])
        return track_of_box

    def finish(self) -> None:
        """The video has ended, so the objects in its last frame cannot be seen again. They are taken on trust."""
        for track in self._tracks:
            if not (track.id or track.misses or track.is_guess):
                self._confirm(track)
        self._keep([False] * len(self._tracks))

    def _end_lost_tracks(self) -> None:
        is_kept = []
        for track, (x, y) in zip(self._tracks, self._motion.cxcywh[:, :2].tolist()):
            is_in_frame = 0 <= x <= self.size.width and 0 <= y <= self.size.height
            has_left = track.misses >= LOST_FRAMES and not is_in_frame  # or it would pass to the next to come in there
            is_kept.append(not (has_left or track.is_given_up(self._seconds)))
            track.misses += 1  # until a box is found for it
        if not all(is_kept):
            self._keep(is_kept)

    def _keep(self, is_kept: list[bool]) -> None:
        for track, stays in zip(self._tracks, is_kept):
            track.has_ended = not stays
        self._tracks = [track for track in self._tracks if not track.has_ended]
        self._motion.keep(np.array(is_kept, bool))

    def _assign(self, boxes: Boxes, has_paused: bool) -> dict[int, Track]:
        association = Association(self._tracks, self._motion, boxes)
        track_of_box = self._continue_tracks(association, boxes, has_paused) if self._tracks else {}
        track_of_box |= self._start_tracks(boxes, association.free_boxes(with_second_views=self._trusts_every_box))
        class_ids = boxes.class_id.tolist()
        confidences = boxes.confidence.tolist()
        is_strong = boxes.is_strong.tolist()
        for box, track in track_of_box.items():
            if is_strong[box]:  # or a class could win that has never reached its own threshold
                track.vote(class_ids[box], confidences[box])
            if not track.id and (self._trusts_every_box or track.is_proven):
                self._confirm(track)
        return track_of_box

    def _continue_tracks(self, association: Association, boxes: Boxes, has_paused: bool) -> dict[int, Track]:
        unseen = self._seconds - np.array([track.last_seen for track in self._tracks])
        association.match_by_overlap()
        if not has_paused:
            association.match_by_distance(unseen)
        if off_course := [row for row, match in association.match_of_track.items() if match is not Match.OVERLAP]:
            self._motion.doubt_velocity(off_course, unseen[off_course])
        if row_of_box := association.track_of_box:
            self._motion.correct(np.array(list(row_of_box.values())), xyxy_to_cxcywh(boxes.xyxy[list(row_of_box)]))
        for row, match in association.match_of_track.items():
            self._tracks[row].see(self._seconds, match)
        return {box: self._tracks[row] for box, row in row_of_box.items()}

    def _start_tracks(self, boxes: Boxes, rows: np.ndarray) -> dict[int, Track]:
        if not len(rows):
            return {}
        firsts = zip(boxes.xyxy[rows].tolist(), boxes.class_id[rows].tolist())
        tracks = [Track(xyxy, self._seconds, self._seconds, class_id) for xyxy, class_id in firsts]
        self._tracks += tracks
        self._motion.add(xyxy_to_cxcywh(boxes.xyxy[rows]))
        return dict(zip(rows.tolist(), tracks))

    def _confirm(self, track: Track) -> None:
        self._last_id += 1
        track.id = self._last_id

"""Which box belongs to which track: ByteTrack's association (Zhang et al., 2022), and then three rounds by distance.

1. Confirmed tracks take the strong boxes that they overlap.
2. Those that are left take weak boxes, which is how a half-hidden object keeps its track.
3. New tracks take what they overlap of the rest.

Overlap alone loses objects that are small and fast, so the strong boxes that are still free go to free tracks:

4. Near where the track was expected.
5. Near where it was just now, since its object may have stopped or turned back.
6. Far from a track that has been seen once, and so has no speed yet. That is a guess, until a third box bears it out.

Within a round, the pairs that fit best are matched first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolov3.detection.tracking.motion import Motion
from yolov3.detection.tracking.track import LOST_FRAMES, Match, Track
from yolov3.ops.boxes import area, centres, cxcywh_to_xyxy, intersection, iou, sizes, xyxy_to_cxcywh

LEAST_IOU = 0.2
LEAST_WEAK_IOU = 0.4
OTHER_CLASS_FIT = 0.8  # detectors waver between classes, so another class only fits less well
NEAREST_REACH = 1.25  # how far rounds 4 and 5 look, in the object's sizes
FARTHEST_REACH = 2.5
GUESSING_REACH = 10
LONG_LOST_SECONDS = 1.5  # after this, a box that is off the track's course is more likely a newcomer
MAX_SCALE_RATIO = 2.5
MAX_SIDE_RATIO = 1.5  # between a track and a distant box of a class that it has never had
NESTED_SHARE = 0.8  # of the smaller box, which lies inside the larger
NESTED_IOU = 0.2  # below this, the inner box is another, smaller object


class Boxes(NamedTuple):
    """One frame's detections, best first."""

    xyxy: np.ndarray
    confidence: np.ndarray
    class_id: np.ndarray
    is_strong: np.ndarray  # it reached `conf`


class Association:
    """The matches of one frame. Tracks and boxes are named by their rows, and `motion` has a row for each track."""

    def __init__(self, tracks: Sequence[Track], motion: Motion, boxes: Boxes) -> None:
        self._tracks = tracks
        self._motion = motion
        self._boxes = boxes
        self._detected = xyxy_to_cxcywh(boxes.xyxy)
        self._class_id = np.array([track.class_id for track in tracks], np.int64)
        self._is_confirmed = np.array([track.id > 0 for track in tracks], bool)
        self.track_of_box: dict[int, int] = {}
        self.match_of_track: dict[int, Match] = {}

    def match_by_overlap(self) -> None:
        predicted = self._motion.cxcywh
        track, box = _pairs_within(predicted[:, :2], FARTHEST_REACH * predicted[:, 2:].max(1), self._detected[:, :2])
        is_strong = self._boxes.is_strong[box]
        overlap = iou(cxcywh_to_xyxy(predicted[track]), self._boxes.xyxy[box])
        overlaps = overlap > np.where(is_strong, LEAST_IOU, LEAST_WEAK_IOU)
        round_number = np.where(self._is_confirmed[track], np.where(is_strong, 1, 2), 3)
        order = np.lexsort((-self._fit(track, box, overlap), round_number))
        self._match(track, box, order[overlaps[order]], Match.OVERLAP)

    def match_by_distance(self, unseen: np.ndarray) -> None:
        """`unseen` has the seconds since each track's last box."""
        if len(self.track_of_box) == len(self._tracks) or not len(free_boxes := self.free_boxes()):
            return
        motion = self._motion
        expected = motion.cxcywh[:, :2]
        is_guess = np.array([track.is_guess for track in self._tracks])
        is_recent = np.array([track.misses <= LOST_FRAMES + 1 for track in self._tracks])
        is_long_lost = ~is_recent & (unseen > LONG_LOST_SECONDS)
        reach = np.clip(3 * motion.uncertainty, NEAREST_REACH, FARTHEST_REACH)
        reach[is_guess | is_long_lost] = NEAREST_REACH
        self._match_near(expected, reach, free_boxes, Match.NEARBY)

        travel = motion.velocity * unseen[:, None]
        reach = np.minimum(NEAREST_REACH * np.hypot(*travel.T) / _scale(motion.cxcywh), FARTHEST_REACH)
        reach[~(is_recent & self._is_confirmed)] = 0
        self._match_near(expected - travel, reach, free_boxes, Match.NEARBY)

        is_new = ~self._is_confirmed & [track.sightings == 1 for track in self._tracks]
        self._match_near(expected, np.where(is_new, GUESSING_REACH, 0), free_boxes, Match.GUESS)

    def free_boxes(self, with_second_views: bool = False) -> np.ndarray:
        """The strong ones that have no track."""
        is_tracked = np.zeros(len(self._detected), bool)
        is_tracked[list(self.track_of_box)] = True
        [free] = (self._boxes.is_strong & ~is_tracked).nonzero()
        if with_second_views or not len(free):
            return free
        return free[~_is_second_view(self._boxes, free, is_tracked)]

    def _match_near(self, points: np.ndarray, reach: np.ndarray, free_boxes: np.ndarray, match: Match) -> None:
        """Each track looks around its point, as far as its reach."""
        track_scale = _scale(self._motion.cxcywh)
        radius = reach * track_scale * MAX_SCALE_RATIO
        radius[list(self.match_of_track)] = 0
        track, place = _pairs_within(points, radius, self._detected[free_boxes, :2])
        if not len(track):
            return
        box = free_boxes[place]
        scale = np.maximum(track_scale[track], _scale(self._detected[box]))
        distance = np.hypot(*(self._detected[box, :2] - points[track]).T) / scale
        [near] = (distance < reach[track]).nonzero()
        near = near[self._are_alike(track[near], box[near])]
        fit = self._fit(track[near], box[near], 1 / (1 + distance[near]))
        self._match(track, box, near[np.argsort(-fit, kind="stable")], match)

    def _are_alike(self, track: np.ndarray, box: np.ndarray) -> np.ndarray:
        """A box of one of the track's classes may hold only part of the object. Any other must have its shape."""
        own = self._motion.cxcywh[track]
        detected = self._detected[box]
        pairs = zip(track.tolist(), self._boxes.class_id[box].tolist())
        has_class = np.array([class_id in self._tracks[row].votes for row, class_id in pairs], bool)
        has_scale = _ratio(_scale(own), _scale(detected)) < MAX_SCALE_RATIO
        has_shape = _ratio(own[:, 2:], detected[:, 2:]).max(1) < MAX_SIDE_RATIO
        return has_shape | (has_class & has_scale)

    def _fit(self, track: np.ndarray, box: np.ndarray, closeness: np.ndarray) -> np.ndarray:
        return np.where(self._class_id[track] == self._boxes.class_id[box], closeness, OTHER_CLASS_FIT * closeness)

    def _match(self, tracks: np.ndarray, boxes: np.ndarray, order: np.ndarray, match: Match) -> None:
        """Add each of these pairs in turn, if its track and its box are both still free."""
        for track, box in zip(tracks[order].tolist(), boxes[order].tolist()):
            if track not in self.match_of_track and box not in self.track_of_box:
                self.track_of_box[box] = track
                self.match_of_track[track] = match


def _is_second_view(boxes: Boxes, rows: np.ndarray, is_tracked: np.ndarray) -> np.ndarray:
    """Whether each of `rows` lies in or around a tracked or better box. NMS leaves such boxes of an object's parts."""
    xyxy = boxes.xyxy
    place, other = _pairs_within(centres(xyxy[rows]), FARTHEST_REACH * sizes(xyxy[rows]).max(1), centres(xyxy))
    own_xyxy = xyxy[rows[place]]
    other_xyxy = xyxy[other]
    is_nested = intersection(own_xyxy, other_xyxy) > NESTED_SHARE * np.minimum(area(own_xyxy), area(other_xyxy))
    comes_first = is_tracked[other] | (boxes.is_strong[other] & (other < rows[place]))
    is_same = is_nested & (iou(own_xyxy, other_xyxy) > NESTED_IOU) & comes_first
    return np.bincount(place[is_same], minlength=len(rows)) > 0


def _scale(cxcywh: np.ndarray) -> np.ndarray:
    """The side of a square of the same area."""
    return np.sqrt(cxcywh[:, 2] * cxcywh[:, 3])


def _ratio(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of the larger to the smaller."""
    return np.maximum(first, second) / np.minimum(first, second)


def _pairs_within(points: np.ndarray, radius: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Places in `points` and `others` that are at most `radius` apart on each axis. A crowd has far more pairs."""
    order = others[:, 0].argsort()
    sorted_x = others[order, 0]
    start = sorted_x.searchsorted(points[:, 0] - radius)
    counts = sorted_x.searchsorted(points[:, 0] + radius, "right") - start
    first_pair = counts.cumsum() - counts
    point = np.arange(len(points)).repeat(counts)
    other = order[np.arange(len(point)) + (start - first_pair)[point]]
    is_near = abs(points[:, 1][point] - others[:, 1][other]) <= radius[point]
    return point[is_near], other[is_near]

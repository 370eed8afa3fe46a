"""Which box belongs to which track: ByteTrack's association (Zhang et al., 2022), with a last round by distance.

1. Confirmed tracks take the strong boxes that they overlap.
2. Those that are left take weak boxes, which is how a half-hidden object keeps its track.
3. New tracks take what they overlap of the rest.
4. A strong box that is still free goes to a free track nearby. Overlap alone loses objects that are small and fast.

Within a round, the pairs that fit best are matched first.
"""

from typing import NamedTuple

import numpy as np

from yolov3.detection.tracking.motion import Motion
from yolov3.ops.boxes import area, centres, cxcywh_to_xyxy, intersection, iou, sizes, xyxy_to_cxcywh

LEAST_IOU = 0.2
LEAST_WEAK_IOU = 0.4
OTHER_CLASS_FIT = 0.8  # detectors waver between classes, so another class only fits less well
NEAREST_REACH = 1.25  # how far from its prediction round 4 looks, in the object's sizes
FARTHEST_REACH = 2.5
MAX_SCALE_RATIO = 2.5
NESTED_SHARE = 0.8  # of the smaller box, which lies inside the larger
NESTED_IOU = 0.2  # below this, the inner box is another, smaller object


class Boxes(NamedTuple):
    """One frame's detections, best first."""

    xyxy: np.ndarray
    class_id: np.ndarray
    is_strong: np.ndarray  # it reached `conf`


def associate(motion: Motion, class_id: np.ndarray, is_confirmed: np.ndarray, boxes: Boxes) -> dict[int, int]:
    """The track of each box that has one. `motion`, `class_id` and `is_confirmed` have a row for each track."""
    detected = xyxy_to_cxcywh(boxes.xyxy)
    radius = FARTHEST_REACH * motion.cxcywh[:, 2:].max(1)
    track, box = _pairs_within(motion.cxcywh[:, :2], radius, detected[:, :2])
    predicted = motion.cxcywh[track]
    is_strong = boxes.is_strong[box]

    overlap = iou(cxcywh_to_xyxy(predicted), boxes.xyxy[box])
    overlaps = overlap > np.where(is_strong, LEAST_IOU, LEAST_WEAK_IOU)

    track_scale = _scale(predicted)
    box_scale = _scale(detected)[box]
    scale = np.maximum(track_scale, box_scale)
    distance = np.hypot(*(detected[box, :2] - predicted[:, :2]).T) / scale
    reach = np.minimum(np.maximum(3 * motion.uncertainty, NEAREST_REACH), FARTHEST_REACH)[track]
    is_alike = MAX_SCALE_RATIO * np.minimum(track_scale, box_scale) > scale
    is_near = is_strong & is_alike & (distance < reach)

    round_number = np.where(overlaps, np.where(is_confirmed[track], np.where(is_strong, 1, 2), 3), 4)
    fit = np.where(overlaps, overlap, 1 / (1 + distance))
    fit[class_id[track] != boxes.class_id[box]] *= OTHER_CLASS_FIT
    order = np.lexsort((-fit, round_number))
    track_of_box: dict[int, int] = {}
    _match(track_of_box, track, box, order[overlaps[order]])

    is_tracked = np.zeros(len(detected), bool)
    is_tracked[list(track_of_box)] = True
    nearby = order[(is_near & ~is_tracked[box])[order]]
    if len(nearby):
        _match(track_of_box, track, box, nearby[~is_second_view(boxes.xyxy, box[nearby], is_tracked)])
    return track_of_box


def is_second_view(xyxy: np.ndarray, rows: np.ndarray, is_tracked: np.ndarray) -> np.ndarray:
    """Whether each of `rows` lies in or around a tracked or better box. NMS leaves such boxes of an object's parts."""
    place, other = _pairs_within(centres(xyxy[rows]), FARTHEST_REACH * sizes(xyxy[rows]).max(1), centres(xyxy))
    own_xyxy = xyxy[rows[place]]
    other_xyxy = xyxy[other]
    is_nested = intersection(own_xyxy, other_xyxy) > NESTED_SHARE * np.minimum(area(own_xyxy), area(other_xyxy))
    is_same = is_nested & (iou(own_xyxy, other_xyxy) > NESTED_IOU) & (is_tracked[other] | (other < rows[place]))
    return np.bincount(place[is_same], minlength=len(rows)) > 0


def _scale(cxcywh: np.ndarray) -> np.ndarray:
    """The side of a square of the same area."""
    return np.sqrt(cxcywh[:, 2] * cxcywh[:, 3])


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


def _match(track_of_box: dict[int, int], tracks: np.ndarray, boxes: np.ndarray, order: np.ndarray) -> None:
    """Add each of these pairs in turn, if its track and its box are both still free."""
    taken = set(track_of_box.values())
    for track, box in zip(tracks[order].tolist(), boxes[order].tolist()):
        if track not in taken and box not in track_of_box:
            track_of_box[box] = track
            taken.add(track)

"""Why a model loses AP: each error at one threshold is of one of five kinds.

The kinds and their two IoU limits follow TIDE (Bolya et al., 2020). Here they are counted, and not weighed by their
cost in AP.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

import numpy as np

from yolov3.data.dataset import CROWD, Labels
from yolov3.evaluation.voc import FALSE_POSITIVE, THRESHOLD, TRUE_POSITIVE, Matches
from yolov3.ops.boxes import iou
from yolov3.ops.candidates import Candidates

LOOSE_IOU = 0.1  # a detection that overlaps an object by less was not aimed at it
ErrorKind = Literal["missed", "wrong_class", "loose_box", "duplicate", "false_alarm"]
ERROR_KINDS: tuple[ErrorKind, ...] = get_args(ErrorKind)
Kind = Literal["found", ErrorKind]
KINDS: tuple[Kind, ...] = ("found", *ERROR_KINDS)


class Verdict(NamedTuple):
    """What became of one detection, or of one object that was missed."""

    kind: Kind
    class_id: int  # of the object; a false alarm has none, and takes the detection's
    detection: int | None  # its index among the image's detections
    gt_index: int | None


def judge(found: Candidates, labels: Labels, matches: Matches, threshold: float) -> list[Verdict]:
    """For one image's detections above `threshold`, and for the objects that none of those was aimed at."""
    is_confident = found.confidence > threshold
    verdicts = [
        Verdict("found", int(found.class_id[row]), row, int(matches.gt_index[row]))
        for row in np.flatnonzero(is_confident & (matches.outcome == TRUE_POSITIVE)).tolist()
    ]
    verdicts += _false_positives(found, np.flatnonzero(is_confident & (matches.outcome == FALSE_POSITIVE)), labels)
    aimed_at = {verdict.gt_index for verdict in verdicts}
    missed = [index for index in np.flatnonzero(~labels.ignored).tolist() if index not in aimed_at]
    return verdicts + [Verdict("missed", int(labels.class_id[index]), None, index) for index in missed]


def count_kinds(verdicts: Iterable[Verdict]) -> dict[str, int]:
    counts = Counter(verdict.kind for verdict in verdicts)
    return {kind: counts[kind] for kind in KINDS}


def in_words(kind: Kind) -> str:
    return kind.replace("_", " ")


def _false_positives(found: Candidates, rows: np.ndarray, labels: Labels) -> list[Verdict]:
    """The first rule that fits a detection decides."""
    class_id = found.class_id[rows]
    verdicts = [Verdict("false_alarm", own, row, None) for own, row in zip(class_id.tolist(), rows.tolist())]
    if not (len(rows) and len(labels.xyxy)):
        return verdicts
    overlap = iou(found.xyxy[rows, None].astype(np.float64), labels.xyxy) * (labels.kind != CROWD)
    is_own_class = labels.class_id == class_id[:, None]
    rules: list[tuple[Kind, np.ndarray, float]] = [
        ("duplicate", overlap * is_own_class, THRESHOLD),
        ("wrong_class", overlap * ~is_own_class, THRESHOLD),
        ("loose_box", overlap * is_own_class, LOOSE_IOU),
    ]
    for kind, overlaps, least in reversed(rules):
        for place in np.flatnonzero(overlaps.max(1) >= least).tolist():
            gt_index = int(overlaps[place].argmax())
            verdicts[place] = Verdict(kind, int(labels.class_id[gt_index]), int(rows[place]), gt_index)
    return verdicts

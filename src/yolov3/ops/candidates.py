"""From a network's heads to boxes, in plain NumPy. Each back end's faster way is tested against this."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolov3.ops.boxes import cxcywh_to_xyxy
from yolov3.ops.decoding import HeadKind, decode_boxes, decode_scores, objectness_channel
from yolov3.ops.nms import nms


class HeadLayout(NamedTuple):
    """What it takes to read one head's output, [rows, columns, anchors × channels_per_anchor]."""

    anchors: tuple[tuple[float, float], ...]
    stride: int
    scale_xy: float
    classes: int
    kind: HeadKind = "yolo"

    @property
    def channels_per_anchor(self) -> int:
        return objectness_channel(self.kind) + 1 + self.classes


class Thresholds(NamedTuple):
    conf: float  # a box is kept if its score is above this
    iou: float  # NMS drops a box that overlaps a better one by more; 1 drops none
    max_det: int
    classes: tuple[int, ...] | None = None  # in ascending order; all if None
    agnostic: bool = False  # each box keeps only its best class of those that pass, and NMS ignores classes
    diou_beta: float = 0  # above 0, NMS measures overlap by the distance IoU with this power
    class_conf: tuple[float, ...] | None = None  # one for each class id, in place of `conf`

    def confs(self, classes: int) -> np.ndarray:
        """The score to exceed in each class. It is infinite in those that are not wanted."""
        confs = np.full(classes, self.class_conf or self.conf, np.float32)
        if self.classes is not None:
            confs[np.delete(np.arange(classes), list(self.classes))] = np.inf
        return confs


class Candidates(NamedTuple):
    """Parallel arrays, best first."""

    xyxy: np.ndarray
    confidence: np.ndarray
    class_id: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Candidates":
        return Candidates(self.xyxy[index], self.confidence[index], self.class_id[index])


class Selection(NamedTuple):
    """The boxes that the thresholds leave in one image, in pixels of the network's input."""

    boxes: Candidates
    best_score: float  # even if it did not pass
    is_capped: bool  # max_det left some out


def decode_heads(heads: Sequence[np.ndarray], layouts: Sequence[HeadLayout]) -> tuple[np.ndarray, np.ndarray]:
    """One image's xyxy boxes, and their scores for each class."""
    boxes = []
    scores = []
    for head, layout in zip(heads, layouts):
        rows, columns, _ = head.shape
        raw = head.reshape(rows, columns, len(layout.anchors), layout.channels_per_anchor)
        cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1).astype(np.float32)
        anchors = np.array(layout.anchors, np.float32)
        cxcywh = decode_boxes(raw, cells[:, :, None], anchors, layout.stride, layout.scale_xy, layout.kind)
        boxes.append(cxcywh_to_xyxy(cxcywh).reshape(-1, 4))
        scores.append(decode_scores(raw, layout.kind).reshape(-1, layout.classes))
    return np.concatenate(boxes), np.concatenate(scores)


def select_boxes(xyxy: np.ndarray, scores: np.ndarray, thresholds: Thresholds) -> Selection:
    """The score filter, then NMS. Unless `agnostic`, one box may be kept for several classes."""
    confs = thresholds.confs(scores.shape[1])
    passes = scores > confs
    if thresholds.agnostic:
        best_class = np.where(passes, scores, 0).argmax(1)
        passes &= best_class[:, None] == np.arange(len(confs))
    box, class_id = np.nonzero(passes)
    passed = Candidates(xyxy[box], scores[box, class_id], class_id)
    passed = passed.take(np.argsort(-passed.confidence, kind="stable"))
    groups = np.zeros_like(passed.class_id) if thresholds.agnostic else passed.class_id
    kept = nms(passed.xyxy, groups, thresholds.iou, thresholds.max_det + 1, thresholds.diou_beta)
    best_score = float(scores[:, np.isfinite(confs)].max())
    return Selection(passed.take(kept[: thresholds.max_det]), best_score, len(kept) > thresholds.max_det)

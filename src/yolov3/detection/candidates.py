"""The boxes whose score passes a threshold."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolov3.boxes import cxcywh_to_xyxy
from yolov3.decoding import decode_boxes, sigmoid
from yolov3.graph import Graph

MAX_CANDIDATES = 30_000  # the best go on to NMS; an untrained network at a low threshold gives a million


class Candidates(NamedTuple):
    xyxy: np.ndarray
    confidence: np.ndarray
    class_id: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Candidates":
        return Candidates(*(array[index] for array in self))


class Decoder:
    def __init__(self, graph: Graph) -> None:
        strides = graph.strides()
        self._heads = [
            (head, np.array(head.own_anchors, np.float32), strides[index]) for index, head in graph.heads.items()
        ]

    def candidates(
        self, outputs: Sequence[np.ndarray], conf: float, classes: np.ndarray | None = None, limit: int = MAX_CANDIDATES
    ) -> Candidates:
        """Each (box, class) of one picture that scores above `conf`, best first. A box may come with several classes.

        A score is objectness × class probability, so only boxes whose objectness passes need decoding.
        """
        least = -math.inf if conf <= 0 else math.inf if conf >= 1 else math.log(conf / (1 - conf))
        passed = []
        for output, (head, anchors, stride) in zip(outputs, self._heads):
            slots = output.reshape(*output.shape[:2], len(anchors), 5 + head.classes)
            row, column, anchor = np.nonzero(slots[..., 4] > least)
            settings = np.empty((len(row), 6), np.float32)
            settings[:, 0], settings[:, 1], settings[:, 2:4] = column, row, anchors[anchor]
            settings[:, 4:] = stride, head.scale_xy
            passed.append((slots[row, column, anchor], settings))
        raw, settings = map(np.concatenate, zip(*passed))
        scores = _scores(raw, classes).ravel()
        best = np.flatnonzero(scores > conf)
        if len(best) > limit:
            best = np.sort(best[np.argpartition(-scores[best], limit)[:limit]])
        best = best[np.argsort(-scores[best], kind="stable")]
        box, label = np.divmod(best, raw.shape[1] - 5 if classes is None else len(classes))
        boxes = decode_boxes(raw[:, :4], settings[:, :2], settings[:, 2:4], settings[:, 4:5], settings[:, 5:])
        return Candidates(cxcywh_to_xyxy(boxes)[box], scores[best], label if classes is None else classes[label])

    def best_score(self, outputs: Sequence[np.ndarray], classes: np.ndarray | None = None) -> float:
        raw = np.concatenate([output.reshape(-1, 5 + head.classes) for output, (head, *_) in zip(outputs, self._heads)])
        likeliest = raw[np.argmax(raw[:, 4])][None]
        floor = _scores(likeliest, classes).max()  # no box with less objectness than this can score more
        return float(_scores(raw[sigmoid(raw[:, 4]) >= floor], classes).max(initial=floor))


def _scores(raw: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    return sigmoid(raw[:, 4:5]) * sigmoid(raw[:, 5:] if classes is None else raw[:, 5 + classes])

"""From a batch's heads to its boxes, without leaving the device. No size here depends on what is in the images."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from yolov3.backends.torch.fused import selection_kernels as kernels
from yolov3.backends.torch.fused.convolution import aligned
from yolov3.ops.candidates import Candidates, HeadLayout, Selection, Thresholds

ROOM = 1024  # for kept boxes in one image; each takes a turn of NMS, which other batches wait for
MAX_CLASSES = 4096  # NMS holds each class's leader in registers
BYTES_PER_SCORE = 12  # itself, and room for its key
BLOCK = 1024
DECODE_BOXES = 64
DECODE_CLASSES = 32
RULE_HEADER = 3  # iou, diou_beta and the limit, which come before each class's conf
OPTIONS = {"num_warps": 8, "enable_fp_fusion": False}  # products and sums round as NumPy's do


class DeviceSelector:
    def __init__(self, layouts: Sequence[HeadLayout], place: torch.device) -> None:
        self._layouts = layouts
        self._anchor_sizes = [torch.tensor(x.anchors, dtype=torch.float, device=place) for x in layouts]

    def __call__(self, heads: Sequence[Tensor], rule: Tensor, agnostic: bool = False) -> Tensor:
        """`heads` are [N, rows, columns, channels], as views of padded maps. `read_selections` reads the result.

        The thresholds are a tensor, from `pack_rule`, so that one CUDA graph serves them all.
        """
        xyxy, scores = self._decode(heads)
        confs = rule[RULE_HEADER:]
        if not agnostic:
            return _suppress(xyxy, scores, confs, None, rule)
        winners, labels = torch.where(scores > confs[:, None], scores, 0).max(1, keepdim=True)
        kept = _suppress(xyxy, winners, confs.new_zeros(1), labels, rule)
        kept[:, 0, 1] = torch.where(confs <= 1, scores.amax(2), 0).amax(1)  # the best score, even if it did not pass
        return kept

    def _decode(self, heads: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        count = len(heads[0])
        classes = self._layouts[0].classes
        boxes = sum(head.shape[1] * head.shape[2] * len(layout.anchors) for head, layout in zip(heads, self._layouts))
        xyxy = heads[0].new_empty((count, boxes, 4), dtype=torch.float)
        scores = xyxy.new_empty((count, classes, boxes))
        first_box = 0
        for head, layout, anchor_sizes in zip(heads, self._layouts, self._anchor_sizes):
            _, rows, columns, channels = head.shape
            own_boxes = rows * columns * len(layout.anchors)
            kernels.decode[math.ceil(own_boxes / DECODE_BOXES), count](
                *(head, anchor_sizes, xyxy, scores),
                *(rows * columns, columns, first_box, boxes, aligned(channels), len(layout.anchors), classes),
                *(float(layout.stride), float(layout.scale_xy)),
                KIND=layout.kind,
                BOXES=DECODE_BOXES,
                CLASSES=DECODE_CLASSES,
                **OPTIONS,
            )
            first_box += own_boxes
        return xyxy, scores


def _suppress(xyxy: Tensor, scores: Tensor, confs: Tensor, labels: Tensor | None, rule: Tensor) -> Tensor:
    count, classes, boxes = scores.shape
    keys = torch.empty_like(scores, dtype=torch.int64)
    counts = scores.new_empty((count, classes), dtype=torch.int32)
    leaders = scores.new_empty((count, classes), dtype=torch.int64)
    lists = keys, counts, leaders
    kernels.filter_scores[classes, count](scores, confs, *lists, boxes, classes, BLOCK, **OPTIONS)
    kept = scores.new_zeros((count, 1 + ROOM, kernels.FIELDS.value))
    lanes = max(2 ** math.ceil(math.log2(classes)), 32)
    kernels.suppress[(count,)](xyxy, *lists, labels, rule, kept, boxes, classes, ROOM, lanes, BLOCK, **OPTIONS)
    return kept


def pack_rule(thresholds: Thresholds, classes: int) -> np.ndarray:
    iou = thresholds.iou if thresholds.iou < 1 else np.inf
    limit = min(thresholds.max_det + 1, ROOM)  # one more shows whether max_det left any out
    return np.array([iou, thresholds.diou_beta, limit, *thresholds.confs(classes)], np.float32)


def read_selections(kept: np.ndarray, max_det: int) -> list[Selection | None]:
    """None stands for an image that may have more boxes than there was room for."""
    selections: list[Selection | None] = []
    for rows, (found, best_score) in zip(kept[:, 1:], kept[:, 0, :2].tolist()):
        if found == ROOM <= max_det:
            selections.append(None)
            continue
        rows = rows[: min(int(found), max_det)]
        boxes = Candidates(rows[:, :4].copy(), rows[:, 4].copy(), rows[:, 5].astype(np.int64))
        selections.append(Selection(boxes, best_score, found > max_det))
    return selections

"""One image's labels as they were written, to boxes that can be trusted."""

from collections.abc import Mapping, Sequence

import numpy as np

from yolov3.data.dataset import Labels, Sample
from yolov3.data.records import Box, Reading, Record
from yolov3.data.shapes import Corners
from yolov3.ops.size import Size

ROUNDING = 1.01  # pixels past the edge that are only a convention or rounding, and not worth a report
NO_CLASSES: frozenset[int] = frozenset()  # shared, since each set takes 200 bytes
ClassIds = Mapping[str | int, int]


def make_sample(reading: Reading, record: Record, boxes: list[Box], size: Size, class_ids: ClassIds) -> Sample:
    """`boxes` are the record's, in pixels of an image of `size`."""
    kept: dict[tuple, Box] = {}
    for box in boxes:
        corners, change = _repaired(box.xyxy, size)
        key = class_ids[box.label], box.kind, corners
        if corners and key in kept:
            change = "repeats an earlier box and was dropped; delete it"
        elif corners:
            kept[key] = box if corners == box.xyxy else box._replace(xyxy=corners)
        if change:
            reading.report("repaired", record.file, f"{box.where or 'a box'} {change}", box.line)
    repaired = list(kept.values())
    unrepaired = None
    if record.categories and repaired != boxes:  # it is from a COCO file
        unrepaired = _labels([box._replace(xyxy=_ordered(box.xyxy)) for box in boxes], class_ids)
    labels = _labels(repaired, class_ids)
    unlabelled = frozenset(class_ids[name] for name in record.unlabelled_classes) or NO_CLASSES
    return Sample(
        record.image,
        size,
        labels,
        record.id,
        record.categories,
        unrepaired,
        unlabelled_classes=unlabelled,
        is_model_labelled=record.is_model_labelled,
    )


def _ordered(xyxy: Corners) -> Corners:
    x1, y1, x2, y2 = xyxy
    return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


def _repaired(xyxy: Corners, size: Size) -> tuple[Corners | None, str]:
    """The box, if anything is left of it, and what to report."""
    if 0 <= xyxy[0] < xyxy[2] <= size.width and 0 <= xyxy[1] < xyxy[3] <= size.height:
        return xyxy, ""
    ordered = _ordered(xyxy)
    left, top, right, bottom = ordered
    clipped = max(left, 0), max(top, 0), min(right, size.width), min(bottom, size.height)
    if left == right or top == bottom:
        return None, "has no size and was dropped; delete it or draw it again"
    if clipped[0] >= clipped[2] or clipped[1] >= clipped[3]:
        return None, "lies outside the image and was dropped; delete it or draw it again"
    if ordered != xyxy:
        return clipped, "has swapped corners, which were put in order; write the lower values first"
    if max(abs(before - after) for before, after in zip(ordered, clipped)) > ROUNDING:
        return clipped, "goes over the image's edge and was clipped; end it at the edge"
    return clipped, ""


def _area(box: Box) -> float:
    left, top, right, bottom = box.xyxy
    return (right - left) * (bottom - top) if box.area is None else box.area


def _labels(boxes: Sequence[Box], class_ids: ClassIds) -> Labels:
    return Labels(
        np.array([box.xyxy for box in boxes], np.float64).reshape(-1, 4),
        np.array([class_ids[box.label] for box in boxes], np.int64),
        np.array([box.kind for box in boxes], np.int8),
        np.array([_area(box) for box in boxes], np.float64),
    )

"""Box geometry, written once for NumPy arrays and PyTorch tensors.

Boxes lie along the last axis, in continuous pixels. `xyxy` is left, top, right, bottom; `cxcywh` is centre and size.
Pairs broadcast, so `iou(a[:, None], b)` compares every box of `a` with every box of `b`.
"""

import sys
from typing import Any

Array = Any  # a NumPy array or a PyTorch tensor
TINY = 1e-9


def namespace(array: Array) -> Any:
    """The `numpy` or `torch` module, whichever made `array`."""
    return sys.modules["numpy" if hasattr(array, "__array_namespace__") else "torch"]


def cxcywh_to_xyxy(boxes: Array) -> Array:
    centre = boxes[..., :2]
    half = boxes[..., 2:] / 2
    return namespace(boxes).concatenate([centre - half, centre + half], axis=-1)


def xyxy_to_cxcywh(boxes: Array) -> Array:
    return namespace(boxes).concatenate([centres(boxes), sizes(boxes)], axis=-1)


def xyxy_to_xywh(boxes: Array) -> Array:
    """To COCO's left, top, width and height."""
    return namespace(boxes).concatenate([boxes[..., :2], sizes(boxes)], axis=-1)


def centres(xyxy: Array) -> Array:
    return (xyxy[..., :2] + xyxy[..., 2:]) / 2


def sizes(xyxy: Array) -> Array:
    return xyxy[..., 2:] - xyxy[..., :2]


def area(xyxy: Array) -> Array:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def intersection(a: Array, b: Array) -> Array:
    xp = namespace(a)
    width = xp.minimum(a[..., 2], b[..., 2]) - xp.maximum(a[..., 0], b[..., 0])
    height = xp.minimum(a[..., 3], b[..., 3]) - xp.maximum(a[..., 1], b[..., 1])
    return width.clip(min=0) * height.clip(min=0)


def iou(a: Array, b: Array) -> Array:
    """Intersection over union of xyxy boxes."""
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared).clip(min=TINY)


def diou(a: Array, b: Array, beta: float = 1) -> Array:
    """Distance IoU: the IoU - (d² / c²)^beta, where d joins the centres and c is the diagonal of a box around both."""
    xp = namespace(a)
    distance = ((centres(a) - centres(b)) ** 2).sum(-1)
    diagonal = ((xp.maximum(a[..., 2:], b[..., 2:]) - xp.minimum(a[..., :2], b[..., :2])) ** 2).sum(-1)
    return iou(a, b) - (distance / diagonal.clip(min=TINY)) ** beta


def shape_iou(a: Array, b: Array) -> Array:
    """The IoU of two (width, height) sizes that share a corner, which is how a box is compared with an anchor."""
    a, b = (namespace(size).concatenate([size * 0, size], axis=-1) for size in (a, b))
    return iou(a, b)

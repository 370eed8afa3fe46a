"""A head's raw outputs to boxes. Detection and the training loss both decode here."""

import math
from typing import Literal

from yolov3.ops.boxes import Array, namespace

# For each anchor, a head predicts a box, an objectness and a score for each class. All are raw: no sigmoid is applied.
#   yolo        YOLOv3's head
#   new_coords  Scaled-YOLOv4's and YOLOv7's: a box is at most four times as wide and high as its anchor
#   region      YOLOv2's: the classes exclude one another, through a softmax
#   gaussian    Gaussian YOLOv3's: each of the box's four values is followed by its uncertainty, which lowers the score
HeadKind = Literal["yolo", "new_coords", "region", "gaussian"]

MAX_LOG_SIZE = 10  # e^10 anchors is beyond any image, and keeps areas finite


def logit(probability: float) -> float:
    """The raw output whose sigmoid this is."""
    if probability <= 0:
        return -math.inf
    if probability >= 1:
        return math.inf
    return math.log(probability / (1 - probability))


def sigmoid(x: Array) -> Array:
    return 1 / (1 + namespace(x).exp(-x.clip(min=-80)))


def softmax(x: Array) -> Array:
    xp = namespace(x)
    powers = xp.exp(x - xp.amax(x, -1)[..., None])
    return powers / powers.sum(-1)[..., None]


def objectness_channel(kind: HeadKind) -> int:
    """Among one anchor's outputs. The box comes before it, and the classes after it."""
    return 8 if kind == "gaussian" else 4


def decode_boxes(
    raw: Array, cells: Array, anchors: Array, stride: Array, scale_xy: Array = 1.0, kind: HeadKind = "yolo"
) -> Array:
    """Each anchor's outputs to centre and size in input pixels. `cells` holds (column, row), `anchors` (width, height).

    The centre is held inside its cell, which `scale_xy` above 1 widens. The size is a multiple of the anchor's.
    """
    xp = namespace(raw)
    box = raw[..., 0:8:2] if kind == "gaussian" else raw[..., :4]  # tx, ty, tw, th
    centre = (cells + (sigmoid(box[..., :2]) - 0.5) * scale_xy + 0.5) * stride
    size = box[..., 2:]
    growth = (2 * sigmoid(size)) ** 2 if kind == "new_coords" else xp.exp(size.clip(max=MAX_LOG_SIZE))
    return xp.concatenate([centre, anchors * growth], axis=-1)


def decode_scores(raw: Array, kind: HeadKind = "yolo") -> Array:
    """Each anchor's outputs to its score for each class: objectness × class probability."""
    channel = objectness_channel(kind)
    objectness = sigmoid(raw[..., channel : channel + 1])
    if kind == "gaussian":
        objectness = objectness * (1 - sigmoid(raw[..., 1:8:2]).mean(-1)[..., None])
    classes = raw[..., channel + 1 :]
    return objectness * (softmax(classes) if kind == "region" else sigmoid(classes))

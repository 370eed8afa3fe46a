"""Objectness as a map: where the network thinks that there is something, before any threshold."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from yolov3.ops.candidates import HeadLayout
from yolov3.ops.decoding import objectness_channel, sigmoid
from yolov3.ops.resizing import Placement
from yolov3.ops.size import Size

TILED_STRIDE = 4  # the pixels of a tiled image to one of its map


def objectness_map(outputs: Sequence[np.ndarray], layouts: Sequence[HeadLayout], fit: Placement) -> np.ndarray:
    """The highest of any head and anchor, from 0 to 1, over the image as the network saw it."""
    by_head = []
    for output, layout in zip(outputs, layouts):
        logits = output[..., objectness_channel(layout.kind) :: layout.channels_per_anchor]
        by_head.append(_resized(sigmoid(logits.max(-1)), fit.canvas))
    left, top = fit.corner
    return np.max(by_head, 0)[top : top + fit.content.height, left : left + fit.content.width]


def blank_map(image: Size) -> np.ndarray:
    return np.zeros((-(-image.height // TILED_STRIDE), -(-image.width // TILED_STRIDE)), np.float32)


def add_tile(whole: np.ndarray, part: np.ndarray, window: np.ndarray) -> None:
    left, top, right, bottom = -(-window // TILED_STRIDE)
    region = whole[top:bottom, left:right]
    np.maximum(region, _resized(part, Size(*region.shape[::-1])), out=region)


def _resized(values: np.ndarray, size: Size) -> np.ndarray:
    if not min(size):
        return np.zeros(size[::-1], np.float32)
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))

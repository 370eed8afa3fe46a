"""Resize 8-bit RGB pixels, in plain NumPy. `backends/native/resampling.py` has a far faster `bilinear`."""

import math

import numpy as np
from PIL import Image

from yolov3.ops.size import Size

WEIGHT_BITS = 11
FULL_WEIGHT = 1 << WEIGHT_BITS


def halvings(image: Size, content: Size) -> int:
    """How often `image` can be halved, and still be at least twice the size of `content`."""
    spare = min(image.width // content.width, image.height // content.height) // 2
    return int(math.log2(max(spare, 1)))


def bilinear(pixels: np.ndarray, out: np.ndarray, halvings: int = 0) -> None:
    """Fill `out` with the pixels that OpenCV's INTER_LINEAR gives, whose whole-number arithmetic this follows.

    Bilinear sampling skips most pixels of a large image. Halving it first averages them instead.
    """
    height, width, _ = pixels.shape
    for _ in range(halvings):
        pixels = _halved(pixels)
    left, right, right_weight = _taps(width, out.shape[1], halvings)
    upper, lower, lower_weight = _taps(height, out.shape[0], halvings)

    def across(rows: np.ndarray) -> np.ndarray:
        """Seven bits finer than a byte."""
        weight = right_weight[:, None]
        return (rows[:, left] * (FULL_WEIGHT - weight) + rows[:, right] * weight) >> 4

    weight = lower_weight[:, None, None]
    quarters = (across(pixels[upper]) * (FULL_WEIGHT - weight) >> 16) + (across(pixels[lower]) * weight >> 16)
    out[:] = (quarters + 2) >> 2


def _halved(pixels: np.ndarray) -> np.ndarray:
    """The mean of each square of four pixels. An odd last row or column is left out."""
    rows = pixels[:-1:2].astype(np.uint16) + pixels[1::2]
    return ((rows[:, :-1:2] + rows[:, 1::2] + 2) >> 2).astype(np.uint8)


def _taps(source: int, target: int, halvings: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Along one axis: the two pixels that each new pixel's middle lies between, and the weight of the second."""
    scaled_target = target << halvings
    numerators = (2 * np.arange(target) + 1) * source - scaled_target
    position = numerators.astype(np.float32) / np.float32(2 * scaled_target)
    last = (source >> halvings) - 1
    position = position.clip(0, last)
    first = position.astype(np.int32)
    weight = np.rint((position - first) * FULL_WEIGHT).astype(np.int32)
    return first, np.minimum(first + 1, last), weight


def bicubic(pixels: np.ndarray, out: np.ndarray) -> None:
    height, width, _ = out.shape
    out[:] = Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC)


def nearest_indices(source: int, target: int) -> np.ndarray:
    """Along one axis: the pixel under each new pixel's first corner, in float32 as PyTorch computes it."""
    step = np.float32(source) / np.float32(target)
    return np.minimum((np.arange(target, dtype=np.float32) * step).astype(int), source - 1)

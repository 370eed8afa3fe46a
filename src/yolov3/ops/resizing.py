"""Fit an image to the network's input, and take boxes there and back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from yolov3.ops.size import Size
from yolov3.options.choices import Resize, ResizeFilter

GREY = 128


class Placement(NamedTuple):
    """Where an image lies on the network's input."""

    image: Size
    content: Size
    canvas: Size

    @property
    def corner(self) -> tuple[int, int]:
        return (self.canvas.width - self.content.width) // 2, (self.canvas.height - self.content.height) // 2

    def draw(self, pixels: np.ndarray, canvas: np.ndarray) -> None:
        """Fill `canvas`, which is the network's input. `pixels` may be the image at a reduced size."""
        left, top = self.corner
        right = left + self.content.width
        bottom = top + self.content.height
        if self.content.height < self.canvas.height:
            canvas[:top] = canvas[bottom:] = GREY
        if self.content.width < self.canvas.width:
            canvas[:, :left] = canvas[:, right:] = GREY
        scaled(pixels, self.content, out=canvas[top:bottom, left:right])

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Like `draw`, on a new canvas."""
        canvas = np.empty((self.canvas.height, self.canvas.width, 3), np.uint8)
        self.draw(pixels, canvas)
        return canvas


def to_images(xyxy: np.ndarray, placements: Sequence[Placement], owner: np.ndarray) -> np.ndarray:
    """Boxes on the network's input to boxes in their images. `owner` is the index of each box's placement."""
    table = np.array([(*own.corner, *own.content, *own.image) for own in placements], np.float32).reshape(-1, 3, 1, 2)
    corner, content, image = table[owner].swapaxes(0, 1)
    points = (xyxy.reshape(-1, 2, 2) - corner) * (image / content)
    return np.minimum(np.maximum(points, 0), image).reshape(-1, 4)


@dataclass(frozen=True)
class Resizer:
    """`stretch` fills `size`. `letterbox` keeps proportions and pads to `size`; `rect` only to a whole `stride`."""

    size: Size
    rule: Resize
    stride: int
    filter: ResizeFilter = "bilinear"
    padding: int = GREY

    def fit(self, image: Size) -> Placement:
        if self.rule == "stretch":
            return Placement(image, self.size, self.size)
        scale = min(self.size.width / image.width, self.size.height / image.height)
        content = Size(max(round(image.width * scale), 1), max(round(image.height * scale), 1))
        if self.rule == "letterbox":
            return Placement(image, content, self.size)
        return Placement(image, content, Size(self._padded(content.width), self._padded(content.height)))

    def reduction(self, image: Size) -> int:
        """How much smaller the image may be decoded, whichever way up it turns out to be."""
        if max(image) < 2 * min(self.size):  # the usual case, without the arithmetic
            return 1
        factor = _averaging(image, self.fit(image).content)
        turned = Size(image.height, image.width)
        return min(factor, _averaging(turned, self.fit(turned).content))

    def _padded(self, side: int) -> int:
        return math.ceil(side / self.stride) * self.stride


def scaled(pixels: np.ndarray, size: Size, out: np.ndarray | None = None) -> np.ndarray:
    """Bilinear, as Darknet and OpenCV resize. That skips most pixels of a large image, so those are averaged."""
    height, width = pixels.shape[:2]
    if width >= 4 * size.width and (factor := _averaging(Size(width, height), size)) > 1:
        pixels = cv2.resize(pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return cv2.resize(pixels, size, out, interpolation=cv2.INTER_LINEAR)


def _averaging(image: Size, content: Size) -> int:
    """The largest power of two that leaves the image at least twice the size of `content`."""
    spare = min(image.width // content.width, image.height // content.height) // 2
    return 2 ** int(math.log2(max(spare, 1)))

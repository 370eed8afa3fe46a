"""Fit an image to the network's input, and take boxes there and back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolov3.ops import resampling
from yolov3.ops.size import Size
from yolov3.options.choices import Resize, ResizeFilter

GREY = 128
Bilinear = Callable[[np.ndarray, np.ndarray, int], None]  # `resampling.bilinear`, or its compiled form


class Placement(NamedTuple):
    """Where an image lies on the network's input, and how it is drawn there."""

    image: Size
    content: Size
    canvas: Size
    scale: float | None = None  # if the image keeps its proportions
    filter: ResizeFilter = "bilinear"
    padding: int = GREY

    @property
    def corner(self) -> tuple[int, int]:
        return (self.canvas.width - self.content.width) // 2, (self.canvas.height - self.content.height) // 2

    @property
    def frame(self) -> tuple[float, float, float, float]:
        """The left, top, width and height on the input that stand for the whole image, when boxes are taken back."""
        if self.filter == "bilinear" or self.scale is None:
            return *self.corner, *self.content
        # The projects that use the other filters ignore that the content was rounded to whole pixels.
        width = self.image.width * self.scale
        height = self.image.height * self.scale
        left = (self.canvas.width - width) / 2
        top = (self.canvas.height - height) / 2
        if self.filter == "nearest":
            return math.floor(left + 1e-9), math.floor(top + 1e-9), width, height
        return left, top, width, height

    def draw(self, pixels: np.ndarray, canvas: np.ndarray, bilinear: Bilinear = resampling.bilinear) -> None:
        """Fill `canvas`, which is the network's input. `pixels` may be the image at a reduced size."""
        if self.filter == "nearest":
            self._draw_nearest(pixels, canvas)
            return
        left, top = self.corner
        right = left + self.content.width
        bottom = top + self.content.height
        if self.content.height < self.canvas.height:
            canvas[:top] = canvas[bottom:] = self.padding
        if self.content.width < self.canvas.width:
            canvas[:, :left] = canvas[:, right:] = self.padding
        out = canvas[top:bottom, left:right]
        if self.filter == "bicubic":
            resampling.bicubic(pixels, out)
        else:
            bilinear(pixels, out, resampling.halvings(_size(pixels), self.content) if self.filter == "bilinear" else 0)

    def apply(self, pixels: np.ndarray, bilinear: Bilinear = resampling.bilinear) -> np.ndarray:
        """Like `draw`, on a new canvas."""
        canvas = np.empty((self.canvas.height, self.canvas.width, 3), np.uint8)
        self.draw(pixels, canvas, bilinear)
        return canvas

    def _draw_nearest(self, pixels: np.ndarray, canvas: np.ndarray) -> None:
        """As if the image were padded first and resized second, which is PyTorch-YOLOv3's order."""
        columns, across = self._nearest_span(self.image.width, self.canvas.width)
        rows, down = self._nearest_span(self.image.height, self.canvas.height)
        rows = rows * pixels.shape[0] // self.image.height
        columns = columns * pixels.shape[1] // self.image.width
        canvas[:] = self.padding
        canvas[down, across] = pixels.take(rows, axis=0).take(columns, axis=1)

    def _nearest_span(self, image: int, canvas: int) -> tuple[np.ndarray, slice]:
        """Along one axis: the image's pixels that are shown, and where on the canvas."""
        padded = max(round(canvas / self.scale), image) if self.scale else image
        indices = resampling.nearest_indices(padded, canvas) - (padded - image) // 2
        span = slice(*np.searchsorted(indices, [0, image]))
        return indices[span], span


def to_images(xyxy: np.ndarray, placements: Sequence[Placement], owner: np.ndarray) -> np.ndarray:
    """Boxes on the network's input to boxes in their images. `owner` is the index of each box's placement."""
    table = np.array([(*own.frame, *own.image) for own in placements], np.float32).reshape(-1, 3, 1, 2)
    corner, content, image = table[owner].swapaxes(0, 1)
    points = (xyxy.reshape(-1, 2, 2) - corner) * (image / content)
    return np.minimum(np.maximum(points, 0), image).reshape(-1, 4)


@dataclass(frozen=True)
class Resizer:
    """`stretch` fills `size`. `letterbox` keeps proportions and pads to `size`; `rect` only to a whole `stride`.

    The filter `bilinear` averages a large image first, and `opencv` is the same without that. `nearest` resizes as
    PyTorch-YOLOv3 does, and `bicubic` as bubbliiiing/yolo3-pytorch does.
    """

    size: Size
    rule: Resize
    stride: int
    filter: ResizeFilter = "bilinear"
    padding: int = GREY

    def fit(self, image: Size) -> Placement:
        if self.rule == "stretch":
            return Placement(image, self.size, self.size, None, self.filter, self.padding)
        scale = min(self.size.width / image.width, self.size.height / image.height)
        whole = int if self.filter == "bicubic" else round
        content = Size(max(whole(image.width * scale), 1), max(whole(image.height * scale), 1))
        canvas = self.size if self.rule == "letterbox" else Size(*map(self._padded, content))
        return Placement(image, content, canvas, scale, self.filter, self.padding)

    def reduction(self, image: Size) -> int:
        """How much smaller the image may be decoded, whichever way up it turns out to be."""
        if self.filter != "bilinear" or max(image) < 2 * min(self.size):  # the usual case, without the arithmetic
            return 1
        turned = Size(image.height, image.width)
        return 2 ** min(resampling.halvings(size, self.fit(size).content) for size in (image, turned))

    def _padded(self, side: int) -> int:
        return math.ceil(side / self.stride) * self.stride


def scaled(pixels: np.ndarray, size: Size, bilinear: Bilinear = resampling.bilinear) -> np.ndarray:
    """RGB pixels stretched to `size`."""
    return Placement(_size(pixels), size, size).apply(pixels, bilinear)


def _size(pixels: np.ndarray) -> Size:
    return Size(pixels.shape[1], pixels.shape[0])

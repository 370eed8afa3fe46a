"""Run the compiled bilinear resize, with Python's lock released."""

from functools import cache

import numpy as np

from yolov3.backends.native.jit import compiler
from yolov3.backends.native.kernels.resize import Bilinear, Halve
from yolov3.backends.native.target import host_target
from yolov3.ops import resampling
from yolov3.utils.scratch import ScratchPool, address_of

_scratch = ScratchPool()


def compiled_bilinear(pixels: np.ndarray, out: np.ndarray, halvings: int = 0) -> None:
    """`ops.resampling.bilinear`, to the same pixels. Both arrays may be windows of larger images."""
    height, width, channels = pixels.shape
    if pixels.shape == out.shape:
        out[:] = pixels
        return
    if channels != 3 or min(height, width) >> halvings < 2 or not _has_packed_rows(out):
        resampling.bilinear(pixels, out, halvings)
        return
    if not _has_packed_rows(pixels):
        pixels = pixels.astype(np.uint8, order="C")
    if (height, width) == (2 * out.shape[0], 2 * out.shape[1]):  # every new pixel lies midway between four
        _halve(pixels, out)
        return
    for _ in range(halvings):
        half = np.empty((len(pixels) // 2, pixels.shape[1] // 2, 3), np.uint8)
        _halve(pixels, half)
        pixels = half
    block = _scratch.take(Bilinear.scratch_words(out.shape[1]))
    compiler.call_address(_loaded(Bilinear), *_picture(pixels), *_picture(out), width, height, halvings, block.address)
    _scratch.give_back(block)


def _halve(pixels: np.ndarray, out: np.ndarray) -> None:
    compiler.call_address(_loaded(Halve), *_picture(pixels), *_picture(out))


@cache
def _loaded(kind: type[Bilinear | Halve]) -> int:
    kernel = kind(host_target())
    compiler.load([kernel])
    return compiler.address(kernel)


def _has_packed_rows(pixels: np.ndarray) -> bool:
    return pixels.dtype == np.uint8 and pixels.shape[2] == 3 and pixels.strides[1:] == (3, 1)


def _picture(pixels: np.ndarray) -> tuple[int, int, int, int]:
    height, width, _ = pixels.shape
    return address_of(pixels), width, height, pixels.strides[0]

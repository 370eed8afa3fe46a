"""Choose how to compute a convolution, from an estimate of the processor cycles that each way would take."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from yolov3.backends.native.kernels.direct import PIXEL, ImageRows, Window
from yolov3.backends.native.kernels.dtypes import DType, Float32, Int8, Int16, PairedInt16
from yolov3.backends.native.kernels.transforms import Transform
from yolov3.backends.native.target import Target
from yolov3.model.graph import Shape

MEMORY_BYTES_PER_CYCLE = 5  # what one core draws from main memory while the others do too
OVERLAP = 2  # arithmetic and memory traffic add up as this norm: 1 would be their sum, infinity the larger
# Tiles, by stride. Winograd amplifies rounding 2.6 times at 3, 4.8 at 4 and 21 at 6, and later layers amplify it again.
LARGEST_TILE = {1: 6, 2: 4}
SAFE_TILE = {1: 4, 2: 3}
FEW_FOLLOWERS = 10
# Transformed weights may take this many times the memory of the float32 ones, or this many bytes.
MAX_GROWTH = 2
SMALL_WEIGHTS = 22e6
LEAST_INT8_CHANNELS = 64  # narrower layers gain little time, and lose the most accuracy


class Method(NamedTuple):
    cycles: float  # for each output pixel
    dtype: DType
    transform: Transform | None


class Problem(NamedTuple):
    window: Window
    channels: int
    output: Shape
    followers: int  # the convolutions on the longest way from this one to an output
    reads_image: bool = False


def best_method(target: Target, bits: int, problem: Problem) -> Method:
    """The quickest way that uses a type of at least `bits` bits, and is exact enough."""
    return min(_methods(target, bits, problem), key=lambda method: method.cycles)


def _methods(target: Target, bits: int, problem: Problem) -> Iterator[Method]:
    window, channels, output, followers, reads_image = problem
    if reads_image:
        yield from _image_methods(target, bits, problem)
        return
    has_winograd = window.size == 3 and window.dilation == 1 and window.stride <= 2
    paired = [PairedInt16(target)] if target.has_spare_adders else []
    for dtype in (Float32(target), Int16(target), *paired, Int8(target)):
        if dtype.bits < bits or (dtype.bits == 8 and min(channels, output.channels) < LEAST_INT8_CHANNELS):
            continue
        is_delicate = dtype.is_quantized and followers > FEW_FOLLOWERS
        # In 16 bits a row's rounding grows with its depth, and a direct row is nine times as deep.
        if not (has_winograd and is_delicate and dtype.bits == 16 and channels > 3):
            yield Method(_direct_cycles(dtype, window, channels, output), dtype, None)
        largest = (SAFE_TILE if is_delicate or dtype.bits == 8 else LARGEST_TILE)[window.stride] if has_winograd else 0
        for transform in (Transform(tile, window.stride) for tile in range(2, largest + 1)):
            size = transform.points**2 * dtype.bits // 8 * channels * output.channels
            if size <= max(MAX_GROWTH * 9 * 4 * channels * output.channels, SMALL_WEIGHTS):
                yield Method(_winograd_cycles(dtype, transform, channels, output), dtype, transform)


def _image_methods(target: Target, bits: int, problem: Problem) -> Iterator[Method]:
    """The image's bytes need no quantising."""
    window, channels, output, *_ = problem
    allows_int16 = bits <= 16 and window.size <= ImageRows.LARGEST_WINDOW
    for dtype in (Float32(target), Int16(target)) if allows_int16 else (Float32(target),):
        yield Method(_direct_cycles(dtype, window, channels, output, is_integer_already=True), dtype, None)


def _direct_cycles(
    dtype: DType, window: Window, channels: int, output: Shape, is_integer_already: bool = False
) -> float:
    depth = window.size**2 * channels
    lanes = dtype.target.lanes
    copy = 0 if window == PIXEL else 6 + 1.2 * depth / lanes
    quantize = 2 + 1.5 * depth / lanes if dtype.is_quantized and not is_integer_already else 0
    epilogue = (2 + dtype.is_quantized) * math.ceil(output.channels / lanes)
    pixels = output.height * output.width
    return copy + quantize + _product_cycles(dtype, pixels, depth, output.channels) / pixels + epilogue


def _winograd_cycles(dtype: DType, transform: Transform, channels: int, output: Shape) -> float:
    tiles = math.ceil(output.height / transform.tile) * math.ceil(output.width / transform.tile)
    rows = transform.points_along(output.height) * transform.points_along(output.width) / transform.points**2
    vectors_in, vectors_out = (math.ceil(count / dtype.target.lanes) for count in (channels, output.channels))
    transforms = (5 + 4 * dtype.is_quantized) * vectors_in + 6 * dtype.is_quantized + 8 * vectors_out
    per_position = tiles * transforms + _product_cycles(dtype, rows, channels, output.channels)
    return transform.points**2 * per_position / (output.height * output.width)


def _product_cycles(dtype: DType, rows: float, depth: int, filters: int) -> float:
    target = dtype.target
    across = math.ceil(filters / target.lanes)
    vectors = dtype.words(depth) * across
    if isinstance(dtype, PairedInt16):
        multiplying = 0.35 * vectors + 3 + 0.2 * across  # the rest is for the row's own pairs
    elif not dtype.is_quantized or target.has_vnni:
        multiplying = 0.5 * vectors
    else:
        multiplying = (0.68 if dtype.bits == 16 and target.multiplies_pairs else dtype.per_word) * vectors
    broadcasting = dtype.words(depth) / (2 if target.has_spare_adders else 1)
    arithmetic = rows * max(multiplying, broadcasting)
    memory = vectors * target.lanes * 4 / MEMORY_BYTES_PER_CYCLE
    return (arithmetic**OVERLAP + memory**OVERLAP) ** (1 / OVERLAP)

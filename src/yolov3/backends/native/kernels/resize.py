"""Bilinear resizing of RGB bytes, in 16-bit arithmetic. `ops/resampling.py` is the plain form."""

from dataclasses import dataclass
from typing import NamedTuple

from yolov3.backends.native.jit.compiler import Kernel
from yolov3.backends.native.jit.control import Variable, loop, runtime_spans
from yolov3.backends.native.jit.values import (
    BYTE,
    FLOAT,
    INT16,
    INT32,
    INT64,
    Pointer,
    Value,
    constant,
    maximum,
    minimum,
    vector,
)
from yolov3.ops.resampling import FULL_WEIGHT

RGB = 3
RGBX = 4  # a line's lanes for each pixel: the fourth is unused, and keeps pixels from straddling vectors
STEP = 4  # pixels at a time
ROUNDER = 1.5 * 2**23  # adding this to a float leaves no bits for a fraction


class Picture(NamedTuple):
    pixels: Pointer
    width: Value
    height: Value
    pitch: Value  # bytes from one row to the next

    def row(self, y: Value) -> Pointer:
        return self.pixels.of(BYTE) + y * self.pitch


@dataclass(frozen=True)
class Halve(Kernel):
    """Each pixel of `out` is the mean of a square of four in `source`."""

    def body(self, source: Picture, out: Picture) -> None:
        for y in loop(0, out.height):
            for x, count in runtime_spans(constant(0, INT64), out.width, 4 * STEP):
                upper, lower = ((source.row(2 * y + i) + 2 * RGB * x).load(2 * RGB * count) for i in range(2))
                pairs = upper.convert("zext", INT16) + lower.convert("zext", INT16)
                lefts = [2 * RGB * pixel + channel for pixel in range(count) for channel in range(RGB)]
                total = pairs.shuffle(lefts) + pairs.shuffle(lane + RGB for lane in lefts)
                (out.row(y) + RGB * x).store(((total + 2) >> 2).convert("trunc", BYTE))


@dataclass(frozen=True)
class Bilinear(Kernel):
    """`source` is an image of `full_width` by `full_height`, perhaps halved, and at least 2 by 2."""

    @staticmethod
    def scratch_words(width: int) -> int:
        """For each column: an offset, and RGBX int16 each of weights and of two lines."""
        return (width + STEP) * (1 + 3 * RGBX // 2)

    def body(
        self, source: Picture, out: Picture, full_width: Value, full_height: Value, halvings: Value, scratch: Pointer
    ) -> None:
        columns = out.width + STEP  # the last step may pass the end of a line
        offsets = scratch.of(INT32)
        weights = (offsets + columns).of(INT16)
        for x in loop(0, columns):
            left, weight = _tap(x, full_width, out.width, halvings)
            (offsets + x).store((left * RGB).convert("trunc", INT32))
            (weights + x * RGBX).store(weight.broadcast(RGBX))

        def line(row: Value) -> Pointer:
            """Where a source row is kept once it is resized across. Neighbouring rows get different lines."""
            return weights + (1 + row % 2) * columns * RGBX

        next_row = Variable(0)  # rows are needed in order, so each is resized across only once
        for y in loop(0, out.height):
            upper, weight = _tap(y, full_height, out.height, halvings)
            for row in loop(maximum(next_row.value, upper), upper + 2):
                _across(source.row(row), offsets, weights, out.width, line(row))
            next_row.value = upper + 2
            _down(line(upper), line(upper + 1), weight, out.width, out.row(y))


def _tap(index: Value, full: Value, target: Value, halvings: Value) -> tuple[Value, Value]:
    """The first of the two source pixels that pixel `index` lies between, and the weight of the second."""
    scaled_target = target << halvings
    position = _float((2 * index + 1) * full - scaled_target) / _float(2 * scaled_target)
    last = (full >> halvings) - 1
    position = minimum(maximum(position, 0), _float(last))
    first = minimum(position.convert("fptosi", INT64), last - 1)
    weight = (position - _float(first)) * FULL_WEIGHT + ROUNDER - ROUNDER
    return first, weight.convert("fptosi", INT16)


def _across(row: Pointer, offsets: Pointer, weights: Pointer, width: Value, line: Pointer) -> None:
    lanes = STEP * RGBX
    for x in loop(0, width, STEP):
        pairs = [row + offsets[x + pixel].convert("zext", INT64) for pixel in range(STEP)]
        # Both reads stay within the six bytes of the two pixels, so none can pass the end of the image.
        left = vector([pair.of(INT32)[0] for pair in pairs])
        right = vector([(pair + 2).of(INT32)[0] for pair in pairs]) >> 8
        left, right = (words.view(BYTE, lanes).convert("zext", INT16) for words in (left, right))
        weight = (weights + x * RGBX).load(lanes)
        rise = right - left
        # (left × 2048 + rise × weight) >> 4, with the weight in two parts so that 16 bits are enough
        (line + x * RGBX).store((left << 7) + rise * (weight >> 4) + (rise * (weight & 15) >> 4))


def _down(upper: Pointer, lower: Pointer, weight: Value, width: Value, out: Pointer) -> None:
    for x, count in runtime_spans(constant(0, INT64), width, 2 * STEP):
        above, below = ((line + x * RGBX).load(count * RGBX) for line in (upper, lower))
        quarters = _high_half(above, FULL_WEIGHT - weight) + _high_half(below, weight)
        levels = ((quarters + 2) >> 2).convert("trunc", BYTE)
        (out + x * RGB).store(levels.shuffle(lane for lane in range(count * RGBX) if lane % RGBX < RGB))


def _high_half(values: Value, weight: Value) -> Value:
    """The upper 16 bits of each product, which is one instruction on x86."""
    products = values.convert("sext", INT32) * weight.broadcast(values.lanes).convert("sext", INT32)
    return (products >> 16).convert("trunc", INT16)


def _float(value: Value) -> Value:
    return value.convert("sitofp", FLOAT)

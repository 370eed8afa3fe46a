"""Weights to panels. This is as quick as reading the result from a disk would be, so nothing is cached."""

from dataclasses import dataclass
from typing import NamedTuple

from yolov3.backends.native.jit.compiler import Kernel
from yolov3.backends.native.jit.control import Variable, loop
from yolov3.backends.native.jit.values import FLOAT, INT32, Pointer, Value, constant, maximum, minimum, select, vector
from yolov3.backends.native.kernels.activation import ROUNDER
from yolov3.backends.native.kernels.dtypes import DType, Int8, PairedInt16, Quantized, rounded
from yolov3.backends.native.kernels.transforms import Transform, apply

PREFETCH_STEPS = 16  # turned kernels are read in strides too long for the processor to foresee
NEGLIGIBLE = 1e-20  # dead filters decay to subnormal numbers, which many processors multiply very slowly


class Kernels(NamedTuple):
    """Float weights in any order: the first, and the steps from one filter, tap and channel to the next."""

    first: Pointer
    filter_step: Value
    tap_step: Value
    depth_step: Value


@dataclass(frozen=True)
class Pack(Kernel):
    """Kernels of one tap, or of 3×3 taps with a transform, to panels [panel, position]."""

    dtype: DType
    panel_width: int
    transform: Transform | None

    def staging_words(self, depth: int) -> int:
        return (self.transform.points**2 if self.transform else 1) * (depth + 5) * self.target.lanes

    def body(
        self,
        kernels: Kernels,
        gains: Pointer,
        filters: Value,
        depth: Value,
        panel_words: Value,
        staging: Pointer,
        panels: Pointer,
    ) -> None:
        lanes = self.target.lanes
        width = self.panel_width
        positions = self.transform.points**2 if self.transform else 1
        plane = (depth + 5) * lanes  # with room for zeros that fill the last word
        for first in loop(0, filters, lanes):
            offsets = [minimum(first + lane, filters - 1) * kernels.filter_step for lane in range(lanes)]
            gain = (gains + first).load(lanes)
            for tap in loop(0, 9 if self.transform else 1):
                for k in loop(0, depth):
                    source = kernels.first + tap * kernels.tap_step + k * kernels.depth_step
                    (source + offsets[0] + PREFETCH_STEPS * kernels.depth_step).prefetch()
                    values = vector([source[offset] for offset in offsets]) * gain
                    (staging + tap * plane + k * lanes).store(select(abs(values) < NEGLIGIBLE, 0, values))
            if self.transform:
                for k in loop(0, depth):
                    self._transform_in_place(self.transform, staging + k * lanes, plane)
            for index in loop(0, positions):
                floats = staging + index * plane
                (floats + depth * lanes).store(constant(0, FLOAT, 4 * lanes))
                self._write(floats, depth, panels + (first // width * positions + index) * panel_words + first % width)

    def _transform_in_place(self, transform: Transform, taps: Pointer, plane: Value) -> None:
        matrix = transform.matrices.kernel
        values = [(taps + tap * plane).load(self.target.lanes) for tap in range(9)]
        columns = [apply(matrix, values[x::3]) for x in range(3)]
        for i, row in enumerate(zip(*columns)):
            for j, value in enumerate(apply(matrix, row)):
                (taps + (i * transform.points + j) * plane).store(value)

    def _write(self, floats: Pointer, depth: Value, panel: Pointer) -> None:
        dtype = self.dtype
        lanes = self.target.lanes
        width = self.panel_width
        if not isinstance(dtype, Quantized):
            for k in loop(0, depth):
                (panel + k * width).store((floats + k * lanes).load(lanes))
            return
        squares, largest, total = (Variable(constant(0, FLOAT, lanes)) for _ in range(3))
        for k in loop(0, depth):
            values = (floats + k * lanes).load(lanes)
            squares.value = squares.value + values * values
            largest.value = maximum(largest.value, abs(values))
        scale = dtype.filter_scale(squares.value, largest.value, depth)
        steps = (depth + dtype.per_word - 1) // dtype.per_word
        inverse = 1 / scale
        for step in loop(0, steps):
            word = constant(0, INT32, lanes)
            for part in range(dtype.per_word):
                whole = rounded((floats + (step * dtype.per_word + part) * lanes).load(lanes) * inverse)
                word += (whole & (2**dtype.bits - 1)) << (part * dtype.bits)
                total.value += whole.convert("bitcast", FLOAT) - ROUNDER
            (panel + step * width).store(word)
        (panel + steps * width).store(scale)
        if isinstance(dtype, Int8):  # starting the sums here takes the rows' offset out again
            (panel + (steps + 1) * width).store(total.value.convert("fptosi", INT32) * -dtype.zero_point)
        if isinstance(dtype, PairedInt16):
            own_pairs = Variable(constant(0, INT32, lanes))
            for step in loop(0, steps - 1, 2):
                first, second = ((panel.of(INT32) + (step + i) * width).load(lanes) for i in range(2))
                own_pairs.value = dtype.accumulate(own_pairs.value, first, second)
            (panel + (steps + 1) * width).store(0 - own_pairs.value)

"""A convolution with one filter for each channel. It has too little arithmetic to repay quantising its input."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from yolov3.backends.native.jit.compiler import Kernel
from yolov3.backends.native.jit.control import Variable, either, loop, spans, stack, when, zeros
from yolov3.backends.native.jit.values import (
    FLOAT,
    INT32,
    INT64,
    Index,
    Pointer,
    Strided,
    Value,
    constant,
    integer,
    maximum,
    minimum,
    multiply_add,
    select,
)
from yolov3.backends.native.kernels.activation import activate
from yolov3.backends.native.kernels.direct import Window
from yolov3.backends.native.kernels.dtypes import Int16, Quantized
from yolov3.backends.native.kernels.gemm import Gemm, RowStore
from yolov3.backends.native.kernels.maps import Epilogue, Layout, Maps
from yolov3.backends.native.kernels.quantizer import Quantizer, rows_at_once


class Lines(NamedTuple):
    """The lines of the input under one row of the output."""

    top: Value
    addresses: Pointer


class Group(NamedTuple):
    """A few output pixels side by side, which share the inputs that they load."""

    x: Value  # of the first
    pixels: int
    inputs: Strided  # for each line, the address of each input pixel; beyond the map's edge, that of zeros


@dataclass(frozen=True)
class Depthwise(Kernel):
    """Output rows `start` to `stop`.

    `weights` is [size, size, channels], followed by the biases. For an int16 input it is [size, size + 1, channels]
    pairs of taps, then the scales and the biases. Input row y is kept at y modulo `ring_rows`.
    """

    layout: Layout
    window: Window
    epilogue: Epilogue

    @property
    def pixels(self) -> int:
        """In a whole group."""
        return 4 if self.target.registers < 32 else 8

    def body(self, maps: Maps, weights: Pointer, ring_rows: Value) -> None:
        for y in loop(maps.start, maps.stop):
            for group in self.groups(maps, self.lines(maps, ring_rows, y), integer(0), maps.out_width):
                for start, sums in self.sums(weights, group):
                    place = self.epilogue.at(maps, y * maps.out_width + group.x, start)
                    for index, total in enumerate(sums):
                        with when(group.x + index < maps.out_width):
                            self.epilogue.store(place, index, 0, total)

    def lines(self, maps: Maps, ring_rows: Value, y: Value) -> Lines:
        top = y * self.window.stride - self.window.padding
        addresses = stack(INT64, self.window.size)
        for i in loop(0, self.window.size):
            (addresses + i).store(maps.pixel(self.layout, maximum(top + i, 0) % ring_rows, 0).address())
        return Lines(top, addresses)

    def groups(self, maps: Maps, lines: Lines, start: Value, stop: Value) -> Iterator[Group]:
        """Those that cover columns `start` to `stop` of the output. The last may be half as wide, and reach beyond."""
        for x in loop(start, stop, self.pixels):
            for is_whole in either(stop - x > self.pixels // 2):
                pixels = self.pixels if is_whole else self.pixels // 2
                left = x * self.window.stride - self.window.padding
                yield Group(x, pixels, self._addresses(maps, lines, left, self._reach(pixels)))

    def _addresses(self, maps: Maps, lines: Lines, left: Value, columns: int) -> Strided:
        """The edges are looked for once here, and not again for each vector of channels."""
        outside = zeros(self.layout.channels).address()
        addresses = Strided(stack(INT64, self.window.size * columns), columns)
        for i in loop(0, self.window.size):
            width = select(maps.has_row(lines.top + i), maps.width, 0)
            for is_inside in either((left >= 0) & (left + columns <= width)):
                for column in range(columns):
                    address = lines.addresses[i] + (left + column) * self.layout.pixel_bytes
                    if not is_inside:
                        address = select((left + column >= 0) & (left + column < width), address, outside)
                    (addresses(i) + column).store(address)
        return addresses

    def sums(self, weights: Pointer, group: Group) -> Iterator[tuple[Index, list[Value]]]:
        """For each vector of channels: its first channel, and its sums for each pixel of the group."""
        add_up = self._float_sums if self.layout.bits == 32 else self._integer_sums
        for start, length in spans(self.layout.channels, self.target.lanes):
            yield start, add_up(Strided(weights + start, self.layout.channels), group, start, length)

    def _float_sums(self, weights: Strided, group: Group, start: Index, length: int) -> list[Value]:
        window = self.window
        bias = weights(window.size**2).load(length)
        sums = [Variable(bias) for _ in range(group.pixels)]
        for i in self._each_line():
            taps = [weights(i * window.size + j).load(length) for j in range(window.size)]
            for column in range(self._reach(group.pixels)):
                values = self._input(group, i, column, start).load(length)
                for index, total in enumerate(sums):
                    if 0 <= (j := column - index * window.stride) < window.size:
                        total.value = multiply_add(values, taps[j], total.value)
        return [total.value for total in sums]

    def _integer_sums(self, weights: Strided, group: Group, start: Index, length: int) -> list[Value]:
        """Two neighbouring columns share a word, so each instruction multiplies two taps."""
        window = self.window
        lanes = self.target.lanes
        pairs = window.size + 1
        reach = self._reach(group.pixels)
        in_turns = [side + lane for lane in range(length) for side in (0, length)]
        sums = [Variable(constant(0, INT32, lanes)) for _ in range(group.pixels)]
        for i in self._each_line():
            taps = [weights(i * pairs + j).of(INT32).load(length).resized(lanes) for j in range(pairs)]
            for column in range(0, reach, 2):
                left = self._input(group, i, column, start).load(length)
                right = self._input(group, i, column + 1, start).load(length) if column + 1 < reach else left
                words = left.shuffle(in_turns, right).view(INT32, length).resized(lanes)
                for index, total in enumerate(sums):
                    if 0 <= (j := column + 1 - index * window.stride) < pairs:
                        total.value = Int16(self.target).accumulate(total.value, words, taps[j])
        scale, bias = (weights(window.size * pairs + k).load(length) for k in range(2))
        return [total.value.resized(length).convert("sitofp", FLOAT) * scale + bias for total in sums]

    def _each_line(self) -> Iterable[Index]:
        """Unrolled where that is little code."""
        return range(self.window.size) if self.window.size <= 3 else loop(0, self.window.size)

    def _input(self, group: Group, line: Index, column: int, channel: Index) -> Pointer:
        return self.layout.values(Pointer(group.inputs(line)[column])) + channel

    def _reach(self, pixels: int) -> int:
        """The columns of the input that so many outputs read."""
        return (pixels - 1) * self.window.stride + self.window.size


@dataclass(frozen=True)
class DepthwiseRows(Kernel):
    """Output pixels `start` to `stop` of a depthwise convolution, as the rows of the 1×1 convolution after it."""

    depthwise: Depthwise
    dtype: Quantized

    @property
    def quantizer(self) -> Quantizer:
        return Quantizer(self.dtype, self.depthwise.layout.channels)

    @property
    def pixels_at_once(self) -> int:
        return rows_at_once(self.quantizer.depth, self.depthwise.pixels)

    @property
    def scratch_words(self) -> int:
        return self.quantizer.scratch_words + self.pixels_at_once * self.quantizer.depth

    def body(self, maps: Maps, rows: RowStore, scratch: Pointer, weights: Pointer, ring_rows: Value) -> None:
        depthwise = self.depthwise
        quantizer = self.quantizer
        row_words = Gemm(self.dtype, quantizer.depth, 1).row_words
        floats = Strided(scratch + quantizer.scratch_words, quantizer.depth)
        for y, start, stop in maps.output_lines(maps.start, maps.stop):
            lines = depthwise.lines(maps, ring_rows, y)
            for left in loop(start, stop, self.pixels_at_once):
                right = minimum(left + self.pixels_at_once, stop)
                for group in depthwise.groups(maps, lines, left, right):
                    first = floats(group.x - left)
                    for channel, sums in depthwise.sums(weights, group):
                        for index, total in enumerate(sums):
                            values = activate(total, depthwise.epilogue.activation)
                            (first + channel + index * floats.pitch).store(values)
                own_rows = Strided(rows.first + (y * maps.out_width + left - maps.start) * row_words, row_words)
                quantizer.write(floats, own_rows, right - left, scratch)

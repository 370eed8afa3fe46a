"""The gradient of a convolution's weights, as a matrix product whose depth runs over pixels or Winograd tiles.

One side is the outputs' gradient, with a column for each filter. The other is the inputs, with a column for each weight
of a filter. Both are packed as panels, a block of the depth at a time. A plane is the matrix of one of Winograd's
positions.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from yolov3.backends.native.jit.compiler import Kernel
from yolov3.backends.native.jit.control import either, loop, spans, zeros
from yolov3.backends.native.jit.values import FLOAT, Index, Pointer, Strided, Value, constant, integer
from yolov3.backends.native.kernels.dtypes import DType, Quantized, rounded
from yolov3.backends.native.kernels.gemm import Gemm, Prefetcher
from yolov3.backends.native.kernels.transforms import Transform, apply

ROW_PANEL = 16  # the width of the panels of the outputs' gradient, whose columns are the rows of the product
TILE_ROWS = 4  # it divides ROW_PANEL
MEASURED_LINES = 8  # at a time, in registers


class ColumnOfPanel(Pointer):
    """Reads one column of a panel as if it were a row."""

    def __getitem__(self, index: Index) -> Value:
        return (self + index * ROW_PANEL).load(None)

    def of(self, element: object) -> Pointer:
        return ColumnOfPanel(Value(self.ir), element)


@dataclass(frozen=True)
class PackColumns(Kernel):
    """Float matrices of `count` lines to panels of `depth` lines, filled up with zeros. Each column has its scale."""

    dtype: DType
    columns: int
    panel_width: int

    @property
    def padded(self) -> int:
        return math.ceil(self.columns / self.panel_width) * self.panel_width

    def body(
        self, floats: Strided, panels: Strided, positions: Value, count: Value, depth: Value, inverses: Pointer
    ) -> None:
        """`inverses` has room for `padded` floats."""
        dtype = self.dtype
        width = self.panel_width
        steps = depth // dtype.per_word
        panel_words = (steps + dtype.is_quantized) * width
        for position in loop(0, positions):
            if isinstance(dtype, Quantized):
                self._measure(dtype, floats(position), count, inverses)
                for start, _ in spans(self.padded, width):
                    scales = dtype.row_scale((inverses + start).load(width))
                    (panels(position) + start // width * panel_words + steps * width).store(scales)
                    (inverses + start).store(1 / scales)
            for step in loop(0, steps):
                lines = self._lines(floats(position), count, step * dtype.per_word, dtype.per_word)
                for start, length in spans(self.columns, width):
                    values = [(line + start).load(length).resized(width) for line in lines]
                    words = self._pairs(values, inverses + start) if dtype.is_quantized else values[0]
                    (panels(position) + start // width * panel_words + step * width).store(words)

    def _lines(self, matrix: Pointer, count: Value, first: Value, number: int) -> list[Pointer]:
        outside = zeros(self.columns)
        return [(matrix + (first + i) * self.columns).if_else(first + i < count, outside) for i in range(number)]

    def _measure(self, dtype: Quantized, matrix: Pointer, count: Value, measures: Pointer) -> None:
        for start, _ in spans(self.padded, self.panel_width):
            (measures + start).store(constant(0, FLOAT, self.panel_width))
        for first in loop(0, count, MEASURED_LINES):
            lines = self._lines(matrix, count, first, MEASURED_LINES)
            for start, length in spans(self.columns, self.panel_width):
                measure = constant(0, FLOAT, length)
                for line in lines:
                    measure = dtype.measure(measure, (line + start).load(length))
                (measures + start).store(dtype.merge((measures + start).load(length), measure))

    def _pairs(self, values: list[Value], inverses: Pointer) -> Value:
        """Two lines as int16, side by side in each word."""
        low, high = (rounded(line * inverses.load(self.panel_width)) for line in values)
        return (low & 0xFFFF) + (high << 16)


class Panels(NamedTuple):
    planes: Strided
    length: Value


@dataclass(frozen=True)
class Accumulate(Kernel):
    """At each position, add one block's product of `rows` and `columns` to `sums`, or start the sums with it."""

    gemm: Gemm  # of one panel

    def body(self, rows: Panels, columns: Panels, sums: Strided, positions: Value, is_first: Value) -> None:
        gemm = self.gemm
        pitch = columns.length * gemm.panel_width
        row_panel_words = gemm.panel_words // gemm.panel_width * ROW_PANEL
        for position in loop(0, positions):
            for row_panel in loop(0, rows.length):
                for number in loop(0, columns.length):
                    panel = columns.planes(position) + number * gemm.panel_words
                    ahead = Prefetcher(gemm, panel, integer(ROW_PANEL))
                    for top in loop(0, ROW_PANEL, TILE_ROWS):
                        first = rows.planes(position) + row_panel * row_panel_words + top
                        sources = [ColumnOfPanel(Value((first + i).ir)) for i in range(TILE_ROWS)]
                        tile = gemm.tile(sources, panel, gemm.panel_width // gemm.lanes, ahead)
                        corner = sums(position) + (row_panel * ROW_PANEL + top) * pitch + number * gemm.panel_width
                        for starts in either(is_first > 0):
                            self._store(tile, corner, pitch, starts)

    def _store(self, tile: list[list[Value]], corner: Pointer, pitch: Value, starts: bool) -> None:
        lanes = self.gemm.lanes
        for i, products in enumerate(tile):
            for v, values in enumerate(products):
                place = corner + i * pitch + v * lanes
                place.store(values if starts else values + place.load(lanes))


class Sums(NamedTuple):
    """What `Accumulate` left, in one or more copies for different parts of the batch."""

    planes: Strided
    pitch: Value
    copies: Value
    copy_words: Value


@dataclass(frozen=True)
class WriteGradient(Kernel):
    """Add up the copies, take Winograd's positions back to taps, and write [filter, tap, channel]."""

    lanes: int  # it divides `columns`
    transform: Transform | None

    def body(self, sums: Sums, filters: Value, columns: Value, gradient: Pointer, channels: Value) -> None:
        positions = self.transform.points**2 if self.transform else 1
        taps = 9 if self.transform else 1
        for row in loop(0, filters):
            line = Strided(sums.planes.first + row * sums.pitch, sums.planes.pitch)
            for copy in loop(1, sums.copies):
                for position in loop(0, positions):
                    for column in loop(0, columns, self.lanes):
                        total = line(position) + column
                        total.store(total.load(self.lanes) + (total + copy * sums.copy_words).load(self.lanes))
            for column in loop(0, columns, self.lanes):
                values = [(line(position) + column).load(self.lanes) for position in range(positions)]
                for tap, value in enumerate(self._taps(values)):
                    (gradient + (row * taps + tap) * channels + column).store(value)

    def _taps(self, values: list[Value]) -> list[Value]:
        if not self.transform:
            return values
        points = self.transform.points
        matrix = self.transform.matrices.kernel.T
        columns = [apply(matrix, values[x::points]) for x in range(points)]
        return [value for row in zip(*columns) for value in apply(matrix, row)]

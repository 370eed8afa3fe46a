"""A 3×3 convolution by Winograd's method: one matrix product for each position of a transformed tile.

Rows are stored as [position, tile], and products as [tile, position].
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from yolov3.backends.native.jit.compiler import Kernel
from yolov3.backends.native.jit.control import either, loop, spans, table, when, zeros
from yolov3.backends.native.jit.values import (
    FLOAT,
    Pointer,
    Strided,
    Value,
    constant,
    integer,
    maximum,
    minimum,
    select,
)
from yolov3.backends.native.kernels.dtypes import DType, Quantized
from yolov3.backends.native.kernels.gemm import LINE, Gemm, Prefetcher, RowStore
from yolov3.backends.native.kernels.maps import Epilogue, Layout, Maps
from yolov3.backends.native.kernels.quantizer import Quantizer, rows_at_once
from yolov3.backends.native.kernels.transforms import Transform, apply

# For one call
MIN_TILES = 25
MAX_TILES = 56

Axis = Callable[[Sequence[Value]], list[Value]]


class Grid:
    """Tiles are numbered in reading order, except that `leading` tiles of the last column come first.

    Tiles in the last column and the last row may be short, and then skip some positions. With the one group at
    the front and the other at the back, the tiles that need a position are a single range.
    """

    def __init__(self, maps: Maps, transform: Transform, leading: Value) -> None:
        self._maps = maps
        self._transform = transform
        self._leading = leading
        self._last_row, self._last_column = ((side - 1) // transform.tile for side in (maps.out_height, maps.out_width))

    def tiles(self) -> Iterator[tuple[Value, Value, Value]]:
        """For each tile of this call: its place in the call, and its first output's row and column."""
        across = self._last_column + 1
        leading = self._leading
        for tile in loop(self._maps.start, self._maps.stop):
            is_beside = tile < leading * across
            number = select(is_beside, tile - leading, tile)
            width = select(is_beside, maximum(across - 1, 1), across)
            y = select(tile < leading, tile, number // width)
            x = select(tile < leading, across - 1, number % width)
            yield tile - self._maps.start, y * self._transform.tile, x * self._transform.tile

    def needing(self, i: Value, j: Value) -> tuple[Value, Value]:
        """The places in this call of the tiles that need position (i, j)."""
        maps = self._maps
        tile = self._transform.tile
        thresholds = table(list(map(float, self._transform.thresholds)))
        last_height = maps.out_height - self._last_row * tile
        last_width = maps.out_width - self._last_column * tile
        has_row, has_column = (
            thresholds[k] <= n.convert("sitofp", FLOAT) for k, n in [(i, last_height), (j, last_width)]
        )
        start = select(has_column, 0, self._leading)
        stop = select(has_row, maps.stop, self._last_row * (self._last_column + 1))
        start = minimum(maximum(start, maps.start), maps.stop)
        return start - maps.start, minimum(maximum(stop, start), maps.stop) - maps.start


@dataclass(frozen=True)
class WinogradInput(Kernel):
    """Transform each tile of the input, down its columns and then along its lines, and write its rows."""

    dtype: DType
    layout: Layout
    transform: Transform
    padding: int

    @property
    def slot(self) -> int:
        """Words for one pixel in scratch. The extra line spreads a column over the cache's sets."""
        return self.layout.channels + -self.layout.channels % LINE + LINE

    @property
    def lines_at_once(self) -> int:
        """The lines of a tile that are quantised together."""
        points = self.transform.points
        return min(rows_at_once(self.slot, points) // points, points)

    @property
    def scratch_words(self) -> int:
        slots = self.transform.points * (self.transform.inputs + self.lines_at_once)
        return Quantizer.scratch_words + slots * self.slot

    def body(self, maps: Maps, rows: RowStore, scratch: Pointer) -> None:
        points = self.transform.points
        inputs = self.transform.inputs
        stride = self.transform.stride
        channels = self.layout.channels
        row_words = Gemm(self.dtype, channels, 1).row_words
        columns = scratch + Quantizer.scratch_words
        staging = Strided(columns + points * inputs * self.slot, self.slot)
        for place, y, x in Grid(maps, self.transform, rows.leading).tiles():
            for axis in self._axis(maps.out_height - y):
                self._down(maps, y * stride - self.padding, x * stride - self.padding, axis, columns)
            for first in loop(0, points, self.lines_at_once):
                lines = minimum(points - first, self.lines_at_once)
                own_rows = Strided(rows.first + first * points * rows.plane + place * row_words, rows.plane)
                floats = staging if self.dtype.is_quantized else own_rows
                for axis in self._axis(maps.out_width - x):
                    for i in loop(0, lines):
                        line = columns + (first + i) * inputs * self.slot
                        self._along(line, axis, Strided(floats(i * points), floats.pitch))
                if isinstance(self.dtype, Quantized):
                    Quantizer(self.dtype, channels).write(staging, own_rows, lines * points, scratch)

    def _axis(self, outputs: Value) -> Iterator[Axis]:
        """The transform along one axis: constants in the code for a whole tile, and from a table for a short one."""
        transform = self.transform
        for is_whole in either(outputs >= transform.tile):
            if is_whole:
                yield partial(apply, transform.matrices.input)
            else:
                matrices = np.array([transform.short_input(count) for count in range(1, transform.tile)])
                matrix = table(matrices.astype(np.float32).ravel().tolist()) + (outputs - 1) * matrices[0].size
                yield partial(_apply_stored, matrix, np.abs(matrices).sum(0) > 0)

    def _down(self, maps: Maps, top: Value, left: Value, axis: Axis, columns: Pointer) -> None:
        inputs = self.transform.inputs
        outside = zeros(self.layout.channels)
        for j in loop(0, inputs):
            is_there = [maps.has_row(top + i) & maps.has_column(left + j) for i in range(inputs)]
            pixels = [maps.pixel(self.layout, top + i, left + j).if_else(is_there[i], outside) for i in range(inputs)]
            for start, length in spans(self.layout.channels, self.target.lanes):
                for i, values in enumerate(axis([(pixel + start).load(length) for pixel in pixels])):
                    (columns + j * self.slot + start + i * inputs * self.slot).store(values)

    def _along(self, line: Pointer, axis: Axis, floats: Strided) -> None:
        for start, length in spans(self.layout.channels, self.target.lanes):
            inputs = [(line + start + j * self.slot).load(length) for j in range(self.transform.inputs)]
            for j, values in enumerate(axis(inputs)):
                (floats(j) + start).store(values)


def _apply_stored(matrix: Pointer, may_be_nonzero: np.ndarray, values: Sequence[Value]) -> list[Value]:
    zero = constant(0, FLOAT, values[0].lanes)
    return [
        sum((value * matrix[i * len(values) + j] for j, value in enumerate(values) if row[j]), zero)
        for i, row in enumerate(may_be_nonzero)
    ]


@dataclass(frozen=True)
class WinogradGemm(Kernel):
    """For panels `first` to `last`: multiply at every position, then transform each tile's products to outputs."""

    gemm: Gemm
    epilogue: Epilogue
    transform: Transform

    @property
    def tile_words(self) -> int:
        return self.transform.points**2 * self.gemm.panel_width + LINE

    @property
    def max_tiles(self) -> int:
        """As many as keep their rows and their products in the cache, but enough to repay reading the weights."""
        words = max(self.transform.points**2 * self.gemm.row_words, 2 * self.tile_words)
        return min(max(self.target.cache_words // words, MIN_TILES + self.gemm.tile_rows - 1), MAX_TILES)

    @property
    def scratch_words(self) -> int:
        return (self.max_tiles + 1) * self.tile_words

    def body(
        self, maps: Maps, rows: RowStore, scratch: Pointer, panels: Pointer, biases: Pointer, first: Value, last: Value
    ) -> None:
        gemm = self.gemm
        points = self.transform.points
        products = scratch + self.tile_words
        grid = Grid(maps, self.transform, rows.leading)
        for number, vectors in gemm.each_panel(first, last):
            for position in loop(0, points**2):
                panel = panels + (number * points**2 + position) * gemm.panel_words
                destination = products + position * gemm.panel_width
                start, stop = grid.needing(position // points, position % points)
                self._multiply(rows.first + position * rows.plane, start, stop, panel, len(vectors), destination)
                for skipped in [(integer(0), start), (stop, maps.stop - maps.start)]:
                    for place in loop(*skipped):
                        (destination + place * self.tile_words).store(constant(0, FLOAT, gemm.panel_width))
            for place, y, x in grid.tiles():
                self._down(products + place * self.tile_words, len(vectors), scratch)
                self._along(maps, scratch, y, x, biases, number * gemm.panel_width, vectors)

    def _multiply(
        self, rows: Pointer, start: Value, stop: Value, panel: Pointer, vectors: int, products: Pointer
    ) -> None:
        gemm = self.gemm
        ahead = Prefetcher(self.gemm, panel, maximum(stop - start, 1))
        for top, height in gemm.each_tile(start, stop):
            sources = [rows + top * gemm.row_words + index * gemm.row_words for index in range(height)]
            for index, results in enumerate(gemm.tile(sources, panel, vectors, ahead)):
                for v, values in enumerate(results):
                    (products + top * self.tile_words + (index * self.tile_words + v * gemm.lanes)).store(values)

    def _down(self, products: Pointer, vectors: int, lines: Pointer) -> None:
        points = self.transform.points
        lanes = self.gemm.lanes
        width = self.gemm.panel_width
        for j in loop(0, points):
            for start in range(0, vectors * lanes, lanes):
                column = [(products + j * width + (i * points * width + start)).load(lanes) for i in range(points)]
                for i, values in enumerate(apply(self.transform.matrices.output, column)):
                    (lines + j * width + (i * points * width + start)).store(values)

    def _along(
        self,
        maps: Maps,
        lines: Pointer,
        y: Value,
        x: Value,
        biases: Pointer,
        channel: Value,
        vectors: list[tuple[int, int]],
    ) -> None:
        tile = self.transform.tile
        points = self.transform.points
        lanes = self.gemm.lanes
        width = self.gemm.panel_width
        for is_whole in either(x + tile <= maps.out_width):
            for i in loop(0, minimum(maps.out_height - y, tile)):
                place = self.epilogue.at(maps, (y + i) * maps.out_width + x, channel)
                for start, length in vectors:
                    line = [(lines + i * points * width + (j * width + start)).load(lanes) for j in range(points)]
                    bias = (biases + channel + start).load(lanes)
                    for j, values in enumerate(apply(self.transform.matrices.output, line)):
                        if start % LINE == 0:
                            self.epilogue.prefetch(place, j, start + width)  # for the next panel
                        with when(is_whole or x + j < maps.out_width):
                            self.epilogue.store(place, j, start, (values + bias).resized(length))

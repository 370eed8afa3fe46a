"""The one matrix product behind every convolution, and the layout of its two sides.

A *row* holds the `depth` inputs that one output needs, then its scale and, if it is paired, the sum of its own pairs.
A *panel* holds a few vectors' worth of filters, word by word, so that the product reads it straight through; then come
its scales and starting sums.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from yolov3.backends.native.jit.control import Variable, either, keep_order, loop, spans, when
from yolov3.backends.native.jit.values import FLOAT, INT32, Index, Pointer, Value, constant, integer, minimum, select
from yolov3.backends.native.kernels.dtypes import DType, PairedInt16

LINE = 16  # words in a cache line


class RowStore(NamedTuple):
    """Where the rows of a call are. The last two fields are for Winograd's tiles."""

    first: Pointer
    plane: Value  # words from one position's rows to the next's
    leading: Value  # tiles of the last column that are numbered first


@dataclass(frozen=True)
class Gemm:
    dtype: DType
    depth: int
    filters: int

    @property
    def lanes(self) -> int:
        return self.dtype.target.lanes

    @cached_property
    def steps(self) -> int:
        return self.dtype.words(self.depth)

    @cached_property
    def row_words(self) -> int:
        return self.steps + (4 if self.dtype.is_quantized else 0)  # with padding that keeps stores aligned

    @cached_property
    def panel_width(self) -> int:
        """The panels are as equal as can be, since a narrow one leaves too few sums to keep the processor busy."""
        vectors = math.ceil(self.filters / self.lanes)
        panels = math.ceil(vectors / (self.dtype.target.registers // 8))
        return self.lanes * math.ceil(vectors / panels)

    @cached_property
    def panels(self) -> int:
        return math.ceil(self.filters / self.panel_width)

    @cached_property
    def panel_words(self) -> int:
        return (self.steps + self.dtype.is_quantized + self.dtype.has_starting_sums) * self.panel_width

    @cached_property
    def tile_rows(self) -> int:
        """As many rows as keep all their sums in registers."""
        target = self.dtype.target
        vectors = self.panel_width // self.lanes
        if isinstance(self.dtype, PairedInt16):  # it holds two words of each filter, two of a row, and their two sums
            return min(8, (target.registers - 2 * vectors - 4) // vectors)
        spare = 2 if self.dtype.is_quantized and not target.has_vnni else 0  # for products on their way to the sums
        return min(8, (target.registers * 3 // 4 - spare) // vectors)

    def each_tile(self, start: Value, stop: Value) -> Iterator[tuple[Value, int]]:
        """The first row and the height of the tiles that cover rows `start` to `stop`."""
        count = stop - start
        left = count % self.tile_rows
        if self.tile_rows == 5:  # a few tiles of 4 take the place of the slow ones of 2 and 1
            in_fours = 4 * ((5 - left) % 5)
            left = select(in_fours <= count, in_fours, left)
        yield from ((top, self.tile_rows) for top in loop(start, stop - left, self.tile_rows))
        if self.tile_rows > 4:
            yield from ((top, 4) for top in loop(stop - left, stop - 3, 4))
        for height in (2, 1):  # the last binary digits of what is left
            with when((left & height) > 0):
                yield stop - left % (2 * height), height

    def each_panel(self, first: Value, last: Value) -> Iterator[tuple[Value, list[tuple[int, int]]]]:
        """Each panel's number, and the (start, length) of the vectors of filters in it. The last may be narrower."""
        whole, left = divmod(self.filters, self.panel_width)
        for panel in loop(first, last):
            for is_whole in either(panel < whole) if whole and left else [not left]:
                width = self.panel_width if is_whole else left
                yield panel, [(start, min(self.lanes, width - start)) for start in range(0, width, self.lanes)]

    def tile(
        self, rows: Sequence[Pointer], panel: Pointer, vectors: int, ahead: "Prefetcher", bias: Pointer | None = None
    ) -> list[list[Value]]:
        """`rows` times the first `vectors` vectors of `panel`, plus `bias`, as floats indexed by row and vector."""
        tile = Tile(self, rows, panel, vectors, bias)
        for first, count in spans(self.steps, Prefetcher.EVERY):
            ahead.fetch()
            if count == 2 and isinstance(self.dtype, PairedInt16):
                tile.add_pair(self.dtype, first)
                continue
            for offset in range(count):
                tile.add(first + offset)
        return tile.floats()


class Tile:
    """The sums of some rows times some vectors of filters, which stay in registers."""

    def __init__(self, gemm: Gemm, rows: Sequence[Pointer], panel: Pointer, vectors: int, bias: Pointer | None) -> None:
        self._gemm = gemm
        self._word = INT32 if gemm.dtype.is_quantized else FLOAT
        self._rows = [row.of(self._word) for row in rows]
        self._panel = panel.of(self._word)
        self._vectors = vectors
        self._bias = bias
        self._sums = [[Variable(start) for start in row_starts] for row_starts in self._starts()]

    def add(self, step: Index) -> None:
        filters = self._line(step)
        for row, row_sums in zip(self._rows, self._sums):
            inputs = row[step].broadcast(self._gemm.lanes)
            for total, weights in zip(row_sums, filters):
                total.value = self._gemm.dtype.accumulate(total.value, inputs, weights)
            keep_order()

    def add_pair(self, dtype: PairedInt16, step: Index) -> None:
        filters = list(zip(self._line(step), self._line(step + 1)))
        for i, (row, row_sums) in enumerate(zip(self._rows, self._sums)):
            inputs = [row[step + k].broadcast(self._gemm.lanes) for k in range(2)]
            for v, (total, weights) in enumerate(zip(row_sums, filters)):
                if self._is_paired(i, v):
                    total.value = dtype.accumulate_pair(total.value, inputs, weights)
                    continue
                for a, b in zip(inputs, weights):
                    total.value = dtype.accumulate(total.value, a, b)
            keep_order()

    def floats(self) -> list[list[Value]]:
        sums = [[total.value for total in row_sums] for row_sums in self._sums]
        if not self._gemm.dtype.is_quantized:
            return sums
        steps = self._gemm.steps
        scales = [words.convert("bitcast", FLOAT) for words in self._line(steps)]
        biases = self._biases()
        return [
            [
                total.convert("sitofp", FLOAT) * scale * row.of(FLOAT)[steps] + bias
                for total, scale, bias in zip(row_sums, scales, biases)
            ]
            for row, row_sums in zip(self._rows, sums)
        ]

    def _is_paired(self, row: int, vector: int) -> bool:
        """Both ways give the same sum. With two in three paired, the adders have as much to do as the multipliers."""
        return (row * self._vectors + vector) % 3 > 0

    def _starts(self) -> list[list[Value]]:
        dtype = self._gemm.dtype
        if not dtype.is_quantized:
            return [self._biases()] * len(self._rows)
        zero = constant(0, INT32, self._gemm.lanes)
        after_scale = self._gemm.steps + 1
        starts = self._line(after_scale) if dtype.has_starting_sums else [zero] * self._vectors
        if not isinstance(dtype, PairedInt16):
            return [starts] * len(self._rows)
        return [
            [start - row[after_scale] if self._is_paired(i, v) else zero for v, start in enumerate(starts)]
            for i, row in enumerate(self._rows)
        ]

    def _line(self, index: Index) -> list[Value]:
        return self._load(self._panel + index * self._gemm.panel_width)

    def _biases(self) -> list[Value]:
        nothing = constant(-0.0, FLOAT, self._gemm.lanes)  # adding it changes nothing, so LLVM drops it
        return self._load(self._bias) if self._bias else [nothing] * self._vectors

    def _load(self, first: Pointer) -> list[Value]:
        lanes = self._gemm.lanes
        return [(first + v * lanes).load(lanes) for v in range(self._vectors)]


class Prefetcher:
    """Fetches the next panel from memory, evenly over the time that this one takes."""

    EVERY = 2  # steps of the product

    def __init__(self, gemm: Gemm, panel: Pointer, rows: Value) -> None:
        self._next = panel + gemm.panel_words
        self._lines = math.ceil(gemm.panel_width * self.EVERY / LINE / 2) if gemm.steps >= 16 else 0
        fetches = (rows + gemm.tile_rows - 1) // gemm.tile_rows * max(self._lines * (gemm.steps // self.EVERY), 1)
        self._stride = minimum(integer(gemm.panel_words) // fetches + 1, LINE)
        self._offset = Variable(0)

    def fetch(self) -> None:
        for _ in range(self._lines):
            (self._next + self._offset.value).prefetch()
            self._offset.value += self._stride

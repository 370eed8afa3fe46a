"""Rows of floats to rows of integers and their scales."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from yolov3.backends.native.jit.control import Variable, loop, spans
from yolov3.backends.native.jit.values import FLOAT, INT32, Index, Pointer, Strided, Value, constant, maximum
from yolov3.backends.native.kernels.dtypes import PairedInt16, Quantized, low_bits, rounded

CACHED_WORDS = 4096  # of floats that wait in the first-level cache
MAX_ROWS = 64
# A long row is measured in several chains, so that each step need not wait for the one before.
MAX_CHAINS = 4
VECTORS_PER_CHAIN = 4
BLOCK = 4  # lanes in the 128 bits within which shuffles are cheapest


def rows_at_once(depth: int, multiple: int) -> int:
    """How many rows to quantise together: as many as stay in the cache."""
    return max(min(CACHED_WORDS // depth, MAX_ROWS) // multiple, 1) * multiple


@dataclass(frozen=True)
class Quantizer:
    """Each step goes through many rows. One row alone would wait for its square root and its division."""

    dtype: Quantized
    depth: int

    scratch_words = 18 * MAX_ROWS  # for each row: a vector, a scale and its inverse

    def write(self, floats: Strided, rows: Strided, count: Index, scratch: Pointer) -> None:
        """`count` is at most `MAX_ROWS`."""
        dtype = self.dtype
        lanes = dtype.target.lanes
        steps = dtype.words(self.depth)
        scales = scratch
        inverses = scales + MAX_ROWS
        vectors = Strided(inverses + MAX_ROWS, lanes)
        for row in loop(0, count):
            vectors(row).store(self._measure(floats(row)))
        for row in loop(count, (count + lanes - 1) // lanes * lanes):  # stale bits might be slow subnormal numbers
            vectors(row).store(constant(0, FLOAT, lanes))
        for first in loop(0, count, lanes):
            own_scales = self._scales([vectors(first + i).load(lanes) for i in range(lanes)])
            (scales + first).store(own_scales)
            (inverses + first).store(1 / own_scales)
        for row in loop(0, count):
            own_pairs = self._convert(floats(row), inverses[row], rows(row))
            (rows(row) + steps).store(scales[row])
            if isinstance(dtype, PairedInt16):
                vectors(row).store(own_pairs)
        if isinstance(dtype, PairedInt16):
            self._add_up_own_pairs(vectors, Strided(rows.first + steps + 1, rows.pitch), count, scratch.of(INT32))

    def _add_up_own_pairs(self, vectors: Strided, places: Strided, count: Index, totals: Pointer) -> None:
        lanes = self.dtype.target.lanes
        for first in loop(0, count, lanes):
            parts = [vectors(first + i).of(INT32).load(lanes) for i in range(lanes)]
            (totals + first).store(reduce_each(parts, operator.add))
        for row in loop(0, count):
            places(row).store(totals[row])

    def _measure(self, floats: Pointer) -> Value:
        lanes = self.dtype.target.lanes
        count = min(math.ceil(self.depth / lanes / VECTORS_PER_CHAIN), MAX_CHAINS)
        chains = [Variable(constant(0, FLOAT, lanes)) for _ in range(count)]
        for number, (start, length) in enumerate(spans(self.depth, lanes, unroll=MAX_CHAINS)):
            chain = chains[number % count]
            chain.value = self.dtype.measure(chain.value, (floats + start).load(length).resized(lanes))
        return functools.reduce(self.dtype.merge, (chain.value for chain in chains))

    def _scales(self, measures: Sequence[Value]) -> Value:
        dtype = self.dtype
        scales = dtype.row_scale(reduce_each(measures, dtype.merge))
        if isinstance(dtype, PairedInt16):
            return maximum(scales, dtype.least_row_scale(reduce_each(measures, maximum)))
        return scales

    def _convert(self, floats: Pointer, inverse: Value, row: Pointer) -> Value:
        """Returns the products of the row's own pairs, still to be summed across the lanes."""
        dtype = self.dtype
        lanes = dtype.target.lanes
        own_pairs = Variable(constant(0, INT32, lanes))
        for start, length in spans(self.depth, 2 * lanes, unroll=4):
            whole = rounded((floats + start).load(length) * inverse, dtype.zero_point)
            narrow = low_bits(whole, dtype.element)
            if isinstance(dtype, PairedInt16):
                narrow = narrow.resized(length + length % 2)  # a zero weight does not hide the rest of a word
                words = narrow.resized(2 * lanes).view(INT32, lanes)
                own_pairs.value = dtype.accumulate_own_pairs(own_pairs.value, words)
            (row.of(dtype.element) + start).store(narrow)
        return own_pairs.value


def reduce_each(vectors: Sequence[Value], merge: Callable[[Value, Value], Value]) -> Value:
    """One vector whose lane i merges all the lanes of `vectors[i]`. There are as many vectors as lanes."""
    lanes = len(vectors)
    while len(vectors) > 1:
        # Neighbouring lanes are merged until each block holds four vectors' results, and then neighbouring blocks.
        unit, span = (1, BLOCK) if len(vectors) > lanes // BLOCK else (BLOCK, lanes)
        evens = [
            side + start + offset
            for start in range(0, lanes, span)
            for side in (0, lanes)
            for offset in range(span)
            if offset // unit % 2 == 0
        ]
        odds = [lane + unit for lane in evens]
        vectors = [merge(a.shuffle(evens, b), a.shuffle(odds, b)) for a, b in zip(vectors[::2], vectors[1::2])]
    return vectors[0]

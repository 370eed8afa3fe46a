"""Run several operations over a few rows at a time, so that the maps between them never leave the cache."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from yolov3.backends.native.costs import MEMORY_BYTES_PER_CYCLE
from yolov3.backends.native.jit import compiler
from yolov3.backends.native.kernels.simple import Move
from yolov3.backends.native.memory import Arena, round_up
from yolov3.backends.native.operations import Call, Operation, Placed
from yolov3.backends.native.target import Target
from yolov3.model.graph import Shape
from yolov3.utils.scratch import WORD

BAND_WORDS = 80_000  # of the maps inside a chain, for one band of rows
MAX_WEIGHT_WORDS = 100_000  # every band reads all of a chain's weights
MAX_REPEATED = 0.16  # neighbouring jobs both compute the rows at their border


class Rows(NamedTuple):
    top: int
    bottom: int


class SlidingMap:
    """The few rows of a map inside a chain that exist at one time. Those that are still needed move to the top."""

    ring_rows = 0

    def __init__(self, row_words: int, height: int, private: Arena, move: Move) -> None:
        self._row_bytes = row_words * WORD
        self._address = private.take(row_words * height)
        self._move = move
        self._held = Rows(0, 0)

    @property
    def origin(self) -> int:
        """Where row 0 would be, so that the reader can treat the map as whole."""
        return self._address - self._held.top * self._row_bytes

    def slide_to(self, rows: Rows) -> list[Call]:
        source = self.origin + rows.top * self._row_bytes
        kept = self._held.bottom - rows.top
        self._held = rows
        if kept <= 0 or source == self._address:
            return []
        return [(compiler.address(self._move), source, self._address, kept * self._row_bytes // WORD)]

    def pieces(self, rows: Rows) -> list[tuple[Rows, int]]:
        """The runs of `rows` that lie together in memory, each with the origin for its writer."""
        return [(rows, self.origin)]


class RingMap:
    """Row y is kept at y modulo `ring_rows`, so nothing moves. It needs a reader that wraps round."""

    def __init__(self, row_words: int, height: int, private: Arena) -> None:
        self._row_bytes = row_words * WORD
        self.ring_rows = height
        self.origin = private.take(row_words * height)

    def slide_to(self, rows: Rows) -> list[Call]:
        return []

    def pieces(self, rows: Rows) -> list[tuple[Rows, int]]:
        pieces = []
        for start in range(rows.top - rows.top % self.ring_rows, rows.bottom, self.ring_rows):
            piece = Rows(max(rows.top, start), min(rows.bottom, start + self.ring_rows))
            pieces.append((piece, self.origin - start * self._row_bytes))
        return pieces


def find_chains(
    operations: Sequence[Operation], shapes: Mapping[int, Shape], kept: set[int], threads: int, target: Target
) -> list[list[Operation]]:
    """Group the operations. Only the last output of a chain exists as a whole."""
    uses = Counter(buffer for operation in operations for buffer in operation.buffers)
    chains: list[list[Operation]] = [[operations[0]]]
    for operation in operations[1:]:
        link = chains[-1][-1].output
        longer = [*chains[-1], operation]
        if (
            operation.input == link
            and uses[link.buffer] == 2
            and link.buffer not in kept
            and all(op.window for op in longer)
            and sum(op.weight_words for op in longer) <= MAX_WEIGHT_WORDS
            and repeated_share(longer, shapes, threads) <= MAX_REPEATED + _spared_share(longer, shapes, threads, target)
        ):
            chains[-1] = longer
        else:
            chains.append([operation])
    return chains


def needed_rows(
    chain: Sequence[Operation], shapes: Mapping[int, Shape], rows: Rows, before: Sequence[Rows] = ()
) -> list[Rows]:
    """The rows of each operation's output that must exist, for the last one to give `rows`.

    `before` is the answer for the band above. What was computed there needs no input again.
    """
    needed = []
    top, bottom = rows
    for index, operation in reversed(list(enumerate(chain))):
        assert operation.window
        window = operation.window
        cell = operation.rows_per_cell
        top = max(top, 0) // cell * cell
        bottom = round_up(bottom, cell)
        needed.append(Rows(top, max(min(bottom, shapes[operation.output.buffer].height), top)))
        first_new = max(top, before[index].bottom) if before else top
        top = first_new * window.stride - window.padding
        bottom = (bottom - 1) * window.stride - window.padding + window.span
    return needed[::-1]


def repeated_share(chain: Sequence[Operation], shapes: Mapping[int, Shape], jobs: int) -> float:
    """The extra work of cutting a chain into `jobs` bands of rows, through repeated rows or unequal bands."""
    height = shapes[chain[-1].output.buffer].height
    cell = chain[-1].rows_per_cell

    def work(rows: Rows) -> float:
        needed = needed_rows(chain, shapes, rows)
        return sum(
            op.cost * shapes[op.output.buffer].width * (bottom - top) for op, (top, bottom) in zip(chain, needed)
        )

    tall = round_up(math.ceil(height / jobs), cell)
    top = tall if jobs > 2 and tall < height else 0
    return jobs * work(Rows(top, min(top + tall, height))) / work(Rows(0, height)) - 1


def _spared_share(chain: Sequence[Operation], shapes: Mapping[int, Shape], threads: int, target: Target) -> float:
    """The time that it would take to write and read the maps too large for the cores' caches, beside the chain's own.

    That is what keeps a network's first layer, whose map is by far the largest, in a chain on many cores.
    """
    map_words = [math.prod(shapes[operation.output.buffer]) for operation in chain[:-1]]
    spilled = sum(words for words in map_words if words > threads * target.cache_words)
    cycles = sum(op.cost * math.prod(shapes[op.output.buffer][:2]) for op in chain)
    return 2 * spilled * WORD / MEMORY_BYTES_PER_CYCLE / cycles


def chain_calls(
    chain: Sequence[Operation],
    placed: Sequence[Placed],
    shapes: Mapping[int, Shape],
    rows: Rows,
    private: Arena,
    move: Move,
) -> list[Call]:
    """One job: the calls that compute `rows` of the chain's output, band by band."""
    words_per_row = sum(math.prod(shapes[op.output.buffer]) for op in chain[:-1]) / placed[-1].out_height
    tall = round_up(max(int(BAND_WORDS / words_per_row), 1), chain[-1].rows_per_cell)
    bands: list[list[Rows]] = []
    for top in range(*rows, tall):
        band = Rows(top, min(top + tall, rows.bottom))
        bands.append(needed_rows(chain, shapes, band, before=bands[-1] if bands else ()))
    private.release_all()
    scratch = private.take(max(operation.scratch_words for operation in chain))
    maps: list[SlidingMap | RingMap] = []
    for (writer, reader), place, own_rows in zip(pairwise(chain), placed, zip(*bands)):
        row_words = place.out_width * writer.output.layout.pixel_bytes // WORD
        height = round_up(max(max(bottom - top for top, bottom in own_rows), 1), writer.rows_per_cell)
        maps.append(
            RingMap(row_words, height, private) if reader.reads_rings else SlidingMap(row_words, height, private, move)
        )
    calls: list[Call] = []
    done = [0] * len(chain)  # the rows that each operation has computed
    for needs in bands:
        for inner, needed in zip(maps, needs):
            calls += inner.slide_to(needed)
        for index, (operation, place, needed) in enumerate(zip(chain, placed, needs)):
            new = Rows(max(needed.top, done[index]), needed.bottom)
            done[index] = needed.bottom
            if new.top >= new.bottom:
                continue
            source = maps[index - 1].origin if index else place.input
            ring_rows = maps[index - 1].ring_rows if index else 0
            for (top, bottom), output in maps[index].pieces(new) if index < len(maps) else [(new, place.output)]:
                here = Placed(source, place.height, place.width, output, *place[4:])
                cells = operation.cells(here, top), operation.cells(here, bottom)
                calls += operation.calls(here, *cells, scratch, ring_rows)
    return calls

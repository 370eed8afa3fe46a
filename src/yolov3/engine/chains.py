"""Run several operations over a few rows at a time, so that the maps between them never leave the cache."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from yolov3.engine.jit import compiler
from yolov3.engine.kernels.simple import Move
from yolov3.engine.memory import WORD, Arena, round_up
from yolov3.engine.operations import Call, Operation, Placed
from yolov3.graph import Shape

BAND_WORDS = 80_000  # of the maps inside a chain, for one band of rows
MAX_WEIGHT_WORDS = 300_000  # every band reads all of a chain's weights
MAX_REPEATED = 0.16  # neighbouring jobs both compute the rows at their border

Rows = tuple[int, int]


def find_chains(
    operations: Sequence[Operation], shapes: Mapping[int, Shape], kept: set[int], threads: int
) -> list[list[Operation]]:
    """Group the operations. Only the last output of a chain exists as a whole."""
    uses = Counter(t.buffer for op in operations for t in (op.input, op.output, op.residual) if t)
    chains: list[list[Operation]] = [[operations[0]]]
    for operation in operations[1:]:
        link, longer = chains[-1][-1].output, [*chains[-1], operation]
        if (
            operation.input == link
            and uses[link.buffer] == 2
            and link.buffer not in kept
            and all(op.window for op in longer)
            and sum(op.weight_words for op in longer) <= MAX_WEIGHT_WORDS
            and repeated_share(longer, shapes, threads) <= MAX_REPEATED
        ):
            chains[-1] = longer
        else:
            chains.append([operation])
    return chains


def needed_rows(chain: Sequence[Operation], shapes: Mapping[int, Shape], rows: Rows) -> list[Rows]:
    """The rows that each operation must compute, for the last one to give `rows`."""
    needed, (top, bottom) = [], rows
    for operation in reversed(chain):
        assert operation.window
        window, cell = operation.window, operation.rows_per_cell
        top, bottom = max(top, 0) // cell * cell, round_up(bottom, cell)
        needed.append((top, max(min(bottom, shapes[operation.output.buffer].height), top)))
        top, bottom = top * window.stride - window.padding, (bottom - 1) * window.stride - window.padding + window.span
    return needed[::-1]


def repeated_share(chain: Sequence[Operation], shapes: Mapping[int, Shape], jobs: int) -> float:
    """The extra work of cutting a chain into `jobs` bands of rows, through repeated rows or unequal bands."""
    height, cell = shapes[chain[-1].output.buffer].height, chain[-1].rows_per_cell

    def work(rows: Rows) -> float:
        needed = needed_rows(chain, shapes, rows)
        return sum(
            op.cost * shapes[op.output.buffer].width * (bottom - top) for op, (top, bottom) in zip(chain, needed)
        )

    tall = round_up(math.ceil(height / jobs), cell)
    top = tall if jobs > 2 and tall < height else 0
    return jobs * work((top, min(top + tall, height))) / work((0, height)) - 1


def chain_calls(
    chain: Sequence[Operation],
    placed: Sequence[Placed],
    shapes: Mapping[int, Shape],
    rows: Rows,
    private: Arena,
    move: Move,
) -> list[Call]:
    """One job: the calls that compute `rows` of the chain's output, band by band."""
    row_words = [shapes[op.output.buffer].width * op.output.layout.pitch for op in chain[:-1]]
    words_per_row = sum(math.prod(shapes[op.output.buffer]) for op in chain[:-1]) / placed[-1].out_height
    tall = round_up(max(int(BAND_WORDS / words_per_row), 1), chain[-1].rows_per_cell)
    bands = [needed_rows(chain, shapes, (top, min(top + tall, rows[1]))) for top in range(*rows, tall)]
    private.release_all()
    scratch = private.take(max(op.scratch_words for op in chain))
    windows = [private.take(words * max(b[i][1] - b[i][0] for b in bands)) for i, words in enumerate(row_words)]
    held = [(top, top) for top, _ in bands[0]]
    calls: list[Call] = []
    for band in bands:
        source = placed[0].input
        for i, (operation, (top, bottom)) in enumerate(zip(chain, band)):
            (first, done), output = held[i], placed[i].output
            if i < len(windows):  # slide the window: the rows still needed move to its top
                row = row_words[i] * WORD
                if first < top < done:
                    kept = windows[i] + (top - first) * row
                    calls.append((compiler.address(move), kept, windows[i], (done - top) * row_words[i]))
                output = windows[i] - top * row
            here = placed[i]._replace(input=source, output=output)
            if bottom > max(top, done):
                calls += operation.calls(
                    here, operation.cells(here, max(top, done)), operation.cells(here, bottom), scratch
                )
            held[i], source = (top, bottom), output
    return calls

"""Operations: kernels joined to their maps and weights, able to say which calls compute a piece of their output."""

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from yolov3.backends.native.jit import compiler
from yolov3.backends.native.jit.compiler import Kernel
from yolov3.backends.native.kernels.direct import PIXEL, Window
from yolov3.backends.native.kernels.dtypes import FLOOR, INT16_PEAK
from yolov3.backends.native.kernels.maps import RELU6_STEP, Layout
from yolov3.backends.native.kernels.packing import NEGLIGIBLE
from yolov3.backends.native.kernels.runner import CALL_WORDS
from yolov3.model.layers import Sum
from yolov3.model.model import ConvWeights

Call = tuple[int, ...]  # a kernel's address and its arguments
ROW_FORMATS = [struct.Struct(f"{words}q{8 * (CALL_WORDS - words)}x") for words in range(CALL_WORDS + 1)]
BYTES = -2  # the buffer of the image as it arrives; graph.IMAGE is that image as floats


class Tensor(NamedTuple):
    """Some or all of the channels of a buffer. A buffer has the number of the layer whose shape it has."""

    buffer: int
    layout: Layout
    offset: int = 0

    def part(self, start: int, channels: int) -> "Tensor":
        return Tensor(self.buffer, self.layout._replace(channels=channels), self.offset + start)


class Placed(NamedTuple):
    """The addresses and sizes of an operation's maps: the first fields of the kernels' `Maps`."""

    input: int
    height: int
    width: int
    output: int
    residual: int
    out_height: int
    out_width: int


def call_table(calls: Sequence[Call]) -> np.ndarray:
    """A row of words for each call, as kernels read them."""
    rows = [ROW_FORMATS[len(call)].pack(*call) for call in calls]
    return np.frombuffer(b"".join(rows), np.int64).reshape(-1, CALL_WORDS)


def split(start: int, stop: int, parts: int, multiple: int = 1) -> Iterable[tuple[int, int]]:
    """Up to `parts` nearly equal ranges, each but the last a whole `multiple` long."""
    if parts == 1:
        return [(start, stop)] if start < stop else []
    units = math.ceil((stop - start) / multiple)
    edges = {min(start + units * part // parts * multiple, stop) for part in range(parts + 1)}
    return pairwise(sorted(edges))


@dataclass(eq=False, kw_only=True)
class Operation(ABC):
    """Its output is a grid of cells, in reading order: pixels, Winograd tiles or whole rows."""

    layer: int
    input: Tensor
    output: Tensor
    residual: Tensor | None = None
    window: Window | None = PIXEL  # None if an output row may need any row of the input
    cost: float = 0  # estimated cycles for each output pixel
    weights_address: int = 0

    rows_per_cell = 1
    reads_rings = False  # whether its input may be a ring of rows

    @abstractmethod
    def kernels(self) -> list[Kernel]: ...

    @abstractmethod
    def calls(self, placed: Placed, start: int, stop: int, scratch: int, ring_rows: int = 0) -> list[Call]:
        """What computes cells `start` to `stop`, using `scratch_words` at the address `scratch`.

        `ring_rows` is 0 unless the input is a ring.
        """

    @property
    def parts(self) -> list["Operation"]:
        """The operations whose weights it reads."""
        return [self]

    @property
    def scratch_words(self) -> int:
        return 0

    @property
    def weight_words(self) -> int:
        return 0

    @property
    def buffers(self) -> list[int]:
        return [tensor.buffer for tensor in (self.input, self.output, self.residual) if tensor]

    def cells(self, placed: Placed, rows: int) -> int:
        """The cells that cover the first `rows` rows of the output."""
        return rows

    def load(self, weights: ConvWeights, storage: np.ndarray) -> None:
        """Put the weights into `storage`, which is `weight_words` long, in the form that the kernels read."""
        self.weights_address = storage.ctypes.data


@dataclass(eq=False, kw_only=True)
class RowOperation(Operation):
    """One kernel that computes whole rows."""

    kernel: Kernel

    def kernels(self) -> list[Kernel]:
        return [self.kernel]

    def calls(self, placed: Placed, start: int, stop: int, scratch: int, ring_rows: int = 0) -> list[Call]:
        return [(compiler.address(self.kernel), *placed, start, stop, self.weights_address)]


@dataclass(eq=False, kw_only=True)
class WeightedTerm(RowOperation):
    sum: Sum
    term: int

    @property
    def weight_words(self) -> int:
        return self.input.layout.channels

    def load(self, weights: ConvWeights, storage: np.ndarray) -> None:
        storage[:] = self.sum.gains(weights.kernel)[self.term, : len(storage)]
        super().load(weights, storage)


@dataclass(eq=False, kw_only=True)
class DepthwiseOperation(RowOperation):
    size: int

    reads_rings = True

    def calls(self, placed: Placed, start: int, stop: int, scratch: int, ring_rows: int = 0) -> list[Call]:
        [call] = super().calls(placed, start, stop, scratch)
        return [(*call, ring_rows or placed.height)]

    @property
    def weight_words(self) -> int:
        lines = self.size**2 + 1 if self.input.layout.bits == 32 else self.size * (self.size + 1) + 2
        return lines * self.input.layout.channels

    def load(self, weights: ConvWeights, storage: np.ndarray) -> None:
        kernel, bias, *_ = weights.folded()
        taps = kernel[:, 0].transpose(1, 2, 0)
        taps, bias = (np.where(abs(values) < NEGLIGIBLE, 0, values) for values in (taps, bias))
        parts = [taps] if self.input.layout.bits == 32 else _paired_taps(taps)
        np.concatenate([part.ravel().view(storage.dtype) for part in (*parts, bias)], out=storage)
        super().load(weights, storage)


def _paired_taps(taps: np.ndarray) -> list[np.ndarray]:
    """Each int16 tap beside its left neighbour, with zeros round each line, and then each channel's scale."""
    magnitudes = abs(taps)
    most_in_all = 2**16 - magnitudes[..., 0].size  # so that no sum passes 32 bits, even after rounding
    scale = np.maximum(magnitudes.max((0, 1)) / INT16_PEAK, magnitudes.sum((0, 1)) / most_in_all) + FLOOR
    whole = np.pad(np.rint(taps / scale).astype(np.int16), [(0, 0), (1, 1), (0, 0)])
    return [np.stack([whole[:, :-1], whole[:, 1:]], axis=-1), scale * RELU6_STEP]

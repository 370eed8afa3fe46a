"""Batch norm's two passes. Each sums over the batch in parts, joins the parts, and then goes over the map again."""

import math
from dataclasses import dataclass

from yolov3.backends.native.jit.compiler import Kernel, address
from yolov3.backends.native.kernels.batch_norm import (
    GradientSums,
    InputGradients,
    Moments,
    Normalise,
    ParameterGradients,
    Statistics,
)
from yolov3.backends.native.kernels.gemm import LINE
from yolov3.backends.native.memory import round_up
from yolov3.backends.native.operations import split
from yolov3.backends.native.planning import Phase
from yolov3.backends.native.target import Target
from yolov3.backends.native.training.passes import OPERANDS, BatchSize, Pass, Resources
from yolov3.model.layers import Activation
from yolov3.utils.scratch import WORD

STATISTICS = 4  # the vectors that the forward pass leaves for the backward one
PART_WORDS = 50_000  # of the map, at least
MAX_PARTS = 64


@dataclass(frozen=True)
class Norm:
    """Batch norm, then one of the `PIECEWISE_LINEAR` activations, then a max pool over `pool` × `pool` pixels."""

    target: Target
    channels: int
    activation: Activation
    pool: int
    epsilon: float
    momentum: float
    uses_batch: bool  # or else the running statistics

    @property
    def lanes(self) -> int:
        return math.gcd(self.channels, self.target.lanes)

    @property
    def part_words(self) -> int:
        return round_up(2 * self.channels + 1, LINE)

    def spans(self, size: BatchSize, pool: int) -> list[tuple[int, int, int]]:
        parts = min(math.ceil(size.pixels * self.channels / PART_WORDS), MAX_PARTS)
        return [(*pixels, size.width // pool) for pixels in split(0, size.pixels // pool**2, parts)]

    def parts(self, count: int, resources: Resources) -> range:
        first = resources.shared.take(count * self.part_words)
        return range(first, first + count * self.part_words * WORD, self.part_words * WORD)


class NormForward(Pass):
    """Inputs, gamma, beta, running mean, running variance; then the statistics and the outputs, which it writes."""

    def __init__(self, norm: Norm) -> None:
        self._norm = norm
        self._moments = Moments(norm.target, norm.lanes)
        self._statistics = Statistics(norm.target, norm.lanes, norm.epsilon, norm.momentum, norm.uses_batch)
        self._normalise = Normalise(norm.target, norm.lanes, norm.activation, norm.pool)

    def kernels(self) -> list[Kernel]:
        return [self._moments, self._statistics, self._normalise]

    def phases(self, size: BatchSize, resources: Resources) -> list[Phase]:
        norm = self._norm
        inputs, *parameters, statistics, outputs = OPERANDS[:7]
        measured = norm.spans(size, 1) if norm.uses_batch else []
        parts = norm.parts(len(measured), resources)
        vectors = statistics, norm.channels
        return [
            [[(address(self._moments), inputs, part, norm.channels, *span)] for part, span in zip(parts, measured)],
            [[(address(self._statistics), parts.start, len(parts), norm.part_words, *parameters, *vectors)]],
            [[(address(self._normalise), inputs, *vectors, *span, outputs)] for span in norm.spans(size, norm.pool)],
        ]


class NormBackward(Pass):
    """Inputs, which become their own gradient; statistics; the gradients of the outputs, of gamma and of beta."""

    def __init__(self, norm: Norm) -> None:
        self._norm = norm
        self._sums = GradientSums(norm.target, norm.lanes, norm.activation, norm.pool)
        self._parameters = ParameterGradients(norm.target, norm.lanes, norm.uses_batch)
        self._inputs = InputGradients(norm.target, norm.lanes, norm.activation, norm.pool)

    def kernels(self) -> list[Kernel]:
        return [self._sums, self._parameters, self._inputs]

    def phases(self, size: BatchSize, resources: Resources) -> list[Phase]:
        norm = self._norm
        inputs, statistics, gradients, gamma, beta = OPERANDS[:5]
        spans = norm.spans(size, norm.pool)
        parts = norm.parts(len(spans), resources)
        vectors = statistics, norm.channels
        all_parts = parts.start, len(parts), norm.part_words
        pieces = [(inputs, *vectors, *span, gradients) for span in spans]
        return [
            [[(address(self._sums), *piece, part, norm.channels)] for piece, part in zip(pieces, parts)],
            [[(address(self._parameters), *all_parts, *vectors, size.pixels, gamma, beta)]],
            [[(address(self._inputs), *piece, parts.start, norm.channels)] for piece in pieces],
        ]

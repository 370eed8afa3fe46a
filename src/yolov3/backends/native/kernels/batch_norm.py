"""Batch norm while it learns, with the activation and a 2×2 max pool in the same passes over the map.

The number of channels arrives at run time, so a few kernels serve a whole network. `lanes` must divide it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from yolov3.backends.native.jit.compiler import Kernel
from yolov3.backends.native.jit.control import cells, loop, runtime_spans
from yolov3.backends.native.jit.values import FLOAT, Pointer, Value, constant, intrinsic, multiply_add, select
from yolov3.backends.native.kernels.activation import activate
from yolov3.model.layers import LEAKY_SLOPE, Activation

# These never decrease, so a pool may pick its winner before them.
PIECEWISE_LINEAR: tuple[Activation, ...] = ("linear", "leaky", "relu", "relu6")
GROUP = 8  # pixels whose moments are taken in registers


class Vectors(NamedTuple):
    """A few vectors, one after another, with a value for each channel."""

    first: Pointer
    channels: Value

    def load(self, count: int, channel: Value, lanes: int) -> list[Value]:
        return [(self.first + index * self.channels + channel).load(lanes) for index in range(count)]

    def store(self, channel: Value, *vectors: Value) -> None:
        for index, values in enumerate(vectors):
            (self.first + index * self.channels + channel).store(values)

    def clear(self, count: int, lanes: int) -> None:
        for index in loop(0, count * self.channels, lanes):
            (self.first + index).store(constant(0, FLOAT, lanes))


class Parts(NamedTuple):
    """What the jobs of a pass found: for each, two `Vectors` and then its number of pixels."""

    first: Pointer
    length: Value
    words: Value  # of each


class Parameters(NamedTuple):
    gamma: Pointer
    beta: Pointer
    running_mean: Pointer
    running_variance: Pointer


class Span(NamedTuple):
    """Pixels `start` to `stop` of the output, with the batch seen as one tall image that is `width` wide."""

    start: Value
    stop: Value
    width: Value


@dataclass(frozen=True)
class Moments(Kernel):
    """The mean of some pixels, and their summed squared distances from it. Plain sums of squares would cancel."""

    lanes: int

    def body(self, inputs: Pointer, part: Vectors, span: Span) -> None:
        part.clear(2, self.lanes)
        for first, count in runtime_spans(span.start, span.stop, GROUP):
            before = _as_float(first - span.start)
            share = count / (before + count)
            for channel in loop(0, part.channels, self.lanes):
                values = Vectors(inputs + first * part.channels, part.channels).load(count, channel, self.lanes)
                mean = sum(values[1:], values[0]) * (1 / count)
                squares = [(value - mean) * (value - mean) for value in values]
                _merge_moments(part, channel, before, share, mean, sum(squares[1:], squares[0]))
        (part.first + 2 * part.channels).store(_as_float(span.stop - span.start))


def _merge_moments(total: Vectors, channel: Value, before: Value, share: Value, mean: Value, squares: Value) -> None:
    """Chan's formula. `total` is of `before` pixels, and the new ones are `share` of all."""
    old_mean, old_squares = total.load(2, channel, mean.lanes or 1)
    shift = mean - old_mean
    total.store(channel, old_mean + shift * share, old_squares + squares + shift * shift * (before * share))


@dataclass(frozen=True)
class Statistics(Kernel):
    """Write each channel's scale, shift, mean and inverse deviation: the batch's, or else the running ones."""

    lanes: int
    epsilon: float
    momentum: float
    uses_batch: bool

    def body(self, parts: Parts, parameters: Parameters, statistics: Vectors) -> None:
        channels = statistics.channels
        total = Vectors(parts.first, channels)
        pixels = parts.first + 2 * channels
        for number in loop(1, parts.length):
            part = Vectors(parts.first + number * parts.words, channels)
            before = pixels[0]
            count = part.first[2 * channels]
            pixels.store(before + count)
            for channel in loop(0, channels, self.lanes):
                _merge_moments(total, channel, before, count / (before + count), *part.load(2, channel, self.lanes))
        for channel in loop(0, channels, self.lanes):
            gamma, beta, mean, variance = ((vector + channel).load(self.lanes) for vector in parameters)
            if self.uses_batch:
                batch_mean, squares = total.load(2, channel, self.lanes)
                unbiased = squares / (pixels[0] - 1)
                (parameters.running_mean + channel).store(mean + (batch_mean - mean) * self.momentum)
                (parameters.running_variance + channel).store(variance + (unbiased - variance) * self.momentum)
                mean = batch_mean
                variance = squares / pixels[0]
            inverse = 1 / intrinsic("llvm.sqrt", variance + self.epsilon)
            scale = gamma * inverse
            statistics.store(channel, scale, beta - mean * scale, mean, inverse)


class Cell(NamedTuple):
    """The input pixels behind one output pixel, for one vector of channels."""

    places: list[Pointer]
    inputs: list[Value]
    normalised: list[Value]


@dataclass(frozen=True)
class _MapKernel(Kernel):
    lanes: int
    activation: Activation
    pool: int  # the side of a cell: 1 without a pool

    def _corners(self, inputs: Pointer, channels: Value, span: Span) -> Iterator[tuple[Value, list[Pointer]]]:
        """Each output pixel's offset, and the input pixels of its cell."""
        pool = self.pool
        for pixel, y, x in cells(span.start, span.stop, span.width):
            corner = inputs + (pixel if pool == 1 else (y * span.width * pool + x) * pool) * channels
            pixels = [corner + (i * pool * span.width + j) * channels for i in range(pool) for j in range(pool)]
            yield pixel * channels, pixels

    def _cell(self, pixels: list[Pointer], statistics: Vectors, channel: Value) -> Cell:
        scale, shift = statistics.load(2, channel, self.lanes)
        places = [pixel + channel for pixel in pixels]
        inputs = [place.load(self.lanes) for place in places]
        return Cell(places, inputs, [multiply_add(value, scale, shift) for value in inputs])

    def _winner(self, cell: Cell, labels: list[Value]) -> tuple[Value, Value]:
        """The largest normalised value and its label. The first wins a tie."""
        largest = cell.normalised[0]
        winner = labels[0]
        for value, label in zip(cell.normalised[1:], labels[1:]):
            winner = select(value > largest, label, winner)
            largest = select(value > largest, value, largest)
        return largest, winner

    def _through_activation(self, gradient: Value, normalised: Value) -> Value:
        match self.activation:
            case "leaky":
                return select(normalised > 0, gradient, gradient * LEAKY_SLOPE)
            case "relu":
                return select(normalised > 0, gradient, 0)
            case "relu6":
                return select((normalised > 0) & (normalised < 6), gradient, 0)
        return gradient


@dataclass(frozen=True)
class Normalise(_MapKernel):
    def body(self, inputs: Pointer, statistics: Vectors, span: Span, outputs: Pointer) -> None:
        for offset, pixels in self._corners(inputs, statistics.channels, span):
            for channel in loop(0, statistics.channels, self.lanes):
                cell = self._cell(pixels, statistics, channel)
                largest, _ = self._winner(cell, cell.inputs)
                (outputs + offset + channel).store(activate(largest, self.activation))


@dataclass(frozen=True)
class GradientSums(_MapKernel):
    """Sum the gradient at the norm's output, and its product with the centred input."""

    def body(self, inputs: Pointer, statistics: Vectors, span: Span, gradients: Pointer, part: Vectors) -> None:
        part.clear(2, self.lanes)
        for offset, pixels in self._corners(inputs, statistics.channels, span):
            for channel in loop(0, statistics.channels, self.lanes):
                cell = self._cell(pixels, statistics, channel)
                largest, winner = self._winner(cell, cell.inputs)
                gradient = self._through_activation((gradients + offset + channel).load(self.lanes), largest)
                *_, mean = statistics.load(3, channel, self.lanes)
                plain, weighted = part.load(2, channel, self.lanes)
                part.store(channel, plain + gradient, weighted + gradient * (winner - mean))


@dataclass(frozen=True)
class ParameterGradients(Kernel):
    """Add up the parts, to the gradients of gamma and beta.

    The first part becomes what each input owes through the batch's statistics: a constant, and a slope.
    """

    lanes: int
    uses_batch: bool

    def body(self, parts: Parts, statistics: Vectors, pixels: Value, gamma: Pointer, beta: Pointer) -> None:
        channels = statistics.channels
        for number in loop(1, parts.length):
            for index in loop(0, 2 * channels, self.lanes):
                total = parts.first + index
                total.store(total.load(self.lanes) + (total + number * parts.words).load(self.lanes))
        sums = Vectors(parts.first, channels)
        share = -1 / _as_float(pixels) if self.uses_batch else 0
        for channel in loop(0, channels, self.lanes):
            scale, _, _, inverse = statistics.load(4, channel, self.lanes)
            plain, weighted = sums.load(2, channel, self.lanes)
            (gamma + channel).store(weighted * inverse)
            (beta + channel).store(plain)
            sums.store(channel, plain * scale * share, weighted * inverse * inverse * scale * share)


@dataclass(frozen=True)
class InputGradients(_MapKernel):
    """Replace each input by its gradient."""

    def body(self, inputs: Pointer, statistics: Vectors, span: Span, gradients: Pointer, owed: Vectors) -> None:
        numbers = [constant(number, FLOAT, self.lanes) for number in range(self.pool**2)]
        for offset, pixels in self._corners(inputs, statistics.channels, span):
            for channel in loop(0, statistics.channels, self.lanes):
                cell = self._cell(pixels, statistics, channel)
                largest, winner = self._winner(cell, numbers)
                scale, _, mean = statistics.load(3, channel, self.lanes)
                gradient = self._through_activation((gradients + offset + channel).load(self.lanes), largest) * scale
                base, slope = owed.load(2, channel, self.lanes)
                for place, value, number in zip(cell.places, cell.inputs, numbers):
                    place.store((value - mean) * slope + base + select(winner.equals(number), gradient, 0))


def _as_float(count: Value) -> Value:
    return count.convert("sitofp", FLOAT)

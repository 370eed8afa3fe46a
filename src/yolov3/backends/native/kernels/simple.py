"""The layers other than convolutions. Each computes output rows `start` to `stop`."""

import math
from dataclasses import dataclass

from yolov3.backends.native.jit.compiler import Kernel
from yolov3.backends.native.jit.control import Variable, loop, runtime_spans, spans
from yolov3.backends.native.jit.values import BYTE, FLOAT, Pointer, Value, constant, integer, maximum, minimum, select
from yolov3.backends.native.kernels.activation import exp
from yolov3.backends.native.kernels.maps import Epilogue, Layout, Maps
from yolov3.model.layers import Gains, MaxPool


@dataclass(frozen=True)
class ReadImage(Kernel):
    """RGB bytes to floats in 0..1."""

    def body(self, maps: Maps) -> None:
        for index, length in runtime_spans(maps.start * maps.width * 3, maps.stop * maps.width * 3, self.target.lanes):
            values = (maps.input.of(BYTE) + index).load(length)
            (maps.output + index).store(values.convert("uitofp", FLOAT) * (1 / 255))


@dataclass(frozen=True)
class Copy(Kernel):
    """Routes and upsampling, and through `epilogue` the shortcuts that no convolution has absorbed."""

    layout: Layout
    epilogue: Epilogue
    repeat: int = 1

    def body(self, maps: Maps) -> None:
        for y in loop(maps.start, maps.stop):
            for x in loop(0, maps.out_width):
                source = maps.pixel(self.layout, y // self.repeat, x // self.repeat)
                for start, length in spans(self.layout.channels, self.target.lanes, unroll=2):
                    self.epilogue.store(
                        self.epilogue.at(maps, y * maps.out_width + x), 0, start, (source + start).load(length)
                    )


@dataclass(frozen=True)
class WeightedCopy(Kernel):
    """One term of a weighted sum. The epilogue adds the terms before it."""

    layout: Layout
    epilogue: Epilogue

    def body(self, maps: Maps, gains: Pointer) -> None:
        for pixel in loop(maps.start * maps.width, maps.stop * maps.width):
            source = maps.input + pixel * self.layout.pitch
            for start, length in spans(self.layout.channels, self.target.lanes, unroll=2):
                term = (source + start).load(length) * (gains + start).load(length)
                self.epilogue.store(self.epilogue.at(maps, pixel), 0, start, term)


@dataclass(frozen=True)
class MultiplyKernel(Kernel):
    """The gains arrive in the place of a residual."""

    layout: Layout
    epilogue: Epilogue
    gains: Gains
    gain_pitch: int

    def body(self, maps: Maps) -> None:
        for pixel in loop(maps.start * maps.width, maps.stop * maps.width):
            source = maps.input + pixel * self.layout.pitch
            gains = maps.residual if self.gains == "per_channel" else maps.residual + pixel * self.gain_pitch
            for start, length in spans(self.layout.channels, self.target.lanes, unroll=2):
                gain = gains[0] if self.gains == "per_cell" else (gains + start).load(length)
                self.epilogue.store(self.epilogue.at(maps, pixel), 0, start, (source + start).load(length) * gain)


@dataclass(frozen=True)
class SpaceToDepth(Kernel):
    layout: Layout
    stride: int

    def body(self, maps: Maps) -> None:
        stride = self.stride
        channels = self.layout.channels
        for y in loop(maps.start, maps.stop):
            for x in loop(0, maps.out_width):
                for offset in loop(0, stride**2):
                    source = maps.pixel(self.layout, y * stride + offset // stride, x * stride + offset % stride)
                    output = maps.output + ((y * maps.out_width + x) * stride**2 + offset) * channels
                    for start, length in spans(channels, self.target.lanes, unroll=2):
                        (output + start).store((source + start).load(length))


@dataclass(frozen=True)
class ScrambledReorg(Kernel):
    """Darknet stores a map channel by channel. Each row of its output is every `stride`th value of one input row."""

    layout: Layout
    stride: int

    def body(self, maps: Maps) -> None:
        stride = self.stride
        channels = self.layout.channels * stride**2
        rows_per_offset = self.layout.channels * maps.height // stride
        for y in loop(maps.start, maps.stop):
            for channel in loop(0, channels):
                row = channel * maps.out_height + y
                offset = row // rows_per_offset  # of the pixel in its block
                rest = row % rows_per_offset
                source_row = (rest // stride * stride + offset // stride) * stride + rest % stride
                source = maps.pixel(self.layout, source_row % maps.height, offset % stride) + source_row // maps.height
                output = maps.output + y * maps.out_width * channels + channel
                for x in loop(0, maps.out_width):
                    (output + x * channels).store(source[x * stride * self.layout.pitch])


@dataclass(frozen=True)
class MaxPoolKernel(Kernel):
    layout: Layout
    epilogue: Epilogue
    pool: MaxPool

    def body(self, maps: Maps) -> None:
        pool = self.pool
        for y in loop(maps.start, maps.stop):
            for x in loop(0, maps.out_width):
                top, left = y * pool.stride - pool.before, x * pool.stride - pool.before
                rows = maximum(top, 0), minimum(top + pool.size, maps.height)
                columns = maximum(left, 0), minimum(left + pool.size, maps.width)
                floor = constant(-math.inf)
                if pool.pads_with_zeros:
                    floor = select((rows[1] - rows[0]) * (columns[1] - columns[0]) < pool.size**2, 0, floor)
                for start, length in spans(self.layout.channels, 4 * self.target.lanes):
                    largest = Variable(floor.broadcast(length))
                    for i in loop(*rows):
                        for j in loop(*columns):
                            largest.value = maximum((maps.pixel(self.layout, i, j) + start).load(length), largest.value)
                    self.epilogue.store(self.epilogue.at(maps, y * maps.out_width + x), 0, start, largest.value)


@dataclass(frozen=True)
class AvgPoolKernel(Kernel):
    layout: Layout

    def body(self, maps: Maps) -> None:
        pixels = maps.height * maps.width
        for start, length in spans(self.layout.channels, 4 * self.target.lanes):
            total = Variable(constant(0, FLOAT, length))
            for pixel in loop(0, pixels):
                total.value += (maps.input + pixel * self.layout.pitch + start).load(length)
            (maps.output + start).store(total.value / pixels.convert("sitofp", FLOAT))


@dataclass(frozen=True)
class SoftmaxKernel(Kernel):
    """Softmax over the channels of one pixel."""

    layout: Layout

    def body(self, maps: Maps) -> None:
        largest = Variable(constant(-math.inf))
        total = Variable(constant(0))
        for channel in loop(0, self.layout.channels):
            largest.value = maximum(maps.input[channel], largest.value)
        for channel in loop(0, self.layout.channels):
            total.value += exp(maps.input[channel] - largest.value)
        for channel in loop(0, self.layout.channels):
            (maps.output + channel).store(exp(maps.input[channel] - largest.value) / total.value)


@dataclass(frozen=True)
class Move(Kernel):
    """Copy floats to a lower address. The two ranges may overlap."""

    def body(self, source: Pointer, destination: Pointer, count: Value) -> None:
        for index, length in runtime_spans(integer(0), count, 4 * self.target.lanes):
            (destination + index).store((source + index).load(length))

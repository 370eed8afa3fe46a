"""The arguments that every layer's kernel starts with, and the last steps that they all share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from yolov3.backends.native.jit.control import loop
from yolov3.backends.native.jit.values import BYTE, FLOAT, INT16, Index, Pointer, Value, maximum, minimum
from yolov3.backends.native.kernels.activation import activate
from yolov3.backends.native.kernels.dtypes import low_bits, rounded
from yolov3.model.layers import Activation

RELU6_STEP = 6 / 32767  # what 1 stands for in a 16-bit map


class Layout(NamedTuple):
    """`pitch` is the distance from one pixel to the next. It exceeds `channels` in a slice of a wider map."""

    channels: int
    pitch: int
    bits: int = 32  # of each value. Only the image has 8, and only what a depthwise convolution reads may have 16

    @property
    def pixel_bytes(self) -> int:
        return self.pitch * self.bits // 8

    def values(self, address: Pointer) -> Pointer:
        return address.of({8: BYTE, 16: INT16, 32: FLOAT}[self.bits])

    def store(self, values: Pointer, floats: Value) -> None:
        values.store(floats if self.bits == 32 else low_bits(rounded(floats * (1 / RELU6_STEP)), INT16))


class Maps(NamedTuple):
    """What a kernel reads and writes, and its share of the output: pixels, tiles or rows `start` to `stop`."""

    input: Pointer
    height: Value
    width: Value
    output: Pointer
    residual: Pointer
    out_height: Value
    out_width: Value
    start: Value
    stop: Value

    def pixel(self, layout: Layout, y: Value, x: Index) -> Pointer:
        return layout.values(self.input) + (y * self.width + x) * layout.pitch

    def output_lines(self, start: Value, stop: Value) -> Iterator[tuple[Value, Value, Value]]:
        """For output pixels `start` to `stop`: each row, with the first of their columns and the one after the last."""
        for y in loop(start // self.out_width, (stop + self.out_width - 1) // self.out_width):
            first_pixel = y * self.out_width
            yield y, maximum(start - first_pixel, 0), minimum(stop - first_pixel, self.out_width)

    def has_row(self, y: Value) -> Value:
        return (y >= 0) & (y < self.height)

    def has_column(self, x: Value) -> Value:
        return (x >= 0) & (x < self.width)


class Place(NamedTuple):
    output: Pointer
    residual: Pointer


@dataclass(frozen=True)
class Epilogue:
    """Apply the activation, add the residual and store, while the values are still in registers."""

    layout: Layout
    activation: Activation = "linear"
    residual_pitch: int = 0  # 0 without a residual
    final_activation: Activation = "linear"

    def at(self, maps: Maps, pixel: Value, channel: Index = 0) -> Place:
        output = self.layout.values(maps.output) + pixel * self.layout.pitch + channel
        return Place(output, maps.residual + pixel * self.residual_pitch + channel)

    def store(self, place: Place, pixel: int, channel: Index, values: Value) -> None:
        """`pixel` and `channel` count from `place`."""
        values = activate(values, self.activation)
        if self.residual_pitch:
            values += (place.residual + pixel * self.residual_pitch + channel).load(values.lanes)
        self.layout.store(place.output + pixel * self.layout.pitch + channel, activate(values, self.final_activation))

    def prefetch(self, place: Place, pixel: int, channel: Index) -> None:
        (place.output + pixel * self.layout.pitch + channel).prefetch()
        if self.residual_pitch:
            (place.residual + pixel * self.residual_pitch + channel).prefetch()

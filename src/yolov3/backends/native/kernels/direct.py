"""Any convolution as a plain matrix product: one row for each output pixel."""

import math
from dataclasses import dataclass

from yolov3.backends.native.jit.compiler import Kernel
from yolov3.backends.native.jit.control import loop, spans, zeros
from yolov3.backends.native.jit.values import INT16, Pointer, Strided, Value, constant, joined, maximum, minimum, select
from yolov3.backends.native.kernels.dtypes import DType, Quantized
from yolov3.backends.native.kernels.gemm import Gemm, Prefetcher, RowStore
from yolov3.backends.native.kernels.maps import Epilogue, Layout, Maps
from yolov3.backends.native.kernels.quantizer import Quantizer, rows_at_once
from yolov3.backends.native.memory import round_up

LEAST_ROWS = 8  # that are quantised together


@dataclass(frozen=True)
class Window:
    size: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1


PIXEL = Window(1)


@dataclass(frozen=True)
class Im2col(Kernel):
    """Write the row of each output pixel: the inputs under its window."""

    dtype: DType
    layout: Layout
    window: Window

    @property
    def depth(self) -> int:
        return self.window.size**2 * self.layout.channels

    @property
    def scratch_words(self) -> int:
        return Quantizer.scratch_words + rows_at_once(self.depth, LEAST_ROWS) * self.depth

    def body(self, maps: Maps, rows: RowStore, scratch: Pointer) -> None:
        if not isinstance(self.dtype, Quantized):
            return self._copy_windows(maps, maps.start, maps.stop, Strided(rows.first, self.depth))
        quantizer = Quantizer(self.dtype, self.depth)
        row_words = Gemm(self.dtype, self.depth, 1).row_words
        at_once = rows_at_once(self.depth, LEAST_ROWS)
        for start in loop(maps.start, maps.stop, at_once):
            stop = minimum(start + at_once, maps.stop)
            if self.window == PIXEL:
                floats = Strided(maps.input + start * self.layout.pitch, self.layout.pitch)
            else:
                floats = Strided(scratch + quantizer.scratch_words, self.depth)
                self._copy_windows(maps, start, stop, floats)
            own_rows = Strided(rows.first + (start - maps.start) * row_words, row_words)
            quantizer.write(floats, own_rows, stop - start, scratch)
        return None

    @property
    def run(self) -> int:
        """The values to copy for each line of a window, whose taps lie side by side."""
        return self.window.size * self.layout.channels

    def _copy_windows(self, maps: Maps, start: Value, stop: Value, rows: Strided) -> None:
        window = self.window
        has_runs = window.dilation == 1 and self.layout.pitch == self.layout.channels and window.size <= 7
        for y, left, right in maps.output_lines(start, stop):
            own_rows = Strided(rows(y * maps.out_width - start), rows.pitch)
            top = y * window.stride - window.padding
            first, last = self._inside(maps, top, left, right) if has_runs else (left, left)
            for x in loop(left, right - (last - first)):  # one loop serves both edges, which halves its code
                at_edge = select(x < first, x, x + last - first)
                self._copy_taps(maps, top, at_edge * window.stride - window.padding, own_rows(at_edge))
            if not has_runs:
                continue
            lines = [maps.pixel(self.layout, top + i, -window.padding) for i in range(window.size)]
            for x in loop(first, last):
                for i, line in enumerate(lines):
                    source = line + x * window.stride * self.layout.pitch
                    self._copy(source, own_rows(x) + i * window.size * self.layout.channels, self.run)

    def _inside(self, maps: Maps, top: Value, left: Value, right: Value) -> tuple[Value, Value]:
        """Of the outputs `left` to `right`, those whose windows lie in the map, and whose runs end within it."""
        window = self.window
        pixels_below = (maps.height - top - window.size) * maps.width
        reach = maximum(math.ceil(self.run / self.layout.channels) - pixels_below, window.size)
        first = minimum(maximum(left, math.ceil(window.padding / window.stride)), right)
        last = maximum(maps.width + window.padding + window.stride - reach, 0) // window.stride
        has_lines = (top >= 0) & (top + window.size <= maps.height)
        return first, select(has_lines, minimum(maximum(last, first), right), first)

    def _copy_taps(self, maps: Maps, top: Value, left: Value, row: Pointer) -> None:
        window = self.window
        channels = self.layout.channels
        outside = zeros(channels)
        for i in loop(0, window.size):
            for j in loop(0, window.size):
                y = top + i * window.dilation
                x = left + j * window.dilation
                source = maps.pixel(self.layout, y, x).if_else(maps.has_row(y) & maps.has_column(x), outside)
                self._copy(source, row + (i * window.size + j) * channels, channels)

    def _copy(self, source: Pointer, destination: Pointer, count: int) -> None:
        for start, length in spans(count, self.target.lanes, unroll=2):
            (destination + start).store((source + start).load(length).convert("zext", destination.element))


@dataclass(frozen=True)
class ImageRows(Im2col):
    """The image's bytes are integers already, so they become int16 rows without rounding, all with one scale."""

    LARGEST_WINDOW = 73  # a white one has nearly the norm that `Int16` allows
    scratch_words = 0

    @property
    def run(self) -> int:
        """Whole vectors are quicker. What is too much lands where the next line or the scale then goes."""
        return round_up(super().run, 8)

    def body(self, maps: Maps, rows: RowStore, scratch: Pointer) -> None:
        gemm = Gemm(self.dtype, self.depth, 1)
        self._copy_windows(maps, maps.start, maps.stop, Strided(rows.first.of(INT16), 2 * gemm.row_words))
        for row in loop(0, maps.stop - maps.start):
            (rows.first + row * gemm.row_words + gemm.steps).store(constant(1 / 255))


@dataclass(frozen=True)
class DirectGemm(Kernel):
    """Multiply rows by panels `first` to `last`, and store the outputs straight from the registers."""

    gemm: Gemm
    epilogue: Epilogue
    input_pitch: int = 0  # if set, the input's pixels are the rows as they are

    scratch_words = 0

    def body(
        self, maps: Maps, rows: RowStore, scratch: Pointer, panels: Pointer, biases: Pointer, first: Value, last: Value
    ) -> None:
        gemm = self.gemm
        pitch = self.input_pitch or self.gemm.row_words
        for number, vectors in gemm.each_panel(first, last):
            panel = panels + number * gemm.panel_words
            channel = number * gemm.panel_width
            ahead = Prefetcher(gemm, panel, maps.stop - maps.start)
            for top, height in gemm.each_tile(maps.start, maps.stop):
                row = maps.input + top * pitch if self.input_pitch else rows.first + (top - maps.start) * pitch
                tile = gemm.tile([row + i * pitch for i in range(height)], panel, len(vectors), ahead, biases + channel)
                place = self.epilogue.at(maps, top, channel)
                for i, products in enumerate(tile):
                    outputs = [values.resized(length) for values, (_, length) in zip(products, vectors)]
                    for v in range(0, len(vectors), 2):  # two vectors fill one of a 16-bit map
                        self.epilogue.store(place, i, v * gemm.lanes, joined(outputs[v : v + 2]))

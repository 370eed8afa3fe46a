"""Phones store their frames on their side, and say how to turn them."""

from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter

from yolov3.ops.size import Size

# FFmpeg's name for swapping the axes, by whether the result is then mirrored and inverted.
TRANSPOSES = {
    (False, False): "cclock_flip",
    (True, False): "clock",
    (False, True): "cclock",
    (True, True): "clock_flip",
}


class Turn(NamedTuple):
    """What makes a stored frame upright: swap its axes, and then reverse them."""

    swaps: bool = False
    mirrors: bool = False
    inverts: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Turn":
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # it shows (x, y) at (ax + cy, bx + dy)
        if abs(a) < abs(b):
            return cls(swaps=True, mirrors=c < 0, inverts=b < 0)
        return cls(mirrors=a < 0, inverts=d < 0)

    def size(self, width: int, height: int) -> Size:
        return Size(height, width) if self.swaps else Size(width, height)

    def pixel_aspect(self, stored: Fraction | None) -> Fraction:
        aspect = stored or Fraction(1)
        return 1 / aspect if self.swaps else aspect


class Converter:
    """From decoded frames to upright RGB pixels."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()
        self._filters: tuple[Size, Graph] | None = None

    def convert(self, decoded: av.VideoFrame, turn: Turn) -> np.ndarray:
        frame: Any = self._reformatter.reformat(decoded, format="rgb24", threads=1)
        if any(turn):
            size = Size(frame.width, frame.height)
            if self._filters is None or self._filters[0] != size:
                self._filters = size, _turning_filters(size, turn)
            _, graph = self._filters
            graph.push(frame)
            frame = graph.pull()
        return np.ascontiguousarray(frame.to_ndarray())


def _turning_filters(size: Size, turn: Turn) -> Graph:
    graph = Graph()
    source = graph.add("buffer", f"video_size={size.width}x{size.height}:pix_fmt=rgb24:time_base=1/1")
    if turn.swaps:
        steps = [graph.add("transpose", TRANSPOSES[turn.mirrors, turn.inverts])]
    else:
        steps = [graph.add(name) for name, is_needed in [("vflip", turn.inverts), ("hflip", turn.mirrors)] if is_needed]
    graph.link_nodes(source, *steps, graph.add("buffersink")).configure()
    return graph

"""A model: a graph, its weights, and everything else needed to use them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from yolov3.model.graph import Graph
from yolov3.model.layers import Conv, Shortcut, Sum
from yolov3.ops.resizing import GREY, Resizer
from yolov3.ops.size import Size
from yolov3.options.choices import Resize, ResizeFilter

BATCH_NORM_EPSILON = 1e-5
NO_BIAS = np.empty(0, np.float32)


class ConvWeights(NamedTuple):
    """The float32 arrays of one convolution. With batch norm, `bias` is its beta.

    A weighted sum has only a `kernel`, [terms, 1 or channels].
    """

    kernel: np.ndarray  # [filters, channels / groups, size, size]
    bias: np.ndarray = NO_BIAS
    gamma: np.ndarray | None = None
    mean: np.ndarray | None = None
    variance: np.ndarray | None = None

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in self._asdict().items() if array is not None and array.size}

    def is_finite(self) -> bool:
        return all(np.isfinite([array.min(), array.max()]).all() for array in self.arrays().values())

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """Batch norm with fixed statistics is only a gain and a bias for each filter."""
        if self.gamma is None or self.mean is None or self.variance is None:
            return np.ones_like(self.bias), self.bias
        gain = self.gamma / np.sqrt(self.variance + np.float32(BATCH_NORM_EPSILON))
        return gain, self.bias - gain * self.mean

    def folded(self) -> "ConvWeights":
        """The plain biased convolution that gives the same result."""
        if self.gamma is None:
            return self
        gain, bias = self.affine()
        return ConvWeights(self.kernel * gain[:, None, None, None], bias)


def weight_shapes(conv: Conv, channels: int) -> dict[str, tuple[int, ...]]:
    """The arrays that a convolution stores, in the order of a Darknet file."""
    per_filter = ("bias", "gamma", "mean", "variance") if conv.batch_norm else ("bias",)
    return {**dict.fromkeys(per_filter, (conv.filters,)), "kernel": conv.kernel_shape(channels)}


def weight_layout(graph: Graph) -> dict[int, dict[str, tuple[int, ...]]]:
    """The arrays of every layer that has any, in the order of a Darknet file."""
    layout = {index: weight_shapes(conv, channels) for index, conv, channels in graph.convolutions()}
    layout |= {index: {"kernel": shape} for index, shape in graph.weighted_sums.items()}
    return dict(sorted(layout.items()))


class LazyWeights(Mapping[int, ConvWeights]):
    """Weights that are read each time they are asked for, so a back end never holds them beside its own copy."""

    def __init__(self, layers: Iterable[int], read: Callable[[int], ConvWeights]) -> None:
        self._layers = dict.fromkeys(layers)
        self._read = read

    def __getitem__(self, index: int) -> ConvWeights:
        if index not in self._layers:
            raise KeyError(index)
        return self._read(index)

    def __contains__(self, index: object) -> bool:
        return index in self._layers

    def __iter__(self) -> Iterator[int]:
        return iter(self._layers)

    def __len__(self) -> int:
        return len(self._layers)


@dataclass(frozen=True, eq=False)
class Model:
    graph: Graph
    weights: Mapping[int, ConvWeights]  # by layer index
    names: tuple[str, ...]
    size: Size
    resize: Resize = "rect"
    defaults: Mapping[str, Any] = field(default_factory=dict)  # its own conf, iou and so on, for callers who give none
    resize_filter: ResizeFilter = "bilinear"
    padding: int = GREY  # the grey level around a letterboxed image
    # For each head's layer, the gains and shifts that training folded into its logits, which fine-tuning undoes.
    calibration: Mapping[int, tuple[float, ...]] = field(default_factory=dict)

    @property
    def resizer(self) -> Resizer:
        return Resizer(self.size, self.resize, self.graph.stride, self.resize_filter, self.padding)

    def in_memory(self) -> "Model":
        """With its weights read, so that it can be sent to another process."""
        return replace(self, weights=dict(self.weights))

    def folded(self) -> "Model":
        """The same function without batch norm."""
        layers = tuple(replace(x, batch_norm=False) if isinstance(x, Conv) else x for x in self.graph.layers)
        return replace(self, graph=Graph(layers), weights=LazyWeights(self.weights, lambda i: self.weights[i].folded()))


def numbered_names(classes: int) -> tuple[str, ...]:
    return tuple(map(str, range(classes)))


def seeded_weights(graph: Graph, seed: int = 0) -> LazyWeights:
    """Random weights that keep every layer's values near 1. They detect nothing, and run as fast as trained ones."""
    layout = weight_layout(graph)

    def draw(index: int) -> ConvWeights:
        rng = np.random.default_rng([seed, index])
        arrays = {name: rng.random(shape, np.float32) for name, shape in layout[index].items()}
        if isinstance(graph.layers[index], Sum):
            return ConvWeights(**arrays)
        is_residual = any(isinstance(layer, Shortcut) for layer in graph.layers[index + 1 : index + 3])
        spread = math.sqrt((3 if is_residual else 20) / arrays["kernel"][0].size)
        for name, values in arrays.items():
            values += 0.5 if name in ("gamma", "variance") else -0.5
            values *= {"kernel": spread, "bias": 0.2, "mean": 0.2}.get(name, 1)
        return ConvWeights(**arrays)

    return LazyWeights(layout, draw)

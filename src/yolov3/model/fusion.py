"""The graph as a back end runs it: one node for each kernel.

A convolution takes over the shortcut that follows it, and layers that only pass a map on disappear. Batch norm is
folded into the weights by `ConvWeights.affine`.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from yolov3.model.graph import IMAGE, Graph
from yolov3.model.layers import Activation, Conv, Dropout, Layer, Route, Shortcut, Yolo


@dataclass(frozen=True)
class Node:
    """Computes `final_activation(layer(sources) + residual)`. Maps are named by the `index` of their node."""

    index: int  # of `layer` in the graph, which is also the key of its weights
    layer: Layer
    sources: tuple[int, ...]
    residual: int | None = None  # it may have more channels than the layer; the extra ones are not added
    final_activation: Activation = "linear"


class FusedGraph(NamedTuple):
    nodes: list[Node]
    outputs: list[int]


def fuse(graph: Graph) -> FusedGraph:
    shortcut_of = _fusable_shortcuts(graph)
    absorbed = set(shortcut_of.values())
    nodes = []
    map_of = {IMAGE: IMAGE}  # for each layer, the node that computes its output
    for index, layer in enumerate(graph.layers):
        sources = tuple(map_of[source] for source in graph.sources(index))
        if index in absorbed or _is_identity(layer):
            map_of[index] = sources[0]
            continue
        map_of[index] = index
        shortcut = graph.layers[shortcut_of[index]] if index in shortcut_of else None
        if isinstance(shortcut, Shortcut):
            nodes.append(Node(index, layer, sources, map_of[shortcut.source], shortcut.activation))
        else:
            nodes.append(Node(index, layer, sources))
    return FusedGraph(nodes, [map_of[index] for index in graph.outputs])


def _is_identity(layer: Layer) -> bool:
    if isinstance(layer, Route):
        return len(layer.sources) == 1 and layer.groups == 1
    return isinstance(layer, Dropout | Yolo)


def _fusable_shortcuts(graph: Graph) -> dict[int, int]:
    """For each convolution that only a shortcut reads, that shortcut."""
    readers = Counter(source for index in range(len(graph.layers)) for source in graph.sources(index))
    channels = graph.channels()
    shortcuts = {}
    for index, layer in enumerate(graph.layers):
        if not isinstance(layer, Shortcut):
            continue
        before = index - 1
        while isinstance(graph.layers[before], Dropout) and readers[before] == 1 and before > 0:
            before -= 1
        is_only_reader = isinstance(graph.layers[before], Conv) and readers[before] == 1
        if is_only_reader and channels[layer.source] >= channels[before]:
            shortcuts[before] = index
    return shortcuts

"""Where a network's backbone ends, and which of its layers can stay fixed."""

from itertools import takewhile

from yolov3.model.architectures import mobilenet_backbone
from yolov3.model.graph import Graph
from yolov3.model.layers import AvgPool, Conv, Multiply, Shortcut


def shared_layers(a: Graph, b: Graph) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(a.layers, b.layers))))


def has_mobile_backbone(graph: Graph) -> bool:
    backbone = mobilenet_backbone()
    return shared_layers(graph, backbone) == len(backbone.layers)


def backbone_layers(graph: Graph) -> int:
    """The backbone ends with its last residual block or, without any, its widest convolution."""
    if has_mobile_backbone(graph):
        return len(mobilenet_backbone().layers)
    body = graph.layers[: min(graph.heads) if graph.heads else _classifier_start(graph)]
    blocks = [index for index, layer in enumerate(body) if isinstance(layer, Shortcut)]
    widths = [layer.filters if isinstance(layer, Conv) and layer.batch_norm else 0 for layer in body]
    return 1 + (blocks[-1] if blocks else widths.index(max(widths)))


def _classifier_start(graph: Graph) -> int | None:
    """The pool over the whole map, unless it only feeds attention, as in a squeeze-and-excitation block."""
    kinds = [type(layer) for layer in graph.layers]
    return next((index for index, kind in enumerate(kinds) if kind is AvgPool and Multiply not in kinds[index:]), None)


def fixed_layers(graph: Graph, stride: int, most: int) -> int:
    """How many of the first layers work at `stride` or finer, and hand on nothing but the last one's output."""
    count = len(list(takewhile(lambda own: own <= stride, graph.strides()[:most])))
    while count and any(min(graph.sources(index)) < count - 1 for index in range(count, len(graph.layers))):
        count -= 1
    return count

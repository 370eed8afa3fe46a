"""Several feature pyramids on one backbone, each with its own heads and classes. Together they are one ordinary model.

    backbone ─┬─► first pyramid ──► heads: the old classes; silent for the new ones
              └─► second pyramid ─► heads: the new classes; silent for the old ones

A pyramid begins with a route back to the backbone's last layer, so no new kind of layer is needed.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from yolov3.model.class_names import match_names
from yolov3.model.graph import Graph
from yolov3.model.layers import Layer, Route, Yolo, renumbered
from yolov3.model.model import Model
from yolov3.training.backbones import backbone_layers
from yolov3.training.heads import silent_classes, with_classes


def split_pyramids(model: Model) -> list[Model]:
    """A detector for each pyramid, with only the classes that it reports. Most models have one pyramid."""
    if not _silent_classes(model).any():
        return [model]
    graph = model.graph
    backbone = backbone_layers(graph)
    routes = [index + 1 for index in graph.heads if _begins_pyramid(graph, index + 1, backbone)]
    detectors = []
    for before, end in pairwise([backbone - 1, *routes, len(graph.layers)]):
        detector = _with_only(model, backbone, range(before + 1, end))
        reported = np.flatnonzero(~_silent_classes(detector).all(0)).tolist()
        detectors.append(with_classes(detector, [model.names[place] for place in reported], reported))
    return detectors


def add_pyramid(model: Model, other: Model) -> Model:
    """`model`, and the pyramid of a detector with the same backbone, whose classes are among the model's names."""
    other = with_classes(other, model.names, match_names(model.names, other.names))
    backbone = backbone_layers(model.graph)
    route = len(model.graph.layers)
    added = range(backbone, len(other.graph.layers))
    moved = _moving(added, route + 1)
    layers = [*model.graph.layers, Route((backbone - 1,))]
    layers += [renumbered(other.graph.layers[index], moved) for index in added]
    return replace(
        model,
        graph=_with_one_anchor_list(layers),
        weights={**model.weights, **{moved(index): other.weights[index] for index in other.weights if index in added}},
        calibration={**model.calibration, **{moved(index): values for index, values in other.calibration.items()}},
    )


def _silent_classes(model: Model) -> np.ndarray:
    """[heads, classes]"""
    return np.array([silent_classes(model.weights[index - 1], head) for index, head in model.graph.heads.items()])


def _begins_pyramid(graph: Graph, index: int, backbone: int) -> bool:
    """Whether layer `index` goes back to the backbone's end, and no layer from there on reads an earlier pyramid."""
    if graph.layers[index : index + 1] != (Route((backbone - 1,)),):
        return False
    later_sources = (source for later in range(index, len(graph.layers)) for source in graph.sources(later))
    if any(backbone <= source < index for source in later_sources):
        return False
    # A head that hangs on the backbone by itself, at another stride, belongs to the pyramid before it.
    strides = graph.strides()
    later_heads = [head for head in graph.heads if head > index]
    return bool(later_heads) and strides[later_heads[0]] == strides[min(graph.heads)]


def _with_only(model: Model, backbone: int, pyramid: range) -> Model:
    """The backbone and the layers of one pyramid, which come after its route."""
    moved = _moving(pyramid, backbone)
    kept = [*range(backbone), *pyramid]
    layers = [renumbered(model.graph.layers[index], moved) for index in kept]
    return replace(
        model,
        graph=_without_unused_anchors(Graph(tuple(layers))),
        weights={moved(index): model.weights[index] for index in kept if index in model.weights},
        calibration={moved(index): values for index, values in model.calibration.items() if index in pyramid},
    )


def _moving(layers: range, start: int) -> Callable[[int], int]:
    """New numbers, for `layers` to begin at `start`. The backbone's layers keep theirs."""
    return lambda index: index - layers.start + start if index in layers else index


def _with_one_anchor_list(layers: list[Layer]) -> Graph:
    """Darknet expects all heads to list the same anchors, and to differ only in their masks."""
    anchors: tuple[tuple[float, float], ...] = ()
    first_of = {}
    for own in dict.fromkeys(layer.anchors for layer in layers if isinstance(layer, Yolo)):
        first_of[own] = len(anchors)
        anchors += own
    return _with_masks(Graph(tuple(layers)), anchors, lambda head, number: first_of[head.anchors] + number)


def _without_unused_anchors(graph: Graph) -> Graph:
    used = sorted({number for head in graph.heads.values() for number in head.mask})
    return _with_masks(graph, tuple(graph.anchors[number] for number in used), lambda _, number: used.index(number))


def _with_masks(
    graph: Graph, anchors: tuple[tuple[float, float], ...], new_number: Callable[[Yolo, int], int]
) -> Graph:
    layers = list(graph.layers)
    for index, head in graph.heads.items():
        layers[index] = replace(head, anchors=anchors, mask=tuple(new_number(head, number) for number in head.mask))
    return Graph(tuple(layers))

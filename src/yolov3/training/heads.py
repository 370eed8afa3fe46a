"""The convolution before each head. For every anchor, it has a filter for each box value, objectness and class."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolov3.errors import ModelError
from yolov3.model.graph import Graph
from yolov3.model.layers import Conv, Yolo
from yolov3.model.model import ConvWeights, Model
from yolov3.ops.decoding import HeadKind, objectness_channel

SILENT_LOGIT = -20  # of a class that a head never reports: a probability of 2e-9


def check_trainable(graph: Graph) -> None:
    for index in graph.heads:
        if not isinstance(conv := graph.layers[index - 1], Conv) or conv.batch_norm or conv.groups > 1:
            raise ModelError(f"layer {index - 1} must be a plain biased convolution, for its head to be trained")
    if len(kinds := {head.kind for head in graph.heads.values()}) > 1:
        raise ModelError(f"a model that mixes {' and '.join(sorted(kinds))} heads cannot be trained")


def head_kind(graph: Graph) -> HeadKind:
    """A graph that can be trained has only one."""
    return next(iter(graph.heads.values())).kind


def first_class_row(head: Yolo) -> int:
    """Among the filters of one anchor."""
    return objectness_channel(head.kind) + 1


def by_anchor(weights: ConvWeights, head: Yolo) -> tuple[np.ndarray, np.ndarray]:
    """Views of the kernel, [anchors, rows, inputs], and of the bias, [anchors, rows]."""
    bias = weights.bias.reshape(len(head.mask), -1)
    return weights.kernel.reshape(*bias.shape, -1), bias


def silent_classes(weights: ConvWeights, head: Yolo) -> np.ndarray:
    """For each class, whether the head never reports it."""
    kernel, bias = by_anchor(weights, head)
    classes = slice(first_class_row(head), None)
    return np.asarray(~kernel[:, classes].any((0, 2)) & (bias[:, classes] <= SILENT_LOGIT).all(0))


def with_class_count(graph: Graph, classes: int) -> Graph:
    layers = list(graph.layers)
    for index, head in graph.heads.items():
        conv = layers[index - 1]
        assert isinstance(conv, Conv)
        layers[index] = new_head = replace(head, classes=classes)
        layers[index - 1] = replace(conv, filters=new_head.channels)
    return Graph(tuple(layers))


def copy_rows(old: ConvWeights, new: ConvWeights, head: Yolo, places: Sequence[int | None]) -> None:
    """Copy the filters for boxes and objectness, and those of each class that has a place in the old head."""
    first = first_class_row(head)
    new_rows = [*range(first), *(first + new_class for new_class, place in enumerate(places) if place is not None)]
    old_rows = [*range(first), *(first + place for place in places if place is not None)]
    for old_array, new_array in zip(by_anchor(old, head), by_anchor(new, head)):
        new_array[:, new_rows] = old_array[:, old_rows]


def with_classes(model: Model, names: Sequence[str], places: Sequence[int | None]) -> Model:
    """The same detector with other class numbers. `places` has each class's old number, or None to keep it silent."""
    graph = with_class_count(model.graph, len(names))
    weights = dict(model.weights)
    for index, head in graph.heads.items():
        old = weights[index - 1]
        kernel = np.zeros((head.channels, *old.kernel.shape[1:]), np.float32)
        weights[index - 1] = ConvWeights(kernel, np.full(head.channels, SILENT_LOGIT, np.float32))
        copy_rows(old, weights[index - 1], head, places)
    return replace(model, graph=graph, weights=weights, names=tuple(names))

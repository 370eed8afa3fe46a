"""Decoding and NMS as ONNX nodes, for programs that run an export without us. `decoding.py` has the formulas."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from yolov3.formats.onnx_nodes import Dimensions, Nodes, Outputs, integers
from yolov3.model.graph import Graph, Shape
from yolov3.model.layers import Yolo
from yolov3.ops.decoding import MAX_LOG_SIZE, objectness_channel
from yolov3.ops.size import Size


class Suppression(NamedTuple):
    conf: float | tuple[float, ...]  # for all classes, or for each
    iou: float
    max_per_class: int


def add_decoding(nodes: Nodes, graph: Graph, maps: Mapping[int, str], fixed_size: Size | None = None) -> Outputs:
    strides = graph.strides()
    shapes = graph.shapes(fixed_size) if fixed_size else None
    heads = []
    for index, head in graph.heads.items():
        cells = _fixed_cells(shapes[index]) if shapes else _cells(nodes, maps[index])
        heads.append(_decode_head(nodes, maps[index], head, strides[index], cells))
    boxes, scores = (nodes.node("Concat", *parts, axis=1) if len(parts) > 1 else parts[0] for parts in zip(*heads))
    leading: Dimensions = ["batch", "boxes"]
    if shapes:
        leading = [1, sum(shapes[i].height * shapes[i].width * len(head.mask) for i, head in graph.heads.items())]
    return {"boxes": (boxes, [*leading, 4]), "scores": (scores, [*leading, graph.classes])}


def add_nms(nodes: Nodes, boxes: str, scores: str, rule: Suppression) -> Outputs:
    """Rows of image number, left, top, right, bottom, score and class."""
    node = nodes.node
    by_class = nodes.node("Transpose", scores, perm=[0, 2, 1])
    # The operator has one threshold for all classes. With one for each, it is given each score's margin over its own.
    is_per_class = isinstance(rule.conf, tuple)
    ranked = node("Sub", by_class, _floats(rule.conf)[:, None]) if is_per_class else by_class
    lowest = _floats([0 if is_per_class else rule.conf])
    kept = node("NonMaxSuppression", boxes, ranked, integers(rule.max_per_class), _floats([rule.iou]), lowest)
    image, label, box = (nodes.slice(kept, column, column + 1, axis=1) for column in range(3))
    columns = [
        node("Cast", image, to=TensorProto.FLOAT),
        node("GatherND", boxes, node("Concat", image, box, axis=1)),
        node("Unsqueeze", node("GatherND", by_class, kept), integers(1)),
        node("Cast", label, to=TensorProto.FLOAT),
    ]
    return {"detections": (node("Concat", *columns, axis=1), ["detections", 7])}


def _decode_head(nodes: Nodes, raw: str, head: Yolo, stride: int, cells: str | np.ndarray) -> tuple[str, str]:
    node = nodes.node
    anchors = len(head.mask)
    width = head.channels // anchors
    by_cell = node("Reshape", node("Transpose", raw, perm=[0, 2, 3, 1]), integers(0, -1, anchors, width))
    channel = objectness_channel(head.kind)
    box = node("Gather", by_cell, integers(0, 2, 4, 6), axis=3) if head.kind == "gaussian" else by_cell
    xy = nodes.slice(box, 0, 2, axis=3)
    wh = nodes.slice(box, 2, 4, axis=3)
    offset = node("Add", node("Mul", node("Sigmoid", xy), _floats(head.scale_xy)), _floats((1 - head.scale_xy) / 2))
    centre = node("Mul", node("Add", offset, cells), _floats(stride))
    if head.kind == "new_coords":
        root = node("Mul", node("Sigmoid", wh), _floats(2))
        growth = node("Mul", root, root)
    else:
        growth = node("Exp", node("Min", wh, _floats(MAX_LOG_SIZE)))
    half = node("Mul", growth, _floats(head.own_anchors) / 2)
    boxes = node("Concat", node("Sub", centre, half), node("Add", centre, half), axis=3)
    objectness = node("Sigmoid", nodes.slice(by_cell, channel, channel + 1, axis=3))
    if head.kind == "gaussian":
        doubts = node("Sigmoid", node("Gather", by_cell, integers(1, 3, 5, 7), axis=3))
        objectness = node("Mul", objectness, node("Sub", _floats(1), node("ReduceMean", doubts, axes=[3])))
    classes = nodes.slice(by_cell, channel + 1, width, axis=3)
    probabilities = node("Softmax", classes, axis=3) if head.kind == "region" else node("Sigmoid", classes)
    scores = node("Mul", objectness, probabilities)
    return node("Reshape", boxes, integers(0, -1, 4)), node("Reshape", scores, integers(0, -1, head.classes))


def _cells(nodes: Nodes, raw: str) -> str:
    """The column and row of each cell, as [N, cells, 1, 2]. Counting along a map of ones needs no shape arithmetic."""
    node = nodes.node
    ones = node("Add", node("Mul", node("Sigmoid", nodes.slice(raw, 0, 1, axis=1)), _floats(0)), _floats(1))
    counts = [node("CumSum", ones, np.array(axis, np.int32), exclusive=1) for axis in (3, 2)]
    return node("Concat", *(node("Reshape", count, integers(0, -1, 1, 1)) for count in counts), axis=3)


def _fixed_cells(shape: Shape) -> np.ndarray:
    rows, columns = np.indices((shape.height, shape.width))
    return _floats(np.stack([columns, rows], -1)).reshape(1, -1, 1, 2)


def _floats(values: object) -> np.ndarray:
    return np.array(values, np.float32)

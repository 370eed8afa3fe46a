"""What a graph and an input size must satisfy before any memory is taken for them."""

import math
import re
from typing import get_args

from yolov3.errors import ModelError, Yolov3Error
from yolov3.model.graph import Graph, LayerError
from yolov3.model.layers import (
    Activation,
    Conv,
    Gains,
    Layer,
    MaxPool,
    Multiply,
    Normalization,
    Reorg,
    Route,
    Shortcut,
    Sum,
    Upsample,
    Weighting,
    Yolo,
)
from yolov3.ops.decoding import HeadKind
from yolov3.ops.size import Size

MAX_LAYERS = 2_000
MAX_PARAMETERS = 1_000_000_000
MAX_CHANNELS = 100_000
MAX_SIDE = 8_192
MAX_ACTIVATIONS = 4_000_000_000  # values in all layers' outputs together, for one image
CHOICES = {
    "activation": Activation,
    "weighting": Weighting,
    "normalization": Normalization,
    "gains": Gains,
    "kind": HeadKind,
}

SizeLike = int | str | tuple[int, int]


def check_graph(graph: Graph, size: Size) -> None:
    if not 0 < len(graph.layers) <= MAX_LAYERS:
        raise ModelError(f"a network has 1 to {MAX_LAYERS:,} layers, not {len(graph.layers):,}")
    for index, layer in enumerate(graph.layers):
        try:
            _check_layer(layer, index)
        except ModelError as error:
            raise LayerError(index, str(error)) from None
    if len({head.classes for head in graph.heads.values()}) > 1:
        counts = ", ".join(str(head.classes) for head in graph.heads.values())
        raise LayerError(max(graph.heads), f"the heads must agree on the number of classes, and have {counts}")
    if (parameters := sum(graph.parameters().values())) > MAX_PARAMETERS:
        raise ModelError(f"the network has {parameters:,} parameters; the limit is {MAX_PARAMETERS:,}")
    check_size(graph, size)


def check_size(graph: Graph, size: Size) -> None:
    if not all(0 < side <= MAX_SIDE for side in size):
        raise ModelError(f"the input's sides must be 1 to {MAX_SIDE:,} pixels, not {size}")
    if graph.heads and any(side % graph.stride for side in size):
        nearest = Size(*(max(round(side / graph.stride), 1) * graph.stride for side in size))
        raise ModelError(f"the input's sides must be multiples of {graph.stride}: {size} is not, {nearest} is")
    if (values := sum(map(math.prod, graph.shapes(size).values()))) > MAX_ACTIVATIONS:
        raise ModelError(f"at {size} the layers hold {values:,} values; the limit is {MAX_ACTIVATIONS:,}")


def parse_size(size: SizeLike) -> Size:
    """416, "416", "608x352" or (608, 352), width first."""
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX×*,]\s*(\d{1,9})\s*)?", text)):
        raise Yolov3Error(f"a size is one number, or width and height as in 608x352, not {size!r}")
    return Size(int(match[1]), int(match[2] or match[1]))


def _check_layer(layer: Layer, index: int) -> None:
    for name, value in vars(layer).items():
        if name in CHOICES and value not in get_args(CHOICES[name]):
            raise ModelError(f"its {name} must be one of {', '.join(get_args(CHOICES[name]))}")
    match layer:
        case Conv():
            _within(1, MAX_CHANNELS, filters=layer.filters, groups=layer.groups)
            _within(1, 32, size=layer.size, stride=layer.stride, dilation=layer.dilation)
            _within(0, 256, padding=layer.padding)
        case MaxPool():
            _within(1, 64, size=layer.size, stride=layer.stride)
            _within(0, 2 * (layer.size - 1), padding=layer.padding)
        case Upsample() | Reorg():
            _within(1, 32, stride=layer.stride)
        case Shortcut() | Multiply():
            _within(0, index - 1, layer=layer.source)
        case Sum():
            _within(1, 64, sources=len(layer.sources))
            for source in layer.sources:
                _within(0, index - 1, layer=source)
        case Route():
            _within(1, 64, sources=len(layer.sources), groups=layer.groups)
            _within(0, layer.groups - 1, group_id=layer.group_id)
            for source in layer.sources:
                _within(0, index - 1, layer=source)
        case Yolo():
            _within(1, MAX_CHANNELS, classes=layer.classes, anchors=len(layer.anchors), masks=len(layer.mask))
            for entry in layer.mask:
                _within(0, len(layer.anchors) - 1, mask=entry)
            if not all(len(anchor) == 2 and all(0 <= side < 1e6 for side in anchor) for anchor in layer.anchors):
                raise ModelError("anchors are pairs of width and height, in pixels")
            if not 0 < layer.scale_xy <= 16:
                raise ModelError(f"scale_x_y must be above 0 and at most 16, not {layer.scale_xy}")
            if not 0 <= layer.diou_beta <= 16:
                raise ModelError(f"beta_nms must be above 0 and at most 16, not {layer.diou_beta}")


def _within(low: int, high: int, **values: int) -> None:
    for name, value in values.items():
        if not isinstance(value, int) or not low <= value <= high:
            raise ModelError(f"{name} must be {low:,} to {high:,}, not {value!r}")

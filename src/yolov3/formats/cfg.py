"""Darknet's .cfg files, to a graph. `cfg_writing.py` is the way back."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, get_args

from yolov3.errors import ModelError
from yolov3.formats.cfg_sections import Section, read_sections
from yolov3.model.graph import Graph, LayerError
from yolov3.model.layers import (
    AvgPool,
    Conv,
    Dropout,
    Layer,
    MaxPool,
    Multiply,
    Normalization,
    Reorg,
    Route,
    Shortcut,
    Softmax,
    Sum,
    Upsample,
    Weighting,
    Yolo,
)
from yolov3.model.limits import check_graph
from yolov3.ops.decoding import HeadKind
from yolov3.ops.size import Size
from yolov3.options.choices import Resize

PASSIVE_SECTIONS = ("dropout", "cost", "contrastive", "empty", "silence")  # they do nothing at detection time
DEFAULT_DIOU_BETA = 0.6
NEW_COORDS_SCALE = 2.0


class Config(NamedTuple):
    graph: Graph
    size: Size
    resize: Resize
    is_grey: bool = False


def read_cfg(path: Path) -> Config:
    sections = read_sections(path)
    if not sections or sections[0].name != "net":
        raise ModelError(f"{path} is not a Darknet cfg: it must begin with [net]")
    net, *rest = sections
    if (channels := net.integer("channels", 3)) not in (1, 3):
        net.fail(f"channels={channels} is not supported; images have 1 or 3", "channels")
    size = Size(net.integer("width"), net.integer("height"))
    graph = Graph(tuple(_layer(section, index) for index, section in enumerate(rest)))
    try:
        check_graph(graph, size)
        graph = _with_uniform_heads(graph)
        check_graph(graph, size)  # the anchors have changed
    except LayerError as error:
        rest[error.index].fail(error.cause)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    if channels == 1 and not isinstance(graph.layers[0], Conv):
        net.fail("channels=1 needs a convolution as the first layer", "channels")
    return Config(graph, size, "letterbox" if net.integer("letter_box", 0) else "stretch", channels == 1)


def _with_uniform_heads(graph: Graph) -> Graph:
    """In our graphs every head reads logits and has its anchors in pixels."""
    layers = list(graph.layers)
    strides = graph.strides()
    for index, head in graph.heads.items():
        _refuse_readers(graph, index, "a head, whose output Darknet changes and its ports do not")
        if head.kind == "region":  # its anchors are in cells
            layers[index] = head.with_scaled_anchors(strides[index])
        elif head.kind == "new_coords":
            _refuse_readers(graph, index - 1, "the convolution before a head with new_coords=1", but=index)
            layers[index - 1] = _logits_for_new_coords(layers[index - 1], head, index)
    return Graph(tuple(layers))


def _refuse_readers(graph: Graph, source: int, what: str, but: int | None = None) -> None:
    for index, layer in enumerate(graph.layers):
        if index != but and source in graph.sources(index) and not isinstance(layer, Dropout):
            raise LayerError(index, f"is not supported here, because it reads layer {source}, {what}")


def _logits_for_new_coords(conv: Layer, head: Yolo, index: int) -> Conv:
    """Darknet moved this head's sigmoid into the convolution in December 2020. The weights stayed the same.

    The earlier, linear form is certain only with scale_x_y=2, since the programs that read it may ignore that key.
    """
    if not (isinstance(conv, Conv) and conv.activation in ("logistic", "linear")):
        raise LayerError(index, "new_coords=1 needs activation=logistic in the convolution before it")
    if conv.activation == "linear" and head.scale_xy != NEW_COORDS_SCALE:
        raise LayerError(
            index,
            "new_coords=1 after a linear convolution needs scale_x_y=2, which Scaled-YOLOv4's weights have. "
            "To keep another scale, set activation=logistic in that convolution",
        )
    return replace(conv, activation="linear")


def _layer(section: Section, index: int) -> Layer:
    section.refuse_unsupported()
    match section.name:
        case "convolutional":
            return _convolution(section)
        case "depthwise":  # from the PyTorch forks
            return replace(_convolution(section), groups=section.integer("filters"))
        case "shortcut":
            return _shortcut(section, index)
        case "scale_channels" | "sam":
            return _multiply(section, index)
        case "route":
            return Route(section.layers("layers", index), section.integer("groups", 1), section.integer("group_id", 0))
        case "route_lhalf":  # from PyTorch_YOLOv4 and ScaledYOLOv4
            return Route(section.layers("layers", index), groups=2, group_id=0)
        case "upsample":
            return Upsample(section.integer("stride", 2))
        case "maxpool":
            size = section.integer("size", section.stride())
            return MaxPool(size, section.stride(), section.integer("padding", size - 1))
        case "avgpool":
            return AvgPool()
        case "softmax":
            return Softmax()
        case "reorg" | "reorg3d":
            return Reorg(section.integer("stride", 1), scrambled=section.name == "reorg")
        case "yolo" | "Gaussian_yolo":
            return _yolo(section)
        case "region":
            return _region(section)
        case name if name in PASSIVE_SECTIONS:
            return Dropout()
    return section.fail("is not a supported section")


def _convolution(section: Section) -> Conv:
    size = section.integer("size", 1)
    dilation = section.integer("dilation", 1) if size > 1 else 1
    padding = size // 2 if section.integer("pad", 0) else section.integer("padding", 0)
    if dilation > 1 and 2 * padding != size - 1:
        section.fail("dilation is supported only with an odd size and pad=1", "dilation")
    return Conv(
        filters=section.integer("filters", 1),
        size=size,
        stride=section.stride(),
        padding=padding * dilation,
        groups=section.integer("groups", 1),
        dilation=dilation,
        batch_norm=bool(section.integer("batch_normalize", 0) or section.integer("cbn", 0)),
        activation=section.activation("logistic"),
    )


def _shortcut(section: Section, index: int) -> Shortcut | Sum:
    sources = section.layers("from", index)
    activation = section.activation("linear")
    weighting = section.choice("weights_type", "none", get_args(Weighting))
    if weighting == "none":
        return Sum(sources, activation) if len(sources) > 1 else Shortcut(sources[0], activation)
    early_spelling = section.choice("weights_normalizion", "none", get_args(Normalization))
    return Sum(
        sources, activation, weighting, section.choice("weights_normalization", early_spelling, get_args(Normalization))
    )


def _multiply(section: Section, index: int) -> Multiply:
    source, *more = section.layers("from", index)
    if more:
        section.fail("from= takes one layer", "from")
    activation = section.activation("linear")
    if section.name == "sam":
        return Multiply(source, "per_value", activation)
    return Multiply(source, "per_cell" if section.integer("scale_wh", 0) else "per_channel", activation)


def _yolo(section: Section) -> Yolo:
    anchors = _anchors(section)
    count = min(section.integer("num", len(anchors)), len(anchors))
    mask = tuple(map(int, section.numbers("mask", list(range(count)))))
    kind: HeadKind = "new_coords" if section.integer("new_coords", 0) else "yolo"
    return Yolo(
        anchors,
        mask,
        classes=section.integer("classes", 20),
        scale_xy=section.number("scale_x_y", 1),
        kind="gaussian" if section.name == "Gaussian_yolo" else kind,
        diou_beta=_diou_beta(section),
    )


def _region(section: Section) -> Yolo:
    if not section.integer("softmax", 0):
        section.fail("needs softmax=1; without it, the forks of Darknet score classes differently", "softmax")
    anchors = _anchors(section)
    anchors = anchors[: section.integer("num", len(anchors))]
    return Yolo(anchors, tuple(range(len(anchors))), section.integer("classes", 20), kind="region")


def _anchors(section: Section) -> tuple[tuple[float, float], ...]:
    """`num` is often left as it was when anchors are added or removed. A mask that needs a missing one is refused."""
    sides = section.numbers("anchors")
    needed = 2 * math.ceil(len(sides) / 2)
    if "mask" not in section.values:
        needed = max(needed, 2 * section.integer("num", 0))
    if len(sides) != needed:
        section.fail(f"{needed // 2} anchors need {needed} anchor values, not {len(sides)}", "anchors")
    return tuple(zip(sides[::2], sides[1::2]))


def _diou_beta(section: Section) -> float:
    """Despite its name, Darknet's greedynms uses the distance IoU too. Any other kind means the plain IoU."""
    match section.values.get("nms_kind"):
        case "greedynms":
            return DEFAULT_DIOU_BETA
        case "diounms":
            return section.number("beta_nms", DEFAULT_DIOU_BETA) or section.fail("beta_nms must be above 0", "beta_nms")
    return 0

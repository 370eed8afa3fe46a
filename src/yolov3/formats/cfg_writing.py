"""A graph, as the text of a Darknet cfg."""

from dataclasses import replace

from yolov3.errors import ModelError
from yolov3.formats.cfg import Config
from yolov3.model.graph import Graph
from yolov3.model.layers import Conv, Layer, MaxPool, Multiply, Reorg, Route, Shortcut, Sum, Upsample, Yolo


def format_cfg(config: Config) -> str:
    """The text of a cfg. Darknet has no `rect`, and letterboxing is the rule that keeps the same proportions."""
    net = {"batch": 1, "subdivisions": 1, **config.size._asdict(), "channels": 3}
    sections = [("net", net | {"letter_box": None if config.resize == "stretch" else 1})]
    layers = _with_darknet_heads(config.graph).layers
    text = ""
    for name, values in [*sections, *(_section(layer, index) for index, layer in enumerate(layers))]:
        text += f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in values.items() if value is not None) + "\n"
    return text


def _with_darknet_heads(graph: Graph) -> Graph:
    """A region's anchors are in cells, and the sigmoid of a new_coords head is in the convolution before it."""
    layers = list(graph.layers)
    strides = graph.strides()
    for index, head in graph.heads.items():
        if head.kind == "region":
            layers[index] = head.with_scaled_anchors(1 / strides[index])
        elif head.kind == "new_coords":
            conv = layers[index - 1]
            if not (isinstance(conv, Conv) and conv.activation == "linear"):
                raise ModelError(f"a Darknet cfg needs a linear convolution before the new_coords head, layer {index}")
            layers[index - 1] = replace(conv, activation="logistic")
    return Graph(tuple(layers))


def _section(layer: Layer, index: int) -> tuple[str, dict[str, object]]:
    """A key whose value is None is left out: older readers stumble over keys that they do not know."""
    match layer:
        case Conv():
            is_same = layer.padding == layer.size // 2 * layer.dilation
            return "convolutional", {
                "batch_normalize": int(layer.batch_norm) or None,
                "filters": layer.filters,
                "size": layer.size,
                "stride": layer.stride,
                **({"pad": 1} if is_same else {"padding": layer.padding}),
                "groups": layer.groups if layer.groups > 1 else None,
                "dilation": layer.dilation if layer.dilation > 1 else None,
                "activation": layer.activation,
            }
        case Shortcut():
            return "shortcut", {"from": layer.source - index, "activation": layer.activation}
        case Sum():
            weights = {"weights_type": layer.weighting, "weights_normalization": layer.normalization}
            sources = ",".join(str(source - index) for source in layer.sources)
            return "shortcut", {
                "from": sources,
                **(weights if layer.weighting != "none" else {}),
                "activation": layer.activation,
            }
        case Multiply():
            return "sam" if layer.gains == "per_value" else "scale_channels", {
                "from": layer.source - index,
                "scale_wh": 1 if layer.gains == "per_cell" else None,
                "activation": None if layer.activation == "linear" else layer.activation,
            }
        case Reorg():
            return "reorg" if layer.scrambled else "reorg3d", {"stride": layer.stride}
        case Route():
            parts = {"groups": layer.groups, "group_id": layer.group_id} if layer.groups > 1 else {}
            return "route", {"layers": ",".join(str(source - index) for source in layer.sources), **parts}
        case Upsample():
            return "upsample", {"stride": layer.stride}
        case MaxPool():
            if layer.pads_with_zeros:
                raise ModelError(f"layer {index} pools with zero padding, which a Darknet cfg cannot express")
            padding = None if layer.padding == layer.size - 1 else layer.padding
            return "maxpool", {"size": layer.size, "stride": layer.stride, "padding": padding}
        case Yolo(kind="region"):
            anchors = layer.own_anchors
            fixed = {"coords": 4, "softmax": 1, "bias_match": 1}
            return "region", {"anchors": _pairs(anchors), "classes": layer.classes, "num": len(anchors), **fixed}
        case Yolo():
            return "Gaussian_yolo" if layer.kind == "gaussian" else "yolo", {
                "mask": ",".join(map(str, layer.mask)),
                "anchors": _pairs(layer.anchors),
                "classes": layer.classes,
                "num": len(layer.anchors),
                "scale_x_y": None if layer.scale_xy == 1 else layer.scale_xy,
                "new_coords": 1 if layer.kind == "new_coords" else None,
                **({"nms_kind": "diounms", "beta_nms": layer.diou_beta} if layer.diou_beta else {}),
            }
    return type(layer).__name__.lower(), {}


def _pairs(anchors: tuple[tuple[float, float], ...]) -> str:
    return ", ".join(f"{width:.9g},{height:.9g}" for width, height in anchors)

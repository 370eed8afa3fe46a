"""yolov3 info"""

import json
from typing import TYPE_CHECKING, Any

from yolov3 import bundled
from yolov3.cli import options
from yolov3.cli.flags import with_flags
from yolov3.errors import listed
from yolov3.options.confidence import as_text
from yolov3.options.detection import Cfg, Imgsz, Names
from yolov3.utils.terminal import plain, print_table

if TYPE_CHECKING:
    from yolov3.model.layers import Layer
    from yolov3.model.model import Model


@with_flags
def info(
    model: options.AnyModel = bundled.MODEL_NAME,
    cfg: Cfg = None,
    names: Names = None,
    imgsz: Imgsz = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's layers, shapes, parameters and BFLOPs."""
    from yolov3.formats import load_model

    loaded = load_model(model, cfg, names, imgsz=imgsz, allow_untrained=True)
    graph = loaded.graph
    size = loaded.size
    shapes = graph.shapes(size)
    parameters = graph.parameters()
    flops = graph.flops(size)
    layers: list[dict[str, Any]] = [
        {
            "type": type(layer).__name__.lower(),
            "settings": _settings(layer),
            "shape": shapes[index]._asdict(),
            "parameters": parameters.get(index, 0),
            "bflops": flops.get(index, 0) / 1e9,
        }
        for index, layer in enumerate(graph.layers)
    ]
    total = sum(parameters.values())
    bflops = sum(flops.values()) / 1e9
    if as_json:
        summary = {"parameters": total, "bflops": bflops, "boxes": graph.boxes(size), **size._asdict()}
        resizing = {"resize": loaded.resize, "resize_filter": loaded.resize_filter, "padding": loaded.padding}
        selection = {"diou_beta": graph.diou_beta, "defaults": dict(loaded.defaults)}
        print(json.dumps(summary | resizing | selection | {"names": loaded.names, "layers": layers}))
        return
    rows = []
    for index, layer in enumerate(layers):
        cost = [f"{layer['parameters']:,}", f"{layer['bflops']:.3f}"] if index in parameters else ["", ""]
        rows.append([index, layer["type"], layer["settings"], shapes[index], *cost])
    print_table(["#", "layer", "", "output", "parameters", "BFLOPs"], rows, left=3)
    print(f"\n{len(layers)} layers, {total:,} parameters, {bflops:.2f} BFLOPs at {size} ({_resizing(loaded)})")
    if graph.heads:
        print(f"{graph.boxes(size):,} boxes from heads of {', '.join(str(shapes[index]) for index in graph.heads)}")
        print(plain(f"{graph.classes} classes: {listed(loaded.names)}"))
    if graph.diou_beta:
        print(f"NMS by distance IoU, with beta {graph.diou_beta:g}")
    if loaded.defaults:
        defaults = (f"{name} {as_text(x) if name == 'conf' else x}" for name, x in loaded.defaults.items())
        print(plain(f"Its own defaults: {'; '.join(defaults)}"))


def _resizing(model: "Model") -> str:
    from yolov3.ops.resizing import GREY

    words: list[str] = [model.resize]
    if model.resize_filter != "bilinear":
        words.append(model.resize_filter)
    if model.padding != GREY:
        words.append(f"padded with grey level {model.padding}")
    return ", ".join(words)


def _settings(layer: "Layer") -> str:
    from yolov3.model import layers

    match layer:
        case layers.Conv():
            groups = f", {layer.groups} groups" if layer.groups > 1 else ""
            return f"{layer.size}x{layer.size}/{layer.stride}{groups}, {layer.activation}"
        case layers.MaxPool():
            return f"{layer.size}x{layer.size}/{layer.stride}"
        case layers.Shortcut():
            return f"from {layer.source}"
        case layers.Sum():
            weights = "" if layer.weighting == "none" else f", weights {layer.weighting}"
            return f"from {', '.join(map(str, layer.sources))}{weights}"
        case layers.Multiply():
            return f"from {layer.source}, {layer.gains}"
        case layers.Reorg():
            return f"/{layer.stride}"
        case layers.Route():
            part = f", part {layer.group_id + 1} of {layer.groups}" if layer.groups > 1 else ""
            return f"from {', '.join(map(str, layer.sources))}{part}"
        case layers.Upsample():
            return f"x{layer.stride}"
        case layers.Yolo():
            anchors = " ".join(f"{width:.0f}x{height:.0f}" for width, height in layer.own_anchors)
            return anchors if layer.kind == "yolo" else f"{anchors}, {layer.kind}"
    return ""

"""Everything about a model but its weights, as the text metadata that our model files carry."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

import msgspec

from yolov3.errors import ModelError, Yolov3Error
from yolov3.model.class_names import whole_letters
from yolov3.model.graph import Graph
from yolov3.model.layers import Layer
from yolov3.model.limits import check_graph
from yolov3.model.model import Model
from yolov3.ops.resizing import GREY
from yolov3.ops.size import Size
from yolov3.options.choices import Resize, ResizeFilter
from yolov3.options.declaration import validate
from yolov3.options.detection import Agnostic, Conf, Iou, Tile

FORMAT = "yolov3-toolkit"
FORMAT_VERSION = 2  # whatever it added has a default, so version 1 needs no migration
LAYER_TYPES = {kind.__name__: kind for kind in get_args(Layer)}
STORED_DEFAULTS = {"conf": Conf, "iou": Iou, "agnostic": Agnostic, "tile": Tile}
CALIBRATION_VALUES = 4


def to_metadata(model: Model) -> dict[str, str]:
    return {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "layers": json.dumps([{"type": type(layer).__name__, **asdict(layer)} for layer in model.graph.layers]),
        "names": json.dumps(model.names),
        "size": json.dumps(model.size._asdict()),
        "resize": model.resize,
        "resize_filter": model.resize_filter,
        "padding": str(model.padding),
        "calibration": json.dumps(dict(model.calibration)),
        "defaults": json.dumps(validate(STORED_DEFAULTS, model.defaults)),
    }


def from_metadata(metadata: Mapping[str, str], path: Path) -> Model:
    """The model that `metadata` describes, as yet without weights."""
    if metadata.get("format") != FORMAT:
        raise ModelError(f"{path} was not written by yolov3-toolkit, so it does not say what network it holds")
    try:
        if (version := int(metadata["format_version"])) > FORMAT_VERSION:
            raise ModelError(f"it has format version {version}; upgrade yolov3-toolkit to read it")
        graph = Graph(tuple(_layer(**fields) for fields in json.loads(metadata["layers"])))
        size = Size(**json.loads(metadata["size"]))
        names = json.loads(metadata["names"])
        check_graph(graph, size)
        if (graph.heads and len(names) != graph.classes) or not all(isinstance(name, str) for name in names):
            raise ValueError("the names do not match the classes")
        resize = {rule: rule for rule in get_args(Resize)}[metadata["resize"]]
        resize_filter = {name: name for name in get_args(ResizeFilter)}[metadata.get("resize_filter", "bilinear")]
        if not 0 <= (padding := int(metadata.get("padding", GREY))) <= 255:
            raise ValueError("the padding is no grey level")
        calibration = _calibration(metadata.get("calibration", "{}"), graph)
        defaults = validate(STORED_DEFAULTS, dict(json.loads(metadata.get("defaults", "{}"))))
    except Yolov3Error as error:
        raise ModelError(f"{path}: {error}") from None
    except (KeyError, TypeError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise ModelError(f"{path}: its description of the model is damaged ({error})") from None
    return Model(
        graph, {}, tuple(map(whole_letters, names)), size, resize, defaults, resize_filter, padding, calibration
    )


def _calibration(text: str, graph: Graph) -> dict[int, tuple[float, ...]]:
    calibration = msgspec.json.decode(text, type=dict[int, tuple[float, ...]])
    for index, values in calibration.items():
        if index not in graph.heads or len(values) != CALIBRATION_VALUES:
            raise ValueError("the calibration does not match the heads")
    return calibration


def _layer(type: str, **fields: Any) -> Layer:
    return LAYER_TYPES[type](**{name: _frozen(value) for name, value in fields.items()})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value

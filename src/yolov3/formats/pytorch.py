"""The checkpoints of three PyTorch ports, each set to run as its own project runs it.

They are bubbliiiing/yolo3-pytorch, eriklindernoren/PyTorch-YOLOv3, and the `archive` branch of ultralytics/yolov3.
WongKinYiu's PyTorch_YOLOv4 and ScaledYOLOv4 grew out of the last, and differ from it in how they decode boxes.
"""

import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from yolov3.errors import ModelError, require
from yolov3.formats.cfg import NEW_COORDS_SCALE, Config
from yolov3.formats.stored import stored_weights
from yolov3.model import architectures
from yolov3.model.graph import Graph
from yolov3.model.layers import Conv, Layer, MaxPool, Shortcut, Yolo
from yolov3.model.limits import check_graph
from yolov3.model.model import BATCH_NORM_EPSILON, ConvWeights, Model, numbered_names, weight_shapes
from yolov3.ops.size import Size

State = Mapping[str, np.ndarray]
PORTS = "bubbliiiing/yolo3-pytorch, eriklindernoren/PyTorch-YOLOv3 or the archive branch of ultralytics/yolov3"
NORM_KEYS = {"gamma": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}
WRAPPER_KEYS = ("model", "state_dict", "model_state_dict")  # under which a checkpoint may hold its state dict
NUMPY_GLOBALS = [
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
]
ULTRALYTICS_EPSILON = 1e-4
ULTRALYTICS_PADDING = 114
YOLOV4_FORK_KEY = "best_fitness_ap50"  # which the archive branch does not save


def read_pth(path: Path, config: Config | None) -> Model:
    content = read_torch_file(path)
    state = _state_of(content)
    if any(re.fullmatch(r"module_list\.\d+\.Conv2d\.weight", key) for key in state):
        config = _required(config, path, "an ultralytics/yolov3")
        return _read_ultralytics(path, state, _with_new_coords(config) if YOLOV4_FORK_KEY in content else config)
    if any(key.startswith("module_list.") for key in state):
        return _read_eriklindernoren(path, state, _required(config, path, "a PyTorch-YOLOv3"))
    if "last_layer0.6.bias" in state or "layer1.ds_conv.weight" in state:
        return _read_bubbliiiing(path, state, config)
    raise ModelError(f"{path} is not a checkpoint of {PORTS}")


def _read_ultralytics(path: Path, state: State, config: Config) -> Model:
    graph = Graph(tuple(map(_as_in_both_ports, config.graph.layers)))
    modules = [(f"module_list.{i}.Conv2d", f"module_list.{i}.BatchNorm2d") for i, *_ in graph.convolutions()]
    surplus = np.float32(ULTRALYTICS_EPSILON - BATCH_NORM_EPSILON)  # its larger epsilon moves into the variances
    state = {key: array + surplus if key.endswith(".running_var") else array for key, array in state.items()}
    model = _model(path, state, Config(graph, config.size, "rect"), modules)
    return replace(model, resize_filter="opencv", padding=ULTRALYTICS_PADDING)


def _read_eriklindernoren(path: Path, state: State, config: Config) -> Model:
    graph = Graph(tuple(_as_in_eriklindernoren(layer, i, state) for i, layer in enumerate(config.graph.layers)))
    modules = [(f"module_list.{i}.conv_{i}", f"module_list.{i}.batch_norm_{i}") for i, *_ in graph.convolutions()]
    model = _model(path, state, Config(graph, config.size, "letterbox"), modules)
    return replace(model, resize_filter="nearest", padding=0)


def _read_bubbliiiing(path: Path, state: State, config: Config | None) -> Model:
    if "last_layer0.6.bias" in state:
        classes = len(state["last_layer0.6.bias"]) // 3 - 5
        config = config or Config(architectures.yolov3(classes), Size(416, 416), "stretch")
        modules = [*_bubbliiiing_backbone("backbone."), *_bubbliiiing_pyramid()]
    else:
        net = architectures.Builder()
        architectures.darknet53(net)
        config = Config(net.graph(), Size(416, 416), "stretch")
        modules = list(_bubbliiiing_backbone(""))
    return replace(_model(path, state, config, modules), resize_filter="bicubic")


def _with_new_coords(config: Config) -> Config:
    """The YOLOv4 forks always decode so, though their cfgs do not say it."""
    layers = (replace(layer, kind="new_coords") if isinstance(layer, Yolo) else layer for layer in config.graph.layers)
    return config._replace(graph=Graph(tuple(layers)))


def _required(config: Config | None, path: Path, port: str) -> Config:
    if config is None:
        raise ModelError(f"{path} is {port} checkpoint, which does not hold its network: give --cfg")
    return config


def _model(path: Path, state: State, config: Config, modules: list[tuple[str, str]]) -> Model:
    check_graph(config.graph, config.size)
    if config.graph.weighted_sums:
        raise ModelError(f"{path}: a shortcut with weights_type is read from Darknet files only, not from a checkpoint")
    weights = module_weights(path, config.graph, modules, state)
    return Model(config.graph, weights, numbered_names(config.graph.classes), config.size, config.resize)


class _Skipped:
    """Takes the place of a pickled NumPy value, such as a checkpoint's best score, and does nothing."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def read_torch_file(path: Path) -> Any:
    """Tensors and plain values only, so that no code in the file can run."""
    require("torch", "train", f"reading {path.name}")
    import torch

    skipping_numpy = torch.serialization.safe_globals([(_Skipped, name) for name in NUMPY_GLOBALS])
    try:
        with warnings.catch_warnings(action="ignore"), skipping_numpy:
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ModelError(
            f"{path} holds a pickled object, which could run code, so it is refused. If it comes from {PORTS}, save "
            "it there with torch.save(model.state_dict(), ...). Later Ultralytics models cannot be read"
        ) from None
    except Exception as error:  # PyTorch documents no exception type for a damaged file
        raise ModelError(f"{path} is damaged or cut short ({str(error)[:100]})") from None


def _state_of(content: Any) -> State:
    if not isinstance(content, dict):
        return {}
    state = next((content[key] for key in WRAPPER_KEYS if isinstance(content.get(key), dict)), content)
    return {  # DataParallel puts "module." before every key
        str(key).removeprefix("module."): value.detach().float().numpy()
        for key, value in state.items()
        if hasattr(value, "detach")
    }


def module_weights(path: Path, graph: Graph, modules: list[tuple[str, str]], state: State) -> dict[int, ConvWeights]:
    """`modules` names each convolution of `graph` in `state`, and its batch norm."""
    convolutions = list(graph.convolutions())
    stored = sum(array.ndim == 4 for array in state.values())
    if not stored == len(convolutions) == len(modules):
        raise ModelError(f"{path} has {stored} convolutions, but its network needs {len(convolutions)}")
    keys = {}
    for (index, conv, channels), (conv_key, norm_key) in zip(convolutions, modules):
        for name, shape in weight_shapes(conv, channels).items():
            if name == "kernel":
                key = f"{conv_key}.weight"
            else:
                key = f"{norm_key}.{NORM_KEYS[name]}" if conv.batch_norm else f"{conv_key}.bias"
            if key not in state or state[key].shape != shape:
                found = f"has shape {state[key].shape}" if key in state else "is missing"
                raise ModelError(f"{path}: {key} {found}, but layer {index} needs {shape}; check the class count")
            keys[index, name] = key
    return dict(stored_weights(path, graph, lambda index, shapes: {name: state[keys[index, name]] for name in shapes}))


def _bubbliiiing_backbone(prefix: str) -> Iterator[tuple[str, str]]:
    yield f"{prefix}conv1", f"{prefix}bn1"
    for stage, blocks in enumerate([1, 2, 8, 8, 4], 1):
        yield f"{prefix}layer{stage}.ds_conv", f"{prefix}layer{stage}.ds_bn"
        for block in range(blocks):
            module = f"{prefix}layer{stage}.residual_{block}"
            yield from ((f"{module}.conv{half}", f"{module}.bn{half}") for half in (1, 2))


def _bubbliiiing_pyramid() -> Iterator[tuple[str, str]]:
    for level in range(3):
        module = f"last_layer{level}"
        if level:
            yield f"{module}_conv.conv", f"{module}_conv.bn"
        yield from ((f"{module}.{step}.conv", f"{module}.{step}.bn") for step in range(6))
        yield f"{module}.6", ""


def _as_in_both_ports(layer: Layer) -> Layer:
    """The ports that read a cfg do so in their own way, and a checkpoint learned the network that its port built."""
    match layer:
        case Conv():
            return replace(layer, dilation=1)
        case Shortcut():
            return replace(layer, activation="linear")
        case MaxPool(size=2, stride=1):
            return replace(layer, pads_with_zeros=True)
        case Yolo():
            return replace(layer, scale_xy=NEW_COORDS_SCALE if layer.kind == "new_coords" else 1.0, diou_beta=0)
    return layer


def _as_in_eriklindernoren(layer: Layer, index: int, state: State) -> Layer:
    if isinstance(layer, Conv):
        layer = replace(layer, padding=(layer.size - 1) // 2, groups=1)
    if isinstance(layer, Yolo):
        anchors = list(layer.anchors)
        stored = state.get(f"module_list.{index}.yolo_{index}.anchors", np.empty(0))
        for slot, (width, height) in zip(layer.mask, stored.reshape(-1, 2).tolist()):
            anchors[slot] = width, height
        layer = replace(layer, anchors=tuple(anchors))
    return _as_in_both_ports(layer)

"""Darknet's .weights files: a short header, then every layer's float32 arrays, with no shapes or names."""

import itertools
import math
import re
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolov3.errors import ModelError
from yolov3.formats.cfg import Config
from yolov3.formats.cfg_writing import format_cfg
from yolov3.formats.stored import Shapes, refuse_impostor, stored_weights
from yolov3.model.graph import Graph
from yolov3.model.model import Model, numbered_names, weight_layout, weight_shapes
from yolov3.utils.files import replacing

# The count of images seen grew from 32 to 64 bits in version 0.2. PyTorch-YOLOv3 writes the long header under the
# old version number, so the file's size decides, not the version.
HEADER_SIZES = (20, 16)
LUMA = np.array([0.299, 0.587, 0.114], np.float32).reshape(1, 3, 1, 1)


def partial_layers(path: Path) -> int | None:
    """The N of a backbone file such as darknet53.conv.74, which holds layers 0 to N - 1."""
    match = re.search(r"\.conv\.(\d{1,5})(\.weights)?$", path.name)
    return int(match[1]) if match else None


def read_darknet(path: Path, config: Config) -> Model:
    graph = Graph(config.graph.layers[: partial_layers(path) or None])
    shapes = weight_layout(graph)
    if config.is_grey:
        filters, _, *window = shapes[0]["kernel"]
        shapes[0]["kernel"] = filters, 1, *window
    sizes = [4 * sum(map(math.prod, layer.values())) for layer in shapes.values()]
    starts = dict(zip(shapes, itertools.accumulate(sizes, initial=_header_size(path, graph, sum(sizes)))))
    absolute = path.absolute()

    def read(index: int, _: Shapes) -> dict[str, np.ndarray]:
        with absolute.open("rb") as file:
            file.seek(starts[index])
            arrays = {name: np.fromfile(file, "<f4", math.prod(s)).reshape(s) for name, s in shapes[index].items()}
        if config.is_grey and index == 0:  # turning RGB into grey is linear, so the first kernel can do it
            arrays["kernel"] = arrays["kernel"] * LUMA
        return arrays

    return Model(graph, stored_weights(path, graph, read), numbered_names(graph.classes), config.size, config.resize)


def _header_size(path: Path, graph: Graph, payload: int) -> int:
    actual = path.stat().st_size
    mismatch = f"{path} has {actual:,} bytes, but its network needs {payload + HEADER_SIZES[0]:,}"
    try:
        refuse_impostor(path)
    except ModelError as error:
        raise ModelError(f"{mismatch}: {error}") from None
    if actual - payload == 16 and _declares_long_header(path):
        raise ModelError(f"{mismatch}: it is cut short")
    if actual - payload in HEADER_SIZES:
        return actual - payload
    if classes := _classes_that_fit(graph, actual - payload):
        filters = replace(next(iter(graph.heads.values())), classes=classes).channels
        raise ModelError(
            f"{mismatch}. It would fit {classes} classes, not {graph.classes}: "
            f"set classes={classes} in each head and filters={filters} in the convolution before it"
        )
    raise ModelError(f"{mismatch}: it is {'cut short' if actual < payload else 'too long'}, or made for another cfg")


def _declares_long_header(path: Path) -> bool:
    major, minor = np.fromfile(path, "<i4", 2).tolist()
    return major * 10 + minor >= 2 and max(major, minor) < 1000


def _classes_that_fit(graph: Graph, surplus: int) -> int | None:
    """Each class adds one filter for each anchor of each head, so the file's size gives the number of classes."""
    per_class = 0
    for index, conv, channels in graph.convolutions():
        if head := graph.heads.get(index + 1):
            floats_per_filter = sum(map(math.prod, weight_shapes(conv, channels).values())) // conv.filters
            per_class += 4 * floats_per_filter * len(head.mask)
    for header in HEADER_SIZES if per_class else ():
        more, left = divmod(surplus - header, per_class)
        if not left and graph.classes + more > 0:
            return graph.classes + more
    return None


def write_darknet(model: Model, path: Path) -> None:
    """Write the weights to `path`, with the cfg and the names beside it under the same stem."""
    cfg = format_cfg(Config(model.graph, model.size, model.resize))
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(struct.pack("<iiiq", 0, 2, 0, 0))
        for index, shapes in weight_layout(model.graph).items():
            arrays = model.weights[index].arrays()
            for name in shapes:
                file.write(arrays[name].astype("<f4").tobytes())
    for suffix, text in {".cfg": cfg, ".names": "".join(f"{name}\n" for name in model.names)}.items():
        if text:
            with replacing(path.with_suffix(suffix)) as temporary:
                temporary.write_text(text, encoding="utf-8", newline="\n")

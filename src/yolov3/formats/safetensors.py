"""Our own model file: one .safetensors that describes itself. Arrays are named LAYER.kernel, LAYER.bias and so on."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from yolov3.errors import ModelError
from yolov3.formats.metadata import from_metadata, to_metadata
from yolov3.formats.stored import Shapes, stored_weights
from yolov3.model.model import Model, weight_layout
from yolov3.utils.files import replacing


def read_safetensors(path: Path) -> Model:
    absolute = path.absolute()
    try:
        with safe_open(absolute, "numpy") as file:
            model = from_metadata(file.metadata() or {}, path)
            for index, shapes in weight_layout(model.graph).items():
                for name, shape in shapes.items():
                    stored = file.get_slice(f"{index}.{name}")
                    if tuple(stored.get_shape()) != shape or stored.get_dtype() not in ("F32", "F16"):
                        raise ModelError(f"{path}: {index}.{name} should be floats of shape {shape}")
    except SafetensorError as error:
        raise ModelError(f"{path} is damaged or cut short ({error})") from None

    def read(index: int, shapes: Shapes) -> dict[str, np.ndarray]:
        with safe_open(absolute, "numpy") as file:
            return {name: file.get_tensor(f"{index}.{name}") for name in shapes}

    return replace(model, weights=stored_weights(path, model.graph, read))


def write_safetensors(model: Model, path: Path, half: bool = False) -> None:
    """`half` stores the kernels in 16 bits. The other arrays are small, and need their range."""
    arrays = {
        f"{index}.{name}": np.ascontiguousarray(array, np.float16 if half and name == "kernel" else None)
        for index, weights in model.weights.items()
        for name, array in weights.arrays().items()
    }
    with replacing(path) as temporary:
        temporary.write_bytes(save(arrays, to_metadata(model)))

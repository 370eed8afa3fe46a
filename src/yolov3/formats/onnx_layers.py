"""Each layer as ONNX nodes."""

import numpy as np

from yolov3.formats.onnx_nodes import Nodes, integers
from yolov3.model.graph import (
    IMAGE,
    LEAKY_SLOPE,
    Activation,
    AvgPool,
    Conv,
    MaxPool,
    Route,
    Shortcut,
    Softmax,
    Upsample,
)
from yolov3.model.model import Model


class LayerWriter(Nodes):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.shapes = model.graph.shapes(model.size)
        self.maps = {IMAGE: "images"}

    def layer(self, index: int) -> str:
        sources = self.model.graph.sources(index)
        x = self.maps[sources[0]]
        match layer := self.model.graph.layers[index]:
            case Conv():
                arrays = self.model.weights[index].arrays()
                kernel, bias = (self.constant(f"{index}.{name}", arrays[name]) for name in ("kernel", "bias"))
                geometry = {
                    "strides": [layer.stride] * 2,
                    "pads": [layer.padding] * 4,
                    "dilations": [layer.dilation] * 2,
                }
                x = self.node("Conv", x, kernel, bias, kernel_shape=[layer.size] * 2, group=layer.groups, **geometry)
                return self.activation(x, layer.activation)
            case Shortcut():
                channels = self.shapes[index].channels
                other = self.channels(layer.source, slice(0, channels))
                if (missing := channels - self.shapes[layer.source].channels) > 0:
                    other = self.node("Pad", other, integers(0, 0, 0, 0, 0, missing, 0, 0))
                return self.activation(self.node("Add", x, other), layer.activation)
            case Route():
                parts = [self.channels(source, layer.part(self.shapes[source].channels)) for source in sources]
                return self.node("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
            case Upsample():
                scales = np.array([1, 1, layer.stride, layer.stride], np.float32)
                rule = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
                return self.node("Resize", x, "", scales, **rule)
            case MaxPool():
                before = [layer.before] * 2
                after = [layer.after] * 2
                if layer.pads_with_zeros:
                    # Negated twice, or most releases of ONNX Runtime merge the zeros into the pool's own padding.
                    x = self.node("Neg", self.node("Pad", self.node("Neg", x), integers(0, 0, *before, 0, 0, *after)))
                pads = [0] * 4 if layer.pads_with_zeros else before + after
                return self.node("MaxPool", x, kernel_shape=[layer.size] * 2, strides=[layer.stride] * 2, pads=pads)
            case AvgPool():
                return self.node("GlobalAveragePool", x)
            case Softmax():
                return self.node("Softmax", x, axis=1)
        return x

    def channels(self, index: int, part: slice) -> str:
        if part.start == 0 and part.stop >= self.shapes[index].channels:
            return self.maps[index]
        return self.slice(self.maps[index], part.start, part.stop, axis=1)

    def activation(self, x: str, activation: Activation) -> str:
        match activation:
            case "linear":
                return x
            case "leaky":
                return self.node("LeakyRelu", x, alpha=LEAKY_SLOPE)
            case "relu6":
                return self.node("Clip", x, np.array(0, np.float32), np.array(6, np.float32))
            case "swish":
                return self.node("Mul", x, self.node("Sigmoid", x))
            case "mish":
                return self.node("Mul", x, self.node("Tanh", self.node("Softplus", x)))
        return self.node({"relu": "Relu", "logistic": "Sigmoid", "tanh": "Tanh"}[activation], x)

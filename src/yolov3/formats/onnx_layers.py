"""Each layer as ONNX nodes."""

from functools import partial, reduce

import numpy as np

from yolov3.formats.onnx_nodes import Nodes, integers
from yolov3.model.graph import IMAGE
from yolov3.model.layers import (
    LEAKY_SLOPE,
    Activation,
    AvgPool,
    Conv,
    MaxPool,
    Multiply,
    Reorg,
    Route,
    Shortcut,
    Softmax,
    Sum,
    Upsample,
)
from yolov3.model.limits import MAX_SIDE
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
            case Shortcut() | Sum():
                return self.activation(self.sum(index, layer), layer.activation)
            case Multiply():
                return self.activation(self.node("Mul", x, self.maps[sources[1]]), layer.activation)
            case Route():
                parts = [self.channels(source, layer.part(self.shapes[source].channels)) for source in sources]
                return self.node("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
            case Upsample():
                scales = np.array([1, 1, layer.stride, layer.stride], np.float32)
                rule = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
                return self.node("Resize", x, "", scales, **rule)
            case Reorg(scrambled=False):
                return self.node("SpaceToDepth", x, blocksize=layer.stride)
            case Reorg():
                return self.scrambled_reorg(x, layer.stride, self.shapes[index].channels)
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

    def sum(self, index: int, layer: Shortcut | Sum) -> str:
        channels = self.shapes[index].channels
        terms = []
        for source in self.model.graph.sources(index):
            term = self.channels(source, slice(0, channels))
            if (missing := channels - self.shapes[source].channels) > 0:
                term = self.node("Pad", term, integers(0, 0, 0, 0, 0, missing, 0, 0))
            terms.append(term)
        if isinstance(layer, Sum) and layer.weighting != "none":
            kernel = self.model.weights[index].kernel
            self.constant(f"{index}.kernel", kernel)  # no node reads it, but `read_onnx` does
            terms = [self.node("Mul", x, gain.reshape(1, -1, 1, 1)) for x, gain in zip(terms, layer.gains(kernel))]
        return reduce(partial(self.node, "Add"), terms)

    def scrambled_reorg(self, x: str, stride: int, channels: int) -> str:
        """In a reshape, 0 keeps a dimension and -1 takes what is left, so the height and the width can stay free."""
        runs = []  # for each column of a block: [N, any, stride² rows, the output's width]
        for column in range(stride):
            columns = self.node("Slice", x, integers(column), integers(MAX_SIDE), integers(3), integers(stride))
            runs.append(self.node("Reshape", columns, integers(0, -1, stride**2, 0)))
        parts = [self.slice(run, row * stride, (row + 1) * stride, axis=2) for row in range(stride) for run in runs]
        return self.node("Reshape", self.node("Concat", *parts, axis=1), integers(0, channels, -1, 0))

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
            case "hard_sigmoid":
                # Not HardSigmoid: OpenCV 4 takes any product with that for a hard swish, and drops the other factor.
                shifted = self.node("Add", x, np.array(3, np.float32))
                return self.node("Mul", self.activation(shifted, "relu6"), np.array(1 / 6, np.float32))
            case "hard_swish":
                return self.node("Mul", x, self.node("HardSigmoid", x, alpha=1 / 6, beta=0.5))
            case "hard_mish":
                return self.node("Mul", x, self.node("HardSigmoid", x, alpha=0.5, beta=1.0))
        return self.node({"relu": "Relu", "logistic": "Sigmoid", "tanh": "Tanh"}[activation], x)

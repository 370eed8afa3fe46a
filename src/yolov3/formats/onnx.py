"""The graph as ONNX, in plain operators, with batch, height and width left free."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from yolov3.formats.metadata import to_metadata
from yolov3.graph import IMAGE, LEAKY_SLOPE, Activation, AvgPool, Conv, MaxPool, Route, Shortcut, Softmax, Upsample
from yolov3.model import Model

OPSET, IR_VERSION = 17, 8


def to_onnx(model: Model) -> onnx.ModelProto:
    """`images`, RGB in 0..1 as [N, 3, H, W], to one output for each head, as [N, channels, rows, columns]."""
    writer, graph = _Writer(model), model.graph
    for index in range(len(graph.layers)):
        writer.maps[index] = writer.layer(index)
    outputs = []
    for number, index in enumerate(graph.outputs):
        writer.nodes.append(helper.make_node("Identity", [writer.maps[index]], [f"head{number}"]))
        shape: list[str | int] = ["batch", writer.shapes[index].channels, f"rows{number}", f"columns{number}"]
        outputs.append(helper.make_tensor_value_info(f"head{number}", TensorProto.FLOAT, shape))
    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, ["batch", 3, "height", "width"])
    result = helper.make_model(
        helper.make_graph(writer.nodes, "yolov3", [images], outputs, writer.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="yolov3-toolkit",
    )
    helper.set_model_props(result, to_metadata(model))
    return result


class _Writer:
    def __init__(self, model: Model) -> None:
        self.model, self.shapes = model, model.graph.shapes(model.size)
        self.maps = {IMAGE: "images"}
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else f"{name}_{slot}" for slot, value in enumerate(inputs)]
        self.constants += [numpy_helper.from_array(x, key) for key, x in zip(names, inputs) if not isinstance(x, str)]
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def layer(self, index: int) -> str:
        sources = self.model.graph.sources(index)
        x = self.maps[sources[0]]
        match layer := self.model.graph.layers[index]:
            case Conv():
                kernel, bias, *_ = self.model.weights[index].folded()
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
                    other = self.node("Pad", other, np.array([0, 0, 0, 0, 0, missing, 0, 0], np.int64))
                return self.activation(self.node("Add", x, other), layer.activation)
            case Route():
                parts = [self.channels(source, layer.part(self.shapes[source].channels)) for source in sources]
                return self.node("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
            case Upsample():
                scales = np.array([1, 1, layer.stride, layer.stride], np.float32)
                rule = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
                return self.node("Resize", x, "", scales, **rule)
            case MaxPool():
                before, after = [layer.before] * 2, [layer.after] * 2
                if layer.pads_with_zeros:
                    x = self.node("Pad", x, np.array([0, 0, *before, 0, 0, *after], np.int64))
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
        return self.node("Slice", self.maps[index], *(np.array([n], np.int64) for n in (part.start, part.stop, 1)))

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

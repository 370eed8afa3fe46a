"""A growing list of ONNX nodes."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Dimensions = list[str | int]  # a name stands for one that is free
Outputs = dict[str, tuple[str, Dimensions]]  # for each output's name, its value and its shape


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


class Nodes:
    """Each method adds to the graph, and returns the name of the new value."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, name: str, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else self.constant(f"{name}_{slot}", x) for slot, x in enumerate(inputs)]
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def name_outputs(self, outputs: Outputs) -> None:
        """Rename the values themselves. OpenVINO drops an Identity node, and shows the name from before it."""
        new_names = {value: name for name, (value, _) in outputs.items()}
        for node in self.nodes:
            node.input[:] = [new_names.get(value, value) for value in node.input]
            node.output[:] = [new_names.get(value, value) for value in node.output]
        for name, (value, _) in outputs.items():
            if new_names[value] != name:  # two heads read one layer
                self.nodes.append(helper.make_node("Identity", [new_names[value]], [name]))

    def slice(self, x: str, start: int, stop: int, axis: int) -> str:
        return self.node("Slice", x, integers(start), integers(stop), integers(axis))

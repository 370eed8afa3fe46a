"""Run an ONNX file in NumPy, so that an export can be checked where no runtime is installed.

The `onnx` package's reference implementation runs most nodes. It loops over single values in the few below, which
would take minutes.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from yolov3.ops.decoding import sigmoid
from yolov3.ops.nms import nms

Pair = Sequence[int]


def run_onnx(file: onnx.ModelProto, images: np.ndarray) -> list[np.ndarray]:
    """Each value is dropped after its last use, and each constant is unpacked only when it is needed."""
    graph = file.graph
    opsets = {opset.domain: opset.version for opset in file.opset_import}
    constants = {constant.name: constant for constant in graph.initializer}
    last_use = {name: step for step, node in enumerate(graph.node) for name in node.input}
    outputs = [output.name for output in graph.output]
    values = {graph.input[0].name: images}
    for step, node in enumerate(graph.node):
        names = set(filter(None, node.input))  # an optional input that is left out has an empty name
        inputs = {name: values[name] if name in values else numpy_helper.to_array(constants[name]) for name in names}
        values.update(zip(node.output, _run_node(node, inputs, opsets)))
        for name in names.difference(outputs):
            if last_use[name] == step:
                values.pop(name, None)
    return [values[name] for name in outputs]


def _run_node(node: onnx.NodeProto, inputs: dict[str, np.ndarray], opsets: dict[str, int]) -> Any:
    if node.op_type not in OPERATORS:
        return ReferenceEvaluator(node, opsets).run(None, inputs)
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return [OPERATORS[node.op_type](*map(inputs.get, node.input), **attributes)]


def _conv(x: np.ndarray, kernel: np.ndarray, bias: np.ndarray, group: int = 1, **window: Any) -> np.ndarray:
    """im2col, and one matrix product for each image and group."""
    columns = np.stack(list(_taps(x, 0, **window)), axis=2)
    images, _, _, height, width = columns.shape
    result = kernel.reshape(group, len(kernel) // group, -1) @ columns.reshape(images, group, -1, height * width)
    return result.reshape(images, -1, height, width) + bias[:, None, None]


def _max_pool(x: np.ndarray, **window: Any) -> np.ndarray:
    return reduce(np.maximum, _taps(x, -np.inf, **window))


def _taps(
    x: np.ndarray, fill: float, kernel_shape: Pair, strides: Pair, pads: Sequence[int], dilations: Pair = (1, 1)
) -> Iterator[np.ndarray]:
    """For each place in a sliding window, the values that it sees."""
    top, left, bottom, right = pads
    x = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill) if any(pads) else x
    rows, columns = (
        [slice(tap * dilation, side - (size - 1 - tap) * dilation, stride) for tap in range(size)]
        for side, size, stride, dilation in zip(x.shape[2:], kernel_shape, strides, dilations)
    )
    return (x[:, :, down, across] for down, across in itertools.product(rows, columns))


def _resize(x: np.ndarray, _: None, scales: np.ndarray, **rule: bytes) -> np.ndarray:
    if rule != {"mode": b"nearest", "nearest_mode": b"floor", "coordinate_transformation_mode": b"asymmetric"}:
        raise NotImplementedError(f"Resize with {rule}")
    for axis, scale in enumerate(scales):
        x = x.take((np.arange(int(x.shape[axis] * scale)) / scale).astype(int), axis)
    return x


def _non_max_suppression(
    boxes: np.ndarray, scores: np.ndarray, limit: np.ndarray, iou: np.ndarray, conf: np.ndarray
) -> np.ndarray:
    """Rows of image, class and box."""
    rows = []
    for image, label in np.ndindex(scores.shape[:2]):
        own = scores[image, label]
        order = np.argsort(-own, kind="stable")[: np.count_nonzero(own > conf.item())]
        kept = order[nms(boxes[image, order], np.zeros(len(order)), iou.item(), limit.item())]
        rows += [(image, label, box) for box in kept]
    return np.array(rows, np.int64).reshape(-1, 3)


OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    "Conv": _conv,
    "MaxPool": _max_pool,
    "NonMaxSuppression": _non_max_suppression,
    "Resize": _resize,
    "Sigmoid": sigmoid,
    "Softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))),  # the reference overflows
}

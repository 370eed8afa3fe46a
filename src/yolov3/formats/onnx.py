"""Models as ONNX, in plain operators, with batch, height and width left free."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

from yolov3.errors import ModelError
from yolov3.formats.metadata import from_metadata, to_metadata
from yolov3.formats.onnx_boxes import Suppression, add_decoding, add_nms
from yolov3.formats.onnx_layers import LayerWriter
from yolov3.formats.onnx_nodes import Outputs
from yolov3.formats.stored import Shapes, stored_weights
from yolov3.model.model import Model

OPSET = 17
IR_VERSION = 8
MAX_PARAMETERS = 500_000_000  # a protobuf message ends at 2 GB


def to_onnx(model: Model, decode: bool = False, nms: Suppression | None = None) -> onnx.ModelProto:
    """The input is `images`, RGB in 0..1 as [N, 3, H, W]. Without `decode` or `nms`, the outputs are the raw heads."""
    if sum(model.graph.parameters().values()) > MAX_PARAMETERS:
        raise ModelError(f"an ONNX file holds at most {MAX_PARAMETERS:,} parameters")
    model = model.folded()
    writer = LayerWriter(model)
    graph = model.graph
    for index in range(len(graph.layers)):
        writer.maps[index] = writer.layer(index)
    outputs: Outputs = {
        f"head{number}": (
            writer.maps[index],
            ["batch", writer.shapes[index].channels, f"rows{number}", f"columns{number}"],
        )
        for number, index in enumerate(graph.outputs)
    }
    if decode or nms:
        outputs = add_decoding(writer, graph, writer.maps)
    if nms:
        outputs = add_nms(writer, outputs["boxes"][0], outputs["scores"][0], nms)
    writer.nodes += [helper.make_node("Identity", [value], [name]) for name, (value, _) in outputs.items()]
    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, ["batch", 3, "height", "width"])
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, (_, shape) in outputs.items()]
    result = helper.make_model(
        helper.make_graph(writer.nodes, "yolov3", [images], results, writer.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="yolov3-toolkit",
    )
    helper.set_model_props(result, to_metadata(model))
    return result


def read_onnx(path: Path) -> Model:
    """One of our exports, as a model that any back end runs: the layers come from its metadata."""
    try:
        stored = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise ModelError(f"{path} is damaged or cut short") from None
    model = from_metadata({item.key: item.value for item in stored.metadata_props}, path)
    constants = {constant.name: constant for constant in stored.graph.initializer}

    def read(index: int, shapes: Shapes) -> dict[str, np.ndarray]:
        arrays = {}
        for name, shape in shapes.items():
            constant = constants.get(f"{index}.{name}", TensorProto())
            data = constant.raw_data
            if (tuple(constant.dims), constant.data_type, len(data)) != (
                shape,
                TensorProto.FLOAT,
                4 * math.prod(shape),
            ):
                raise ModelError(f"{path} lacks the weights of layer {index}; another tool may have rewritten it")
            arrays[name] = np.frombuffer(data, "<f4").reshape(shape)
        return arrays

    return replace(model, weights=dict(stored_weights(path, model.graph, read)))

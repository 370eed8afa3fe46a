"""Models as ONNX, in plain operators, with batch, height and width free or fixed."""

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
from yolov3.formats.onnx_nodes import Dimensions, Outputs
from yolov3.formats.stored import Shapes, stored_weights
from yolov3.model.model import Model

OPSET = 17
IR_VERSION = 8
MAX_PARAMETERS = 500_000_000  # a protobuf message ends at 2 GB
LENGTH_DELIMITED = 2  # the wire type of a protobuf field that holds a message


def to_onnx(
    model: Model, decode: bool = False, nms: Suppression | None = None, fixed_size: bool = False
) -> onnx.ModelProto:
    """The input is `images`, RGB in 0..1 as [N, 3, H, W]. Without `decode` or `nms`, the outputs are the raw heads.

    With `fixed_size`, it is one image of the model's size.
    """
    result, constants = _build(model, decode, nms, fixed_size)
    result.graph.initializer.extend(constants)
    return result


def write_onnx(
    model: Model, path: Path, decode: bool = False, nms: Suppression | None = None, fixed_size: bool = False
) -> None:
    """Write what `to_onnx` gives, a constant at a time. Serialising it whole takes several copies of the weights.

    Protobuf allows that: a message is its fields in any order, and a repeated field is its items one after another.
    """
    result, constants = _build(model, decode, nms, fixed_size)
    pieces = [result.graph.SerializeToString()]
    constants.reverse()
    while constants:
        pieces.append(onnx.GraphProto(initializer=[constants.pop()]).SerializeToString())
    result.ClearField("graph")
    with path.open("wb") as file:
        file.write(result.SerializeToString())
        file.write(_varint(onnx.ModelProto.GRAPH_FIELD_NUMBER << 3 | LENGTH_DELIMITED))
        file.write(_varint(sum(map(len, pieces))))
        file.writelines(pieces)


def _build(
    model: Model, decode: bool, nms: Suppression | None, fixed_size: bool
) -> tuple[onnx.ModelProto, list[TensorProto]]:
    """The file without its constants, and those."""
    if sum(model.graph.parameters().values()) > MAX_PARAMETERS:
        raise ModelError(f"an ONNX file holds at most {MAX_PARAMETERS:,} parameters")
    model = model.folded()
    writer = LayerWriter(model)
    graph = model.graph
    for index in range(len(graph.layers)):
        writer.maps[index] = writer.layer(index)
    batch: int | str = 1 if fixed_size else "batch"
    sides: Dimensions = [model.size.height, model.size.width] if fixed_size else ["height", "width"]
    outputs: Outputs = {}
    for number, index in enumerate(graph.outputs):
        shape = writer.shapes[index]
        grid: Dimensions = [shape.height, shape.width] if fixed_size else [f"rows{number}", f"columns{number}"]
        outputs[f"head{number}"] = writer.maps[index], [batch, shape.channels, *grid]
    if decode or nms:
        outputs = add_decoding(writer, graph, writer.maps, model.size if fixed_size else None)
    if nms:
        outputs = add_nms(writer, outputs["boxes"][0], outputs["scores"][0], nms)
    writer.name_outputs(outputs)
    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, [batch, 3, *sides])
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, (_, shape) in outputs.items()]
    result = helper.make_model(
        helper.make_graph(writer.nodes, "yolov3", [images], results),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="yolov3-toolkit",
    )
    helper.set_model_props(result, to_metadata(model))
    return result, writer.constants


def _varint(number: int) -> bytes:
    """Protobuf's whole number: seven bits in each byte, lowest first, and the eighth set where more follow."""
    more, low_bits = divmod(number, 128)
    return bytes([low_bits | 128]) + _varint(more) if more else bytes([low_bits])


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

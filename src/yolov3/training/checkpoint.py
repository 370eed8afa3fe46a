"""Everything that resuming a run needs, and its file format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from yolov3.errors import Yolov3Error
from yolov3.formats.metadata import from_metadata, to_metadata
from yolov3.formats.pytorch import read_torch_file
from yolov3.model.model import ConvWeights, Model
from yolov3.options.training import Settings
from yolov3.training.schedule import Position
from yolov3.utils.files import replacing

FORMAT_VERSION = 3
Row = dict[str, float]


@dataclass
class RunState:
    backbone_layers: int = 0
    is_pretrained: bool = True
    is_finished: bool = False
    best: float = -1
    validations_since_best: int = 0
    history: list[Row] = field(default_factory=list)  # a row for each validation
    losses: list[Row] = field(default_factory=list)  # of each step since the last one; empty if the step was undone


@dataclass
class Checkpoint:
    command: str
    fingerprint: str  # of the data
    splits: Mapping[str, Sequence[str]] | None  # the images of each; version 1 does not list them
    settings: Settings
    model: dict[str, str]  # everything but the weights
    state: RunState
    position: Position
    step: dict[str, Any]  # the weights, their average, and the optimisers' state
    kept: dict[str, Any] | None = None  # with `keep_classes`, the old network, from `pack_model`

    def write(self, path: Path) -> None:
        content = vars(self) | {"state": asdict(self.state), "position": asdict(self.position)}
        with replacing(path) as temporary, temporary.open("wb") as file:
            try:
                torch.save({"format_version": FORMAT_VERSION, **content}, file)
            except RuntimeError as error:
                raise OSError(f"cannot write {path}; the disk may be full. Any earlier one is whole") from error


def pack_model(model: Model) -> dict[str, Any]:
    """As tensors and plain values, which are all that a checkpoint may hold."""
    weights = {
        index: {name: torch.tensor(array) for name, array in layer.arrays().items()}
        for index, layer in model.weights.items()
    }
    return {"metadata": to_metadata(model), "weights": weights}


def unpack_model(packed: Mapping[str, Any], path: Path) -> Model:
    weights = {
        index: ConvWeights(**{name: tensor.numpy() for name, tensor in tensors.items()})
        for index, tensors in packed["weights"].items()
    }
    return replace(from_metadata(packed["metadata"], path), weights=weights)


def read_checkpoint(path: Path) -> Checkpoint:
    content = read_torch_file(path)
    version = content.pop("format_version", None) if isinstance(content, dict) else None
    if not isinstance(version, int) or version < 1:
        raise Yolov3Error(f"{path} is not a checkpoint of yolov3-toolkit")
    if version > FORMAT_VERSION:
        raise Yolov3Error(f"{path} is from a later release; upgrade yolov3-toolkit to resume it")
    for old_version in range(version, FORMAT_VERSION):
        MIGRATIONS[old_version](content)
    content["state"] = RunState(**content["state"])
    content["position"] = Position(**content["position"])
    return Checkpoint(**content)


def _from_version_1(content: dict[str, Any]) -> None:
    content["splits"] = None
    content["position"] = content.pop("times")
    state = content["state"]
    state["backbone_layers"] = state.pop("frozen_layers")
    state["losses"] = state.pop("terms")
    step = content["step"] = content.pop("learner")
    step["loss_scale"] = step.pop("scaler").get("scale", 1.0)


def _from_version_2(content: dict[str, Any]) -> None:
    content["kept"] = None
    content["settings"]["calibrate"] = False  # so that the run ends as it would have
    content["state"]["is_pretrained"] = not content["settings"].get("scratch")


MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_version_1, 2: _from_version_2}

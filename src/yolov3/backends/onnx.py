"""Any model on ONNX Runtime, in whichever build the user has installed."""

from pathlib import Path
from typing import Any

import numpy as np

from yolov3.backends.base import Backend
from yolov3.errors import Yolov3Error, check_choice
from yolov3.formats.onnx import to_onnx
from yolov3.model.model import Model
from yolov3.utils.cores import usable_cores
from yolov3.utils.process import environment

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}  # it would otherwise report usage to its maker, from the import on


@environment(NO_TELEMETRY)
def open_session(source: bytes | Path, device: str = "cpu", threads: int | None = None) -> Any:
    """`device` is a provider's short name, such as cuda, tensorrt or coreml, perhaps with a number: cuda:1."""
    onnxruntime = _import_runtime()
    name, _, number = (f"cuda:{device}" if device.isdecimal() else device.lower()).partition(":")
    providers = {x.removesuffix("ExecutionProvider").lower(): x for x in onnxruntime.get_available_providers()}
    providers.pop("azure", None)  # it runs nothing on this machine
    check_choice("device for this build of ONNX Runtime:", name, providers)
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or usable_cores()
    chosen = providers[name], {"device_id": number} if number else {}
    session = onnxruntime.InferenceSession(source, options, [chosen])
    if providers[name] not in session.get_providers():  # it would carry on with the CPU
        raise Yolov3Error(f"ONNX Runtime could not start on device {device}")
    return session


@environment(NO_TELEMETRY)
def _import_runtime() -> Any:
    """Its builds overwrite each other's files, so we depend on none of them."""
    try:
        from onnxruntime import InferenceSession  # noqa: F401 (uninstalling one of two builds leaves an empty package)
    except ImportError as error:
        raise Yolov3Error(
            f"the onnx back end needs ONNX Runtime ({error}). Install one build of it: pip install onnxruntime, or "
            "onnxruntime-gpu for CUDA and TensorRT. Without --backend onnx, an .onnx model runs on our own engine"
        ) from None
    import onnxruntime

    return onnxruntime


def onnx_input(batch: np.ndarray) -> dict[str, np.ndarray]:
    return {"images": np.divide(batch.transpose(0, 3, 1, 2), 255, dtype=np.float32, order="C")}


class OnnxBackend(Backend):
    def __init__(self, model: Model, device: str, threads: int | None) -> None:
        super().__init__(model)
        _import_runtime()  # before the seconds that converting a large model takes
        self._device = device
        self._session_threads = threads
        self.description = f"ONNX Runtime, fp32, {device}"
        self.load_weights(model)

    def load_weights(self, model: Model) -> None:
        self._session = open_session(to_onnx(model).SerializeToString(), self._device, self._session_threads)

    def forward(self, batch: np.ndarray, threads: int | None = None) -> list[np.ndarray]:
        return [head.transpose(0, 2, 3, 1) for head in self._session.run(None, onnx_input(batch))]

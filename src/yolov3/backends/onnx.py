"""Any model on ONNX Runtime."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it would otherwise report usage to its maker, from the import on

import numpy as np
import onnxruntime

from yolov3.cores import usable_cores
from yolov3.formats.onnx import to_onnx
from yolov3.model import Model


class OnnxBackend:
    description = "ONNX Runtime, fp32"
    streams = 2  # one picture is decoded while another is in the network

    def __init__(self, model: Model, threads: int | None) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or usable_cores()
        self._session = onnxruntime.InferenceSession(
            to_onnx(model).SerializeToString(), options, ["CPUExecutionProvider"]
        )

    def forward(self, batch: np.ndarray, sharing: int = 1) -> list[np.ndarray]:
        images = np.divide(batch.transpose(0, 3, 1, 2), 255, dtype=np.float32, order="C")
        return [head.transpose(0, 2, 3, 1) for head in self._session.run(None, {"images": images})]

"""Any model on PyTorch."""

import threading

import numpy as np
import torch

from yolov3.choices import Precision
from yolov3.model import Model
from yolov3.network import DTYPES, Network, find_device


class TorchBackend:
    streams = 2  # one picture is decoded while another is in the network

    def __init__(self, model: Model, precision: Precision, device: str, threads: int | None) -> None:
        self._device, self._lock = find_device(device), threading.Lock()
        if precision == "auto":
            precision = "fp32" if self._device.type == "cpu" else "fp16"
        if threads:
            torch.set_num_threads(threads)
        self._dtype, self.description = DTYPES[precision], f"PyTorch, {precision}, {self._device}"
        folded = model.folded()
        self._network = Network(folded.graph, folded.weights).eval()
        self._network.to(self._device, self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, batch: np.ndarray, sharing: int = 1) -> list[np.ndarray]:
        with self._lock, torch.inference_mode():
            images = (torch.tensor(batch, device=self._device).permute(0, 3, 1, 2) / 255).to(self._dtype)
            return [head.permute(0, 2, 3, 1).float().cpu().numpy() for head in self._network(images)]

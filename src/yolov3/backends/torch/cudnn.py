"""The plain module on a CUDA GPU. cuDNN plans every convolution anew for each shape, so this gives it only six."""

import math
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from yolov3.backends.torch.cuda_graphs import GraphCache
from yolov3.backends.torch.devices import Device
from yolov3.backends.torch.gpu import GpuBackend
from yolov3.backends.torch.plain import plain_network, run_plain
from yolov3.model.model import Model
from yolov3.model.network import DTYPES
from yolov3.ops.resizing import Placement, Resizer
from yolov3.ops.size import Size

PASS_SIZE = 8  # its speed is within a fifth of a batch of 64's, and little is lost to padding
MOST_LONE_IMAGES = 2  # so many take less time one by one than in a padded batch
MAX_PASS_PIXELS = PASS_SIZE * 1024**2  # larger images fill a GPU by themselves


class CudnnBackend(GpuBackend):
    def __init__(self, model: Model, precision: str, device: Device, threads: int | None) -> None:
        super().__init__(model, device, threads)
        self.description = f"PyTorch, {precision}, {device.place}"
        self.resizer = FewCanvases(**{x.name: getattr(self.resizer, x.name) for x in fields(Resizer)})
        self.network = device.call(partial(plain_network, model, device.place, DTYPES[precision]))
        self._heads = GraphCache(partial(run_plain, self.network, DTYPES[precision]), device)

    def load_weights(self, model: Model) -> None:
        self.device.call(partial(self.network.load_weights, model.folded().weights))

    def forward(self, batch: np.ndarray, threads: int | None = None) -> list[np.ndarray]:
        return self.in_passes(self._heads, batch)

    def pass_size(self, images: np.ndarray) -> int:
        count, height, width, _ = images.shape
        return 1 if count <= MOST_LONE_IMAGES or PASS_SIZE * height * width > MAX_PASS_PIXELS else PASS_SIZE


@dataclass(frozen=True)
class FewCanvases(Resizer):
    """Pads further than `rect` does: to the whole input, or to three quarters of its height or of its width."""

    def fit(self, image: Size) -> Placement:
        placement = super().fit(image)
        width, height = self.size
        canvases = [Size(width, self._three_quarters(height)), Size(self._three_quarters(width), height), self.size]
        needed = placement.canvas
        fitting = (canvas for canvas in canvases if canvas.width >= needed.width and canvas.height >= needed.height)
        return placement._replace(canvas=next(fitting, needed))

    def _three_quarters(self, side: int) -> int:
        return self._padded(math.ceil(side * 3 / 4))

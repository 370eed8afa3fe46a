"""The fused kernels as a back end."""

import math
from functools import lru_cache, partial

import numpy as np
from torch import Tensor

from yolov3.backends.torch.cuda_graphs import GraphCache
from yolov3.backends.torch.devices import Device
from yolov3.backends.torch.fused.check import check_network, check_selection
from yolov3.backends.torch.fused.convolution import has_kernel
from yolov3.backends.torch.fused.network import FusedNetwork
from yolov3.backends.torch.fused.selection import (
    BYTES_PER_SCORE,
    MAX_CLASSES,
    DeviceSelector,
    pack_rule,
    read_selections,
)
from yolov3.backends.torch.gpu import GpuBackend
from yolov3.model.graph import Graph
from yolov3.model.model import Model
from yolov3.ops.candidates import Selection, Thresholds
from yolov3.ops.size import Size

MAX_PASS = 64  # images
PASS_MEMORY_SHARE = 1 / 32  # of the card's


def has_kernels(graph: Graph) -> bool:
    are_usual = all(has_kernel(layer, channels) for _, layer, channels in graph.convolutions())
    return are_usual and graph.classes <= MAX_CLASSES


class FusedBackend(GpuBackend):
    """It keeps the model's own canvases, since a new shape compiles and plans nothing."""

    def __init__(self, model: Model, device: Device, threads: int | None) -> None:
        super().__init__(model, device, threads)
        self.description = f"PyTorch with fused kernels, fp16, {device.place}"
        self.network = device.call(partial(FusedNetwork, model, device))
        self.selector = device.call(partial(DeviceSelector, self.head_layouts, device.place))
        # None of these refers to the back end, so that its memory on the device is freed as soon as it is dropped.
        self._heads = GraphCache(self.network, device)
        self._boxes = GraphCache(partial(_find_boxes, self.network, self.selector, False), device)
        self._agnostic_boxes = GraphCache(partial(_find_boxes, self.network, self.selector, True), device)
        self._rule = lru_cache(maxsize=64)(partial(_upload_rule, device, model.graph.classes))
        self._largest_pass = lru_cache(maxsize=256)(partial(_largest_pass, self.network, model.graph, device))

    def check(self, model: Model) -> None:
        """Raises whatever keeps a kernel from being built or launched, or a `Mismatch`."""
        check_network(model, self.network, self.device)
        if self.head_layouts:
            check_selection(self.head_layouts, self.selector, self.device)

    def load_weights(self, model: Model) -> None:
        self.device.call(partial(self.network.load_weights, model))

    def forward(self, batch: np.ndarray, threads: int | None = None) -> list[np.ndarray]:
        return self.in_passes(self._heads, batch)

    def detect(self, batch: np.ndarray, thresholds: Thresholds, threads: int | None = None) -> list[Selection]:
        """The CPU does an image with more boxes than the device has room for, so that no limit but max_det holds."""
        graphs = self._agnostic_boxes if thresholds.agnostic else self._boxes
        (kept,) = self.in_passes(graphs, batch, self._rule(thresholds))
        selections = []
        for index, selection in enumerate(read_selections(kept, thresholds.max_det)):
            selections.append(selection or super().detect(batch[index : index + 1], thresholds)[0])
        return selections

    def pass_size(self, images: np.ndarray) -> int:
        """A power of two, so that a few CUDA graphs serve every batch."""
        count, height, width, _ = images.shape
        return min(2 ** math.ceil(math.log2(max(count, 1))), self._largest_pass(Size(width, height)))


def _find_boxes(
    network: FusedNetwork, selector: DeviceSelector, agnostic: bool, pixels: Tensor, rule: Tensor
) -> list[Tensor]:
    return [selector(network(pixels), rule, agnostic)]


def _upload_rule(device: Device, classes: int, thresholds: Thresholds) -> Tensor:
    return device.upload(pack_rule(thresholds, classes))


def _largest_pass(network: FusedNetwork, graph: Graph, device: Device, size: Size) -> int:
    """A map's pixel takes 32 bytes or more, so this also keeps the kernels' row numbers within 32 bits."""
    memory = network.peak_memory(size) + BYTES_PER_SCORE * graph.boxes(size) * graph.classes + 3 * math.prod(size)
    images = PASS_MEMORY_SHARE * device.card.memory / memory
    return min(2 ** math.floor(math.log2(max(images, 1))), MAX_PASS)

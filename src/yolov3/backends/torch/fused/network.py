"""The fused graph on the device. Convolutions run on our kernels, and the other layers as in the plain module."""

import torch
from torch import Tensor
from torch.nn import functional

from yolov3.backends.torch.devices import Device
from yolov3.backends.torch.fused.convolution import Convolution, aligned
from yolov3.backends.torch.plain import empty_network, to_input
from yolov3.model.fusion import Node, fuse
from yolov3.model.graph import IMAGE
from yolov3.model.layers import Conv
from yolov3.model.model import Model
from yolov3.model.network import ACTIVATIONS
from yolov3.ops.size import Size


class FusedNetwork:
    def __init__(self, model: Model, device: Device) -> None:
        self._graph = model.graph
        self._nodes, self._outputs = fuse(model.graph)
        self._channels = model.graph.channels()
        self._plain = empty_network(model)
        for weights in self._plain.sums.values():
            weights.to_empty(device=device.place)
        self._last_reader = {source: node for node in self._nodes for source in _inputs(node)}
        self.convolutions: dict[int, Convolution] = {}
        for node in self._nodes:
            if isinstance(node.layer, Conv):
                (source,) = node.sources
                adds = node.residual is not None
                channels = self._channels[source]
                self.convolutions[node.index] = Convolution(node.layer, channels, source == IMAGE, adds, device)
        self.load_weights(model)

    def load_weights(self, model: Model) -> None:
        for index, convolution in self.convolutions.items():
            convolution.load(model.weights[index])
        self._plain.load_weights({index: model.weights[index] for index in self._plain.sums})

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """uint8 [N, H, W, 3] to each output, float16 [N, rows, columns, channels]. Those are views of padded maps."""
        maps = {IMAGE: pixels}
        for node in self._nodes:
            maps[node.index] = self._run(node, maps)
            for source in _inputs(node):
                if self._last_reader[source] is node and source not in self._outputs:
                    del maps[source]
        return [self._read(maps, index)[..., : self._channels[index]] for index in self._outputs]

    def peak_memory(self, size: Size) -> int:
        """The most bytes that one image's maps take at any moment."""
        shapes = self._graph.shapes(size)
        alive: dict[int, int] = {}
        peak = 0
        for node in self._nodes:
            height, width, channels = shapes[node.index]
            alive[node.index] = 2 * height * width * aligned(channels)
            peak = max(peak, sum(alive.values()))
            for source in _inputs(node) - {IMAGE, *self._outputs}:
                if self._last_reader[source] is node:
                    del alive[source]
        return peak

    def _run(self, node: Node, maps: dict[int, Tensor]) -> Tensor:
        if node.index not in self.convolutions:
            inputs = [from_map(self._read(maps, source), self._channels[source]) for source in node.sources]
            return to_map(self._plain.run_layer(node.index, inputs))
        convolution = self.convolutions[node.index]
        x = maps[IMAGE] if convolution.is_stem else self._read(maps, node.sources[0])
        if node.residual is None:
            return convolution(x)
        residual = self._read(maps, node.residual)
        if residual.shape[3] != aligned(convolution.layer.filters):
            residual = to_map(from_map(residual, convolution.layer.filters))
        output = convolution(x, residual)
        return output if node.final_activation == "linear" else ACTIVATIONS[node.final_activation]()(output)

    @staticmethod
    def _read(maps: dict[int, Tensor], index: int) -> Tensor:
        return to_map(to_input(maps[index], torch.half)) if index == IMAGE else maps[index]


def to_map(x: Tensor) -> Tensor:
    """The plain module's [N, C, H, W] to the kernels' layout."""
    channels = x.shape[1]
    x = x.permute(0, 2, 3, 1)
    return (x if channels == aligned(channels) else functional.pad(x, (0, aligned(channels) - channels))).contiguous()


def from_map(x: Tensor, channels: int) -> Tensor:
    return x[..., :channels].permute(0, 3, 1, 2)


def _inputs(node: Node) -> set[int]:
    return set(node.sources) if node.residual is None else {*node.sources, node.residual}

"""A `Network` that learns on the engine's kernels. What they lack stays with PyTorch, layer by layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolov3.backends.native.kernels.batch_norm import PIECEWISE_LINEAR
from yolov3.backends.native.kernels.direct import Window
from yolov3.backends.native.target import Target, host_target
from yolov3.backends.native.training.batch_norm import Norm
from yolov3.backends.native.training.convolution import Layer
from yolov3.backends.native.training.passes import BatchSize, Executor, Pass, loaded_openmp
from yolov3.model.graph import Graph
from yolov3.model.layers import Conv, MaxPool
from yolov3.model.model import ConvWeights
from yolov3.model.network import ConvBlock, Network
from yolov3.ops.size import Size
from yolov3.training.native_layers import ConvolutionPasses, Convolve, Normalise, NormPasses

HALVING_POOL = MaxPool(2, 2, padding=1)


@dataclass
class NativeBlock:
    """Runs a `ConvBlock`, and the halving pool after it if `has_pool`."""

    layer: Conv
    has_pool: bool
    convolution: ConvolutionPasses | None
    norms: dict[tuple[int, bool], NormPasses]  # by the side of the pool, and whether the norm is learning

    def passes(self) -> list[Pass]:
        groups = [self.convolution or (), *self.norms.values()]
        return [work for group in groups for work in group if isinstance(work, Pass)]

    def __call__(self, block: ConvBlock, x: Tensor, executor: Executor) -> Tensor:
        x = self._convolve(block.conv, x, executor)
        norm = block.norm
        images, _, height, width = x.shape
        if norm is None or not self.norms or images * height * width == 1:
            return self._pool(block.activation(norm(x) if norm else x))
        is_even = height % 2 == width % 2 == 0
        passes = (is_even and self.norms.get((2, norm.training))) or self.norms[1, norm.training]
        x = Normalise.apply(x, norm.weight, norm.bias, norm, passes, executor)
        if passes.norm.activation != self.layer.activation:
            x = block.activation(x)
        return self._pool(x) if passes.norm.pool == 1 else x

    def _convolve(self, conv: nn.Conv2d, x: Tensor, executor: Executor) -> Tensor:
        if self.convolution is None or (x.requires_grad and self.convolution.inputs is None):
            return conv(x)
        x = Convolve.apply(x, conv.weight, self.convolution, executor)
        return x if conv.bias is None else x.add_(conv.bias[:, None, None])

    def _pool(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x, 2, ceil_mode=True) if self.has_pool else x


class NativeNetwork(Network):
    """It has the same parameters and state. `size` and `batch` only guide the choice of methods.

    Its kernels take float32 on the CPU, and anything else goes to PyTorch.
    """

    def __init__(
        self, graph: Graph, weights: Mapping[int, ConvWeights], size: Size, batch: int, target: Target | None = None
    ) -> None:
        super().__init__(graph, weights)
        self._usual_size = size
        self._usual_batch = batch
        self._target = target or host_target()
        self._compiled: dict[int, tuple[dict[int, NativeBlock], Executor]] = {}  # by the first layer
        self._in_use: dict[int, NativeBlock] = {}

    def forward(self, x: Tensor, first: int = 0) -> list[Tensor]:
        self._in_use = {}
        if x.is_cpu and x.numel() and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
            self.compile_kernels(first)
            self._in_use, self._executor = self._compiled[first]
        return super().forward(x, first)

    def compile_kernels(self, first: int = 0) -> None:
        """For the layers from `first` on. Otherwise the first call does it."""
        if first not in self._compiled:
            self._compiled[first] = self._compile(first)

    def run_layer(self, index: int, inputs: list[Tensor]) -> Tensor:
        if native := self._in_use.get(index):
            return native(self.blocks[index], inputs[0], self._executor)
        if (before := self._in_use.get(index - 1)) and before.has_pool:
            return inputs[0]
        return super().run_layer(index, inputs)

    def _compile(self, first: int) -> tuple[dict[int, NativeBlock], Executor]:
        graph = self.graph
        shapes = graph.shapes(self._usual_size)
        convolution_passes = cache(ConvolutionPasses.of)  # equal layers share their plans
        norm_passes = cache(NormPasses.of)
        blocks = {}
        for index, conv, channels in graph.convolutions():
            if index < first:
                continue
            convolution = None
            if conv.dilation == 1 and (conv.groups == 1 or conv.groups == conv.filters == channels):
                size = BatchSize(self._usual_batch, *shapes[index - 1][:2])
                layer = Layer(self._target, channels, conv.filters, Window(conv.size, conv.stride, conv.padding), size)
                convolution = convolution_passes(layer, is_depthwise=conv.groups > 1, is_first=index == first)
            has_pool = self.last_reader.get(index) == index + 1 and graph.layers[index + 1] == HALVING_POOL
            norms = {(x.pool, x.uses_batch): norm_passes(x) for x in self._norms(self.blocks[index], conv, has_pool)}
            blocks[index] = NativeBlock(conv, has_pool, convolution, norms)
        passes = {work for block in blocks.values() for work in block.passes()}
        return blocks, Executor(self._target, passes, loaded_openmp(), torch.get_num_threads())

    def _norms(self, block: ConvBlock, conv: Conv, has_pool: bool) -> list[Norm]:
        """Every form of the block's norm that a step may need."""
        module = block.norm
        if type(module) is not nn.BatchNorm2d or module.momentum is None:  # such as one that spans processes
            return []
        activation = conv.activation if conv.activation in PIECEWISE_LINEAR else "linear"
        pools = (1, 2) if has_pool and activation == conv.activation else (1,)
        return [
            Norm(self._target, conv.filters, activation, pool, module.eps, module.momentum, uses_batch)
            for pool in pools
            for uses_batch in (True, False)
        ]

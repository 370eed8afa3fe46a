"""The graph as a plain PyTorch module: the one that we train, and the reference for every other back end."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolov3.errors import Yolov3Error, summary
from yolov3.model.graph import Graph
from yolov3.model.layers import (
    LEAKY_SLOPE,
    AvgPool,
    Conv,
    MaxPool,
    Multiply,
    Reorg,
    Route,
    Shortcut,
    Softmax,
    Sum,
    Upsample,
)
from yolov3.model.model import BATCH_NORM_EPSILON, ConvWeights

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "linear": nn.Identity,
    "leaky": lambda: nn.LeakyReLU(LEAKY_SLOPE, inplace=True),
    "relu": lambda: nn.ReLU(inplace=True),
    "relu6": lambda: nn.ReLU6(inplace=True),
    "logistic": nn.Sigmoid,
    "tanh": nn.Tanh,
    "swish": nn.SiLU,
    "mish": nn.Mish,
    "hard_sigmoid": nn.Hardsigmoid,
    "hard_swish": nn.Hardswish,
    "hard_mish": lambda: HardMish(),
}


def find_device(name: str) -> torch.device:
    """ "cpu", "cuda", "cuda:1", "mps", or a GPU's number alone."""
    try:
        return torch.empty(0, device=f"cuda:{name}" if name.isdigit() else name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # which one depends on how PyTorch was built
        raise Yolov3Error(f"cannot use device {name}: {summary(error)}") from None


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


class HardMish(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * (x / 2 + 1).clamp(0, 1)


class SumWeights(nn.Module):
    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(shape))

    def tensors(self) -> dict[str, Tensor]:
        return {"kernel": self.weight}


class ConvBlock(nn.Module):
    def __init__(self, layer: Conv, channels: int) -> None:
        super().__init__()
        geometry = layer.size, layer.stride, layer.padding, layer.dilation, layer.groups
        self.conv = nn.Conv2d(channels, layer.filters, *geometry, bias=not layer.batch_norm)
        self.norm = nn.BatchNorm2d(layer.filters, BATCH_NORM_EPSILON) if layer.batch_norm else None
        self.activation = ACTIVATIONS[layer.activation]()

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        return self.activation(self.norm(x) if self.norm else x)

    def tensors(self) -> dict[str, Tensor]:
        """The block's state, under the names that `ConvWeights` uses."""
        state: dict[str, Tensor | None] = {"kernel": self.conv.weight, "bias": (self.norm or self.conv).bias}
        if self.norm:
            state |= {"gamma": self.norm.weight, "mean": self.norm.running_mean, "variance": self.norm.running_var}
        return {name: tensor for name, tensor in state.items() if tensor is not None}


class Network(nn.Module):
    """RGB in 0..1, [N, 3, H, W], to each head's raw output, [N, anchors × (5 + classes), rows, columns]."""

    def __init__(self, graph: Graph, weights: Mapping[int, ConvWeights] | None = None) -> None:
        super().__init__()
        self.graph = graph
        self.outputs = graph.outputs
        self.blocks = {index: ConvBlock(conv, channels) for index, conv, channels in graph.convolutions()}
        self.sums = {index: SumWeights(shape) for index, shape in graph.weighted_sums.items()}
        self.weighted: dict[int, ConvBlock | SumWeights] = {**self.blocks, **self.sums}
        for index, block in self.weighted.items():
            self.add_module(str(index), block)
        self.last_reader = {source: index for index in range(len(graph.layers)) for source in graph.sources(index)}
        self.load_weights(weights or {})

    def forward(self, x: Tensor, first: int = 0) -> list[Tensor]:
        """With `first`, `x` is the input of that layer, and those before it are skipped."""
        maps = {first - 1: x}
        for index in range(first, len(self.graph.layers)):
            maps[index] = self.run_layer(index, [maps[source] for source in self.graph.sources(index)])
            for source in set(self.graph.sources(index)):
                if self.last_reader[source] == index and source not in self.outputs:
                    del maps[source]
        return [maps[index] for index in self.outputs]

    def run_layer(self, index: int, inputs: list[Tensor]) -> Tensor:
        x = inputs[0]
        match layer := self.graph.layers[index]:
            case Conv():
                return self.blocks[index](x)
            case Shortcut() | Sum():
                terms = [_with_channels(term, x.shape[1]) for term in inputs]
                if isinstance(layer, Sum) and index in self.sums:
                    gains = layer.gains(self.sums[index].weight).to(x.dtype)
                    terms = [gain[:, None, None] * term for gain, term in zip(gains, terms)]
                return ACTIVATIONS[layer.activation]()(sum(terms[1:], terms[0]))
            case Multiply():
                return ACTIVATIONS[layer.activation]()(x * inputs[1])
            case Route():
                parts = [source[:, layer.part(source.shape[1])] for source in inputs]
                return torch.cat(parts, 1) if len(parts) > 1 else parts[0]
            case Upsample():
                return functional.interpolate(x, scale_factor=layer.stride)
            case Reorg():
                count, channels, height, width = x.shape
                stride = layer.stride
                rows, columns = (height, width) if layer.scrambled else (height // stride, width // stride)
                depth = channels // stride**2 if layer.scrambled else channels
                blocks = x.reshape(count, depth, rows, stride, columns, stride).permute(0, 3, 5, 1, 2, 4)
                return blocks.reshape(count, channels * stride**2, height // stride, width // stride)
            case MaxPool():
                if layer.size == layer.stride == 2 and layer.padding == 1 and not layer.pads_with_zeros:
                    return functional.max_pool2d(x, 2, ceil_mode=True)  # the usual pool, without a padded copy
                fill = 0 if layer.pads_with_zeros else -torch.inf
                padded = functional.pad(x, (layer.before, layer.after) * 2, value=fill)
                return functional.max_pool2d(padded, layer.size, layer.stride)
            case AvgPool():
                return x.mean((2, 3), keepdim=True)
            case Softmax():
                return x.softmax(1)
        return x

    @torch.no_grad()
    def load_weights(self, weights: Mapping[int, ConvWeights]) -> None:
        for index, layer in weights.items():
            for name, tensor in self.weighted[index].tensors().items():
                tensor.copy_(torch.tensor(getattr(layer, name)))

    def weights(self) -> dict[int, ConvWeights]:
        return {
            index: ConvWeights(**{name: t.detach().float().cpu().numpy().copy() for name, t in block.tensors().items()})
            for index, block in self.weighted.items()
        }


def _with_channels(x: Tensor, channels: int) -> Tensor:
    """Filled up with zeros, or cut short by negative padding."""
    missing = channels - x.shape[1]
    return functional.pad(x, (0, 0, 0, 0, 0, missing)) if missing else x

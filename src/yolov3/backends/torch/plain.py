"""The plain module, set up for detecting."""

from typing import Any

import torch
from torch import Tensor, nn

from yolov3.model.model import Model
from yolov3.model.network import ConvBlock, Network


def empty_network(model: Model) -> Network:
    """With batch norm folded, and no memory for its weights yet. It draws none of the process's random numbers."""
    with torch.device("meta"):
        return Network(model.folded().graph).eval().requires_grad_(False)


def allocate(block: ConvBlock, place: torch.device, dtype: torch.dtype) -> None:
    """Give one convolution of an empty network its memory, channels last."""
    conv = block.conv
    if 1 < conv.groups == conv.in_channels:
        geometry: tuple[Any, ...] = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups
        conv = block.conv = DepthwiseConv(conv.in_channels, conv.out_channels, *geometry, device="meta")  # type: ignore[misc]
    kernel = torch.empty(conv.weight.shape, device=place, dtype=dtype, memory_format=torch.channels_last)
    conv.weight = nn.Parameter(kernel, requires_grad=False)
    conv.bias = nn.Parameter(kernel.new_empty(conv.out_channels), requires_grad=False)


def plain_network(model: Model, place: torch.device, dtype: torch.dtype) -> Network:
    network = empty_network(model)
    for block in network.blocks.values():
        allocate(block, place, dtype)
    for weights in network.sums.values():
        weights.to_empty(device=place)
    network.load_weights(model.folded().weights)
    return network


def to_input(pixels: Tensor, dtype: torch.dtype) -> Tensor:
    """uint8 [N, H, W, 3] to what the module takes."""
    return (pixels.permute(0, 3, 1, 2) / 255).to(dtype)


def run_plain(network: Network, dtype: torch.dtype, pixels: Tensor) -> list[Tensor]:
    """Its outputs are [N, rows, columns, channels]."""
    return [head.permute(0, 2, 3, 1) for head in network(to_input(pixels, dtype))]


class DepthwiseConv(nn.Conv2d):
    """On PyTorch's own kernel. Since 9.10, cuDNN compiles one for each new shape, which takes seconds for a network."""

    def forward(self, x: Tensor) -> Tensor:
        # Only this form of the call can turn cuDNN off without doing so for every thread.
        output = torch._convolution(
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,  # type: ignore[arg-type]
            self.dilation,
            transposed=False,
            output_padding=(0, 0),
            groups=self.groups,
            benchmark=False,
            deterministic=False,
            cudnn_enabled=False,
            allow_tf32=False,
        )
        return output.contiguous(memory_format=torch.channels_last)

"""One convolution on the device: its packed weights, its kernel and its tiles."""

import math

import numpy as np
import torch
from torch import Tensor

from yolov3.backends.torch.devices import Device
from yolov3.backends.torch.fused import conv_kernels
from yolov3.backends.torch.fused.tiles import DEPTHWISE, STEM, Tile, choose_tile, gemm_tiles
from yolov3.model.layers import LEAKY_SLOPE, Conv
from yolov3.model.model import ConvWeights

ALIGNMENT = 16  # channels; the least depth of a product on tensor cores
MAX_DEPTHWISE_SIZE = 7  # its kernel is unrolled
# Each of these activations is min(max(x, slope * x), ceiling).
RAMPS = {"linear": (1.0, math.inf), "leaky": (LEAKY_SLOPE, math.inf), "relu": (0.0, math.inf), "relu6": (0.0, 6.0)}


def aligned(channels: int) -> int:
    return math.ceil(channels / ALIGNMENT) * ALIGNMENT


def has_kernel(layer: Conv, channels: int) -> bool:
    return layer.groups == 1 or (layer.groups == channels == layer.filters and layer.size <= MAX_DEPTHWISE_SIZE)


class Convolution:
    """The weights for the padding among its channels are zero, so a map may hold any finite values there."""

    def __init__(self, layer: Conv, channels: int, reads_image: bool, adds: bool, device: Device) -> None:
        self.layer = layer
        self.channels = channels
        self.adds = adds
        self.is_stem = reads_image and layer.groups == 1 and layer.size**2 * channels <= STEM.depth
        self._card = device.card
        filters = aligned(layer.filters)
        size = layer.size
        if layer.groups > 1:
            self._kernel = conv_kernels.depthwise
            self.tiles = [DEPTHWISE]
            by_tap = torch.zeros((1, size, size, filters), dtype=torch.half, device=device.place)
            self._weights = by_tap.permute(3, 1, 2, 0)
        else:
            depth = channels if self.is_stem else aligned(channels)
            self._kernel = conv_kernels.stem if self.is_stem else conv_kernels.implicit_gemm
            self.tiles = [STEM] if self.is_stem else gemm_tiles(depth, filters, size, adds, device.card)
            self._weights = torch.zeros((filters, size, size, depth), dtype=torch.half, device=device.place)
        self._bias = torch.zeros(filters, dtype=torch.float, device=device.place)

    def load(self, weights: ConvWeights) -> None:
        """In place, so that CUDA graphs stay valid. The device folds batch norm into the kernel, and packs it."""
        arrays = weights.kernel, *weights.affine()
        kernel, gain, bias = (torch.tensor(np.ascontiguousarray(x), device=self._bias.device) for x in arrays)
        filters, depth, _, _ = kernel.shape
        self._weights[:filters, :, :, :depth] = kernel.permute(0, 2, 3, 1) * gain[:, None, None, None]
        self._bias[:filters] = bias

    def __call__(self, x: Tensor, residual: Tensor | None = None, *, tile: Tile | None = None) -> Tensor:
        layer = self.layer
        count, height, width, channels = x.shape
        spare = 2 * layer.padding - layer.dilation * (layer.size - 1) - 1
        out_height = (height + spare) // layer.stride + 1
        out_width = (width + spare) // layer.stride + 1
        pixels = count * out_height * out_width
        filters = self._bias.shape[0]
        out = torch.empty((count, out_height, out_width, filters), dtype=torch.half, device=x.device)
        tile = tile or choose_tile(self.tiles, pixels, filters, self._card)
        self._kernel[(tile.programs(pixels, filters),)](
            *(x, self._weights, self._bias, out if residual is None else residual, out),
            *(pixels, height, width, out_height, out_width, layer.stride, channels, filters),
            *RAMPS.get(layer.activation, RAMPS["linear"]),
            SIZE=layer.size,
            PADDING=layer.padding,
            DILATION=layer.dilation,
            CURVE="ramp" if layer.activation in RAMPS else layer.activation,
            ADDS=residual is not None,
            ROWS=tile.rows,
            COLUMNS=tile.columns,
            DEPTH=tile.depth,
            num_warps=tile.warps,
            num_stages=tile.stages,
            enable_fp_fusion=True,
        )
        return out

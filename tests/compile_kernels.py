"""Compile the fused kernels for cards that this machine need not have, and check what Triton makes of them.

The back end's own code runs, with each launch replaced by its compilation, so these are the variants that it would use.
By default each large tile is compiled for each card, and the kernels that need little shared memory for the last card.
With --all, every variant of every network is compiled for each.
"""

import argparse
import os
from functools import partial
from types import SimpleNamespace
from typing import get_args

os.environ["TRITON_INTERPRET"] = "0"  # it is read when Triton is imported

import torch
import triton
from gpus import CARDS, FakeGpu
from support import ROOT, noise
from triton.backends.compiler import GPUTarget

from yolov3 import load_model
from yolov3.backends.torch.fused import conv_kernels, selection_kernels
from yolov3.backends.torch.fused.backend import FusedBackend
from yolov3.backends.torch.fused.convolution import RAMPS, Convolution, aligned
from yolov3.backends.torch.fused.selection import DeviceSelector, pack_rule
from yolov3.model.layers import Activation, Conv
from yolov3.ops.candidates import HeadLayout, Thresholds
from yolov3.ops.decoding import HeadKind

KERNELS = [
    *(conv_kernels.implicit_gemm, conv_kernels.stem, conv_kernels.depthwise),
    *(selection_kernels.decode, selection_kernels.filter_scores, selection_kernels.suppress),
]
# Each layer, its input channels, and whether it adds a residual. Between them they have every large tile.
LAYERS = [(Conv(256, 3, 1, 1), 256, True), (Conv(128, 3, 2, 1), 64, False)]
OTHER_LAYERS = [
    *((Conv(filters), channels, False) for channels in (16, 32, 64) for filters in (32, 64)),
    (Conv(32, 3, 1, 1, 32), 32, True),
    (Conv(16, 7, 1, 6, 16, dilation=2), 16, False),
    (Conv(16, 1, 1, 0), 3, False),
    (Conv(16, 3, 1, 2, dilation=2), 16, False),
    *((Conv(32, activation=curve), 16, False) for curve in get_args(Activation) if curve not in RAMPS),
]
NETWORKS = ["yolov3", "yolov3-spp", "yolov3-tiny", "yolov3-mobile", "darknet53", ROOT / "tests/stored/small.cfg"]


class Compiler:
    """Stands in for Triton's driver."""

    def __init__(self, name):
        self.device = FakeGpu(CARDS[name])
        self.variants = set()
        major, minor = self.device.card.capability
        target = GPUTarget("cuda", 10 * major + minor, 32)
        driver = SimpleNamespace(
            get_current_device=lambda: name, get_current_stream=lambda _: 0, get_current_target=lambda: target
        )
        triton.runtime.driver.set_active(driver)
        for kernel in KERNELS:
            kernel.run = partial(self._compile, kernel)

    def _compile(self, kernel, *arguments, grid, warmup, **options):
        compiled = triton.JITFunction.run(kernel, *arguments, grid=grid, warmup=True, **options)
        if compiled.hash in self.variants:
            return
        self.variants.add(compiled.hash)
        card = self.device.card
        shared = compiled.metadata.shared
        print(f"sm_{compiled.metadata.target.arch} {compiled.name} {[*options.values()]}: {shared:,} bytes", flush=True)
        assert shared <= card.shared_memory
        ptx = compiled.asm["ptx"]
        if kernel is conv_kernels.implicit_gemm:
            assert ("wgmma" if card.capability == (9, 0) else "mma.sync") in ptx, "it uses no tensor cores"
            assert "cp.async.cg" in ptx, "its loads are not asynchronous, 16 bytes at a time"

    def layer(self, layer, channels, adds, done_tiles=()):
        convolution = Convolution(layer, channels, channels == 3, adds, self.device)
        x = torch.zeros((1, 9, 9, channels), dtype=torch.uint8 if convolution.is_stem else torch.half)
        for tile in convolution.tiles:
            if tile not in done_tiles:
                convolution(x, x if adds else None, tile=tile)
        return convolution.tiles

    def selection(self, anchors, classes, kind="yolo"):
        layout = HeadLayout(((1, 1),) * anchors, 32, 1.0, classes, kind)
        selector = DeviceSelector([layout], self.device.place)
        head = torch.zeros((1, 2, 2, anchors * layout.channels_per_anchor), dtype=torch.half)
        for agnostic in (False, True):
            selector([head], torch.from_numpy(pack_rule(Thresholds(0.25, 0.45, 300), classes)), agnostic)

    def network(self, name):
        """No batch may need a variant that the check on first use has not compiled."""
        model = load_model(name, allow_untrained=True)
        backend = FusedBackend(model, self.device, 1)
        for convolution in backend.network.convolutions.values():
            channels = convolution.channels if convolution.is_stem else aligned(convolution.channels)
            self.layer(convolution.layer, channels, convolution.adds)
        if model.graph.heads:
            self.selection(len(backend.head_layouts[0].anchors), model.graph.classes)
        before = len(self.variants)
        for count, width, height in [(1, 32, 32), (1, 416, 416), (16, 512, 256), (3, 96, 1024)]:
            if model.graph.heads:
                backend.detect(noise(width, height, count), Thresholds(0.25, 0.45, 300))
        assert len(self.variants) == before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cards", nargs="*", default=list(CARDS), help=", ".join(CARDS))
    parser.add_argument("--all", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.cards:
        compiler = Compiler(name)
        done_tiles = []
        for layer in LAYERS:
            done_tiles += compiler.layer(*layer, done_tiles)
        if arguments.all or name == arguments.cards[-1]:
            compiler.layer(Conv(32, 3, 1, 1), 3, False)
            compiler.layer(Conv(32, 3, 1, 1, 32), 32, False)
            compiler.selection(3, 80)
        if arguments.all:
            for layer in OTHER_LAYERS:
                compiler.layer(*layer)
            compiler.selection(1, 1)
            compiler.selection(3, 4096)
            for kind in get_args(HeadKind):
                compiler.selection(3, 80, kind)
            for network in NETWORKS:
                compiler.network(network)


if __name__ == "__main__":
    main()

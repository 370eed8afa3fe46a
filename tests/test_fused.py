"""The fused GPU convolutions against the plain module. Without a GPU, Triton's interpreter runs them."""

import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
import torch
from gpus import CARDS, HAS_GPU, FakeGpu, best_device
from support import ROOT, error, noise, reference
from test_kernels import NETWORKS, seeded

pytest.importorskip("triton")

from yolov3 import load_model
from yolov3.backends.torch.fused import tiles
from yolov3.backends.torch.fused.backend import FusedBackend, has_kernels
from yolov3.backends.torch.fused.convolution import Convolution
from yolov3.backends.torch.fused.network import from_map, to_map
from yolov3.model.layers import Activation, Conv, Dropout, MaxPool, Route, Shortcut
from yolov3.model.network import Network

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, about masked lanes and NaN
H100 = CARDS["H100"]


def assert_layer_is_right(layer, channels, adds, shapes):
    """With each of its tiles, for each (count, height, width) of the input."""
    device = best_device()
    model = seeded(Conv(channels), layer)
    plain = Network(model.graph, model.weights).eval().double().requires_grad_(False).blocks[1]
    convolution = device.call(lambda: Convolution(layer, channels, False, adds, device))
    device.call(lambda: convolution.load(model.weights[1]))
    generator = torch.Generator().manual_seed(0)
    for count, height, width in shapes:
        inputs = [torch.randn((count, channels, height, width), generator=generator).half()]
        expected = plain(inputs[0].double())
        if adds:
            inputs.append(torch.randn(expected.shape, generator=generator).half())
            expected += inputs[1]
        maps = [device.upload(to_map(x).numpy()) for x in inputs]
        outputs = device.compute(lambda maps=maps: [convolution(*maps, tile=tile) for tile in convolution.tiles])
        for tile, found in zip(convolution.tiles, outputs):
            found = from_map(torch.from_numpy(found), layer.filters)
            assert (found - expected).abs().max() < 2e-3 * max(expected.abs().max(), 1), (tile, count, height, width)


@pytest.mark.parametrize(
    ("layer", "channels", "adds", "shapes"),
    [
        (Conv(256, 3, 1, 1), 256, True, [(1, 3, 2)]),
        (Conv(136, 3, 2, 1), 64, False, [(2, 21, 24)]),
        (Conv(70), 256, False, [(1, 1, 1), (1, 8, 8), (1, 5, 13), (3, 1, 43)]),
        (Conv(40, 3, 1, 1), 24, True, [(1, 127, 1), (2, 8, 8), (1, 3, 43)]),
        (Conv(17), 40, False, [(1, 1, 127), (1, 3, 43)]),
        (Conv(40, 3, 2, 1, groups=40), 40, False, [(1, 1, 1), (5, 2, 25)]),
        (Conv(16, 3, 1, 2, groups=16, dilation=2), 16, True, [(1, 7, 9)]),
    ],
    ids=str,
)
def test_every_tile_at_its_edges(layer, channels, adds, shapes):
    assert_layer_is_right(layer, channels, adds, shapes)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(24))
def test_random_layers(seed):
    rng = np.random.default_rng(seed)
    channels = int(rng.choice([1, 24, 48, 64, 128, 256]))
    size, stride, dilation = rng.integers(1, [4, 4, 3]).tolist()
    filters, groups = (channels, channels) if seed % 4 == 0 else (int(rng.choice([5, 33, 128, 255])), 1)
    layer = Conv(filters, size, stride, int(rng.integers(3)), groups, dilation, True, get_args(Activation)[seed % 11])
    assert_layer_is_right(layer, channels, seed % 3 == 0, rng.integers([1, 5, 5], [4, 16, 16], (2, 3)).tolist())


@pytest.mark.skipif(HAS_GPU, reason="it runs one program of the interpreter's")
def test_offsets_reach_beyond_32_bits(monkeypatch):
    """Only the last image is computed, so the maps' 4 GB are never touched."""
    from triton.runtime.interpreter import interpreter_builder

    model = seeded(Conv(64), Conv(64, 3, 1, 1))
    convolution = Convolution(model.graph.layers[1], 64, False, False, FakeGpu())
    convolution.load(model.weights[1])
    x = torch.empty((2**19 + 2, 8, 8, 64), dtype=torch.half)
    x[-1] = torch.randn(x.shape[1:], generator=torch.Generator().manual_seed(0))
    expected = convolution(x[-1:].clone())
    set_program = interpreter_builder.set_grid_idx
    monkeypatch.setattr(tiles.Tile, "programs", lambda *_: 1)
    monkeypatch.setattr(interpreter_builder, "set_grid_dim", lambda *_: None)
    monkeypatch.setattr(interpreter_builder, "grid_dim", (len(x), 1, 1))
    monkeypatch.setattr(interpreter_builder, "set_grid_idx", lambda *_: set_program(len(x) - 1, 0, 0))
    assert torch.equal(convolution(x, tile=tiles.SMALL)[-1:], expected)


WHOLE_NETWORKS = {name: layers for name, layers in NETWORKS.items() if name != "groups"} | {
    "wide stem": [Conv(40, 3, 2, 2, dilation=2), Conv(3), Shortcut(0, "relu")],
    "image read twice": [Dropout(), MaxPool(2, 1, 1), Conv(3, 3, 1, 1), Shortcut(0), Route((0, 3))],
}


@pytest.mark.parametrize("layers", WHOLE_NETWORKS.values(), ids=WHOLE_NETWORKS)
def test_every_kind_of_layer(layers):
    model = seeded(*layers)
    batch = noise(11, 7, 2)
    assert has_kernels(model.graph)
    assert error(FusedBackend(model, best_device(), 1).forward(batch), reference(model, batch)) < 3e-3


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov3-mobile", "yolov3-spp"])
def test_our_architectures(name):
    model = load_model(name, allow_untrained=True)
    batch = noise(32, 32)
    assert error(FusedBackend(model, best_device(), 1).forward(batch), reference(model, batch, torch.float32)) < 1e-2


@pytest.mark.parametrize(
    ("channels", "filters", "size", "adds", "side", "best_of_one", "best_of_64"),
    [
        (32, 64, 3, True, 208, (128, 64, 32, 4, 4), (128, 64, 32, 4, 4)),
        (64, 32, 1, False, 208, (128, 32, 64, 4, 3), (128, 32, 64, 4, 3)),
        (256, 128, 1, False, 52, (64, 64, 64, 4, 6), (128, 64, 64, 4, 3)),
        (128, 256, 3, True, 52, (64, 64, 64, 4, 6), (128, 256, 64, 8, 3)),
        (256, 512, 3, False, 26, (64, 64, 128, 4, 5), (256, 128, 64, 8, 3)),
        (1024, 512, 1, False, 13, (64, 32, 128, 4, 6), (128, 64, 64, 4, 3)),
        (512, 1024, 3, True, 13, (64, 32, 128, 4, 6), (128, 256, 64, 8, 3)),
    ],
)
def test_the_rule_picks_the_tiles_that_were_fastest_on_an_h200(
    channels, filters, size, adds, side, best_of_one, best_of_64
):
    options = tiles.gemm_tiles(channels, filters, size, adds, H100)
    assert [tiles.choose_tile(options, count * side**2, filters, H100)[:5] for count in (1, 64)] == [
        best_of_one,
        best_of_64,
    ]


def test_passes_fit_the_card():
    model = load_model("yolov3-tiny", allow_untrained=True)
    large = FusedBackend(model, FakeGpu(H100), 1)
    small = FusedBackend(model, FakeGpu(H100._replace(memory=4 * 2**30)), 1)

    def batch(count, side):
        return np.broadcast_to(np.uint8(0), (count, side, side, 3))

    assert [large.pass_size(batch(count, 416)) for count in (0, 1, 3, 32, 33, 1000)] == [1, 1, 4, 32, 64, 64]
    assert (small.pass_size(batch(1000, 416)), large.pass_size(batch(1000, 8192))) == (8, 1)


@pytest.mark.skipif(HAS_GPU, reason="this machine's card compiles them in the other tests")
def test_the_kernels_compile_for_each_card_and_fit_its_shared_memory():
    done = subprocess.run([sys.executable, ROOT / "tests/compile_kernels.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert {line.split()[0] for line in done.stdout.splitlines()} == {"sm_80", "sm_86", "sm_89", "sm_90"}

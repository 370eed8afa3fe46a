"""The fused GPU kernels against the plain module and the plain NMS. Without a GPU, Triton's interpreter runs them."""

import subprocess
import sys
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from gpus import CARDS, HAS_GPU, FakeGpu, best_device, running_on
from support import BLUE, RED, ROOT, WHITE, box_of, error, noise, reference, square_finder, squares
from test_kernels import NETWORKS, seeded

pytest.importorskip("triton")

from yolov3 import Detector, Yolov3Error, load_model
from yolov3.backends.torch import choice
from yolov3.backends.torch.fused import check, conv_kernels, selection, selection_kernels, tiles
from yolov3.backends.torch.fused.backend import FusedBackend, has_kernels
from yolov3.backends.torch.fused.convolution import Convolution
from yolov3.backends.torch.fused.network import from_map, to_map
from yolov3.backends.torch.fused.selection import DeviceSelector, pack_rule, read_selections
from yolov3.model.graph import Activation, Conv, Dropout, MaxPool, Route, Shortcut, Upsample, Yolo
from yolov3.model.network import Network
from yolov3.ops.candidates import HeadLayout, Thresholds, decode_heads, select_boxes
from yolov3.ops.size import Size

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, about masked lanes and NaN
H100 = CARDS["H100"]
ANCHORS = ((6, 9), (14, 10), (20, 24))
LAYOUTS = [HeadLayout(((60, 40), (30, 90)), 32, 1.0, 5), HeadLayout(((20, 25), (12, 9), (30, 30)), 16, 1.2, 5)]


def small_detector():
    """It has each kind of kernel, two heads, and what lies between them in YOLOv3."""
    return seeded(
        *(Conv(8, 3, 2, 1), Conv(8, 3, 2, 1, groups=8, activation="relu6"), Conv(8), Shortcut(1), MaxPool(2, 2, 1)),
        *(Conv(14, batch_norm=False, activation="linear"), Yolo(ANCHORS, (1, 2), 2)),
        *(Route((4,)), Upsample(2), Route((8, 3))),
        *(Conv(7, batch_norm=False, activation="linear"), Yolo(ANCHORS, (0,), 2, 1.1)),
        size=(16, 16),
    )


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


def test_a_small_detector_through_replays_new_weights_and_new_thresholds():
    model = small_detector()
    backend = FusedBackend(model, best_device(), 1)
    for seed, count in enumerate([3, 4, 3]):
        batch = noise(16, 8, count, seed)
        thresholds = Thresholds(0.1 * seed, 0.3, 2 + seed)
        heads = backend.forward(batch)
        assert error(heads, reference(model, batch)) < 3e-3
        for found, *own in zip(backend.detect(batch, thresholds), *heads, strict=True):
            assert_same(found, select_boxes(*decode_heads(own, backend.head_layouts), thresholds))
        model.weights[5].bias[:] += 0.5
        model.weights[2].kernel[:] *= 1.5
        backend.load_weights(model)
    assert backend.detect(noise(16, 8, 0), thresholds) == []


def test_weights_that_are_not_numbers_give_no_boxes():
    model = small_detector()
    model.weights[0].bias[0] = np.nan
    (found,) = FusedBackend(model, best_device(), 1).detect(noise(8, 8), Thresholds(0, 0.45, 300))
    assert (len(found.boxes.xyxy), found.best_score) == (0, 0)


def test_a_crowd_beyond_the_devices_room_loses_nothing(monkeypatch):
    monkeypatch.setattr(selection, "ROOM", 4)
    model = pointwise_square_finder()
    backend = FusedBackend(model, best_device(), 1)
    detector = running_on(backend, Detector(square_finder(), device="cpu"))
    images = [squares(*((x, 0, RED) for x in range(count)), size=(128, 16)) for count in (3, 4, 5)]
    for max_det, expected in [(3, [3, 3, 3]), (4, [3, 4, 4]), (300, [3, 4, 5])]:
        results = backend.detect(np.stack(images), Thresholds(0.25, 0.45, max_det))
        assert [len(found.boxes.xyxy) for found in results] == expected
        assert [found.is_capped for found in results] == [count > max_det for count in (3, 4, 5)]
    found = detector(squares((6, 1, BLUE), (2, 3, WHITE)))
    assert sorted(found.xyxy.tolist()) == [box_of(2, 3), box_of(2, 3), box_of(6, 1)]


def pointwise_square_finder():
    """The same finder with a pool for its 16×16 convolution, which would take the interpreter long."""
    model = square_finder()
    graph = replace(model.graph, layers=(MaxPool(16, 16, 0), Conv(2, batch_norm=False), *model.graph.layers[1:]))
    weights = {index + 1: layer for index, layer in model.weights.items()}
    weights[1] = weights[1]._replace(kernel=weights[1].kernel.sum((2, 3), keepdims=True))
    return replace(model, graph=graph, weights=weights)


def random_heads(seed, rows, columns, layouts=LAYOUTS):
    rng = np.random.default_rng(seed)
    shapes = [(2, n * rows, n * columns, len(x.anchors) * x.channels_per_anchor) for n, x in enumerate(layouts, 1)]
    return [rng.normal(0, 1.5, shape).astype(np.float16) for shape in shapes]


def assert_same(ours, plain):
    assert ours.boxes.class_id.tolist() == plain.boxes.class_id.tolist()
    assert [x.dtype for x in ours.boxes] == [x.dtype for x in plain.boxes]
    np.testing.assert_allclose(ours.boxes.xyxy, plain.boxes.xyxy, rtol=1e-5, atol=1e-3)
    np.testing.assert_allclose(ours.boxes.confidence, plain.boxes.confidence, rtol=1e-5)
    assert ours.best_score == pytest.approx(plain.best_score, rel=1e-5)
    assert ours.is_capped == plain.is_capped


def assert_selects_as_plain(heads, thresholds, layouts=LAYOUTS):
    device = best_device()
    selector = device.call(lambda: DeviceSelector(layouts, device.place))
    maps = [device.upload(to_map(torch.from_numpy(x).permute(0, 3, 1, 2)).numpy())[..., : x.shape[3]] for x in heads]
    rule = device.upload(pack_rule(thresholds, layouts[0].classes))
    (kept,) = device.compute(lambda: [selector(maps, rule, thresholds.agnostic)])
    for found, *own in zip(read_selections(kept, thresholds.max_det), *heads, strict=True):
        assert_same(found, select_boxes(*decode_heads([x.astype(np.float32) for x in own], layouts), thresholds))


@pytest.mark.parametrize(
    ("grid", "thresholds"),
    [
        ((1, 1), Thresholds(0, 0.45, 10**12, (3,))),
        ((1, 2), Thresholds(0.5, 1, 300)),
        ((2, 3), Thresholds(0.001, 0, 300, (1, 4))),
        ((3, 2), Thresholds(1, 0.45, 300)),
        ((2, 2), Thresholds(0, 0.1, 12, (0, 1, 4), agnostic=True, class_conf=(0.9, 0.1, 0.5, 1, 0.3))),
        ((2, 2), Thresholds(1, 0.45, 300, (2,), agnostic=True)),
        ((2, 2), Thresholds(0.1, 0.05, 12, (2,), diou_beta=0.6)),
        ((7, 11), Thresholds(0.001, 0.01, 12, (0,))),  # more candidates than one block holds
    ],
    ids=str,
)
def test_selection(grid, thresholds):
    assert_selects_as_plain(random_heads(0, *grid), thresholds)


@pytest.mark.parametrize("classes", [1, 33])
def test_selection_with_other_numbers_of_classes(classes):
    layouts = [HeadLayout(((50, 50),), 8, 1.0, classes)]
    assert_selects_as_plain(random_heads(1, 2, 3, layouts), Thresholds(0.1, 0.45, 6), layouts)


@pytest.mark.parametrize("kind", ["new_coords", "region", "gaussian"])
def test_selection_from_other_kinds_of_head(kind):
    layouts = [HeadLayout(((50, 50), (20, 30)), 8, 2.0, 33, kind)]
    assert_selects_as_plain(random_heads(1, 2, 3, layouts), Thresholds(0.05, 0.45, 4), layouts)


@pytest.mark.parametrize("value", [0, 200])
def test_equal_scores_keep_their_order_and_sizes_stay_finite(value):
    assert_selects_as_plain([np.full_like(x, value) for x in random_heads(0, 1, 2)], Thresholds(0.1, 0.45, 8))


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(12))
def test_selection_in_crowds(seed):
    rng = np.random.default_rng(seed)
    conf = float(rng.choice([0.001, 0.25, 0.8]))
    thresholds = Thresholds(conf, float(rng.choice([0.1, 0.45, 1])), 300, None if seed % 2 else (0, 2))
    assert_selects_as_plain(random_heads(seed, *rng.integers(4, 14, 2)), thresholds)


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


class TestFirstUse:
    @staticmethod
    def chosen(model=None, precision="auto", device=None):
        return choice.gpu_backend(model or small_detector(), precision, device or best_device(), 1)

    @pytest.fixture
    def quick(self, monkeypatch):
        """Smaller checks, for the interpreter's sake."""
        monkeypatch.setattr(check, "LAYER_OUTPUT", Size(3, 2))
        monkeypatch.setattr(check, "BLOCK", 50)

    def test_sound_kernels_pass(self, caplog):
        caplog.set_level("WARNING")
        assert "fused" in self.chosen().description
        assert not caplog.messages

    def test_cudnn_takes_what_the_kernels_do_not(self, monkeypatch, caplog):
        backends = [
            self.chosen(seeded(*NETWORKS["groups"])),
            self.chosen(precision="bf16"),
            self.chosen(device=FakeGpu(H100._replace(capability=(7, 5)))),
        ]
        monkeypatch.setattr(choice, "find_spec", lambda _: None)
        assert all(backend.description.startswith("PyTorch, ") for backend in [*backends, self.chosen()])
        assert not caplog.messages

    @pytest.mark.parametrize(
        ("kernel", "output", "damage", "cause"),
        [
            (conv_kernels.stem, 4, lambda out: out[-1, -1, -1].zero_(), "layer 0"),
            (conv_kernels.depthwise, 4, lambda out: out.mul_(1.03), "layer 1"),
            (conv_kernels.implicit_gemm, 4, lambda out: out[..., -1].fill_(torch.nan), "layer 2"),
            (conv_kernels.implicit_gemm, 4, lambda out: 1 / 0, "division by zero"),
            (selection_kernels.decode, 2, lambda xyxy: xyxy.add_(0.5), "boxes differ"),
            (selection_kernels.filter_scores, 3, lambda counts: counts.div_(2, rounding_mode="floor"), "boxes differ"),
            (selection_kernels.suppress, 6, lambda kept: kept[:, 0, 1].mul_(0.99), "boxes differ"),
        ],
        ids=["one pixel", "scale", "padding", "launch", "decoding", "filter", "best score"],
    )
    def test_a_sabotaged_kernel_is_caught(self, quick, monkeypatch, caplog, kernel, output, damage, cause):
        run = kernel.run
        monkeypatch.setattr(kernel, "run", lambda *given, **more: (run(*given, **more), damage(given[output])))
        model = small_detector()
        backend = self.chosen(model)
        (message,) = caplog.messages
        assert "cuDNN runs the model in fp16" in message and cause in message
        assert error(backend.forward(noise(16, 8)), reference(model, noise(16, 8))) < 1e-2

    def test_nms_that_suppresses_nothing_is_caught(self, quick, monkeypatch, caplog):
        monkeypatch.setattr(check, "pack_rule", lambda given, classes: pack_rule(given._replace(iou=1), classes))
        assert "fused" not in self.chosen().description and "boxes differ" in caplog.text

    def test_a_tile_that_only_large_batches_use_is_checked_too(self, quick, monkeypatch, caplog):
        run = conv_kernels.implicit_gemm.run

        def without_residual_in_wide_tiles(*given, **more):
            run(*given, **more | {"ADDS": more["ADDS"] and more["COLUMNS"] < 256})

        monkeypatch.setattr(conv_kernels.implicit_gemm, "run", without_residual_in_wide_tiles)
        assert "fused" not in self.chosen(seeded(Conv(256), Conv(64), Conv(256, 3, 1, 1), Shortcut(0))).description
        assert "128x256" in caplog.text

    @pytest.mark.parametrize("scales", [(1e3, 1e3, 1e-3), (1, 1e6, 1e-6)], ids=["maps", "weights"])
    def test_a_model_that_overflows_float16_runs_in_float32(self, quick, caplog, scales):
        model = seeded(Conv(4), Conv(4), Conv(4))
        for index, scale in enumerate(scales):
            model.weights[index].kernel[:] *= scale
        backend = self.chosen(model)
        assert "in fp32" in caplog.text
        assert error(backend.forward(noise(4, 4)), reference(model, noise(4, 4))) < 1e-2

    def test_a_broken_triton_and_then_a_lost_device(self, monkeypatch, caplog):
        monkeypatch.setitem(sys.modules, "yolov3.backends.torch.fused.backend", None)
        assert "fused" not in self.chosen().description and "cannot be used" in caplog.text

        def fault(_):
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

        device = FakeGpu()
        monkeypatch.setattr(device, "call", fault)
        with pytest.raises(Yolov3Error, match="illegal memory access"):
            self.chosen(device=device)

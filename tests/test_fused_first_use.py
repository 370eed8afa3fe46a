"""The fused GPU kernels check themselves on first use, and give way to cuDNN if they fail."""

import sys

import pytest
import torch
from fused_support import small_detector
from gpus import CARDS, FakeGpu, best_device
from support import error, noise, reference
from test_kernels import NETWORKS, seeded

pytest.importorskip("triton")

from yolov3 import Yolov3Error
from yolov3.backends.torch import choice
from yolov3.backends.torch.fused import check, conv_kernels, selection_kernels
from yolov3.backends.torch.fused.selection import pack_rule
from yolov3.model.layers import Conv, Shortcut
from yolov3.ops.size import Size

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, about masked lanes and NaN
H100 = CARDS["H100"]


def chosen(model=None, precision="auto", device=None):
    return choice.gpu_backend(model or small_detector(), precision, device or best_device(), 1)


@pytest.fixture
def quick(monkeypatch):
    """Smaller checks, for the interpreter's sake."""
    monkeypatch.setattr(check, "LAYER_OUTPUT", Size(3, 2))
    monkeypatch.setattr(check, "BLOCK", 50)


def test_sound_kernels_pass(caplog):
    caplog.set_level("WARNING")
    assert "fused" in chosen().description
    assert not caplog.messages


def test_cudnn_takes_what_the_kernels_do_not(monkeypatch, caplog):
    backends = [
        chosen(seeded(*NETWORKS["groups"])),
        chosen(precision="bf16"),
        chosen(device=FakeGpu(H100._replace(capability=(7, 5)))),
    ]
    monkeypatch.setattr(choice, "find_spec", lambda _: None)
    assert all(backend.description.startswith("PyTorch, ") for backend in [*backends, chosen()])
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
def test_a_sabotaged_kernel_is_caught(quick, monkeypatch, caplog, kernel, output, damage, cause):
    run = kernel.run
    monkeypatch.setattr(kernel, "run", lambda *given, **more: (run(*given, **more), damage(given[output])))
    model = small_detector()
    backend = chosen(model)
    (message,) = caplog.messages
    assert "cuDNN runs the model in fp16" in message and cause in message
    assert error(backend.forward(noise(16, 8)), reference(model, noise(16, 8))) < 1e-2


def test_nms_that_suppresses_nothing_is_caught(quick, monkeypatch, caplog):
    monkeypatch.setattr(check, "pack_rule", lambda given, classes: pack_rule(given._replace(iou=1), classes))
    assert "fused" not in chosen().description and "boxes differ" in caplog.text


def test_a_tile_that_only_large_batches_use_is_checked_too(quick, monkeypatch, caplog):
    run = conv_kernels.implicit_gemm.run

    def without_residual_in_wide_tiles(*given, **more):
        run(*given, **more | {"ADDS": more["ADDS"] and more["COLUMNS"] < 256})

    monkeypatch.setattr(conv_kernels.implicit_gemm, "run", without_residual_in_wide_tiles)
    assert "fused" not in chosen(seeded(Conv(256), Conv(64), Conv(256, 3, 1, 1), Shortcut(0))).description
    assert "128x256" in caplog.text


@pytest.mark.parametrize("scales", [(1e3, 1e3, 1e-3), (1, 1e6, 1e-6)], ids=["maps", "weights"])
def test_a_model_that_overflows_float16_runs_in_float32(quick, caplog, scales):
    model = seeded(Conv(4), Conv(4), Conv(4))
    for index, scale in enumerate(scales):
        model.weights[index].kernel[:] *= scale
    backend = chosen(model)
    assert "in fp32" in caplog.text
    assert error(backend.forward(noise(4, 4)), reference(model, noise(4, 4))) < 1e-2


def test_a_broken_triton_and_then_a_lost_device(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "yolov3.backends.torch.fused.backend", None)
    assert "fused" not in chosen().description and "cannot be used" in caplog.text

    def fault(_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    device = FakeGpu()
    monkeypatch.setattr(device, "call", fault)
    with pytest.raises(Yolov3Error, match="illegal memory access"):
        chosen(device=device)

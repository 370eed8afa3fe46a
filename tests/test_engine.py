"""The engine on whole networks, and in the processes that people run it in."""

import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import REAL_MODELS, RED, calibrated, error, noise, photos, reference, save, squares, write
from test_kernels import NETWORKS, TARGETS, seeded

from yolov3 import Detector, Yolov3Error, load_model
from yolov3.backends.native import Engine
from yolov3.backends.native.lowering import Lowering
from yolov3.model.architectures import yolov3
from yolov3.ops.size import Size
from yolov3.utils.cores import usable_cores


@pytest.fixture(scope="module")
def tiny():
    return Detector(load_model("yolov3-tiny", allow_untrained=True), threads=2)


@pytest.mark.parametrize("target", ["avx2", "avx512-vnni"])
def test_real_backbone(data, target):
    model, batch = load_model(data / "models/yolov3.conv.37"), photos((416, 416))
    exact = reference(model, batch, torch.float32)
    assert error(Engine(model, target=TARGETS[target]).forward(batch), exact) < 2e-3
    assert error(Engine(model, "int8", target=TARGETS[target]).forward(batch), exact) < 6e-2


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_packed_weights_leave_room_under_900_mb(target):
    operations = Lowering(yolov3(), Size(416, 416), target, 16).operations
    assert 4 * sum(operation.weight_words for operation in operations) < 670e6


def test_whole_seeded_yolov3(data):
    """With batch norm at work, a random network amplifies rounding some thirty times, far more than a trained one."""
    batch, others = np.split(photos((416, 416), 6), [2])
    model = calibrated(load_model("yolov3", allow_untrained=True), others)
    # It is about 1e-2, and differs a little with the methods that are quickest on each processor.
    assert error(Engine(model).forward(batch), reference(model, batch, torch.float32)) < 1.3e-2


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models_on_many_threads(data, name):
    model, batch = load_model(data / "models" / f"{name}.weights"), photos((320, 224), 1)
    for threads in (1, 5, 24):
        assert error(Engine(model, threads=threads).forward(batch), reference(model, batch)) < 1e-3


@pytest.mark.parametrize("layers", NETWORKS.values(), ids=NETWORKS)
@pytest.mark.parametrize("backend", ["torch", "onnx"])
def test_other_back_ends(layers, backend):
    model, batch = seeded(*layers), noise(23, 11, 2)
    assert error(Detector(model, backend=backend).forward(batch), reference(model, batch)) < 1e-5


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_a_batch_equals_its_images(tiny, count):
    batch = noise(96, 64, count)
    heads = tiny.forward(batch)
    assert [head.shape for head in heads] == [(count, 2, 3, 255), (count, 4, 6, 255)]
    for index in range(count):
        assert all(np.array_equal(a[index], b[0]) for a, b in zip(heads, tiny.forward(batch[index : index + 1])))


def test_many_threads_call_at_once(tiny):
    batches = [noise(32 * (1 + seed % 3), 64, seed=seed) for seed in range(60)]
    expected = [tiny.forward(batch) for batch in batches]
    with ThreadPoolExecutor(8) as pool:
        assert all(error(*pair) == 0 for pair in zip(pool.map(tiny.forward, batches), expected))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork(tiny):
    expected = tiny.forward(noise(64, 64))
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: sys.exit(int(error(tiny.forward(noise(64, 64)), expected) != 0)))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_kernel_cache(tmp_path, model_file):
    image = save(squares((1, 1, RED)), tmp_path / "a.png")

    def compiles(cache, **more):
        command = [sys.executable, "-m", "yolov3", "detect", image, "--model", model_file, "--json"]
        done = subprocess.run(
            command, env=os.environ | {"YOLOV3_CACHE": str(cache)} | more, capture_output=True, text=True
        )
        assert json.loads(done.stdout)["detections"][0]["xyxy"] == [16, 16, 32, 32]
        return "Compiling" in done.stderr

    assert [compiles(tmp_path / "cache"), compiles(tmp_path / "cache")] == [True, False]
    for path in (tmp_path / "cache").rglob("*.kernel"):
        path.write_bytes(path.read_bytes()[:-40])
    assert compiles(tmp_path / "cache")
    assert compiles(image / "cannot be a folder", YOLOV3_ISA="portable")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_containers_quota(tmp_path, files, cores):
    for name, text in files.items():
        write(tmp_path / name, text)
    assert usable_cores(tmp_path) == (cores or usable_cores(tmp_path / "none"))


def test_back_ends_are_chosen_by_precision(model_file):
    assert "PyTorch, bf16" in Detector(model_file, precision="bf16").backend.description
    assert "native engine, fp32" in Detector(model_file, precision="fp32").backend.description
    for options in [
        {"backend": "native", "precision": "fp16"},
        {"backend": "tpu"},
        {"device": "cuda:99"},
        {"threads": 0},
    ]:
        with pytest.raises(Yolov3Error):
            Detector(model_file, **options)


@pytest.mark.parametrize("batch", [noise(64, 64)[0], noise(64, 64) / 255, noise(60, 64), noise(0, 64)])
def test_bad_batches(tiny, batch):
    with pytest.raises(Yolov3Error):
        tiny.forward(batch)


def test_bench(cli):
    figures = json.loads(
        cli("bench", "--model", "yolov3-tiny", "--imgsz", "96x64", "--batch", 2, "--seconds", 0, "--json").out
    )
    assert figures["images_per_second"] == pytest.approx(2000 / figures["latency_ms"])
    assert figures["bflops_per_second"] == pytest.approx(
        5.565 * 96 * 64 / 416**2 * figures["images_per_second"], rel=1e-3
    )


def test_the_classifier(data):
    model = load_model(data / "cfg/darknet53.cfg", allow_untrained=True)
    assert error(Engine(model).forward(photos((96, 64))), reference(model, photos((96, 64)), torch.float32)) < 1e-2

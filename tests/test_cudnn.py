"""The plain module as a GPU runs it, and CUDA graphs. Without a GPU, the CPU stands in for one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gpus import CARDS, FakeGpu, best_device, running_on
from support import RED, box_of, error, noise, reference, save, square_finder, squares
from test_kernels import seeded
from torch.utils._python_dispatch import TorchDispatchMode

from yolov3 import Detector, bundled, load_model
from yolov3.backends.torch.cuda_graphs import MAX_RECORDINGS, GraphCache
from yolov3.backends.torch.cudnn import CudnnBackend, FewCanvases
from yolov3.media.images import read_image
from yolov3.model.layers import Conv
from yolov3.ops.boxes import iou
from yolov3.ops.resizing import Resizer
from yolov3.ops.size import Size


def test_a_mixed_folder_gives_cudnn_six_shapes(tmp_path):
    model = square_finder(size=(256, 256))
    sizes = [size for side in range(32, 257, 32) for size in [(256, side), (side, 256)]] * 8
    for number, size in enumerate(sizes):
        save(squares((1, number % 2, RED), size=size), tmp_path / f"{number:03}.png")
    backend = CudnnBackend(model, "fp32", best_device(), 3)
    shapes = set()
    backend.network.register_forward_pre_hook(lambda _, inputs: shapes.add(inputs[0].shape))
    results = running_on(backend, Detector(model))(tmp_path)
    assert [found.xyxy.tolist() for found in results] == [[box_of(1, number % 2)] for number in range(len(sizes))]
    assert len({model.resizer.fit(Size(*size)).canvas for size in sizes}) == 15
    assert {(width, height) for _, _, height, width in shapes} == {(256, 256), (256, 192), (192, 256)}
    assert {count for count, *_ in shapes} <= {1, 8}


@pytest.mark.parametrize("rule", ["rect", "letterbox", "stretch"])
@pytest.mark.parametrize("size", [Size(416, 416), Size(608, 352), Size(32, 64)], ids=str)
def test_few_canvases_only_add_padding(rule, size):
    canvases = set()
    for width, height in np.random.default_rng(0).integers(1, 2000, (300, 2)).tolist():
        ours = FewCanvases(size, rule, 32).fit(Size(width, height))
        plain = Resizer(size, rule, 32).fit(Size(width, height))
        assert ours.content == plain.content
        assert all(
            least <= side <= most and side % 32 == 0 for least, side, most in zip(plain.canvas, ours.canvas, size)
        )
        canvases.add(ours.canvas)
    assert len(canvases) <= (3 if rule == "rect" else 1)


def test_more_padding_leaves_a_photos_boxes():
    model = load_model(bundled.MODEL_NAME)
    photo = read_image(bundled.SAMPLE_PHOTO).pixels[:420]
    backend = CudnnBackend(model, "fp32", best_device(), 1)
    size = Size(photo.shape[1], photo.shape[0])
    assert backend.resizer.fit(size).canvas != model.resizer.fit(size).canvas
    expected = Detector(model, device="cpu")(photo, conf=0.5)
    found = running_on(backend, Detector(model))(photo, conf=0.5)
    assert found.labels == expected.labels != []
    assert iou(found.xyxy, expected.xyxy).min() > 0.85


def test_depthwise_layers_turn_cudnn_off_for_themselves_alone():
    allowed = []

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            if function.__name__.startswith(("_convolution", "convolution")):
                allowed.append(torch.backends.cudnn.enabled and (len(arguments) < 12 or arguments[11]))
            return function(*arguments, **keywords or {})

    model = seeded(Conv(8), Conv(16, 3, 2, 1, groups=8), Conv(8, groups=2))
    backend = CudnnBackend(model, "fp32", FakeGpu(), 1)
    with Spy():
        found = backend.forward(noise(9, 7))
    assert allowed == [True, False, True]
    assert error(found, reference(model, noise(9, 7))) < 1e-5


def test_the_process_is_left_as_it_was():
    def state():
        cudnn = torch.backends.cudnn
        return torch.get_num_threads(), cudnn.enabled, cudnn.benchmark, torch.get_rng_state().tolist()

    before = state()
    detector = Detector(square_finder(), backend="torch", device="cpu", threads=before[0] + 1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(detector.forward, [noise(32, 32)] * 40))
    CudnnBackend(square_finder(), "fp32", best_device(), 5).forward(noise(32, 32))
    with ThreadPoolExecutor(1) as pool:  # a new thread starts from the count that was set last
        assert state() == pool.submit(state).result() == before


@pytest.mark.parametrize("count", [0, 1, 2, 3, 8, 9, 21])
def test_batches_of_any_size_and_new_weights_reach_the_replays(count):
    model = seeded(Conv(8, 3), Conv(8, 3, groups=8))
    backend = CudnnBackend(model, "fp32", best_device(), 1)
    for seed in range(4):
        batch = noise(9, 7, count, seed)
        np.testing.assert_allclose(backend.forward(batch)[0], reference(model, batch)[0], atol=1e-2)
        model.weights[0].bias[:] += 1
        backend.load_weights(model)


def scaling(pixels, factor):
    return [pixels * factor]


def run_widths(graphs, device, widths):
    for number, width in enumerate(widths):
        images = noise(width, 1, 3, number)
        factor = device.upload(np.float32([number]))
        assert np.array_equal(graphs(images, 4, factor)[0], images * float(number))


def test_a_shape_is_recorded_when_it_comes_again():
    device = FakeGpu()
    run_widths(GraphCache(scaling, device), device, [1, 2, 3, 2, 2, 3])
    assert device.recordings == 2


@pytest.mark.parametrize(("memory", "recordings"), [(0, MAX_RECORDINGS), (CARDS["H100"].memory // 40, 5)])
def test_recordings_are_bounded(memory, recordings):
    device = FakeGpu(recording_memory=memory)
    run_widths(GraphCache(scaling, device), device, [*range(1, 120)] * 3)
    assert device.recordings == recordings


def test_callers_at_once_get_their_own_outputs():
    device = best_device()
    graphs = GraphCache(scaling, device)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda seed: run_widths(graphs, device, [1 + (seed + n) % 5 for n in range(40)]), range(8)))


def refuse(*_):
    raise RuntimeError("operation not permitted when stream is capturing\nand more")


SABOTAGE = {
    "cannot record": lambda record, work: refuse(),
    "cannot replay": lambda record, work: record(work)._replace(replay=refuse),
    "records nothing": lambda record, work: record(work)._replace(replay=lambda: None),
    "keeps its first inputs": lambda record, work: record(work().copy),
}


@pytest.mark.parametrize("sabotage", SABOTAGE.values(), ids=SABOTAGE)
def test_a_bad_recording_is_reported_once_and_not_used(sabotage, monkeypatch, caplog):
    device = FakeGpu()
    record = device.recorder()
    monkeypatch.setattr(device, "recorder", lambda: lambda work: sabotage(record, work))
    run_widths(GraphCache(scaling, device), device, [1, 2] * 4)
    (message,) = caplog.messages
    assert message.startswith("CUDA graphs are off") and "\n" not in message

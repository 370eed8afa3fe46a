"""Batching, order, memory and threads, from the queue up."""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import BLUE, RED, box_of, noise, save, square_finder, squares, write

from yolov3 import Detector, Yolov3Error, bundled
from yolov3.detection import pipeline
from yolov3.detection.batches import share_of
from yolov3.media import images
from yolov3.media.jpeg import PlainJpeg
from yolov3.ops.candidates import Thresholds, decode_heads, select_boxes
from yolov3.ops.resizing import to_images
from yolov3.utils.batching import BatchQueue


class Gate:
    """Work that says when it has begun, and then waits to be let through."""

    def __init__(self, work):
        self.entered, self.opened, self.calls, self._work = threading.Event(), threading.Event(), [], work

    def __call__(self, *arguments):
        self.calls.append(arguments)
        self.entered.set()
        self.opened.wait()
        return self._work(*arguments)


def test_jobs_that_wait_become_batches_and_fail_alone():
    gate = Gate(lambda jobs, _: [ValueError(job) if job == 3 else 2 * job for job in jobs])
    queue = BatchQueue(gate, workers=1, batch_size=lambda: 4)
    futures = [queue.submit(0)]
    gate.entered.wait()
    futures += [queue.submit(job) for job in range(1, 8)]
    assert futures.pop(6).cancel()
    gate.opened.set()
    assert isinstance(futures.pop(3).exception(), ValueError)
    assert [future.result() for future in futures] == [0, 2, 4, 8, 10, 14]
    assert [jobs for jobs, _ in gate.calls] == [[0], [1, 2, 3, 4], [5, 7]]


def test_a_lone_job_runs_on_the_callers_thread_and_a_crash_frees_its_place():
    queue = BatchQueue(lambda jobs, busy: [(threading.current_thread(), busy / job) for job in jobs], 1, lambda: 4)
    with pytest.raises(ZeroDivisionError):
        queue.run(0)
    assert queue.run(1) == (threading.current_thread(), 1)


@pytest.mark.parametrize(("threads", "workers", "share"), [(16, 1, 16), (16, 3, 4), (6, 2, 3), (6, 4, 1), (2, 9, 1)])
def test_busy_workers_share_the_cores(threads, workers, share):
    assert share_of(threads, workers) == share


@pytest.mark.parametrize("backend", ["native", "torch", "onnx"])
def test_a_folder_of_mixed_shapes_keeps_its_order(tmp_path, model_file, backend):
    sizes = [(128, 64), (64, 128), (128, 128), (128, 32)]
    cells = [(number % 4, number // 4 % 2) for number in range(70)]
    for number, cell in enumerate(cells):
        save(squares((*cell, RED), size=sizes[number % 7 % 4]), tmp_path / f"{number:02}.png")
    write(tmp_path / "33x.png", b"broken")
    errors = []
    results = Detector(model_file, backend=backend, threads=3).stream(tmp_path, errors.append)
    assert [found.xyxy.tolist() for found in results] == [[box_of(*cell)] for cell in cells]
    assert len(errors) == 1 and "33x.png" in str(errors[0])


def test_callers_with_different_options_get_their_own_results(detector):
    def call(number):
        return detector(squares((number % 8, 0, RED), (0, 3, BLUE)), classes=number % 2).xyxy.tolist()

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(call, range(300))) == [[box_of(0, 3) if n % 2 else box_of(n % 8, 0)] for n in range(300)]


def test_the_pipeline_gives_the_boxes_of_the_plain_steps():
    detector = Detector(bundled.MODEL_NAME)
    pixels, size = images.read_image(bundled.SAMPLE_PHOTO)
    placement = detector.model.resizer.fit(size)
    heads = [head[0] for head in detector.forward(placement.apply(pixels)[None])]
    plain = select_boxes(*decode_heads(heads, detector.model.graph.head_layouts()), Thresholds(0.01, 0.45, 999)).boxes
    for found in [detector(bundled.SAMPLE_PHOTO, conf=0.01), *detector([bundled.SAMPLE_PHOTO] * 5, conf=0.01)]:
        assert found.class_id.tolist() == plain.class_id.tolist() and len(found) > 3
        np.testing.assert_allclose(found.xyxy, to_images(plain.xyxy, [placement], 0 * plain.class_id), atol=1e-3)


def test_the_images_under_way_are_limited_by_their_pixels(tmp_path, model_file, monkeypatch):
    monkeypatch.setattr(pipeline, "PIXELS_PER_WORKER", 10 * 64 * 64)
    small, large = (save(noise(side, side)[0], tmp_path / f"{side}.jpg") for side in (64, 256))
    detector = Detector(model_file, threads=1)

    def taken_before_the_first_wait(paths):
        taken = []
        future = Future()  # of work that never ends
        monkeypatch.setattr(BatchQueue, "submit", lambda _, job: taken.append(job) or future)
        monkeypatch.setattr(future, "exception", lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            detector(paths, keep_pixels=True)
        return len(taken)

    assert taken_before_the_first_wait([small] * 30) == 11
    assert taken_before_the_first_wait([large] * 30) == 3
    assert taken_before_the_first_wait([small] * 3 + [large] * 30) == 5


@pytest.mark.skipif(not Path("/dev/fd").exists(), reason="needs a path for a pipe")
def test_an_image_from_a_pipe_is_read_only_once(tmp_path, detector):
    reader, writer = os.pipe()
    os.write(writer, save(squares((1, 1, RED)), tmp_path / "a.png").read_bytes())
    os.close(writer)
    (found,) = detector([f"/dev/fd/{reader}"], keep_pixels=True)
    os.close(reader)
    assert found.xyxy.tolist() == [box_of(1, 1)]


def test_a_cancelled_request_stops_between_tiles(model_file, monkeypatch):
    detector = Detector(model_file, threads=1)
    monkeypatch.setattr(detector.backend, "detect", gate := Gate(detector.backend.detect))
    future = detector.submit(squares(size=(2048, 2048)), tile=True)
    gate.entered.wait()
    assert future.cancel()
    gate.opened.set()
    for thread in threading.enumerate():
        if thread.name == "yolov3-tiles":
            thread.join()
    assert sum(len(batch) for batch, *_ in gate.calls) < 30  # of over 600
    assert detector.submit(squares((1, 1, RED)), tile=True).result().xyxy.tolist() == [box_of(1, 1)]
    assert isinstance(detector.submit(b"no image").exception(), Yolov3Error)


def test_drawing_does_not_decode_again(cli, tmp_path, model_file, monkeypatch):
    save(squares((1, 1, RED), scale=8), tmp_path / "large.jpg")
    decode, decoded = PlainJpeg.decode, []
    monkeypatch.setattr(PlainJpeg, "decode", lambda jpeg, reduction: decoded.append(jpeg) or decode(jpeg, reduction))
    for options in ([], ["--tile"]):
        assert cli("detect", "large.jpg", "-m", model_file, "--crop", *options).status == 0
    assert len(decoded) == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_has_its_own_workers(detector):
    batch = [squares((1, 1, RED))] * 9
    detector(batch)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(sum(map(len, detector(batch)))))
    child.start()
    child.join()
    assert child.exitcode == 9


@pytest.mark.parametrize("backend", ["native", "torch", "onnx"])
def test_new_weights_replace_the_old(backend):
    detector, changed = Detector(square_finder(), backend=backend), square_finder()
    before = detector.forward(noise(32, 32))[0]
    changed.weights[2].bias[:] += 1
    detector.backend.load_weights(changed)
    np.testing.assert_allclose(detector.forward(noise(32, 32))[0], before + 1, atol=1e-2)

"""Several live sources in one run."""

import itertools
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing

import pytest
from support import hear_signals
from videos import camera, make_video, moving_square, read_video, web_server

from yolov3 import Detector
from yolov3.detection.sources import told_apart
from yolov3.media.video import Address
from yolov3.utils.interleaving import interleave


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_each_has_its_own_tracks_and_files_and_a_lost_one_stops_no_other(cli, tmp_path, model_file):
    with camera([80], rate=25) as (long, _), camera([20], rate=25) as (short, _), socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{closed.getsockname()[1]}/video"
        options = ["--reconnect", 0, "--json", "--line", "64,0,64,64", "--out", "out"]
        result = cli("detect", dead, long, short, "-m", model_file, *options)
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert result.status == 1 and result.err.count("did not come back") == 2 and "refused" in result.err
    for url, name, last in [(long, "stream-2.mp4", 79), (short, "stream-3.mp4", 19)]:
        own = [row for row in rows if row["source"] == str(Address(url))]
        assert own[-1]["frame"] == last and len(read_video(tmp_path / "out" / name)[0]) == len(own)
        assert min((box["track_id"] for row in own for box in row["detections"]), default=1) == 1
    assert "secret" not in result.out + result.err + (tmp_path / "out/crossings.csv").read_text()


def test_sources_run_side_by_side_and_all_stop_with_their_reader(detector):
    counts = Counter()
    with camera([100_000]) as (first, _), camera([100_000]) as (second, _), camera([60]) as (lost, _):
        with closing(detector.stream([first, second, lost], reconnect=float("inf"), every=3)) as results:
            last = {}
            for found in results:
                assert found.frame >= last.get(found.source, -3) + 3
                last[found.source] = found.frame
                counts[found.source] += 1
                if len(counts) == 3 and max(last.values()) > 90:
                    break
        assert not [thread for thread in threading.enumerate() if thread.name == "yolov3-source"]


def test_frames_that_wait_together_are_one_batch(model_file, monkeypatch):
    detector = Detector(model_file, threads=1)
    detect = detector.backend.detect
    batches = []

    def detect_slowly(batch, *rest):
        batches.append(len(batch))
        time.sleep(0.1)
        return detect(batch, *rest)

    monkeypatch.setattr(detector.backend, "detect", detect_slowly)
    with ExitStack() as stack:
        urls = [stack.enter_context(camera([100_000], rate=50))[0] for _ in range(3)]
        results = stack.enter_context(closing(detector.stream(urls)))
        assert any(max(batches) > 1 for _ in itertools.islice(results, 200))


def test_ctrl_c_finishes_every_file_although_one_source_never_answers(tmp_path, model_file):
    with (
        camera([100_000], 25) as (first, _),
        camera([100_000], 25) as (second, _),
        socket.create_server(("127.0.0.1", 0)) as silent,
    ):
        urls = [f"http://127.0.0.1:{silent.getsockname()[1]}/video", first, second]
        command = [sys.executable, "-m", "yolov3", "detect", *urls, "-m", model_file, "--json", "--out", tmp_path]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=hear_signals
        ) as process:
            frames = Counter()
            while len(frames) < 2 or min(frames.values()) < 5:
                frames[json.loads(process.stdout.readline())["source"]] += 1
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
    assert process.returncode in (0, 1) and b"Traceback" not in errors  # 1 if the silent one has timed out by then
    assert [len(read_video(tmp_path / f"stream-{number}.mp4")[0]) >= 5 for number in (2, 3)] == [True, True]


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_show_puts_them_in_one_window(model_file):
    pytest.importorskip("tkinter")
    with camera([60], 50) as (first, _), camera([60], 50) as (second, _):
        command = ["xvfb-run", "-a", sys.executable, "-m", "yolov3", "detect", first, second, "-m", model_file]
        result = subprocess.run([*command, "--show", "--blur", "--json", "--reconnect", "0"], capture_output=True)
    assert len({json.loads(line)["source"] for line in result.stdout.splitlines()}) == 2
    assert result.stderr.count(b"did not come back") == 2 and b"Traceback" not in result.stderr


def test_files_on_a_web_server_still_come_one_after_another(detector, tmp_path):
    make_video(tmp_path / "a.mp4", [moving_square(0)] * 5, options={"movflags": "faststart"})
    with web_server(tmp_path) as site:
        found = [(x.source, x.frame) for x in detector.stream([f"{site}/a.mp4?v=1", f"{site}/a.mp4?v=2"])]
    assert found == [(f"{site}/a.mp4{mark}", frame) for mark in ("", "#2") for frame in range(5)]


def test_channels_that_differ_only_in_their_query_are_told_apart():
    channels = list(told_apart(Address(f"rtsp://me:secret@recorder/live?channel={number}") for number in range(3)))
    assert list(map(str, channels)) == ["rtsp://recorder/live", "rtsp://recorder/live#2", "rtsp://recorder/live#3"]
    assert list(told_apart(channels)) == channels


def test_a_source_never_runs_ahead_and_its_failure_is_its_own():
    made = Counter()

    def source(name, count):
        for _ in range(count):
            made[name] += 1
            yield name
        if name == "b":
            raise ValueError(name)

    taken = Counter()
    for item in interleave([source("a", 50), source("b", 5)], threading.Event()):
        taken[repr(item) if isinstance(item, Exception) else item] += 1
        assert all(made[name] <= taken[name] + 1 for name in "ab")
    assert taken == {"a": 50, "b": 5, "ValueError('b')": 1}

"""Video and the server beside the bare detector, and their memory over a long run: PHOTOS VIDEO."""

import http.client
import itertools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import av
import psutil
from seeded import seeded_model

from yolov3 import Detector, save_model
from yolov3.media.images import find_images, read_image
from yolov3.media.video.reading import Video

CLIENTS, ROUNDS, LONG_RUN = 32, 3, 10_000
COMMAND = [sys.executable, "-m", "yolov3"]


def rate(count: int, run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return count / (time.perf_counter() - start)


def compare(job: str, detector: Detector, arrays: list, run: Callable[[], object]) -> None:
    """The bare detector gets decoded images, and keeps every core busy. The two take turns."""
    turns = [[rate(len(arrays), x) for x in (lambda: detector(arrays), run)] for _ in range(ROUNDS)]
    bare, ours = map(statistics.median, zip(*turns))
    print(f"{job}: {ours:.1f} a second, against {bare:.1f} bare: {ours / bare:.0%}", flush=True)


@contextmanager
def server(*options: object) -> Iterator[tuple[psutil.Process, Callable[[str, bytes], tuple[int, bytes]]]]:
    with subprocess.Popen([*COMMAND, "serve", "--port", "0", *options], stderr=subprocess.PIPE, text=True) as process:
        port = next(int(match[1]) for line in process.stderr if (match := re.search(r"127.0.0.1:(\d+)", line)))
        local = threading.local()

        def post(path: str, body: bytes) -> tuple[int, bytes]:
            if not hasattr(local, "connection"):
                local.connection = http.client.HTTPConnection("127.0.0.1", port)
            local.connection.request("POST", path, body)
            response = local.connection.getresponse()
            return response.status, response.read()

        try:
            yield psutil.Process(process.pid), post
        finally:
            process.terminate()


def time_video(model: Path, video: Path, folder: Path) -> None:
    command = [*COMMAND, "detect", video, "--model", model, "--out", folder]
    frames = [frame.pixels for frame in Video(video)]
    run = lambda: subprocess.run(command, check=True, capture_output=True)  # noqa: E731
    compare("video to annotated file, start-up included", Detector(model), frames, run)


def time_server(model: Path, photos: list[bytes]) -> None:
    with server("--model", model) as (_, post):

        def run() -> None:
            with ThreadPoolExecutor(CLIENTS) as pool:
                assert {status for status, _ in pool.map(lambda photo: post("/detect", photo), photos)} == {200}

        compare(f"server, {CLIENTS} clients", Detector(model), [read_image(photo).pixels for photo in photos], run)


def report_memory(job: str, process: psutil.Process, steps: Iterator[object]) -> None:
    readings = [process.memory_info().rss for step, _ in enumerate(steps) if step % (LONG_RUN // 10) == 900]
    print(f"{job}, MB at each tenth:", *(f"{size / 1e6:.0f}" for size in readings), flush=True)


def loop_video(video: Path, path: Path, frames: int) -> None:
    with av.open(video) as source, av.open(path, "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        packets = [(bytes(x), x.pts, x.dts, x.is_keyframe) for x in source.demux(video=0) if x.size]
        length = source.streams.video[0].duration
        for number, (data, pts, dts, is_key) in enumerate(itertools.islice(itertools.cycle(packets), frames)):
            packet, shift = av.Packet(data), number // len(packets) * length
            packet.stream, packet.time_base = stream, source.streams.video[0].time_base
            packet.pts, packet.dts, packet.is_keyframe = pts + shift, dts + shift, is_key
            copy.mux(packet)


def soak_video(video: Path, folder: Path) -> None:
    loop_video(video, folder / "long.mp4", LONG_RUN)
    command = [*COMMAND, "detect", folder / "long.mp4", "--json", "--out", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        report_memory(f"{LONG_RUN:,} frames", psutil.Process(process.pid), process.stdout)
    assert process.returncode == 0


def soak_server(photos: list[bytes]) -> None:
    expected = [found.to_dict() for found in Detector()(photos)]
    bad = [("/detect", photos[0][:3000]), ("/detect", b"text"), ("/detect?conf=7", photos[0]), ("/annotate", b"")]
    with server() as (process, post), ThreadPoolExecutor(CLIENTS) as pool:

        def ask(number: int) -> None:
            if number % 10 == 9:
                assert post(*bad[number // 10 % len(bad)])[0] in (400, 422)
            else:
                assert json.loads(post("/detect", photos[number % len(photos)])[1]) == expected[number % len(photos)]

        report_memory(f"{LONG_RUN:,} requests, all answered rightly", process, pool.map(ask, range(LONG_RUN)))


if __name__ == "__main__":
    images, clip = map(Path, sys.argv[1:])
    files = [path.read_bytes() for path in find_images(images)[:200]]
    with tempfile.TemporaryDirectory() as temporary:
        save_model(seeded_model("yolov3", images), large := Path(temporary, "yolov3.safetensors"))
        time_video(large, clip, Path(temporary))
        time_server(large, files)
        soak_video(clip, Path(temporary))
        soak_server(files)

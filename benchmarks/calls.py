"""The Python calls and the server, on an input and on one ten times as large: FOLDER, as scale_inputs.py makes it."""

import contextlib
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from streams import CLIENTS, server

import yolov3
from yolov3.media.images import find_images

SMALL = 500
LARGE = 5000


def report(job: str, run: Callable[..., object], small: object, large: object) -> None:
    seconds = []
    for size in (small, large):
        start = time.perf_counter()
        run(size)
        seconds.append(time.perf_counter() - start)
    print(f"| {job} | {small} | {seconds[0]:.2f} | {large} | {seconds[1]:.2f} |", flush=True)


def time_calls(scratch: Path) -> None:
    detector = yolov3.Detector()
    photos = find_images(Path(f"n{LARGE}/images"))
    detector(photos[:20])

    def count_crossings(frames: int) -> None:
        deque(detector.stream(f"f{frames}.mp4", line=[0, 0.5, 1, 0.5]), maxlen=0)

    def label(count: int) -> None:
        yolov3.label(photos[:count], detector, out=scratch / str(count))

    report("`detector(list)`", lambda count: detector(photos[:count]), SMALL, LARGE)
    report("`detector(path)`, one at a time", lambda count: list(map(detector, photos[:count])), 50, SMALL)
    report("`detector.stream(video, line=...)`", count_crossings, 300, 3000)
    report("`label`", label, SMALL, LARGE)
    report("`evaluate`", lambda count: yolov3.evaluate(f"n{count}", detector, split="all"), SMALL, LARGE)
    report("`find_suspects`", lambda count: yolov3.find_suspects(f"n{count}", detector), SMALL, LARGE)
    report("`open_dataset`", lambda count: yolov3.open_dataset(f"n{count}"), 4000, 40_000)


def time_server() -> None:
    photos = [path.read_bytes() for path in find_images(Path(f"n{LARGE}/images"))]
    with server() as (_, post), ThreadPoolExecutor(CLIENTS) as pool:

        def send(route: str, bodies: list[bytes]) -> None:
            assert {status for status, _ in pool.map(lambda body: post(route, body), bodies)} == {200}

        send("/detect", photos[:20])
        report("The server, `/detect`", lambda count: send("/detect", photos[:count]), SMALL, LARGE)
        report("The server, `/annotate`", lambda count: send("/annotate", photos[:count]), 50, SMALL)
        report("`/detect`, megapixels", lambda size: send("/detect", [Path(f"{size}mp.jpg").read_bytes()]), 5, 50)


if __name__ == "__main__":
    print("| Call | Input | Seconds | Larger input | Seconds |\n|---|--:|--:|--:|--:|")
    with contextlib.chdir(sys.argv[1]), tempfile.TemporaryDirectory() as temporary:
        time_calls(Path(temporary))
        time_server()

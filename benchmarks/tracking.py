"""What tracking costs, in time and in memory.

python benchmarks/tracking.py time VIDEO     # a run with --line and --zone beside a plain one
python benchmarks/tracking.py stage          # the tracker alone, by the number of objects
python benchmarks/tracking.py memory         # 100,000 frames through the tracker and the CSV files
"""

import argparse
import itertools
import resource
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from yolov3 import Detections, Detector
from yolov3.detection.outputs import write_results
from yolov3.detection.tracking.following import follow
from yolov3.media.video import Clip
from yolov3.ops.size import Size

LINE = ((0.5, 0), (0.5, 1))
ZONE = ((0.2, 0.2), (0.8, 0.2), (0.8, 0.8), (0.2, 0.8))
NAMES = ("car",)


def traffic(objects: int) -> Iterator[Detections]:
    """Endless lanes of ten cars each. One that leaves on the right comes back as a new one on the left."""
    rng = np.random.default_rng(0)
    size = Size(1920, 60 * (objects // 10 + 2))
    clip = Clip(Path("traffic.mp4"), size, Fraction(25), Fraction(1, 25), 0, 0, 0, False, Fraction(1), (0, 0, 0))
    lane, place = np.divmod(np.arange(objects), 10)
    for frame in itertools.count():
        left = (place * 192 + frame * (6 + lane % 5)) % 1920
        xyxy = np.stack([left, lane * 60, left + 80, lane * 60 + 50], 1) + rng.normal(0, 1.5, (objects, 4))
        xyxy = xyxy[rng.random(objects) > 0.05].astype(np.float32)
        confidence = np.linspace(0.9, 0.3, len(xyxy), dtype=np.float32)
        yield Detections(
            xyxy, confidence, np.zeros(len(xyxy), np.int64), NAMES, size, b"", 0.9, frame, frame / 25, clip
        )


def time_runs(video: str, threads: int | None, rounds: int) -> None:
    detector = Detector(threads=threads)
    ways = {"plain": {}, "tracked": {"line": LINE, "zone": ZONE}}
    times: dict[str, list] = {name: [] for name in ways}
    for _, (name, options) in itertools.product(range(rounds), ways.items()):
        wall, cpu = time.perf_counter(), time.process_time()
        frames = sum(1 for _ in detector.stream(video, **options))
        times[name].append([(time.perf_counter() - wall) / frames, (time.process_time() - cpu) / frames])
    for clock, plain, tracked in zip(["wall", "CPU"], *(1000 * np.min(own, 0) for own in times.values())):
        print(f"{clock}: {plain:.2f} ms a frame plain, {tracked:.2f} ms tracked, {tracked / plain - 1:+.1%}")


def time_stage() -> None:
    for objects in (1, 10, 100, 1000):
        frames = list(itertools.islice(traffic(objects), 100 if objects > 100 else 500))
        start = time.process_time()
        deque(follow(frames, np.array([0.25]), [LINE], [ZONE]), 0)
        print(f"{objects:5} objects: {1000 * (time.process_time() - start) / len(frames):.2f} ms of CPU a frame")


def measure_memory(frames: int) -> None:
    tracked = follow(itertools.islice(traffic(10), frames), np.array([0.25]), [LINE], [ZONE])
    with tempfile.TemporaryDirectory() as folder:
        for found in write_results(tracked, Path(folder), ["crossings", "visits", "occupancy"], [], NAMES, print):
            if (found.frame + 1) % (frames // 5) == 0:
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                print(f"{found.frame + 1:7,} frames, {found.tracking.tracks.total():6,} tracks: peak {peak:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["time", "stage", "memory"])
    parser.add_argument("video", nargs="?")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--frames", type=int, default=100_000)
    arguments = parser.parse_args()
    if arguments.what == "time":
        time_runs(arguments.video, arguments.threads, arguments.rounds)
    elif arguments.what == "stage":
        time_stage()
    else:
        measure_memory(arguments.frames)

"""Training on a GPU, data included, with its steps timed apart from validation. DATA is a dataset of real photos."""

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

import yolov3
from yolov3.training.checkpoint import read_checkpoint
from yolov3.training.trainer import Trainer

ROWS = [("yolov3-mobile", 16), ("yolov3-tiny", 16), ("yolov3", 16), ("yolov3", 64)]


class EnoughError(Exception):
    """Ends a run without the validation that `trainer.stop()` would bring."""


class SpeedMeter(yolov3.Callback):
    """Times the second half of `steps` steps. By then the usual shapes have been recorded."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def on_step(self, trainer: Trainer) -> None:
        if trainer.steps not in (1, self._steps // 2, self._steps):
            return
        if trainer.device.type == "cuda":
            torch.cuda.synchronize()
        training_seconds = time.perf_counter() - trainer.schedule.position.seconds_validating
        if trainer.steps == 1:
            self.first_step_ended = time.time()
        if trainer.steps == self._steps // 2:
            self._start_seconds = training_seconds
            self._start_images = trainer.images_seen
        if trainer.steps == self._steps:
            self.speed = (trainer.images_seen - self._start_images) / (training_seconds - self._start_seconds)
            raise EnoughError


def measure(data: str, model: str, steps: int, options: dict[str, Any]) -> SpeedMeter:
    meter = SpeedMeter(steps)
    is_built_in = model == "yolov3-mobile"  # the others train as fast without their weights, which are a download
    with tempfile.TemporaryDirectory() as out, contextlib.suppress(EnoughError):
        yolov3.train(data, model, scratch=not is_built_in, freeze=0, out=out, callbacks=[meter], **options)
    return meter


def time_steps(arguments: argparse.Namespace, shared: dict[str, Any]) -> None:
    print("| Model | Batch | Step | Images a second | First step ends after |\n|---|--:|---|--:|--:|")
    for model, batch in ROWS[: arguments.rows]:
        for acceleration in arguments.accelerations:
            epochs = arguments.steps * batch // arguments.images + 2
            options = shared | {"batch": batch, "epochs": epochs, "acceleration": acceleration}
            started = time.time()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:  # so that each starts cold
                meter = pool.submit(measure, arguments.data, model, arguments.steps, options).result()
            start = meter.first_step_ended - started
            print(f"| {model} | {batch} | {acceleration} | {meter.speed:,.0f} | {start:.1f} s |", flush=True)


def measure_ultralytics(data: str, batch: int, steps: int, imgsz: int, device: str) -> float:
    """Its YOLOv3, with images cached in memory and no validation. Returns the images a second of its last epochs."""
    os.environ["YOLO_OFFLINE"] = "true"
    from ultralytics import YOLO

    with tempfile.TemporaryDirectory() as temporary:
        copy = Path(temporary, "data")
        convert = ["data", "convert", data, "--format", "yolo", "--out", copy]
        subprocess.run([sys.executable, "-m", "yolov3", *convert], check=True, capture_output=True)
        images = len(yolov3.open_dataset(copy).split("train"))
        epochs = max(steps * batch // images, 2)
        starts, ends = [], []
        peer = YOLO("yolov3.yaml")
        peer.add_callback("on_train_epoch_start", lambda _: starts.append(time.perf_counter()))
        peer.add_callback("on_train_epoch_end", lambda _: ends.append(time.perf_counter()))
        quiet = {"val": False, "save": False, "plots": False, "verbose": False, "project": temporary}
        peer.train(
            data=copy / "data.yaml", epochs=epochs, batch=batch, imgsz=imgsz, device=device, cache="ram", **quiet
        )
    return images / statistics.median(end - start for start, end in zip(starts[1:], ends[1:]))


def time_ultralytics(arguments: argparse.Namespace) -> None:
    for batch in (16, 64):
        job = arguments.data, batch, arguments.steps, arguments.imgsz or 416, arguments.device
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            speed = pool.submit(measure_ultralytics, *job).result()
        print(f"ultralytics' YOLOv3 at batch {batch}: {speed:,.0f} images a second", flush=True)


def time_whole_runs(arguments: argparse.Namespace, shared: dict[str, Any]) -> None:
    print("\n| Seed | Whole command | Share validating | AP | AP50 |\n|--:|--:|--:|--:|--:|")
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as out:
            settings = shared | {"seed": seed, "epochs": arguments.epochs}
            flags = [f"--{name}={value}" for name, value in settings.items() if value is not None]
            command = [sys.executable, "-m", "yolov3", "train", arguments.data, "--out", out, "--json", *flags]
            started = time.perf_counter()
            scores = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            seconds = time.perf_counter() - started
            position = read_checkpoint(Path(out, "checkpoint.pt")).position
        # The last checkpoint was written during the last validation, so one more is added for that.
        share = (position.seconds_validating + position.last_validation_seconds) / seconds
        print(f"| {seed} | {seconds:.1f} s | {share:.0%} | {100 * scores['ap']:.1f} | {100 * scores['ap50']:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--device", default="cuda", help="cpu only tries the script")
    parser.add_argument("--steps", type=int, default=300, help="of each row; the first half warm up")
    parser.add_argument("--rows", type=int, default=len(ROWS), help="time only the first so many")
    parser.add_argument("--accelerations", nargs="+", default=["auto", "none"], help="or graphs, or compile")
    parser.add_argument("--seeds", type=int, default=3, help="whole runs with every default")
    parser.add_argument("--imgsz", type=int)
    parser.add_argument("--epochs", type=int, help="of the whole runs")
    arguments = parser.parse_args()
    arguments.images = len(yolov3.open_dataset(arguments.data).split("train"))
    shared = {"device": arguments.device, "imgsz": arguments.imgsz}
    time_steps(arguments, shared)
    time_whole_runs(arguments, shared)
    if find_spec("ultralytics"):  # it is under the AGPL, so nothing of ours installs it
        time_ultralytics(arguments)


if __name__ == "__main__":
    main()

"""Our engine beside OpenVINO, ONNX Runtime, OpenCV 4 and PyTorch, in one run. `make bench` sets it up."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import peers
from folder_peers import folder_pipeline, onnxruntime_networks, openvino_networks
from matplotlib.figure import Figure
from seeded import photo_batch, seeded_model
from timing import side_by_side

from yolov3 import Detector, Model, load_model, save_model
from yolov3.backends.native import Engine
from yolov3.media.images import find_images
from yolov3.ops.candidates import Thresholds
from yolov3.ops.size import Size

OURS = "yolov3-toolkit"
FOLDER_IMAGES, CALIBRATION_IMAGES = 16, 16
MOBILE_FOLDER_IMAGES = 200
# A child's peak would include this process's own, unless a small process starts it.
PEAK_MEMORY = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == 'darwin' else 1024))"
)


def rows(job: str, times: dict[str, float]) -> Iterator[str]:
    for peer in (name for name in times if name != OURS):
        yield f"| {job} | {times[OURS]:.1f} | {peer} | {times[peer]:.1f} | {times[peer] / times[OURS]:.2f}× |"
        job = ""


def error(found: Sequence[np.ndarray], exact: Sequence[np.ndarray]) -> float:
    return max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in zip(found, exact))


class Benchmark:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.paths = options, folder, find_images(options.photos)[:FOLDER_IMAGES]
        self.seeded: Callable[[str], Model] = cache(partial(seeded_model, photos=options.photos))
        self.model, self.weights = self.seeded("yolov3"), folder / "yolov3.weights"
        self.batch = photo_batch(options.photos, self.model.size, 1)
        self.command = [Path(sys.executable).with_name("yolov3"), "detect", self.paths[0], "-m", self.weights, "--json"]
        save_model(self.model, self.weights)

    def _everyone(self, model: Model, weights: Path) -> dict[str, float]:
        batch = photo_batch(self.options.photos, model.size, 1)
        runners = {OURS: partial(Engine(model).forward, batch), "OpenVINO": peers.with_openvino(model, batch)}
        runners |= {"ONNX Runtime": peers.with_onnxruntime(model, batch), "OpenCV 4": peers.with_opencv(weights, batch)}
        return side_by_side(runners | {"PyTorch": peers.with_pytorch(model, batch)})

    def _calibration(self) -> np.ndarray:
        return photo_batch(self.options.photos, self.model.size, CALIBRATION_IMAGES, skip=1)

    def network(self) -> Iterator[str]:
        times = self._everyone(self.model, self.weights)
        if self.options.chart:
            chart(times, self.options.chart)
        yield from rows("YOLOv3-416", times)

    def shapes(self) -> Iterator[str]:
        sizes = [("yolov3", 320, 320), ("yolov3", 608, 608), ("yolov3", 608, 352)]
        for name, *size in [*sizes, ("yolov3-spp", 416, 416), ("yolov3-tiny", 416, 416)]:
            model = replace(self.seeded(name), size=Size(*size))
            batch = photo_batch(self.options.photos, model.size, 1)
            runners = {OURS: partial(Engine(model).forward, batch), "OpenVINO": peers.with_openvino(model, batch)}
            yield from rows(f"{name} at {model.size}", side_by_side(runners))

    def batches(self) -> Iterator[str]:
        batch = photo_batch(self.options.photos, self.model.size, 8)
        theirs = {"OpenVINO, throughput mode": peers.with_openvino_throughput(self.model, batch)}
        yield from rows("Batch of 8", side_by_side({OURS: partial(Engine(self.model).forward, batch), **theirs}, 3))

    def int8(self) -> Iterator[str]:
        theirs = {"OpenVINO, NNCF int8": peers.with_openvino(self.model, self.batch, self._calibration())}
        ours = partial(Engine(self.model, "int8").forward, self.batch)
        yield from rows("`--precision int8`", side_by_side({OURS: ours, **theirs}))

    def avx2(self) -> Iterator[str]:
        if os.environ.get("YOLOV3_ISA") == "avx2":
            theirs = {"OpenVINO, float32": peers.with_openvino(self.model, self.batch, INFERENCE_PRECISION_HINT="f32")}
            yield from rows(
                "Both held to AVX2", side_by_side({OURS: partial(Engine(self.model).forward, self.batch), **theirs})
            )
        else:  # both libraries read their limit once, as they load
            limits = os.environ | {"YOLOV3_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
            command = [sys.executable, __file__, self.options.photos, "--only", "avx2"]
            yield subprocess.check_output(command, env=limits, text=True).splitlines()[-1]

    def small(self) -> Iterator[str]:
        for weights in self.options.models:
            times = self._everyone(load_model(weights), weights)
            fastest = min((name for name in times if name != OURS), key=times.__getitem__)
            yield from rows(weights.stem, {OURS: times[OURS], f"{fastest} (the fastest)": times[fastest]})

    def folders(self) -> Iterator[str]:
        runners = {
            OURS: partial(Detector(self.model), self.paths),
            "rect": partial(Detector(self.model, resize="rect"), self.paths),
        }
        runners["OpenCV 4"] = peers.folder_with_opencv(self.weights, self.paths)
        runners["PyTorch"] = peers.folder_with_pytorch(self.model, self.paths)
        times = {name: total / len(self.paths) for name, total in side_by_side(runners, 3).items()}
        rect = times.pop("rect")
        yield from rows("Files to boxes, an image", times)
        yield from rows("The same, `--resize rect`", times | {OURS: rect})

    def mobile_folder(self) -> Iterator[str]:
        detector = Detector("yolov3-mobile")
        paths = find_images(self.options.photos)[:MOBILE_FOLDER_IMAGES]
        runners = {OURS: partial(detector, paths)}
        for name, networks in {"OpenVINO": openvino_networks, "ONNX Runtime": onnxruntime_networks}.items():
            runners[name] = folder_pipeline(detector.model, networks(detector.model), paths)
        counts = [sum(map(len, run())) for run in runners.values()]
        assert max(counts) - min(counts) <= 0.02 * max(counts), f"the pipelines find different boxes: {counts}"
        times = {name: total / len(paths) for name, total in side_by_side(runners, 5).items()}
        yield from rows("`yolov3-mobile`, files to boxes, an image", times)

    def start(self) -> Iterator[str]:
        theirs = [sys.executable, Path(__file__).with_name("opencv_detect.py"), self.weights, self.paths[0]]
        run = partial(subprocess.run, capture_output=True, check=True)
        yield from rows(
            "Process start to boxes", side_by_side({OURS: partial(run, self.command), "OpenCV 4": partial(run, theirs)})
        )

    def memory(self) -> Iterator[str]:
        cold = os.environ | {"YOLOV3_CACHE": str(self.folder / "cache")}
        command = [sys.executable, "-c", PEAK_MEMORY, *self.command, *self.paths[1:]]
        peak = int(subprocess.check_output(command, env=cold))
        yield f"\nPeak memory over a folder, first compilation included: {peak / 1e6:.0f} MB"

    def decoding(self) -> Iterator[str]:
        detector = Detector(self.model)
        heads = [head[0] for head in detector.forward(self.batch)]
        runners = {
            f"{conf}": partial(detector.backend.select, heads, Thresholds(conf, 0.45, 300)) for conf in (0.25, 0.001)
        }
        times = side_by_side(runners | {"all": partial(detector, self.paths[0])})
        share = f"{times['0.25']:.2f} ms, {times['0.25'] / times['all']:.1%} of a detection"
        yield f"Decoding and NMS: {share}; {times['0.001']:.1f} ms at conf 0.001, where nearly every box passes"

    def errors(self) -> Iterator[str]:
        for name, model in {path.name: load_model(path) for path in self.options.backbones}.items():
            runners = {
                precision: partial(Engine(model, precision).forward, self.batch) for precision in ("int16", "int8")
            }
            runners["PyTorch bfloat16"] = partial(Detector(model, precision="bf16").forward, self.batch)
            runners["NNCF int8"] = peers.with_openvino(model, self.batch, self._calibration())
            exact = peers.with_pytorch(model, self.batch)()
            yield f"Error on {name}: " + ", ".join(f"{key} {error(run(), exact):.1e}" for key, run in runners.items())


def chart(times: dict[str, float], path: Path) -> None:
    names = sorted(times, key=times.__getitem__, reverse=True)
    figure = Figure((7, 2.3), dpi=144, layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    bars = axes.barh(
        names, [1000 / times[x] for x in names], color=["#2563eb" if x == OURS else "#aab2c0" for x in names]
    )
    axes.bar_label(bars, [f"{1000 / times[x]:.1f}  ({times[x]:.0f} ms)" for x in names], padding=4)
    axes.set(title=f"YOLOv3-416, batch 1, {peers.THREADS} cores", xlabel="images a second", xmargin=0.2)
    figure.savefig(path)


def main() -> None:
    parts = [name for name in vars(Benchmark) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of at least 17 photos")
    parser.add_argument("--models", type=Path, nargs="+", default=[], help="small Darknet models to time as well")
    parser.add_argument("--backbones", type=Path, nargs="+", default=[], help="trained weights to measure the error on")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--chart", type=Path, help="where to save the chart")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(options, Path(folder))
        print(Engine(load_model("yolov3-tiny", allow_untrained=True)).description)
        print("| Job | Ours, ms | Peer | Peer, ms | Ratio |\n|---|--:|---|--:|--:|")
        for part in options.only:
            for line in getattr(benchmark, part)():
                print(line, flush=True)


if __name__ == "__main__":
    main()

"""Time and peak memory of every command, on the small and large inputs that scale_inputs.py makes."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

FOLDERS = ("n500", "n5000")
DATASETS = ("n4000", "n40000")
VIDEOS = ("f300.mp4", "f3000.mp4")
JOBS = [
    "--help",
    "info",
    *(f"detect {source}" for source in ("64px.jpg", "5mp.jpg", "50mp.jpg", "5mp.jpg --tile", "50mp.jpg --tile")),
    *(f"detect {name}/images --json" for name in FOLDERS),
    *(f"detect {name}/images --save-csv --save-txt" for name in FOLDERS),
    *(f"detect {name} {options}" for options in ("", "--line 0,216,768,216", "--blur") for name in VIDEOS),
    *(f"bulk {name}/images" for name in FOLDERS),
    *(f"label {name}/images --format coco --out runs/label {pick}" for pick in ("", "--pick 50") for name in FOLDERS),
    *(f"eval {name} --split all" for name in (*FOLDERS, "b100", "b1000")),
    *(f"eval {name} --split all -m {name}.safetensors" for name in ("c1", "c601")),
    *(f"eval -m yolov3-mobile -m copy.safetensors --split all {name}" for name in FOLDERS),
    *(f"data {verb} {name}" for verb in ("check", "anchors") for name in (*DATASETS, "c601", "b1000")),
    *(f"data check {name} --model yolov3-mobile" for name in FOLDERS),
    *(f"data convert {name} --format coco --out runs/converted" for name in DATASETS),
    *(f"train {name} --minutes 0.25" for name in ("n20", *DATASETS)),
    *(f"export -m {model} --format onnx --out runs/" for model in ("yolov3-mobile", "full.weights")),
]


def run(python: str, job: str, folder: Path) -> str:
    shutil.rmtree(folder / "runs", ignore_errors=True)
    start = time.perf_counter()
    command = [python, "-m", "yolov3", *shlex.split(job)]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return f"{seconds:7.2f} s {megabytes:6.0f} MB{' FAILED' if process.returncode else ''}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("words", nargs="*", help="time only the commands that contain one of these")
    parser.add_argument("--baseline", metavar="PYTHON", help="one with another release, to time after each command")
    arguments = parser.parse_args()
    for job in JOBS:
        if not arguments.words or any(word in job for word in arguments.words):
            results = [run(python, job, arguments.folder) for python in (sys.executable, arguments.baseline) if python]
            print(*results, job, sep="  ", flush=True)

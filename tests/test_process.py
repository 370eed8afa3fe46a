"""The library leaves the process as it found it."""

import subprocess
import sys

from support import square_dataset

PROGRAM = """
import logging, os, random, signal, sys, warnings
import numpy, torch
from PIL import Image, ImageFile

def state():
    return {
        "environment": dict(os.environ),
        "pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, "HEIF" in Image.OPEN),
        "threads": torch.get_num_threads(),
        "random": (random.getstate(), numpy.random.get_state()[1].tobytes(), numpy.geterr()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "logging": (logging.root.level, list(logging.root.handlers), logging.getLogger("yolov3").level),
    }

before = state()
import yolov3
data, model, out = sys.argv[1:]
for backend in ("native", "torch", "onnx"):
    yolov3.Detector(model, backend=backend, threads=1)(data)[0].save(f"{out}/{backend}.jpg")
yolov3.evaluate(data, yolov3.export(model, out=out), out=out)
print([name for name, value in state().items() if value != before[name]])
"""


def test_detecting_exporting_and_evaluating_change_nothing(tmp_path, model_file):
    command = [sys.executable, "-c", PROGRAM, square_dataset(tmp_path / "data", 2), model_file, tmp_path / "out"]
    assert subprocess.check_output(command, text=True).strip() == "[]"

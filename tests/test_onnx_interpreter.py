"""Exports are checked by our own interpreter, which answers to ONNX Runtime."""

import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, noise

from yolov3 import load_model
from yolov3.backends.onnx import onnx_input, open_session
from yolov3.exporting.onnx_interpreter import run_onnx
from yolov3.formats.onnx import to_onnx
from yolov3.formats.onnx_boxes import Suppression


@pytest.mark.parametrize("inside", [{}, {"decode": True}, {"nms": Suppression(0.25, 0.45, 5)}], ids=str)
def test_the_interpreter_agrees_with_onnx_runtime(inside):
    file = to_onnx(load_model(ROOT / "tests/stored/small.cfg", allow_untrained=True), **inside)
    inputs = onnx_input(noise(64, 96, 2))
    expected = open_session(file.SerializeToString(), threads=1).run(None, inputs)
    for found, exact in zip(run_onnx(file, inputs["images"]), expected, strict=True):
        assert found.size and found.dtype == exact.dtype
        np.testing.assert_allclose(found, exact, rtol=1e-3, atol=1e-3)


WITHOUT_OPTIONAL_PACKAGES = """
import sys
sys.modules.update(dict.fromkeys(["cv2", "onnxruntime", "torch"]))
import yolov3
from yolov3 import bundled
path = yolov3.export(sys.argv[1], out="a.onnx", nms=True)
yolov3.Detector(path)(bundled.SAMPLE_PHOTO, heatmap=True).draw()
try:
    yolov3.Detector(path, backend="onnx")
except yolov3.Yolov3Error as error:
    print(error)
"""


def test_an_export_is_checked_and_runs_without_opencv_or_onnx_runtime(tmp_path, model_file):
    command = [sys.executable, "-c", WITHOUT_OPTIONAL_PACKAGES, model_file]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "pip install onnxruntime" in result.stdout, result.stderr

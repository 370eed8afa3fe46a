"""Run as RUNTIME FILE.onnx..., where RUNTIME is opencv or openvino. Saves the outputs for FILE.npy as FILE.npz."""

import sys
from pathlib import Path

import numpy as np


def run_in_opencv(path, images):
    import cv2

    net = cv2.dnn.readNetFromONNX(str(path))
    net.enableWinograd(False)
    net.setInput(images)
    names = net.getUnconnectedOutLayersNames()
    return dict(zip(names, net.forward(names)))


def run_in_openvino(path, images):
    sys.modules["openvino_telemetry"] = None  # so that it reports nothing to its maker
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    network = openvino.Core().compile_model(path, "CPU", settings)
    return {output.any_name: value for output, value in network(images).items()}


run = {"opencv": run_in_opencv, "openvino": run_in_openvino}[sys.argv[1]]
for path in map(Path, sys.argv[2:]):
    np.savez(path.with_suffix(".npz"), **run(path, np.load(path.with_suffix(".npy"))))

"""Options are declared once, and every way in checks them alike."""

import inspect
import json
import subprocess
import sys

import numpy as np
import pytest
from support import BLUE, RED, save, square_finder, squares, write

import yolov3
from yolov3 import Detector, Yolov3Error
from yolov3.options.declaration import members, option_of
from yolov3.options.detection import PredictOptions
from yolov3.options.evaluation import EvalOptions


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda detector: detector(squares(), confidence=0.5), "did you mean 'conf'"),
        (lambda detector: detector.stream("a.jpg", max_dets=5), "did you mean 'max_det'"),
        (lambda detector: detector(squares(), conf="high"), "conf must be a number from 0 to 1"),
        (lambda detector: detector(squares(), max_det=2.5), "max_det must be a whole number"),
        (lambda detector: detector(squares(), classes="redd"), "did you mean 'red'"),
        (lambda detector: detector(squares(), classes="9" * 5000), "unknown class"),
        (lambda _: Detector(img_size=320), "did you mean 'imgsz'"),
        (lambda _: Detector(backend="onxx"), "did you mean 'onnx'"),
        (lambda _: Detector(7), "a model is a path"),
        (lambda _: Detector(None, 7), "cfg must be"),
        (lambda _: yolov3.evaluate("data", spilt="val"), "did you mean 'split'"),
        (lambda _: yolov3.load_model(name="a"), "did you mean 'names'"),
        (lambda _: yolov3.detect_bulk("photos", actors="many"), "actors must be"),
    ],
)
def test_a_wrong_keyword_or_type_is_named(detector, call, message):
    with pytest.raises(Yolov3Error, match=message):
        call(detector)


def test_values_may_come_from_numpy_and_any_collection(detector):
    image = squares((1, 1, RED), (3, 1, BLUE))
    for classes in (np.int64(1), np.array([1]), {"blue"}, range(1, 2), " blue, "):
        assert detector(image, classes=classes, conf=np.float32(0.5), max_det=None).labels == ["blue"]


@pytest.mark.parametrize(("command", "group"), [("detect", PredictOptions), ("eval", EvalOptions)])
def test_the_command_line_shows_each_declared_option(cli, command, group):
    text = " ".join(cli(command, "--help").out.split())
    for name, annotation in members(group).items():
        assert (f"--{name.replace('_', '-')}" in text) == option_of(annotation).has_flag


def test_signatures_spell_out_their_options():
    assert inspect.signature(Detector.__call__).parameters["iou"].default == 0.45
    assert inspect.signature(yolov3.evaluate).parameters["conf"].default == 0.001
    assert "threads" in inspect.signature(Detector).parameters


@pytest.mark.parametrize("repeated", [["-m", "other.safetensors"], ["--classes", "red", "--classes", "blue"]])
def test_a_repeated_model_or_class_list_is_not_dropped_silently(cli, tmp_path, model_file, repeated):
    done = cli("detect", save(squares(), tmp_path / "a.png"), *repeated, "--model", model_file)
    assert done.status == 2 and "more than once" in done.err


@pytest.mark.parametrize(
    "command", ["train --keep-classes", "train --rename", "data check --rename", "data check --classes"]
)
def test_other_repeated_lists_are_refused_too(cli, command):
    *words, flag = command.split()
    done = cli(*words, "data", flag, "a=b", flag, "c=d")
    assert done.status == 2 and f"{flag} is given more than once; put commas" in done.err


def test_a_model_brings_its_own_thresholds(cli, tmp_path):
    path = yolov3.export(square_finder(), out=tmp_path / "m.onnx", nms=True, conf=0.9)
    faint = save(squares((2, 2, (195, 0, 0))), tmp_path / "a.png")
    assert [len(Detector(path)(faint, **given)) for given in ({}, {"conf": 0.1})] == [0, 1]
    assert json.loads(cli("detect", faint, "-m", path, "--json").out)["detections"] == []


def test_a_type_checker_sees_the_signatures(tmp_path):
    program = """import yolov3
reveal_type(yolov3.Detector()("a.jpg"))
reveal_type(yolov3.Detector()(["a.jpg"], conf=0.5))
yolov3.Detector(imgsize=320)
yolov3.evaluate("data", conf="high")
yolov3.train(epoch="ten")
yolov3.pretrain("data", epochs="ten")
yolov3.train("data", "my.weights", epochs=2, zoom=(0.5, 2), device=0, callbacks=[yolov3.Callback()])
"""
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", write(tmp_path / "program.py", program)]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert lines[0].endswith('"yolov3.detection.detections.Detections"') and "list[" in lines[1]
    assert {line.split("program.py:")[1][0] for line in lines if ": error:" in line} == {"4", "5", "6", "7"}

"""export --conf and --fixed-size."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
from darknet_cfgs import CFGS, seeded_model
from PIL import Image
from support import BLUE, RED, ROOT, error, save, square_dataset, square_finder, squares, write

import yolov3
from yolov3 import Detector, Yolov3Error, bundled, load_model
from yolov3.backends.onnx import onnx_input, open_session
from yolov3.formats.onnx import to_onnx, write_onnx

OPENCV4 = ROOT / ".venv-opencv4/bin/python"
FAINT = squares((1, 1, (200, 0, 0)), (5, 2, (0, 0, 200)))  # each scores about 0.6


@pytest.mark.parametrize("fixed_size", [False, True])
@pytest.mark.parametrize(("conf", "expected"), [("red=0.9", [1]), ("0.9,red=0.3", [0]), ({"Blue": 0.3}, [0, 1])])
def test_each_class_s_threshold_holds_for_us_and_inside_onnx(tmp_path, conf, expected, fixed_size):
    path = yolov3.export(square_finder(size=(128, 64)), out=tmp_path, nms=True, conf=conf, fixed_size=fixed_size)
    found = Detector(path)(FAINT)
    [rows] = open_session(path).run(None, onnx_input(FAINT[None]))
    assert sorted(found.class_id) == sorted(rows[:, 6]) == expected
    assert rows[:, 5] == pytest.approx(found.confidence, abs=0.01)


def test_new_thresholds_lie_over_the_stored_ones(tmp_path):
    first = yolov3.export(square_finder(), out=tmp_path / "a.safetensors", conf="0.5,red=0.9")
    second = yolov3.export(first, out=tmp_path / "b.safetensors", conf="blue=0.1")
    assert load_model(second).defaults == {"conf": {"*": 0.5, "red": 0.9, "blue": 0.1}}


def test_thresholds_come_from_an_evaluation_its_files_or_a_dataset(cli, tmp_path, model_file):
    square_dataset(tmp_path / "d", 10, names=("RED", "blue"))
    scores = yolov3.evaluate("d", model_file)
    write(tmp_path / "lr=0.1/scores.json", scores.figures)
    expected = {"red": scores.per_class["RED"]["threshold"], "blue": 0.99}
    assert load_model(yolov3.export(model_file, "safetensors", conf=scores)).defaults == {"conf": expected}
    for source in ("lr=0.1", "lr=0.1/scores.json", "d", "d/data.yaml"):
        done = cli("export", "-m", model_file, "--conf", source, "--out", "m.safetensors", "--force")
        assert load_model("m.safetensors").defaults == {"conf": expected}
        assert "red=0.99" in done.err and "may not suit" not in done.err
    assert "may not suit" in cli("export", "-m", "m.safetensors", "--conf", "lr=0.1", "--out", "n.safetensors").err
    assert "cannot hold the model's own conf" in cli("export", "-m", "m.safetensors", "--out", "m.weights").err


def test_classes_that_were_not_scored_keep_their_thresholds(tmp_path):
    model = replace(square_finder(), defaults={"conf": 0.1})
    scores = yolov3.evaluate(square_dataset(tmp_path / "d", 2), model, classes="red")
    path = yolov3.export(model, "safetensors", tmp_path, conf=scores)
    assert load_model(path).defaults == {"conf": {"*": 0.1, "red": scores.best_threshold}}


def test_wrong_sources_of_thresholds_are_refused(tmp_path, model_file):
    cats = {"best_threshold": 0.3, "per_class": {"cat": {"boxes": 20, "f1": 0.5, "threshold": 0.2}}}
    write(tmp_path / "two/model-1/scores.json", cats)
    write(tmp_path / "two/model-2/scores.json", cats)
    cases = {
        "did you mean 'red'": "redd=0.3",
        "a path that exists": tmp_path / "runs/evl",
        "from 0 to 1": "30",
        "the evaluation is of the classes cat": cats,
        "holds no evaluation": write(tmp_path / "unfinished/results.csv", "epoch").parent,
        "several evaluations": tmp_path / "two",
        "damaged": write(tmp_path / "bad.json", cats | {"best_threshold": "high"}),
        "JSON": write(tmp_path / "cut.json", json.dumps(cats)[:30]),
    }
    for message, conf in cases.items():
        with pytest.raises(Yolov3Error, match=message):
            yolov3.export(model_file, out=tmp_path / "m.onnx", conf=conf)
    with pytest.raises(Yolov3Error, match="is for ONNX"):
        yolov3.export(model_file, out=tmp_path / "m.weights", fixed_size=True)
    assert not list(tmp_path.glob("m.*"))


def test_a_fixed_size_file_has_no_free_dimension(cli, model_file):
    assert (
        cli("export", "-m", model_file, "--fixed-size", "--decode", "--imgsz", "96x48", "--out", "m.onnx").status == 0
    )
    onnx.checker.check_model("m.onnx", full_check=True)
    graph = onnx.load("m.onnx").graph
    shapes = {x.name: [side.dim_value for side in x.type.tensor_type.shape.dim] for x in [*graph.input, *graph.output]}
    assert shapes == {"images": [1, 3, 48, 96], "boxes": [1, 18, 4], "scores": [1, 18, 2]}
    assert Detector("m.onnx")(squares((1, 1, RED), (4, 2, BLUE), size=(96, 48))).counts() == {"red": 1, "blue": 1}


def test_writing_in_pieces_gives_the_same_file(tmp_path):
    write_onnx(square_finder(), tmp_path / "m.onnx", decode=True)
    assert onnx.load(tmp_path / "m.onnx") == to_onnx(square_finder(), decode=True)


@pytest.mark.parametrize(("runtime", "python"), [("opencv", OPENCV4), ("openvino", sys.executable)], ids=["cv4", "ov"])
def test_other_runtimes_run_fixed_size_files(tmp_path, runtime, python):
    """With every kind of layer and head. The free-size file in ONNX Runtime is held to PyTorch by other tests."""
    if not (OPENCV4.exists() if runtime == "opencv" else find_spec("openvino")):
        pytest.skip("needs OpenCV 4 (run make test) or OpenVINO (pip install openvino)")
    models = [seeded_model(name, tmp_path) for name in CFGS]
    models.append(load_model(ROOT / "tests/stored/small.cfg", imgsz="96x64", allow_untrained=True))
    models.append(load_model(bundled.MODEL_NAME, imgsz="96x64"))
    expected = {}
    for number, model in enumerate(models):
        # Noise would leave a trained model only scores near 1e-7, which runtimes' sigmoids round differently.
        images = onnx_input(np.asarray(Image.open(bundled.SAMPLE_PHOTO).resize(model.size))[None])
        for decode in (False, True):
            write_onnx(model, path := tmp_path / f"{number}-{decode}.onnx", decode, fixed_size=True)
            np.save(path.with_suffix(".npy"), images["images"])
            session = open_session(to_onnx(model, decode).SerializeToString(), threads=1)
            expected[path] = dict(zip((output.name for output in session.get_outputs()), session.run(None, images)))
    subprocess.run([python, ROOT / "tests/onnx_runtimes.py", runtime, *expected], check=True)
    for path, outputs in expected.items():
        found = np.load(path.with_suffix(".npz"))
        assert error([found[name] for name in outputs], list(outputs.values())) < 1e-4, path.name


@pytest.mark.skipif(not OPENCV4.exists(), reason="needs OpenCV 4 (run make test)")
@pytest.mark.parametrize(("stretch", "height", "tall"), [(False, 224, 2), (True, 416, 1)])
def test_the_manuals_code_for_opencv_4(tmp_path, stretch, height, tall):
    """The boxes overlap a little, so NMS would drop one if it took their corners for sizes."""
    model = square_finder()
    model.weights[2].bias[2:4] = np.log(1.25)
    yolov3.export(model, out=tmp_path / "opencv4.onnx", fixed_size=True, decode=True, imgsz=416)
    cells = [(20, 9, RED), (21, 9, RED), (3, 2, BLUE)]
    save(squares(*cells, size=(416, height)).repeat(tall, 0).repeat(2, 1), tmp_path / "street.jpg", quality=95)
    code = re.search(r"```python\n(import cv2.*?)```", (ROOT / "docs/export.md").read_text("utf-8"), re.DOTALL)[1]
    code = code.replace("STRETCH = False", f"STRETCH = {stretch}")
    printed = subprocess.check_output([OPENCV4, "-c", code], cwd=tmp_path, text=True)
    rows = np.delete(np.loadtxt(printed.splitlines()), 1, axis=1)
    at_the_input = rows / (1, 2, tall, 2, tall)
    assert sorted(at_the_input.tolist()) == [[0, 318, 142, 338, 162], [0, 334, 142, 354, 162], [1, 46, 30, 66, 50]]


def test_the_export_says_who_applies_its_thresholds(cli, model_file):
    given = ["export", "-m", model_file, "--conf", "red=0.9", "--iou", "0.3"]
    assert "--conf red=0.9 --iou 0.3. In another runtime, your program must" in cli(*given, "--out", "a.onnx").err
    assert "your program" not in cli(*given, "--nms", "--out", "b.onnx").err


def test_repeated_flags_join(cli, model_file):
    cli("export", "-m", model_file, "--conf", "0.5", "--conf", "red=0.9", "--out", "m.safetensors")
    assert load_model("m.safetensors").defaults == {"conf": {"*": 0.5, "red": 0.9}}

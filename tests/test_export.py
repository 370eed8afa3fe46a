import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
from support import BLUE, RED, ROOT, WHITE, box_of, error, noise, reference, save, square_finder, squares, write

import yolov3
from yolov3 import Detector, Yolov3Error, bundled, load_model, save_model
from yolov3.backends.onnx import onnx_input, open_session
from yolov3.exporting import export as exporting
from yolov3.media.images import read_image
from yolov3.ops.candidates import Thresholds
from yolov3.ops.size import Size

OPENCV4 = ROOT / ".venv-opencv4/bin/python"


@pytest.fixture(scope="module")
def photo():
    """Wider than it is high, with the person off-centre."""
    canvas = np.full((256, 384, 3), 128, np.uint8)
    canvas[:, :192] = cv2.resize(read_image(bundled.SAMPLE_PHOTO).pixels, (192, 256))
    return canvas


@pytest.fixture(scope="module")
def mobile():
    return Detector(bundled.MODEL_NAME, precision="fp32", imgsz=384)


@pytest.mark.parametrize("options", [["x.onnx"], ["x.onnx", "--nms"], ["x.weights"], ["x.safetensors", "--half"]])
def test_every_export_opens_again_and_finds_the_same(cli, tmp_path, photo, mobile, options):
    result = cli("export", "--out", *options)
    assert (result.status, result.out) == (0, f"{options[0]}\n") and "within" in result.err
    found = Detector(options[0], resize="rect", imgsz=384, backend="onnx")(photo)
    expected = mobile(photo)
    assert found.labels == expected.labels and "person" in found.labels
    assert np.allclose(found.xyxy, expected.xyxy, atol=1 if "--half" in options else 0.01)
    assert not [path for path in tmp_path.iterdir() if path.name.startswith(".")]


@pytest.mark.parametrize("size", [(128, 64), (48, 160)])
def test_decoding_and_nms_inside_take_any_batch_and_size(tmp_path, size):
    batch = np.stack(
        [squares((2, 0, RED), (0, 3, WHITE), size=size), squares(size=size), squares((1, 2, BLUE), size=size)]
    )
    session = open_session(yolov3.export(square_finder(), out=tmp_path / "a.onnx", nms=True))
    [rows] = session.run(None, onnx_input(batch))
    expected = [[0, *box_of(2, 0), 0], [0, *box_of(0, 3), 0], [0, *box_of(0, 3), 1], [2, *box_of(1, 2), 1]]
    assert sorted(np.delete(rows, 5, 1).tolist()) == sorted(expected) and rows[:, 5].min() > 0.99
    assert session.run(None, onnx_input(batch[1:2]))[0].shape == (0, 7)


@pytest.mark.parametrize("inside", [{}, {"decode": True}, {"nms": True}], ids=str)
def test_opencv_5_runs_our_onnx_with_the_same_boxes(tmp_path, photo, mobile, inside):
    if int(cv2.__version__[0]) < 5:
        pytest.skip("needs OpenCV 5")
    path = yolov3.export(bundled.MODEL_NAME, out=tmp_path, **inside)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    onnx.checker.check_model(path, full_check=True)
    net = cv2.dnn.readNetFromONNX(str(path))
    expected = mobile(photo)
    net.setInput(cv2.dnn.blobFromImage(photo, 1 / 255))
    if "nms" in inside:
        best = max(net.forward(), key=lambda row: row[5])[1:6]
    elif "decode" in inside:
        boxes, scores = (output[0] for output in net.forward(["boxes", "scores"]))
        best = [*boxes[scores.max(1).argmax()], scores.max()]
    else:
        heads = [output[0].transpose(1, 2, 0) for output in net.forward(["head0", "head1", "head2"])]
        xyxy, confidence, _ = mobile.backend.select(heads, Thresholds(0.25, 1, 1)).boxes
        best = [*xyxy[0], confidence[0]]
    assert np.allclose(
        np.clip(best, 0, [384, 256, 384, 256, 1]), [*expected.xyxy[0], expected.confidence[0]], atol=0.02
    )


@pytest.mark.skipif(not OPENCV4.exists(), reason="needs OpenCV 4; run make test")
def test_opencv_4_runs_our_darknet_files_with_the_same_boxes(tmp_path, photo, mobile):
    path = yolov3.export(bundled.MODEL_NAME, "darknet", tmp_path / "m", imgsz="384x256")
    np.save(tmp_path / "batch.npy", photo[None])
    files = [path.with_suffix(".cfg"), path, tmp_path / "batch.npy", tmp_path / "out.npz"]
    heads = map(str, yolov3.load_model(path).graph.heads)
    subprocess.run([OPENCV4, ROOT / "tests/opencv_oracle.py", *files, *heads], check=True)
    rows = np.vstack(list(np.load(files[-1]).values())[1::2])  # each head's raw output comes before its rows
    best = rows[rows[:, 5:].max(1).argmax()]
    expected = mobile(photo)
    centre = best[:2] * (384, 256)
    half = best[2:4] * (192, 128)
    assert np.allclose(np.clip([*centre - half, *centre + half], 0, (384, 256) * 2), expected.xyxy[0], atol=0.5)
    assert (best[5:].argmax(), best[5:].max()) == (
        expected.class_id[0],
        pytest.approx(expected.confidence[0], abs=0.01),
    )


def test_one_command_converts_darknet_files_without_pytorch(tmp_path):
    model = replace(load_model(ROOT / "tests/stored/small.cfg", allow_untrained=True), size=Size(96, 64))
    save_model(model, tmp_path / "old.weights")
    code = "import sys; sys.modules['torch'] = None; from yolov3.cli import main; main()"
    subprocess.run([sys.executable, "-c", code, "export", "--model", "old.weights"], cwd=tmp_path, check=True)
    batch = noise(64, 128, 3)
    assert error(Detector(tmp_path / "old.onnx", precision="fp32").forward(batch), reference(model, batch)) < 1e-5


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["a.onnx"], {}),
        (["a.onnx", "--nms", "--conf", 0.6], {"conf": 0.6, "iou": 0.45}),
        (["a.onnx", "--decode", "--iou", 0.7], {"iou": 0.7}),
        (["a.safetensors", "--conf", 0.1], {"conf": 0.1}),
    ],
)
def test_the_thresholds_of_an_export_are_its_defaults(cli, model_file, options, expected):
    assert cli("export", "-m", model_file, "--out", *options).status == 0
    assert load_model(options[0]).defaults == expected
    again = yolov3.export(options[0], out="again.onnx", nms=True, iou=0.5)
    assert load_model(again).defaults == {"conf": expected.get("conf", 0.25), "iou": 0.5}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": 0.3}, "unknown keyword"),
        ({"conf": 30}, "from 0 to 1"),
        ({"format": "onxx"}, "did you mean 'onnx'"),
        ({"format": "darknet", "conf": 0.3}, "cannot hold --conf"),
    ],
)
def test_wrong_options_are_refused(tmp_path, model_file, options, message):
    with pytest.raises(Yolov3Error, match=message):
        yolov3.export(model_file, out=tmp_path, **options)


def test_an_exports_conf_holds_when_we_open_it(tmp_path):
    faint = squares((1, 1, RED), (5, 2, (0, 0, 200)))
    detector = Detector(yolov3.export(square_finder(), out=tmp_path, nms=True, conf=0.9))
    assert detector(faint).labels == ["red"]
    assert detector(faint, conf=0.25).labels == ["red", "blue"]


def test_the_draft_has_the_rights_of_an_ordinary_folder(tmp_path, monkeypatch):
    modes = []

    def check(path, *_):
        modes.append(path.parent.stat().st_mode)
        return 0

    monkeypatch.setattr(exporting, "check_reopened", check)
    yolov3.export(square_finder(), "safetensors", tmp_path / "new/a")
    assert modes == [(tmp_path / "new").stat().st_mode]


def test_no_file_is_replaced_unasked(cli, tmp_path, model_file):
    write(tmp_path / "my.cfg", "my training settings")
    assert "my.cfg is there already" in cli("export", "-m", model_file, "--out", "my.weights").err
    assert [path.name for path in tmp_path.iterdir()] == ["my.cfg"]
    assert cli("export", "-m", model_file, "--out", "my.weights", "--force").status == 0
    assert "the model itself" in cli("export", "-m", "my.weights", "--format", "darknet", "--force").err
    assert "not for onnx" in cli("export", "-m", model_file, "--format", "onnx", "--out", "x.weights").err
    assert cli("export", "-m", model_file, "--out", "new/").out.strip().endswith("squares.onnx")
    assert cli("export", "-m", model_file, "--out", "v1.2").out == "v1.2.onnx\n"


@pytest.mark.parametrize("inside", [{}, {"decode": True}, {"nms": True, "conf": 0.0}], ids=str)
def test_a_wrong_export_is_caught_and_not_saved(tmp_path, monkeypatch, inside):
    wrong = square_finder()
    write_onnx = exporting.write_onnx
    wrong.weights[2].bias[:] += 0.5
    monkeypatch.setattr(exporting, "write_onnx", lambda _, *options: write_onnx(wrong, *options))
    with pytest.raises(Yolov3Error, match="not saved"):
        yolov3.export(square_finder(), out=tmp_path, **inside)
    assert not list(tmp_path.iterdir())


def test_other_onnx_files_get_a_message(cli, tmp_path, model_file):
    image = save(squares(), tmp_path / "a.png")
    path = yolov3.export(model_file)
    foreign = onnx.load(path)
    rewritten = onnx.load(path)
    foreign.ClearField("metadata_props")
    rewritten.graph.initializer[0].name = "quantised"
    cases = {"cut short": path.read_bytes()[:900], "HTML": b"<html>", "not written by": foreign.SerializeToString()}
    for message, content in (cases | {"rewritten": rewritten.SerializeToString()}).items():
        result = cli("detect", image, "--model", write(tmp_path / "bad.onnx", content))
        assert result.status == 2 and message in result.err
    assert "choose from cpu" in cli("detect", image, "-m", path, "--backend", "onnx", "--device", "azure").err

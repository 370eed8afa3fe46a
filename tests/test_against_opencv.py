"""OpenCV 4 has its own reader of Darknet files, its own layers and its own decoding."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
from darknet_cfgs import seeded_model
from support import REAL_MODELS, ROOT, error, noise, photos, reference

from yolov3 import Detector, export, load_model, save_model
from yolov3.model.graph import Graph
from yolov3.model.layers import Conv, Yolo
from yolov3.model.model import Model, seeded_weights
from yolov3.ops.boxes import xyxy_to_cxcywh
from yolov3.ops.candidates import Thresholds, decode_heads
from yolov3.ops.size import Size

PYTHON = ROOT / ".venv-opencv4/bin/python"
pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="`make test` installs OpenCV 4")
CFGS = ["yolov3", "yolov3-voc", "yolov3-openimages", "yolov3-spp", "yolov3-tiny", "yolov3-tiny-prn", "yolov3-tiny_3l"]


def opencv(model, cfg, batch, folder):
    # OpenCV's batch norm adds 1e-6 to the variance, and Darknet's 1e-5.
    shifted = {
        i: x._replace(variance=x.variance + 9e-6) if x.gamma is not None else x for i, x in model.weights.items()
    }
    save_model(replace(model, weights=shifted), folder / "net.weights")
    np.save(folder / "batch.npy", batch)
    paths = [cfg or folder / "net.cfg", *(folder / name for name in ("net.weights", "batch.npy", "out.npz"))]
    subprocess.run([PYTHON, ROOT / "tests/opencv_oracle.py", *paths, *map(str, model.graph.heads)], check=True)
    (folder / "net.weights").unlink()
    out = list(np.load(folder / "out.npz").values())
    return [raw.transpose(0, 2, 3, 1) for raw in out[::2]], np.concatenate(out[1::2])


def check(model, cfg, batch, folder):
    raw, rows = opencv(model, cfg, batch, folder)
    assert error(Detector(model, backend="torch").forward(batch), raw) < 1e-4
    detector = Detector(model)
    assert error(detector.forward(batch), raw) < 5e-3
    found = detector.backend.select([head[0] for head in raw], Thresholds(0.3, 1, 10**7)).boxes
    box, label = np.nonzero(rows[:, 5:] > 0.3)
    theirs = np.column_stack([rows[box, :4] * (batch.shape[2:0:-1] * 2), rows[box, 5 + label], label])
    ours = np.column_stack([xyxy_to_cxcywh(found.xyxy), found.confidence, found.class_id])
    assert len(ours) and abs(len(ours) - len(theirs)) <= 1e-4 * len(ours)
    for row in ours[:20]:
        assert np.isclose(theirs, row, rtol=1e-3, atol=1e-2).all(1).any()


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models(data, tmp_path, name):
    path = data / "models" / f"{name}.weights"
    check(load_model(path), path.with_suffix(".cfg"), photos((352, 256), 1), tmp_path)


@pytest.mark.parametrize("name", [*CFGS, "yolov4", "yolov4-tiny"])
def test_every_cfg_with_seeded_weights(data, tmp_path, name):
    cfg = data / "cfg" / f"{name}.cfg"
    check(load_model(cfg, imgsz=416, allow_untrained=True), cfg, photos((224, 160), 1), tmp_path)


def test_the_darknet_files_that_we_write(tmp_path):
    check(load_model("yolov3-tiny", allow_untrained=True), None, noise(160, 96), tmp_path)


@pytest.mark.parametrize("name", ["yolov2", "attention", "new_coords"])
def test_other_layers_and_heads(tmp_path, name):
    model = seeded_model(name, tmp_path)
    batch = noise(48, 32)
    _, rows = opencv(model, tmp_path / "source.cfg", batch, tmp_path)
    xyxy, scores = decode_heads([head[0] for head in reference(model, batch)], model.graph.head_layouts())
    np.testing.assert_allclose(xyxy_to_cxcywh(xyxy), rows[:, :4] * (48, 32, 48, 32), rtol=1e-3, atol=1e-3)
    is_kept = rows[:, 5:] > 0  # it zeroes the scores that its own threshold or NMS drops
    assert is_kept.sum() > 20
    np.testing.assert_allclose(scores[is_kept], rows[:, 5:][is_kept], rtol=1e-3)


def test_it_reads_our_export_of_activations_that_it_lacks(tmp_path):
    layers = (Conv(4, activation="hard_swish"), Conv(4, activation="relu6"), Conv(4, activation="hard_sigmoid"))
    graph = Graph((*layers, Conv(6, batch_norm=False, activation="linear"), Yolo(((4, 4),), (0,), 1)))
    model = Model(graph, seeded_weights(graph), ("a",), Size(8, 8))
    raw, _ = opencv(load_model(export(model, out=tmp_path / "copy.weights")), None, noise(8, 8), tmp_path)
    assert error(raw, reference(model, noise(8, 8))) < 1e-4

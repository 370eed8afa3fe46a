"""Our own model files: what they carry, and that those of earlier releases keep opening."""

import json
from dataclasses import replace

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import ROOT, error, noise, reference

from yolov3 import Yolov3Error, export, load_model, save_model
from yolov3.model.architectures import yolov3_tiny
from yolov3.model.graph import Graph
from yolov3.model.layers import Route, Yolo, renumbered
from yolov3.model.model import Model, seeded_weights
from yolov3.ops.size import Size

VERSION_2 = ROOT / "tests/stored/version2.safetensors"


def assert_is_the_sample(model):
    assert (model.names, model.size, model.resize) == (("猫", "dog"), (16, 8), "letterbox")
    assert (model.resizer.filter, model.resizer.padding) == ("nearest", 0)
    assert model.defaults == {"conf": {"*": 0.2, "dog": 0.3}, "iou": 0.5, "agnostic": True, "tile": 64}
    assert model.calibration == {14: (1.5, -0.25, 0.75, 0.5)}
    assert [head.kind for head in model.graph.heads.values()] == ["gaussian", "region", "new_coords"]
    assert model.graph.diou_beta == 0.6
    assert [head.sum() for head in reference(model, noise(16, 8))] == pytest.approx([2.8232, 4.2129, 4.4831], abs=1e-3)


def test_version_1_gets_the_settings_that_it_implied():
    model = load_model(ROOT / "tests/stored/version1.safetensors")
    assert (model.resize_filter, model.padding, model.calibration, model.graph.diou_beta) == ("bilinear", 128, {}, 0)
    assert [head.kind for head in model.graph.heads.values()] == ["yolo"]


def test_version_2_opens_whole():
    assert_is_the_sample(load_model(VERSION_2))


@pytest.mark.parametrize("name", ["copy.safetensors", "copy.onnx"])
def test_exports_carry_it_all(tmp_path, name):
    assert_is_the_sample(load_model(export(VERSION_2, out=tmp_path / name)))


def test_thresholds_follow_renamed_classes():
    assert load_model(VERSION_2, names=["dog", "fox"]).defaults["conf"] == {"*": 0.2, "fox": 0.3}


def test_info_shows_it(cli):
    shown = cli("info", "--model", VERSION_2).out
    assert all(part in shown for part in ("nearest", "grey level 0", "beta 0.6", "conf 0.2,dog=0.3", "tile 64"))
    assert json.loads(cli("info", "--model", VERSION_2, "--json").out)["defaults"]["agnostic"]


@pytest.mark.parametrize(
    ("key", "old", "new", "cause"),
    [
        ("format_version", "2", "3", "upgrade"),
        ("padding", "0", "256", "damaged"),
        ("resize_filter", "nearest", "lanczos", "damaged"),
        ("calibration", "14", "13", "damaged"),
        ("calibration", "1.5", "NaN", "damaged"),
        ("defaults", "0.3", "3", "conf must be"),
        ("layers", "gaussian", "poisson", "kind must be"),
        ("layers", "softmax", "sparsemax", "normalization must be"),
        ("layers", "[0, 3]", "[0, 4]", "layer must be 0 to 3"),
        ("layers", "0.6", '"0.6"', "damaged"),
    ],
)
def test_a_damaged_description_is_refused(tmp_path, key, old, new, cause):
    with safe_open(VERSION_2, "numpy") as file:
        metadata = file.metadata()
    save_file(load_file(VERSION_2), tmp_path / "a.safetensors", metadata | {key: metadata[key].replace(old, new)})
    with pytest.raises(Yolov3Error, match=cause):
        load_model(tmp_path / "a.safetensors")


def test_two_pyramids_with_their_own_anchors_pass_through_a_cfg(tmp_path):
    layers = [replace(x, filters=4) if getattr(x, "batch_norm", False) else x for x in yolov3_tiny(1).layers]
    backbone = 13
    shift = len(layers) + 1 - backbone
    second = [renumbered(x, lambda index: index + shift * (index >= backbone)) for x in layers[backbone:]]
    second = [replace(x, anchors=((7.5, 3),) * 6) if isinstance(x, Yolo) else x for x in second]
    graph = Graph((*layers, Route((backbone - 1,)), *second))
    model = Model(graph, seeded_weights(graph), ("a",), Size(64, 32))
    save_model(model, tmp_path / "both.weights")
    copy = load_model(tmp_path / "both.weights")
    assert copy.graph == graph
    assert error(reference(copy, noise(64, 32)), reference(model, noise(64, 32))) == 0

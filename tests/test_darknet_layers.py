"""The layers and heads of Darknet's other detectors, from their files to boxes, against plain loops."""

from dataclasses import replace

import numpy as np
import plain_darknet
import pytest
import torch
from darknet_cfgs import CFGS, STEM, conv, head, section, seeded_model
from support import error, noise, reference, write

from yolov3 import Detector, Yolov3Error, export, load_model, save_model
from yolov3.formats.cfg import read_cfg
from yolov3.formats.cfg_writing import format_cfg
from yolov3.model.network import Network
from yolov3.ops.boxes import xyxy_to_cxcywh
from yolov3.ops.candidates import decode_heads

every_cfg = pytest.mark.parametrize("name", CFGS)
DIOU_BETAS = {"new_coords": 0.6, "hard": 0.8, "weighted": 0.6}


def saved(name, folder):
    """The weights that we wrote, beside the cfg that we did not."""
    save_model(seeded_model(name, folder), folder / "net.weights")
    return (folder / "net.weights").replace(folder / "source.weights")


def plain_predictions(path, pixels):
    return plain_darknet.predictions(path.with_suffix(".cfg").read_text(), path.read_bytes(), pixels)


def assert_predicts(detector, pixels, expected):
    heads = [head[0] for head in detector.forward(pixels[None])]
    xyxy, scores = decode_heads(heads, detector.backend.head_layouts)
    np.testing.assert_allclose(np.column_stack([xyxy_to_cxcywh(xyxy), scores]), expected, rtol=1e-3, atol=1e-4)


@every_cfg
@pytest.mark.parametrize("backend", ["native", "torch", "onnx"])
def test_every_back_end_at_two_sizes(tmp_path, name, backend):
    path = saved(name, tmp_path)
    detector = Detector(path, backend=backend, precision="fp32", device="cpu", threads=2)
    for pixels in (*noise(48, 32), *noise(12, 20)):
        assert_predicts(detector, pixels, plain_predictions(path, pixels))


@every_cfg
def test_detections_follow_the_cfgs_kind_of_nms(tmp_path, name):
    path = saved(name, tmp_path)
    [pixels] = noise(16, 16)
    rows = plain_predictions(path, pixels)
    expected = plain_darknet.detections(rows, 0.1, 0.3, DIOU_BETAS.get(name, 0))
    assert (expected == plain_darknet.detections(rows, 0.1, 0.3, 0)) == (name not in DIOU_BETAS)
    found = Detector(path, imgsz=16, precision="fp32", device="cpu")(pixels, conf=0.1, iou=0.3)
    for label in range(3):
        scores = [score for score, own_label, _ in expected if own_label == label]
        np.testing.assert_allclose(found.confidence[found.class_id == label], scores, rtol=1e-4)


@every_cfg
@pytest.mark.parametrize("suffix", [".weights", ".safetensors", ".onnx"])
def test_exports_open_again(tmp_path, name, suffix):
    path = saved(name, tmp_path)
    [pixels] = noise(24, 16)
    expected = plain_predictions(path, pixels)
    copy = export(path, out=tmp_path / f"copy{suffix}", **({"decode": True} if suffix == ".onnx" else {}))
    assert load_model(copy).graph.diou_beta == DIOU_BETAS.get(name, 0)
    assert_predicts(Detector(copy, backend="torch", device="cpu"), pixels, expected)
    if suffix == ".weights":
        np.testing.assert_allclose(plain_predictions(copy, pixels), expected, rtol=1e-3, atol=1e-4)
        assert not any(word in copy.with_suffix(".cfg").read_text() for word in ("relu6", "hard_s"))


@every_cfg
def test_a_cfg_is_written_back_the_same(tmp_path, name):
    config = read_cfg(write(tmp_path / "a.cfg", "".join(CFGS[name])))
    assert read_cfg(write(tmp_path / "b.cfg", format_cfg(config))) == config


@every_cfg
def test_every_weight_has_a_gradient(tmp_path, name):
    model = seeded_model(name, tmp_path)
    network = Network(model.graph, model.weights)
    network(torch.tensor(noise(16, 16, 2)).permute(0, 3, 1, 2) / 255)[0].square().sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())
    assert sum(parameter.numel() for parameter in network.parameters()) == sum(model.graph.parameters().values())
    copy = replace(model, weights=Network(model.graph, model.weights).weights())
    assert error(reference(copy, noise(8, 8)), reference(model, noise(8, 8))) == 0


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        *((conv(4, activation="hard_swish"), conv(4, activation=x)) for x in ("h_swish", "hswish", "HardSwish")),
        *((conv(4, activation="hard_sigmoid"), conv(4, activation=x)) for x in ("h_sigmoid", "hard-sigmoid")),
        (conv(4, batch_normalize=1), conv(4, cbn=1, assisted_excitation=4000)),
        (conv(8, 3, groups=8), conv(8, 3).replace("convolutional", "depthwise")),
        (section("dropout"), section("dropout", dropblock=1)),
        (section("dropout"), section("cost", type="sse")),
        (head(), head(nms_kind="cornersnms", beta_nms=0.3)),
        (head(nms_kind="diounms"), head(nms_kind="greedynms", beta_nms=0.3)),
        *((head(), head().replace("num=3", f"num={count}")) for count in (2, 9)),
        (head(activation="logistic", new_coords=1, scale_x_y=2), head(new_coords=1, scale_x_y=2.0)),
        (section("route", layers=-1, groups=2, group_id=0), section("route_lhalf", layers=-1)),
        (
            section("shortcut", from_=-1, weights_type="per_feature", weights_normalization="relu"),
            section("shortcut", from_=-1, weights_type="per_layer", weights_normalizion="avg_relu"),
        ),
    ],
)
def test_other_ways_to_write_a_layer(tmp_path, usual, other):
    assert read_cfg(write(tmp_path / "a.cfg", STEM + other)) == read_cfg(write(tmp_path / "b.cfg", STEM + usual))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (head(new_coords=1, scale_x_y=1.05), "line 21.*needs scale_x_y=2"),
        (head(activation="leaky", new_coords=1, scale_x_y=2), "line 21.*needs activation=logistic"),
        (head(activation="logistic", new_coords=1) + section("route", layers=-2), "reads layer 1, the convolution"),
        (head() + head(), r"line 27: \[convolutional\].*reads layer 2, a head"),
        (head().replace(", 20,24", ""), "mask must be 0 to 1, not 2"),
        (conv(16) + section("region", anchors="1,1", num=2, classes=3, softmax=1), "need 4 anchor values"),
        (head("Gaussian_yolo"), "needs filters=24"),
        (head("Gaussian_yolo", values=9, yolo_point="left_top"), "yolo_point=left_top"),
        (head(nms_kind="diounms", beta_nms=0), "beta_nms must be above 0"),
        (conv(8) + section("region", anchors="1,1", classes=3), "needs softmax=1"),
        (conv(8) + section("region", anchors="1,1", classes=3, softmax=1, tree="9k.tree"), "tree=9k.tree"),
        (section("reorg", stride=4), "stride=4 does not divide its input, 24x16x8"),
        (section("reorg3d", stride=2, reverse=1), "reverse=1"),
        (conv(8) + section("scale_channels", from_=-2), "must give 1x1x8, not 24x16x8"),
        (conv(4) + section("sam", from_=-2), "must give 24x16x8, not 24x16x4"),
        (conv(8, 3, 2) + section("shortcut", from_="-1,-2"), "differ in size"),
        (section("shortcut", from_=-1, weights_type="per_pixel"), "weights_type=per_pixel.*per_channel"),
    ],
)
def test_refusals_name_the_cause(tmp_path, layers, message):
    with pytest.raises(Yolov3Error, match=message):
        read_cfg(write(tmp_path / "a.cfg", STEM + layers))

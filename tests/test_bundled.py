"""The built-in model, and the backbone that it was trained from."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import error, noise, reference, square_dataset
from torch import nn
from training_support import same_weights, small_task

from yolov3 import Detector, bundled, evaluate, load_model, train
from yolov3.formats.timm import read_mobilenet
from yolov3.model.architectures import yolov3_mobile
from yolov3.model.network import Network
from yolov3.ops.boxes import iou


def test_detect_needs_no_model_and_says_what_it_uses(cli):
    result = cli("detect", bundled.SAMPLE_PHOTO, "--json")
    [box] = json.loads(result.out)["detections"]
    assert box["name"] == "person" and iou(np.array(box["xyxy"]), np.array([20, 15, 365, 512])) > 0.7
    [hint] = [line for line in result.err.splitlines() if "yolov3-mobile" in line]
    assert "tvmonitor" in hint and "--model yolov3 " in hint
    assert "knows" not in cli("detect", bundled.SAMPLE_PHOTO, "--json", "--model", "yolov3-mobile").err
    assert "--model" in cli("detect", bundled.SAMPLE_PHOTO, "--cfg", "my.cfg").err


def test_the_file_is_small_and_holds_our_architecture():
    model = load_model()
    assert bundled.MODEL_FILE.stat().st_size < 8e6 and model.graph == yolov3_mobile(20, model.graph.anchors)
    assert error(Detector().forward(batch := noise(96, 64)), reference(model, batch)) < 1e-2


def test_its_accuracy(data):
    assert evaluate(data / "voc2007").voc07 > 0.7


def test_training_starts_from_it_and_leaves_its_first_layers(tmp_path):
    scores = train(square_dataset(tmp_path / "d", 4), epochs=2, batch=2, imgsz=64, freeze=0, out=tmp_path / "run")
    assert same_weights(bundled.MODEL_NAME, scores.model, [0, 19]) and not same_weights(
        bundled.MODEL_NAME, scores.model, [21]
    )


@pytest.mark.parametrize(("acceleration", "tolerance"), [("none", 1e-3), ("auto", 1e-2)])
def test_the_engine_runs_the_fixed_layers_as_pytorch_would(tmp_path, acceleration, tolerance):
    dataset = square_dataset(tmp_path, 4)

    def losses(**settings):
        run = small_task(dataset, model=bundled.MODEL_NAME, imgsz=64, **settings)
        return run.step(backbone_layers=62, is_frozen=True)([run.batch(0)], torch.tensor(0.0)).tolist()

    plain = losses(fixed_stride=0, acceleration="none")
    assert losses(fixed_stride=8, acceleration=acceleration) == pytest.approx(plain, rel=tolerance)


def test_timms_mobilenet_is_read_as_its_own_modules_compute(tmp_path):
    torch.manual_seed(0)
    state = {}

    def unit(x, conv_name, norm_name, filters, size=1, stride=1, groups=1, clip=True):
        conv, norm = (
            nn.Conv2d(x.shape[1], filters, size, stride, size // 2, groups=groups, bias=False),
            nn.BatchNorm2d(filters),
        )
        norm.running_mean.normal_(std=0.1)
        norm.running_var.uniform_(0.1, 0.3)
        state.update(conv.state_dict(prefix=f"{conv_name}.") | norm.state_dict(prefix=f"{norm_name}."))
        return norm.eval()(conv(x)).clamp(0, 6) if clip else norm.eval()(conv(x))

    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    images = torch.rand(1, 3, 64, 64)
    x = unit((images - mean) / spread, "conv_stem", "bn1", 32, 3, 2)
    stem, x = (
        x,
        unit(
            unit(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1", 32, 3, 1, 32),
            "blocks.0.0.conv_pw",
            "blocks.0.0.bn2",
            16,
            clip=False,
        ),
    )
    for stage, (filters, blocks, stride) in enumerate(
        [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)], 1
    ):
        for block in range(blocks):
            at, wide = f"blocks.{stage}.{block}", 6 * x.shape[1]
            y = unit(x, f"{at}.conv_pw", f"{at}.bn1", wide)
            y = unit(y, f"{at}.conv_dw", f"{at}.bn2", wide, 3, 1 if block else stride, wide)
            x = unit(y, f"{at}.conv_pwl", f"{at}.bn3", filters, clip=False) + (x if block else 0)
    x = unit(x, "conv_head", "bn2", 1280)
    save_file(state, tmp_path / "model.safetensors")
    model = read_mobilenet(tmp_path / "model.safetensors")
    network = Network(model.graph, model.weights).eval()
    # Only the first layer's padding differs: black, where timm's is the mean colour.
    torch.testing.assert_close(network.blocks[0](images)[..., 1:, 1:], stem[..., 1:, 1:], atol=1e-4, rtol=0)
    torch.testing.assert_close(network(stem, first=1)[0], x, atol=1e-3, rtol=0)

"""Checkpoints of other projects see the pixels that they saw there, and give the same outputs."""

import zipfile

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from support import square_dataset, write
from torch import nn

import yolov3
from yolov3 import Detector, Yolov3Error, load_model, open_dataset
from yolov3.ops.resizing import GREY
from yolov3.training.settings import make_settings
from yolov3.training.starting import starting_detector

CFG = """[net]\nwidth=96\nheight=96
[convolutional]\nbatch_normalize=1\nfilters=8\nsize=3\nstride=32\npad=1\nactivation=leaky
[maxpool]\nsize=2\nstride=1
[convolutional]\nfilters=6\nsize=1\nactivation=linear
[yolo]\nmask=0\nanchors=8,6\nclasses=1\nscale_x_y=1.2\nnms_kind=diounms
"""
PHOTO = np.random.default_rng(0).integers(0, 256, (437, 900, 3), np.uint8)


def port(conv, norm, epsilon):
    """The network of CFG, and its state dict under the names that a port gives to its modules."""
    torch.manual_seed(0)
    first, batch_norm, last = nn.Conv2d(3, 8, 3, 32, 1, bias=False), nn.BatchNorm2d(8, epsilon), nn.Conv2d(8, 6, 1)
    batch_norm.running_var.fill_(1e-4)  # so small that the epsilon matters
    batch_norm.weight.data.fill_(0.03)
    batch_norm.bias.data.fill_(-0.5)  # below the zeros that pad the pool
    modules = {f"0.{conv.format(0)}": first, f"0.{norm.format(0)}": batch_norm, f"2.{conv.format(2)}": last}
    state = {f"module_list.{name}.{key}": x for name, own in modules.items() for key, x in own.state_dict().items()}
    pool = nn.ZeroPad2d((0, 1, 0, 1)), nn.MaxPool2d(2, 1)
    return nn.Sequential(first, batch_norm, nn.LeakyReLU(0.1), *pool, last).eval(), state


def assert_same_scores(path, network, pixels):
    with torch.no_grad():
        head = network(torch.tensor(pixels).permute(2, 0, 1)[None] / 255)[0].sigmoid()
    expected = (head[4] * head[5]).flatten().numpy()
    write(path.with_suffix(".cfg"), CFG)
    Image.fromarray(PHOTO).save(photo := path.with_suffix(".png"))
    for model in (path, yolov3.export(path, out=path.with_suffix(".safetensors"))):
        found = Detector(model, precision="fp32")(photo, conf=0)
        assert len(found) >= 3
        assert np.abs(found.confidence[:, None] - expected).min(1).max() < 1e-5


def save_as_in_2020(checkpoint, path, is_zip):
    """NumPy 1 had its functions in `numpy.core`, and PyTorch before 1.6 wrote no zip."""
    torch.save(checkpoint, path, _use_new_zipfile_serialization=is_zip)
    if not zipfile.is_zipfile(path):
        path.write_bytes(path.read_bytes().replace(b"numpy._core.", b"numpy.core."))


@pytest.mark.parametrize("kind", ["old", "zip", "bare"])
def test_ultralytics_archive_checkpoints(tmp_path, kind):
    network, state = port("Conv2d", "BatchNorm2d", 1e-4)
    extras = {"epoch": 7, "best_fitness": np.array([0.4]), "training_results": "0/9 0.1\n", "lr": np.float64(0.01)}
    checkpoint = extras | {"model": state | {"total_ops": torch.zeros(1)}, "optimizer": None}
    save_as_in_2020(state if kind == "bare" else checkpoint, tmp_path / "best.pt", kind == "zip")
    with pytest.raises(Yolov3Error, match=r"ultralytics/yolov3 checkpoint.*give --cfg"):
        load_model(tmp_path / "best.pt")
    letterboxed = np.pad(cv2.resize(PHOTO, (96, 47)), [(8, 9), (0, 0), (0, 0)], constant_values=114)
    assert_same_scores(tmp_path / "best.pt", network, letterboxed)
    assert not [entry for entry in torch.serialization.get_safe_globals() if "_Skipped" in str(entry)]


@pytest.mark.parametrize(
    ("extras", "cfg"),
    [({"best_fitness_ap50": np.array([0.4])}, CFG), ({}, CFG.replace("scale_x_y=1.2", "scale_x_y=2\nnew_coords=1"))],
)
def test_checkpoints_of_the_yolov4_forks_decode_as_they_do_there(tmp_path, extras, cfg):
    network, state = port("Conv2d", "BatchNorm2d", 1e-4)
    torch.save(extras | {"model": state}, tmp_path / "best.pt")
    write(tmp_path / "best.cfg", cfg)
    pixels = PHOTO[:96, :96]
    with torch.no_grad():
        head = network(torch.tensor(pixels).permute(2, 0, 1)[None] / 255)[0].sigmoid().numpy()
    centre = (2 * head[:2, 1, 1] - 0.5 + 1) * 32
    half = (2 * head[2:4, 1, 1]) ** 2 * [8, 6] / 2
    found = Detector(tmp_path / "best.pt", precision="fp32")(pixels, conf=0)
    assert np.abs(found.xyxy - [*centre - half, *centre + half]).max(1).min() < 1e-3


def test_pytorch_yolov3_checkpoints(tmp_path):
    network, state = port("conv_{}", "batch_norm_{}", 1e-5)
    torch.save(state, tmp_path / "ckpt.pth")
    square = torch.tensor(np.pad(PHOTO, [(231, 232), (0, 0), (0, 0)])).permute(2, 0, 1)
    pixels = nn.functional.interpolate(square[None], 96, mode="nearest")[0].permute(1, 2, 0).numpy()
    assert_same_scores(tmp_path / "ckpt.pth", network, pixels)


def test_a_pickled_network_gets_advice_that_can_be_followed(tmp_path):
    network, _ = port("Conv2d", "BatchNorm2d", 1e-4)
    torch.save({"model": network}, tmp_path / "whole.pt")
    with pytest.raises(Yolov3Error, match=r"refused.*Later Ultralytics models cannot be read"):
        load_model(tmp_path / "whole.pt")


def test_a_fine_tuned_model_detects_with_the_filter_and_padding_that_training_draws(tmp_path):
    torch.save(port("conv_{}", "batch_norm_{}", 1e-5)[1], tmp_path / "ckpt.pth")
    write(tmp_path / "ckpt.cfg", CFG)
    settings = make_settings({"model": str(tmp_path / "ckpt.pth"), "refit_anchors": False})
    model = starting_detector(open_dataset(square_dataset(tmp_path / "d", 2)), settings).model
    assert (model.resize_filter, model.padding) == ("bilinear", GREY)

"""Training on several datasets, of which each labels only some of the classes."""

import json

import numpy as np
import pytest
import torch
from support import BLUE, RED, save, squares, write
from training_support import CFG, small_task

from yolov3 import load_model
from yolov3.training.batch import Targets, collate_unlabelled
from yolov3.training.graphs import padded
from yolov3.training.heads import with_class_count
from yolov3.training.loss import YoloLoss
from yolov3.training.targets import unlabelled_classes


def one_class(root, name, colour):
    """Its images are all of one colour, so that a pixel tells which dataset it is from."""
    for split in ("train", "val"):
        for index in range(3):
            pixels = squares((index, 1, (255, 255, 255)))
            pixels[pixels.sum(-1) == 0] = colour
            save(pixels, root / f"images/{split}/{index}.png")
            write(root / f"labels/{split}/{index}.txt", f"0 {(index + 0.5) / 8} 0.375 0.125 0.25\n")
    write(root / "data.yaml", f"train: images/train\nval: images/val\nnames: [{name}]\n")
    return root


@pytest.fixture
def both(tmp_path):
    return [one_class(tmp_path / "cats", "cat", RED), one_class(tmp_path / "dogs", "dog", BLUE)]


@pytest.mark.parametrize("class_logits", [(9, -9), (-9, 9), (0, 0), (-1, 2)])
def test_a_missing_box_rules_out_only_the_labelled_classes(class_logits):
    """Class 1 is unlabelled in the left half."""
    graph = with_class_count(load_model(CFG, allow_untrained=True).graph, 2)
    one_anchor = torch.tensor([0, 0, 0, 0, 1.0, *class_logits]).repeat(3)[None, :, None, None]
    heads = [one_anchor.repeat(1, 1, side, side).requires_grad_() for side in (2, 4)]
    left = collate_unlabelled(1, np.array([0]), np.array([[0, 0, 16, 32]]), np.array([[0, 1]]))
    targets = Targets.of([{"boxes": [], "labels": []}])._replace(unlabelled=left)
    loss = YoloLoss(graph)(heads, targets)["no_object"]

    objectness, labelled, unlabelled = 1 / (1 + np.exp(-np.array([1.0, *class_logits])))
    share = labelled / (labelled + unlabelled)
    assert loss.item() == pytest.approx(-30 * np.log(1 - objectness) - 30 * np.log(1 - share * objectness), rel=1e-4)
    loss.backward()
    gradient = heads[1].grad.view(3, 7, 4, 4)
    assert gradient.isfinite().all() and not gradient[:, 5:].any()
    assert (gradient[:, 4, :, :2].max() < 1e-3) == (class_logits == (-9, 9))


def test_unlabelled_classes_follow_their_pixels_through_mosaics_and_mixup(both):
    run = small_task(both, mixup=0.5, hue=0, saturation=1, exposure=1, zoom=(1.2, 1.3))
    has_both = 0
    for number in range(4):
        batch = padded(run.batch(number))
        images = run.task.store.render(batch).flatten(1, 2).int()
        rows, columns = np.mgrid[: batch.size.height, : batch.size.width].reshape(2, -1) + 0.5
        points = torch.tensor(np.column_stack([columns, rows] * 2)).float().expand(len(images), -1, -1)
        cat, dog = unlabelled_classes(batch.targets.unlabelled, points).unbind(-1)
        red, green, blue = images.unbind(-1)
        shows_cats_dataset, shows_dogs_dataset = red > green + 20, blue > green + 20
        is_clear = green == 0
        assert torch.equal(dog[is_clear], shows_cats_dataset[is_clear])
        assert torch.equal(cat[is_clear], shows_dogs_dataset[is_clear])
        has_both += int((cat & dog).sum())
    assert has_both


def test_the_command_joins_renames_and_resumes(cli, both):
    options = ["--model", CFG, "--epochs", 1, "--set", "acceleration=none", "--json"]
    done = cli("train", *both, "--rename", "dog=pup", "--classes", "pup,cat", "--out", "run", *options)
    scores = json.loads(done.out)
    assert load_model(scores["model"]).names == ("pup", "cat") and scores["images"] == 6
    assert json.loads(cli("train", "--resume", "run", "--json").out)["per_class"] == scores["per_class"]
    assert "one folder" in cli("pretrain", *both).err and "is for train" in cli("pretrain", both[0], "--tile").err

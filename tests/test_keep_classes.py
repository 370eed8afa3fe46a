"""New classes on a second pyramid, beside old ones that stay exactly as they were."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import BLUE, ROOT, noise, reference, square_dataset, squares
from training_support import CFG, same_weights

from yolov3 import Callback, Detector, Yolov3Error, load_model, open_dataset, save_model, train
from yolov3.model.architectures import yolov3_mobile, yolov3_tiny
from yolov3.model.model import Model, seeded_weights
from yolov3.ops.candidates import decode_heads
from yolov3.ops.size import Size
from yolov3.training.heads import with_class_count
from yolov3.training.pyramids import add_pyramid, split_pyramids
from yolov3.training.settings import make_settings
from yolov3.training.starting import starting_detector

SMALL = load_model(CFG, allow_untrained=True).graph


def seeded(graph=SMALL, names=("cat", "dog", "Red"), **fields):
    graph = with_class_count(graph, len(names))
    return Model(graph, dict(seeded_weights(graph)), names, Size(128, 128), **fields)


def candidates(model, name):
    """Every box that has a chance of being the class, with its score, from the plain PyTorch network."""
    heads = [head[0] for head in reference(model, noise(64, 64))]
    xyxy, scores = decode_heads(heads, model.graph.head_layouts())
    table = np.column_stack([xyxy, scores[:, model.names.index(name)]])
    return table[table[:, 4] > 1e-8]


@pytest.fixture
def grow(tmp_path):
    """What a run starts with, for a dataset of the given two classes."""

    def start(model, names, keep="all", **given):
        save_model(model, tmp_path / "old.safetensors")
        dataset = open_dataset(square_dataset(tmp_path / "data", 2, names))
        settings = make_settings({"model": tmp_path / "old.safetensors", "keep_classes": keep, **given})
        return starting_detector(dataset, settings)

    return start


def joined(start):
    return add_pyramid(start.kept, start.model)


@pytest.mark.parametrize("graph", [SMALL, yolov3_tiny(), yolov3_mobile()], ids=["small", "tiny", "mobile"])
def test_each_class_gets_the_boxes_of_its_own_network(grow, graph):
    old = seeded(graph)
    start = grow(old, ("a", "b"))
    grown = joined(start)
    assert grown.names == ("cat", "dog", "Red", "a", "b")
    assert np.allclose(candidates(grown, "dog"), candidates(old, "dog"))
    assert np.allclose(candidates(grown, "b"), candidates(start.model, "b"))
    assert [(x.graph, x.names) for x in split_pyramids(grown)] == [(x.graph, x.names) for x in (old, start.model)]


def test_a_grown_model_grows_again_even_from_darknet_files(grow, tmp_path):
    once = joined(grow(seeded(), ("a", "b")))
    save_model(once, tmp_path / "grown.weights")
    twice = joined(grow(load_model(tmp_path / "grown.weights"), ("c", "d"), "b,cat"))
    assert twice.names == ("cat", "b", "c", "d") and len(twice.graph.heads) == 6
    assert len({head.anchors for head in twice.graph.heads.values()}) == 1
    for name in ("cat", "b"):
        assert np.allclose(candidates(twice, name), candidates(once, name))


@pytest.mark.parametrize("keep", ["all", "a,b"])
def test_a_pyramid_with_no_class_left_is_dropped(grow, keep):
    once = joined(grow(seeded(names=("cat", "dog")), ("a", "b")))
    relearned, kept = (("a", "b"), "cat") if keep == "all" else (("cat", "dog"), "b")
    start = grow(once, relearned, keep)
    assert joined(start).names == once.names and len(joined(start).graph.heads) == 4
    assert np.allclose(candidates(joined(start), kept), candidates(once, kept))
    assert np.allclose(candidates(start.model, relearned[0])[:, 4], candidates(once, relearned[0])[:, 4])


@pytest.mark.parametrize(
    ("defaults", "given", "change"),
    [
        ({}, {"imgsz": 64}, "at 64x64 instead of 128x128"),
        ({}, {"tile": True}, "in tiles of 128 pixels instead of in whole images"),
        ({"tile": True}, {"tile": False}, "in whole images instead of in tiles of 128 pixels"),
        ({"tile": 96}, {"tile_size": 64}, "in tiles of 64 pixels instead of in tiles of 96 pixels"),
    ],
)
def test_another_input_for_the_kept_classes_is_warned_of(grow, caplog, defaults, given, change):
    grow(seeded(defaults=defaults), ("a", "b"), **given)
    assert f"the kept classes will detect {change}" in caplog.text


def test_the_kept_classes_otherwise_detect_as_they_did(grow, caplog):
    old = seeded(resize="letterbox", resize_filter="nearest", padding=0, defaults={"tile": True, "agnostic": True})
    grown = joined(grow(old, ("a", "b"), imgsz=128, tile=True))
    assert (grown.resizer, grown.defaults) == (old.resizer, old.defaults)
    assert "will detect" not in caplog.text


def test_a_class_of_both_is_kept_or_learned_as_the_list_says(grow, caplog):
    old = seeded(resize="stretch", defaults={"conf": {"cat": 0.4, "dog": 0.5}, "iou": 0.6})
    assert grow(old, ("red", "blue")).model.names == ("blue",) and "labels are not learned: red" in caplog.text
    start = grow(old, ("red", "blue"), ["cat"])
    assert start.model.names == ("red", "blue") and start.kept.names == ("cat", "red", "blue")
    assert "1 of the starting model's classes, namely dog" in caplog.text
    assert (joined(start).resize, joined(start).defaults) == ("stretch", {"conf": {"cat": 0.4}, "iou": 0.6})


def test_a_plain_run_names_what_it_forgets_and_trains_one_pyramid(grow, caplog):
    grown = joined(grow(seeded(), ("a", "b")))
    start = grow(grown, ("b", "new"), keep=None)
    assert "namely cat, dog, Red, a. To add your classes" in caplog.text
    assert start.kept is None and len(start.model.graph.heads) == 2
    assert np.allclose(candidates(start.model, "b")[:, 4], candidates(grown, "b")[:, 4])


@pytest.mark.parametrize(
    ("old", "names", "keep", "message"),
    [
        (("cat", "dog"), ("a", "b"), "dgo", "dog"),
        (("cat", "dog"), ("cat", "dog"), "all", "without --keep-classes"),
        (("cat", "dog", "cow"), ("cat", "dog"), "cat,dog", "nothing is left to learn"),
        (("0", "1", "2"), ("a", "1"), "all", "only a number"),
        (("cat", "dog"), ("0", "1"), "all", "--rename 0=NAME"),
    ],
)
def test_what_cannot_be_kept_is_refused(grow, old, names, keep, message):
    with pytest.raises(Yolov3Error, match=message):
        grow(seeded(names=old), names, keep)


def test_a_run_learns_new_classes_and_resumes_without_the_old_file(tmp_path):
    class Copy(Callback):
        def on_validation(self, trainer, scores):
            shutil.copytree(trainer.folder.path, tmp_path / f"at{trainer.epoch:.0f}")

    old = replace(seeded(), calibration={9: (1.5, 1, 1, 0)})
    save_model(old, tmp_path / "old.safetensors")
    data = square_dataset(tmp_path / "data", 4, ("red", "a"))
    options = {"epochs": 3, "batch": 2, "acceleration": "none", "callbacks": [Copy()]}
    scores = train(data, tmp_path / "old.safetensors", keep_classes="all", out=tmp_path / "run", **options)
    grown = load_model(scores.model)
    assert grown.names == ("cat", "dog", "Red", "a") and grown.calibration[9] == (1.5, 1, 1, 0)
    assert not np.allclose(split_pyramids(grown)[1].weights[5].kernel, old.weights[5].kernel)
    before, after = (Detector(model)(noise(128, 64)[0], conf=0.1, classes=[0, 1, 2]) for model in (old, grown))
    # Rounding can swap boxes of nearly equal scores.
    is_same = (abs(before.xyxy[:, None] - after.xyxy).max(2) < 0.05) & (before.class_id[:, None] == after.class_id)
    assert len(before) == len(after) > 0 and is_same.any(1).all()

    (tmp_path / "old.safetensors").unlink()
    assert same_weights(train(resume=tmp_path / "at1").model, scores.model)


def test_a_checkpoint_of_format_version_3_still_resumes(tmp_path):
    """Half a run on two datasets, which adds a and b to `square_finder`'s classes."""
    shutil.copytree(ROOT / "tests/stored/run3", tmp_path / "run")
    data = [square_dataset(tmp_path / "one", 2, ("a", "b")), square_dataset(tmp_path / "two", 3, ("a", "b"))]
    scores = train(data, resume=tmp_path / "run")
    assert [row["epoch"] for row in scores.history] == [1, 2]
    grown = load_model(scores.model)
    assert grown.names == ("red", "blue", "a", "b") and list(grown.calibration) == [max(grown.graph.heads)]
    assert Detector(grown)(squares((2, 1, BLUE)), classes=["red", "blue"]).labels == ["blue"]

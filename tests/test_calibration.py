"""Scores that match precision: the fit, and its folding into a model's weights."""

from dataclasses import replace

import numpy as np
import pytest
from support import RED, noise, save, square_dataset, square_finder, squares, write
from training_support import same_weights

from yolov3 import Detector, Yolov3Error, load_model, open_dataset, save_model, train
from yolov3.training.calibration import calibrate, uncalibrated
from yolov3.training.detection_task import DetectionTask
from yolov3.training.platt_scaling import Calibration, fit_calibration
from yolov3.training.scored_boxes import ScoredBoxes, scored_boxes


def scored(objectness, classes, class_id=0, is_right=False):
    return ScoredBoxes(*np.broadcast_arrays(objectness, classes, 1.0, class_id, is_right))


def simulated(truth, count, seed=0):
    """Boxes that are right as often as `truth` says."""
    rng = np.random.default_rng(seed)
    boxes = scored(rng.normal(-2, 2, count), rng.normal(1, 2, count))
    return boxes._replace(is_right=rng.random(count) < truth.scores(boxes))


def half_right(root, scale=1):
    """Each image has two equal squares, and one of them is labelled."""
    for split, count in [("train", 1), ("val", 20)]:
        for index in range(count):
            pixels = squares((index % 8, 0, RED), (3, 2, RED), size=(128 * scale, 64 * scale))
            save(pixels, root / f"images/{split}/{index}.png")
            row = np.array([3.5 / 8, 2.5 / 4, 1 / 8, 1 / 4]) / scale
            write(root / f"labels/{split}/{index}.txt", "0 " + " ".join(map(str, row)))
    write(root / "data.yaml", "train: images/train\nval: images/val\nnames: [red, blue]\n")
    return root


@pytest.mark.parametrize("truth", [Calibration(1.6, 1.6), Calibration(0.7, -1, 1.3, 0.5), Calibration(1, 4)])
def test_the_fit_finds_the_true_calibration(truth):
    assert fit_calibration(simulated(truth, 30_000)) == pytest.approx(truth, abs=0.25)


@pytest.mark.parametrize("count", [1, 3, 10])
def test_a_handful_of_boxes_gives_a_mild_fit(count):
    """The boxes are perfectly separable, so without a prior the gain would be infinite."""
    logits = np.r_[np.full(count, -0.5), np.full(count, -1.0)]
    fit = fit_calibration(scored(logits, 3.0, is_right=logits > -0.7))
    assert fit == pytest.approx(Calibration(), abs=1.2) and 0.7 < fit.objectness_gain < 1.5


def test_a_common_class_does_not_spoil_the_ranking_of_a_rare_one():
    """For the common class only objectness matters. The rare one's false alarms have a high objectness."""
    common = simulated(Calibration(2, 1, 0.3, 2), 10_000)
    is_right = np.arange(40) < 20
    rare = scored(np.where(is_right, -1.0, 0), np.where(is_right, 0.0, -2), 1, is_right)
    scores = fit_calibration(ScoredBoxes.joined([common, rare])).scores(rare)
    assert scores[is_right].min() > scores[~is_right].max()


def test_the_weights_carry_the_calibration_and_it_can_be_undone(tmp_path):
    data = half_right(tmp_path / "data")
    model = square_finder()
    image = squares((1, 1, RED))
    calibrated = calibrate(model, data)
    assert Detector(model)(image).confidence[0] > 0.99
    save_model(calibrated, tmp_path / "darknet.weights")
    assert Detector(tmp_path / "darknet.weights", resize="rect")(image).confidence == pytest.approx([0.55], abs=0.15)

    save_model(calibrated, tmp_path / "model.safetensors")
    undone = uncalibrated(load_model(tmp_path / "model.safetensors"))
    twice = calibrate(tmp_path / "model.safetensors", data)
    for name in ("kernel", "bias"):
        assert np.allclose(undone.weights[2].arrays()[name], model.weights[2].arrays()[name], atol=1e-5)
        assert np.allclose(twice.weights[2].arrays()[name], calibrated.weights[2].arrays()[name], atol=1e-3)


@pytest.mark.parametrize("scale", [1, 2])
def test_the_boxes_that_are_fitted_are_the_detectors_own(tmp_path, scale):
    samples = open_dataset(half_right(tmp_path, scale)).split("val")[:3]
    detector = Detector(replace(square_finder(), defaults={"tile": scale > 1}))
    boxes = scored_boxes(detector, samples, {0: 0})
    found = detector([sample.image for sample in samples], conf=0.001, classes=[0])
    assert Calibration().scores(boxes) == pytest.approx(np.concatenate([own.confidence for own in found]), abs=1e-4)
    assert boxes.is_right.sum() == 3


def test_classes_that_an_image_leaves_unlabelled_are_not_fitted(tmp_path):
    samples = [replace(x, unlabelled_classes=frozenset({0})) for x in open_dataset(half_right(tmp_path)).split("val")]
    assert not len(scored_boxes(Detector(square_finder()), samples[:2], {0: 0}).is_right)


def test_a_model_that_finds_nothing_stays_as_it_is(tmp_path):
    data = square_dataset(tmp_path, 1)
    save(noise(128, 64)[0] // 8, data / "images/val/val0.png")
    assert not calibrate(square_finder(), data).calibration
    with pytest.raises(Yolov3Error, match="no boxes of the model's classes"):
        calibrate(square_finder(("cat", "dog")), data)


def test_a_run_that_stops_while_calibrating_ends_like_an_unbroken_one(tmp_path, monkeypatch):
    data = half_right(tmp_path / "data")
    save_model(square_finder(), tmp_path / "start.safetensors")
    options = {"epochs": 1, "lr": 0, "acceleration": "none", "refit_anchors": False}
    whole = train(data, tmp_path / "start.safetensors", out=tmp_path / "whole", **options)
    assert load_model(whole.model).calibration and not load_model(tmp_path / "whole/last.safetensors").calibration
    assert max(found.confidence.max() for found in whole.predictions.values()) < 0.7  # it reports the calibrated model
    assert "too short" in whole.notes[0] and "too short" in (tmp_path / "whole/report.html").read_text("utf-8")
    assert [row["epoch"] for row in whole.history] == [1]

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(DetectionTask, "calibrated", lambda *_: 1 / 0)
        train(data, tmp_path / "start.safetensors", out=tmp_path / "broken", **options)
    for _ in range(2):
        assert same_weights(train(resume=tmp_path / "broken").model, whole.model)

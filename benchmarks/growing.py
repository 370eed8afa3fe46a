"""The accuracy figures of the training pages: (calibration | keep | joined) VOC2007, or tiles BCCD."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import tiles

from yolov3 import calibrate, evaluate, load_model, open_dataset, train
from yolov3.data.dataset import Dataset
from yolov3.data.writing import write_dataset
from yolov3.evaluation.result import Evaluation
from yolov3.evaluation.voc import IGNORED, TRUE_POSITIVE
from yolov3.training.calibration import uncalibrated

BANDS = (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 1)
OLD_CLASSES = ["person", "cat", "dog", "car"]


def print_bands(title: str, scores: Evaluation) -> None:
    """The mean score and the precision of the boxes in each band."""
    confidence = np.concatenate([found.confidence for found in scores.predictions.values()])
    outcome = np.concatenate([scores.matches[sample].outcome for sample in scores.predictions])
    band = np.where(outcome == IGNORED, 0, np.digitize(confidence, BANDS, right=True))
    cells = []
    for number in np.unique(band[band > 0]):
        inside = band == number
        precision = np.mean(outcome[inside] == TRUE_POSITIVE)
        cells.append(f"{confidence[inside].mean():.2f}/{precision:.2f} ({inside.sum()})")
    print(f"{title}: AP {100 * scores.ap:.2f}, AP50 {100 * scores.ap50:.2f}; score/precision {', '.join(cells)}")


def print_ap50(title: str, scores: Evaluation) -> None:
    classes = ", ".join(f"{name} {100 * own['ap50']:.1f}" for name, own in scores.per_class.items())
    print(f"{title}: AP {100 * scores.ap_uncapped:.1f}, AP50 {100 * scores.ap50_uncapped:.1f} ({classes})")


def saved(dataset: Dataset, folder: Path, **splits: list) -> Path:
    write_dataset(replace(dataset, splits=splits), folder, "yolo")
    return folder


def calibration(data: str, _: Path) -> None:
    """Fit on one half of the validation images, and check on the other."""
    dataset = open_dataset(data)
    samples = dataset.split("val")
    halves = replace(dataset, splits={"val": samples[:250], "test": samples[250:]})
    raw = uncalibrated(load_model(None))
    for fitted, checked in [("val", "test"), ("test", "val")]:
        print_bands("raw", evaluate(halves, raw, split=checked))
        print_bands("calibrated", evaluate(halves, calibrate(raw, halves, fitted), split=checked))


def keep(data: str, folder: Path) -> None:
    """Two animals under new names, so that their classes start from nothing."""
    animals = open_dataset(data, rename={"horse": "equine", "cow": "bovine"}, classes=["equine", "bovine"])
    train_split, val = (
        [sample for sample in animals.split(name) if sample.labels.classes] for name in ("train", "val")
    )
    path = saved(animals, folder / "animals", train=train_split[:200], val=val)
    print_ap50("old classes, before", evaluate(data, classes=OLD_CLASSES))
    kept = train(path, keep_classes="all", epochs=4, out=folder / "kept")
    print_ap50("new classes, --keep-classes all", kept)
    print_ap50("old classes, --keep-classes all", evaluate(data, kept.model, classes=OLD_CLASSES))
    plain = train(path, epochs=4, out=folder / "plain")
    print_ap50("new classes, plain", plain)


def joined(data: str, folder: Path) -> None:
    """Riders are unlabelled in the dataset of horses. The other dataset has people, and no horses."""
    both = open_dataset(data, classes=["horse", "person"])
    horses = [sample for sample in both.split("train") if 0 in sample.labels.classes][:120]
    horses = [replace(sample, labels=sample.labels.take(sample.labels.class_id == 0)) for sample in horses]
    people = [sample for sample in both.split("train") if sample.labels.classes == {1}][:120]
    parts = {"train": slice(100), "val": slice(100, None)}
    paths = [
        saved(both, folder / name, **{split: samples[part] for split, part in parts.items()})
        for name, samples in [("horses", horses), ("people", people)]
    ]
    merged = saved(both, folder / "merged", **{split: horses[part] + people[part] for split, part in parts.items()})
    riders = replace(both, splits={"val": [sample for sample in both.split("val") if 0 in sample.labels.classes]})
    for title, source in [("joined", paths), ("merged", merged)]:
        model = train(source, epochs=4, imgsz=288, out=folder / f"run-{title}").model
        print_ap50(f"{title}, on images of horses", evaluate(riders, model))
        print_ap50(f"{title}, on all images", evaluate(both, model))


def tiled(data: str, folder: Path) -> None:
    """Both runs take about as many steps."""
    tiles.COLUMNS = tiles.ROWS = 5
    photos = open_dataset(data)
    splits = {}
    for name, count in [("train", 125), ("val", 50)]:
        (folder / name).mkdir()
        splits[name] = tiles.mosaics(replace(photos, splits={"val": photos.split(name)[:count]}), folder / name)
    path = saved(photos, folder / "mosaics", **splits)
    with_tiles = train(path, tile=True, epochs=1, out=folder / "tiled")
    print_ap50("trained with --tile", with_tiles)
    steps = int(with_tiles.history[-1]["step"])
    whole = train(path, epochs=steps, out=folder / "whole")
    print_ap50(f"trained whole, {steps} steps", whole)
    print_ap50("trained whole, detecting with --tile", evaluate(path, whole.model, tile=True))


if __name__ == "__main__":
    experiment = {"calibration": calibration, "keep": keep, "joined": joined, "tiles": tiled}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as temporary:
        experiment(sys.argv[2], Path(temporary))

"""What `label --pick` gains over a random choice: VOC_FOLDER [SEED...].

For each seed, a model learns from a few random photos. It picks more from a pool, and as many are drawn at random.
A new model learns from each enlarged set, with the dataset's own labels, and is scored on photos outside the pool.
Every model starts from ImageNet's MobileNetV2, since the built-in model has seen VOC's training photos.
Each photo of the pool shows one of the classes. The script also counts the useful picks from a half-empty pool.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolov3 import Detector, evaluate, open_dataset, train
from yolov3.data.dataset import Dataset, Sample
from yolov3.data.writing import write_dataset
from yolov3.detection.request import make_request
from yolov3.labelling.picking import pick_photos

CLASSES = ("aeroplane", "bicycle", "car", "cat", "horse")
FIRST = 50
ADDED = 50
TESTED = 600
HALF_POOL = 250
EPOCHS = 30
IMGSZ = 192


def with_only_classes(voc: Dataset) -> list[Sample]:
    new_ids = np.array([CLASSES.index(name) if name in CLASSES else -1 for name in voc.names])
    samples = []
    for sample in voc.split("all"):
        labels = sample.labels._replace(class_id=new_ids[sample.labels.class_id])
        samples.append(replace(sample, labels=labels.take(labels.class_id >= 0)))
    return samples


def trained(samples: list[Sample], folder: Path, seed: int) -> Detector:
    """The last model of the run, so that no validation chooses it."""
    dataset = Dataset("voc", folder / "source", CLASSES, {"train": samples, "val": samples[:4]})
    write_dataset(dataset, folder / "data", "voc")
    options = {"imgsz": IMGSZ, "epochs": EPOCHS, "seed": seed, "threads": 1, "precision": "fp32", "backbone_lr": 0.25}
    train(folder / "data", "mobilenetv2", out=folder / "run", progress=False, **options)
    return Detector(folder / "run/last.safetensors", threads=1)


def compare(pool: list[Sample], empty: list[Path], test: Dataset, folder: Path, seed: int) -> None:
    def report(choice: str, samples: list[Sample]) -> Detector:
        detector = trained(samples, folder / choice, seed)
        scores = evaluate(test, detector)
        boxes = sum(int((~sample.labels.ignored).sum()) for sample in samples)
        row = {"seed": seed, "choice": choice, "photos": len(samples), "boxes": boxes}
        print(json.dumps(row | {name: round(100 * scores[name], 1) for name in ("ap50", "ap")}), flush=True)
        return detector

    shuffled = [pool[index] for index in np.random.default_rng(seed).permutation(len(pool))]
    first = shuffled[:FIRST]
    rest = {sample.image: sample for sample in shuffled[FIRST:]}
    detector = report("first", first)
    request = make_request(detector.model, {})
    picked = pick_photos(list(rest), ADDED, detector, request, [sample.image for sample in first])
    half_empty = sorted([*list(rest)[:HALF_POOL], *empty[:HALF_POOL]])
    useful = sum(image in rest for image in pick_photos(half_empty, ADDED, detector, request))
    print(json.dumps({"seed": seed, "picked from a half-empty pool": ADDED, "with objects": useful}), flush=True)
    report("random", shuffled[: FIRST + ADDED])
    report("picked", first + [rest[image] for image in picked])


if __name__ == "__main__":
    voc = open_dataset(sys.argv[1])
    relabelled = with_only_classes(voc)
    photos = [sample for sample in relabelled if sample.labels.classes]
    photos = [photos[index] for index in np.random.default_rng(0).permutation(len(photos))]
    empty = [sample.image for sample in relabelled if not len(sample.labels.xyxy)]
    test = replace(voc, names=CLASSES, splits={"val": photos[:TESTED]})
    print(f"A pool of {len(photos) - TESTED} photos, and {TESTED} others to score on", flush=True)
    for seed in map(int, sys.argv[2:] or [0, 1, 2]):
        with tempfile.TemporaryDirectory() as temporary:
            compare(photos[TESTED:], empty, test, Path(temporary), seed)

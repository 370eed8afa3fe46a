"""How many planted mistakes `data check --model` puts at the top of its list: DATA SPLIT [MODEL [NAMES]].

Each seed draws 120 images and spoils a label in 10 of them. A mistake counts as found if one of the first 15 suspects
is at its place. The dataset's own mistakes compete for those places, and count against the ranking.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np

from yolov3 import Detector, open_dataset
from yolov3.data.dataset import ORDINARY, Labels, Sample
from yolov3.labelling.mistakes import Kind, Suspect, rank_suspects
from yolov3.labelling.opinions import Opinions, ask_model
from yolov3.ops.boxes import area, iou, sizes
from yolov3.ops.candidates import Candidates

IMAGES = 120
MISTAKES = 10
FIRST = 15
SEEDS = range(1000, 1100)  # the weights were fitted with others
KINDS = get_args(Kind)
SAME_PLACE_IOU = 0.4


class Planted(NamedTuple):
    sample: Sample
    kind: Kind
    places: np.ndarray  # the box as it was, and as it is

    def is_among(self, suspects: Sequence[Suspect]) -> bool:
        boxes = (np.array(suspect.box.xyxy) for suspect in suspects if suspect.file == self.sample.image)
        return any(iou(box, self.places).max() >= SAME_PLACE_IOU for box in boxes)


def loosened(box: np.ndarray, sample: Sample, rng: np.random.Generator) -> np.ndarray:
    """Grown, shifted, or with each side moved on its own, to an IoU of 0.3 to 0.5."""
    while True:
        grown = np.array([-1, -1, 1, 1]) * rng.uniform(0.2, 0.45)
        shifted = np.tile(rng.uniform(-0.4, 0.4, 2), 2)
        moves = rng.choice([grown, shifted, rng.uniform(-0.5, 0.5, 4)])
        new = (box + moves * np.tile(sizes(box), 2)).clip(0, sample.size * 2)
        if 0.3 < iou(new, box) < 0.5 and sizes(new).min() > 0:
            return new


def spoil(sample: Sample, row: int, kind: Kind, classes: Sequence[int], rng: np.random.Generator) -> Planted:
    labels = Labels(*(array.copy() for array in sample.labels))
    old = new = sample.labels.xyxy[row]
    if kind == "missing":
        labels = labels.take(np.arange(len(labels.xyxy)) != row)
    elif kind == "wrong_class":
        labels.class_id[row] = rng.choice([other for other in classes if other != labels.class_id[row]])
    elif kind == "loose":
        new = labels.xyxy[row] = loosened(old, sample, rng)
    else:
        sides = rng.uniform(0.1, 0.4, (1000, 2)) * sample.size
        corners = rng.uniform(0, 1, (1000, 2)) * (sample.size - sides)
        boxes = np.hstack([corners, corners + sides])
        old = new = boxes[iou(boxes[:, None], labels.xyxy).max(1).clip(min=0.1).argmin()]  # the first on free ground
        added = [new], [rng.choice(classes)], [ORDINARY], [area(new)]
        labels = Labels(*map(np.concatenate, zip(labels, added)))
    return Planted(replace(sample, labels=labels), kind, np.array([old, new]))


def plant(opinions: Opinions, seed: int, by_box: bool) -> tuple[dict[Sample, Candidates], list[Planted]]:
    """Each image is as likely to get a mistake as any other, or with `by_box` each box is, which favours crowds."""
    rng = np.random.default_rng(seed)
    everything = list(opinions.detections)
    samples = [everything[index] for index in rng.permutation(len(everything))[:IMAGES]]
    rows = [np.flatnonzero(~x.labels.ignored & np.isin(x.labels.class_id, opinions.classes)) for x in samples]
    chances = np.array([len(each) if by_box else len(each) > 0 for each in rows], float)
    detections = {sample: opinions.detections[sample] for sample in samples}
    planted = []
    for number, index in enumerate(rng.choice(len(samples), MISTAKES, replace=False, p=chances / chances.sum())):
        kind = KINDS[(number + seed) % len(KINDS)]
        planted.append(spoil(samples[index], rng.choice(rows[index]), kind, opinions.classes, rng))
        detections[planted[-1].sample] = detections.pop(samples[index])
    return detections, planted


def measure(opinions: Opinions, names: Sequence[str], by_box: bool = False, seeds: Sequence[int] = SEEDS) -> str:
    found: dict[Kind, list[bool]] = {kind: [] for kind in KINDS}
    for seed in seeds:
        detections, planted = plant(opinions, seed, by_box)
        suspects = rank_suspects(detections, names, opinions.classes)[:FIRST]
        for mistake in planted:
            found[mistake.kind].append(mistake.is_among(suspects))
    shares = ", ".join(f"{kind} {np.mean(hits):.0%}" for kind, hits in found.items())
    return f"{sum(map(sum, found.values())) / len(seeds):.1f} of {MISTAKES} ({shares})"


def rescored(opinions: Opinions, change: Callable[[np.ndarray], np.ndarray]) -> Opinions:
    detections = {sample: x._replace(confidence=change(x.confidence)) for sample, x in opinions.detections.items()}
    return opinions._replace(detections=detections)


if __name__ == "__main__":
    data, split, model, names = [*sys.argv[1:], None, None][:4]
    dataset = open_dataset(data)
    dataset = replace(dataset, splits={split: dataset.split(split)})
    opinions = ask_model(dataset, Detector(model, names=names), {})
    print("any image alike:", measure(opinions, dataset.names))
    print("any box alike:", measure(opinions, dataset.names, by_box=True))
    print("scores divided by 5:", measure(rescored(opinions, lambda scores: scores / 5), dataset.names))
    print("scores squared:", measure(rescored(opinions, np.square), dataset.names))

"""Rank the places where labels and a model disagree, by the odds that the label is the one that is wrong.

Each kind of mistake adds up log-odds: how usual it is, the evidence for it, and the support for the label as it is.
The weights are those of a logistic regression on mistakes planted in Pascal VOC, rounded. benchmarks/mistakes.py
measures them on any data.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from yolov3.data.dataset import CROWD, Sample
from yolov3.labelling.evidence import SAME_OBJECT_IOU, Evidence, first_in_column, log_area, strongest, weigh
from yolov3.ops.boxes import area, intersection, iou
from yolov3.ops.candidates import Candidates
from yolov3.ops.decoding import logit, sigmoid

Kind = Literal["missing", "wrong_class", "loose", "spurious"]
DESCRIPTIONS = {
    "missing": "{name} without a label",
    "wrong_class": "{name} that looks like {seen}",
    "loose": "{name} with a box that fits badly",
    "spurious": "{name} where the model sees none",
}
LEAST_LOG_ODDS = logit(0.05)
NEARBY_IOU = 0.2
TIGHT_IOU = 0.65
FITTED_CLASSES = 20
CROWDED = 6  # labels. Models err more in a crowd, but a mistake in a full shelf must still show


class Box(NamedTuple):
    name: str
    class_id: int
    xyxy: tuple[float, ...]
    confidence: float | None = None  # a label has none


@dataclass(frozen=True)
class Suspect:
    """A likely mistake. A missing box has no `label`, and a spurious one has no `opinion`."""

    file: Path  # the image
    kind: Kind
    score: float  # from 0 to 1
    label: Box | None
    opinion: Box | None  # what the model sees there

    @property
    def box(self) -> Box:
        """The label, or the box that is missing."""
        return next(box for box in (self.label, self.opinion) if box)

    @property
    def place(self) -> str:
        return ",".join(f"{value:.0f}" for value in self.box.xyxy)

    @property
    def description(self) -> str:
        return DESCRIPTIONS[self.kind].format(name=self.box.name, seen=self.opinion and self.opinion.name)

    def to_dict(self) -> dict[str, Any]:
        return {
            "file": str(self.file),
            "kind": self.kind,
            "score": round(self.score, 4),
            "xyxy": list(self.box.xyxy),
            "name": self.box.name,
            "model": self.opinion and self.opinion._asdict() | {"xyxy": list(self.opinion.xyxy)},
        }


class Doubt(NamedTuple):
    log_odds: float
    kind: Kind
    label: int | None
    detection: int | None


def rank_suspects(opinions: Mapping[Sample, Candidates], names: Sequence[str], classes: Sequence[int]) -> list[Suspect]:
    """The likeliest first. Only labels of `classes`, which the model knows, are doubted."""
    if not opinions:
        return []
    suspects = []
    for (sample, found), evidence in zip(opinions.items(), weigh(opinions)):
        for doubt in _Comparison(sample, found, evidence, classes).doubts():
            label = opinion = None
            if (row := doubt.label) is not None:
                label = _box(names, sample.labels.class_id[row], sample.labels.xyxy[row])
            if (row := doubt.detection) is not None:
                opinion = _box(names, found.class_id[row], found.xyxy[row], round(float(found.confidence[row]), 4))
            suspects.append(Suspect(sample.image, doubt.kind, float(sigmoid(doubt.log_odds)), label, opinion))
    return sorted(suspects, key=lambda suspect: -suspect.score)


def path_shortener(suspects: Sequence[Suspect]) -> Callable[[Suspect], str]:
    """An image is called by its name, or by its whole path if another suspect's image has that name."""
    uses = Counter(file.name for file in {suspect.file for suspect in suspects})
    return lambda suspect: suspect.file.name if uses[suspect.file.name] == 1 else str(suspect.file)


def _box(names: Sequence[str], class_id: int, xyxy: np.ndarray, confidence: float | None = None) -> Box:
    return Box(names[class_id], int(class_id), tuple(round(value, 2) for value in xyxy.tolist()), confidence)


class _Comparison:
    """One image's detections against its labels. Each table is [detections, labels]."""

    def __init__(self, sample: Sample, found: Candidates, evidence: Evidence, classes: Sequence[int]) -> None:
        self._labels = labels = sample.labels
        self._found = found
        self._is_object, self._is_findable = evidence
        self._class_count = len(classes)
        self._size = log_area(found.xyxy, sample)
        self._is_judged = ~labels.ignored & np.isin(labels.class_id, classes)
        self._crowding = np.log(np.bincount(labels.class_id)[labels.class_id].clip(max=CROWDED))
        self._iou = iou(found.xyxy[:, None], labels.xyxy)
        self._is_same_class = found.class_id[:, None] == labels.class_id
        self._is_same_place = self._iou >= SAME_OBJECT_IOU
        # A detection that fits another label better, such as a rider's horse, says nothing about this one.
        own_iou = np.where(self._is_same_class & self._is_same_place, self._iou, 0)
        self._is_free = own_iou == own_iou.max(1, initial=0, keepdims=True)
        self._is_nearby = self._is_same_class & (self._iou >= NEARBY_IOU)
        self._is_counterpart = first_in_column(self._is_nearby & self._is_free)

    def doubts(self) -> Iterator[Doubt]:
        """The likeliest explanation of each disagreement, so that one mistake is listed once."""
        doubts = [*self._missing(), *self._wrong_class(), *self._loose(), *self._spurious()]
        listed_labels = set()
        is_listed = np.zeros(len(self._found.xyxy), bool)
        for doubt in sorted(doubts, key=lambda doubt: -doubt.log_odds):
            if doubt.label in listed_labels or (doubt.detection is not None and is_listed[doubt.detection]):
                continue
            if doubt.label is not None:
                listed_labels.add(doubt.label)
            if doubt.detection is not None:
                is_listed |= iou(self._found.xyxy, self._found.xyxy[doubt.detection]) >= SAME_OBJECT_IOU
            yield doubt

    def _missing(self) -> Iterator[Doubt]:
        """A part of a labelled object, or a box round several, is more often the model's mistake."""
        shared = intersection(self._found.xyxy[:, None], self._labels.xyxy) * self._is_same_class
        inside = shared / area(self._found.xyxy)[:, None]
        around = shared / area(self._labels.xyxy)
        is_in_crowd = (inside >= SAME_OBJECT_IOU) & (self._labels.kind == CROWD)
        is_labelled = (self._is_same_place | self._is_counterpart | is_in_crowd).any(1)
        log_odds = (
            -1.2
            + self._is_object
            + 0.4 * self._size
            + 1.5 * self._is_same_class.any(1)
            - 2.2 * inside.max(1, initial=0)
            - 0.9 * around.max(1, initial=0)
            - 1.8 * np.log1p(min(len(self._labels.xyxy), CROWDED))
        )
        for row in np.flatnonzero((log_odds >= LEAST_LOG_ODDS) & ~is_labelled).tolist():
            yield Doubt(log_odds[row], "missing", None, row)

    def _wrong_class(self) -> Iterator[Doubt]:
        rival = self._is_object[:, None]
        support = strongest(self._is_object, self._is_same_class & self._is_same_place)
        log_odds = -6.3 + 0.8 * rival - 1.15 * support - 4.1 * (1 - self._iou) - 2.6 * self._crowding
        # Among few classes, even a wrong one tends to get some support.
        log_odds += np.log(max(FITTED_CLASSES / self._class_count, 1))
        return self._pairs("wrong_class", log_odds, ~self._is_same_class & self._is_same_place & (rival > support))

    def _loose(self) -> Iterator[Doubt]:
        is_tight = self._iou >= TIGHT_IOU
        log_odds = (
            -0.6
            + 0.6 * self._is_object[:, None]
            - 0.35 * strongest(self._is_object, self._is_same_class & is_tight)
            - 6.1 * (self._iou * self._is_same_class).max(0, initial=0)
            - 12 * (self._iou - 0.45).clip(min=0)  # nearly right
            - 9 * (0.3 - self._iou).clip(min=0)  # perhaps another object
            - 1.1 * self._crowding
        )
        return self._pairs("loose", log_odds, self._is_counterpart & ~is_tight)

    def _spurious(self) -> Iterator[Doubt]:
        """Even an object that the model misses usually draws a faint box, of its own class or of another."""
        log_odds = (
            -3.3
            + 0.9 * self._is_findable
            - 0.6 * strongest(self._is_object, self._is_nearby)
            - 0.2 * strongest(self._is_object, self._is_same_place)
            - 7.4 * self._iou.max(0, initial=0)
            - 2.6 * self._crowding
        )
        for column in np.flatnonzero((log_odds >= LEAST_LOG_ODDS) & self._is_judged).tolist():
            yield Doubt(log_odds[column], "spurious", column, None)

    def _pairs(self, kind: Kind, log_odds: np.ndarray, is_possible: np.ndarray) -> Iterator[Doubt]:
        rows, columns = np.nonzero((log_odds >= LEAST_LOG_ODDS) & is_possible & self._is_free & self._is_judged)
        for row, column in zip(rows.tolist(), columns.tolist()):
            yield Doubt(log_odds[row, column], kind, column, row)

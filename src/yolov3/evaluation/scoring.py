"""Predictions to figures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from yolov3.data.dataset import Sample
from yolov3.evaluation.coco import MAX_BOXES, coco_scores
from yolov3.evaluation.predictions import Predictions
from yolov3.evaluation.voc import IGNORED, TRUE_POSITIVE, Curve, Matches, match

THRESHOLDS = np.arange(201) / 200
COLUMNS = {
    "AP": "ap",
    "AP50": "ap50",
    "AP75": "ap75",
    "VOC07": "voc07",
    "VOC12": "voc12",
    "P": "precision",
    "R": "recall",
    "F1": "f1",
    "miss rate": "log_average_miss_rate",
}


@dataclass(frozen=True)
class ClassScores:
    """Precision, recall and F1 are at IoU 0.5 and at `threshold`, which is where the class's F1 is highest."""

    boxes: int
    ap: float
    ap50: float
    ap75: float
    voc07: float
    voc12: float
    threshold: float
    precision: float
    recall: float
    f1: float
    log_average_miss_rate: float


@dataclass(frozen=True, eq=False)
class Evaluation(Mapping[str, Any]):
    """The figures, as fractions of 1, by key or as attributes: `scores["ap50"]` or `scores.ap50`."""

    figures: dict[str, Any]
    names: Sequence[str] = field(repr=False)
    predictions: Predictions = field(repr=False)
    matches: dict[Sample, Matches] = field(repr=False)
    curves: dict[int, Curve] = field(repr=False)  # of the classes that have ground-truth boxes

    def __getitem__(self, key: str) -> Any:
        return self.figures[key]

    def __iter__(self) -> Any:
        return iter(self.figures)

    def __len__(self) -> int:
        return len(self.figures)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["figures"][name]
        except KeyError:
            raise AttributeError(name) from None

    def headline(self) -> dict[str, float]:
        """The main figures by name, without COCO's limit on the boxes of a crowded image."""
        keys = {
            "AP": "ap_uncapped",
            "AP50": "ap50_uncapped",
            "AP75": "ap75_uncapped",
            "VOC07": "voc07",
            "VOC12": "voc12",
        }
        return {name: self[key] for name, key in keys.items()}

    def table(self) -> tuple[list[str], list[list[str]]]:
        """A header and a row for each class, in per cent. The last row has the means, at one threshold for all."""
        classes = self["per_class"]
        points = [curve.at(self["best_threshold"])._asdict() for curve in self.curves.values()]
        at_one_threshold = [own | point for own, point in zip(classes.values(), points)]
        overall = {key: np.mean([own[key] for own in at_one_threshold]) for key in COLUMNS.values()}
        overall |= {"boxes": self["boxes"], "threshold": self["best_threshold"]}
        rows = []
        for name, own in [*classes.items(), ("all", overall)]:
            shares = [f"{100 * own[key]:.1f}" for key in COLUMNS.values()]
            rows.append(
                [name, f"{own['boxes']:,}", *shares, np.format_float_positional(own["threshold"], min_digits=2)]
            )
        return ["class", "boxes", *COLUMNS, "best conf"], rows


def score(predictions: Predictions, names: Sequence[str], conf: float = 0) -> Evaluation:
    """`conf` is the threshold that the predictions passed. Classes without ground-truth boxes count in no mean."""
    is_crowded = most_objects(predictions) > MAX_BOXES
    coco = coco_scores(predictions, len(names), lifts_cap=is_crowded)
    matches = {sample: match(found, sample.labels) for sample, found in predictions.items()}
    curves = _curves(predictions, matches, len(names))
    per_class: dict[str, dict[str, Any]] = {}
    for index, curve in curves.items():
        name = f"{names[index]} ({index})" if names[index] in per_class else names[index]
        per_class[name] = asdict(_class_scores(curve, coco.class_ap[:, index].tolist(), conf))

    def mean(key: str) -> float:
        return float(np.mean([own[key] for own in per_class.values()]))

    thresholds = np.append(conf, THRESHOLDS[conf < THRESHOLDS])
    mean_f1 = np.mean([curve.f1(thresholds) for curve in curves.values()], axis=0)
    figures: dict[str, Any] = {
        **coco.figures,
        **{f"{key}_uncapped": mean(key) if is_crowded else coco.figures[key] for key in ("ap", "ap50", "ap75")},
        "is_crowded": is_crowded,
        "voc07": mean("voc07"),
        "voc12": mean("voc12"),
        "best_threshold": float(thresholds[mean_f1.argmax()]),
        "best_f1": float(mean_f1.max()),
        "images": len(predictions),
        "boxes": sum(curve.ground_truths for curve in curves.values()),
        "per_class": per_class,
        "notes": [],  # sentences that the reader must see before trusting the figures
    }
    return Evaluation(figures, names, predictions, matches, curves)


def most_objects(samples: Iterable[Sample]) -> int:
    """In any one image."""
    return max(len(sample.labels.xyxy) for sample in samples)


def _class_scores(curve: Curve, ap_by_iou: list[float], conf: float) -> ClassScores:
    return ClassScores(
        boxes=curve.ground_truths,
        ap=sum(ap_by_iou) / len(ap_by_iou),
        ap50=ap_by_iou[0],
        ap75=ap_by_iou[5],
        voc07=curve.ap_11_points,
        voc12=curve.ap_all_points,
        log_average_miss_rate=curve.log_average_miss_rate,
        **curve.best(conf)._asdict(),
    )


def _curves(predictions: Predictions, matches: dict[Sample, Matches], classes: int) -> dict[int, Curve]:
    ground_truths = np.bincount(
        np.concatenate([x.labels.class_id[~x.labels.ignored] for x in predictions]), minlength=classes
    )
    _, confidence, class_id = map(np.concatenate, zip(*predictions.values()))
    outcome = np.concatenate([matched.outcome for matched in matches.values()])
    order = np.lexsort((-confidence, class_id))
    order = order[outcome[order] != IGNORED]
    by_class = np.split(order, np.searchsorted(class_id[order], np.arange(1, classes)))
    return {
        index: Curve(
            confidence[rows], np.cumsum(outcome[rows] == TRUE_POSITIVE), int(ground_truths[index]), len(predictions)
        )
        for index, rows in enumerate(by_class)
        if ground_truths[index]
    }

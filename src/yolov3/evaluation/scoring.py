"""Predictions to figures."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from yolov3.data.dataset import Sample
from yolov3.evaluation.coco import MAX_BOXES, CocoScores, coco_scores
from yolov3.evaluation.error_kinds import ERROR_KINDS, Verdict, count_kinds, judge
from yolov3.evaluation.predictions import Predictions
from yolov3.evaluation.result import Evaluation
from yolov3.evaluation.thresholds import advised_conf, best_for_all
from yolov3.evaluation.voc import IGNORED, TRUE_POSITIVE, Curve, Matches, OperatingPoint, match
from yolov3.ops.candidates import Candidates


def score(predictions: Predictions, names: Sequence[str], conf: float = 0) -> Evaluation:
    """`conf` is the threshold that the predictions passed. Classes without ground-truth boxes count in no mean."""
    predictions = {sample: _of_labelled_classes(found, sample) for sample, found in predictions.items()}
    is_crowded = most_objects(predictions) > MAX_BOXES
    coco = coco_scores(predictions, len(names), lifts_cap=is_crowded)
    matches = {sample: match(found, sample.labels) for sample, found in predictions.items()}
    curves = _curves(predictions, matches, len(names))
    best_threshold, best_f1 = best_for_all(curves.values(), conf)
    verdicts = _verdicts(predictions, matches, best_threshold, curves)

    by_class = defaultdict(list)
    for verdict in chain.from_iterable(verdicts.values()):
        by_class[verdict.class_id].append(verdict)
    per_class: dict[str, dict[str, Any]] = {}
    for index, curve in curves.items():
        name = f"{names[index]} ({index})" if names[index] in per_class else names[index]
        point = curve.at(best_threshold) if len(curves) == 1 else curve.best(conf)  # of equally good ones, the advised
        per_class[name] = {**_class_scores(curve, coco, index, point), **count_kinds(by_class[index])}

    def mean(key: str) -> float:
        return float(np.mean([own[key] for own in per_class.values()]))

    def total(key: str) -> int:
        return sum(own[key] for own in per_class.values())

    figures: dict[str, Any] = {
        **coco.figures,
        **{f"{key}_uncapped": mean(key) if is_crowded else coco.figures[key] for key in ("ap", "ap50", "ap75")},
        "is_crowded": is_crowded,
        "voc07": mean("voc07"),
        "voc12": mean("voc12"),
        "best_threshold": best_threshold,
        "best_f1": best_f1,
        "images": len(predictions),
        "boxes": total("boxes"),
        "found": total("found"),
        "errors": {kind: total(kind) for kind in ERROR_KINDS},
        "per_class": per_class,
        "notes": [],  # sentences that the reader must see before trusting the figures
    }
    figures["advised_conf"] = advised_conf(figures)
    return Evaluation(figures, names, predictions, matches, curves, verdicts)


def most_objects(samples: Iterable[Sample]) -> int:
    """In any one image."""
    return max(len(sample.labels.xyxy) for sample in samples)


def _of_labelled_classes(found: Candidates, sample: Sample) -> Candidates:
    """A detection of a class that the image's own dataset never labels is neither right nor wrong."""
    if not sample.unlabelled_classes:
        return found
    return found.take(~np.isin(found.class_id, list(sample.unlabelled_classes)))


def _verdicts(
    predictions: Predictions, matches: dict[Sample, Matches], threshold: float, scored_classes: Container[int]
) -> dict[Sample, list[Verdict]]:
    """A class without any ground-truth box may never have been labelled, so it has no false alarms."""
    verdicts = {}
    for sample, found in predictions.items():
        judged = judge(found, sample.labels, matches[sample], threshold)
        verdicts[sample] = [verdict for verdict in judged if verdict.class_id in scored_classes]
    return verdicts


def _class_scores(curve: Curve, coco: CocoScores, index: int, point: OperatingPoint) -> dict[str, Any]:
    """Precision, recall and F1 are at IoU 0.5 and at `threshold`, which is where the class's F1 is highest."""
    return {
        "boxes": curve.ground_truths,
        **coco.of_class(index),
        "voc07": curve.ap_11_points,
        "voc12": curve.ap_all_points,
        **point._asdict(),
        "log_average_miss_rate": curve.log_average_miss_rate,
    }


def _curves(predictions: Predictions, matches: dict[Sample, Matches], classes: int) -> dict[int, Curve]:
    ground_truths = np.bincount(
        np.concatenate([x.labels.class_id[~x.labels.ignored] for x in predictions]), minlength=classes
    )
    _, confidence, class_id = map(np.concatenate, zip(*predictions.values()))
    outcome = np.concatenate([matched.outcome for matched in matches.values()])
    order = np.lexsort((-confidence, class_id))
    order = order[outcome[order] != IGNORED]
    by_class = np.split(order, np.searchsorted(class_id[order], np.arange(1, classes)))
    unlabelled_in = Counter(index for sample in predictions for index in sample.unlabelled_classes)
    return {
        index: Curve(
            scores=confidence[rows],
            true_positives=np.cumsum(outcome[rows] == TRUE_POSITIVE),
            ground_truths=int(ground_truths[index]),
            images=len(predictions) - unlabelled_in[index],
        )
        for index, rows in enumerate(by_class)
        if ground_truths[index]
    }

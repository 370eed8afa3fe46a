"""The curves and the confusion matrix of an evaluation."""

import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolov3.data.dataset import Sample
from yolov3.evaluation.result import Evaluation
from yolov3.evaluation.thresholds import THRESHOLDS
from yolov3.evaluation.voc import FALSE_POSITIVE, TRUE_POSITIVE, Curve, match
from yolov3.media.charts import PALETTE, Chart, Series, matrix_chart
from yolov3.media.drawing import legible
from yolov3.media.report import Report
from yolov3.ops.candidates import Candidates

RECALLS = np.linspace(0, 1, 201)
MAX_MATRIX_CLASSES = 40
MAX_NAME_LETTERS = 22
NOTHING = -1


def plot_class_curves(report: Report, scores: Evaluation, path: Path) -> None:
    precisions = [_precisions(curve) for curve in scores.curves.values()]
    f1 = [curve.f1(THRESHOLDS) for curve in scores.curves.values()]
    names = [_short_name(scores, index) for index in scores.curves]
    if len(names) <= len(PALETTE):
        styles = [Series([], [], name, colour, size=2) for name, colour in zip(names, PALETTE)]
    else:
        styles = [Series([], [], "" if number else "each class", "#99999970", size=1.5) for number in range(len(names))]
    styles.append(Series([], [], "mean", "black", size=4))
    report.panels(_curve_charts(styles, [*precisions, np.mean(precisions, 0)], [*f1, np.mean(f1, 0)]), path)


def plot_model_curves(report: Report, evaluations: Sequence[Evaluation], path: Path) -> None:
    """The mean over the classes, for each model."""
    precisions = [np.mean([_precisions(curve) for curve in x.curves.values()], 0) for x in evaluations]
    f1 = [np.mean([curve.f1(THRESHOLDS) for curve in x.curves.values()], 0) for x in evaluations]
    colours = itertools.cycle(PALETTE)
    styles = [Series([], [], f"model #{number}", next(colours), size=3) for number in range(1, len(evaluations) + 1)]
    report.panels(_curve_charts(styles, precisions, f1), path)


def plot_confusion(report: Report, scores: Evaluation, path: Path) -> None:
    counts = confusion(scores)
    shown = sorted(sorted(scores.curves, key=lambda index: -scores.curves[index].ground_truths)[:MAX_MATRIX_CLASSES])
    names = [_short_name(scores, index) for index in shown]
    matrix = np.array([[counts[true, detected] for detected in [*shown, NOTHING]] for true in [*shown, NOTHING]])
    title = f"The {len(shown)} commonest classes" if len(shown) < len(scores.curves) else ""
    chart = matrix_chart(matrix, [*names, "(nothing)"], [*names, "(not found)"], title, "detected as", "true class")
    report.chart(chart, "Confusion matrix", path)


def confusion(scores: Evaluation) -> Counter[tuple[int, int]]:
    """Counts of (ground-truth class, detected class), where NOTHING stands for a miss or a false positive."""
    counts: Counter[tuple[int, int]] = Counter()
    for sample in scores.predictions:
        found = _confident(scores, sample)
        labels = sample.labels
        outcome, gt_index = match(found, labels, by_class=False)
        is_true_positive = outcome == TRUE_POSITIVE
        counts.update(
            zip(labels.class_id[gt_index[is_true_positive]].tolist(), found.class_id[is_true_positive].tolist())
        )
        counts.update((NOTHING, label) for label in found.class_id[outcome == FALSE_POSITIVE].tolist())
        counts.update(
            (label, NOTHING) for label in labels.class_id[_missed(sample, gt_index[is_true_positive])].tolist()
        )
    return counts


def _confident(scores: Evaluation, sample: Sample) -> Candidates:
    found = scores.predictions[sample]
    return found.take(found.confidence > scores.best_threshold)


def _missed(sample: Sample, claimed: np.ndarray) -> np.ndarray:
    is_missed = ~sample.labels.ignored
    is_missed[claimed] = False
    return np.flatnonzero(is_missed)


def _precisions(curve: Curve) -> np.ndarray:
    """At each of RECALLS."""
    return np.append(curve.envelope, 0)[np.searchsorted(curve.recall, RECALLS)]


def _curve_charts(styles: list[Series], precisions: list[np.ndarray], f1: list[np.ndarray]) -> list[Chart]:
    by_recall = [style._replace(x=RECALLS, y=values) for style, values in zip(styles, precisions)]
    by_threshold = [style._replace(x=THRESHOLDS, y=values) for style, values in zip(styles, f1)]
    return [
        Chart("Precision and recall", "recall", "precision", by_recall, (0, 1), (0, 1)),
        Chart("F1", "confidence threshold", "F1", by_threshold, (0, 1), (0, 1)),
    ]


def _short_name(scores: Evaluation, index: int) -> str:
    return legible(scores.names[index], index)[:MAX_NAME_LETTERS]

"""The curves and the confusion matrix of an evaluation."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from yolov3.data.dataset import Sample
from yolov3.evaluation.result import Evaluation
from yolov3.evaluation.thresholds import THRESHOLDS
from yolov3.evaluation.voc import FALSE_POSITIVE, TRUE_POSITIVE, Curve, match
from yolov3.media.drawing import legible
from yolov3.media.report import Report, panels, plot
from yolov3.ops.candidates import Candidates

RECALLS = np.linspace(0, 1, 201)
MAX_NAMED_CURVES = 10
MAX_MATRIX_CLASSES = 40
MAX_NAME_LETTERS = 22
NOTHING = -1


def plot_class_curves(report: Report, scores: Evaluation, path: Path) -> None:
    precisions = [_precisions(curve) for curve in scores.curves.values()]
    f1 = [curve.f1(THRESHOLDS) for curve in scores.curves.values()]
    names = [_short_name(scores, index) for index in scores.curves]
    is_named = len(names) <= MAX_NAMED_CURVES
    with plot(8, 4.2, names) as figure:
        for axes, x, lines in zip(_curve_panels(figure), (RECALLS, THRESHOLDS), (precisions, f1)):
            each = axes.plot(x, np.transpose(lines), lw=1.2, color=None if is_named else "#99999950")
            mean = axes.plot(x, np.mean(lines, 0), color="black", lw=2.5)
            handles, labels = (each, names) if is_named else (each[:1], ["each class"])
            _add_legend(axes, [*handles, *mean], [*labels, "mean"])
        report.plot(figure, "Precision, recall and F1 curves", path)


def plot_model_curves(report: Report, evaluations: Sequence[Evaluation], path: Path) -> None:
    """The mean over the classes, for each model."""
    precisions = [np.mean([_precisions(curve) for curve in x.curves.values()], 0) for x in evaluations]
    f1 = [np.mean([curve.f1(THRESHOLDS) for curve in x.curves.values()], 0) for x in evaluations]
    with plot(8, 3.8) as figure:
        for axes, x, lines in zip(_curve_panels(figure), (RECALLS, THRESHOLDS), (precisions, f1)):
            handles = axes.plot(x, np.transpose(lines), lw=2)
            _add_legend(axes, handles, [f"model #{number}" for number in range(1, len(handles) + 1)])
        report.plot(figure, "Each model's precision, recall and F1 curves", path)


def plot_confusion(report: Report, scores: Evaluation, path: Path) -> None:
    counts = confusion(scores)
    shown = sorted(sorted(scores.curves, key=lambda index: -scores.curves[index].ground_truths)[:MAX_MATRIX_CLASSES])
    names = [_short_name(scores, index) for index in shown]
    matrix = np.array([[counts[true, detected] for detected in [*shown, NOTHING]] for true in [*shown, NOTHING]])
    shares = matrix / matrix.sum(1, keepdims=True).clip(min=1)
    side = max(1.8 + 0.33 * len(matrix), 3.5)
    with plot(side, side, names) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in zip(*np.nonzero(matrix)):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, matrix[row, column], ha="center", va="center", color=colour, in_layout=False)
        axes.set_xticks(range(len(matrix)), [*names, "(not found)"], rotation=90)
        axes.set_yticks(range(len(matrix)), [*names, "(nothing)"])
        axes.set(xlabel="detected as", ylabel="true class")
        if len(shown) < len(scores.curves):
            axes.set_title(f"The {len(shown)} commonest classes")
        report.plot(figure, "Confusion matrix", path)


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


def _curve_panels(figure: Figure) -> tuple[Axes, Axes]:
    left, right = panels(figure, 2)
    left.set(title="Precision and recall", xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    right.set(title="F1", xlabel="confidence threshold", xlim=(0, 1), ylim=(0, 1.02))
    return left, right


def _add_legend(axes: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    columns = 2 if max(map(len, labels)) > 11 else 3
    axes.legend(handles, labels, loc="upper center", bbox_to_anchor=(0.45, -0.17), ncols=columns, handlelength=1)


def _short_name(scores: Evaluation, index: int) -> str:
    return legible(scores.names[index], index)[:MAX_NAME_LETTERS]

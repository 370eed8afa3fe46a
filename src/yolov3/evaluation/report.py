"""An evaluation as one HTML page, with the plots and the raw figures beside it."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from yolov3.data.dataset import Sample
from yolov3.errors import ImageError
from yolov3.evaluation.coco import FIGURES
from yolov3.evaluation.scoring import THRESHOLDS, Evaluation
from yolov3.evaluation.voc import FALSE_POSITIVE, TRUE_POSITIVE, match
from yolov3.media.drawing import Mark, draw_marks, legible, preview
from yolov3.media.report import Report, plot
from yolov3.ops.candidates import Candidates
from yolov3.utils.files import create_unused

WORST_IMAGES = 12
MAX_NAMED_CURVES = 10
MAX_MATRIX_CLASSES = 40
GREEN = (40, 200, 90)
RED = (235, 45, 55)
YELLOW = (255, 205, 30)
NOTHING = -1
PROTOCOL = (
    "AP is COCO's: the mean over IoU 0.50 to 0.95 and 101 recalls, with up to 100 boxes for each class and image. "
    "VOC07 is the 11-point and VOC12 the all-point AP at IoU 0.5. Difficult boxes and crowds are ignore regions. "
    "Classes without ground-truth boxes count in no mean."
)


def write_report(scores: Evaluation, folder: Path) -> Path:
    report = Report("Evaluation")
    for note in scores.notes:
        report.notice(note)
    headline = {name: f"{100 * value:.1f}" for name, value in scores.headline().items()}
    report.figures(headline | {"images": f"{scores.images:,}"})
    report.section("Protocol", PROTOCOL)
    if scores.is_crowded:
        report.paragraph("Some images hold over 100 objects, so only the table of COCO figures keeps that limit.")
    report.table(["Setting", "Value"], scores["protocol"].items(), left=2)
    report.section("COCO figures")
    report.table(FIGURES, [["-" if scores[key] is None else f"{100 * scores[key]:.1f}" for key in FIGURES]], left=0)
    report.section(
        "Classes",
        "P, R and F1 are at IoU 0.5 and at each class's best threshold. The last row has one threshold "
        "for all classes. The miss rate is the log average.",
    )
    report.table(*scores.table())
    report.section(
        "Curves", f"At IoU 0.5. The mean F1 is highest at --conf {scores.best_threshold:g}, which the rest uses."
    )
    _plot_curves(report, scores, create_unused(folder / "curves.png"))
    report.section(
        "Confusion", "Each detection is paired with the ground-truth box that it overlaps most, of any class."
    )
    _plot_confusion(report, scores, create_unused(folder / "confusion.png"))
    if worst := list(_worst_images(scores)):
        report.section("Worst images", "Green: found. Yellow: missed. Red: false positive.")
        report.images(worst)
    create_unused(folder / "scores.json").write_text(json.dumps(scores.figures, indent=2), encoding="utf-8")
    report.save(path := create_unused(folder / "report.html"))
    return path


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


def _plot_curves(report: Report, scores: Evaluation, path: Path) -> None:
    recalls = np.linspace(0, 1, 201)
    is_named = len(scores.curves) <= MAX_NAMED_CURVES
    curves = scores.curves.values()
    precisions = [np.append(curve.envelope, 0)[np.searchsorted(curve.recall, recalls)] for curve in curves]
    names = [legible(scores.names[index], index)[:30] for index in scores.curves]
    with plot(11, 4.2, names) as figure:
        left, right = figure.subplots(1, 2)
        for axes, x, lines in [(left, recalls, precisions), (right, THRESHOLDS, [c.f1(THRESHOLDS) for c in curves])]:
            each = axes.plot(x, np.transpose(lines), lw=1.2, **({} if is_named else {"color": "0.6", "alpha": 0.3}))
            mean = axes.plot(x, np.mean(lines, 0), color="black", lw=2.5)
        left.set(title="Precision and recall", xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
        right.set(title="F1", xlabel="confidence threshold", xlim=(0, 1), ylim=(0, 1.02))
        handles, labels = (each, names) if is_named else (each[:1], ["each class"])
        figure.legend([*handles, *mean], [*labels, "mean"], loc="outside right upper")
        report.plot(figure, "Precision, recall and F1 curves", path)


def _plot_confusion(report: Report, scores: Evaluation, path: Path) -> None:
    counts = confusion(scores)
    shown = sorted(sorted(scores.curves, key=lambda index: -scores.curves[index].ground_truths)[:MAX_MATRIX_CLASSES])
    names = [legible(scores.names[index], index)[:30] for index in shown]
    matrix = np.array([[counts[true, detected] for detected in [*shown, NOTHING]] for true in [*shown, NOTHING]])
    shares = matrix / matrix.sum(1, keepdims=True).clip(min=1)
    side = 3.5 + 0.19 * len(shown)
    with plot(side, side, names) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in zip(*np.nonzero(matrix)):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(
                column, row, matrix[row, column], ha="center", va="center", color=colour, size=6 if side > 6 else 9
            )
        axes.set_xticks(range(len(matrix)), [*names, "(missed)"], rotation=90)
        axes.set_yticks(range(len(matrix)), [*names, "(nothing)"])
        axes.set(xlabel="detected as", ylabel="true class")
        if len(shown) < len(scores.curves):
            axes.set_title(f"The {len(shown)} commonest classes")
        report.plot(figure, "Confusion matrix", path)


def _worst_images(scores: Evaluation) -> Iterator[tuple[Image.Image, str]]:
    def mistakes(sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count = len(_confident(scores, sample).xyxy)
        outcome, gt_index = (array[:count] for array in scores.matches[sample])
        return (
            _missed(sample, gt_index[outcome == TRUE_POSITIVE]),
            np.flatnonzero(outcome == FALSE_POSITIVE),
            np.flatnonzero(outcome == TRUE_POSITIVE),
        )

    def text(class_id: int) -> str:
        return legible(scores.names[class_id], class_id)

    counts = {sample: sum(map(len, mistakes(sample)[:2])) for sample in scores.predictions}
    for sample in sorted(filter(counts.get, counts), key=lambda sample: -counts[sample])[:WORST_IMAGES]:
        try:
            image, scale = preview(sample.image)
        except ImageError:  # a results file can be scored without the images
            continue
        missed, false_positives, true_positives = mistakes(sample)
        found = scores.predictions[sample]
        labels = sample.labels
        marks = [Mark(labels.xyxy[i] * scale, YELLOW, text(labels.class_id[i])) for i in missed]
        marks += [
            Mark(found.xyxy[i] * scale, RED, f"{text(found.class_id[i])} {found.confidence[i]:.0%}")
            for i in false_positives
        ]
        marks += [Mark(found.xyxy[i] * scale, GREEN) for i in true_positives]
        yield draw_marks(image, marks), f"{sample.image.name}: {len(missed)} missed, {len(false_positives)} false"

"""What a dataset holds, in numbers and images."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from yolov3.data.dataset import Dataset, Problem, Sample
from yolov3.media.charts import PALETTE, Chart, Series
from yolov3.media.drawing import contact_sheet, draw_detections, preview, save_image
from yolov3.media.report import Report
from yolov3.ops.boxes import centres, sizes
from yolov3.utils.files import create_unused

SHEET_IMAGES = 20
PREVIEW_SIDE = 720
MAX_POINTS = 10_000
MAX_BARS = 40
FEWEST_COUNTS = 4  # on an axis, so that its ticks are whole numbers
SLIGHT = ("repaired", "note")


def write_dataset_report(dataset: Dataset, folder: Path, add_suspects: Callable[[Report], None] | None = None) -> Path:
    counts = dataset.class_counts()
    report = Report(f"Dataset {' + '.join(path.name for path in dataset.paths)}")
    split_note = " It has no val split of its own, so one was chosen." if dataset.is_split_seeded else ""
    report.paragraph(f"{dataset.title}, read as {dataset.format}.{split_note}")
    report.figures(
        {f"{name} images": f"{len(split):,}" for name, split in dataset.splits.items()}
        | {"boxes": f"{sum(map(sum, counts.values())):,}", "problems": f"{len(dataset.problems):,}"}
    )
    problems = dataset.gravest_first()
    _list_problems(report, "Problems", [x for x in problems if x.severity not in SLIGHT], dataset.path)
    if add_suspects:
        add_suspects(report)
    report.section("Boxes of each class")
    report.table(["Class", *counts], zip(dataset.names, *counts.values()))
    if labelled := [sample for sample in dataset.samples() if len(sample.labels.xyxy)]:
        report.section("Sizes and places")
        _plot_boxes(report, labelled, create_unused(folder / "boxes.png"))
        report.section(
            "Labelled images", "A seeded sample. Check that each box is on its object and has the right name."
        )
        chosen = [labelled[i] for i in np.random.default_rng(0).permutation(len(labelled))[:SHEET_IMAGES]]
        images = [_labelled_image(sample, dataset.names) for sample in chosen]
        report.images(zip(images, (sample.image.name for sample in chosen)))
        save_image(contact_sheet(images), create_unused(folder / "labels.jpg"))
    _list_problems(report, "Repairs and notes", [x for x in problems if x.severity in SLIGHT], dataset.path)
    path = create_unused(folder / "report.html")
    report.save(path)
    return path


def _list_problems(report: Report, heading: str, problems: Sequence[Problem], root: Path) -> None:
    """Two columns, with short paths, are all that a phone has room for."""

    def row(problem: Problem) -> list[object]:
        file = problem.file.relative_to(root) if root in problem.file.parents else problem.file
        return [file, f"{problem.severity}: {problem.located_message}"]

    if problems:
        report.section(heading)
        report.table(["File", "Cause and remedy"], map(row, problems), left=2)


def _labelled_image(sample: Sample, names: Sequence[str]) -> Image.Image:
    image, scale = preview(sample.image, PREVIEW_SIDE)
    labels = sample.labels
    ignored_names = [*names, *(f"{name} (ignored)" for name in names)]
    class_ids = np.where(labels.ignored, labels.class_id + len(names), labels.class_id)
    return draw_detections(image, labels.xyxy * scale, class_ids, ignored_names)


def _plot_boxes(report: Report, samples: Sequence[Sample], path: Path) -> None:
    relative = np.concatenate([sample.labels.xyxy / np.array(sample.size * 2) for sample in samples])
    counts = [len(sample.labels.xyxy) for sample in samples]
    step = math.ceil(max(counts) / MAX_BARS) or 1
    images, edges = np.histogram(counts, np.arange(0.5, max(counts) + step + 0.5, step))
    bars = Series(edges[:-1] + step / 2, images, kind="bars", size=0.9 * step)
    panels = [
        Chart("Box size, as a share of the image", "width", "height", [_scatter(sizes(relative))], (0, 1), (0, 1)),
        Chart("Box centres", "x", "y", [_scatter(centres(relative))], (0, 1), (1, 0)),
        Chart("Boxes in an image", "boxes", "images", [bars], (0, max(edges[-1], FEWEST_COUNTS))),
    ]
    report.panels(panels, path)


def plot_anchors(box_sizes: np.ndarray, current: Any, fitted: Any, path: Path) -> None:
    series = [
        _scatter(box_sizes),
        Series(*_columns(current), "current anchors", "black", "rings", 8),
        Series(*_columns(fitted), "fitted anchors", "crimson", "dots", 6),
    ]
    Chart("Boxes and anchors, in input pixels", "width", "height", series).draw(860, 760).save(path)


def _scatter(points: np.ndarray) -> Series:
    shown = np.random.default_rng(0).permutation(points)[:MAX_POINTS]
    alpha = min(0.8, 12 / max(len(shown), 1) ** 0.5)
    return Series(*_columns(shown), colour=f"{PALETTE[0]}{round(255 * alpha):02x}", kind="dots")


def _columns(points: Any) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.reshape(points, (-1, 2)).T
    return x, y

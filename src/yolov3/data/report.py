"""What a dataset holds, in numbers and images."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from yolov3.data.dataset import Dataset, Problem, Sample
from yolov3.media.drawing import contact_sheet, draw_detections, preview, save_image
from yolov3.media.report import Report, panels, plot
from yolov3.ops.boxes import centres, sizes
from yolov3.utils.files import create_unused

SHEET_IMAGES = 20
PREVIEW_SIDE = 720
MAX_POINTS = 10_000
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
    with plot(11, 3.5) as figure:
        shapes, places, crowding = panels(figure, 3)
        _scatter(shapes, sizes(relative))
        shapes.set(title="Box size, as a share of the image", xlabel="width", ylabel="height", xlim=(0, 1), ylim=(0, 1))
        _scatter(places, centres(relative))
        places.set(title="Box centres", xlabel="x", ylabel="y", xlim=(0, 1), ylim=(1, 0))
        counts = [len(sample.labels.xyxy) for sample in samples]
        crowding.hist(counts, bins=min(max(counts), 40), range=(0.5, max(counts) + 0.5))
        crowding.set(title="Boxes in an image", xlabel="boxes", ylabel="images")
        report.plot(figure, "Box sizes, centres and counts", path)


def plot_anchors(box_sizes: np.ndarray, current: Any, fitted: Any, path: Path) -> None:
    with plot(6, 5.5) as figure:
        axes: Any = figure.subplots()
        _scatter(axes, box_sizes)
        axes.scatter(*zip(*current), s=70, marker="s", facecolors="none", edgecolors="black", label="current anchors")
        axes.scatter(*zip(*fitted), s=70, marker="X", color="crimson", edgecolors="white", label="fitted anchors")
        axes.set(title="Boxes and anchors, in input pixels", xlabel="width", ylabel="height")
        axes.legend()
        figure.savefig(path)


def _scatter(axes: Any, points: np.ndarray) -> None:
    shown = np.random.default_rng(0).permutation(points)[:MAX_POINTS]
    axes.scatter(*shown.T, s=6, alpha=min(0.8, 12 / len(shown) ** 0.5), linewidths=0)

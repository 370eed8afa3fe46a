"""yolov3 data check, convert, split and anchors"""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack, cast, get_args

from typer import Argument, Exit, Option, Typer

from yolov3 import bundled
from yolov3.cli import options
from yolov3.cli.flags import Command, with_flags
from yolov3.errors import Yolov3Error
from yolov3.options.data import DatasetFormat, DatasetOptions, Unlabelled
from yolov3.options.declaration import only
from yolov3.options.detection import Cfg, Imgsz, Names
from yolov3.options.labelling import SuspectOptions
from yolov3.utils.files import create_unused, new_run_folder
from yolov3.utils.signals import terminating_like_ctrl_c
from yolov3.utils.terminal import plain, print_table, progress_bar

if TYPE_CHECKING:
    from yolov3.data.dataset import Dataset
    from yolov3.detection.detector import Detector
    from yolov3.labelling.mistakes import Suspect

log = logging.getLogger(__name__)
app = Typer(
    no_args_is_help=True, help="Check, convert and split datasets, and fit anchors. The dataset is never changed."
)

MAX_PRINTED_PROBLEMS = 200
MAX_ALIKE_NOTES = 20
MAX_PRINTED_SUSPECTS = 15
Datasets = Annotated[
    list[Path],
    Argument(metavar="DATA...", help="A dataset's folder, zip or index file. Several are joined by class name."),
]
Judge = Annotated[
    str | None,
    Option(
        "--model", "-m", metavar="M", help="Also list the labels that this model thinks are wrong, likeliest first."
    ),
]
NewFolder = Annotated[Path, Option(metavar="DIR", help="A new folder for the copy.")]
Seed = Annotated[int, Option(min=0)]


@app.command(cls=Command)
@with_flags
def check(
    data: Datasets,
    model: Judge = None,
    out: options.Out = None,
    as_json: options.JsonOnly = False,
    **given: Unpack[SuspectOptions],
) -> None:
    """List a dataset's problems, count its classes, and draw its labels. With a model, find wrong labels too."""
    from yolov3.data.inspection import inspect_images
    from yolov3.data.opening import open_dataset

    detector = suspects = None
    names = given.get("names")
    if model is not None:
        from yolov3.labelling.suspects import dataset_names, load_detector, suspects_in

        detector = load_detector(model, given)
        names = dataset_names(data, given)
    elif unused := [name for name in given if name not in ("names", "imgsz", "tile", *only(DatasetOptions, given))]:
        raise Yolov3Error(f"--{unused[0]} is for the model that checks the labels; give --model too")
    dataset = open_dataset(data, names, **only(DatasetOptions, given))
    with progress_bar("Reading images", sum(map(len, dataset.splits.values()))) as update:
        dataset, _ = inspect_images(dataset, lambda: update(advance=1))
    dataset = _with_size_warning(dataset, detector, given)
    counts = dataset.class_counts()
    if detector:
        suspects = suspects_in(dataset, detector, given, progress=True)
    if as_json:
        listed = {} if suspects is None else {"suspects": [suspect.to_dict() for suspect in suspects]}
        print(json.dumps(_summary(dataset, counts) | listed))
    else:
        _print_summary(dataset, counts)
        if suspects is not None:
            _print_suspects(suspects)
    if out or not as_json:
        log.info("The whole report is %s", _write_report(dataset, suspects, _folder(out, "data")))
    if not any(map(sum, counts.values())):
        raise Exit(2)
    raise Exit(int(dataset.has_failures))


def _with_size_warning(dataset: "Dataset", detector: "Detector | None", given: SuspectOptions) -> "Dataset":
    """For the input of the model that is given, or else of the one that `train` would start from."""
    from yolov3.data.dataset import Problem
    from yolov3.data.small_boxes import small_box_warning
    from yolov3.formats import load_model

    model = detector.model if detector else load_model(bundled.MODEL_FILE, imgsz=given.get("imgsz"))
    is_tiled = given.get("tile", model.defaults.get("tile"))
    if is_tiled or not (warning := small_box_warning(list(dataset.samples()), model.resizer)):
        return dataset
    return replace(dataset, problems=[*dataset.problems, Problem("warning", dataset.path, warning)])


def _write_report(dataset: "Dataset", suspects: "list[Suspect] | None", folder: Path) -> Path:
    from yolov3.data.report import write_dataset_report
    from yolov3.labelling.crops import report_suspects

    return write_dataset_report(
        dataset, folder, None if suspects is None else partial(report_suspects, suspects=suspects)
    )


def _print_suspects(suspects: "list[Suspect]") -> None:
    from yolov3.labelling.crops import MAX_ROWS
    from yolov3.labelling.mistakes import path_shortener

    short_path = path_shortener(suspects)
    print(f"\nSuspect labels: {len(suspects):,}")
    if suspects:
        rows = [
            [_one_line(short_path(suspect)), _one_line(suspect.description), suspect.place, f"{suspect.score:.2f}"]
            for suspect in suspects[:MAX_PRINTED_SUSPECTS]
        ]
        print_table(["image", "suspicion", "box", "score"], rows, left=3)
    if (more := len(suspects) - MAX_PRINTED_SUSPECTS) > 0:
        print(f"... and {more:,} more, which {'the report' if len(suspects) <= MAX_ROWS else '--json'} lists")


def _summary(dataset: "Dataset", counts: dict[str, list[int]]) -> dict[str, object]:
    splits = {
        name: {
            "images": len(samples),
            "boxes": sum(counts[name]),
            "per_class": dict(zip(dataset.names, counts[name])),
            "ignored": sum(int(sample.labels.ignored.sum()) for sample in samples),
        }
        for name, samples in dataset.splits.items()
    }
    problems = [
        {
            "severity": problem.severity,
            "file": str(problem.file),
            "message": problem.located_message,
            "line": problem.line,
        }
        for problem in dataset.gravest_first()
    ]
    return {
        "format": dataset.format,
        "names": dataset.names,
        "seeded_split": dataset.is_split_seeded,
        "splits": splits,
        "problems": problems,
    }


def _print_summary(dataset: "Dataset", counts: dict[str, list[int]]) -> None:
    rows = [(_one_line(name), *boxes) for name, *boxes in zip(dataset.names, *counts.values())]
    rows.append(("all boxes", *map(sum, counts.values())))
    rows.append(("images", *map(len, dataset.splits.values())))
    print_table(["class", *counts], rows)
    split_note = ", and split automatically" if dataset.is_split_seeded else ""
    print(f"\nRead as {dataset.format}{split_note}. Problems: {len(dataset.problems):,}")
    for line in islice(_problem_lines(dataset), MAX_PRINTED_PROBLEMS):
        print(_one_line(line))


def _problem_lines(dataset: "Dataset") -> Iterator[str]:
    """A note about many files, as in a half-labelled folder, would scroll all else away. The report has each."""
    for (severity, _), group in groupby(dataset.gravest_first(), lambda problem: (problem.severity, problem.message)):
        problems = list(group)
        is_cut = severity == "note" and len(problems) > MAX_ALIKE_NOTES
        yield from (f"{severity}: {problem}" for problem in (problems[:1] if is_cut else problems))
        if is_cut:
            yield f"note: the same goes for {len(problems) - 1:,} more files"


@app.command(cls=Command)
@with_flags
def convert(
    data: Datasets,
    format: Annotated[DatasetFormat, Option("--format", "--to", help="The layout to write.")],
    out: NewFolder,
    names: Names = None,
    **given: Unpack[DatasetOptions],
) -> None:
    """Copy a dataset into another format, or join several into one."""
    from yolov3.data.opening import open_dataset, open_quickly
    from yolov3.data.writers import WRITERS

    writes_automatic_split = WRITERS[format].needs_split or len(data) > 1
    dataset = open_dataset(data, names, **given) if writes_automatic_split else open_quickly(data, names=names, **given)
    dataset.report_problems()
    _write(dataset, out, format, names_splits=writes_automatic_split or not dataset.is_split_seeded)


@app.command(cls=Command)
@with_flags
def split(
    data: Datasets,
    out: NewFolder,
    val: Annotated[float, Option(min=0, max=1, help="The share of images for val.")] = 0.2,
    test: Annotated[float, Option(min=0, max=1, help="The share of images for test.")] = 0.0,
    seed: Seed = 0,
    format: Annotated[DatasetFormat | None, Option(help="Default: the dataset's own layout, else voc.")] = None,
    names: Names = None,
    **given: Unpack[DatasetOptions],
) -> None:
    """Copy a dataset with all its images dealt into new splits. Related images stay together."""
    from yolov3.data.automatic_split import split_samples
    from yolov3.data.opening import open_dataset

    if not val + test < 1:
        raise Yolov3Error("--val and --test must leave some images to train on")
    dataset = open_dataset(data, names, **given)
    dataset.report_problems()
    samples = list({sample.image: sample for sample in dataset.split("all")}.values())
    own = cast(DatasetFormat, dataset.format if dataset.format in get_args(DatasetFormat) else "voc")
    splits = split_samples(samples, {"val": val, "test": test}, seed)
    _write(replace(dataset, splits=splits, is_split_seeded=False), out, format or own)


@app.command(cls=Command)
@with_flags
def anchors(
    data: options.Data,
    model: options.AnyModel = "yolov3",
    cfg: Cfg = None,
    imgsz: Imgsz = None,
    count: Annotated[int | None, Option(min=1, max=100, help="Default: as many as the model has.")] = None,
    seed: Seed = 0,
    unlabelled: Unlabelled = "auto",
    out: options.Out = None,
    as_json: options.JsonOnly = False,
) -> None:
    """Fit anchors to the training boxes by k-means, and compare them with a model's."""
    from yolov3.data.opening import open_quickly
    from yolov3.data.sizes import input_sizes
    from yolov3.formats import load_model
    from yolov3.ops.anchors import anchor_fit, fit_anchors

    loaded = load_model(model, cfg, imgsz=imgsz, allow_untrained=True)
    dataset = open_quickly(data, unlabelled)
    dataset.report_problems()
    current = loaded.graph.anchors
    if not current:
        raise Yolov3Error(f"{model} has no [yolo] heads, and so no anchors")
    sizes = input_sizes(dataset.split("train" if "train" in dataset.splits else "all"), loaded.resizer)
    fitted = fit_anchors(sizes, count or len(current), seed)
    new_fit = anchor_fit(sizes, fitted)
    old_fit = anchor_fit(sizes, current)
    if as_json:
        new = {"anchors": fitted, **new_fit._asdict()}
        old = {"anchors": current, **old_fit._asdict()}
        print(json.dumps({**new, "current": old, "boxes": len(sizes), "imgsz": str(loaded.size)}))
    else:
        rows = [
            ["fitted", _anchor_text(fitted), *(f"{value:.3f}" for value in new_fit)],
            ["current", _anchor_text(current), *(f"{value:.3f}" for value in old_fit)],
        ]
        print_table(["", f"anchors at {loaded.size}", "mean IoU", "recall"], rows, left=2)
    if new_fit.mean_iou <= old_fit.mean_iou:
        log.info("The current anchors fit at least as well; keep them.")
    if out or not as_json:
        from yolov3.data.report import plot_anchors

        folder = _folder(out, "anchors")
        plot_anchors(sizes, current, fitted, create_unused(folder / "anchors.png"))
        create_unused(folder / "anchors.txt").write_text(_anchor_text(fitted) + "\n")
        log.info("The plot and the anchors are in %s", folder)


def _anchor_text(anchors: Iterable[Sequence[float]]) -> str:
    return ", ".join(f"{width:g},{height:g}" for width, height in anchors)


def _one_line(text: str) -> str:
    """A class name may hold line breaks too, which would forge rows of a table."""
    return plain(text).replace("\n", "?").replace("\t", "?")


def _write(dataset: "Dataset", out: Path, format: DatasetFormat, names_splits: bool = True) -> None:
    from yolov3.data.writing import write_dataset

    with terminating_like_ctrl_c():  # so that the unfinished copy is removed
        write_dataset(dataset, out, format)
    counts = ", ".join(f"{len(samples):,} {name}" for name, samples in dataset.splits.items())
    total = sum(map(len, dataset.splits.values()))
    print(plain(f"{out}: {counts if names_splits else f'{total:,}'} images"))
    raise Exit(int(dataset.has_failures))


def _folder(out: Path | None, task: str) -> Path:
    folder = out or new_run_folder(task)
    folder.mkdir(parents=True, exist_ok=True)
    return folder

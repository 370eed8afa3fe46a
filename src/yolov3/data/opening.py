"""Open a dataset: recognise it, read it, check it and split it. No file is changed."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Unpack

from yolov3.data.archives import locate
from yolov3.data.automatic_split import VAL_SHARE, split_by_name, split_samples
from yolov3.data.dataset import SPLIT_ORDER, UNDECLARED, Dataset, Problem
from yolov3.data.joining import join_datasets
from yolov3.data.partial_labels import with_partial_labels
from yolov3.data.readers import read_layout
from yolov3.data.readers.names import class_numbers
from yolov3.data.records import Reading
from yolov3.data.samples import make_samples
from yolov3.data.unlabelled import settle_unlabelled
from yolov3.errors import DatasetError, FileError
from yolov3.model.class_names import canonical
from yolov3.options.data import DatasetOptions, Rename, UnlabelledRule
from yolov3.options.declaration import Option, checked, select
from yolov3.options.detection import Classes, Names
from yolov3.utils.files import PathLike

OneDataset = Dataset | PathLike
DatasetLike = OneDataset | Sequence[OneDataset]
NeedImages = Annotated[bool, Option("False opens COCO labels without their images, to score a results file.", True)]


@checked
def open_dataset(
    data: DatasetLike, names: Names = None, *, need_images: NeedImages = True, **options: Unpack[DatasetOptions]
) -> Dataset:
    """`data` is a dataset's folder, zip or index file, or a list of those, which are joined by class name.

    `names`, a file or a list, names numbered classes. `rename` maps old class names to new ones, and `classes` then
    keeps only some, in its order.

    `unlabelled` says what images without a label file are: "background", or left out with "skip". With "auto", a few
    are background and many are left out. Without `need_images` no image is decoded, so the automatic split, which
    compares images, is not the one that training gets.
    """
    return _open(data, names, options, need_images, compares_images=need_images)


def open_quickly(
    data: DatasetLike,
    unlabelled: UnlabelledRule = "auto",
    *,
    names: Names = None,
    classes: Classes = None,
    rename: Rename = None,
) -> Dataset:
    """For work that does not mind which images are held out. The automatic split goes by names, and decodes none."""
    options = DatasetOptions(unlabelled=unlabelled, classes=classes, rename=rename)
    return _open(data, names, options, need_images=True, compares_images=False)


def open_with_name_split(data: DatasetLike, *, classes: Classes = None, rename: Rename = None) -> Dataset:
    """The dataset as 0.2.0 opened it, for resuming a run that it began, whose checkpoint does not hold the split.

    File names alone decide the automatic split, and every image without a label file is background. Subsets and
    folders that 0.2.0 did not read are kept apart, as the split "undeclared".
    `open_class_folders(root, split_by_name=True)` does the same for `pretrain`.
    """
    options = DatasetOptions(unlabelled="background", classes=classes, rename=rename)
    return _open(data, None, options, need_images=True, compares_images=False, is_old_run=True)


def _open(
    data: DatasetLike,
    names: Names,
    given: DatasetOptions,
    need_images: bool,
    compares_images: bool,
    is_old_run: bool = False,
) -> Dataset:
    options = select(DatasetOptions, given)
    items = data if isinstance(data, list | tuple) and data else [data]
    sources = list(dict.fromkeys(item if isinstance(item, Dataset) else _absolute(item) for item in items))

    def read(path: Path) -> Dataset:
        reading = read_layout(path, need_images, names if len(sources) == 1 else None)
        if names and not reading.has_names:  # of several datasets, those with names of their own keep them
            reading = read_layout(path, need_images, names)
        dataset = _make_dataset(path, reading, options["unlabelled"], need_images, compares_images, is_old_run)
        return with_partial_labels(dataset, path)

    parts = [source if isinstance(source, Dataset) else _read_folder_or_zip(source, read) for source in sources]
    dataset = join_datasets(parts, options["classes"], options["rename"])
    twins = [problem for problem in _twins(dataset) if problem not in dataset.problems]
    return replace(dataset, problems=[*dataset.problems, *twins]) if twins else dataset


def _read_folder_or_zip(path: Path, read: Callable[[Path], Dataset]) -> Dataset:
    location = locate(path)
    if not os.path.exists(location.path):  # noqa: PTH110 (Path's raises for some odd paths)
        raise DatasetError(f"there is no dataset at {path}")
    if location.archive is None:
        return read(path)
    try:
        dataset = read(location.path)
    except (DatasetError, FileError) as error:
        raise DatasetError(location.shown(error)) from None
    problems = [
        replace(problem, file=Path(location.shown(problem.file)), message=location.shown(problem.message))
        for problem in dataset.problems
    ]
    return replace(dataset, path=path, problems=problems)


def _make_dataset(
    path: Path,
    reading: Reading,
    unlabelled: UnlabelledRule,
    need_images: bool,
    compares_images: bool,
    is_old_run: bool,
) -> Dataset:
    class_names, class_ids = class_numbers(reading)
    if is_old_run:
        for record in reading.records:
            record.split = UNDECLARED if record.image in reading.undeclared else record.split
    with_unlabelled = {record.split for record in reading.records if record.is_unlabelled}
    settle_unlabelled(reading, unlabelled)
    splits = make_samples(reading, class_ids, need_images)
    if not splits and not reading.problems:
        raise DatasetError(f"{path} has no images")
    # A split whose labels have gone missing stays, so that using it is an error. No other takes its place.
    for name in ("train", "val", "test"):
        if name in with_unlabelled:
            splits.setdefault(name, [])
    is_automatic = bool(splits.get("train")) and "val" not in splits and not splits.get("test")
    if is_automatic:
        split = split_samples if compares_images else split_by_name
        splits |= split(splits["train"], {"val": VAL_SHARE})
    splits = {name: splits[name] for name in SPLIT_ORDER if name in splits}
    for name, samples in splits.items():
        if all(sample.labels.ignored.all() for sample in samples):
            message = f"the {name} split has no labels at all, so it cannot be used; check where they are"
            reading.report("note", path, message)
    problems = list(dict.fromkeys(reading.problems))
    return Dataset(reading.format, path, class_names, splits, problems, is_automatic, reading.has_names)


def _twins(dataset: Dataset) -> Iterator[Problem]:
    first_spelled: dict[str, int] = {}
    for class_id, name in enumerate(dataset.names):
        first = first_spelled.setdefault(canonical(name), class_id)
        if first != class_id:
            cause = f"{dataset.names[first]!r} and {name!r} are two classes"
            yield Problem("warning", dataset.path, f"{cause}; if they are one, give it one name, or use --rename")


def _absolute(data: object) -> Path:
    if not isinstance(data, str | os.PathLike):
        raise DatasetError(f"data must be the path of a dataset's folder, zip or index file, not {repr(data)[:80]}")
    # resolve() would leave a linked folder's surroundings, and Path's own methods raise for some odd paths.
    return Path(os.path.abspath(os.path.expanduser(data)))  # noqa: PTH100, PTH111

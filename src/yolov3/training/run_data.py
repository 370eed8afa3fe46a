"""Open and check the data of a run. A resumed run gets the very splits that it began with."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import TypeVar, cast

from yolov3.data.class_folders import ClassFolders, open_class_folders
from yolov3.data.dataset import Dataset, Problem, Sample, summarise
from yolov3.data.inspection import inspect_images, missing_classes
from yolov3.data.opening import DatasetLike, open_dataset, open_with_name_split
from yolov3.errors import DatasetError
from yolov3.options.data import DatasetOptions
from yolov3.options.declaration import only
from yolov3.options.training import Settings
from yolov3.training.checkpoint import Checkpoint
from yolov3.training.short_runs import checks_on_first_use
from yolov3.utils.terminal import progress_bar

log = logging.getLogger(__name__)
Example = TypeVar("Example")
CHANGED = "has changed since this run began; start a new one from its last model"


def detection_data(settings: Settings, resumed: Checkpoint | None, show_progress: bool) -> Dataset:
    """With only the two splits that the run uses, and without damaged images if it has the time to find them."""
    data = cast(DatasetLike, settings["data"])
    # A resumed run looks among all the images, whatever rule this release has for choosing some.
    if resumed:
        dataset = open_with_name_split(data, classes=settings.get("classes"), rename=settings.get("rename"))
    else:
        dataset = open_dataset(data, **only(DatasetOptions, settings))
    dataset.refuse_if_blocked()
    if resumed and resumed.splits:
        splits = _listed_splits(dataset.splits, resumed.splits, lambda sample: sample.image, data_title(settings))
        _note_added_images(dataset, splits)
    else:
        splits = {name: list(dataset.splits[name]) for name in ("train", dataset.held_out) if name in dataset.splits}
    dataset = replace(dataset, splits=splits)
    images = sum(map(len, splits.values()))
    duplicates: list[Problem] = []
    # A checkpoint that lists no images is of a run that left the damaged ones out.
    if checks_on_first_use(settings, images) and not (resumed and not resumed.splits):
        log.info("This run is too short to check all images first. `yolov3 data check` does that.")
        dataset = replace(dataset, problems=[*dataset.problems, *missing_classes(dataset)])
    else:
        with progress_bar("Checking images", images, show_progress) as update:
            dataset, duplicates = inspect_images(dataset, lambda: update(advance=1))
    dataset.report_problems()
    dataset.split("train")  # which refuses a split without labels
    if len(splits) < 2:
        raise DatasetError(f"{dataset.title} needs at least two labelled images, so that one can be held out")
    dataset.split(dataset.held_out)
    if duplicates:
        log.warning("%s", summarise(duplicates))
    if dataset.held_out != "val":
        log.warning("There is no val split, so the test split picks the best model, and its scores run high.")
    return dataset


def classification_data(settings: Settings, resumed: Checkpoint | None) -> ClassFolders:
    path = str(settings["data"])
    folders = open_class_folders(Path(path), split_by_name=resumed is not None)
    if not (resumed and resumed.splits):
        return folders
    found = {"train": folders.train, "val": folders.val}
    splits = _listed_splits(found, resumed.splits, lambda example: example[0], path)
    return ClassFolders(folders.names, splits["train"], splits["val"])


def data_title(settings: Settings) -> str:
    data = settings["data"]
    return " + ".join(data) if isinstance(data, list) else str(data)


def _note_added_images(dataset: Dataset, kept: Mapping[str, Sequence[Sample]]) -> None:
    known = {sample.image for samples in kept.values() for sample in samples}
    found = (sample for name in kept for sample in dataset.splits.get(name, ()))
    if added := [sample.image for sample in found if sample.image not in known and len(sample.labels.xyxy)]:
        message = "The run keeps the images that it began with, so it leaves out %d labelled ones, such as %s"
        log.warning(message, len(added), added[0])


def list_splits(splits: Mapping[str, Sequence[Path]]) -> dict[str, list[str]]:
    """The images of each split, from the deepest folder that holds them all, so that the dataset may move."""
    folders = {path.parent.parts for paths in splits.values() for path in paths}
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*folders))))
    return {name: ["/".join(path.parts[depth:]) for path in paths] for name, paths in splits.items()}


def _listed_splits(
    found: Mapping[str, Sequence[Example]],
    listed: Mapping[str, Sequence[str]],
    image_of: Callable[[Example], Path],
    data: str,
) -> dict[str, list[Example]]:
    """The examples that `list_splits` named, in its order, whichever split they are found in today."""
    depths = {len(PurePosixPath(name).parts) for names in listed.values() for name in names}

    def by_name(examples: Sequence[Example]) -> dict[str, Example]:
        return {"/".join(image_of(example).parts[-depth:]): example for example in examples for depth in depths}

    everywhere = by_name([example for examples in found.values() for example in examples])
    splits = {}
    for split, names in listed.items():
        known = everywhere | by_name(found.get(split, ()))  # an image in two splits may have other labels in each
        if missing := [name for name in names if name not in known]:
            raise DatasetError(f"{missing[0]} is missing, so {data} {CHANGED}")
        splits[split] = [known[name] for name in names]
    return splits

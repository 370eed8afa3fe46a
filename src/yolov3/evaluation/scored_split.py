"""The images and the classes that an evaluation is about."""

import logging
from typing import NamedTuple

from yolov3.data.dataset import Dataset, Sample
from yolov3.data.opening import DatasetLike, open_dataset, open_quickly
from yolov3.errors import DatasetError
from yolov3.evaluation.predictions import with_only
from yolov3.model.class_choice import chosen_classes
from yolov3.options.declaration import select
from yolov3.options.evaluation import EvalOptions

log = logging.getLogger(__name__)


class ScoredSplit(NamedTuple):
    dataset: Dataset
    name: str
    samples: list[Sample]  # with the labels of the chosen classes only
    chosen: tuple[int, ...] | None  # the classes that the user chose, if not all
    labelled: list[int]  # those of them that have ground-truth boxes here


def open_for_scoring(data: DatasetLike, given: EvalOptions) -> Dataset:
    """A results file is scored without the images, unless on a part of the automatic split, which depends on them.

    The dataset keeps all its classes, since a results file, or a model without names, goes by their numbers.
    """
    options = select(EvalOptions, given)
    unlabelled = options["unlabelled"]
    rename = options["rename"]
    if options["split"] == "all" and options["results"] is None:
        return open_quickly(data, unlabelled, rename=rename)
    dataset = open_dataset(data, unlabelled=unlabelled, rename=rename, need_images=options["results"] is None)
    if options["results"] is not None and dataset.is_split_seeded and options["split"] not in (None, "all"):
        with_images = open_dataset(data, unlabelled=unlabelled, rename=rename)
        return with_images if with_images.splits else dataset
    return dataset


def choose_split(dataset: Dataset, given: EvalOptions) -> ScoredSplit:
    dataset.report_problems()
    name = given.get("split") or _default_split(dataset, has_results="results" in given)
    samples = dataset.split(name)
    if (chosen := chosen_classes(given.get("classes"), dataset.names)) is not None:
        samples = [with_only(sample, chosen) for sample in samples]
    labelled = sorted({index for sample in samples for index in sample.labels.classes})
    if not labelled:
        raise DatasetError(f"the {name} split has no boxes of those classes")
    return ScoredSplit(dataset, name, samples, chosen, labelled)


def _default_split(dataset: Dataset, has_results: bool) -> str:
    if not dataset.is_split_seeded:
        return dataset.held_out
    if has_results:
        return "all"
    log.info("The dataset has no val split, so a seeded fifth of it is scored. --split all scores the whole.")
    return dataset.held_out

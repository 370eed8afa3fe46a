"""A model's detections on a split, under the dataset's class numbers."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yolov3.data.dataset import Dataset, Sample
from yolov3.detection.detector import Detector
from yolov3.detection.request import Request
from yolov3.errors import DatasetError, ImageError, listed
from yolov3.model.class_names import COCO_NAMES, are_numbers, match_names
from yolov3.ops.candidates import Candidates
from yolov3.utils.process_group import ProcessGroup

log = logging.getLogger(__name__)
Predictions = dict[Sample, Candidates]


class Predicted(NamedTuple):
    predictions: Predictions
    cut_offs: list[float]  # for each image where max_det left boxes out, the lowest score that it kept


def match_classes(dataset: Dataset, model_names: Sequence[str], needed: Sequence[int], every: bool) -> dict[int, int]:
    """The model's class numbers to the dataset's: those in `needed`, and with `every` any others that both have."""
    names = dataset.names
    if are_numbers(model_names) or are_numbers(names):
        _check_match_by_number(dataset, model_names)
        return {index: index for index in (range(len(names)) if every else needed)}
    places = match_names(names, model_names)
    if unknown := [repr(names[index]) for index in needed if places[index] is None]:
        raise DatasetError(
            f"the model has no class {listed(unknown)}. It has {listed(model_names)}. "
            "Rename the data's classes with --rename or the model's with --names, or score only some with --classes"
        )
    matched = {place: index for index in needed if (place := places[index]) is not None}
    if len(matched) < len(needed):
        needed_places = [places[index] for index in needed]
        twins = [repr(names[index]) for index in needed if needed_places.count(places[index]) > 1]
        raise DatasetError(f"{' and '.join(twins)} are one class to the model; spell them alike in the labels")
    if not every:
        return matched
    return {place: index for index, place in enumerate(places) if place is not None} | matched


def known_classes(dataset: Dataset, model_names: Sequence[str], wanted: Sequence[int]) -> list[int]:
    """Those of the dataset's `wanted` classes that the model has."""
    if are_numbers(model_names) or are_numbers(dataset.names):
        return list(wanted)
    places = match_names(dataset.names, model_names)
    return [index for index in wanted if places[index] is not None]


def only_classes(predictions: Predictions, classes: Sequence[int]) -> Predictions:
    """Without the labels and the detections of the other classes."""
    return {
        with_only(sample, classes): found.take(np.isin(found.class_id, classes))
        for sample, found in predictions.items()
    }


def with_only(sample: Sample, classes: Sequence[int]) -> Sample:
    labels = sample.labels.take(np.isin(sample.labels.class_id, classes))
    unrepaired = sample.unrepaired and sample.unrepaired.take(np.isin(sample.unrepaired.class_id, classes))
    return replace(sample, labels=labels, unrepaired=unrepaired)


def _check_match_by_number(dataset: Dataset, model_names: Sequence[str]) -> None:
    """Numbers can be trusted only where the order is the one that a model would have been trained in."""
    names = dataset.names
    has_order = dataset.format in ("yolo", "list") or len(names) == 1 or names == COCO_NAMES or are_numbers(names)
    counts_agree = len(names) == len(model_names) or (len(names) < len(model_names) and are_numbers(names))
    if not (has_order and counts_agree):
        raise DatasetError(
            f"the model's {len(model_names)} classes cannot be matched with the dataset's {len(names)}, "
            "since one side has only numbers; give the names with --names"
        )
    if tuple(names) != tuple(model_names[: len(names)]):
        log.warning("The classes of the model or of the dataset have no names, so they are matched by number.")


def predict(
    detector: Detector,
    samples: Sequence[Sample],
    classes: dict[int, int],
    request: Request,
    on_image: Callable[[], object],
    group: ProcessGroup,
) -> Predicted:
    """Images that cannot be read are named and left out."""

    def skip(error: ImageError) -> None:
        log.warning("skipped: %s", error)

    to_dataset_class = np.zeros(len(detector.names), np.int64)
    to_dataset_class[list(classes)] = list(classes.values())
    images = list(dict.fromkeys(sample.image for sample in samples))
    index_of = {str(image): index for index, image in enumerate(images)}  # paths may differ between machines
    own = {}
    own_cut_offs = []
    for found in detector.pipeline.map(group.shard(images), request, skip):
        own[index_of[str(found.source)]] = Candidates(found.xyxy, found.confidence, to_dataset_class[found.class_id])
        if found.is_capped and len(found):
            own_cut_offs.append(float(found.confidence[-1]))
        on_image()
    by_image = {images[index]: boxes for part in group.all_gather(own) for index, boxes in part.items()}
    predictions = {sample: by_image[sample.image] for sample in samples if sample.image in by_image}
    return Predicted(predictions, [score for part in group.all_gather(own_cut_offs) for score in part])

"""Make a score mean what it says: of the boxes that score 0.4, four in ten are right.

The fit is linear in the logits, so it folds into the heads' weights, and every export and runtime gets it for free.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np

from yolov3.data.dataset import Dataset, Sample
from yolov3.data.opening import DatasetLike, open_dataset
from yolov3.detection.detector import Detector
from yolov3.errors import DatasetError, listed
from yolov3.formats import ModelLike, load_model
from yolov3.model.class_names import match_names
from yolov3.model.layers import Conv, Yolo
from yolov3.model.model import ConvWeights, Model
from yolov3.options.declaration import checked, only
from yolov3.options.detection import BackendOptions
from yolov3.training.heads import by_anchor, check_trainable, first_class_row, silent_classes
from yolov3.training.platt_scaling import Calibration, fit_calibration
from yolov3.training.scored_boxes import ScoredBoxes, scored_boxes
from yolov3.utils.process_group import SINGLE_PROCESS, ProcessGroup


@checked
def calibrate(
    model: ModelLike,
    data: DatasetLike,
    split: str | None = None,
    *,
    group: ProcessGroup = SINGLE_PROCESS,
    **options: Unpack[BackendOptions],
) -> Model:
    """`model`, with scores that match its precision at IoU 0.5 on a split of `data`: by default val, or else test.

    Use images that the model was not trained on. If it finds nothing in them, it comes back as it is.
    """
    given = load_model(model)
    check_trainable(given.graph)
    dataset = open_dataset(data)
    dataset.refuse_if_blocked()
    samples = dataset.split(split or dataset.held_out)
    raw = uncalibrated(given)
    dataset_classes = _dataset_classes(raw, dataset, samples)
    detector = Detector(raw, **only(BackendOptions, options))
    parts = group.all_gather(scored_boxes(detector, group.shard(samples), dataset_classes))
    boxes = ScoredBoxes.joined(parts)
    if not boxes.is_right.any() or not _has_linear_heads(raw):
        return given
    calibration = dict.fromkeys(raw.graph.heads, fit_calibration(boxes))
    defaults = {name: value for name, value in raw.defaults.items() if name != "conf"}  # it was for the old scores
    return replace(_folded(raw, calibration), calibration=calibration, defaults=defaults)


def uncalibrated(model: Model) -> Model:
    """With the logits that the loss taught, which is where training must go on from."""
    if not model.calibration:
        return model
    inverses = {index: Calibration(*values).inverse() for index, values in model.calibration.items()}
    return replace(_folded(model, inverses), calibration={})


def _dataset_classes(model: Model, dataset: Dataset, samples: Sequence[Sample]) -> dict[int, int]:
    """The model's class numbers to the dataset's, for the classes that have boxes in `samples`."""
    labelled = set().union(*(sample.labels.classes for sample in samples))
    places = match_names(model.names, dataset.names)
    classes = {own: place for own, place in enumerate(places) if place is not None and place in labelled}
    if not classes:
        raise DatasetError(f"{dataset.title} has no boxes of the model's classes, which are {listed(model.names)}")
    return classes


def _has_linear_heads(model: Model) -> bool:
    convolutions = [model.graph.layers[index - 1] for index in model.graph.heads]
    return all(isinstance(conv, Conv) and conv.activation == "linear" for conv in convolutions)


def _folded(model: Model, calibrations: Mapping[int, Calibration]) -> Model:
    weights = dict(model.weights)
    for index, calibration in calibrations.items():
        weights[index - 1] = _folded_head(weights[index - 1], model.graph.heads[index], calibration)
    return replace(model, weights=weights)


def _folded_head(weights: ConvWeights, head: Yolo, calibration: Calibration) -> ConvWeights:
    folded = ConvWeights(weights.kernel.copy(), weights.bias.copy())
    kernel, bias = by_anchor(folded, head)
    objectness_row = first_class_row(head) - 1
    is_fitted = ~silent_classes(weights, head) & (head.kind != "region")  # a softmax's logits are left as they are
    class_rows = first_class_row(head) + np.flatnonzero(is_fitted)
    for rows, gain, shift in [
        (np.array([objectness_row]), calibration.objectness_gain, calibration.objectness_shift),
        (class_rows, calibration.class_gain, calibration.class_shift),
    ]:
        kernel[:, rows] *= gain
        bias[:, rows] = gain * bias[:, rows] + shift
    return folded

"""Make a score mean what it says: of the boxes that score 0.4, four in ten are right.

Training teaches objectness to predict an IoU, and shares each object among several predictions, so raw scores run low.
This is Platt scaling of a score's two factors: σ(gain × objectness + shift) × σ(gain × class + shift). It is linear in
the logits, so it folds into the heads' weights, and every export and runtime gets it for free.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from yolov3.data.dataset import Dataset, Sample
from yolov3.data.opening import DatasetLike, open_dataset
from yolov3.detection.detector import Detector
from yolov3.errors import DatasetError, listed
from yolov3.formats import ModelLike, load_model
from yolov3.model.class_names import match_names
from yolov3.model.graph import Conv, Yolo
from yolov3.model.model import ConvWeights, Model
from yolov3.ops.decoding import sigmoid
from yolov3.options.declaration import checked, only
from yolov3.options.detection import BackendOptions
from yolov3.training.heads import by_anchor, check_trainable, first_class_row, silent_classes
from yolov3.training.scored_boxes import ScoredBoxes, scored_boxes
from yolov3.utils.process_group import SINGLE_PROCESS, ProcessGroup

# Most boxes score next to nothing. They would decide the fit, though no one sets a threshold among them.
LEAST_SCORE = 0.05
ROUNDS = 3  # of choosing the boxes above that score, and fitting to them
# The standard deviations of the log gains and the shifts before any box is seen. They hold a fit on few boxes in check.
PRIOR = np.array([0.3, 1.0, 0.3, 1.0])
NEWTON_STEPS = 50
LONGEST_STEP = 0.5


class Calibration(NamedTuple):
    objectness_gain: float = 1
    objectness_shift: float = 0
    class_gain: float = 1
    class_shift: float = 0

    def factors(self, boxes: ScoredBoxes) -> tuple[np.ndarray, np.ndarray]:
        """Each box's objectness and class probability."""
        objectness = sigmoid(self.objectness_gain * boxes.objectness_logit + self.objectness_shift)
        return objectness, sigmoid(self.class_gain * boxes.class_logit + self.class_shift)

    def scores(self, boxes: ScoredBoxes) -> np.ndarray:
        objectness, class_probability = self.factors(boxes)
        return objectness * class_probability * boxes.fixed_factor

    def inverse(self) -> "Calibration":
        return Calibration(
            1 / self.objectness_gain,
            -self.objectness_shift / self.objectness_gain,
            1 / self.class_gain,
            -self.class_shift / self.class_gain,
        )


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


def fit_calibration(boxes: ScoredBoxes) -> Calibration:
    calibration = _most_probable(boxes)
    for _ in range(ROUNDS):
        visible = boxes.take(calibration.scores(boxes) > LEAST_SCORE)
        if not visible.is_right.any():
            break
        calibration = _most_probable(visible)
    return calibration


def _most_probable(boxes: ScoredBoxes) -> Calibration:
    """Minimise the scores' cross-entropy plus the prior's penalty, by Newton's method with the Fisher information."""
    parameters = np.zeros(4)
    for _ in range(NEWTON_STEPS):
        calibration = _from_parameters(parameters)
        objectness, class_probability = calibration.factors(boxes)
        score = calibration.scores(boxes).clip(max=1 - 1e-9)
        log_score_slopes = np.array(
            [
                (1 - objectness) * calibration.objectness_gain * boxes.objectness_logit,
                1 - objectness,
                (1 - class_probability) * calibration.class_gain * boxes.class_logit,
                1 - class_probability,
            ]
        )
        gradient = log_score_slopes @ ((score - boxes.is_right) / (1 - score)) + parameters / PRIOR**2
        information = (log_score_slopes * score / (1 - score)) @ log_score_slopes.T + np.diag(1 / PRIOR**2)
        step = np.linalg.solve(information, gradient) / 2  # whole steps can swing between two points
        parameters -= step / max(np.abs(step).max() / LONGEST_STEP, 1)
        if np.abs(step).max() < 1e-4:
            break
    return _from_parameters(parameters)


def _from_parameters(parameters: np.ndarray) -> Calibration:
    """The gains are fitted as logarithms, so that they stay positive."""
    log_objectness_gain, objectness_shift, log_class_gain, class_shift = parameters.tolist()
    return Calibration(math.exp(log_objectness_gain), objectness_shift, math.exp(log_class_gain), class_shift)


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
    class_rows = first_class_row(head) + np.flatnonzero(~silent_classes(weights, head))
    for rows, gain, shift in [
        (np.array([objectness_row]), calibration.objectness_gain, calibration.objectness_shift),
        (class_rows, calibration.class_gain, calibration.class_shift),
    ]:
        kernel[:, rows] *= gain
        bias[:, rows] = gain * bias[:, rows] + shift
    return folded

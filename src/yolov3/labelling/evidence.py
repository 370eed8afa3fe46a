"""What a model's detections are worth as evidence, learned from how they agree with the dataset's own labels.

Most labels are right, so they calibrate the model. A timid model and a bold one then give the same evidence.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from yolov3.data.dataset import Sample
from yolov3.ops.boxes import area, iou
from yolov3.ops.candidates import Candidates
from yolov3.ops.decoding import sigmoid

SAME_OBJECT_IOU = 0.5
NO_EVIDENCE = -7.0  # the log-odds where nothing is detected
FOUND = -1.5  # the log-odds from which a label counts as found
USUAL_AREA = 0.08  # of a box, as a share of its image
SCORE_HEADROOM = 1.02  # keeps the logit of the best score finite
PRIOR_STRENGTH = 2.0  # what a weight's first guess counts for, in a dataset too small to say better
NEWTON_STEPS = 15


class Evidence(NamedTuple):
    """In log-odds, for one image."""

    is_object: np.ndarray  # for each detection: that it is a real object of its class
    is_findable: np.ndarray  # for each label: that the model would find a real object of its class and size


def weigh(opinions: Mapping[Sample, Candidates]) -> list[Evidence]:
    """The evidence for each image of `opinions`, in turn."""
    best_score = max(found.confidence.max(initial=0) for found in opinions.values())
    features = [_detection_features(sample, found, best_score) for sample, found in opinions.items()]
    are_matched = [_is_matched(sample, found) for sample, found in opinions.items()]
    class_ids = [found.class_id for found in opinions.values()]
    is_object = [odds.clip(min=NO_EVIDENCE) for odds in _log_odds(features, class_ids, are_matched, (0, 1, 0))]

    features = [_label_features(sample) for sample in opinions]
    are_found = [_is_found(sample, found, odds) for (sample, found), odds in zip(opinions.items(), is_object)]
    class_ids = [sample.labels.class_id for sample in opinions]
    is_findable = _log_odds(features, class_ids, are_found, (0.5, 0.5, 0))
    return list(map(Evidence, is_object, is_findable))


def strongest(odds: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """For each label, the highest `odds` among the detections that `is_counted` [detections, labels] allows."""
    return np.where(is_counted, odds[:, None], NO_EVIDENCE).max(0, initial=NO_EVIDENCE)


def first_in_column(is_allowed: np.ndarray) -> np.ndarray:
    """Only the first True of each column. Rows are detections, best first, so that is the best that is allowed."""
    return is_allowed & (is_allowed.cumsum(0) == 1)


def _is_matched(sample: Sample, found: Candidates) -> np.ndarray:
    """Whether each detection is the best one of some label."""
    return first_in_column(_agreement(sample, found)).sum(1) > 0


def _is_found(sample: Sample, found: Candidates, odds: np.ndarray) -> np.ndarray:
    return strongest(odds, _agreement(sample, found)) > FOUND


def _agreement(sample: Sample, found: Candidates) -> np.ndarray:
    is_same_class = found.class_id[:, None] == sample.labels.class_id
    return is_same_class & (iou(found.xyxy[:, None], sample.labels.xyxy) >= SAME_OBJECT_IOU)


def _detection_features(sample: Sample, found: Candidates, best_score: float) -> np.ndarray:
    score = found.confidence / (SCORE_HEADROOM * best_score)
    return np.stack([np.ones(len(score)), np.log(score / (1 - score)), log_area(found.xyxy, sample)], 1)


def _label_features(sample: Sample) -> np.ndarray:
    class_id = sample.labels.class_id
    crowding = np.log(np.bincount(class_id)[class_id])
    return np.stack([np.ones(len(class_id)), log_area(sample.labels.xyxy, sample), crowding], 1)


def log_area(xyxy: np.ndarray, sample: Sample) -> np.ndarray:
    return np.log(area(xyxy).clip(min=1) / (USUAL_AREA * sample.size.width * sample.size.height))


def _log_odds(
    features: list[np.ndarray], class_ids: list[np.ndarray], outcomes: list[np.ndarray], prior: tuple[float, ...]
) -> list[np.ndarray]:
    """Logistic regression with an offset for each class. Each list has an array for each image, as the result does."""
    inputs, class_id, outcome = map(np.concatenate, (features, class_ids, outcomes))
    weights = np.array(prior, float)
    offsets = np.zeros(class_id.max(initial=0) + 1)

    def errors_and_curvatures() -> tuple[np.ndarray, np.ndarray]:
        chance = sigmoid(inputs @ weights + offsets[class_id])
        return chance - outcome, chance * (1 - chance)

    for _ in range(NEWTON_STEPS):  # a step of over 1 may overshoot, and never come back
        error, curvature = errors_and_curvatures()
        gradient = inputs.T @ error + PRIOR_STRENGTH * (weights - prior)
        step = np.linalg.solve((inputs.T * curvature) @ inputs + PRIOR_STRENGTH * np.eye(len(prior)), gradient)
        weights -= step / max(abs(step).max(), 1)
        error, curvature = errors_and_curvatures()
        gradient = np.bincount(class_id, error, len(offsets)) + PRIOR_STRENGTH * offsets
        offsets -= (gradient / (np.bincount(class_id, curvature, len(offsets)) + PRIOR_STRENGTH)).clip(-1, 1)
    return np.split(inputs @ weights + offsets[class_id], np.cumsum([len(rows) for rows in features])[:-1])

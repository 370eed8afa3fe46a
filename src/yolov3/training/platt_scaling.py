"""Fit σ(gain × objectness + shift) × σ(gain × class + shift) to whether boxes are right.

Training teaches objectness to predict an IoU, and shares each object among several predictions, so raw scores run low.
"""

import math
from statistics import fmean
from typing import NamedTuple

import numpy as np

from yolov3.evaluation.voc import Curve
from yolov3.ops.decoding import sigmoid
from yolov3.training.scored_boxes import LEAST_SCORE, ScoredBoxes

# Most boxes score next to nothing. They would decide the fit, though no one sets a threshold among them.
VISIBLE_SCORE = 0.1
ROUNDS = 3  # of adding the boxes that have risen above that score, and fitting again
# The standard deviations of the log gains and the shifts before any box is seen. They hold a fit on few boxes in check.
PRIOR = np.array([0.3, 1.0, 0.3, 1.0])
NEWTON_STEPS = 50
LONGEST_STEP = 0.5

# The directions in which a fit may move those four parameters. Treating both logits alike changes the ranking least.
FREE = np.eye(4)
TIED = np.tile(np.eye(2), (2, 1))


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


def fit_calibration(boxes: ScoredBoxes) -> Calibration:
    """The free fit, unless it ranks the boxes worse than both the raw scores and the tied fit do.

    That can happen because each box counts alike in a fit, while each class counts alike in the mean AP.
    """
    free = _fit(boxes, FREE)
    if _mean_ap(boxes, free) >= _mean_ap(boxes, Calibration()):
        return free
    return max(free, _fit(boxes, TIED), key=lambda calibration: _mean_ap(boxes, calibration))


def _fit(boxes: ScoredBoxes, directions: np.ndarray) -> Calibration:
    calibration = _most_probable(boxes, directions)
    is_visible = Calibration().scores(boxes) > VISIBLE_SCORE
    for _ in range(ROUNDS):
        # A box never leaves. Otherwise a fit would forget the false alarms that the one before had pushed down.
        is_visible |= calibration.scores(boxes) > VISIBLE_SCORE
        if boxes.is_right[is_visible].any():
            calibration = _most_probable(boxes.take(is_visible), directions)
    return calibration


def _most_probable(boxes: ScoredBoxes, directions: np.ndarray) -> Calibration:
    """Minimise the scores' cross-entropy plus the prior's penalty, by Newton's method with the Fisher information."""
    parameters = np.zeros(4)
    for _ in range(NEWTON_STEPS):
        calibration = _from_parameters(parameters)
        objectness, class_probability = calibration.factors(boxes)
        score = (objectness * class_probability * boxes.fixed_factor).clip(max=1 - 1e-9)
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
        newton_step = directions @ np.linalg.solve(directions.T @ information @ directions, directions.T @ gradient)
        step = newton_step / 2  # whole steps can swing between two points
        parameters -= step / max(np.abs(step).max() / LONGEST_STEP, 1)
        if np.abs(step).max() < 1e-4:
            break
    return _from_parameters(parameters)


def _from_parameters(parameters: np.ndarray) -> Calibration:
    """The gains are fitted as logarithms, so that they stay positive."""
    log_objectness_gain, objectness_shift, log_class_gain, class_shift = parameters.tolist()
    return Calibration(math.exp(log_objectness_gain), objectness_shift, math.exp(log_class_gain), class_shift)


def _mean_ap(boxes: ScoredBoxes, calibration: Calibration) -> float:
    """At IoU 0.5, of the objects that some box has found."""
    scores = calibration.scores(boxes)
    best_first = np.argsort(-scores, kind="stable")
    best_first = best_first[scores[best_first] > LEAST_SCORE]
    class_ids = boxes.class_id[best_first]
    aps = []
    for class_id, objects in zip(*np.unique(boxes.class_id[boxes.is_right], return_counts=True)):
        own = best_first[class_ids == class_id]
        aps.append(Curve(scores[own], np.cumsum(boxes.is_right[own]), int(objects), images=1).ap_all_points)
    return fmean(aps)

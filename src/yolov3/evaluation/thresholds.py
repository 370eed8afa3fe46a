"""The confidence thresholds that an evaluation advises."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from yolov3.evaluation.voc import Curve

THRESHOLDS = np.arange(201) / 200
LEAST_BOXES = 10  # with fewer, a class's own best threshold is mostly chance


def best_for_all(curves: Collection[Curve], lowest: float) -> tuple[float, float]:
    """The threshold at which the classes' mean F1 is highest, and that F1.

    Where a range of thresholds is equally good, its middle is the safest on other images.
    """
    thresholds = np.append(lowest, THRESHOLDS[lowest < THRESHOLDS])
    mean_f1 = np.mean([curve.f1(thresholds) for curve in curves], axis=0)
    if len(curves) == 1 and (own := next(iter(curves)).best(lowest)).f1 > mean_f1.max():  # between two of THRESHOLDS
        return own.threshold, own.f1
    best = np.flatnonzero(mean_f1 == mean_f1.max())
    return float(thresholds[best[len(best) // 2]]), float(mean_f1.max())


def advised_conf(figures: Mapping[str, Any]) -> dict[str, float]:
    """For each class that was scored. One that is rare, or was never found, gets the threshold that is best for all."""
    return {
        name: own["threshold"] if own["boxes"] >= LEAST_BOXES and own["f1"] > 0 else figures["best_threshold"]
        for name, own in figures["per_class"].items()
    }

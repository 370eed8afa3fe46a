"""How long models take on the same images."""

from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

import numpy as np

from yolov3.detection.detector import Detector
from yolov3.detection.request import Request, make_request
from yolov3.options.detection import DetectOptions

TIMED_IMAGES = 9
LEAST_ROUNDS = 2  # the first call with a new shape may compile
MOST_ROUNDS = 10
ENOUGH_SECONDS = 2


def milliseconds_per_image(
    detectors: Sequence[Detector], images: Sequence[Path], options: DetectOptions
) -> list[float]:
    """For each detector, the median time from a file to its boxes, one image at a time.

    They take turns at each image, so that other work on the machine slows them alike. Each image is timed several
    times, and its fastest time counts.
    """
    timed = images[:: max(len(images) // TIMED_IMAGES, 1)][:TIMED_IMAGES]
    requests = [make_request(detector.model, options) for detector in detectors]
    rounds: list[list[list[float]]] = []  # [round, image, model]
    while len(rounds) < LEAST_ROUNDS or (len(rounds) < MOST_ROUNDS and np.sum(rounds[1:]) < ENOUGH_SECONDS):
        rounds.append([[_seconds(*pair, image) for pair in zip(detectors, requests)] for image in timed])
    return (1000 * np.median(np.min(rounds, axis=0), axis=0)).tolist()


def _seconds(detector: Detector, request: Request, image: Path) -> float:
    started = perf_counter()
    detector.pipeline.detect(image, request)
    return perf_counter() - started

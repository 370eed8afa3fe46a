"""How long models take on the same images."""

from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

import numpy as np

from yolov3.detection.detector import Detector
from yolov3.detection.request import make_request
from yolov3.options.detection import DetectOptions

TIMED_IMAGES = 9
ROUNDS = 2  # the first call with a new shape may compile, so only an image's fastest call counts


def milliseconds_per_image(
    detectors: Sequence[Detector], images: Sequence[Path], options: DetectOptions
) -> list[float]:
    """For each detector, the median time from a file to its boxes, one image at a time.

    They take turns at each image, so that other work on the machine slows them alike.
    """
    timed = images[:: max(len(images) // TIMED_IMAGES, 1)][:TIMED_IMAGES]
    requests = [make_request(detector.model, options) for detector in detectors]
    seconds = np.empty((ROUNDS, len(timed), len(detectors)))
    for round_number, image, model in np.ndindex(seconds.shape):
        started = perf_counter()
        detectors[model].pipeline.detect(timed[image], requests[model])
        seconds[round_number, image, model] = perf_counter() - started
    return (1000 * np.median(seconds.min(0), axis=0)).tolist()

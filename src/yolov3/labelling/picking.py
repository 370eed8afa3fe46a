"""Choose the photos most worth a person's time: those that the model is unsure of, and that are unlike each other."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolov3.data.thumbnails import SIDE, thumbnails
from yolov3.detection.detections import Detections
from yolov3.detection.detector import Detector
from yolov3.detection.pipeline import OnError
from yolov3.detection.request import Request
from yolov3.errors import ImageError

NEAR_MISS = 0.2  # a box counts from this share of the confidence threshold
LEAST_UNCERTAINTY = 0.01  # so that looks alone decide among photos in which nothing was found
UNLIKE = 0.5  # the squared distance between two looks, as a share of the photos' variance
LOOK_SIDE = SIDE // 2
BLOCK = 256  # labelled images that are compared with all the photos at once


class Uncertainty(NamedTuple):
    """How unsure the model is of each class that it found in one photo."""

    class_id: np.ndarray
    amount: np.ndarray


def pick_photos(
    photos: Sequence[Path],
    count: int,
    detector: Detector,
    request: Request,
    labelled: Iterable[Path] = (),
    on_error: OnError = lambda error: None,
    on_photo: Callable[[], object] = lambda: None,
) -> list[Path]:
    """At most `count` photos, the most useful first. They also differ from the images that are `labelled` already."""
    conf = request.thresholds.confs(len(detector.names)).clip(0.01, 0.9)
    # With every class's boxes kept, a second guess at an object's class counts too.
    thresholds = request.thresholds._replace(conf=NEAR_MISS * float(conf.min()), class_conf=None, agnostic=False)
    uncertainties = {}
    for found in detector.pipeline.map(photos, request._replace(thresholds=thresholds), on_error):
        uncertainties[Path(str(found.source))] = uncertainty(found, conf)
        on_photo()
    readable, looks = _looks(list(uncertainties))
    _, labelled_looks = _looks(list(labelled))
    chosen = choose([uncertainties[photo] for photo in readable], looks, labelled_looks, count)
    return [readable[index] for index in chosen]


def uncertainty(found: Detections, conf: np.ndarray) -> Uncertainty:
    """A box is most uncertain at its class's threshold `conf`, where keeping it is as likely right as wrong.

    Only the most uncertain box counts. A sum would choose clutter, which takes the longest to correct.
    """
    is_counted = found.confidence > NEAR_MISS * conf[found.class_id]
    class_id = found.class_id[is_counted]
    chance = found.confidence[is_counted] ** (np.log(0.5) / np.log(conf[class_id]))
    variance = 4 * chance * (1 - chance)
    classes, group = np.unique(class_id, return_inverse=True)
    return Uncertainty(classes, _greatest(variance, group, len(classes)))


def choose(
    uncertainties: Sequence[Uncertainty], looks: np.ndarray, labelled_looks: np.ndarray, count: int
) -> list[int]:
    """Greedily, by uncertainty × novelty. A class counts for less each time that it is chosen, so that all get a turn.

    Novelty is 0 for a copy of a chosen or labelled image, and rises to 1 at half the usual distance between photos.
    More than that earns nothing, or the darkest and the brightest photos would win.
    """
    if not uncertainties:
        return []
    owner = np.repeat(np.arange(len(looks)), [len(each.class_id) for each in uncertainties])
    class_id, amount = map(np.concatenate, zip(*uncertainties))
    chosen_amount = np.zeros(class_id.max(initial=0) + 1)
    novelty = _Novelty(looks)
    for start in range(0, len(labelled_looks), BLOCK):
        novelty.add(labelled_looks[start : start + BLOCK])
    chosen: list[int] = []
    for _ in range(min(count, len(looks))):
        discounted = amount / np.sqrt(1 + chosen_amount[class_id])
        worth = (LEAST_UNCERTAINTY + _greatest(discounted, owner, len(looks))) * novelty.values
        worth[chosen] = -1
        best = int(worth.argmax())
        chosen.append(best)
        chosen_amount[uncertainties[best].class_id] += uncertainties[best].amount
        novelty.add(looks[best : best + 1])
    return chosen


def _greatest(values: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
    greatest = np.zeros(groups)
    np.maximum.at(greatest, group, values.astype(float))
    return greatest


class _Novelty:
    """Each photo's squared distance from the nearest image that was added, as a share of what is unlike."""

    def __init__(self, looks: np.ndarray) -> None:
        self._mean = looks.mean(0)
        self._looks = looks - self._mean
        self._squares = np.vecdot(self._looks, self._looks)
        self._unlike = max(UNLIKE * float(self._squares.mean()), 1e-6)
        self.values = np.ones(len(looks))

    def add(self, looks: np.ndarray) -> None:
        centred = looks - self._mean
        distances = self._squares + (np.vecdot(centred, centred) - self._looks @ (2 * centred.T)).min(1)
        self.values = np.minimum(self.values, distances.clip(min=0) / self._unlike)


def _looks(images: Sequence[Path]) -> tuple[list[Path], np.ndarray]:
    """The images that can be read, and the colours of each at 8 × 8 places."""
    readable: list[Path] = []
    looks = np.empty((len(images), LOOK_SIDE * LOOK_SIDE * 3), np.float32)
    for image, small in zip(images, thumbnails(images)):
        if not isinstance(small, ImageError):
            looks[len(readable)] = small.reshape(LOOK_SIDE, 2, LOOK_SIDE, 2, 3).mean((1, 3)).ravel() / 255
            readable.append(image)
    return readable, looks[: len(readable)]

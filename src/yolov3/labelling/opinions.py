"""A model's opinion of each labelled image: its detections down to faint ones, confirmed in the mirror image."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from yolov3.data.dataset import Dataset, Sample
from yolov3.detection.detections import Detections
from yolov3.detection.detector import Detector
from yolov3.detection.request import make_request
from yolov3.errors import DatasetError, ImageError, listed
from yolov3.evaluation.predictions import match_classes
from yolov3.labelling.evidence import SAME_OBJECT_IOU, first_in_column
from yolov3.media.images import read_image
from yolov3.model.class_names import are_numbers, match_names
from yolov3.ops.boxes import iou
from yolov3.ops.candidates import Candidates
from yolov3.options.detection import DetectOptions
from yolov3.utils.parallel import ordered_map

log = logging.getLogger(__name__)
FAINTEST_SCORE = 0.001
SPARE_BOXES = 100  # that are kept in an image, besides those for its labels
BOXES_PER_LABEL = 3


class Opinions(NamedTuple):
    detections: dict[Sample, Candidates]  # under the dataset's class numbers
    classes: Sequence[int]  # of the dataset, that the model knows


def ask_model(
    dataset: Dataset, detector: Detector, given: DetectOptions, on_image: Callable[[], object] = lambda: None
) -> Opinions:
    samples = list({sample.image: sample for sample in dataset.samples()}.values())
    classes = _shared_classes(dataset, detector.names)
    to_dataset_class = np.zeros(len(detector.names), np.int64)
    to_dataset_class[list(classes)] = list(classes.values())
    most_labels = max((len(sample.labels.xyxy) for sample in samples), default=0)
    options: DetectOptions = {"conf": FAINTEST_SCORE, "classes": list(classes), "agnostic": False}
    request = make_request(detector.model, {**given, **options, "max_det": _room_for(most_labels)})
    readable = []

    def read(sample: Sample) -> np.ndarray | ImageError:
        try:
            return read_image(sample.image, None if request.tile else detector.model.resizer.reduction).pixels
        except ImageError as error:
            return error

    def views() -> Iterator[np.ndarray]:
        for sample, pixels in zip(samples, ordered_map(read, samples, detector.backend.workers)):
            if isinstance(pixels, ImageError):
                log.warning("skipped: %s", pixels)
                continue
            readable.append(sample)
            yield pixels
            yield np.ascontiguousarray(pixels[:, ::-1])

    detections = {}
    detector.backend.expect(2 * len(samples))
    results = detector.pipeline.map(views(), request)
    for index, (found, mirrored) in enumerate(zip(results, results)):
        sample = readable[index]
        room = _room_for(len(sample.labels.xyxy))
        xyxy, confidence, class_id = confirmed(found[:room], mirrored[:room])
        scale = np.tile(np.divide(sample.size, found.size, dtype=np.float32), 2)
        own = Candidates(xyxy * scale, confidence, to_dataset_class[class_id])
        detections[sample] = own.take(~np.isin(own.class_id, list(sample.unlabelled_classes)))
        on_image()
    return Opinions(detections, sorted(classes.values()))


def confirmed(found: Detections, mirrored: Detections) -> Candidates:
    """Each detection averaged with its twin in the mirror image, or with a score of 0 if it has none.

    The mirror image adds no detections of its own, since left and right may be different classes.
    """
    if not len(found) or not len(mirrored):
        return Candidates(found.xyxy, found.confidence / 2, found.class_id)
    turned_back = mirrored.xyxy[:, [2, 1, 0, 3]]
    turned_back[:, ::2] = found.size.width - turned_back[:, ::2]
    overlap = iou(found.xyxy[:, None], turned_back) * (found.class_id[:, None] == mirrored.class_id)
    is_twin = first_in_column(overlap > SAME_OBJECT_IOU)  # a mirrored box confirms only one
    twin = is_twin.argmax(1)
    twin_score = np.where(is_twin.any(1), mirrored.confidence[twin], 0)
    total = found.confidence + twin_score
    xyxy = found.xyxy + (turned_back[twin] - found.xyxy) * (twin_score / total)[:, None]
    return Candidates(xyxy, total / 2, found.class_id).take(np.argsort(-total, kind="stable"))


def _room_for(labels: int) -> int:
    return SPARE_BOXES + BOXES_PER_LABEL * labels


def _shared_classes(dataset: Dataset, model_names: Sequence[str]) -> dict[int, int]:
    """The model's class numbers to the dataset's."""
    shared = list(range(len(dataset.names)))
    if not (are_numbers(model_names) or are_numbers(dataset.names)):
        places = match_names(dataset.names, model_names)
        shared = [index for index in shared if places[index] is not None]
        unknown = [name for name, place in zip(dataset.names, places) if place is None]
        if not shared:
            raise DatasetError(
                f"the model knows none of the classes {listed(unknown)}. It has {listed(model_names)}. "
                "Train one on this dataset first, and give that"
            )
        if unknown:
            log.warning("The model does not know %s, so those labels are not checked.", listed(unknown))
    return match_classes(dataset, model_names, shared, every=False)

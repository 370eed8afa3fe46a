"""A detector's boxes on labelled images, each with the logits behind its score and whether it is right."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from yolov3.backends.native.resampling import compiled_bilinear
from yolov3.data.dataset import Sample
from yolov3.detection.detector import Detector
from yolov3.detection.request import Request, make_request
from yolov3.detection.tiles import tile_windows, whole_boxes
from yolov3.errors import ImageError
from yolov3.evaluation.voc import IGNORED, TRUE_POSITIVE, match
from yolov3.media.images import read_image
from yolov3.ops.candidates import Candidates, decode_heads
from yolov3.ops.decoding import objectness_channel, sigmoid
from yolov3.ops.nms import nms, sparse_nms
from yolov3.ops.resizing import to_images
from yolov3.ops.size import Size
from yolov3.utils.parallel import ordered_map

LEAST_SCORE = 0.001  # as in an evaluation
CANDIDATES_PER_BOX = 4  # that go into NMS, for each box that max_det allows
CERTAIN_LOGIT = 30


class ScoredBoxes(NamedTuple):
    """Parallel arrays. A box's score is σ(objectness_logit) × σ(class_logit) × fixed_factor."""

    objectness_logit: np.ndarray
    class_logit: np.ndarray
    fixed_factor: np.ndarray  # 1, but for a softmax's class probability or a Gaussian head's certainty
    class_id: np.ndarray
    is_right: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["ScoredBoxes"]) -> "ScoredBoxes":
        return cls(*map(np.concatenate, zip(NO_BOXES, *parts)))

    def take(self, index: np.ndarray) -> "ScoredBoxes":
        return ScoredBoxes(*(field[index] for field in self))


NO_BOXES = ScoredBoxes(np.empty(0), np.empty(0), np.empty(0), np.empty(0, int), np.empty(0, bool))


def scored_boxes(detector: Detector, samples: Sequence[Sample], dataset_classes: Mapping[int, int]) -> ScoredBoxes:
    """Only of the model's classes that `dataset_classes` gives the dataset's number for."""
    request = make_request(detector.model, {})

    def in_sample(sample: Sample) -> ScoredBoxes:
        classes = {own: place for own, place in dataset_classes.items() if place not in sample.unlabelled_classes}
        try:
            found, terms = _detect(detector, sample, request, np.array(list(classes), int))
        except ImageError:  # validation names such images
            return NO_BOXES
        class_id = np.array([classes[own] for own in found.class_id.tolist()], int)
        outcome = match(found._replace(class_id=class_id), sample.labels).outcome
        objectness_logit, class_logit, fixed_factor = terms.T
        boxes = ScoredBoxes(objectness_logit, class_logit, fixed_factor, class_id, is_right=outcome == TRUE_POSITIVE)
        return boxes.take(outcome != IGNORED)

    return ScoredBoxes.joined(list(ordered_map(in_sample, samples, detector.backend.workers)))


def _detect(detector: Detector, sample: Sample, request: Request, classes: np.ndarray) -> tuple[Candidates, np.ndarray]:
    """As the detection pipeline does, which keeps only the scores. Also gives each score's terms, [boxes, 3]."""
    if not request.tile:
        return _detect_in_view(
            detector, *read_image(sample.image, detector.backend.resizer.reduction), request, classes
        )
    pixels, size = read_image(sample.image)
    parts = []
    for window in tile_windows(size, request.tile):
        left, top, right, bottom = window.tolist()
        tile = pixels[top:bottom, left:right]
        found, terms = _detect_in_view(detector, tile, Size(right - left, bottom - top), request, classes)
        # With their indices in place of their classes, the boxes that are left tell which they are.
        whole = whole_boxes(found._replace(class_id=np.arange(len(terms))), window, size)
        parts.append((whole.xyxy, whole.confidence, found.class_id[whole.class_id], terms[whole.class_id]))
    xyxy, confidence, class_id, terms = map(np.concatenate, zip(*parts))
    order = np.argsort(-confidence, kind="stable")
    kept = order[sparse_nms(xyxy[order], class_id[order], request.thresholds.iou)]
    return Candidates(xyxy, confidence, class_id).take(kept), terms[kept]


def _detect_in_view(
    detector: Detector, pixels: np.ndarray, size: Size, request: Request, classes: np.ndarray
) -> tuple[Candidates, np.ndarray]:
    """One pass of the network. `pixels` may be the image at less than its `size`."""
    backend = detector.backend
    placement = backend.resizer.fit(size)
    heads = [head[0] for head in backend.forward(placement.apply(pixels, compiled_bilinear)[None], threads=1)]
    xyxy, scores = decode_heads(heads, backend.head_layouts)

    box, column = np.nonzero(scores[:, classes] > LEAST_SCORE)
    class_id = classes[column]
    thresholds = request.thresholds
    best = np.argsort(-scores[box, class_id], kind="stable")[: CANDIDATES_PER_BOX * thresholds.max_det]
    kept = best[nms(xyxy[box[best]], class_id[best], thresholds.iou, thresholds.max_det, thresholds.diou_beta)]
    box = box[kept]
    class_id = class_id[kept]
    confidence = scores[box, class_id]

    layout = backend.head_layouts[0]
    raw = np.concatenate([head.reshape(-1, layout.channels_per_anchor) for head in heads])
    channel = objectness_channel(layout.kind)
    objectness_logit = raw[box, channel]
    class_logit = raw[box, channel + 1 + class_id]
    if layout.kind == "region":  # one logit does not decide a softmax, so only objectness can be fitted
        class_logit = np.full_like(class_logit, CERTAIN_LOGIT)
    fixed_factor = (confidence / (sigmoid(objectness_logit) * sigmoid(class_logit))).clip(max=1)

    found = Candidates(to_images(xyxy[box], [placement], np.zeros_like(box)), confidence, class_id)
    return found, np.column_stack([objectness_logit, class_logit, fixed_factor])

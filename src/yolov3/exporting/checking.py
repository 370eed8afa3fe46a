"""Run an export beside the model that it came from. Each check returns the relative difference, or raises."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from yolov3 import bundled
from yolov3.backends.native import Engine
from yolov3.backends.onnx import onnx_input
from yolov3.errors import ModelError
from yolov3.exporting.onnx_interpreter import run_onnx
from yolov3.formats import load_model
from yolov3.formats.onnx_boxes import Suppression
from yolov3.media.images import read_image
from yolov3.model.model import Model
from yolov3.ops.candidates import decode_heads
from yolov3.ops.nms import nms
from yolov3.ops.resizing import scaled
from yolov3.ops.size import Size

TOLERANCE = 2e-3  # float32 sums differ with their order, most in deep untrained networks
HALF_TOLERANCE = 5e-2
TRIAL_SIZE = Size(224, 160)  # where a file takes any size: quick, not square, and enough to find the photo's person
LEAST_SHARED = 0.95  # of the boxes after NMS, since rounding can tip one over a threshold


def check_reopened(path: Path, model: Model, half: bool = False) -> float:
    reopened = load_model(path)
    batch = _photos(_trial_size(model))
    if model.graph.heads and (reopened.names, reopened.size) != (model.names, model.size):
        raise ModelError("the class names would not be read back as they are; a line break or outer spaces do that")
    if list(reopened.graph.heads.values()) != list(model.graph.heads.values()):
        _checked([np.array(reopened.graph.anchors)], [np.array(model.graph.anchors)])
    return _checked(_forward(reopened, batch), _forward(model, batch), HALF_TOLERANCE if half else TOLERANCE)


def check_onnx(path: Path, model: Model, decode: bool, suppression: Suppression | None, fixed_size: bool) -> float:
    batch = _photos(model.size)[:1] if fixed_size else _photos(_trial_size(model))
    heads = _forward(model, batch)  # first, since the engine gives its memory back and the parsed file does not
    onnx.checker.check_model(path)
    found = run_onnx(onnx.load(path), onnx_input(batch)["images"])
    if not (decode or suppression):
        return _checked([head.transpose(0, 2, 3, 1) for head in found], heads)
    layouts = model.graph.head_layouts()
    decoded = [decode_heads(heads_of_image, layouts) for heads_of_image in zip(*heads)]
    boxes = np.stack([image_boxes for image_boxes, _ in decoded])
    scores = np.stack([image_scores for _, image_scores in decoded])
    if suppression:
        return _checked_detections(found[0], boxes, scores, suppression)
    return _checked(found, [boxes, scores])


def _checked_detections(rows: np.ndarray, boxes: np.ndarray, scores: np.ndarray, rule: Suppression) -> float:
    """Pairs each row with the box and class that it stands for, among those that our own NMS keeps."""
    pairs = []
    count = 0
    thresholds = np.broadcast_to(rule.conf, scores.shape[2])
    for image, label in np.ndindex(len(scores), scores.shape[2]):
        exact = _kept_by_nms(boxes[image], scores[image, :, label], rule, thresholds[label])
        found = rows[(rows[:, 0] == image) & (rows[:, 6] == label), 1:6]
        count += max(len(found), len(exact))
        is_same = np.isclose(found[:, None], exact, rtol=0.01, atol=[1, 1, 1, 1, 0.01]).all(-1)
        pairs += [(row, exact[matches.argmax()]) for row, matches in zip(found, is_same) if matches.any()]
    if len(pairs) < LEAST_SHARED * count - 2:
        raise ModelError(f"the export keeps only {len(pairs)} of the model's {count} boxes, so it was not saved")
    exported = np.array([row for row, _ in pairs])
    expected = np.array([row for _, row in pairs])
    return _checked([exported], [expected])


def _kept_by_nms(boxes: np.ndarray, scores: np.ndarray, rule: Suppression, conf: float) -> np.ndarray:
    """Rows of xyxy and score, for one class in one image."""
    passed = np.count_nonzero(scores > conf)
    order = np.argsort(-scores, kind="stable")[:passed]
    kept = order[nms(boxes[order], np.zeros(passed), rule.iou, rule.max_per_class)]
    return np.column_stack([boxes[kept], scores[kept]])


def _trial_size(model: Model) -> Size:
    stride = model.graph.stride
    return Size(*(min(own, math.ceil(side / stride) * stride) for own, side in zip(model.size, TRIAL_SIZE)))


def _photos(size: Size) -> np.ndarray:
    """Two different images, so that the batch is tried too."""
    photo = scaled(read_image(bundled.SAMPLE_PHOTO).pixels, size)
    return np.stack([photo, photo[:, ::-1]])


def _forward(model: Model, batch: np.ndarray) -> list[np.ndarray]:
    """Tuned for the least input, the engine does without Winograd, whose weights take four times the room."""
    least = Size(model.graph.stride, model.graph.stride)
    return Engine(replace(model, size=least), "fp32").forward(batch)


def _checked(found: Sequence[np.ndarray], exact: Sequence[np.ndarray], tolerance: float = TOLERANCE) -> float:
    differences = [np.linalg.norm(a - b) / (np.linalg.norm(b) + 1e-6) for a, b in zip(found, exact, strict=True)]
    difference = float(np.max(differences))
    if not difference <= tolerance:  # NaN fails too
        raise ModelError(f"the export's outputs are {difference:.1g} away from the model's, so it was not saved")
    return difference

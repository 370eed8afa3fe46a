"""Blurring and tracking need more boxes than a request gives. They detect with a wider one, and narrow its results."""

from dataclasses import replace

import numpy as np

from yolov3.detection.detections import Detections
from yolov3.detection.request import Request
from yolov3.ops.nms import sparse_nms

WEAK_SHARE = 0.4  # of `conf`: a box that reaches this much may continue a track
MAX_BOXES = 10_000


def is_strong(found: Detections, confs: np.ndarray) -> np.ndarray:
    """`confs` has the threshold of each class."""
    return found.confidence > confs[found.class_id]


def weakened(request: Request) -> Request:
    """With weak boxes too."""
    thresholds = request.thresholds
    class_conf = thresholds.class_conf and tuple(WEAK_SHARE * conf for conf in thresholds.class_conf)
    return request._replace(thresholds=thresholds._replace(conf=WEAK_SHARE * thresholds.conf, class_conf=class_conf))


def uncapped(request: Request) -> Request:
    """With the boxes that `max_det` and `agnostic` would leave out."""
    thresholds = request.thresholds._replace(max_det=max(MAX_BOXES, request.thresholds.max_det), agnostic=False)
    return request._replace(thresholds=thresholds, max_det_of_tiles=None)


def narrowed(found: Detections, request: Request, strong_confs: np.ndarray) -> Detections:
    """Of the result for a wider request, the boxes that `request` asks for.

    A strong box goes before any weak one, which may score more if its class has a higher threshold.
    """
    thresholds = request.thresholds
    [rows] = is_strong(found, thresholds.confs(len(found.names))).nonzero()
    rows = rows[np.argsort(~is_strong(found, strong_confs)[rows], kind="stable")]
    if thresholds.agnostic:
        _, first_labels = np.unique(found.xyxy[rows], axis=0, return_index=True)
        rows = rows[np.sort(first_labels)]
        rows = rows[sparse_nms(found.xyxy[rows], np.zeros_like(rows), thresholds.iou, thresholds.diou_beta)]
    kept = rows[: request.max_det_of_tiles if request.tile else thresholds.max_det]
    return replace(found[np.sort(kept)], is_capped=found.is_capped or len(kept) < len(rows))

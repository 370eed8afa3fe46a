"""What the tests of the fused GPU kernels share."""

import numpy as np
import pytest
from test_kernels import seeded

from yolov3.model.layers import Conv, MaxPool, Route, Shortcut, Upsample, Yolo

ANCHORS = ((6, 9), (14, 10), (20, 24))


def small_detector():
    """It has each kind of kernel, two heads, and what lies between them in YOLOv3."""
    return seeded(
        *(Conv(8, 3, 2, 1), Conv(8, 3, 2, 1, groups=8, activation="relu6"), Conv(8), Shortcut(1), MaxPool(2, 2, 1)),
        *(Conv(14, batch_norm=False, activation="linear"), Yolo(ANCHORS, (1, 2), 2)),
        *(Route((4,)), Upsample(2), Route((8, 3))),
        *(Conv(7, batch_norm=False, activation="linear"), Yolo(ANCHORS, (0,), 2, 1.1)),
        size=(16, 16),
    )


def assert_same(ours, plain):
    assert ours.boxes.class_id.tolist() == plain.boxes.class_id.tolist()
    assert [x.dtype for x in ours.boxes] == [x.dtype for x in plain.boxes]
    np.testing.assert_allclose(ours.boxes.xyxy, plain.boxes.xyxy, rtol=1e-5, atol=1e-3)
    np.testing.assert_allclose(ours.boxes.confidence, plain.boxes.confidence, rtol=1e-5)
    assert ours.best_score == pytest.approx(plain.best_score, rel=1e-5)
    assert ours.is_capped == plain.is_capped

"""Whether a dataset's objects survive the resizing to the network's input."""

from collections.abc import Sequence

import numpy as np

from yolov3.data.dataset import Sample
from yolov3.data.sizes import input_sizes
from yolov3.ops.resizing import Resizer

SMALL_SIDE = 16  # input pixels: two cells of YOLOv3's finest grid
LARGE_IMAGE = 1.5  # times the input, from which tiles show much more detail


def small_box_warning(samples: Sequence[Sample], resizer: Resizer) -> str | None:
    """The cause and the remedy, if most boxes are too small for the input."""
    labelled = [sample for sample in samples if not sample.labels.ignored.all()]
    if not labelled:
        return None
    small_share = np.mean(input_sizes(labelled, resizer).max(1) < SMALL_SIDE)
    if small_share <= 0.5:
        return None
    shrinking = np.median([max(sample.size) / max(resizer.fit(sample.size).content) for sample in labelled])
    remedy = "--tile, which keeps the images' full resolution" if shrinking >= LARGE_IMAGE else "a larger --imgsz"
    cause = f"{small_share:.0%} of the boxes are under {SMALL_SIDE} pixels at the input size of {resizer.size}"
    return f"{cause}, which is too small to detect well; train with {remedy}"

"""Make parts of an image unrecognisable.

A Gaussian blur can be partly undone, and a fine mosaic can still be recognised. Here a region is replaced by the mean
colours of at most 3×3 cells, blended smoothly, so nothing else of it is left.
"""

import numpy as np
from PIL import Image

from yolov3.ops.boxes import area, sizes

CELLS = 3  # along the longer side
MARGIN = 0.15  # of a box's width and height, on each side
LEAST_MARGIN = 4  # pixels


def hide(pixels: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    """`pixels` with the boxes and a margin round each hidden. The given array is left as it is."""
    if not len(xyxy):
        return pixels
    margin = np.maximum(MARGIN * sizes(xyxy), LEAST_MARGIN)
    corners = np.hstack([np.floor(xyxy[:, :2] - margin), np.ceil(xyxy[:, 2:] + margin)])
    corners = corners.clip(0, np.tile(pixels.shape[1::-1], 2)).astype(int)
    hidden = pixels.copy()
    for left, top, right, bottom in corners[area(corners) > 0].tolist():
        region = Image.fromarray(hidden[top:bottom, left:right])
        columns, rows = (max(round(CELLS * side / max(region.size)), 1) for side in region.size)
        means = region.resize((columns, rows), Image.Resampling.BOX)
        hidden[top:bottom, left:right] = means.resize(region.size, Image.Resampling.BILINEAR)
    return hidden

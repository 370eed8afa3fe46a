"""Find small objects in an image far larger than the network's input.

Overlapping tiles cover the image at full detail, then at half, and so on up to one view of the whole. An object that
is too large for the overlap at one level is whole at a coarser one, so any box that a tile's edge cuts is dropped.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from yolov3.detection.detections import Detections
from yolov3.detection.heatmap import add_tile, blank_map
from yolov3.detection.request import Request
from yolov3.media.images import ImageLike, read_image
from yolov3.media.video import Frame
from yolov3.ops.boxes import sizes
from yolov3.ops.candidates import Candidates, Selection, Thresholds
from yolov3.ops.nms import sparse_nms
from yolov3.ops.size import Size

# The least overlap, as a share of a tile's side. Coarse tiles are few, so they can afford more.
OVERLAP = 0.25
COARSE_OVERLAP = 0.5
EDGE = 0.02  # a box that comes this near to a tile's edge is taken to be cut by it
LEAST_GAIN = 1.25  # a level must magnify so much more than the whole view does


def detect_tiles(
    image: ImageLike | Frame,
    request: Request,
    names: tuple[str, ...],
    detect_each: Callable[[Iterable[np.ndarray]], Iterable[Detections]],
) -> Detections:
    assert request.tile
    pixels, size = read_image(image.pixels if isinstance(image, Frame) else image)
    windows = tile_windows(size, request.tile)
    tiles = (pixels[top:bottom, left:right] for left, top, right, bottom in windows)
    heatmap = blank_map(size) if request.heatmap else None
    parts = []
    best_score = 0.0
    is_capped = False
    for found, window in zip(detect_each(tiles), windows):
        whole = whole_boxes(Candidates(found.xyxy, found.confidence, found.class_id), window, size)
        parts.append(whole)
        best_score = max(best_score, float(whole.confidence.max(initial=0)) if len(found) else found.best_score)
        is_capped |= found.is_capped
        if heatmap is not None and found.heatmap is not None:
            add_tile(heatmap, found.heatmap, window)
    merged = merge_tiles(parts, request.thresholds)
    kept = merged.take(slice(request.max_det_of_tiles))
    selection = Selection(kept, best_score, is_capped or len(kept.xyxy) < len(merged.xyxy))
    return Detections.of(image, size, names, selection, heatmap, pixels if request.keep_pixels else None)


def tile_windows(image: Size, tile: Size) -> np.ndarray:
    """xyxy in whole pixels. The first is the whole image."""
    windows = [(0, 0, *image)]
    overlap = OVERLAP
    while max(image.width / tile.width, image.height / tile.height) >= LEAST_GAIN:
        columns, rows = (_spans(length, side, overlap) for length, side in zip(image, tile))
        windows += [(left, top, right, bottom) for (top, bottom), (left, right) in itertools.product(rows, columns)]
        tile = Size(2 * tile.width, 2 * tile.height)
        overlap = COARSE_OVERLAP
    return np.array(windows)


def _spans(length: int, tile: int, overlap: float) -> list[tuple[int, int]]:
    if length <= tile:
        return [(0, length)]
    steps = math.ceil((length - tile) / (tile * (1 - overlap)))
    return [(start, start + tile) for start in np.linspace(0, length - tile, steps + 1).round().astype(int).tolist()]


def whole_boxes(found: Candidates, window: np.ndarray, image: Size) -> Candidates:
    """A tile's boxes in the image's pixels, less those that it cuts. The image's own edges cut nothing."""
    xyxy = found.xyxy + np.tile(window[:2], 2).astype(np.float32)
    is_near = abs(xyxy - window) < EDGE * np.tile(sizes(window), 2)
    return found._replace(xyxy=xyxy).take(~(is_near & (window != (0, 0, *image))).any(1))


def merge_tiles(parts: Sequence[Candidates], thresholds: Thresholds) -> Candidates:
    """One box for each object, best first."""
    found = Candidates(*map(np.concatenate, zip(*parts)))
    found = found.take(np.argsort(-found.confidence, kind="stable"))
    groups = np.zeros_like(found.class_id) if thresholds.agnostic else found.class_id
    return found.take(sparse_nms(found.xyxy, groups, thresholds.iou, thresholds.diou_beta))

"""`--tile`: train on the views that tiled detection will have of each large image.

The tiles are cut once, into small files. Taking crops as they are needed would decode a whole image for each.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from yolov3.backends.native.resampling import compiled_bilinear
from yolov3.data.dataset import DIFFICULT, Labels, Sample
from yolov3.detection.tiles import LEAST_GAIN, OVERLAP, tile_windows
from yolov3.errors import DatasetError, ImageError
from yolov3.media.images import read_image
from yolov3.ops.boxes import TINY, area, sizes
from yolov3.ops.resizing import Resizer, scaled
from yolov3.ops.size import Size
from yolov3.training.augmentation import MIN_VISIBLE
from yolov3.training.sampler import Stream
from yolov3.utils.parallel import ordered_map

log = logging.getLogger(__name__)
SPARE_TILES = 1 / 3  # for each tile that has an object to teach, so many others show the background
LEAST_COARSE_SIDE = 8  # input pixels; in a coarse tile, a smaller object is left to the finer tiles
JPEG_QUALITY = 95


class Tile(NamedTuple):
    sample: Sample  # as the network sees the tile, though its `image` is still the whole one
    window: Sequence[int]  # xyxy in the whole image


class View(NamedTuple):
    sample: Sample
    has_object: bool  # one that no finer tile is sure to hold whole


def plan_tiles(samples: Sequence[Sample], tile: Size, resizer: Resizer, seed: int) -> list[Tile]:
    """Every tile that has an object to teach, and some of the others. No image is read."""
    needed: list[tuple[int, list[int]]] = []  # the number of each sample, and a window of it
    spare: list[tuple[int, list[int]]] = []
    for number, sample in enumerate(samples):
        windows = tile_windows(sample.size, tile)
        for window in windows.tolist():
            is_needed = len(windows) == 1 or _view(sample, window, tile, resizer).has_object
            (needed if is_needed else spare).append((number, window))
    drawn = np.random.default_rng([seed, Stream.TILES]).permutation(len(spare))[: round(SPARE_TILES * len(needed))]
    chosen = sorted([*needed, *(spare[index] for index in drawn)])
    return [Tile(_view(samples[number], window, tile, resizer).sample, window) for number, window in chosen]


def cut_tiles(tiles: Sequence[Tile], folder: Path, threads: int, on_tiles: Callable[[int], object]) -> list[Sample]:
    """Write each tile into `folder`. An image that cannot be read is named and left out."""
    by_image = defaultdict(list)
    for number, tile in enumerate(tiles):
        by_image[tile.sample.image].append((folder / f"{number}.jpg", tile))

    def cut(image: Path) -> list[Sample]:
        try:
            pixels = read_image(image).pixels
        except ImageError as error:
            log.warning("skipped: %s; replace or delete it", error)
            return []
        for path, (sample, (left, top, right, bottom)) in by_image[image]:
            crop = scaled(pixels[top:bottom, left:right], sample.size, compiled_bilinear)
            Image.fromarray(crop).save(path, quality=JPEG_QUALITY, subsampling=0)
        return [replace(tile.sample, image=path) for path, tile in by_image[image]]

    samples = []
    for own in ordered_map(cut, by_image, threads):
        samples += own
        on_tiles(len(own))
    if not samples:
        raise DatasetError("none of the training images could be read")
    return samples


def _view(sample: Sample, window: Sequence[int], tile: Size, resizer: Resizer) -> View:
    left, top, right, bottom = window
    size = Size(right - left, bottom - top)
    content = resizer.fit(size).content
    clipped = sample.labels.xyxy.clip([left, top] * 2, [right, bottom] * 2)
    is_inside = sizes(clipped).min(1) > 0
    labels = sample.labels.take(is_inside)
    clipped = clipped[is_inside]
    xyxy = (clipped - [left, top] * 2) * np.tile(np.divide(content, size), 2)

    is_ignored = area(clipped) / area(labels.xyxy).clip(min=TINY) < MIN_VISIBLE
    is_wanted = ~labels.ignored
    if max(size.width / tile.width, size.height / tile.height) >= LEAST_GAIN:  # finer tiles cover this one
        is_ignored |= sizes(xyxy).max(1) < LEAST_COARSE_SIDE
        is_wanted &= sizes(xyxy).max(1) > OVERLAP / 2 * max(content)  # the overlap of tiles half as large
    kind = np.where(is_ignored & ~labels.ignored, DIFFICULT, labels.kind)
    own_labels = Labels(xyxy, labels.class_id, kind, area(xyxy))
    view = Sample(sample.image, content, own_labels, unlabelled_classes=sample.unlabelled_classes)
    return View(view, has_object=bool((is_wanted & ~is_ignored).any()))

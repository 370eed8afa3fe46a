"""Tiny copies of images, and a search for those that look alike, in time that grows with their number."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from yolov3.data.dataset import Sample
from yolov3.errors import ImageError
from yolov3.media.images import read_image
from yolov3.utils.cores import usable_cores
from yolov3.utils.parallel import map_in_chunks

SIDE = 16
HASH_TABLES = 8
HASH_BITS = 48
LOOKALIKES = 4  # how many of its neighbours in each table an image is compared with
BATCH = 1024  # images or pairs that are worked on at once, so that no step copies all the thumbnails
IndexPairs = Iterator[tuple[np.ndarray, np.ndarray]]


def thumbnail(path: Path) -> np.ndarray | ImageError:
    try:
        pixels = read_image(path, lambda size: max(min(size) // (4 * SIDE), 1)).pixels
    except ImageError as error:
        return error
    return np.asarray(Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def thumbnails(paths: Iterable[Path]) -> Iterator[np.ndarray | ImageError]:
    return map_in_chunks(thumbnail, paths, usable_cores())


def sample_thumbnails(samples: Sequence[Sample]) -> Iterator[np.ndarray | ImageError]:
    """Each sample's own thumbnail, or a new one."""
    new = thumbnails(sample.image for sample in samples if sample.thumbnail is None)
    return (next(new) if sample.thumbnail is None else sample.thumbnail for sample in samples)


def with_thumbnails(samples: Sequence[Sample]) -> list[Sample]:
    """An image that cannot be read gets none. Whoever uses it will name it."""
    pairs = zip(samples, sample_thumbnails(samples))
    return [sample if isinstance(small, ImageError) else replace(sample, thumbnail=small) for sample, small in pairs]


def patterns(small: np.ndarray) -> np.ndarray:
    """Thumbnails [N, SIDE, SIDE, 3] as unit vectors, whose dot product is the correlation of their brightness."""
    grey = small.sum(3, dtype=np.float32).reshape(len(small), SIDE * SIDE)
    grey -= grey.mean(1, keepdims=True)
    for start in range(0, len(grey), BATCH):
        batch = grey[start : start + BATCH]
        batch /= np.maximum(np.linalg.norm(batch, axis=1, keepdims=True), 1e-6)
    return grey


def differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The absolute differences of unsigned pixels, without a wider type."""
    return np.maximum(first, second) - np.minimum(first, second)


def neighbours(order: np.ndarray, farthest: int) -> IndexPairs:
    """Batches of the pairs of indices that are up to `farthest` places apart in `order`."""
    for distance in range(1, farthest + 1):
        first = order[:-distance]
        second = order[distance:]
        for start in range(0, len(first), BATCH):
            yield first[start : start + BATCH], second[start : start + BATCH]


def lookalikes(vectors: np.ndarray) -> IndexPairs:
    """Batches of index pairs, among which are nearly all pairs of very similar `vectors`, or chains between them.

    This is locality-sensitive hashing: each bit tells on which side of a random plane a vector lies. Similar vectors
    agree in most bits, and so come close together when they are sorted by their hashes.
    """
    rng = np.random.default_rng(0)
    for _ in range(HASH_TABLES):
        planes = rng.choice(np.array([-1, 1], np.float32), (vectors.shape[1], HASH_BITS))
        hashes = (vectors @ planes > 0) @ (1 << np.arange(HASH_BITS))
        yield from neighbours(np.argsort(hashes, kind="stable"), LOOKALIKES)

"""Which images are so closely related that scoring on one after training on another would flatter a model."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from yolov3.data.thumbnails import SIDE, differences, lookalikes, neighbours, patterns

# The correlation of two thumbnails. Joining unrelated images by mistake does no harm, so these are generous.
NEAR_DUPLICATE = 0.96
NEXT_FRAME = 0.7  # for images that follow each other by name
UNCHANGED_LEVELS = 2  # a fixed camera's frames differ by no more than this...
UNCHANGED_SHARE = 0.75  # ...in most of their pixels
NEIGHBOURS = 3  # earlier images that each is compared with, so that one odd frame does not end a scene

ROBOFLOW_SUFFIX = re.compile(r"(?i)(_(jpe?g|png|bmp|webp|tiff?))?[._]rf[._][0-9a-z]{6,}.*$")
COPY_WORD = r"(aug(ment(ed)?)?|[hv]?flip(ped)?|mirror(ed)?|rot(ated?)?|blur(red)?|nois[ey]|bright|dark|copy|副本)"
COPY_SUFFIX = re.compile(rf"(?i)(?<=[^-_. ])[-_. ]{{1,3}}{COPY_WORD}(?![a-z]).*$")
COPY_PREFIX = re.compile(r"(?i)^(copy of |aug(mented)?\d*[-_](?!\d+$))")
UPLOAD_PREFIX = re.compile(r"^(?!\d{8}-\d)[0-9a-f]{8}-")  # Label Studio's, which is no date
VIDEO_FRAME = re.compile(r"(?i)(frame|[._](mp4|mov|avi|mkv|webm))[-_ t#]*\d+$")

Groups = list[list[int]]
Pairs = Iterable[tuple[int, int]]


class DisjointSets:
    """Union-find over the numbers below `count`."""

    def __init__(self, count: int) -> None:
        self._parent = list(range(count))

    def find(self, item: int) -> int:
        while self._parent[item] != item:
            self._parent[item] = self._parent[self._parent[item]]
            item = self._parent[item]
        return item

    def join(self, pairs: Pairs) -> None:
        for first, second in pairs:
            self._parent[self.find(second)] = self.find(first)

    def groups(self, order: Iterable[int]) -> Groups:
        found: dict[int, list[int]] = {}
        for item in order:
            found.setdefault(self.find(item), []).append(item)
        return list(found.values())


def source_name(image: Path) -> str:
    """The name of the image that this one was made from, such as `a` for a_jpg.rf.HASH.jpg or a_flipped.jpg."""
    name = image.stem
    for affix in (ROBOFLOW_SUFFIX, UPLOAD_PREFIX, COPY_SUFFIX, COPY_PREFIX):
        name = affix.sub("", name)
    return name


def related_groups(images: Sequence[Path], thumbnails: Sequence[np.ndarray | None]) -> list[Groups]:
    """The images' indices, grouped in several ways, from the widest relation to none. All are in order of name.

    Each grouping divides the one before it: whole videos, scenes, near-duplicates, copies of a source, single images.
    """
    sources = [(str(image.parent), source_name(image)) for image in images]
    order = sorted(range(len(images)), key=lambda index: (_natural(sources[index]), images[index].name))
    series = [(folder, re.sub(r"\d+(?=\D*$)", "", name)) for folder, name in sources]
    blank = np.zeros((SIDE, SIDE, 3), np.uint8)
    small = np.stack([blank if thumbnail is None else thumbnail for thumbnail in thumbnails])
    vectors = patterns(small)
    is_read = [thumbnail is not None for thumbnail in thumbnails]

    successive = list(pairwise(order))
    copies = [(a, b) for a, b in successive if sources[a] == sources[b]]
    similar = [(a, b) for a, b in _similar_neighbours(small, vectors, np.array(order)) if is_read[a] and is_read[b]]
    scenes = [(a, b) for a, b in similar if series[a] == series[b]]
    videos = [(a, b) for a, b in successive if series[a] == series[b] and VIDEO_FRAME.search(sources[a][1])]

    sets = DisjointSets(len(images))
    groupings = [sets.groups(order)]
    for pairs in (copies, _near_duplicates(vectors), scenes, similar + videos):
        sets.join(pairs)
        groupings.insert(0, sets.groups(order))
    return groupings


def _natural(source: tuple[str, str]) -> tuple[str, ...]:
    """A key by which frame9 comes before frame10."""
    return tuple(re.sub(r"\d+", lambda digits: digits[0].zfill(20), text) for text in source)


def _similar_neighbours(small: np.ndarray, vectors: np.ndarray, order: np.ndarray) -> Iterator[tuple[int, int]]:
    for first, second in neighbours(order, NEIGHBOURS):
        red, green, blue = np.moveaxis(differences(small[first], small[second]), 3, 0)
        change = np.maximum(np.maximum(red, green), blue)  # far quicker than a maximum along so short an axis
        is_still = (change <= UNCHANGED_LEVELS).mean((1, 2)) >= UNCHANGED_SHARE
        is_similar = is_still | (np.vecdot(vectors[first], vectors[second]) >= NEXT_FRAME)
        yield from zip(first[is_similar].tolist(), second[is_similar].tolist())


def _near_duplicates(as_they_are: np.ndarray) -> Iterator[tuple[int, int]]:
    for vectors in (as_they_are, _in_standard_pose(as_they_are)):
        for first, second in lookalikes(vectors):
            is_alike = np.vecdot(vectors[first], vectors[second]) >= NEAR_DUPLICATE
            yield from zip(first[is_alike].tolist(), second[is_alike].tolist())


def _in_standard_pose(vectors: np.ndarray) -> np.ndarray:
    """Each image mirrored and transposed until it is brightest towards the right, and then the bottom.

    Flipped copies, and copies turned by quarters, then look the same.
    """
    grey = vectors.reshape(-1, SIDE, SIDE).copy()
    ramp = np.linspace(-1, 1, SIDE)
    rightward = grey.sum(1) @ ramp
    downward = grey.sum(2) @ ramp
    for image, right, down in zip(grey, rightward.tolist(), downward.tolist()):
        mirrored = image[:: -1 if down < 0 else 1, :: -1 if right < 0 else 1]
        image[:] = mirrored.T if abs(down) > abs(right) else mirrored
    return grey.reshape(vectors.shape)

"""Decode every image once, to find the damaged ones, those that are in two splits, and classes that a split lacks."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from yolov3.data.dataset import Dataset, Problem, Sample
from yolov3.data.grouping import DisjointSets
from yolov3.data.thumbnails import SIDE, differences, lookalikes, patterns, sample_thumbnails
from yolov3.errors import MAX_LISTED, ImageError

TOLERANCE = 5  # grey levels by which saving a JPEG again may move a thumbnail's pixel


def inspect_images(dataset: Dataset, on_image: Callable[[], object] = lambda: None) -> tuple[Dataset, list[Problem]]:
    """The dataset without its damaged images and with the new problems, and the duplicates among those."""
    problems = list(dataset.problems)
    splits: dict[str, list[Sample]] = {name: [] for name in dataset.splits}
    thumbnails = np.empty((sum(map(len, dataset.splits.values())), SIDE, SIDE, 3), np.uint8)
    count = 0
    for name, samples in dataset.splits.items():
        for sample, small in zip(samples, sample_thumbnails(samples)):
            on_image()
            if isinstance(small, ImageError):
                problems.append(Problem("skipped", sample.image, f"{small}; replace or delete it"))
            else:
                splits[name].append(sample)
                thumbnails[count] = small
                count += 1
    dataset = replace(dataset, splits=splits)
    duplicates = list(_duplicates(dataset, thumbnails[:count])) if sum(map(bool, splits.values())) > 1 else []
    return replace(dataset, problems=[*problems, *duplicates, *missing_classes(dataset)]), duplicates


def _duplicates(dataset: Dataset, small: np.ndarray) -> Iterator[Problem]:
    """Each image that an earlier split has too. `small` has the thumbnails of all splits, in order."""
    entries = [(name, sample.image) for name, samples in dataset.splits.items() for sample in samples]
    sets = DisjointSets(len(entries))
    first_with_pixels: dict[bytes, int] = {}
    digests = (hashlib.sha256(pixels.data).digest() for pixels in small)
    sets.join((first_with_pixels.setdefault(digest, index), index) for index, digest in enumerate(digests))
    for first, second in lookalikes(patterns(small)):
        is_same = differences(small[first], small[second]).max((1, 2, 3)) <= TOLERANCE
        sets.join(zip(first[is_same].tolist(), second[is_same].tolist()))
    for original, *copies in sets.groups(range(len(entries))):
        original_split, original_image = entries[original]
        for split, image in (entries[copy] for copy in copies):
            if split != original_split:
                cause = f"this {split} image is a duplicate of {original_image} in {original_split}"
                yield Problem("note", image, f"{cause}, which inflates the scores; remove one")


def missing_classes(dataset: Dataset) -> Iterator[Problem]:
    held_out = dataset.held_out
    trained, scored = (_classes(dataset, split) for split in ("train", held_out))
    if not trained or not scored:
        return
    if unscored := trained - scored:
        cause = f"the {held_out} split has no boxes of {_listed(dataset, unscored)}"
        yield Problem("warning", dataset.path, f"{cause}, so validation says nothing about them; add some")
    if untrained := scored - trained:
        cause = f"the train split has no boxes of {_listed(dataset, untrained)}"
        yield Problem("warning", dataset.path, f"{cause}, so they cannot be learned; add some")


def _classes(dataset: Dataset, split: str) -> set[int]:
    return set().union(*(sample.labels.classes for sample in dataset.splits.get(split, ())))


def _listed(dataset: Dataset, class_ids: set[int]) -> str:
    names = ", ".join(dataset.names[class_id] for class_id in sorted(class_ids)[:MAX_LISTED])
    return names if len(class_ids) <= MAX_LISTED else f"{names} and {len(class_ids) - MAX_LISTED:,} more classes"

"""Two datasets may hold the same photo. An automatic split must not hold out what the other one trains on."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from yolov3.data.dataset import Dataset, Sample


def with_copies_together(parts: Sequence[Dataset]) -> list[Dataset]:
    """A copy follows the dataset that has a split of its own, or else the earlier one. Nothing else moves."""
    if not any(part.is_split_seeded for part in parts):
        return list(parts)
    digests = _digests_of_possible_copies(parts)
    for part in parts:  # an image that one dataset has in two splits, such as a blank frame, settles nothing
        per_split = ({digests.get(sample.image) for sample in samples} for samples in part.splits.values())
        counts = Counter(digest for own in per_split for digest in own)
        digests = {image: digest for image, digest in digests.items() if counts[digest] < 2}
    split_of: dict[bytes | None, str] = {}  # by digest
    moved = list(parts)
    for place in sorted(range(len(parts)), key=lambda place: parts[place].is_split_seeded):
        part = parts[place]
        if part.is_split_seeded and split_of:
            splits: dict[str, list[Sample]] = {name: [] for name in part.splits}
            for name, samples in part.splits.items():
                for sample in samples:
                    splits.setdefault(split_of.get(digests.get(sample.image), name), []).append(sample)
            moved[place] = part = replace(part, splits=splits)
        for name, own in part.splits.items():
            split_of = {digests[sample.image]: name for sample in own if sample.image in digests} | split_of
    return moved


def _digests_of_possible_copies(parts: Sequence[Dataset]) -> dict[Path, bytes]:
    """Only the files whose size occurs in two datasets are read."""
    by_size = defaultdict(list)
    for place, part in enumerate(parts):
        for sample in part.samples():
            with suppress(OSError):  # whoever reads the image will name it
                by_size[sample.size, sample.image.stat().st_size].append((place, sample.image))
    digests = {}
    for alike in by_size.values():
        for _, image in alike if len({place for place, _ in alike}) > 1 else ():
            with suppress(OSError), image.open("rb") as file:
                digests[image] = hashlib.file_digest(file, "sha256").digest()
    return digests

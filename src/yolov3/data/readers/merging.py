"""Join the datasets that lie side by side in one folder. Their classes are matched by name."""

import filecmp
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from yolov3.data.readers.names import class_numbers
from yolov3.data.records import Reading
from yolov3.data.splits import named_split
from yolov3.model.class_names import are_numbers


def merge(parts: Mapping[Path, Reading]) -> Reading:
    """`parts` has each subfolder's reading. Where two cannot be joined, the earlier one is used."""
    merged = Reading("mixed")
    names: list[str] = []
    images: dict[str, list[Path]] = defaultdict(list)
    datasets = []
    has_names = any(part.has_names for part in parts.values())
    for folder, part in parts.items():
        own_names, class_ids = class_numbers(part)
        merged.consulted |= part.consulted
        if obstacle := _obstacle(part, own_names, images, has_names or bool(merged.records)):
            merged.report(
                "warning", folder, f"the {part.format} dataset in this folder is not used, because {obstacle}"
            )
            merged.consulted |= {record.file for record in part.records} | {x.file for x in part.problems}
            continue
        part.rename({label: own_names[class_id] for label, class_id in class_ids.items()})
        for record in part.records:
            record.split = record.split or named_split(folder.name)
            images[record.image.name].append(record.image)
        merged.records += part.records
        merged.problems += part.problems
        merged.has_unused_labels |= part.has_unused_labels
        names += own_names
        if part.labels() and not named_split(folder.name):  # a split is labelled as the rest is, whatever it lacks
            datasets.append(part)
    merged.names = list(dict.fromkeys(names))
    for part in datasets:
        unlabelled = frozenset(merged.names) - part.labels()
        for record in part.records:
            record.unlabelled_classes = unlabelled
    return merged


def _obstacle(part: Reading, names: tuple[str, ...], images: Mapping[str, list[Path]], needs_names: bool) -> str | None:
    if part.is_numbered and are_numbers(names) and needs_names:
        return "its classes have no names to match with the others'; add a classes.txt"
    copies = [x for x in part.records if any(_is_same(x.image, other) for other in images.get(x.image.name, ()))]
    if len(copies) > len(part.records) / 2:
        return "another dataset here has the same images; give this folder to use it"
    return None


def _is_same(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)

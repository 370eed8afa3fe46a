"""Join datasets of any layouts by class name, and keep or rename some of their classes.

Each image remembers the classes that its own dataset never labelled. It may well show them, without a box.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from yolov3.data.copies import with_copies_together
from yolov3.data.dataset import SPLIT_ORDER, Dataset, Labels, Problem, Sample
from yolov3.data.renaming import renamed
from yolov3.data.repair import ROUNDING
from yolov3.errors import DatasetError, listed
from yolov3.model.class_choice import chosen_classes
from yolov3.model.class_names import match_names
from yolov3.options.data import Rename
from yolov3.options.detection import Classes

DROPPED = -1


def join_datasets(parts: Sequence[Dataset], classes: Classes = None, rename: Rename = None) -> Dataset:
    """`rename` comes first, so `classes` speaks of the new names."""
    if len(parts) == 1 and classes is None and not rename:
        return parts[0]
    new_names = renamed([part.names for part in parts], rename)
    spellings = [[new or old for old, new in zip(part.names, own)] for part, own in zip(parts, new_names)]
    all_names, places = _union(spellings)
    kept = chosen_classes(classes, all_names) or range(len(all_names))
    names = tuple(all_names[place] for place in kept)
    new_ids = np.full(len(all_names), DROPPED)
    new_ids[list(kept)] = range(len(kept))
    class_maps = [new_ids[own] for own in places]
    if len(parts) == 1:
        return _relabelled(parts[0], names, class_maps[0], frozenset())
    relabelled = []
    for part, class_map, own_new_names in zip(parts, class_maps, new_names):
        _refuse_numbers(part, class_map, own_new_names)
        relabelled.append(_relabelled(part, names, class_map, _never_labelled(part, class_map, len(names))))
    return _concatenate(with_copies_together(relabelled))


def _union(name_lists: Sequence[Sequence[str]]) -> tuple[list[str], list[list[int]]]:
    """All the classes, spelled and ordered as they first appear, and the place of each list's classes among them."""
    union: list[str] = []
    places = []
    for names in name_lists:
        distinct = list(dict.fromkeys(names))
        place_of = {}
        for name, place in zip(distinct, match_names(distinct, union)):
            if place is None:
                place = len(union)
                union.append(name)
            place_of[name] = place
        places.append([place_of[name] for name in names])
    return union, places


def _used_classes(part: Dataset) -> set[int]:
    return {class_id for sample in part.samples() for class_id in sample.labels.class_id.tolist()}


def _refuse_numbers(part: Dataset, class_map: np.ndarray, new_names: Sequence[str | None]) -> None:
    """Class 0 of one dataset need not be class 0 of another."""
    if part.has_names:
        return
    if unnamed := [part.names[x] for x in sorted(_used_classes(part)) if class_map[x] != DROPPED and not new_names[x]]:
        raise DatasetError(
            f"the classes of {part.title} have only numbers ({listed(unnamed)}), so they cannot be matched by name; "
            f"put a classes.txt with a name on each line into it, or give --rename {unnamed[0]}=NAME"
        )


def _never_labelled(part: Dataset, class_map: np.ndarray, count: int) -> frozenset[int]:
    """Boxes count, and not the list of names, which is often a model's. With no box at all, it is all background."""
    used = _used_classes(part)
    return frozenset(range(count)) - set(class_map[list(used)].tolist()) if used else frozenset()


def _relabelled(part: Dataset, names: tuple[str, ...], class_map: np.ndarray, unlabelled: frozenset[int]) -> Dataset:
    """`class_map` has the new id of each of the part's classes, and `unlabelled` is in new ids."""
    name_of = {old: names[new] for old, new in zip(part.names, class_map.tolist()) if new != DROPPED}
    unlabelled_of: dict[frozenset[int], frozenset[int]] = {}
    categories_of: dict[int, dict[int, str]] = {}  # both are shared by many samples

    def relabel(sample: Sample) -> Sample:
        before = sample.unlabelled_classes
        if before not in unlabelled_of:
            unlabelled_of[before] = unlabelled | _mapped_unlabelled(before, class_map)
        if id(sample.categories) not in categories_of:
            categories = {number: name_of.get(name, name) for number, name in sample.categories.items()}
            categories_of[id(sample.categories)] = categories
        labels = _mapped(sample.labels, class_map)
        return replace(
            sample,
            labels=_without_repeats(labels) if has_merges else labels,
            unrepaired=sample.unrepaired and _mapped(sample.unrepaired, class_map),
            categories=categories_of[id(sample.categories)],
            unlabelled_classes=unlabelled_of[before],
        )

    has_merges = len(set(name_of.values())) < np.count_nonzero(class_map != DROPPED)
    splits = {name: list(map(relabel, samples)) for name, samples in part.splits.items()}
    return replace(part, names=names, splits=splits)


def _mapped_unlabelled(unlabelled: frozenset[int], class_map: np.ndarray) -> set[int]:
    """A class that is made of several is labelled if any of them was, as it is when datasets are joined."""
    places = list(unlabelled)
    labelled = np.delete(class_map, places)
    return set(class_map[places].tolist()) - set(labelled.tolist()) - {DROPPED}


def _mapped(labels: Labels, class_map: np.ndarray) -> Labels:
    class_id = class_map[labels.class_id]
    return labels._replace(class_id=class_id).take(class_id != DROPPED)


def _without_repeats(labels: Labels) -> Labels:
    """One object may have had a box for each of two classes that are now one."""
    rows = np.column_stack([labels.xyxy, labels.class_id, labels.kind])
    _, first = np.unique(rows, axis=0, return_index=True)
    return labels.take(np.sort(first))


def _concatenate(parts: Sequence[Dataset]) -> Dataset:
    """Each dataset keeps its own splits, so an image that is held out when it is opened alone is held out here."""
    names = parts[0].names
    problems = [problem for part in parts for problem in part.problems]
    splits: dict[str, list[Sample]] = defaultdict(list)
    for part in parts:
        problems += _part_problems(part, parts)
        for name, samples in part.splits.items():
            joined_name = "val" if name == "test" and _lacks_val(part, parts) else name
            # A COCO file's ids mean nothing beside another's.
            splits[joined_name] += [
                replace(sample, id=None, categories={})
                for sample in samples
                if len(sample.unlabelled_classes) < len(names)
            ]
    joined_splits = {name: _each_image_once(splits[name], problems) for name in SPLIT_ORDER if name in splits}
    return Dataset(
        format="+".join(dict.fromkeys(part.format for part in parts)),
        path=parts[0].path,
        names=names,
        splits=joined_splits,
        problems=list(dict.fromkeys(problems)),
        is_split_seeded=any(part.is_split_seeded for part in parts),
        joined=tuple(path for part in parts for path in part.paths),
    )


def _lacks_val(part: Dataset, parts: Sequence[Dataset]) -> bool:
    """Whether `part` is measured on its test split, while the joined dataset is measured on val."""
    return "val" not in part.splits and "test" in part.splits and any("val" in other.splits for other in parts)


def _part_problems(part: Dataset, parts: Sequence[Dataset]) -> Iterator[Problem]:
    if not any(part.splits.values()):
        yield Problem("blocking", part.path, "none of its images can be used; see `yolov3 data check` on it alone")
    elif all(len(sample.unlabelled_classes) == len(part.names) for sample in part.samples()):
        yield Problem("warning", part.path, "it labels none of the chosen classes, so it is not used")
    elif not part.splits.get("train") and any(other.splits.get("train") for other in parts):
        cause = "it has no train split, so it is only scored"
        yield Problem("warning", part.path, f"{cause}; to learn from it, give it one with `yolov3 data split`")
    elif _lacks_val(part, parts):
        yield Problem("warning", part.path, "it has no val split, so its test split is a part of the joined val split")


def _each_image_once(samples: Sequence[Sample], problems: list[Problem]) -> list[Sample]:
    """Two label files may be about the same images. The later one adds the classes that the earlier one lacks."""
    kept: dict[object, Sample] = {}
    overruled = []
    for sample in samples:
        key = sample.image if sample.image.is_absolute() else sample  # a bare name, if the images were not looked for
        kept[key] = _completed(kept[key], sample) if key in kept else sample
        if kept[key] is not sample and not _has_boxes_of(kept[key], sample):
            overruled.append(sample.image)
    if overruled:
        cause = f"a later dataset has other boxes for this image, which are not used (such images: {len(overruled):,})"
        problems.append(Problem("warning", overruled[0], f"{cause}; give the dataset with the right boxes first"))
    return list(kept.values())


def _has_boxes_of(first: Sample, second: Sample) -> bool:
    own = first.labels
    other = second.labels
    is_same = (own.class_id[:, None] == other.class_id) & (abs(own.xyxy[:, None] - other.xyxy).max(2) <= ROUNDING)
    return bool(is_same.any(0).all())


def _completed(first: Sample, second: Sample) -> Sample:
    added = second.labels.take(np.isin(second.labels.class_id, list(first.unlabelled_classes)))
    labels = Labels(*map(np.concatenate, zip(first.labels, added)))
    unlabelled = first.unlabelled_classes & second.unlabelled_classes
    return replace(first, labels=labels, unrepaired=None, unlabelled_classes=unlabelled)

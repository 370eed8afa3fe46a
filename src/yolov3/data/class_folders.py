"""A classification dataset: a folder of images for each class, perhaps under train and val."""

import logging
from pathlib import Path
from typing import NamedTuple

from yolov3.data.archives import locate
from yolov3.data.automatic_split import VAL_SHARE, Item, assign_splits, seeded_rank
from yolov3.data.dataset import SPLIT_WORDS
from yolov3.data.thumbnails import thumbnails
from yolov3.errors import DatasetError, ImageError
from yolov3.media.images import find_images

log = logging.getLogger(__name__)
Examples = list[tuple[Path, int]]
Classes = dict[str, list[Item]]


class ClassFolders(NamedTuple):
    names: tuple[str, ...]
    train: Examples
    val: Examples


def open_class_folders(root: Path, split_by_name: bool = False) -> ClassFolders:
    """`split_by_name` gives 0.2.0's automatic split, for resuming a run that it began."""
    root = locate(root.absolute()).path
    if not root.is_dir():
        raise DatasetError(f"there is no folder {root}")
    splits = {SPLIT_WORDS.get(folder.name.lower()): folder for folder in _subfolders(root)}
    has_splits = "train" in splits and bool(_subfolders(splits["train"]))  # a class may be called train, too
    train = _classes(splits["train"] if has_splits else root)
    held_out = (splits.get("val") or splits.get("test")) if has_splits else None
    val = _classes(held_out) if held_out else {}
    if len(train) < 2:
        raise DatasetError(f"{root} needs a folder of images for each class, and at least two classes")
    if unknown := sorted(val.keys() - train.keys()):
        raise DatasetError(f"{held_out} has classes that are not in train: {', '.join(unknown[:10])}")
    if not val:
        for name, items in train.items():
            train[name], val[name] = _split_by_name(items) if split_by_name else _split(items)
    if not any(val.values()):
        raise DatasetError(f"{root} needs at least two images of a class, so that one can be held out")
    names = tuple(train)
    if unscored := [name for name in names if not val.get(name)]:
        log.warning("warning: these classes have no validation images: %s", ", ".join(unscored[:10]))
    return ClassFolders(names, _examples(train, names), _examples(val, names))


def _split(items: list[Item]) -> tuple[list[Item], list[Item]]:
    assigned = assign_splits(items, {"val": VAL_SHARE})
    train = [item for item, split in zip(items, assigned) if split == "train"]
    val = [item for item, split in zip(items, assigned) if split == "val"]
    return train, val


def _split_by_name(items: list[Item]) -> tuple[list[Item], list[Item]]:
    ranked = sorted(items, key=lambda item: seeded_rank(item.image))
    count = min(max(round(VAL_SHARE * len(items)), 1), len(items) - 1)
    return ranked[count:], ranked[:count]


def _examples(classes: Classes, names: tuple[str, ...]) -> Examples:
    return [(item.image, class_id) for class_id, name in enumerate(names) for item in classes.get(name, ())]


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX")))


def _classes(folder: Path) -> Classes:
    classes: Classes = {}
    for class_id, subfolder in enumerate(_subfolders(folder)):
        paths = find_images(subfolder)
        for path, small in zip(paths, thumbnails(paths)):
            if isinstance(small, ImageError):
                log.warning("skipped: %s", small)
            else:
                classes.setdefault(subfolder.name, []).append(Item(path, small, frozenset([class_id])))
    return classes

"""No format can say that a class was never labelled in an image, so a joined dataset's copy has a file that does."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

import msgspec

from yolov3.data.dataset import Dataset, Sample
from yolov3.data.records import MAX_LIST_BYTES
from yolov3.errors import FileError
from yolov3.utils.files import read_text

FILE_NAME = "unlabelled_classes.json"
LEVELS_UP = 2  # from the deepest index file, annotations/instances_train.json


class Group(msgspec.Struct):
    unlabelled: list[str]
    files: list[str]  # from the dataset's root


def partial_labels_text(images: Iterable[tuple[Sample, PurePath]], names: Sequence[str]) -> str | None:
    """None if every class is labelled in all of `images`, which are samples with their new paths."""
    files = defaultdict(list)
    for sample, path in images:
        if sample.unlabelled_classes:
            files[sample.unlabelled_classes].append(str(path))
    groups = [Group([names[class_id] for class_id in sorted(classes)], paths) for classes, paths in files.items()]
    return json.dumps(msgspec.to_builtins(groups), indent=1) + "\n" if groups else None


def with_partial_labels(dataset: Dataset, source: Path) -> Dataset:
    """`source` is the folder or the index file that `dataset` was read from."""
    candidates = (folder / FILE_NAME for folder in [source, *source.parents[:LEVELS_UP]])
    path = next(filter(Path.is_file, candidates), None)
    if path is None:
        return dataset
    try:
        groups = msgspec.convert(json.loads(read_text(path, MAX_LIST_BYTES)), list[Group])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise FileError(path, f"it is damaged ({error}); convert the datasets again, or delete it") from None
    unlabelled_in: dict[Path, frozenset[int]] = {}
    for group in groups:
        names = set(group.unlabelled)
        classes = frozenset(class_id for class_id, name in enumerate(dataset.names) if name in names)
        unlabelled_in |= {path.parent / file: classes for file in group.files}

    def marked(sample: Sample) -> Sample:
        classes = unlabelled_in.get(sample.image, frozenset())
        return replace(sample, unlabelled_classes=classes - sample.labels.classes)  # someone may have added boxes since

    return replace(dataset, splits={name: list(map(marked, samples)) for name, samples in dataset.splits.items()})

"""COCO results files: read one against a dataset, and write one."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

import numpy as np

from yolov3.data.dataset import Dataset, Sample, image_ids
from yolov3.data.locating import written_path
from yolov3.data.records import id_text, read_json
from yolov3.errors import DatasetError, FileError
from yolov3.evaluation.predictions import Predictions
from yolov3.formats.label_rows import coco_rows
from yolov3.model.class_names import coco_image_id, match_names
from yolov3.ops.candidates import Candidates

log = logging.getLogger(__name__)
NOT_SCORED = -1  # the index of an image of another split, or of a class that the dataset lacks


def read_results(path: Path, dataset: Dataset, samples: Sequence[Sample]) -> Predictions:
    """A list of rows, or a whole COCO document, whose own images and categories then count."""
    content = read_json(path)
    document = content if isinstance(content, dict) else {"annotations": content}
    try:
        rows = document["annotations"]
        image = _look_up(rows, "image_id", _image_indices(document, dataset, samples))
        class_id = _look_up(rows, "category_id", _class_indices(document, dataset, samples))
        confidence = np.array([row["score"] for row in rows], np.float64).reshape(len(rows))
        xywh = np.array([row["bbox"] for row in rows], np.float64).reshape(len(rows), 4)
    except KeyError as error:
        raise FileError(path, f"{error} is missing") from None
    except LookupError as error:
        raise FileError(path, str(error)) from None
    except (TypeError, ValueError, OverflowError):
        raise FileError(path, "not COCO results, whose rows have image_id, category_id, bbox and score") from None
    if not (np.isfinite(confidence).all() and np.isfinite(xywh).all()):
        raise FileError(path, "a score or a bbox is not a finite number")
    if outside := np.count_nonzero(image == NOT_SCORED):
        log.warning("%d results are for images outside this split, and are not scored.", outside)
    if foreign := np.count_nonzero(class_id == NOT_SCORED):
        log.warning("%d results are of classes that the dataset does not have, and are not scored.", foreign)

    xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
    found = Candidates(xyxy, confidence, class_id)
    order = np.lexsort((-confidence, image))
    order = order[(image[order] != NOT_SCORED) & (class_id[order] != NOT_SCORED)]
    by_image = np.split(order, np.searchsorted(image[order], np.arange(1, len(samples))))
    return {sample: found.take(own) for sample, own in zip(samples, by_image)}


def write_results(path: Path, dataset: Dataset, predictions: Predictions) -> None:
    samples = list(predictions)
    categories = dataset.coco_ids(samples)
    separator = b""
    with path.open("wb") as file:
        file.write(b"[")
        for image_id, found in zip(image_ids(samples), predictions.values()):
            if rows := coco_rows(image_id, *found, categories):
                file.write(separator + json.dumps(rows)[1:-1].encode())
                separator = b",\n"
        file.write(b"]\n")


def _look_up(rows: Sequence[dict], field: str, indices: dict[str, int]) -> np.ndarray:
    ids = [row[field] for row in rows]
    texts = {value: id_text(value) for value in dict.fromkeys(ids)}  # there are far fewer ids than rows
    if unknown := [text for text in texts.values() if text not in indices]:
        raise LookupError(f"{field} {unknown[0][:40]} is one that the dataset does not have")
    return np.array([indices[texts[value]] for value in ids], np.int64)


def _image_indices(document: dict, dataset: Dataset, samples: Sequence[Sample]) -> dict[str, int]:
    """For each image_id that the file may use, the index of its image in `samples`."""
    own_ids = [sample.id for sample in samples if sample.id is not None]
    if len(own_ids) > len(set(own_ids)):
        raise DatasetError("these splits number their images alike, so a results file fits only one; give --split")
    everything = [sample for split in dataset.splits.values() for sample in split]
    by_name = _indices_by_name(samples, everything, numbers_count=dataset.format != "coco")
    listed = [image for image in document.get("images", ()) if "file_name" in image]
    if not listed:
        others = {str(sample.id): NOT_SCORED for sample in everything}
        scored = {str(image_id): index for index, image_id in enumerate(image_ids(samples))}
        return by_name | others | scored
    indices = {}
    for image in listed:
        for name in _names_of(written_path(str(image["file_name"])), numbers_count=False):
            if name in by_name:  # later names are more exact
                indices[id_text(image["id"])] = by_name[name]
    return indices


def _indices_by_name(scored: Sequence[Sample], everything: Iterable[Sample], numbers_count: bool) -> dict[str, int]:
    """A name that two of the scored images share means neither, and is left out."""
    claimants: dict[str, list[int]] = defaultdict(list)
    for index, sample in enumerate(scored):
        for name in _names_of(sample.image, numbers_count):
            claimants[name].append(index)
    all_names = (name for sample in everything for name in _names_of(sample.image, numbers_count))
    not_scored = {name: NOT_SCORED for name in all_names if name not in claimants}
    return not_scored | {name: indices[0] for name, indices in claimants.items() if len(indices) == 1}


def _names_of(image: PurePath, numbers_count: bool) -> list[str]:
    """What a results file may call an image, the most exact last."""
    names = [image.stem, image.name, f"{image.parent.name}/{image.name}"]
    if numbers_count:
        names.insert(0, str(coco_image_id(image.stem)))
    return list(dict.fromkeys(names))


def _class_indices(document: dict, dataset: Dataset, samples: Sequence[Sample]) -> dict[str, int]:
    """For each category_id that the file may use, the dataset's class."""
    names = {category["id"]: str(category["name"]) for category in document.get("categories", ())}
    names = names or dict(samples[0].categories) or dict(zip(dataset.coco_ids(samples), dataset.names))
    indices = match_names(list(names.values()), dataset.names)
    return {id_text(number): NOT_SCORED if index is None else index for number, index in zip(names, indices)}

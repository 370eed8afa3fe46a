"""COCO JSON: the official layout, one file in each split's folder, or a single file."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from yolov3.data.dataset import MODEL_MARK, ORDINARY
from yolov3.data.locating import Finder, written_path
from yolov3.data.records import (
    Box,
    LabelError,
    Reading,
    Record,
    are_fractions,
    class_name,
    id_text,
    number,
    read_json,
    recorded_size,
)
from yolov3.data.shapes import rotated_bounds
from yolov3.data.splits import split_of_file
from yolov3.errors import FileError
from yolov3.model.class_names import COCO_NAMES

# The official download has these beside its instances files.
WITHOUT_BOXES = ("captions_", "image_info_")
OTHER_TASKS = ("person_keypoints_", "panoptic_", "stuff_")
STANDARD_KEYS = frozenset(["id", "image_id", "category_id", "bbox", "area", "keypoints", "num_keypoints"])


def read_coco(root: Path, paths: Sequence[Path], need_images: bool, files: Sequence[Path] | None = None) -> Reading:
    """`paths` are the JSON files. `files` are all those below `root`, if they have been listed already."""
    reading = Reading("coco", consulted=set(paths))
    documents = _documents(reading, paths)
    categories = []
    stems = set()
    for path, content in documents.items():
        with _structure(path):
            categories += sorted(content["categories"], key=lambda category: int(category["id"]))
            stems |= {written_path(_file_name(image)).stem for image in content["images"]}
    finder = Finder.of_images(reading, root, stems, files) if need_images else None
    for path, content in documents.items():
        with _structure(path):
            _read_document(reading, path, content, finder, split_of_file(path, root))
    if finder:
        unlisted = [image for image, _ in finder.unused()]
        reading.report_each("note", unlisted, "the COCO labels do not list this image, so it is not used")
    used = reading.labels()
    parents = {str(x.get("supercategory")) for x in categories if x.get("supercategory") != x["name"]}
    real = [x for x in categories if _name(x) in used or not _is_placeholder(x, parents)]
    reading.names = list(dict.fromkeys(map(_name, real)))
    return reading


def _documents(reading: Reading, paths: Sequence[Path]) -> dict[Path, Any]:
    """The files that hold the ground truth for detection. The others are named."""
    if len(paths) == 1:
        return {paths[0]: read_json(paths[0])}
    with_boxes = [path for path in paths if not path.name.startswith(WITHOUT_BOXES)]
    instances = [path for path in with_boxes if not path.name.startswith(OTHER_TASKS)]
    keypoints = [path for path in with_boxes if path.name.startswith("person_keypoints_")]
    chosen = instances or keypoints or with_boxes
    documents = {}
    for path in with_boxes:
        if path not in chosen:
            reading.report("note", path, "it is for another task than detection, and is not used")
            continue
        content = read_json(path)
        with _structure(path):
            first: Any = next(iter(content.get("annotations") or ()), {})
            if "score" in first and "id" not in first:
                reading.report("note", path, "it holds a detector's results, and is not used")
            else:
                documents[path] = content
    return documents


def _file_name(image: dict[str, Any]) -> str:
    return str(image.get("file_name") or image.get("coco_url") or image["id"])


def _name(category: dict[str, Any]) -> str:
    return class_name(category["name"], f"category {category['id']}")


def _is_placeholder(category: dict[str, Any], parents: set[str]) -> bool:
    """Exporters add a category for the background, or one for the project that is the parent of the others."""
    name = _name(category)
    is_root = int(category["id"]) == 0 and category.get("supercategory") == "none"
    is_background = re.fullmatch(r"(?i)_*(background|none|dummy|n/a)_*", name) is not None
    return is_background or ((name in parents or is_root) and name not in COCO_NAMES)


@contextmanager
def _structure(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, LabelError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise FileError(path, f"not a COCO file of images, annotations and categories ({cause})") from None


def _read_document(reading: Reading, path: Path, content: Any, finder: Finder | None, split: str | None) -> None:
    names = {int(category["id"]): _name(category) for category in content["categories"]}
    by_text = {str(number): name for number, name in names.items()}
    by_image = defaultdict(list)
    for annotation in content.get("annotations") or ():
        by_image[id_text(annotation["image_id"])].append(annotation)
    hints = (*re.split("[_.]", path.stem), split or "")  # instances_val2017 speaks of val2017
    if len({id_text(image["id"]) for image in content["images"]}) < len(content["images"]):
        reading.report("blocking", path, "two images have the same id, so their boxes are mixed; export it again")
    records = []
    for image in content["images"]:
        with reading.skipping(path):
            annotations = by_image.pop(id_text(image["id"]), ())
            name = _file_name(image)
            file = finder.resolve(name, path.parent, split, hints) if finder else Path(written_path(name))
            boxes = [_box(reading, path, annotation, by_text, name) for annotation in annotations]
            size = recorded_size(image.get("width"), image.get("height"))
            image_id = image["id"] if isinstance(image["id"], str) else int(image["id"])
            records.append(Record(path, file, boxes, split, size, image_id, names, written=name))
    for unlisted in by_image:
        message = f"boxes of image {unlisted}, which is not listed, are not used; list it or delete them"
        reading.report("note", path, message)
    if are_fractions(box for record in records for box in record.boxes):
        reading.report("blocking", path, "its boxes are fractions of the image, but COCO's are pixels; export it again")
    for record in records:
        record.is_model_labelled = MODEL_MARK in str(content.get("info"))
    reading.records += records


def _box(reading: Reading, path: Path, annotation: dict[str, Any], names: dict[str, str], image: str) -> Box:
    where = f"annotation {annotation.get('id', '')} of {image}"
    name = names.get(id_text(annotation.get("category_id")))
    if name is None:
        raise LabelError(f"{where} has category_id {annotation.get('category_id')}; add that to the categories")
    bbox = annotation.get("bbox")
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise LabelError(f"{where} needs a bbox of left, top, width and height")
    what = f"the bbox of {where}"
    left, top, width, height = [number(value, what) for value in bbox]
    area = None if annotation.get("area") is None else number(annotation["area"], f"the area of {where}")
    xyxy = left, top, left + width, top + height
    attributes = {key: value for key, value in annotation.items() if value and key not in STANDARD_KEYS}
    if not attributes:
        return Box(name, xyxy, ORDINARY, area, None, where)
    if isinstance(attributes.get("attributes"), dict):  # CVAT's
        attributes |= attributes.pop("attributes")
    degrees = number(attributes.pop("rotation", None) or 0, f"the rotation of {where}")
    return Box(name, rotated_bounds(xyxy, math.radians(degrees)), reading.box_kind(path, attributes), area, where=where)

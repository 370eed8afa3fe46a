"""Recognise a dataset's layout from what is there."""

import re
from collections.abc import Sequence
from pathlib import Path

from yolov3.data.dataset import split_of_file
from yolov3.data.readers.box_lists import END_OF_PATH, LINE_WITH_BOXES, read_box_lists
from yolov3.data.readers.coco import read_coco
from yolov3.data.readers.labelme import read_labelme
from yolov3.data.readers.names import find_names
from yolov3.data.readers.voc import read_voc
from yolov3.data.readers.yolo import read_yolo_folder
from yolov3.data.readers.yolo_index import read_darknet_data, read_data_yaml, read_picture_lists
from yolov3.data.records import Reading
from yolov3.errors import DatasetError
from yolov3.files import walk_files

INDEX_READERS = {".yaml": read_data_yaml, ".yml": read_data_yaml, ".data": read_darknet_data}


def read_layout(path: Path, need_images: bool, names: Sequence[str]) -> Reading:
    root = path if path.is_dir() else path.parent
    if root.name.lower() == "annotations" and (root.parent / "ImageSets").is_dir():
        root = root.parent
    files = list(walk_files(root, None if path.is_dir() else 1))
    reading = _read_folder(root, files, need_images) if path.is_dir() else _read_file(path, need_images)
    reading.names = names or reading.names
    if not reading.names:
        by_number = reading.format in ("yolo", "list")
        try:
            reading.names = find_names(files) or find_names(walk_files(root.parent, 0) if by_number else ())
        except DatasetError:
            if by_number:  # the other layouts carry their names, and a file only orders them
                raise
    return reading


def _read_file(path: Path, need_images: bool) -> Reading:
    suffix = path.suffix.lower()
    if suffix in INDEX_READERS:
        return INDEX_READERS[suffix](path)
    if suffix == ".json" and '"shapes"' not in _start(path):
        return read_coco(path.parent, [path], need_images)
    if suffix == ".txt" and END_OF_PATH.search(_first_line(path)):
        siblings = [x for x in path.parent.glob("*.txt") if _list_family(x) == _list_family(path) and x != path]
        return _read_lists(path.parent, [path, *sorted(siblings)] if split_of_file(path) == "train" else [path])
    raise DatasetError(f"{path} is not the index of a dataset; give its folder, data.yaml, .data, COCO JSON or list")


def _read_folder(root: Path, files: list[Path], need_images: bool) -> Reading:
    def having(*suffixes: str) -> list[Path]:
        return sorted((path for path in files if path.suffix.lower() in suffixes), key=lambda path: len(path.parts))

    indexes = [x for x in having(*INDEX_READERS)[:50] if re.search(r"(?m)^\s*(train|val\w*|test)\s*[:=]", _start(x))]
    annotations = [path for path in having(".xml")[:50] if "<annotation" in _start(path).lower()]
    shapes = [path for path in having(".json")[:50] if '"shapes"' in _start(path)]
    documents = (
        []
        if shapes
        else [
            x for x in having(".json")[:200] if re.search(r'"(file_name|category_id|licenses|categories)"', _start(x))
        ]
    )
    documents = [path for path in documents if _start(path).lstrip().startswith("{")]
    # A folder may hold converted copies of itself further down, so the shallowest evidence wins.
    found = min(filter(None, [indexes, annotations, documents, shapes]), key=lambda x: len(x[0].parts), default=None)
    if found is indexes:
        rivals = [path for path in indexes if len(path.parts) == len(indexes[0].parts)]
        rivals = [path for path in rivals if path.stem == "data"] or rivals
        if len(rivals) > 1:
            raise DatasetError(f"{root} has several index files; give one of: {', '.join(map(str, rivals))}")
        return _read_file(rivals[0], need_images)
    if found is annotations:
        return read_voc(root, files)
    if found is documents:
        return read_coco(root, documents, need_images)
    if found is shapes:
        return read_labelme(root, files)
    texts = [path for path in having(".txt") if split_of_file(path) or "annotations" in path.stem][:200]
    if lists := [path for path in texts if END_OF_PATH.search(_first_line(path))]:
        return _read_lists(root, lists)
    if having(".txt"):
        return read_yolo_folder(root, files)
    if unreadable := having(*INDEX_READERS, ".json")[:1]:
        return _read_file(unreadable[0], need_images)
    if having(".xml"):
        return read_voc(root, files)
    raise DatasetError(f"no labels in {root}: looked for VOC XML, COCO or LabelMe JSON, data.yaml, .data and YOLO txt")


def _read_lists(root: Path, lists: list[Path]) -> Reading:
    lists = [path for path in lists if "trainval" not in path.stem] or lists
    has_boxes = any(LINE_WITH_BOXES.search(_start(path)) for path in lists)
    return (read_box_lists if has_boxes else read_picture_lists)(root, lists)


def _list_family(path: Path) -> str:
    """The same for 2007_train.txt and 2007_val.txt."""
    return re.sub("(?i)train(ing)?|val(id(ation)?)?|test(ing)?", "*", path.name)


def _start(path: Path) -> str:
    """Enough of a file to recognise it by, even in an encoding that its reader will then refuse by name."""
    with path.open("rb") as file:
        return file.read(1 << 16).decode("ascii", "ignore").replace("\0", "")


def _first_line(path: Path) -> str:
    return next((line.strip() for line in _start(path).splitlines() if line.strip() and line[0] != "#"), "")

"""The index files of YOLO datasets: data.yaml, Darknet's .data, and plain lists of pictures."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from yolov3.data.dataset import SPLIT_WORDS, split_of_file
from yolov3.data.locating import Finder, existing, written_path
from yolov3.data.readers.names import read_names
from yolov3.data.readers.yolo import read_labels
from yolov3.data.records import MAX_CLASSES, Reading
from yolov3.errors import FileError
from yolov3.files import read_lines, read_yaml
from yolov3.images import find_images


def read_data_yaml(path: Path) -> Reading:
    return _read_index(path, read_yaml(path), "nc")


def read_darknet_data(path: Path) -> Reading:
    pairs = (line.partition("=") for _, line in read_lines(path) if not line.startswith(("#", ";")))
    return _read_index(path, {key.strip(): value.strip() for key, _, value in reversed(list(pairs))}, "classes")


def read_picture_lists(root: Path, paths: Sequence[Path]) -> Reading:
    reading = Reading("yolo")
    read_labels(reading, root, [(x, split_of_file(path)) for path in paths for x in _listed(reading, path, root)])
    return reading


def _read_index(path: Path, index: Mapping[str, Any], count_key: str) -> Reading:
    reading = Reading("yolo")
    root = (isinstance(index.get("path"), str) and existing(index["path"], path.parent)) or path.parent
    bases = root, path.parent, path.parent.parent, Path.cwd()
    reading.names = _names(path, index.get("names"), index.get(count_key), bases)
    listed: list[tuple[Path, str | None]] = []
    for key, entries in index.items():
        split = SPLIT_WORDS.get(str(key).lower())
        for entry in (entries if isinstance(entries, list) else [entries]) if split else ():
            if not isinstance(entry, str):
                raise FileError(path, f"{key} must be a folder, a list file, or several of them")
            if entry.lower() in ("", "null", "none", "~"):
                continue
            if place := existing(entry, *bases):
                pictures = find_images(place) if place.is_dir() else _listed(reading, place, root)
                listed += [(picture, split) for picture in pictures]
            else:  # exporters name a test split whether or not there is one
                reading.report(
                    "note" if split == "test" else "blocking", path, f"{key}: {entry} was not found; correct the path"
                )
    read_labels(reading, root, listed, has_keypoints="kpt_shape" in index)
    return reading


def _listed(reading: Reading, path: Path, root: Path) -> Iterator[Path]:
    lines = [(line, text) for line, text in read_lines(path, 1 << 30) if not text.startswith("#")]
    finder = Finder.of_pictures(root, (written_path(text).stem for _, text in lines))
    for line, text in lines:
        with reading.skipping(path, line):
            yield finder.resolve(text, path.parent, (path.stem,))


def _names(path: Path, names: Any, count: Any, bases: Sequence[Path]) -> list[str]:
    if isinstance(names, str) and names:
        if not (file := existing(names, *bases)):
            raise FileError(path, f"names: {names} was not found; correct the path")
        names = read_names(file)
    elif isinstance(names, dict):
        if set(names) != set(map(str, range(len(names)))):
            raise FileError(path, f"the names must be numbered from 0 to {len(names) - 1}, without gaps")
        names = [names[str(number)] for number in range(len(names))]
    if not all(isinstance(name, str) for name in names or ()):
        raise FileError(path, "names must be a list of class names")
    if count and not (isinstance(count, str) and count.isdecimal() and len(count) < 9 and int(count) <= MAX_CLASSES):
        raise FileError(path, f"the number of classes must be a whole number up to {MAX_CLASSES:,}")
    if count and names and int(count) != len(names):
        raise FileError(path, f"it declares {count} classes but has {len(names)} names; make them agree")
    return [name.strip() for name in names] if names else list(map(str, range(int(count or 0))))

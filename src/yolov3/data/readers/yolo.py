"""YOLO labels: a .txt for each picture, with rows of class, centre and size as fractions of the picture."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from yolov3.data.dataset import split_of_folder
from yolov3.data.locating import Finder
from yolov3.data.readers.names import is_names_file
from yolov3.data.records import Box, LabelError, Reading, Record, class_number, number
from yolov3.files import read_lines, walk_files
from yolov3.images import SUFFIXES

Listed = Sequence[tuple[Path, str | None]]  # pictures and their splits


def read_yolo_folder(root: Path, files: Sequence[Path]) -> Reading:
    """A folder with no index: every picture in it, or near it if it holds only labels."""
    pictures = [path for path in files if path.suffix.lower() in SUFFIXES]
    reading = Reading("yolo")
    if not pictures:
        labels = [path for path in files if path.suffix.lower() == ".txt"]
        finder = Finder.of_pictures(root, (path.stem for path in labels), files)
        for path in (path for path in labels if path.stem in finder):
            with reading.skipping(path):
                pictures.append(finder.find(path.stem, path.parent.parts))
        pictures += finder.unused()
    read_labels(reading, root, [(picture, split_of_folder(picture.parent, root)) for picture in pictures])
    return reading


def read_labels(reading: Reading, root: Path, listed: Listed, has_keypoints: bool = False) -> None:
    labels = _pair_with_labels(reading, root, [picture for picture, _ in listed])
    for picture, split in listed:
        path = labels.get(picture)
        with reading.skipping(path or picture):
            rows = read_lines(path) if path else []
            boxes = [_box(text, line, has_keypoints) for line, text in rows if not text.startswith("#")]
            reading.records.append(Record(path or picture, picture, boxes, split))


def _pair_with_labels(reading: Reading, root: Path, pictures: Sequence[Path]) -> dict[Path, Path]:
    """Labels lie in a parallel `labels` folder or beside the pictures. Failing both, anywhere in the dataset."""
    paired: dict[Path, Path] = {}
    for folder, group in itertools.groupby(
        sorted(set(pictures), key=lambda path: path.parent.parts), lambda x: x.parent
    ):
        members = list(group)
        for place in [folder, *_parallel_folders(folder)]:
            by_stem = {path.stem: path for path in _label_files(place, depth=0)}
            found = {x: path for x in members if (path := by_stem.get(x.stem) or by_stem.get(x.name))}
            paired |= found
            for orphan in sorted(set(by_stem.values()) - set(found.values())) if found and place != folder else ():
                reading.report("note", orphan, "no picture of this name is listed, so it is not used; check the name")
    if not paired:
        finder = Finder(_label_files(root))
        for picture in (picture for picture in pictures if picture.stem in finder):
            try:
                paired[picture] = finder.find(picture.stem, picture.parent.parts)
            except LabelError as error:
                reading.report("blocking", picture, f"its labels are unclear: {error}")
    return paired


def _label_files(folder: Path, depth: int | None = None) -> list[Path]:
    return [path for path in walk_files(folder, depth) if path.suffix.lower() == ".txt" and not is_names_file(path)]


def _parallel_folders(folder: Path) -> list[Path]:
    places = [index for index, part in enumerate(folder.parts) if part.lower() in ("images", "jpegimages")]
    return [Path(*folder.parts[:i], name, *folder.parts[i + 1 :]) for i in places[-1:] for name in ("Labels", "labels")]


def _box(text: str, line: int, has_keypoints: bool) -> Box:
    if "," in text:
        raise LabelError("this row has commas; separate the numbers by spaces, and write decimals with a point", line)
    label, *fields = text.split()
    values = [number(field, "a coordinate", line) for field in fields[: 4 if has_keypoints else None]]
    if len(values) < 4 or (len(values) > 5 and len(values) % 2):
        message = f"this row has {len(fields) + 1} values; a box is: class, centre x, centre y, width, height"
        raise LabelError(message, line)
    if max(map(abs, values)) > 2:
        raise LabelError(
            "this row is in pixels; divide x and width by the picture's width, y and height by its height", line
        )
    if len(values) > 5:  # a polygon
        corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:  # a fifth value is a detector's score
        x, y, width, height = values[:4]
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return Box(class_number(label, line), corners, line=line)

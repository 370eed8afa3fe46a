"""KITTI: a .txt for each image. A row has a class, three numbers, the box in pixels, and then the 3D box."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolov3.data.dataset import CROWD
from yolov3.data.locating import Finder, label_stems
from yolov3.data.readers.documents import Files
from yolov3.data.readers.signs import NUMBER
from yolov3.data.readers.voc_image_sets import ImageSets
from yolov3.data.records import Box, LabelError, Reading, Record, class_name, number
from yolov3.data.splits import split_of_folder
from yolov3.errors import DatasetError
from yolov3.utils.files import read_lines

DONT_CARE = "dontcare"
MAX_IGNORED = 10_000_000  # regions times classes; KITTI itself has 90,000
ROW = re.compile(rf"(?i)(\S.*?)((?:\s{NUMBER}){{14,15}})")  # a score may come last


def read_kitti(root: Path, signed: Sequence[Path], files: Files) -> Reading:
    """`signed` are the files with rows. The empty ones beside them are background, and `calib` holds no labels."""
    reading = Reading("kitti")
    folders = {path.parent for path in signed}
    texts = [path for path in files or () if path.suffix.lower() == ".txt" and path.parent in folders]
    finder = Finder.of_images(reading, root, label_stems(texts), files)
    paths = sorted({*signed, *(path for path in texts if path.stem in finder)})
    image_sets = ImageSets(root, files or (), paths)
    for path in paths:
        with reading.skipping(path):
            own_split = split_of_folder(path.parent, root)
            image = finder.image_of(path, own_split)
            record = Record(path, image, [_box(text, line) for line, text in read_lines(path)])
            # KITTI numbers its unlabelled test images from 0 too, so their list is not about these.
            splits = [split for split in image_sets.splits_of(path) if (split, own_split) != ("test", "train")]
            reading.records += [replace(record, split=split) for split in splits or [own_split]]
    reading.consulted |= image_sets.consulted
    _ignore_dont_care_regions(reading)
    reading.add_unlabelled(finder.unused())
    return reading


def _box(text: str, line: int) -> Box:
    row = ROW.fullmatch(" ".join(text.split()[:30]))
    if not row:
        raise LabelError("this row is not a class and 14 numbers; the box is the 4th to the 7th of them", line)
    left, top, right, bottom = (number(value, "a corner", line) for value in row[2].split()[3:7])
    return Box(class_name(row[1], "this row", line), (left, top, right, bottom), line=line)


def _ignore_dont_care_regions(reading: Reading) -> None:
    """They hold unlabelled objects of any class, so each is a crowd of every class."""
    markers = {label for label in reading.labels() if str(label).lower() == DONT_CARE}
    classes = sorted(reading.labels() - markers)
    count = sum(box.label in markers for record in reading.records for box in record.boxes)
    if count * len(classes) > MAX_IGNORED:
        raise DatasetError(f"{count:,} DontCare regions for each of {len(classes):,} classes are too many; delete them")
    for record in reading.records:
        regions = [box for box in record.boxes if box.label in markers]
        record.boxes = [box for box in record.boxes if box.label not in markers]
        record.boxes += [region._replace(label=name, kind=CROWD) for region in regions for name in classes]

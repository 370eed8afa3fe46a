"""Pascal VOC: an XML file for each image, and perhaps lists of the splits in ImageSets."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from yolov3.data.dataset import CROWD
from yolov3.data.locating import Finder, label_stems
from yolov3.data.readers.voc_image_sets import ImageSets
from yolov3.data.readers.xml_files import Element, XmlParser
from yolov3.data.records import (
    IGNORE_FLAGS,
    Box,
    LabelError,
    Reading,
    Record,
    are_fractions,
    class_name,
    is_set,
    number,
    recorded_size,
)
from yolov3.data.shapes import Corners, centred, rotated_bounds
from yolov3.data.splits import split_of_folder


def read_voc(root: Path, files: Sequence[Path]) -> Reading:
    reading = Reading("voc")
    annotations = [path for path in files if path.suffix.lower() == ".xml"]
    finder = Finder.of_images(reading, root, label_stems(annotations), files)
    image_sets = ImageSets(root, files, annotations)
    parser = XmlParser()
    unlisted = []
    for folder, paths in itertools.groupby(annotations, lambda path: path.parent):
        own_split = split_of_folder(folder, root)
        has_lists = image_sets.covers(folder)
        for path in paths:
            splits = image_sets.splits_of(path) if has_lists else [own_split]
            if not splits:
                unlisted.append(path)
                continue
            with reading.skipping(path):
                if record := _read_annotation(reading, path, parser, finder, own_split):
                    record.split, *others = splits
                    reading.records += [record, *(replace(record, split=split) for split in others)]
    reading.report_each("warning", unlisted, "it is in no split's list, so it is not used; add it to one")
    for entry in image_sets.without_annotation:
        with reading.skipping(entry.file, entry.line):
            image = finder.find(entry.stem, entry.year.parts)
            reading.add_unlabelled((image, split) for split in entry.splits)
    if not image_sets.exist:
        reading.add_unlabelled(finder.unused())
    reading.consulted |= image_sets.consulted
    return reading


def _read_annotation(
    reading: Reading, path: Path, parser: XmlParser, finder: Finder, split: str | None
) -> Record | None:
    tree = parser.parse(path)
    if _bare(tree.tag) != "annotation":
        if path.stem in finder:
            raise LabelError(f"it starts with <{tree.tag}>, where Pascal VOC has <annotation>; export it as VOC")
        return None
    children = _children(tree)
    image = finder.image_of(path, split, _text(children, "filename") or "")
    boxes = [box for element in tree.iter("{*}object", "{*}Object") for box in _boxes(reading, path, element)]
    if not boxes and (stray := next(tree.iter("{*}bndbox", "{*}xmin", "{*}box"), None)) is not None:
        raise LabelError("it has a box that is in no <object>; export it as Pascal VOC", stray.sourceline)
    if are_fractions(boxes):
        raise LabelError("its boxes are fractions of the image, but VOC's are pixels; export it again")
    size = _children(children["size"]) if "size" in children else {}
    return Record(path, image, boxes, split, recorded_size(_text(size, "width"), _text(size, "height")))


@lru_cache(maxsize=256)
def _bare(tag: str) -> str:
    """In lower case, and without its namespace."""
    return str(tag).rpartition("}")[2].lower()


def _children(element: Element) -> dict[str, Element]:
    """The first child of each tag. Only direct children count: a person may have parts, each with a name and a box."""
    return {_bare(child.tag): child for child in element[::-1]}


def _text(children: dict[str, Element], tag: str) -> str | None:
    return children[tag].text or "" if tag in children else None


def _numbers(element: Element, tags: Sequence[str], line: int) -> list[float]:
    children = _children(element)
    texts = [_text(children, tag) for tag in tags]
    return [number(text and text.replace(",", "."), f"<{tag}>", line) for tag, text in zip(tags, texts)]


def _boxes(reading: Reading, path: Path, element: Element) -> Iterator[Box]:
    line = element.sourceline
    children = _children(element)
    name = class_name(_text(children, "name"), "an object", line)
    attributes = {tag: children[tag].text for tag in IGNORE_FLAGS if tag in children}
    for attribute in map(_children, children.get("attributes", ())):  # CVAT's
        attributes[_text(attribute, "name") or ""] = _text(attribute, "value")
    degrees = number(attributes.pop("rotation", None) or 0, "the rotation", line)
    kind = reading.box_kind(path, attributes)
    if is_set(attributes.get("crowd")):  # `data convert` marks a crowd as difficult too, for other tools
        kind = CROWD
    if "bndbox" in children:
        for bndbox in element.iterchildren(children["bndbox"].tag):  # some tools put a class's boxes in one object
            yield Box(name, rotated_bounds(_corners(bndbox, line), math.radians(degrees)), kind, line=line)
    elif "robndbox" in children:  # roLabelImg's
        x, y, width, height, radians = _numbers(children["robndbox"], ("cx", "cy", "w", "h", "angle"), line)
        yield Box(name, rotated_bounds(centred(x, y, width, height), radians), kind, line=line)
    else:
        raise LabelError("an object has no <bndbox>; add it or delete the object", line)


def _corners(bndbox: Element, line: int) -> Corners:
    x1, y1, x2, y2 = _numbers(bndbox, ("xmin", "ymin", "xmax", "ymax"), line)
    left, right = _continuous(x1, x2)
    top, bottom = _continuous(y1, y2)
    return left, top, right, bottom


def _continuous(first: float, last: float) -> tuple[float, float]:
    """Pixels count from 1 and both ends are inside, so the lower edge moves out by one. A mere click stays empty."""
    if first < last:
        return first - 1, last
    if last < first:
        return first, last - 1
    return first, last

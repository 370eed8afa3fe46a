"""Pascal VOC, which labelImg opens."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement

from yolov3.data.dataset import CROWD, ORDINARY
from yolov3.data.shapes import Corners
from yolov3.data.writers.base import (
    Entry,
    Files,
    Labelling,
    Splits,
    Writer,
    add_children,
    boxes_of,
    decimal,
    names_file,
    printable,
    xml_text,
)

THINNEST = 0.001  # equal corners would mean no box


def annotation(entries: Sequence[Entry], labelling: Labelling) -> str:
    [(sample, image)] = entries
    root = Element("annotation")
    add_children(root, filename=printable(image.name))
    if labelling.model:  # not <source><annotation>, since some readers search for that tag at any depth
        add_children(SubElement(root, "source"), database=labelling.credit)
    add_children(SubElement(root, "size"), **sample.size._asdict(), depth=3)
    for box in boxes_of(sample):
        item = SubElement(root, "object")
        add_children(item, name=printable(labelling.names[box.class_id]), difficult=int(box.kind != ORDINARY))
        if box.kind == CROWD:
            add_children(item, crowd=1)
        if box.score is not None:
            add_children(item, score=box.score)
        add_children(SubElement(item, "bndbox"), **_corners(box.xyxy))
    return xml_text(root)


def _corners(xyxy: Corners) -> dict[str, str]:
    """VOC counts pixels from 1, and both ends are inside the box."""
    left, top, right, bottom = xyxy
    xmin = left + 1
    ymin = top + 1
    corners = {"xmin": xmin, "ymin": ymin, "xmax": max(right, xmin + THINNEST), "ymax": max(bottom, ymin + THINNEST)}
    return {tag: decimal(value) for tag, value in corners.items()}


def index_files(splits: Splits, labelling: Labelling) -> Files:
    yield from names_file(splits, labelling)
    for split, entries in splits.items():
        yield f"ImageSets/Main/{split}.txt", "".join(f"{entry.image.stem}\n" for entry in entries)


WRITER = Writer("JPEGImages", "Annotations/{stem}.xml", annotation, index_files, needs_split=True)

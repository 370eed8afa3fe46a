"""CVAT for images 1.1: the annotations of one task, which is made from the contents of `images`."""

import json
from collections.abc import Iterable, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from yolov3.data.dataset import KIND_FLAGS
from yolov3.data.writers.base import (
    Entry,
    Files,
    Labelling,
    Splits,
    Writer,
    WrittenBox,
    add_children,
    boxes_of,
    decimal,
    printable,
    xml_text,
)

IMAGES = "images"


def annotations(entries: Sequence[Entry], labelling: Labelling) -> str:
    root = Element("annotations")
    add_children(root, version="1.1")
    _describe_task(SubElement(SubElement(root, "meta"), "task"), entries, labelling)
    # If a name is not the task's, CVAT goes by the id, which is the image's place in the order of names.
    for frame, (sample, image) in enumerate(sorted(entries, key=lambda entry: str(entry.image))):
        name = printable(str(image).removeprefix(f"{IMAGES}/"))
        width, height = map(str, sample.size)
        element = SubElement(root, "image", id=str(frame), name=name, width=width, height=height)
        for box in boxes_of(sample):
            _add_box(element, box, labelling)
    return xml_text(root)


def _describe_task(task: Element, entries: Sequence[Entry], labelling: Labelling) -> None:
    add_children(task, id=0, name=labelling.credit or "labels", size=len(entries), mode="annotation")
    labels = SubElement(task, "labels")
    for label in _labels(entries, labelling):
        element = SubElement(labels, "label")
        add_children(element, name=label["name"], type=label["type"])
        attributes = SubElement(element, "attributes")
        for attribute in label["attributes"]:
            add_children(SubElement(attributes, "attribute"), **attribute | {"values": attribute["default_value"]})


def _add_box(image: Element, box: WrittenBox, labelling: Labelling) -> None:
    corners = dict(zip(("xtl", "ytl", "xbr", "ybr"), map(decimal, box.xyxy)))
    label = printable(labelling.names[box.class_id])
    source = "auto" if labelling.model else "manual"
    element = SubElement(image, "box", {"label": label, "source": source, "occluded": "0", **corners, "z_order": "0"})
    if box.kind in KIND_FLAGS:
        SubElement(element, "attribute", name=KIND_FLAGS[box.kind]).text = "true"
    if box.score is not None:
        SubElement(element, "attribute", name="score").text = str(box.score)


def _labels(entries: Iterable[Entry], labelling: Labelling) -> list[dict[str, Any]]:
    """CVAT drops the attributes that a label does not declare."""
    kinds = {kind for entry in entries for kind in entry.sample.labels.kind.tolist()}
    attributes = [_attribute(flag, "checkbox", "false") for kind, flag in KIND_FLAGS.items() if kind in kinds]
    if labelling.model:
        attributes.append(_attribute("score", "text", ""))
    return [{"name": printable(name), "type": "any", "attributes": attributes} for name in labelling.names]


def _attribute(name: str, input_type: str, default: str) -> dict[str, Any]:
    return {"name": name, "mutable": False, "input_type": input_type, "default_value": default, "values": [default]}


def index_files(splits: Splits, labelling: Labelling) -> Files:
    """A task must have its labels before it takes annotations. This is the text for its Raw label editor."""
    entries = (entry for entries in splits.values() for entry in entries)
    yield "cvat_labels.json", json.dumps(_labels(entries, labelling), indent=2) + "\n"


WRITER = Writer(IMAGES + "/{split}", "annotations.xml", annotations, index_files, needs_split=False)

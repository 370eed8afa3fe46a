"""LabelMe, which X-AnyLabeling opens too: a JSON file beside each image."""

import json
from collections.abc import Sequence

from yolov3.data.dataset import KIND_FLAGS
from yolov3.data.writers.base import Entry, Labelling, Writer, WrittenBox, boxes_of, names_file, printable

VERSION = "5.0.1"  # of LabelMe, whose older releases look at it


def shapes(entries: Sequence[Entry], labelling: Labelling) -> str:
    [(sample, image)] = entries
    content: dict[str, object] = {
        "version": VERSION,
        "flags": {},
        "shapes": [_shape(box, labelling) for box in boxes_of(sample)],
        "imagePath": image.name,
        "imageData": None,
        "imageHeight": sample.size.height,
        "imageWidth": sample.size.width,
    }
    return json.dumps(content, indent=2) + "\n"


def _shape(box: WrittenBox, labelling: Labelling) -> dict[str, object]:
    corners = [round(value, 3) for value in box.xyxy]
    shape: dict[str, object] = {
        "label": printable(labelling.names[box.class_id]),
        "points": [corners[:2], corners[2:]],
        "group_id": None,
        "description": labelling.credit,
        "shape_type": "rectangle",
        "flags": {KIND_FLAGS[box.kind]: True} if box.kind in KIND_FLAGS else {},
    }
    return shape if box.score is None else shape | {"score": box.score}


WRITER = Writer("images/{split}", "images/{split}/{stem}.json", shapes, names_file, needs_split=False)

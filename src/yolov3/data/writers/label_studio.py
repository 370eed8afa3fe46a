"""Label Studio's tasks. A model's boxes are predictions, which a person accepts or corrects there."""

import json
from collections.abc import Sequence
from statistics import fmean
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

from yolov3.data.dataset import KIND_FLAGS
from yolov3.data.writers.base import (
    Entry,
    Files,
    Labelling,
    Splits,
    Writer,
    WrittenBox,
    boxes_of,
    names_file,
    printable,
    xml_text,
)
from yolov3.ops.size import Size

LOCAL_FILES = "/data/local-files/?d="  # then a path from LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT
IMAGE = "image"  # these two names are those of its own template for boxes
LABEL = "label"


def tasks(entries: Sequence[Entry], labelling: Labelling) -> str:
    return "[\n" + ",\n".join(json.dumps(_task(entry, labelling)) for entry in entries) + "\n]\n"


def _task(entry: Entry, labelling: Labelling) -> dict[str, object]:
    boxes = list(boxes_of(entry.sample))
    data = {IMAGE: LOCAL_FILES + quote(str(entry.image), errors="surrogateescape")}
    result = [_region(f"box{number}", box, entry.sample.size, labelling) for number, box in enumerate(boxes, 1)]
    if not labelling.model:
        return {"data": data, "annotations": [{"result": result}]}
    score = round(fmean([box.score for box in boxes if box.score is not None] or [0]), 4)
    return {"data": data, "predictions": [{"model_version": labelling.model, "score": score, "result": result}]}


def _region(region_id: str, box: WrittenBox, size: Size, labelling: Labelling) -> dict[str, object]:
    left, top, right, bottom = (round(100 * value / side, 6) for value, side in zip(box.xyxy, size * 2))
    percentages = {"x": left, "y": top, "width": round(right - left, 6), "height": round(bottom - top, 6)}
    region: dict[str, object] = {
        "id": region_id,
        "type": "rectanglelabels",
        "from_name": LABEL,
        "to_name": IMAGE,
        "original_width": size.width,
        "original_height": size.height,
        "image_rotation": 0,
        "value": {**percentages, "rotation": 0, "rectanglelabels": [printable(labelling.names[box.class_id])]},
    }
    if box.kind in KIND_FLAGS:
        region["meta"] = {"text": [KIND_FLAGS[box.kind]]}
    if box.score is not None:
        region["score"] = box.score
    return region


def index_files(splits: Splits, labelling: Labelling) -> Files:
    """The project's labelling interface, without which it shows no box."""
    yield from names_file(splits, labelling)
    view = Element("View")
    SubElement(view, "Image", name=IMAGE, value=f"${IMAGE}", zoom="true")
    control = SubElement(view, "RectangleLabels", name=LABEL, toName=IMAGE)
    for name in labelling.names:
        SubElement(control, "Label", value=printable(name))
    yield "label_config.xml", xml_text(view)


WRITER = Writer("images/{split}", "tasks.json", tasks, index_files, needs_split=False)

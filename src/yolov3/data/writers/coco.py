"""COCO JSON, a file for each split."""

import json
from collections.abc import Sequence

from yolov3.data.dataset import DIFFICULT, ORDINARY, image_ids
from yolov3.data.writers.base import Entry, Labelling, Writer, WrittenBox, boxes_of
from yolov3.model.class_names import coco_category_ids


def document(entries: Sequence[Entry], labelling: Labelling) -> str:
    category_ids = labelling.category_ids or coco_category_ids(labelling.names)
    numbers = image_ids([entry.sample for entry in entries])
    if not all(isinstance(number, int) for number in numbers):  # most tools take only numbers
        numbers = range(1, len(entries) + 1)
    are_names_unique = len({entry.image.name for entry in entries}) == len(entries)
    images = []
    annotations: list[dict[str, object]] = []
    for image_id, (sample, image) in zip(numbers, entries):
        file_name = image.name if are_names_unique else str(image)
        images.append({"id": image_id, "file_name": file_name, **sample.size._asdict()})
        for box in boxes_of(sample):
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": category_ids[box.class_id]}
            annotations.append(ids | _annotation(box))
    categories = [{"id": number, "name": name} for number, name in zip(category_ids, labelling.names)]
    info = {"description": labelling.credit} if labelling.model else {}
    return json.dumps({"info": info, "images": images, "annotations": annotations, "categories": categories})


def _annotation(box: WrittenBox) -> dict[str, object]:
    left, top, right, bottom = box.xyxy
    annotation = {
        "bbox": [round(value, 4) for value in (left, top, right - left, bottom - top)],
        "area": round(box.area, 4),
        "iscrowd": int(box.kind != ORDINARY),
        "segmentation": [],  # some importers insist on the key
    }
    if box.kind == DIFFICULT:
        annotation["difficult"] = 1
    if box.score is not None:
        annotation["score"] = box.score
    return annotation


WRITER = Writer("{split}", "annotations/instances_{split}.json", document, lambda *_: iter(()), needs_split=True)

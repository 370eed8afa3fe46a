"""CreateML JSON: a list of images with their boxes' centres and sizes. labelImg writes one for each image."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from yolov3.data.locating import written_path
from yolov3.data.readers.documents import DocumentImages, Files, expecting
from yolov3.data.records import Box, LabelError, Reading, Record, are_fractions, class_name, number, read_json
from yolov3.data.shapes import centred


def read_createml(root: Path, paths: Sequence[Path], files: Files) -> Reading:
    reading = Reading("createml")
    entries = []
    for path in paths:
        with reading.skipping(path), expecting("it must be a list of entries that each name an image"):
            entries += [(path, str(entry.get("imagefilename") or entry["image"]), entry) for entry in read_json(path)]
    counts = Counter(path for path, _, _ in entries)
    own_stems = (path.stem for path, count in counts.items() if count == 1)
    images = DocumentImages(reading, root, files, [*(name for _, name, _ in entries), *own_stems])
    for path, written, entry in entries:
        # Files get renamed with their images, and the name inside them does not.
        is_renamed = counts[path] == 1 and path.stem in images and written_path(written).stem != path.stem
        name = path.stem if is_renamed else written
        with reading.skipping(path):
            image, split = images.find(path, name)
            with expecting(f"each annotation of {name} needs a label, and coordinates with x, y, width and height"):
                annotations = entry["annotation" if "annotation" in entry else "annotations"] or ()
                boxes = [_box(item, f"box {place} of {name}") for place, item in enumerate(annotations, 1)]
            if are_fractions(boxes):
                raise LabelError(f"the boxes of {name} are fractions of the image, but must be pixels; export it again")
            reading.records.append(Record(path, image, boxes, split, written=name))
    images.add_unlisted_as_unlabelled()
    return reading


def _box(annotation: dict[str, Any], where: str) -> Box:
    values = (number(annotation["coordinates"][key], f"the {key} of {where}") for key in ("x", "y", "width", "height"))
    return Box(class_name(annotation["label"], where), centred(*values), where=where)

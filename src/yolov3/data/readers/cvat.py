"""CVAT's XML: "CVAT for images", with an <image> for each, and "CVAT for video", with a <track> for each object."""

from collections.abc import Sequence
from pathlib import Path

from yolov3.data.dataset import MODEL_MARK
from yolov3.data.readers.cvat_shapes import WITHOUT_AREA, image_boxes
from yolov3.data.readers.cvat_tracks import read_tracks
from yolov3.data.readers.documents import DocumentImages, Files
from yolov3.data.readers.xml_files import Element, XmlParser
from yolov3.data.records import MAX_LIST_BYTES, Reading, Record, recorded_size
from yolov3.model.class_names import tidy_name


def read_cvat(root: Path, paths: Sequence[Path], files: Files) -> Reading:
    reading = Reading("cvat")
    parser = XmlParser(MAX_LIST_BYTES)
    trees = {path: parser.parse(path) for path in paths}
    names = (element.get("name", "") for tree in trees.values() for element in tree.iterchildren("image"))
    images = DocumentImages(reading, root, files, names)
    for path, tree in trees.items():
        subset = tree.findtext("meta/task/subset") or tree.findtext("meta/job/subset") or ""
        if tree.find("image") is None and tree.find("track") is not None:
            read_tracks(reading, root, path, tree, subset)
        else:
            _read_images(reading, path, tree, images, subset)
    images.report_unlisted()
    reading.names = list(dict.fromkeys(name for tree in trees.values() for name in _object_labels(tree)))
    return reading


def _read_images(reading: Reading, path: Path, tree: Element, images: DocumentImages, subset: str) -> None:
    is_model_labelled = tree.findtext("meta/task/name", "").startswith(MODEL_MARK)
    for element in tree.iterchildren("image"):
        with reading.skipping(path, element.sourceline):
            name = element.get("name", "")
            image, split = images.find(path, name, element.get("subset", subset))
            boxes = image_boxes(reading, path, element)
            size = recorded_size(element.get("width"), element.get("height"))
            record = Record(path, image, boxes, split, size, written=name, is_model_labelled=is_model_labelled)
            reading.records.append(record)
    if tree.find("track") is not None:
        reading.report("blocking", path, 'it has both images and tracks; export it again as "CVAT for images"')


def _object_labels(tree: Element) -> list[str]:
    """In the task's order, without its tags and skeletons."""
    labels = [label for label in tree.iterfind("meta//label") if label.findtext("type") not in WITHOUT_AREA]
    names = (tidy_name(label.findtext("name", "")) for label in labels)
    return [name for name in names if name]

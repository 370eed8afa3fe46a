"""Label Studio's JSON, a list of tasks, and its JSON-MIN, a list of annotations."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from yolov3.data.grouping import UPLOAD_PREFIX
from yolov3.data.locating import name_key, written_path
from yolov3.data.readers.documents import DocumentImages, Files, expecting
from yolov3.data.readers.label_studio_regions import region_boxes
from yolov3.data.records import LabelError, Reading, Record, read_json
from yolov3.errors import FileError
from yolov3.media.images import SUFFIXES

MAX_NAME = 1000  # a field may hold the whole image, which no message should repeat
NOBODY, MODEL, PERSON = range(3)


class Annotation(NamedTuple):
    file: Path
    name: str  # of its image
    author: int = NOBODY
    regions: Sequence[dict[str, Any]] = ()
    is_ground_truth: bool = False
    updated: str = ""

    @property
    def rank(self) -> tuple[int, bool, str]:
        return self.author, self.is_ground_truth, self.updated


def read_label_studio(root: Path, paths: Sequence[Path], files: Files) -> Reading:
    # A task that nobody has done yet is no background image.
    reading = Reading("label-studio", has_unused_labels=True)
    annotations = [annotation for path in paths for annotation in _read_file(path)]
    before_upload = _names_before_upload({annotation.name for annotation in annotations})
    names = [*(annotation.name for annotation in annotations), *before_upload.values()]
    images = DocumentImages(reading, root, files, names, _stored_name)
    by_image = defaultdict(list)
    for annotation in annotations:
        name = annotation.name if annotation.name in images else before_upload.get(annotation.name, annotation.name)
        with reading.skipping(annotation.file):
            by_image[images.find(annotation.file, name)].append(annotation)
    for (image, split), rivals in by_image.items():
        best = max(reversed(rivals), key=lambda annotation: annotation.rank)
        if best.author == NOBODY:
            reading.records.append(Record(image, image, [], split))
            continue
        with reading.skipping(best.file):
            boxes = region_boxes(reading, best.file, best.regions, image.name)
            record = Record(best.file, image, boxes, split, is_relative=True, written=best.name)
            record.is_model_labelled = best.author == MODEL
            reading.records.append(record)
    images.report_unlisted()
    return reading


def _read_file(path: Path) -> list[Annotation]:
    content = read_json(path)
    try:
        with expecting("it must be a list of tasks, each with an image in its data"):
            tasks = content if isinstance(content, list) else [content]
            annotations = [annotation for task in tasks for annotation in _annotations(path, task)]
    except LabelError as error:
        raise FileError(path, str(error)) from None
    if any(annotation.author == PERSON for annotation in annotations):  # then nobody has accepted the predictions left
        return [x._replace(author=NOBODY) if x.author == MODEL else x for x in annotations]
    return annotations


def _annotations(path: Path, task: dict[str, Any]) -> Iterator[Annotation]:
    is_min = not isinstance(task.get("data"), dict)
    name = _image_name(task) if is_min else _image_name(task["data"], _labelled_tag(task))
    empty = Annotation(path, name)
    yield empty
    if is_min:
        items = [item for value in task.values() if isinstance(value, list) for item in value]
        regions = [{**item, "value": item} for item in items if isinstance(item, dict)]
        if regions or task.get("annotation_id"):
            yield empty._replace(author=PERSON, regions=regions, updated=str(task.get("updated_at") or ""))
        return
    for item in task.get("annotations") or task.get("completions") or ():
        if not (item.get("was_cancelled") or item.get("skipped")):
            updated = str(item.get("updated_at") or item.get("created_at") or "")
            yield Annotation(path, empty.name, PERSON, item["result"] or (), bool(item.get("ground_truth")), updated)
    for item in task.get("predictions") or ():
        if isinstance(item, dict):  # an export may give only their ids
            yield empty._replace(author=MODEL, regions=item["result"] or ())


def _labelled_tag(task: dict[str, Any]) -> str:
    """The name of the tag that people drew on."""
    regions = (region for annotation in task.get("annotations") or () for region in annotation.get("result") or ())
    return next((str(region["to_name"]) for region in regions if "to_name" in region), "")


def _image_name(data: dict[str, Any], tag: str = "") -> str:
    """An export does not say which field has the image. It is mostly named as its tag is."""
    values = [data.get(tag), data.get("image"), *data.values()]
    names = [_path_of(value) for value in values if isinstance(value, str)]
    with_suffix = [name for name in names if written_path(name).suffix.lower() in SUFFIXES]
    return (with_suffix or names)[0][:MAX_NAME]


def _path_of(url: str) -> str:
    """Of /data/upload/1/a.jpg, /data/local-files/?d=images/a.jpg or s3://bucket/a.jpg. Nothing is ever fetched."""
    if not url.startswith("/data/") and "://" not in url:
        return url
    parts = urlsplit(url)
    return parse_qs(parts.query, errors="surrogateescape").get("d", [unquote(parts.path)])[0]


def _names_before_upload(names: set[str]) -> dict[str, str]:
    """Label Studio puts eight letters before an upload's name. Two uploads with one name cannot both be one file."""
    uploads = defaultdict(list)
    for name in names:
        stored = written_path(name).name
        if prefix := UPLOAD_PREFIX.match(stored):
            uploads[stored[prefix.end() :]].append(name)
    return {same[0]: original for original, same in uploads.items() if len(same) == 1}


def _stored_name(stem: str) -> str:
    """An upload loses its spaces and most punctuation."""
    return re.sub(r"[^-\w.]", "", name_key(stem).strip().replace(" ", "_"))

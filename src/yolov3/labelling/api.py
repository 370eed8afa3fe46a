"""`label`: a model's boxes as a dataset, for a person to correct."""

import logging
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from yolov3.data.dataset import ORDINARY, Labels, Sample
from yolov3.data.writers import WRITERS
from yolov3.data.writers.base import Labelling
from yolov3.detection.detections import Detections
from yolov3.detection.detector import Detector, as_detector
from yolov3.detection.pipeline import OnError
from yolov3.detection.request import make_request
from yolov3.detection.sources import expand, is_video
from yolov3.errors import DatasetError, ImageError, VideoError, Yolov3Error, check_choice
from yolov3.formats import ModelLike
from yolov3.labelling.classes import LabelClasses
from yolov3.labelling.destination import Destination
from yolov3.labelling.existing import Copies, absolute, labelled_photos
from yolov3.labelling.frames import save_distinct_frames
from yolov3.labelling.models import model_name
from yolov3.labelling.picking import pick_photos
from yolov3.ops.boxes import area
from yolov3.options.data import DatasetFormat
from yolov3.options.declaration import checked, only
from yolov3.options.detection import DetectOptions, LoadOptions
from yolov3.options.labelling import LabelOptions
from yolov3.utils.files import PathLike
from yolov3.utils.notebook import in_notebook
from yolov3.utils.terminal import progress_bar

log = logging.getLogger(__name__)


@dataclass
class Labelled:
    """What one call of `label` did."""

    images: list[Path] = field(default_factory=list)  # in `out`, that got labels; with `pick`, the most useful first
    boxes: Counter[str] = field(default_factory=Counter)  # of each class
    already_labelled: int = 0  # photos that were left as they are
    skipped: list[str] = field(default_factory=list)  # why each input failed


@checked
def label(
    photos: PathLike | Iterable[PathLike],
    model: ModelLike | Detector | None = None,
    *,
    out: PathLike,
    format: DatasetFormat = "yolo",
    progress: bool | None = None,
    **given: Unpack[LabelOptions],
) -> Labelled:
    """Write `photos` to the folder `out` as a dataset, with one label for each object that `model` finds.

    `photos` are images, videos, folders or patterns. Those that have labels already are left out, and no label is ever
    replaced. Photos that are in `out` get their labels where they are, and the others are copied. `rename` gives
    the model's classes your own names.
    """
    check_choice("format", format, WRITERS)
    progress = in_notebook() if progress is None else progress
    result = Labelled()

    def skip(error: ImageError) -> None:
        result.skipped.append(str(error))
        log.warning("skipped: %s", error)

    sources = _as_paths(photos)
    files = _find_files(sources, skip)
    destination = Destination(Path(out).expanduser(), format)
    detector = as_detector(model, only(LoadOptions, given))
    classes = LabelClasses(detector.names, given.get("rename"), given.get("classes"))
    names, places = destination.classes_for(classes.names)
    new_ids = {class_id: places[place] for class_id, place in classes.places.items() if place in places}
    options = _detect_options(given, detector, classes, new_ids)
    request = make_request(detector.model, options)
    images = [file for file in files if not is_video(file)]
    labelled = destination.labelled | _labelled_elsewhere(images, sources, destination)

    with tempfile.TemporaryDirectory(prefix="yolov3-frames-") as scratch:
        images += _frames(list(filter(is_video, files)), Path(scratch), skip, progress)
        waiting, result.already_labelled = _unlabelled(images, labelled, destination, skip)
        if count := given.get("pick"):
            with progress_bar("Picking", len(waiting), progress) as update:
                waiting = pick_photos(waiting, count, detector, request, labelled, skip, lambda: update(advance=1))
        samples = []
        best_score = 0.0
        with progress_bar("Labelling", len(waiting), progress) as update:
            for found in detector.stream(waiting, skip, **options):
                samples.append(_as_sample(found, new_ids))
                best_score = max(best_score, found.best_score)
                update(advance=1)
        if samples:
            result.images = destination.add(samples, Labelling(names, model_name(model)))

    result.boxes.update(names[class_id] for sample in samples for class_id in sample.labels.class_id)
    if not samples and not result.already_labelled:
        raise ImageError("none of the photos could be labelled")
    if samples and not result.boxes:
        log.warning("No box reached the confidence threshold. The best score was %.2g; lower --conf.", best_score)
    return result


def _as_paths(photos: Any) -> list[str]:
    sources = list(photos) if isinstance(photos, Iterable) and not isinstance(photos, str | bytes) else [photos]
    if not all(isinstance(source, str | os.PathLike) for source in sources):
        raise Yolov3Error("photos are the paths of images, videos or folders, since the dataset gets their files")
    return list(map(os.fspath, sources))


def _find_files(sources: Sequence[str], skip: OnError) -> list[Path]:
    files = []
    for source in sources:
        try:
            for item in expand(source):
                if not isinstance(item, Path):
                    raise ImageError(f"{item} is a camera or a stream; record a video of it, and give that")
                files.append(absolute(item))
        except ImageError as error:
            if len(sources) == 1:
                raise
            skip(error)
    return list(dict.fromkeys(files))


def _detect_options(
    given: LabelOptions, detector: Detector, classes: LabelClasses, new_ids: Mapping[int, int]
) -> DetectOptions:
    """Only the classes that are both wanted and can be written."""
    if not new_ids:
        raise DatasetError("the folder to write to has none of those classes; give a new folder")
    options: DetectOptions = {**only(DetectOptions, given), "agnostic": True}
    options["classes"] = list(new_ids) if len(new_ids) < len(detector.names) else None
    if "conf" in given:
        options["conf"] = classes.model_conf(given["conf"])
    return options


def _labelled_elsewhere(images: list[Path], sources: Sequence[str], destination: Destination) -> set[Path]:
    """If every photo has labels, the user can only want the model's as well."""
    outside = [image for image in images if not destination.holds(image)]
    folders = [folder.resolve() for source in sources if (folder := Path(source).expanduser()).is_dir()]
    labelled = labelled_photos(outside, folders) if outside else set()
    if labelled and len(labelled) == len(images):
        log.info("All of these photos have labels, which stay as they are. The model's go to %s", destination.folder)
        return set()
    return labelled


def _frames(videos: Sequence[Path], scratch: Path, skip: OnError, progress: bool) -> list[Path]:
    frames = []
    with progress_bar("Finding distinct frames", shown=progress and bool(videos)):
        for number, video in enumerate(videos):
            try:
                for frame in save_distinct_frames(video, scratch / str(number)):
                    frames.append(frame)
            except VideoError as error:
                skip(error)
    return frames


def _unlabelled(
    images: Sequence[Path], labelled: set[Path], destination: Destination, skip: OnError
) -> tuple[list[Path], int]:
    """The images that need labels, and how many do not. One that was copied before is stood for by its copy."""
    copies = Copies([*sorted(labelled), *destination.images])
    resolved = [x if x in labelled or destination.holds(x) else copies.find(x) or x for x in images]
    waiting = dict.fromkeys(image for image in resolved if image not in labelled)
    for image in destination.clashing(list(waiting)):
        skip(ImageError(f"{image} needs a label file whose name has another use; rename the image"))
        del waiting[image]
    return list(waiting), len(labelled.intersection(resolved))


def _as_sample(found: Detections, new_ids: Mapping[int, int]) -> Sample:
    xyxy = found.xyxy.astype(float)
    class_id = np.array([new_ids[class_id] for class_id in found.class_id.tolist()], int)
    labels = Labels(xyxy, class_id, np.full(len(found), ORDINARY), area(xyxy))
    return Sample(Path(str(found.source)), found.size, labels, confidence=found.confidence)

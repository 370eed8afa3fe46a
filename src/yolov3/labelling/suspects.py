"""`find_suspects`: the labels that a model thinks are wrong."""

import os
from typing import Unpack

from yolov3.data.dataset import Dataset
from yolov3.data.opening import DatasetLike, open_quickly
from yolov3.detection.detector import Detector, as_detector
from yolov3.formats import ModelLike
from yolov3.labelling.mistakes import Suspect, rank_suspects
from yolov3.labelling.opinions import ask_model
from yolov3.model.class_names import are_numbers
from yolov3.options.data import DatasetOptions
from yolov3.options.declaration import checked, only
from yolov3.options.detection import DetectOptions, LoadOptions, Names
from yolov3.options.labelling import SuspectOptions
from yolov3.utils.notebook import in_notebook
from yolov3.utils.terminal import progress_bar


@checked
def find_suspects(
    data: DatasetLike,
    model: ModelLike | Detector | None = None,
    *,
    progress: bool | None = None,
    **given: Unpack[SuspectOptions],
) -> list[Suspect]:
    """Likely mistakes in the labels of all splits, the likeliest first: missing, wrong_class, loose or spurious boxes.

    Only the classes that the model knows are checked. `names` is for whichever side has only numbers.
    """
    detector = load_detector(model, given)
    dataset = open_quickly(data, names=dataset_names(data, given), **only(DatasetOptions, given))
    dataset.report_problems()
    return suspects_in(dataset, detector, given, in_notebook() if progress is None else progress)


def load_detector(model: ModelLike | Detector | None, given: SuspectOptions) -> Detector:
    options = only(LoadOptions, given)
    names = options.pop("names", None)
    detector = as_detector(model, options)
    if names and are_numbers(detector.names) and isinstance(model, str | os.PathLike):
        options["names"] = names
        return Detector(model, **options)
    return detector


def dataset_names(data: DatasetLike, given: SuspectOptions) -> Names:
    """Names that were given for a Darknet model must not replace those of a dataset that has its own."""
    parts = data if isinstance(data, list | tuple) else [data]
    if "names" in given and not all(open_quickly(part).has_names for part in parts):
        return given["names"]
    return None


def suspects_in(dataset: Dataset, detector: Detector, given: SuspectOptions, progress: bool) -> list[Suspect]:
    options = only(DetectOptions, {name: value for name, value in given.items() if name != "classes"})
    with progress_bar("Comparing with the model", sum(map(len, dataset.splits.values())), progress) as update:
        opinions = ask_model(dataset, detector, options, lambda: update(advance=1))
    return rank_suspects(opinions.detections, dataset.names, opinions.classes)

"""The confidence thresholds that an export stores: from numbers, from an evaluation, or by evaluating."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import msgspec

from yolov3 import bundled
from yolov3.data.records import read_json
from yolov3.detection.request import class_thresholds
from yolov3.errors import DatasetError, ModelError, Yolov3Error, listed
from yolov3.evaluation.evaluate import evaluate
from yolov3.evaluation.predictions import known_classes
from yolov3.evaluation.result import Evaluation
from yolov3.evaluation.scored_split import open_for_scoring
from yolov3.evaluation.thresholds import LEAST_BOXES, advised_conf
from yolov3.formats import ModelLike
from yolov3.model.class_names import match_names
from yolov3.model.model import Model, numbered_names
from yolov3.options.confidence import Confidence, layered
from yolov3.options.detection import Fraction
from yolov3.options.export import is_evaluation

log = logging.getLogger(__name__)


class ClassFigures(TypedDict):
    boxes: float
    f1: float
    threshold: Fraction


class Protocol(TypedDict, total=False):
    model: str


class Figures(TypedDict):
    """What is read of an evaluation."""

    best_threshold: Fraction
    per_class: dict[str, ClassFigures]
    model: NotRequired[str]  # of a training run
    protocol: NotRequired[Protocol]


def conf_to_store(given: Any, model: Model, source: ModelLike | None, progress: bool | None) -> Confidence:
    """`given` is a value of export's `conf`, and `source` is what `model` was loaded from.

    The classes that it says nothing of keep the model's own thresholds.
    """
    if not model.graph.heads:
        raise ModelError("this model is a backbone or a classifier, so it has no thresholds")
    if isinstance(given, str):
        path = Path(given).expanduser()
        given = _saved_evaluation(path) or _evaluated(path, model, progress)
    if is_evaluation(given):
        try:
            figures = msgspec.convert(dict(given), Figures)
        except msgspec.ValidationError as error:
            raise Yolov3Error(f"the evaluation in --conf is damaged ({error}); run `yolov3 eval` again") from None
        given = _advised(figures, model)
        _warn_if_of_another_model(figures, source)
    conf = layered(model.defaults["conf"], given) if "conf" in model.defaults else given
    class_thresholds(conf, model.names)  # refuses a class that the model lacks
    return conf


def _saved_evaluation(path: Path) -> Mapping[str, Any] | None:
    """From a scores.json, or from the folder of an evaluation or a training run. None for a dataset."""
    if path.is_dir():
        files = sorted([*path.glob("scores.json"), *path.glob("scores-[0-9]*.json"), *path.glob("model-*/scores.json")])
        if len(files) > 1:
            raise Yolov3Error(f"{path} holds several evaluations; give --conf one of {listed(list(map(str, files)))}")
        return _saved_evaluation(files[0]) if files else None
    content = read_json(path) if path.suffix.lower() == ".json" else None
    return content if is_evaluation(content) else None


def _evaluated(data: Path, model: Model, progress: bool | None) -> Evaluation:
    try:
        dataset = open_for_scoring(data, {})
    except DatasetError as error:
        raise DatasetError(f"--conf {data} holds no evaluation, and cannot be read as a dataset: {error}") from None
    known = known_classes(dataset, model.names, range(len(dataset.names)))
    scores = evaluate(dataset, model, classes=[dataset.names[index] for index in known] or None, progress=progress)
    log.info("Scored %s", scores.summary()[0])
    return scores


def _advised(figures: Figures, model: Model) -> dict[str, float]:
    """Under the model's own names, which a dataset may spell differently."""
    advised = advised_conf(figures)
    scored = list(figures["per_class"])
    places = match_names(scored, model.names)
    if all(place is None for place in places):  # a dataset without names has the model's class numbers
        places = match_names(scored, numbered_names(len(model.names)))
    if all(place is None for place in places):
        raise Yolov3Error(
            f"the evaluation is of the classes {listed(scored)}, but the model has {listed(model.names)}; "
            "if they are the same, give the model's with --names"
        )
    if shared := [name for name, own in figures["per_class"].items() if own["threshold"] != advised[name]]:
        message = "Classes with under %d boxes, or none found, get the threshold that is best for all: %s"
        log.info(message, LEAST_BOXES, listed(shared))
    return {model.names[place]: advised[name] for name, place in zip(scored, places) if place is not None}


def _warn_if_of_another_model(figures: Figures, source: ModelLike | None) -> None:
    scored = figures.get("model") or figures.get("protocol", {}).get("model")
    if not scored or isinstance(source, Model):
        return
    theirs = Path(scored).expanduser()
    ours = Path(source or bundled.MODEL_NAME).expanduser()
    # A relative path leads nowhere from another folder, and then only its name can be compared.
    is_same = theirs.samefile(ours) if theirs.exists() and ours.exists() else theirs.name == ours.name
    if not is_same:
        log.warning("warning: these thresholds are advised for %s, and may not suit %s.", theirs, ours)

"""`--keep-classes`: which of the starting model's classes stay as they are, and which of the data's are learned."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from yolov3.data.dataset import Dataset
from yolov3.errors import ModelError, Yolov3Error, listed
from yolov3.model.class_choice import chosen_classes
from yolov3.model.class_names import are_numbers, match_names
from yolov3.model.model import Model
from yolov3.options.confidence import OTHER_CLASSES
from yolov3.options.detection import Classes
from yolov3.training.heads import with_classes
from yolov3.training.pyramids import add_pyramid, split_pyramids

log = logging.getLogger(__name__)
MAX_NAMED = 100


class Keeping(NamedTuple):
    kept: Model  # it has the names of the learned classes too, and is silent for them
    learned: tuple[str, ...]


def places_in(names: Sequence[str], model_names: Sequence[str]) -> list[int | None]:
    """Where each of `names` is among a model's. Numbers match only the very same numbers."""
    if are_numbers(model_names) and tuple(model_names) != tuple(names):
        return [None] * len(names)
    return match_names(names, model_names)


def plan_keeping(source: Model, dataset: Dataset, wish: Classes) -> Keeping:
    if any(head.kind == "region" for head in source.graph.heads.values()):
        raise ModelError("--keep-classes cannot add to a [region] head, whose softmax ties its classes together")
    if are_numbers(dataset.names):
        raise Yolov3Error(
            "the data's classes have only numbers, which cannot stand beside the model's; "
            "name them for --keep-classes, as in --rename 0=NAME"
        )
    labelled = _labelled(dataset, source)
    kept = _kept_classes(source.names, labelled, wish)
    learned = {name: place for name, place in labelled.items() if place not in kept}
    if not learned:
        raise Yolov3Error(
            f"all the data's classes ({listed(labelled)}) are in --keep-classes, so nothing is left to learn; "
            "leave out those that should be learned again"
        )
    if unlearned := [name for name in labelled if name not in learned]:
        message = "These classes are kept as they are, so their labels are not learned: %s. To learn one again, %s."
        log.warning(message, _named(unlearned), "name only the others in --keep-classes")
    _report_forgotten(source.names, kept | set(learned.values()), "They are not in --keep-classes.")

    # Old classes keep their order, and so with "all" their numbers.
    old_names = {place: source.names[place] for place in kept}
    old_names |= {place: name for name, place in learned.items() if place is not None}
    new_names = [name for name, place in learned.items() if place is None]
    if taken := [name for name in new_names if name in old_names.values()]:
        raise Yolov3Error(
            f"the model and the data both have a class {taken[0]!r} that is only a number; "
            "name the model's classes with --names, or the data's with --rename"
        )
    names = [*(old_names[place] for place in sorted(old_names)), *new_names]
    places = [place if place in kept else None for place in sorted(old_names)] + [None] * len(new_names)
    log.info("Keeping %d classes, and learning %s on a pyramid of their own.", len(kept), _named(learned))
    model = _without_silent_pyramids(with_classes(source, names, places))
    kept_names = [source.names[place] for place in kept]
    return Keeping(replace(model, defaults=_defaults_for(kept_names, source.defaults)), tuple(learned))


def report_changed_input(source: Model, kept: Model) -> None:
    """Both pyramids read one input, so the kept classes see images as the run does."""
    if kept.size != source.size:
        message = (
            "warning: the kept classes will detect at %s instead of %s, which changes their boxes and may cost "
            "accuracy. To keep them as they are, train with --imgsz %s."
        )
        log.warning(message, kept.size, source.size, source.size)
    if (tiling := _tiling(kept)) != _tiling(source):
        message = (
            "warning: the kept classes will detect %s instead of %s, which changes their boxes and may cost "
            "accuracy. To keep them as they are, leave out --tile, --no-tile and --tile-size."
        )
        log.warning(message, tiling, _tiling(source))


def _tiling(model: Model) -> str:
    tile = model.defaults.get("tile")
    if not tile:
        return "in whole images"
    return f"in tiles of {max(model.size) if tile is True else tile} pixels"


def report_forgetting(source: Model, dataset: Dataset) -> None:
    """For a run without `--keep-classes`."""
    remedy = "To add your classes to them, train with --keep-classes all."
    _report_forgotten(source.names, set(_labelled(dataset, source).values()), remedy)


def _labelled(dataset: Dataset, source: Model) -> dict[str, int | None]:
    """The classes that have boxes, each with its place in the starting model."""
    with_boxes = set().union(*(sample.labels.classes for sample in dataset.samples()))
    places = places_in(dataset.names, source.names)
    return {dataset.names[class_id]: places[class_id] for class_id in sorted(with_boxes)}


def _kept_classes(names: Sequence[str], labelled: Mapping[str, int | None], wish: Classes) -> set[int]:
    if wish not in ("all", ["all"]):
        return set(chosen_classes(wish, names) or ())
    every = set(range(len(names)))
    if None in labelled.values():
        return every
    # The data brings no new class, so it is meant to improve old ones.
    if others := every - set(labelled.values()):
        return others
    raise Yolov3Error("the data has all the model's classes and no others, so train without --keep-classes")


def _without_silent_pyramids(model: Model) -> Model:
    """A pyramid whose classes are all dropped or learned again would only cost time."""
    pyramids = split_pyramids(model)
    first, *others = [pyramid for pyramid in pyramids if pyramid.names]
    if 1 + len(others) == len(pyramids):
        return model
    return reduce(add_pyramid, others, with_classes(first, model.names, match_names(model.names, first.names)))


def _defaults_for(kept: Sequence[str], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Without the thresholds of classes that are gone, or whose scores are about to change."""
    if not isinstance(conf := defaults.get("conf"), Mapping):
        return dict(defaults)
    places = dict(zip(conf, match_names(list(conf), kept)))
    thresholds = {name: conf[name] for name in conf if name == OTHER_CLASSES or places[name] is not None}
    others = {name: value for name, value in defaults.items() if name != "conf"}
    return others | {"conf": thresholds} if thresholds else others


def _report_forgotten(names: Sequence[str], remembered: set[int | None], remedy: str) -> None:
    if forgotten := [name for place, name in enumerate(names) if place not in remembered]:
        which = "which have only numbers" if are_numbers(names) else f"namely {_named(forgotten)}"
        message = "The new model will no longer know %d of the starting model's classes, %s. %s"
        log.warning(message, len(forgotten), which, remedy)


def _named(names: Sequence[str] | Mapping[str, object]) -> str:
    shown = ", ".join(list(names)[:MAX_NAMED])
    return shown if len(names) <= MAX_NAMED else f"{shown} and {len(names) - MAX_NAMED:,} more"

"""The options of one call of a detector, resolved for its model."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from yolov3.errors import ModelError, Yolov3Error, check_choice
from yolov3.model.class_names import match_names
from yolov3.model.model import Model
from yolov3.ops.candidates import Thresholds
from yolov3.ops.size import Size
from yolov3.options.confidence import OTHER_CLASSES, Confidence, ConfLike, layered
from yolov3.options.declaration import select
from yolov3.options.detection import DEFAULT_CONF, Classes, DetectOptions

LEAST_DEFAULT_MAX_DET = 300
PIXELS_PER_BOX = 16 * 16  # by default, a larger input may hold a box for each so many of its pixels


class Request(NamedTuple):
    thresholds: Thresholds  # for one pass of the network
    tile: Size | None = None  # the finest tiles' size
    max_det_of_tiles: int | None = None  # for all of an image's tiles together
    heatmap: bool = False
    keep_pixels: bool = False


def make_request(model: Model, given: DetectOptions) -> Request:
    """What is not given comes from the model's own defaults, and then from the declared ones."""
    if not model.graph.heads:
        raise ModelError("this model is a backbone or a classifier: it has no [yolo] heads to detect with")
    options = select(DetectOptions, {**model.defaults, **given})
    thresholds = Thresholds(
        conf=cast(float, class_thresholds(resolved_conf(model, given), model.names)),
        iou=options["iou"] if options["nms"] else 1,
        max_det=options["max_det"] or default_max_det(model.size),
        classes=class_ids(options["classes"], model.names),
    )
    remembered_tile = options["tile"] is True and model.defaults.get("tile")
    tile = _tile_size(options["tile_size"] or remembered_tile or options["tile"], model.size)
    return Request(thresholds, tile, options["max_det"], options["heatmap"], options["keep_pixels"])


def default_max_det(size: Size) -> int:
    return max(size.width * size.height // PIXELS_PER_BOX, LEAST_DEFAULT_MAX_DET)


def resolved_conf(model: Model, given: DetectOptions) -> Confidence:
    """Each class gets the threshold that is given for it, or else the model's own, or else the declared default."""
    return layered(layered(DEFAULT_CONF, model.defaults.get("conf")), given.get("conf"))


def class_thresholds(conf: ConfLike, names: Sequence[str]) -> float | tuple[float, ...]:
    """One number if all classes share it, and otherwise one for each class id."""
    entries = layered(DEFAULT_CONF, conf)
    if not isinstance(entries, dict):
        return entries
    thresholds = [entries.pop(OTHER_CLASSES)] * len(names)
    for name, threshold in entries.items():
        namesakes = [class_id for class_id, known in enumerate(names) if known == name]  # some lists repeat a name
        for class_id in namesakes or [_class_id(name, names)]:
            thresholds[class_id] = threshold
    return tuple(thresholds) if len(set(thresholds)) > 1 else thresholds[0]


def class_ids(classes: Classes, names: Sequence[str]) -> tuple[int, ...] | None:
    """The ids of classes that are given by name or number. Text may list several, with commas between them."""
    if classes is None:
        return None
    if isinstance(classes, str) and classes not in names:
        classes = [item.strip() for item in classes.split(",") if item.strip()]
    wanted = [classes] if isinstance(classes, str | int) else classes
    if not wanted:
        raise Yolov3Error("the list of classes is empty; leave it out to detect them all")
    return tuple(sorted({_class_id(item, names) for item in wanted}))


def _class_id(wanted: str | int, names: Sequence[str]) -> int:
    if isinstance(wanted, str) and (place := match_names([wanted], names)[0]) is not None:
        return place
    text = str(wanted)[:80]
    if not (text.isdecimal() and int(text) < len(names)):
        check_choice("class", text, names)
        return names.index(text)
    return int(text)


def _tile_size(tile: bool | int, input_size: Size) -> Size | None:
    """A number is the longer side of a tile, which keeps the input's proportions."""
    if isinstance(tile, bool):
        return input_size if tile else None
    scale = tile / max(input_size)
    return Size(*(max(round(side * scale), 1) for side in input_size))

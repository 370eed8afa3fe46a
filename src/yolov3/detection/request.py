"""The options of one call of a detector, resolved for its model."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from yolov3.errors import ModelError
from yolov3.model.class_choice import chosen_classes, class_id
from yolov3.model.graph import Graph
from yolov3.model.limits import check_size, parse_size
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
    size: Size | None = None  # of the network's input, if it is not the model's
    bgr: bool = False


def make_request(model: Model, given: DetectOptions) -> Request:
    """What is not given comes from the model's own defaults, and then from the declared ones."""
    if not model.graph.heads:
        raise ModelError("this model is a backbone or a classifier: it has no [yolo] heads to detect with")
    options = select(DetectOptions, {**model.defaults, **given})
    size = model.size if options["imgsz"] is None else _input_size(model.graph, parse_size(options["imgsz"]))
    conf = class_thresholds(resolved_conf(model, given), model.names)
    thresholds = Thresholds(
        conf=min(conf) if isinstance(conf, tuple) else conf,
        class_conf=conf if isinstance(conf, tuple) else None,
        iou=options["iou"] if options["nms"] else 1,
        max_det=options["max_det"] or default_max_det(size),
        classes=class_ids(options["classes"], model.names),
        agnostic=options["agnostic"],
        diou_beta=model.graph.diou_beta,
    )
    remembered_tile = options["tile"] is True and model.defaults.get("tile")
    return Request(
        thresholds,
        tile=_tile_size(options["tile_size"] or remembered_tile or options["tile"], size),
        max_det_of_tiles=options["max_det"],
        heatmap=options["heatmap"],
        keep_pixels=options["keep_pixels"],
        size=None if size == model.size else size,
        bgr=options["bgr"],
    )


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
        namesakes = [index for index, known in enumerate(names) if known == name]  # some lists repeat a name
        for index in namesakes or [class_id(name, names)]:
            thresholds[index] = threshold
    return tuple(thresholds) if len(set(thresholds)) > 1 else thresholds[0]


def default_max_det(size: Size) -> int:
    return max(size.width * size.height // PIXELS_PER_BOX, LEAST_DEFAULT_MAX_DET)


def class_ids(classes: Classes, names: Sequence[str]) -> tuple[int, ...] | None:
    """In ascending order, or None for all."""
    chosen = chosen_classes(classes, names)
    return None if chosen is None else tuple(sorted(chosen))


@lru_cache(maxsize=64)
def _input_size(graph: Graph, size: Size) -> Size:
    check_size(graph, size)
    return size


def _tile_size(tile: bool | int, input_size: Size) -> Size | None:
    """A number is the longer side of a tile, which keeps the input's proportions."""
    if isinstance(tile, bool):
        return input_size if tile else None
    scale = tile / max(input_size)
    return Size(*(max(round(side * scale), 1) for side in input_size))

"""The model that training starts from: new, on a pretrained backbone, or another detector with new heads."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolov3 import bundled
from yolov3.data.dataset import Dataset
from yolov3.data.sizes import input_sizes
from yolov3.errors import ModelError, Yolov3Error
from yolov3.formats import load_model
from yolov3.model.architectures import ARCHITECTURES, Builder
from yolov3.model.graph import Graph
from yolov3.model.layers import AvgPool, Shortcut
from yolov3.model.limits import check_graph, parse_size
from yolov3.model.model import ConvWeights, Model, weight_shapes
from yolov3.ops.anchors import anchor_fit, fit_anchors
from yolov3.ops.decoding import objectness_channel
from yolov3.ops.size import Size
from yolov3.options.training import Settings
from yolov3.training.backbones import backbone_layers, shared_layers
from yolov3.training.calibration import uncalibrated
from yolov3.training.heads import check_trainable, copy_rows, first_class_row, with_class_count
from yolov3.training.keeping import places_in, plan_keeping, report_changed_input, report_forgetting
from yolov3.training.pyramids import split_pyramids
from yolov3.training.sampler import Stream
from yolov3.training.training_images import training_views

log = logging.getLogger(__name__)

OBJECT_PRIOR = 0.01
# The gain in mean IoU that new anchors must bring. A trained head must relearn its box sizes for them.
MIN_GAIN = 0.01
MIN_GAIN_WHEN_TRAINED = 0.08


class Start(NamedTuple):
    model: Model
    pretrained_layers: int  # the first so many
    kept: Model | None = None  # with `keep_classes`, the old network, which `model`'s pyramid is added to


def starting_detector(dataset: Dataset, settings: Settings) -> Start:
    if not (settings.get("model") or settings.get("cfg") or settings["scratch"]):
        settings = settings | {"model": bundled.MODEL_NAME}
        log.info("Starting from the built-in %s.", bundled.MODEL_NAME)
    source, is_trained = _source(settings, "yolov3-tiny")  # which learns quickest from scratch
    is_detector = is_trained and bool(source.graph.heads)
    check_trainable(source.graph)
    size = parse_size(settings.get("imgsz") or (source.size if source.graph.heads else 416))
    defaults = _tile_default(source, settings)

    names = dataset.names
    kept = None
    if "keep_classes" in settings:
        if not is_detector:
            raise Yolov3Error("--keep-classes needs a trained detector as --model, whose classes it keeps")
        kept, names = plan_keeping(source, dataset, settings["keep_classes"])
        own_defaults = {name: value for name, value in kept.defaults.items() if name != "tile"}
        kept = replace(kept, size=size, defaults=own_defaults | defaults)
        report_changed_input(source, kept)
    elif is_detector:
        report_forgetting(source, dataset)

    model, pretrained_layers, _ = with_new_heads(source, names, settings, is_trained)
    model = replace(model, size=size, defaults=defaults, resize=kept.resize if kept else "rect")
    check_graph(model.graph, size)
    if settings["refit_anchors"]:
        sizes = input_sizes(training_views(dataset, model, settings["seed"]), model.resizer)
        min_gain = MIN_GAIN_WHEN_TRAINED if is_detector else MIN_GAIN
        model = replace(model, graph=_with_better_anchors(model.graph, sizes, settings["seed"], min_gain))
    return Start(model, pretrained_layers, kept)


def with_new_heads(source: Model, names: Sequence[str], settings: Settings, is_trained: bool) -> Start:
    """A detector for `names`. Its heads keep what the source's know of boxes, objectness and those classes."""
    if source.graph.heads:
        source = uncalibrated(_closest_pyramid(source, names)) if is_trained else source
        graph = source.graph
        shared = len(graph.layers)
    else:
        graph = _detector_around(source, settings)
        shared = shared_layers(source.graph, graph)
    check_trainable(graph)
    graph = with_class_count(graph, len(names))
    size = source.size if source.graph.heads else Size(416, 416)
    check_graph(graph, size)
    weights = _new_weights(graph, settings)
    pretrained_layers = shared if is_trained else 0
    for index in (index for index in source.weights if index < pretrained_layers):
        if head := graph.heads.get(index + 1):
            copy_rows(source.weights[index], weights[index], head, places_in(names, source.names))
        else:
            weights[index] = source.weights[index]
    return Start(Model(graph, weights, tuple(names), size, "rect"), pretrained_layers)


def starting_classifier(names: tuple[str, ...], settings: Settings) -> Start:
    if settings.get("model") in ARCHITECTURES:  # pretraining is for making weights, so a name means only the layers
        settings = settings | {"scratch": True}
    source, is_trained = _source(settings, "darknet53")
    net = Builder()
    net.layers += source.graph.layers[: backbone_layers(source.graph)]
    pretrained_layers = len(net.layers) if is_trained else 0
    net.add(AvgPool())
    net.linear(len(names))
    graph = net.graph()
    size = parse_size(settings.get("imgsz") or 256)
    check_graph(graph, size)
    weights = _new_weights(graph, settings)
    weights |= {index: source.weights[index] for index in weights if index < pretrained_layers}
    return Start(Model(graph, weights, names, size, "stretch"), pretrained_layers)


def _source(settings: Settings, default: str) -> tuple[Model, bool]:
    """The model that `settings` name, and whether its weights are to be used."""
    name = str(settings.get("model") or settings.get("cfg") or default)
    suffix = Path(name).suffix.lower()
    has_weights = "model" in settings and suffix != ".cfg" and name != "darknet53"
    is_trained = has_weights and not settings["scratch"]
    if not is_trained and not settings["scratch"]:
        log.info("Training %s from scratch. Trained weights as --model would learn from fewer images.", name)
    # Our own files describe themselves, so a cfg beside one can only name the detector to build round a backbone.
    is_own_backbone = suffix == ".safetensors" and not load_model(name).graph.heads
    cfg = None if is_own_backbone else settings.get("cfg")
    return load_model(name, cfg, settings.get("names"), allow_untrained=not is_trained), is_trained


def _tile_default(source: Model, settings: Settings) -> dict[str, Any]:
    """What the trained model will remember. Like its size, that is the starting model's unless it is given."""
    tile = settings.get("tile_size") or settings.get("tile", source.defaults.get("tile"))
    if tile is True:
        tile = source.defaults.get("tile") or True
    return {"tile": tile} if tile else {}


def _closest_pyramid(source: Model, names: Sequence[str]) -> Model:
    """Of a model that has grown, the pyramid that knows the most of `names`. Only one can be trained."""

    def known(pyramid: Model) -> int:
        return sum(place is not None for place in places_in(names, pyramid.names))

    return max(split_pyramids(source), key=known)


def _detector_around(backbone: Model, settings: Settings) -> Graph:
    known = [load_model(settings.get("cfg"), allow_untrained=True).graph] if settings.get("cfg") else []
    known += [build() for build in ARCHITECTURES.values()]
    graph = max((graph for graph in known if graph.heads), key=lambda graph: shared_layers(backbone.graph, graph))
    if shared_layers(backbone.graph, graph) < backbone_layers(backbone.graph):
        raise ModelError(
            f"{settings.get('model', 'this')} is not the backbone of a known detector; give that one's cfg with --cfg"
        )
    return graph


def _with_better_anchors(graph: Graph, sizes: np.ndarray, seed: int, min_gain: float) -> Graph:
    if not len(sizes):
        return graph
    used = sorted({number for head in graph.heads.values() for number in head.mask})
    current = [graph.anchors[number] for number in used]
    fitted = fit_anchors(sizes, len(used), seed)
    before = anchor_fit(sizes, current).mean_iou
    after = anchor_fit(sizes, fitted).mean_iou
    if after < before + min_gain:
        return graph
    log.info("Anchors were refitted: their mean IoU with the boxes rises from %.2f to %.2f.", before, after)
    new = dict(zip(used, fitted))
    return graph.with_anchors(tuple(new.get(number, anchor) for number, anchor in enumerate(graph.anchors)))


def _new_weights(graph: Graph, settings: Settings) -> dict[int, ConvWeights]:
    rng = np.random.default_rng([settings["seed"], Stream.WEIGHTS])
    weights = {index: ConvWeights(np.ones(shape, np.float32)) for index, shape in graph.weighted_sums.items()}
    for index, conv, channels in graph.convolutions():
        shapes = weight_shapes(conv, channels)
        arrays = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        if conv.batch_norm:
            arrays["gamma"] += 1
            arrays["variance"] += 1
        fan_in = math.prod(shapes["kernel"][1:])
        arrays["kernel"] = rng.standard_normal(shapes["kernel"], np.float32) * math.sqrt(2 / fan_in)
        if settings["prior_init"] and (head := graph.heads.get(index + 1)):
            arrays["kernel"] *= 0.05
            biases = arrays["bias"].reshape(len(head.mask), -1)
            biases[:, objectness_channel(head.kind)] = math.log(OBJECT_PRIOR)
            if head.kind != "region":  # a softmax begins at even odds by itself
                biases[:, first_class_row(head) :] = -math.log(max(head.classes - 1, 0.01))
        elif settings["prior_init"] and conv.batch_norm:
            arrays["kernel"] *= 0.4  # batch norm undoes the scale, and smaller weights turn faster
            if any(isinstance(layer, Shortcut) for layer in graph.layers[index + 1 : index + 2]):
                arrays["gamma"] *= 0.1
        weights[index] = ConvWeights(**arrays)
    return weights

"""Open any model file that we know, and save one."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike as OsPathLike
from pathlib import Path

from yolov3 import bundled
from yolov3.errors import ModelError
from yolov3.formats.cfg import Config, read_cfg
from yolov3.formats.darknet import partial_layers, read_darknet, write_darknet
from yolov3.formats.official import RELEASES, official_model
from yolov3.formats.pytorch import read_pth
from yolov3.formats.safetensors import read_safetensors, write_safetensors
from yolov3.formats.stored import refuse_impostor
from yolov3.model.architectures import ARCHITECTURES
from yolov3.model.limits import check_graph, check_size, parse_size
from yolov3.model.model import Model, numbered_names, seeded_weights
from yolov3.ops.size import Size
from yolov3.options.declaration import checked
from yolov3.options.detection import Anchors, Cfg, Imgsz, Names
from yolov3.utils.files import PathLike, read_names, read_text

log = logging.getLogger(__name__)
SELF_DESCRIBING = (".safetensors", ".onnx")
ModelLike = Model | PathLike


@checked
def load_model(
    model: ModelLike | None = None,
    cfg: Cfg = None,
    names: Names = None,
    anchors: Anchors = None,
    *,
    imgsz: Imgsz = None,
    allow_untrained: bool = False,
) -> Model:
    """Open a .weights, .conv.N, .pth, .safetensors or .onnx file, or a known name: by default, yolov3-mobile.

    `names` is a file with a name on each line, or the names themselves. `anchors` is a file of comma-separated
    widths and heights. With `allow_untrained`, a cfg alone or an architecture's name gives seeded random weights.
    """
    if model is None:
        model = _default_model(needs_weights=bool(cfg or anchors))
    if not isinstance(model, Model | str | OsPathLike):
        raise ModelError(f"a model is a path, a known name or a Model, not {repr(model)[:80]}")
    if not isinstance(model, Model):
        path = Path(model).expanduser()
        model = _open(path, Path(cfg).expanduser() if cfg else None, allow_untrained)
        if names is None and path.is_file() and path.suffix.lower() not in SELF_DESCRIBING and model.graph.heads:
            names = _beside(path, ".names")
    if names is not None:
        model = _renamed(model, _names(names, model.graph.classes))
    if anchors is not None:
        model = _with_anchors(model, Path(anchors))
    if imgsz is not None:
        model = replace(model, size=parse_size(imgsz))
        check_size(model.graph, model.size)
    return model


@checked
def save_model(model: Model, path: PathLike) -> None:
    """Write a .safetensors file, or under any other name a Darknet .weights file with its .cfg and .names."""
    if Path(path).suffix.lower() == ".onnx":
        raise ModelError("ONNX is written by yolov3.export")
    (write_safetensors if Path(path).suffix.lower() == ".safetensors" else write_darknet)(model, Path(path))


def _default_model(needs_weights: bool) -> Model:
    if needs_weights:
        raise ModelError("a cfg or anchors belong to weights; give those with --model")
    model = read_safetensors(bundled.MODEL_FILE)
    log.info(
        "Using %s, which knows %s. For COCO's 80 classes, add --model yolov3 (a download of %d MB).",
        *(bundled.MODEL_NAME, ", ".join(model.names), RELEASES["yolov3"].size // 10**6),
    )
    return model


def _open(path: Path, cfg: Path | None, allow_untrained: bool) -> Model:
    suffix = path.suffix.lower()
    if str(path) == bundled.MODEL_NAME or (str(path) in RELEASES and not allow_untrained):
        if cfg:
            raise ModelError(f"the name {path} brings its own network, so it takes no cfg; give a weights file instead")
        return official_model(str(path)) if str(path) in RELEASES else read_safetensors(bundled.MODEL_FILE)
    if suffix == ".cfg" or str(path) in ARCHITECTURES:
        if not allow_untrained:
            raise ModelError(f"{path} is a network without weights; give a .weights, .pth or .safetensors file")
        graph, size, resize, _ = read_cfg(path) if suffix == ".cfg" else _built(str(path))
        return Model(graph, seeded_weights(graph), numbered_names(graph.classes), size, resize)
    if not path.is_file():
        raise ModelError(f"no model file at {path}; the known names are {', '.join([bundled.MODEL_NAME, *RELEASES])}")
    if suffix in (*SELF_DESCRIBING, ".pth", ".pt"):
        try:
            refuse_impostor(path)
        except ModelError as error:
            raise ModelError(f"{path} ({path.stat().st_size:,} bytes) is not a model: {error}") from None
    if suffix in SELF_DESCRIBING and cfg:
        raise ModelError(f"{path} describes its own network, so it takes no cfg")
    if suffix == ".safetensors":
        return read_safetensors(path)
    if suffix == ".onnx":
        from yolov3.formats.onnx import read_onnx  # slow to import

        return read_onnx(path)
    cfg = cfg or _beside(path, ".cfg")
    if suffix in (".pth", ".pt"):
        return read_pth(path, read_cfg(cfg) if cfg else None)
    if cfg:
        return read_darknet(path, read_cfg(cfg))
    if partial_layers(path) and _family(path) in ARCHITECTURES:
        return read_darknet(path, _built(_family(path)))
    raise ModelError(f"Darknet weights need their cfg: give --cfg, or put it at {path.with_suffix('.cfg')}")


def _built(name: str) -> Config:
    graph = ARCHITECTURES[name]()
    return Config(graph, Size(416, 416) if graph.heads else Size(256, 256), "rect")


def _family(path: Path) -> str:
    """The cfg's stem, in the names that Darknet gives to weights: NAME_final, NAME_4000, NAME.conv.74."""
    return re.sub(r"\.conv(\.\d+)?$|_(final|best|last|ema|\d+)$", "", path.stem)


def _beside(path: Path, suffix: str) -> Path | None:
    candidates = (path.with_suffix(suffix), path.with_name(_family(path) + suffix))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def _names(source: PathLike | Sequence[str], classes: int) -> tuple[str, ...]:
    if isinstance(source, str | OsPathLike):
        origin = str(source)
        names = tuple(read_names(Path(source).expanduser()))
    else:
        origin = "the list"
        names = tuple(map(str, source))
    if len(names) != classes:
        raise ModelError(f"{origin} has {len(names)} names, but the model has {classes} classes")
    return names


def _renamed(model: Model, names: tuple[str, ...]) -> Model:
    """Its thresholds for single classes are stored by name, and follow their classes."""
    defaults = dict(model.defaults)
    if isinstance(conf := defaults.get("conf"), Mapping):
        new_name = dict(zip(model.names, names))
        defaults["conf"] = {new_name.get(name, name): value for name, value in conf.items()}
    return replace(model, names=names, defaults=defaults)


def _with_anchors(model: Model, path: Path) -> Model:
    needed = 2 * len(model.graph.anchors)
    items = read_text(path).replace(",", " ").split()
    if len(items) != needed or not all(re.fullmatch(r"\d+\.?\d*", item) for item in items):
        raise ModelError(f"{path} must hold {needed} numbers: each anchor's width and height, smallest first")
    anchors = tuple(zip(map(float, items[::2]), map(float, items[1::2])))
    graph = model.graph.with_anchors(anchors)
    check_graph(graph, model.size)
    return replace(model, graph=graph)

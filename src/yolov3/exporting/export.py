"""`export`: write the files aside, run them, and only then move them into place."""

import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from yolov3 import bundled
from yolov3.detection.request import class_thresholds
from yolov3.errors import ModelError, Yolov3Error
from yolov3.exporting.checking import check_onnx, check_reopened
from yolov3.exporting.portable import with_portable_activations
from yolov3.formats import ModelLike, load_model
from yolov3.formats.darknet import write_darknet
from yolov3.formats.metadata import STORED_DEFAULTS
from yolov3.formats.onnx import write_onnx
from yolov3.formats.onnx_boxes import Suppression
from yolov3.formats.safetensors import write_safetensors
from yolov3.model.model import Model
from yolov3.ops.resizing import GREY
from yolov3.options.choices import ExportFormat
from yolov3.options.confidence import as_text
from yolov3.options.declaration import checked, select
from yolov3.options.detection import DEFAULT_CONF
from yolov3.options.export import ExportOptions, Format, Out
from yolov3.utils.files import PathLike

log = logging.getLogger(__name__)
SUFFIXES: dict[ExportFormat, tuple[str, ...]] = {
    "onnx": (".onnx",),
    "darknet": (".weights", ".cfg", ".names"),
    "safetensors": (".safetensors",),
}


@checked
def export(
    model: ModelLike | None = None,
    format: Format = None,
    out: Out = None,
    *,
    progress: bool | None = None,
    **options: Unpack[ExportOptions],
) -> Path:
    """Write `model` to the file or folder `out`, and return the file's path. `format` defaults to `out`'s, or ONNX.

    `decode` and `nms` put those steps inside an ONNX file, and `fixed_size` makes it take one image of `imgsz`.
    `conf` and `iou` become the defaults of the file. For each class's advised threshold, `conf` may be what `evaluate`
    or `train` returned, the folder of either, or a dataset to evaluate on, for which `progress` shows a bar.
    `half` halves a safetensors file. `force` replaces files.
    """
    stem = "model" if isinstance(model, Model) else Path(model or bundled.MODEL_NAME).stem
    format, path = _destination(format, out, stem)
    _refuse_unsuitable(format, options)
    _refuse_replacing([path.with_suffix(suffix) for suffix in SUFFIXES[format]], model, options.get("force", False))

    loaded = load_model(
        model, options.get("cfg"), options.get("names"), options.get("anchors"), imgsz=options.get("imgsz")
    )
    settings = select(ExportOptions, options)
    if (settings["decode"] or settings["nms"]) and not loaded.graph.heads:
        raise ModelError("this model is a backbone or a classifier, so it has no boxes to decode")
    if "iou" in options:
        loaded = _with_defaults(loaded, iou=options["iou"])
    if "conf" in options:
        from yolov3.exporting.thresholds import conf_to_store  # it imports all that evaluating needs

        loaded = _with_defaults(loaded, conf=conf_to_store(options["conf"], loaded, model, progress))
    if settings["nms"]:  # it fixes both thresholds, whether or not they were given
        loaded = replace(loaded, defaults={"conf": DEFAULT_CONF, "iou": settings["iou"], **loaded.defaults})

    with _draft_folder(path.parent) as folder:
        difference = _write_and_check(loaded, format, folder / path.name, settings)
        written = [file.replace(path.with_name(file.name)) for file in sorted(folder.iterdir())]
    log.info("Wrote %s. Run again, the export is within %.1g of the model.", ", ".join(map(str, written)), difference)
    _tell_of_limits(loaded, format, settings)
    return path


def _with_defaults(model: Model, **defaults: object) -> Model:
    return replace(model, defaults={**model.defaults, **defaults})


def _tell_of_limits(model: Model, format: ExportFormat, settings: ExportOptions) -> None:
    """Say what the file stores, and what of the model's way of detecting it cannot hold."""
    defaults = model.defaults
    if format == "darknet" and defaults:
        log.warning("Darknet files cannot hold the model's own %s; give that when you detect.", ", ".join(defaults))
    elif format == "onnx" and not settings["nms"] and (given := _threshold_flags(model)):
        log.info("Only yolov3 applies its %s. In another runtime, your program must do that.", given)
    elif "conf" in defaults:
        log.info("Its default is --conf %s", as_text(defaults["conf"]))
    if format == "darknet" and (model.resize_filter, model.padding) != ("bilinear", GREY):
        message = (
            "Darknet files cannot hold the model's resize filter (%s) and padding (%d), so boxes will shift a little."
        )
        log.warning(message, model.resize_filter, model.padding)
    if settings["fixed_size"]:
        log.info("It takes one image of %d × %d pixels, as [1, 3, height, width].", *model.size)
    if settings["nms"] and settings["fixed_size"]:
        log.info("OpenCV 4 has no NMS operator. For it, export with --decode, and call cv2.dnn.NMSBoxesBatched.")
    if settings["nms"] and (model.graph.diou_beta or defaults.get("agnostic")):
        log.warning("ONNX's NMS goes by plain IoU within each class. This model's does not, so a few boxes may differ.")
    if format == "onnx" and defaults.get("tile"):
        log.warning("This model detects in tiles. Another program that runs the file must cut the tiles itself.")


def _threshold_flags(model: Model) -> str:
    return " ".join(f"--{name} {as_text(model.defaults[name])}" for name in ("conf", "iou") if name in model.defaults)


def _write_and_check(model: Model, format: ExportFormat, path: Path, settings: ExportOptions) -> float:
    """Returns the relative difference between the outputs of the file and those of the model."""
    if format == "onnx":
        suppression = None
        if settings["nms"]:
            conf = class_thresholds(model.defaults["conf"], model.names)
            suppression = Suppression(conf, model.defaults["iou"], settings["max_det"])
        write_onnx(model, path, settings["decode"], suppression, settings["fixed_size"])
        return check_onnx(path, model, settings["decode"], suppression, settings["fixed_size"])
    if format == "darknet":
        write_darknet(with_portable_activations(model), path)
        return check_reopened(path, model)
    write_safetensors(model, path, settings["half"])
    return check_reopened(path, model, settings["half"])


@contextmanager
def _draft_folder(parent: Path) -> Iterator[Path]:
    """Not a TemporaryDirectory: on Windows, files would inherit its owner-only rights, and keep them when moved."""
    folder = parent / f".{uuid.uuid4().hex}.part"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _destination(format: ExportFormat | None, out: PathLike | None, stem: str) -> tuple[ExportFormat, Path]:
    path = Path(out or ".").expanduser()
    if path.is_dir() or os.fspath(out or "").endswith(("/", os.sep)):
        path /= stem
    implied = next((name for name, suffixes in SUFFIXES.items() if path.suffix.lower() in suffixes), None)
    format = format or implied or "onnx"
    if implied not in (None, format):
        raise Yolov3Error(f"{path.name} is a name for {implied}, not for {format}")
    name = path.stem if implied else path.name
    return format, path.with_name(name + SUFFIXES[format][0])


def _refuse_unsuitable(format: ExportFormat, options: ExportOptions) -> None:
    if (options.get("decode") or options.get("nms")) and format != "onnx":
        raise Yolov3Error("only ONNX can hold decoding and NMS")
    if options.get("fixed_size") and format != "onnx":
        raise Yolov3Error("--fixed-size is for ONNX")
    if options.get("half") and format != "safetensors":
        raise Yolov3Error("--half is for safetensors")
    if format == "darknet" and any(name in options for name in STORED_DEFAULTS):
        raise Yolov3Error("Darknet files cannot hold --conf or --iou; give those when you detect")


def _refuse_replacing(targets: list[Path], model: ModelLike | None, force: bool) -> None:
    source = Path(model).expanduser() if isinstance(model, str | os.PathLike) else None
    for target in filter(Path.exists, targets):
        if source and source.exists() and target.samefile(source):
            raise Yolov3Error(f"{target} is the model itself; give another --out")
        if not force:
            raise Yolov3Error(f"{target} is there already; give another --out, or replace it with --force")

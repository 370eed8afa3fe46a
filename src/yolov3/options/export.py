"""The options of exporting a model."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeGuard

from yolov3.errors import Yolov3Error
from yolov3.options.choices import ExportFormat
from yolov3.options.confidence import parse_conf
from yolov3.options.declaration import Option
from yolov3.options.detection import Anchors, Count, Imgsz, Iou, ModelFiles
from yolov3.utils.files import PathLike


def is_evaluation(value: object) -> TypeGuard[Mapping[str, Any]]:
    """Whether this is what `evaluate` or `train` returns, or the content of a scores.json."""
    return isinstance(value, Mapping) and isinstance(value.get("per_class"), Mapping)


def _parse_conf_or_source(value: object) -> object:
    """An evaluation, or the path of one or of a dataset, is left as it is. Text that remains is therefore a path."""
    if isinstance(value, list) and len(value) == 1:  # the flag, given once
        [value] = value
    if is_evaluation(value):
        return value
    if not isinstance(value, str):
        return parse_conf(value)
    with suppress(ValueError):
        return parse_conf(float(value))
    if os.path.exists(os.path.expanduser(value)):  # noqa: PTH110, PTH111 (Path's methods raise for very long text)
        return value
    if "=" not in value:
        raise Yolov3Error(
            f"conf must be a number from 0 to 1, NAME=NUMBER,... or a path that exists, not {value[:200]!r}"
        )
    return parse_conf(value)


ConfToStore = Annotated[
    Any,
    Option(
        "The default thresholds to store: 0.3, or person=0.4,car=0.2. For each class's advised one, give the folder "
        "of an evaluation or a training run, or a dataset to evaluate on.",
        metavar="0.3|NAME=0.4,...|PATH",
        parse=_parse_conf_or_source,
        is_repeatable=True,
    ),
]
Format = Annotated[ExportFormat | None, Option("Default: by the suffix of --out, or else onnx.")]
Out = Annotated[PathLike | None, Option("A file or a folder. Default: this folder.", metavar="PATH")]


class ExportOptions(ModelFiles, total=False):
    anchors: Anchors
    imgsz: Imgsz
    decode: Annotated[bool, Option("ONNX: give boxes and scores instead of raw heads.", False)]
    nms: Annotated[bool, Option("ONNX: give final detections, by --conf, --iou and --max-det.", False)]
    fixed_size: Annotated[
        bool, Option("ONNX: take one image of --imgsz, as OpenCV 4, TensorRT and most edge converters need.", False)
    ]
    conf: ConfToStore
    iou: Iou
    max_det: Annotated[Count, Option("With --nms: the most boxes of one class in one image.", 300, metavar="N")]
    half: Annotated[bool, Option("safetensors: store 16-bit kernels, at half the size.", False)]
    force: Annotated[bool, Option("Replace files that are there already.", False)]

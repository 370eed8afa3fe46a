"""The options of loading a model and of detecting with it."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from yolov3.options.choices import BackendName, Precision, Resize
from yolov3.options.confidence import ConfLike, parse_conf
from yolov3.options.declaration import Option, at_least, between
from yolov3.utils.files import PathLike

Fraction = Annotated[float, between(0, 1)]
Count = Annotated[int, at_least(1)]
TileSide = Annotated[int, between(32, 10**6)]

Cfg = Annotated[PathLike | None, Option("The Darknet cfg. Default: the one beside the weights.", metavar="FILE")]
Names = Annotated[PathLike | Sequence[str] | None, Option("A file with one class name on each line.", metavar="FILE")]
Anchors = Annotated[
    PathLike | None, Option("A file of anchor widths and heights, for a .pth trained with its own.", metavar="FILE")
]
Imgsz = Annotated[
    int | str | tuple[int, int] | None, Option("The network's input size. Default: the model's.", metavar="416|WxH")
]
DEFAULT_CONF = 0.25
Conf = Annotated[
    ConfLike,
    Option(
        "The lowest confidence of a box that is kept: for all classes, for each, or both. A model may bring its own.",
        DEFAULT_CONF,
        "0.3|NAME=0.4,...",
        parse=parse_conf,
        is_repeatable=True,
    ),
]
Iou = Annotated[Fraction, Option("The IoU above which NMS drops the weaker of two boxes of one class.", 0.45)]
Agnostic = Annotated[bool, Option("Keep one box and one label for each object.", False, has_off_flag=True)]
Tile = Annotated[
    bool | TileSide, Option("Also look at overlapping tiles, for small objects.", False, has_off_flag=True)
]
Classes = Annotated[
    str | int | Sequence[str | int] | None, Option("Only these classes, by name or number.", metavar="NAME,...")
]
Reconnect = Annotated[
    Annotated[float, at_least(0)], Option("How long to keep trying a live source that is lost.", 60, "SECONDS")
]


class InputOptions(TypedDict, total=False):
    anchors: Anchors
    imgsz: Imgsz
    resize: Annotated[Resize | None, Option("How an image is fitted to the input. Default: the model's rule.")]


class BackendOptions(TypedDict, total=False):
    backend: Annotated[BackendName, Option("What runs the network.", "auto")]
    precision: Annotated[Precision, Option("auto is int16 on the native engine, and fp16 on a GPU.", "auto")]
    device: Annotated[
        str | int | None, Option("cpu, cuda, a GPU's number or mps. Default: a CUDA GPU for long jobs.", metavar="D")
    ]
    threads: Annotated[
        Annotated[int, between(1, 1024)] | None,
        Option("Default: one for each core that this process may use.", metavar="N"),
    ]


class DetectorOptions(InputOptions, BackendOptions):
    """The keywords of `Detector`, after its model, cfg and names."""


class ModelFiles(TypedDict, total=False):
    cfg: Cfg
    names: Names


class LoadOptions(ModelFiles, DetectorOptions):
    """Everything but the model that a `Detector` is made from."""


class BoxOptions(TypedDict, total=False):
    iou: Iou
    classes: Classes
    max_det: Annotated[
        Count | None, Option("The most boxes in one image. Default: 300 or more, by the input's size.", metavar="N")
    ]
    tile: Tile
    tile_size: Annotated[
        TileSide | None, Option("The size of the finest tiles. Default: the network's input.", metavar="PIXELS")
    ]


class DetectOptions(BoxOptions, total=False):
    """The keywords of calling a `Detector`."""

    imgsz: Imgsz
    conf: Conf
    agnostic: Agnostic
    nms: Annotated[bool, Option("Suppress overlapping boxes.", True)]
    heatmap: Annotated[bool, Option("Lay the objectness over the image.", False)]
    bgr: Annotated[bool, Option("Arrays and tensors are BGR, as OpenCV's frames are.", False, has_flag=False)]
    keep_pixels: Annotated[
        bool, Option("Keep the image with its result, so that drawing does not decode it again.", False, has_flag=False)
    ]


class PredictOptions(LoadOptions, DetectOptions):
    """The options of a command that loads a model and detects with it."""

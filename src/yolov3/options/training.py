"""The options of `train` and `pretrain`. Their defaults are the modern recipe.

An option without a default is chosen to suit the model, the data and the machine. Shares are of the whole run, so that
one schedule suits three minutes and three days.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

from yolov3.options.choices import Recipe
from yolov3.options.data import DatasetOptions
from yolov3.options.declaration import Option, between
from yolov3.options.detection import Cfg, Count, Fraction, Imgsz, TileSide
from yolov3.utils.files import PathLike

Rate = Annotated[float, between(0, 10)]
Weight = Annotated[float, between(0, 10**6)]
Gain = Annotated[float, between(1, 10)]
Zoom = Annotated[float, between(0.05, 8)]

DATA_HELP = "The dataset, or several to join by class name; for pretrain, a folder with a folder for each class."
MODEL_HELP = "What to start from: a detector, a backbone, a cfg, or a name. Default: yolov3-mobile."
Data = Annotated[PathLike | Sequence[str] | None, Option(DATA_HELP)]
StartingModel = Annotated[PathLike | None, Option(MODEL_HELP)]
Config = Annotated[PathLike | None, Option("A YAML file of settings, such as a run's settings.yaml.", metavar="FILE")]
Out = Annotated[PathLike | None, Option("Where to write. Default: a new folder under runs/.", metavar="DIR")]
Resume = Annotated[PathLike | None, Option("Continue the run in this folder.", metavar="DIR")]


def setting(help: str, default: object = None) -> Option:
    """An option that the command line takes as `--set KEY=VALUE`."""
    return Option(help, default, has_flag=False)


class StartOptions(TypedDict, total=False):
    cfg: Cfg
    names: Annotated[
        PathLike | Sequence[str] | None,
        Option("The starting model's class names, to keep what it knows of yours.", metavar="FILE"),
    ]
    scratch: Annotated[bool, Option("Use the model's layers, but not its weights.", False)]
    recipe: Annotated[Recipe, Option("The defaults of the other settings.", "modern")]
    imgsz: Imgsz
    keep_classes: Annotated[
        str | int | Sequence[str | int] | None,
        Option(
            "Add the data's classes to these of the starting model, which stay as they are.", metavar="all|NAME,..."
        ),
    ]
    tile: Annotated[
        bool | TileSide,
        Option("Learn from tiles at full resolution, for small objects. Default: as the model.", has_off_flag=True),
    ]
    tile_size: Annotated[TileSide, Option("The size of those tiles. Default: the network's input.", metavar="PIXELS")]
    seed: Annotated[int, between(0, 2**32), Option("The seed of every random choice.", 0)]
    refit_anchors: Annotated[bool, setting("Fit the anchors to the boxes, if that makes them better.", True)]
    prior_init: Annotated[
        bool, setting("Start heads at the odds of an object, and residual blocks near the identity.", True)
    ]


class LengthOptions(TypedDict, total=False):
    epochs: Annotated[Count, Option("Default: 30 to 300, by the number of images.")]
    minutes: Annotated[float, between(0.001, 10**6), Option("Fit the whole run into this time instead.")]
    patience: Annotated[
        int, between(0, 10**6), Option("Stop after this many epochs without a better model; 0 never does.", 0)
    ]
    batch: Annotated[int, between(1, 10**5), Option("Default: chosen for the device and the dataset.")]
    calibrate: Annotated[bool, setting("End by fitting the best model's scores to its precision.", True)]
    accumulate: Annotated[int, between(1, 10**4), setting("The batches in each step of the optimiser.", 1)]


class MachineOptions(TypedDict, total=False):
    """These may change when a run is resumed."""

    device: Annotated[
        str | int,
        Option("cpu, cuda, 0, mps, or several GPUs as 0,1. Default: a CUDA GPU if there is one.", metavar="D"),
    ]
    threads: Annotated[
        int, between(1, 1024), Option("The most CPU threads. Default: one for each usable core.", metavar="N")
    ]
    workers: Annotated[int, between(0, 256), setting("The processes that decode images, for each device.")]
    precision: Annotated[Literal["auto", "fp32", "bf16", "fp16"], setting("The network's arithmetic.", "auto")]
    acceleration: Annotated[
        Literal["auto", "none", "graphs", "compile"], setting("How the step runs; none is plain PyTorch.", "auto")
    ]


class OptimizerOptions(TypedDict, total=False):
    optimizer: Annotated[Literal["muon", "adamw", "sgd"], setting("The optimiser.", "muon")]
    lr: Annotated[Rate, Option("The highest learning rate.")]
    momentum: Annotated[float, between(0, 0.9999), setting("The optimiser's momentum.", 0.9)]
    weight_decay: Annotated[Rate, setting("The decay of convolution kernels.")]
    schedule: Annotated[Literal["cosine", "step"], setting("How the learning rate falls.", "cosine")]
    warmup: Annotated[Fraction, setting("The share of the run in which the learning rate rises.", 0.05)]
    warmup_power: Annotated[float, between(1, 8), setting("The power of that rise.", 1.0)]
    freeze: Annotated[Fraction, Option("The share of the run, 0 to 1, with the backbone frozen.")]
    backbone_lr: Annotated[Rate, setting("The backbone's learning rate, as a share of lr.", 1.0)]
    fixed_stride: Annotated[int, between(0, 1024), setting("Pretrained layers up to this stride never learn.")]
    clip: Annotated[float, between(0, 10**9), setting("The gradient's largest norm; 0 for no limit.", 10.0)]
    ema: Annotated[bool, setting("Validate and save a moving average of the weights.", True)]
    sync_norm: Annotated[bool, setting("Take batch norm's statistics from the images of all devices.", False)]


class LossOptions(TypedDict, total=False):
    positives: Annotated[int, between(1, 27), setting("The predictions that learn each box.", 4)]
    match_by: Annotated[Literal["anchor", "prediction"], setting("Whose IoU chooses them.", "prediction")]
    ignore_iou: Annotated[Fraction, setting("Other predictions that overlap a box by more have no loss.", 1.0)]
    objectness: Annotated[Literal["one", "iou"], setting("The objectness target of a positive.", "iou")]
    box_loss: Annotated[Literal["offsets", "giou", "ciou"], setting("The loss of a positive's box.", "ciou")]
    loss_per: Annotated[Literal["image", "positive"], setting("What the summed loss is divided by.", "positive")]
    box_weight: Annotated[Weight, setting("The weight of the box term.", 5.0)]
    object_weight: Annotated[Weight, setting("The weight of the positives' objectness.", 1.0)]
    no_object_weight: Annotated[Weight, setting("The weight of the negatives' objectness.", 1.0)]
    class_weight: Annotated[Weight, setting("The weight of the class term.", 1.0)]


class AugmentationOptions(TypedDict, total=False):
    flip: Annotated[Fraction, setting("The chance of mirroring an image.", 0.5)]
    zoom: Annotated[tuple[Zoom, Zoom], setting("The least and the most that an image is scaled by.", (0.7, 1.3))]
    jitter: Annotated[float, between(0, 0.9), setting("The share by which each side's length may change.", 0.1)]
    hue: Annotated[float, between(0, 0.5), setting("The share of a full turn by which the hue may change.", 0.015)]
    saturation: Annotated[Gain, setting("The most that saturation is multiplied or divided by.", 1.5)]
    exposure: Annotated[Gain, setting("The most that brightness is multiplied or divided by.", 1.3)]
    mosaic: Annotated[Fraction, setting("The highest chance of joining four images.", 1.0)]
    mixup: Annotated[Fraction, setting("The highest chance of blending two images.", 0.15)]
    prior_epochs: Annotated[int, between(0, 10**6), setting("Mosaic and mixup grow as if so many had passed.", 0)]
    multi_scale: Annotated[bool, setting("Change the input size every ten batches.", False)]


class TrainOptions(
    StartOptions, DatasetOptions, LengthOptions, MachineOptions, OptimizerOptions, LossOptions, AugmentationOptions
):
    """The keywords of `train` and `pretrain`."""


class Settings(TrainOptions, total=False):
    """Everything that a run's settings.yaml holds.

    Once resolved, it has a value for each setting, with two exceptions. It has only one of `epochs` and `minutes`, and
    it has those that may be left out, such as `model`, `classes` and `tile`, only if they were given.
    """

    data: Data
    model: StartingModel

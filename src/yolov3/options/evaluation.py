"""The options of scoring a model."""

from typing import Annotated

from yolov3.options.data import Rename, Unlabelled
from yolov3.options.declaration import Option
from yolov3.options.detection import BoxOptions, Fraction, LoadOptions
from yolov3.utils.files import PathLike


class EvalOptions(LoadOptions, BoxOptions, total=False):
    conf: Annotated[Fraction, Option("The lowest confidence of a box that is scored.", 0.001)]
    split: Annotated[str | None, Option("train, val, test, train+val or all. Default: val.", metavar="NAME")]
    unlabelled: Unlabelled
    rename: Rename
    results: Annotated[PathLike | None, Option("Score this COCO results file instead of a model.", metavar="FILE")]

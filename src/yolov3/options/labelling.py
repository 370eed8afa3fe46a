"""The options of pre-labelling photos, and of looking for mistakes in labels."""

from collections.abc import Mapping
from typing import Annotated, TypedDict

from yolov3.options.data import DatasetOptions
from yolov3.options.declaration import Option
from yolov3.options.detection import BoxOptions, Conf, Count, LoadOptions, Tile


class LabelOptions(LoadOptions, BoxOptions, total=False):
    conf: Conf
    rename: Annotated[
        str | Mapping[str | int, str] | None,
        Option("Your own names for the model's classes. Those that get one name become one.", metavar="OLD=NEW,..."),
    ]
    pick: Annotated[
        Count | None, Option("Only so many photos: those the model is least sure of, and unlike each other.", None, "N")
    ]


class ViewOptions(TypedDict, total=False):
    tile: Tile


class SuspectOptions(DatasetOptions, LoadOptions, ViewOptions):
    """`names` is for whichever of the dataset and the model has only numbers."""

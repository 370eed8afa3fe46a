"""The options of opening a dataset."""

from collections.abc import Mapping
from typing import Annotated, Literal, TypedDict

from yolov3.options.declaration import Option
from yolov3.options.detection import Classes

DatasetFormat = Literal["yolo", "voc", "coco", "labelme", "cvat", "label-studio"]
UnlabelledRule = Literal["auto", "background", "skip"]
Unlabelled = Annotated[
    UnlabelledRule,
    Option("What images without a label file are. auto takes a few for background, and leaves many out.", "auto"),
]
Rename = Annotated[
    str | Mapping[str | int, str] | None,
    Option("New names for the data's classes. Those that get one name become one class.", metavar="OLD=NEW,..."),
]


class DatasetOptions(TypedDict, total=False):
    """The keywords of `open_dataset` that every command with a dataset can pass on."""

    unlabelled: Unlabelled
    classes: Classes
    rename: Rename

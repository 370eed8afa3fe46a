"""The options of drawing boxes."""

from collections.abc import Mapping
from typing import Annotated, TypedDict

from yolov3.options.declaration import Option, between


class DrawOptions(TypedDict, total=False):
    labels: Annotated[bool, Option("Write each box's class.", True)]
    scores: Annotated[bool, Option("Write its confidence too.", True)]
    line_width: Annotated[Annotated[int, between(1, 200)] | None, Option("In pixels. Default: by the image's size.")]
    font_size: Annotated[Annotated[int, between(6, 300)] | None, Option("In pixels. Default: by the image's size.")]
    colours: Annotated[
        Mapping[str, str | tuple[int, int, int]] | None, Option("For some classes: a name, #rrggbb or an RGB triple.")
    ]

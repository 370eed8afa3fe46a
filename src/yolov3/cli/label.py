"""yolov3 label"""

from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Exit, Option

from yolov3.cli import options
from yolov3.cli.flags import with_flags
from yolov3.options.data import DatasetFormat
from yolov3.options.labelling import LabelOptions
from yolov3.utils.signals import terminating_like_ctrl_c
from yolov3.utils.terminal import plain

PHOTOS = "Images, videos, folders, or patterns such as '*.jpg'."
OUT = "A new folder, a dataset to add to, or the photos' own folder."


@with_flags
def label(
    photos: Annotated[list[str], Argument(metavar="PHOTOS...", help=PHOTOS)],
    out: Annotated[Path, Option(metavar="DIR", help=OUT)],
    format: Annotated[DatasetFormat, Option(help="What your labelling tool reads.")] = "yolo",
    model: options.Model = None,
    **given: Unpack[LabelOptions],
) -> None:
    """Pre-label photos or videos with a model, for you to correct. No label is ever replaced."""
    from yolov3.labelling import api

    with terminating_like_ctrl_c():  # so that a video's frames are cleared away
        result = api.label(photos, model, out=out, format=format, progress=True, **given)
    if "pick" in given:
        for image in result.images:
            print(plain(str(out / image.relative_to(out.expanduser().resolve()))))
    if result.images:
        boxes = ", ".join(f"{count:,} {name}" for name, count in result.boxes.most_common())
        print(plain(f"{out}: {_images(len(result.images))} model-labelled, with {boxes or 'no boxes'}"))
    if result.already_labelled:
        print(f"{_images(result.already_labelled)} had labels already, which were left as they are")
    raise Exit(int(bool(result.skipped)))


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"

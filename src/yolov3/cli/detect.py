"""yolov3 detect"""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from typer import Argument, Exit, Option

from yolov3.cli import options
from yolov3.cli.flags import with_flags
from yolov3.errors import ImageError
from yolov3.options.confidence import as_text
from yolov3.options.declaration import only
from yolov3.options.detection import LoadOptions, Reconnect
from yolov3.options.video import DetectCommandOptions, StreamOptions, is_tracked
from yolov3.utils.files import new_run_folder
from yolov3.utils.signals import terminating_like_ctrl_c

if TYPE_CHECKING:
    from yolov3.media.video import Address

log = logging.getLogger(__name__)
INTERRUPTED = 130
SOURCES = "Images, videos, folders, patterns such as '*.jpg', cameras' numbers, or streams' URLs."


@with_flags
def detect(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help=SOURCES)],
    model: options.Model = None,
    show: Annotated[bool, Option("--show", help="Show the results in a window.")] = False,
    reconnect: Reconnect = 60,
    out: options.Out = None,
    as_json: options.JsonOnly = False,
    images: Annotated[bool, Option("--pictures/--no-pictures", help="Write annotated images and videos.")] = True,
    crop: Annotated[bool, Option("--crop", help="Write each box as an image, in a folder for its class.")] = False,
    save_json: Annotated[bool, Option("--save-json", help="Write detections.jsonl.")] = False,
    save_csv: Annotated[bool, Option("--save-csv", help="Write detections.csv.")] = False,
    save_txt: Annotated[bool, Option("--save-txt", help="Write YOLO labels, one file for each image.")] = False,
    save_coco: Annotated[bool, Option("--save-coco", help="Write coco-results.json.")] = False,
    **given: Unpack[DetectCommandOptions],
) -> None:
    """Find, track, count or blur objects in images, videos, cameras and streams."""
    from yolov3.cli.tally import Tally
    from yolov3.cli.window import Window
    from yolov3.detection.detector import Detector
    from yolov3.detection.outputs import Output, picture, write_results
    from yolov3.detection.request import resolved_conf
    from yolov3.detection.sources import in_frame_order

    failures: list[ImageError] = []

    def skip(error: ImageError) -> None:
        failures.append(error)
        log.warning("skipped: %s", error)

    tracks = is_tracked(given)
    inputs = _find_inputs(sources, out, skip)
    if tracks:
        inputs = in_frame_order(inputs)
    detector = Detector(model, **only(LoadOptions, given))
    call_options = only(StreamOptions, given)
    has_lines = bool(given.get("line"))
    has_zones = bool(given.get("zone"))
    draws_boxes = tracks or not given.get("blur")  # a blurred picture is meant to be passed on as it is
    is_wanted: dict[Output, bool] = {
        "images": images and bool(out or not as_json),
        "crops": crop,
        "txt": save_txt,
        "json": save_json,
        "csv": save_csv,
        "coco": save_coco,
        "crossings": has_lines,
        "visits": has_zones,
        "occupancy": has_zones,
    }
    wanted = [output for output in is_wanted if is_wanted[output]]
    call_options["keep_pixels"] = is_wanted["images"] or crop or show
    results = detector.stream(inputs, skip, reconnect, **call_options)
    tally = Tally(as_json)
    status = 0
    with ExitStack() as stack:
        stack.enter_context(terminating_like_ctrl_c())
        stack.enter_context(closing(results))
        window = stack.enter_context(closing(Window())) if show else None
        if wanted:
            out = out or new_run_folder("detect")
            out.mkdir(parents=True, exist_ok=True)
            written = write_results(results, out, wanted, inputs, detector.names, skip, tracks, draws_boxes)
            results = stack.enter_context(closing(written))
        try:
            for found in tally.follow(results, len(inputs)):
                if window and not window.show(found, picture(found, draws_boxes)):
                    break
        except KeyboardInterrupt:
            status = 0 if tally.is_live else INTERRUPTED  # it is how a live source is meant to end
    tally.finish(as_text(resolved_conf(detector.model, call_options)))
    if not tally.done and not status:
        raise ImageError("none of the sources could be read")
    if wanted:
        log.info("Results are in %s", out)
    raise Exit(status or int(bool(failures)))


def _find_inputs(sources: list[str], out: Path | None, skip: Callable[[ImageError], None]) -> list["Path | Address"]:
    from yolov3.detection.sources import expand, told_apart

    inputs = []
    for source in sources:
        try:
            found = expand(source)
            if out and out.is_dir() and Path(source).resolve() in out.resolve().parents:  # earlier results are no input
                found = [path for path in found if not Path(str(path)).resolve().is_relative_to(out.resolve())]
            inputs += found
        except ImageError as error:
            if len(sources) == 1:
                raise
            skip(error)
    if not inputs:
        raise ImageError("no images were found")
    return sorted(told_apart(inputs), key=lambda item: not isinstance(item, Path))  # a stream may never end

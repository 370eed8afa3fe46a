"""The tracks of "CVAT for video", as boxes on the frames that were exported with them."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from yolov3.data.readers.cvat_shapes import shape_box
from yolov3.data.readers.xml_files import Element
from yolov3.data.records import Box, LabelError, Reading, Record, is_set, number, recorded_size
from yolov3.data.splits import named_split, split_of_file
from yolov3.errors import FileError
from yolov3.media.images import SUFFIXES
from yolov3.utils.files import walk_files

FRAME_NAME = re.compile(r"(?i)frame_(\d{1,9})")


def read_tracks(reading: Reading, root: Path, path: Path, tree: Element, subset: str) -> None:
    if len(tree.findall("meta/project/tasks/task")) > 1:
        raise FileError(path, 'its tracks are of several videos; export it as "CVAT for images", or a task at a time')
    boxes = defaultdict(list)
    try:
        frames = _frames(reading, path, tree)
        numbers = list(frames)
        for track in tree.iterchildren("track"):
            for frame, box in _track_boxes(reading, path, track, numbers):
                boxes[frame].append(box)
    except LabelError as error:  # it may concern any number of frames
        raise FileError(path, str(error), error.line) from None
    if missing := sorted(boxes.keys() - frames.keys()):
        reading.report("skipped", path, f"{len(missing):,} of its frames were not found, such as {missing[0]}")
    split = named_split(subset) or split_of_file(path, root)
    size = recorded_size(tree.findtext("meta//original_size/width"), tree.findtext("meta//original_size/height"))
    reading.records += [Record(path, image, boxes[frame], split, size) for frame, image in frames.items()]


def _frames(reading: Reading, path: Path, tree: Element) -> dict[int, Path]:
    """Each frame's image, in order. Frames outside the task or the job were never labelled."""
    images = [file for file in walk_files(path.parent) if file.suffix.lower() in SUFFIXES]
    numbered = sorted((int(match[1]), image) for image in images if (match := FRAME_NAME.fullmatch(image.stem)))
    frames = dict(numbered)
    if len(frames) < len(numbered):
        raise LabelError("its folder has the frames of several videos; give each export a folder of its own")
    first = _meta_number(tree, "start_frame", 0)
    count = _meta_number(tree, "size", 0)
    if first not in frames and images and len(images) == count:
        # A task that was made of images keeps their names, and other tools number a video's frames from 1.
        reading.report("warning", path, "its frames are taken to be the images beside it, in order of name; check one")
        return dict(enumerate(images, first))
    if not frames:
        raise LabelError("its frames, such as frame_000000.PNG, were not found; export it again with Save images")
    last = _meta_number(tree, "stop_frame", max(frames))
    return {frame: image for frame, image in frames.items() if first <= frame <= last}


def _meta_number(tree: Element, tag: str, default: int) -> int:
    return int(number(tree.findtext(f"meta//{tag}") or default, f"<{tag}>"))


def _track_boxes(reading: Reading, path: Path, track: Element, frames: Sequence[int]) -> Iterator[tuple[int, Box]]:
    """CVAT exports every frame. If a file has only some, the box moves evenly between them, as it does in CVAT."""
    shapes = {int(number(shape.get("frame"), "frame", shape.sourceline)): shape for shape in track}
    previous: tuple[int, Box] | None = None
    for frame, shape in sorted(shapes.items()):
        box = shape_box(reading, path, shape, track.get("label"))
        if previous and box:
            start, before = previous
            for between in frames[bisect_left(frames, start + 1) : bisect_left(frames, frame)]:
                yield between, _interpolated(before, box, (between - start) / (frame - start))
        previous = (frame, box) if box and not is_set(shape.get("outside")) else None
        if previous:
            yield previous


def _interpolated(before: Box, after: Box, share: float) -> Box:
    left, top, right, bottom = (start + share * (end - start) for start, end in zip(before.xyxy, after.xyxy))
    return before._replace(xyxy=(left, top, right, bottom))

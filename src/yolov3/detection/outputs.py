"""Write detections into a folder. No file that is already there is ever replaced, even by a run beside this one."""

import itertools
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from yolov3.detection import tables
from yolov3.detection.detections import Detections
from yolov3.detection.label_folder import LabelFolder
from yolov3.detection.per_clip import PerClip
from yolov3.detection.pipeline import OnError
from yolov3.detection.sources import is_video
from yolov3.detection.stems import Stems
from yolov3.detection.tracking import tables as count_tables
from yolov3.errors import ImageError
from yolov3.media.drawing import image_suffix, write_image
from yolov3.media.video import Address, Clip
from yolov3.utils.cores import usable_cores
from yolov3.utils.files import create_unused, open_created, safe_file_name
from yolov3.utils.parallel import ordered_map

Output = Literal["images", "crops", "txt", "json", "csv", "coco", "crossings", "visits", "occupancy"]
AddFrame = Callable[[Detections], None]


def write_results(
    results: Iterable[Detections],
    folder: Path,
    wanted: Collection[Output],
    sources: Sequence[Path | Address],
    names: tuple[str, ...],
    on_error: OnError,
    is_tracked: bool = False,
    draws_boxes: bool = True,
) -> Generator[Detections, None, None]:
    """Write each result and pass it on."""
    openers: dict[Output, Callable[[Path], AbstractContextManager[Callable[[Detections], object]]]] = {
        "json": tables.json_lines,
        "csv": partial(tables.spreadsheet, has_seconds=any(map(is_video, sources)), is_tracked=is_tracked),
        "coco": tables.coco_results,
        "crossings": count_tables.crossings,
        "visits": count_tables.visits,
        "occupancy": count_tables.occupancy,
    }
    with ExitStack() as stack:
        adders = [stack.enter_context(opener(folder)) for name, opener in openers.items() if name in wanted]
        labels = stack.enter_context(closing(LabelFolder(folder, names))) if "txt" in wanted else None
        files = _Files(folder, wanted, Stems(sources), labels, on_error, draws_boxes)
        for found in stack.enter_context(closing(files.write(results))):
            for add in adders:
                add(found)
            yield found


def picture(found: Detections, draws_boxes: bool, pixels: np.ndarray | None = None) -> Image.Image:
    return (found if draws_boxes else found[:0]).draw(pixels)


class _Files:
    """The files of each image and video."""

    def __init__(
        self,
        folder: Path,
        wanted: Collection[Output],
        stems: Stems,
        labels: LabelFolder | None,
        on_error: OnError,
        draws_boxes: bool,
    ) -> None:
        self._folder = folder
        self._draws = "images" in wanted
        self._draws_boxes = draws_boxes
        self._crops = "crops" in wanted
        self._stems = stems
        self._labels = labels
        self._on_error = on_error

    def write(self, results: Iterable[Detections]) -> Generator[Detections, None, None]:
        with PerClip(self._video_files) as videos:
            for are_images, group in itertools.groupby(results, lambda found: found.clip is None):
                if are_images:
                    videos.close_ended()
                    yield from self._write_images(group)
                    continue
                for found in group:
                    videos.of(found.clip)(found)
                    yield found

    def _write_images(self, results: Iterable[Detections]) -> Generator[Detections, None, None]:
        if not (self._draws or self._crops or self._labels):
            yield from results
            return
        # Names are reserved here, in order, so that namesakes are numbered alike on every run.
        named = ((found, self._stems.reserve(Path(str(found.source)))) for found in results)
        yield from ordered_map(lambda pair: self._write_image(*pair), named, usable_cores())

    @contextmanager
    def _video_files(self, clip: Clip) -> Iterator[AddFrame]:
        from yolov3.media.video.writing import VideoWriter

        writer = VideoWriter(clip) if self._draws else None

        def own_files(stem: Path) -> list[Path]:
            videos = [self._folder / f"{stem}{writer.suffix}"] if writer else []
            return [*videos, self._labels.path_of(stem / "000000")] if self._labels else videos

        def add(found: Detections) -> None:
            frame_stem = stem / f"{found.frame:06}"
            if self._labels:
                self._labels.write(found, frame_stem)
            if self._crops:
                self._write_crops(found, frame_stem, found.rgb())
            if writer:
                writer.add(self._drawn_frame(found), found.seconds)

        stem = self._stems.claim(self._stems.reserve(clip.source), clip.source, own_files)
        with writer.writing(self._folder / f"{stem}{writer.suffix}") if writer else nullcontext():
            yield add

    def _drawn_frame(self, found: Detections) -> np.ndarray:
        has_boxes = self._draws_boxes and len(found) > 0
        has_counts = found.tracking and (found.tracking.lines or found.tracking.zones)
        if has_boxes or has_counts or found.heatmap is not None:
            return np.asarray(picture(found, self._draws_boxes))
        return found.rgb()

    def _write_image(self, found: Detections, reserved: Path) -> Detections:
        source = Path(str(found.source))
        suffix = source.suffix if source.suffix.lower() in (".png", ".jpg", ".jpeg") else image_suffix(found.size)
        try:
            pixels = found.rgb() if self._draws or self._crops else None
        except ImageError as error:  # it has gone, or changed, since it was detected in
            self._on_error(error)
            return found

        def own_files(stem: Path) -> list[Path]:
            images = [self._folder / f"{stem}{suffix}"] if self._draws else []
            return [*images, self._labels.path_of(stem)] if self._labels else images

        stem = self._stems.claim(reserved, source, own_files)
        if self._labels:
            self._labels.write(found, stem)
        if self._crops and pixels is not None:
            self._write_crops(found, stem, pixels)
        if self._draws:
            _fill(self._folder / f"{stem}{suffix}", picture(found, self._draws_boxes, pixels))
        return found

    def _write_crops(self, found: Detections, stem: Path, pixels: np.ndarray) -> None:
        corners = np.hstack([np.floor(found.xyxy[:, :2]), np.ceil(found.xyxy[:, 2:])]).astype(int)
        for number, (name, (left, top, right, bottom)) in enumerate(zip(found.labels, corners), 1):
            suffix = image_suffix((right - left, bottom - top))
            path = create_unused(self._folder / "crops" / safe_file_name(name) / f"{stem}_{number}{suffix}")
            _fill(path, Image.fromarray(pixels[top:bottom, left:right]))


def _fill(path: Path, image: Image.Image) -> None:
    with open_created(path) as file:
        write_image(image, file, "PNG" if path.suffix.lower() == ".png" else "JPEG")

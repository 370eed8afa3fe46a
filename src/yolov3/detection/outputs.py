"""Write detections into a folder. No file that is already there is ever replaced."""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from yolov3.cores import usable_cores
from yolov3.detection.detections import Detections
from yolov3.detection.detector import OnError
from yolov3.detection.tables import TABLES
from yolov3.drawing import save_picture
from yolov3.errors import ImageError
from yolov3.files import safe_file_name, unused
from yolov3.images import read_picture
from yolov3.label_rows import yolo_rows
from yolov3.parallel import ordered_map

MAX_JPEG_SIDE = 65_500


def write_results(
    results: Iterable[Detections], folder: Path, wanted: Collection[str], sources: Iterable[Path], on_error: OnError
) -> Iterator[Detections]:
    """Write each result and pass it on. `wanted` names any of pictures, crops, txt, json, csv and coco."""
    stems = _Stems(folder, sources)

    def write_files(named: tuple[Detections, Path]) -> Detections:
        try:
            _write_picture_files(*named, folder, wanted)
        except ImageError as error:  # it has gone, or changed, since it was detected in
            on_error(error)
        return named[0]

    with ExitStack() as stack:
        tables = [stack.enter_context(table(folder)) for name, table in TABLES.items() if name in wanted]
        for found in ordered_map(write_files, ((found, stems.take(found)) for found in results), usable_cores()):
            for add in tables:
                add(found)
            yield found


class _Stems:
    """Gives each picture a name under which none of its files exists yet. Subfolders of the sources are kept."""

    def __init__(self, folder: Path, sources: Iterable[Path]) -> None:
        self._folder = folder
        parents = {parent.resolve().parts for parent in {source.parent for source in sources}}
        self._shared_parts = max(len(list(itertools.takewhile(lambda x: len(set(x)) == 1, zip(*parents)))), 1)
        self._taken: set[str] = set()

    def take(self, found: Detections) -> Path:
        source = Path(str(found.source))
        wanted = Path(*source.parent.resolve().parts[self._shared_parts :], source.stem)
        for stem in itertools.chain([wanted], (Path(f"{wanted}-{number}") for number in itertools.count(2))):
            files = _picture_path(found, stem, self._folder), _label_path(stem, self._folder)
            if str(stem).casefold() not in self._taken and not any(map(os.path.lexists, files)):
                break
        self._taken.add(str(stem).casefold())
        return stem


def _picture_path(found: Detections, stem: Path, folder: Path) -> Path:
    suffix = Path(found.source or "").suffix
    return folder / f"{stem}{suffix if suffix.lower() in ('.png', '.jpg', '.jpeg') else _suffix(found.size)}"


def _suffix(size: tuple[int, int]) -> str:
    return ".jpg" if max(size) <= MAX_JPEG_SIDE else ".png"


def _label_path(stem: Path, folder: Path) -> Path:
    return folder / "labels" / f"{stem}.txt"


def _write_picture_files(found: Detections, stem: Path, folder: Path, wanted: Collection[str]) -> None:
    if "txt" in wanted:
        _label_path(stem, folder).parent.mkdir(parents=True, exist_ok=True)
        _label_path(stem, folder).write_text(yolo_rows(found.xyxy, found.class_id, found.size), encoding="utf-8")
    if "pictures" not in wanted and "crops" not in wanted:
        return
    pixels = read_picture(found.image).pixels
    if "crops" in wanted:
        corners = np.hstack([np.floor(found.xyxy[:, :2]), np.ceil(found.xyxy[:, 2:])]).astype(int)
        for number, (name, (left, top, right, bottom)) in enumerate(zip(found.labels, corners), 1):
            path = unused(
                folder / "crops" / safe_file_name(name) / f"{stem}_{number}{_suffix((right - left, bottom - top))}"
            )
            save_picture(Image.fromarray(pixels[top:bottom, left:right]), path)
    if "pictures" in wanted:
        save_picture(found.draw(pixels), _picture_path(found, stem, folder))

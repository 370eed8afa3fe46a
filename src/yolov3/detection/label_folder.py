"""The YOLO labels of a run, with their class names and the list of the images that they belong to.

The run's own images have boxes drawn on them. The list makes the folder open as a dataset of the untouched ones.
"""

import itertools
import json
import os
import shutil
import uuid
from pathlib import Path

from yolov3.detection.detections import Detections
from yolov3.formats.label_rows import SOURCES_FILE, yolo_rows
from yolov3.utils.files import open_created


class LabelFolder:
    def __init__(self, run_folder: Path, names: tuple[str, ...]) -> None:
        self._folder = _folder_with_names(run_folder, names)
        # Unbuffered and appended to, so that each line is whole after a kill, and beside another run's.
        self._sources = (self._folder / SOURCES_FILE).open("ab", buffering=0)

    def path_of(self, stem: Path) -> Path:
        return self._folder / f"{stem}.txt"

    def write(self, found: Detections, stem: Path) -> None:
        """An image's file has been created already, and so has the folder of a video's frames."""
        path = self.path_of(stem)
        rows = yolo_rows(found.xyxy, found.class_id, found.size).encode()
        if found.clip:
            path.write_bytes(rows)
            return
        with open_created(path) as file:
            file.write(rows)
        entry = {"label": f"{stem.as_posix()}.txt", "image": str(Path(str(found.source)).absolute())}
        self._sources.write(f"{json.dumps(entry)}\n".encode())

    def close(self) -> None:
        self._sources.close()


def _folder_with_names(run_folder: Path, names: tuple[str, ...]) -> Path:
    """`labels`, unless that holds a person's labels or another model's. Then it is `labels-2`, and so on."""
    listing = "".join(f"{' '.join(name.splitlines())}\n" for name in names).encode(errors="replace")
    for number in itertools.count(1):
        folder = run_folder / ("labels" if number == 1 else f"labels-{number}")
        if not os.path.lexists(folder):
            _create(folder, listing)
        if (folder / SOURCES_FILE).is_file() and (folder / "classes.txt").read_bytes() == listing:
            break
    return folder


def _create(folder: Path, listing: bytes) -> None:
    """It appears with its two files in it, so that another run never sees it half made."""
    draft = folder.with_name(f".{uuid.uuid4().hex}.part")
    draft.mkdir()
    (draft / "classes.txt").write_bytes(listing)
    (draft / SOURCES_FILE).touch()
    try:
        draft.rename(folder)
    except OSError:
        shutil.rmtree(draft)
        if not folder.exists():
            raise

"""Which photos have labels already."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from yolov3.data.readers import read_layout
from yolov3.data.readers.signs import TEXT_SUFFIXES, kind_of
from yolov3.data.records import LABEL_SUFFIXES, Reading
from yolov3.errors import Yolov3Error
from yolov3.utils.files import walk_files

IMAGE_FOLDERS = ("images", "jpegimages")
LABEL_FOLDERS = ("labels", "Labels", "annotations", "Annotations")


def absolute(path: Path) -> Path:
    """One spelling for each place. A link to a photo stays where it is, since its labels are beside the link."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def read_existing(folder: Path) -> Reading | None:
    """The labels in a folder, if it has any."""
    texts = (path for path in walk_files(folder) if path.suffix.lower() in TEXT_SUFFIXES)
    return read_layout(folder, True, None) if any(map(kind_of, texts)) else None


def labelled_images(reading: Reading | None) -> set[Path]:
    return {absolute(record.image) for record in reading.records if not record.is_unlabelled} if reading else set()


def labelled_photos(photos: list[Path], folders: Iterable[Path]) -> set[Path]:
    """Those with a label file beside them, or with labels in one of `folders` or in the dataset that they are in."""
    datasets = {dataset_around(folder) for folder in {photo.parent for photo in photos}}
    labelled = set(filter(has_label_beside, photos))
    for folder in {*folders, *filter(None, datasets)}:
        with suppress(Yolov3Error):  # a folder of photos need not be a dataset, and nothing is written to it
            labelled |= labelled_images(read_existing(folder))
    return labelled.intersection(photos)


def has_label_beside(photo: Path) -> bool:
    """A caption or a camera's notes are no labels. An empty file is: it says that there are no objects."""
    beside = (photo.with_suffix(suffix) for suffix in LABEL_SUFFIXES.values())
    return any(kind_of(path) or not path.stat().st_size for path in beside if path.is_file())


def dataset_around(folder: Path) -> Path | None:
    """The folder in which this one's `images` lies beside `labels`, or the like."""
    for inner in [folder, folder.parent]:
        if inner.name.lower() in IMAGE_FOLDERS and any((inner.parent / name).is_dir() for name in LABEL_FOLDERS):
            return inner.parent
    return None


class Copies:
    """Finds a photo among some images by its bytes, whatever a tool or a person has renamed it to."""

    def __init__(self, images: Iterable[Path]) -> None:
        self._unread_by_size = defaultdict(list)
        self._by_digest: dict[bytes, Path] = {}
        for image in images:
            with suppress(OSError):
                self._unread_by_size[image.stat().st_size].append(image)

    def find(self, photo: Path) -> Path | None:
        """Only files of the same size are ever read."""
        with suppress(OSError):  # detecting in it will say what is wrong
            if (unread := self._unread_by_size.get(photo.stat().st_size)) is not None:
                while unread:
                    image = unread.pop()
                    self._by_digest[_digest(image)] = image
                return self._by_digest.get(_digest(photo))
        return None


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()

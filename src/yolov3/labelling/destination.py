"""The folder that `label` writes to. It may be new, or a dataset with a person's work in it, which is only added to."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from yolov3.data.dataset import SPLIT_WORDS, Sample
from yolov3.data.writers import WRITERS
from yolov3.data.writers.base import Entry, Labelling
from yolov3.data.writing import UniqueNames
from yolov3.errors import DatasetError, listed
from yolov3.labelling.existing import IMAGE_FOLDERS, absolute, has_label_beside, labelled_images, read_existing
from yolov3.media.images import find_images
from yolov3.model.class_names import are_numbers, match_names
from yolov3.options.data import DatasetFormat
from yolov3.utils.files import create_new, create_unused, draft_beside, read_lines, read_names

log = logging.getLogger(__name__)
NAMES_FILE = "classes.txt"
VOC_LISTS = "ImageSets/Main"
PARALLEL_FOLDERS = {"yolo": "labels", "voc": "Annotations"}


class Destination:
    def __init__(self, folder: Path, format: DatasetFormat) -> None:
        if folder.exists() and not folder.is_dir():
            raise DatasetError(f"{folder} is a file; give a folder to write to")
        self.folder = folder.resolve()
        self._format = format
        self._writer = WRITERS[format]
        self._split = "train" if self._writer.needs_split else ""
        self._existing = read_existing(self.folder)
        if self._existing and self._existing.format != format:
            raise DatasetError(
                f"{folder} has labels in the {self._existing.format} format, which {format} labels cannot join; "
                "give that format, or a new folder"
            )
        # A folder of images may be a link to somewhere else. Labels belong with the path through this folder.
        self._inner_paths = {absolute(image): image for image in find_images(self.folder)}
        self.images = list(self._inner_paths)
        records = [record for record in self._existing.records if not record.is_unlabelled] if self._existing else []
        self._label_folders = {record.image.parent: record.file.parent for record in records}
        self._own_image_folder = self.folder / self._writer.image_path(self._split, "")
        # New photos join the training images that are there, wherever those are.
        training = (absolute(record.image) for record in records if record.split in ("train", None))
        neighbour = next(filter(self.holds, training), None) or next(iter(self.images), None)
        self._image_folder = self._inner_paths[neighbour].parent if neighbour else self._own_image_folder
        self.labelled = labelled_images(self._existing) | set(filter(self._has_label_file, self.images))

    def holds(self, image: Path) -> bool:
        return image in self._inner_paths

    def classes_for(self, model_names: Sequence[str]) -> tuple[list[str], dict[int, int]]:
        """The class names to write, and the place among them of each of the model's classes that has one.

        Names are spelled as the folder spells them. YOLO's labels are numbers, so there its list stands as it is.
        """
        own = self._own_names()
        places = match_names(model_names, own)
        if self._format != "yolo" or not (own or self._existing):
            names = [name if place is None else own[place] for name, place in zip(model_names, places)]
            return names, {index: index for index in range(len(names))}
        if not own and are_numbers(model_names):
            return list(model_names), {index: index for index in range(len(model_names))}
        if not own:
            raise DatasetError(f"the classes in {self.folder} have no names; list them in a {NAMES_FILE} there")
        shared = {index: place for index, place in enumerate(places) if place is not None}
        if not shared:
            raise DatasetError(
                f"none of the classes to label ({listed(model_names)}) is in {self.folder}, which has {listed(own)}; "
                "give a new folder, or give them its names with --rename"
            )
        if others := [name for name, place in zip(model_names, places) if place is None]:
            log.warning("%s has no numbers for %s, so those are not labelled.", self.folder, listed(others))
        return own, shared

    def clashing(self, photos: Sequence[Path]) -> list[Path]:
        """Photos in the folder that would share a label file, as a.jpg and a.png do, or take the list of classes."""
        if not self._writer.has_file_per_image:
            return []
        label_files = {image: self._label_file(path) for image, path in self._inner_paths.items()}
        users = Counter([*label_files.values(), self.folder / NAMES_FILE])
        return [photo for photo in photos if self.holds(photo) and users[label_files[photo]] > 1]

    def add(self, samples: Sequence[Sample], labelling: Labelling) -> list[Path]:
        """Returns the images that got labels. Those come last, so that a run which is cut short can be run again."""
        entries = list(self._placed(samples))
        self._write_indexes(entries, labelling)
        if self._writer.has_file_per_image:
            written = []
            for entry in entries:
                label_file = self._label_file(self.folder / entry.image)
                if _write_new(label_file, self._writer.text([entry], labelling)):  # a person may have come first
                    written.append(entry)
            entries = written
        else:
            document = self.folder / self._writer.label_path(self._split)
            log.info("The labels are in %s", _write_beside(document, self._writer.text(entries, labelling)))
        images = [self.folder / entry.image for entry in entries]
        if self._existing:
            self._warn_if_unlisted(images)
        return images

    def _own_names(self) -> list[str]:
        if self._existing:
            named = () if self._existing.is_numbered else sorted(map(str, self._existing.labels()))
            return [*self._existing.names, *(name for name in named if name not in self._existing.names)]
        return read_names(self.folder / NAMES_FILE) if (self.folder / NAMES_FILE).is_file() else []

    def _has_label_file(self, image: Path) -> bool:
        """Even one that cannot be read."""
        path = self._inner_paths[image]
        return has_label_beside(path) or (self._writer.has_file_per_image and self._label_file(path).exists())

    def _label_file(self, image: Path) -> Path:
        """Where its neighbours' labels are; else in a folder parallel to `images`; else beside it."""
        name = self._writer.label_path(self._split, image.stem).name
        if (folder := self._label_folders.get(image.parent)) and folder.is_relative_to(self.folder):
            return folder / name
        parts = [*image.parent.relative_to(self.folder).parts]
        places = [index for index, part in enumerate(parts) if part.lower() in IMAGE_FOLDERS]
        if places and self._format in PARALLEL_FOLDERS:
            parts[places[-1]] = PARALLEL_FOLDERS[self._format]
        return self.folder.joinpath(*parts, name)

    def _placed(self, samples: Sequence[Sample]) -> Iterator[Entry]:
        """Copy in the photos that are not in the folder yet. No copy takes the name of an image or a label file."""
        label_folder = self._label_file(self._image_folder / "any.jpg").parent
        taken = [*self.images, *self._image_folder.glob("*"), *label_folder.glob("*"), Path(NAMES_FILE)]
        unique_name = UniqueNames(path.stem for path in taken)
        for sample in samples:
            image = self._inner_paths.get(sample.image)
            if image is None:
                image = self._image_folder / unique_name(sample.image)
                with draft_beside(image) as draft:
                    shutil.copyfile(sample.image, draft)
                    draft.rename(image)
            yield Entry(sample, PurePosixPath(image.relative_to(self.folder).as_posix()))

    def _write_indexes(self, entries: Sequence[Entry], labelling: Labelling) -> None:
        files = dict(self._writer.index_files({self._split: entries}, labelling))
        if not self._writer.has_file_per_image:  # what the tool must be told of the classes
            for name, text in files.items():
                if not (self.folder / name).is_file() or (self.folder / name).read_bytes() != _encoded(text):
                    _write_beside(self.folder / name, text)
            return
        if not self._existing:
            if any(image.parent != self._own_image_folder for image in self._inner_paths.values()):
                files = {NAMES_FILE: "".join(f"{' '.join(name.splitlines())}\n" for name in labelling.names)}
            for name, text in files.items():
                _write_new(self.folder / name, text)
        if self._format == "voc":
            _add_to_voc_list(self.folder / VOC_LISTS, [entry.image.stem for entry in entries])

    def _warn_if_unlisted(self, images: Sequence[Path]) -> None:
        if unlisted := set(map(absolute, images)) - labelled_images(read_existing(self.folder)):
            message = "The index of %s does not list %d of the new images, such as %s. Add them to train on them."
            log.warning(message, self.folder, len(unlisted), min(unlisted))


def _add_to_voc_list(folder: Path, stems: Sequence[str]) -> None:
    """Append to train.txt, if there is one, the images that no split has."""
    train = folder / "train.txt"
    if not train.is_file():
        return
    lists = [path for path in folder.glob("*.txt") if path.stem.lower() in SPLIT_WORDS]
    known = {line for path in lists for _, line in read_lines(path)}
    old = train.read_bytes()
    new = "".join(f"{stem}\n" for stem in stems if stem not in known)
    if new and b"\0" not in old:  # UTF-16 would be garbled
        with train.open("ab") as file:
            file.write(_encoded(new if not old or old.endswith(b"\n") else f"\n{new}"))


def _write_new(path: Path, text: str) -> bool:
    """Whole or not at all, and only if nothing is there."""
    with draft_beside(path) as draft:
        draft.write_bytes(_encoded(text))
        return create_new(path) and bool(draft.replace(path))


def _write_beside(path: Path, text: str) -> Path:
    """At `path` or, if that is taken, at name-2 and so on."""
    with draft_beside(path) as draft:
        draft.write_bytes(_encoded(text))
        return draft.replace(create_unused(path))


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")

"""What the writers share. A writer makes only text, and says where each file belongs."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree

from yolov3.data.dataset import MODEL_MARK, Sample
from yolov3.data.shapes import Corners

NOT_IN_XML = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
Files = Iterator[tuple[str, str]]  # each one's path from the dataset's root, and its text


class Entry(NamedTuple):
    sample: Sample
    image: PurePosixPath  # where its image is put, from the dataset's root


Splits = Mapping[str, Sequence[Entry]]


class Labelling(NamedTuple):
    """What holds for all the labels."""

    names: Sequence[str]
    model: str | None = None  # that made them, if no person did
    category_ids: Sequence[int] | None = None  # for COCO, if the classes have some already

    @property
    def credit(self) -> str:
        return f"{MODEL_MARK} by {printable(self.model)}" if self.model else ""


class Writer(NamedTuple):
    image_folder: str  # these two are templates
    label_file: str  # with {stem} if each image has its own, and with {split} if each split has
    text: Callable[[Sequence[Entry], Labelling], str]  # of the label file of these images
    index_files: Callable[[Splits, Labelling], Files]  # the lists of classes and splits
    needs_split: bool  # the others are for labelling tools, and also take the split ""

    @property
    def has_file_per_image(self) -> bool:
        return "{stem}" in self.label_file

    def image_path(self, split: str, name: str) -> PurePosixPath:
        return PurePosixPath(self.image_folder.format(split=split), name)

    def label_path(self, split: str, stem: str = "") -> PurePosixPath:
        return PurePosixPath(self.label_file.format(split=split, stem=stem))

    def label_files(self, splits: Splits, labelling: Labelling) -> Files:
        by_file: dict[PurePosixPath, list[Entry]] = {}
        for split, entries in splits.items():
            for entry in entries:
                by_file.setdefault(self.label_path(split, entry.image.stem), []).append(entry)
        return ((str(path), self.text(entries, labelling)) for path, entries in by_file.items())


class WrittenBox(NamedTuple):
    xyxy: Corners
    class_id: int
    kind: int
    area: float
    score: float | None


def boxes_of(sample: Sample) -> Iterator[WrittenBox]:
    """In plain Python numbers."""
    for place, (xyxy, class_id, kind, area) in enumerate(zip(*(array.tolist() for array in sample.labels))):
        score = None if sample.confidence is None else round(float(sample.confidence[place]), 4)
        yield WrittenBox(xyxy, class_id, kind, area, score)


def printable(text: str) -> str:
    """XML cannot hold most control characters, nor a line of classes.txt a line break, so they are spelled out."""
    return NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], text)


def names_file(_: Splits, labelling: Labelling) -> Files:
    yield "classes.txt", "".join(f"{printable(name)}\n" for name in labelling.names)


def decimal(value: float) -> str:
    return f"{round(value, 3):.10g}"


def add_children(parent: ElementTree.Element, **texts: object) -> None:
    for tag, text in texts.items():
        ElementTree.SubElement(parent, tag).text = str(text)


def xml_text(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"

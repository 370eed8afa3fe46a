"""Labels as a reader finds them, before anything is checked."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from yolov3.data.dataset import CROWD, DIFFICULT, ORDINARY, Problem, Severity
from yolov3.data.shapes import Corners, bounds
from yolov3.errors import FileError
from yolov3.media.images import without_image_suffix
from yolov3.model.class_names import tidy_name
from yolov3.utils.files import read_text

MAX_JSON_BYTES = 2 << 30
MAX_LIST_BYTES = 1 << 30
MAX_CLASSES = 100_000
MAX_NAMED_WARNINGS = 3
LABEL_SUFFIXES = {"voc": ".xml", "labelme": ".json", "yolo": ".txt"}  # of the layouts with a file for each image
IGNORE_FLAGS = {"difficult": DIFFICULT, "crowd": CROWD, "iscrowd": CROWD, "is_crowd": CROWD}
OWN_ATTRIBUTES = ("score",)  # that our writers add
UNSET = ("", "0", "0.0", "false", "none", "no", "[]", "{}")


class Box(NamedTuple):
    label: str | int  # a class's name, or its place in the list of names
    xyxy: Corners
    kind: int = ORDINARY
    area: float | None = None
    line: int | None = None
    where: str = ""  # for a file in which lines do not help


@dataclass(slots=True)
class Record:
    """One image."""

    file: Path  # that holds its labels, or the image itself if none does
    image: Path
    boxes: list[Box]
    split: str | None = None
    size: tuple[float, float] = (0, 0)  # as the labels record it
    id: int | str | None = None
    categories: Mapping[int, str] = field(default_factory=dict)
    is_relative: bool = False  # the boxes are fractions of the image, not pixels
    written: str = ""  # the image's path, as a file about many images gives it
    is_model_labelled: bool = False  # as `yolov3 label` marked it
    unlabelled_classes: frozenset[str] = frozenset()  # that only other datasets in the same folder label

    @property
    def is_unlabelled(self) -> bool:
        return self.file is self.image

    def labelled_corners(self) -> set[tuple[str | int, Corners]]:
        return {(box.label, box.xyxy) for box in self.boxes}


@dataclass
class Reading:
    """All that a reader found."""

    format: str
    records: list[Record] = field(default_factory=list)
    names: Sequence[str] = ()
    names_file: Path | None = None  # where the names are, or are to be read from
    class_count: int | None = None  # as an index declares it
    problems: list[Problem] = field(default_factory=list)
    consulted: set[Path] = field(default_factory=set)  # indexes, lists and other files that no record points to
    undeclared: set[Path] = field(default_factory=set)  # images that the index does not give as train, val or test
    has_unused_labels: bool = False  # then an image that seems to have no labels may well have some
    _troubled: set[str] = field(default_factory=set)  # the stems of label files that could not be used
    _unused_attributes: set[str] = field(default_factory=lambda: set(OWN_ATTRIBUTES))

    @property
    def is_numbered(self) -> bool:
        """Whether the labels give classes by number."""
        return self.format in ("yolo", "list")

    @property
    def has_names(self) -> bool:
        return bool(self.names) or not self.is_numbered

    def labels(self) -> set[str | int]:
        return {box.label for record in self.records for box in record.boxes}

    def rename(self, names: Mapping[Any, str]) -> None:
        for record in self.records:
            record.boxes = [box._replace(label=names.get(box.label, box.label)) for box in record.boxes]

    def report(self, severity: Severity, file: Path, message: str, line: int | None = None) -> None:
        self.problems.append(Problem(severity, file, message, line))
        if severity == "skipped" and self.format != "yolo":  # whose labels are looked up from their images
            self._troubled.update([file.stem, without_image_suffix(file.stem)])

    def report_each(self, severity: Severity, files: Sequence[Path], message: str) -> None:
        """Name every file. Of many, only the first has `severity`, so that a command's warnings stay short."""
        if len(files) <= MAX_NAMED_WARNINGS:
            self.problems += [Problem(severity, file, message) for file in files]
            return
        self.problems.append(Problem(severity, files[0], f"{message}. There are {len(files):,} such files"))
        self.problems += [Problem("note", file, message) for file in files[1:]]

    def add_unlabelled(self, images: Iterable[tuple[Path, str | None]]) -> None:
        """Images, with their splits, that have no label file. Those whose labels we could not use are left out."""
        for image, split in images:
            others = (image.with_suffix(suffix) for layout, suffix in LABEL_SUFFIXES.items() if layout != self.format)
            if foreign := next((path for path in others if path.is_file()), None):
                self.report("skipped", foreign, f"the other labels are {self.format}; save this one in that format too")
            elif image.stem not in self._troubled:
                self.records.append(Record(image, image, [], split))

    def box_kind(self, file: Path, attributes: Mapping[str, object]) -> int:
        """Whether a box's attributes make it an ignore region. Any other that is set is named, once in a dataset."""
        kind = ORDINARY
        for name, value in attributes.items():
            if name in IGNORE_FLAGS:
                if is_set(value) and kind != DIFFICULT:
                    kind = IGNORE_FLAGS[name]
            elif name not in self._unused_attributes and str(value).strip().lower() not in UNSET:
                self._unused_attributes.add(name)
                self.report("note", file, f"boxes have the attribute {name!r}, which is not used")
        return kind

    @contextmanager
    def skipping(self, file: Path, line: int | None = None) -> Iterator[None]:
        """A fault in one image's labels leaves that image out, and the reading goes on."""
        try:
            yield
        except FileError as error:
            self.report("skipped", error.path, error.cause, error.line)
        except LabelError as error:
            self.report("skipped", file, str(error), error.line or line)


class LabelError(Exception):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def number(value: object, what: str, line: int | None = None) -> float:
    try:
        result = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not abs(result) < 1e15:
        raise LabelError(f"{what} is {'missing' if value is None else repr(value)[:40]}; it must be a number", line)
    return result


def class_number(text: str, line: int) -> int:
    value = number(text, "the class", line)
    if not value.is_integer() or not 0 <= value < MAX_CLASSES:
        raise LabelError(f"the class is {text}; it must be a whole number from 0", line)
    return int(value)


def recorded_size(width: object, height: object) -> tuple[float, float]:
    """(0, 0) if it is missing or garbled; the image itself is then the only authority."""
    try:
        size = number(width, "width"), number(height, "height")
    except LabelError:
        return 0, 0
    return size if min(size) >= 1 else (0, 0)


def class_name(value: object, what: str, line: int | None = None) -> str:
    name = "" if value is None else tidy_name(str(value))
    if not name:
        raise LabelError(f"{what} has no class name; give it one or delete it", line)
    return name


def are_fractions(boxes: Iterable[Box]) -> bool:
    """Whether boxes that should be in pixels are fractions of the image."""
    largest = 0.0
    for box in boxes:
        largest = max(largest, *box.xyxy)
        if largest > 1.01:
            return False
    return largest > 0


def id_text(value: object) -> str:
    """The same for 7, "7" and 7.0, which is how NumPy and pandas write ids."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, MAX_JSON_BYTES), object_hook=_without_outlines)
    except json.JSONDecodeError as error:
        raise FileError(path, f"not valid JSON ({error.msg}); export it again", error.lineno) from None
    except (RecursionError, ValueError):
        raise FileError(path, "its JSON is nested too deeply, or holds an endless number") from None


def _without_outlines(item: dict[str, Any]) -> dict[str, Any]:
    """Outlines are nine tenths of the memory that a COCO file takes. They matter only where there is no box."""
    polygons = item.pop("segmentation", None)
    if isinstance(polygons, list) and not item.get("bbox"):
        with suppress(TypeError, ValueError):  # the reader then asks for a bbox
            values = [value for polygon in polygons for value in polygon]
            left, top, right, bottom = bounds(zip(values[::2], values[1::2]))
            item["bbox"] = [left, top, right - left, bottom - top]
    return item

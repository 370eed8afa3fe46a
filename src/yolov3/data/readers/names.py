"""A dataset's class names: which file has them, and which name each label gets."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from yolov3.data.dataset import SPLIT_WORDS
from yolov3.data.readers.signs import kind_of, start_of
from yolov3.data.readers.yolo_index import Index
from yolov3.data.records import MAX_NAMED_WARNINGS, Reading, read_json
from yolov3.errors import FileError, listed
from yolov3.media.images import SUFFIXES
from yolov3.model.class_names import are_numbers, tidy_name
from yolov3.options.detection import Names
from yolov3.utils.files import read_lines, read_names, walk_files

NOT_CLASSES = ("__ignore__", "_background_")  # LabelMe's
NAMES_FILE = re.compile(
    r"(?i)(.*\.names|.*_darknet\.labels|.*classes\.txt|(obj\.|class_?|label_?)?names\.txt"
    r"|(labels?|class|categories|(class|label)_?(list|map))\.txt)(\.txt)?"
)
# Names that say "the classes of this dataset". coco.names or voc_classes.txt could be any model's.
OWN_NAMES_FILE = re.compile(r"(?i)_?(classes|obj|labels|names|darknet)\.\w+")
NAMES_ENTRY = re.compile(r"(?im)^(names|class_names|classes) *:")
PARTS_OF_A_DATASET = ("images", "labels", "obj", "obj_train_data", *SPLIT_WORDS)


def class_numbers(reading: Reading) -> tuple[tuple[str, ...], dict[str | int, int]]:
    """The dataset's class names, and for each label that boxes may have, its place among them."""
    labels = reading.labels()
    if not reading.is_numbered:
        is_listed = reading.format in ("coco", "mixed") or not labels.isdisjoint(reading.names)
        in_order = sorted((x for x in labels if isinstance(x, str)), key=lambda x: x.zfill(20) if x.isdecimal() else x)
        names = tuple(dict.fromkeys([*reading.names, *in_order] if is_listed else in_order))
        return names, {name: class_id for class_id, name in enumerate(names)}
    count = reading.class_count or max(map(int, labels), default=-1) + 1
    lines = reading.names or [str(number) for number in range(count)]
    numbers = [number for number, name in enumerate(lines) if name]  # a blank line takes a number, but is no class
    return tuple(lines[number] for number in numbers), {number: class_id for class_id, number in enumerate(numbers)}


def settle_names(reading: Reading, root: Path, files: Sequence[Path], given: Names) -> None:
    """Numbered labels get their names here. For labels that carry names, a file only gives the order."""
    found = [path for path in files if _is_names_file(path)]
    if given:
        reading.class_count = None
        if isinstance(given, str | os.PathLike):
            reading.names = _file_names(reading, Path(given).expanduser())
        else:
            reading.names = list(given)
    elif reading.names_file:
        reading.names = _file_names(reading, reading.names_file)
    elif reading.is_numbered and not reading.names:
        reading.names = _find_names(reading, root, files, found)
    elif not reading.is_numbered and are_numbers(reading.names):  # as is an empty list
        reading.names = _order_of_names(root, found) or reading.names
    if reading.class_count and reading.names and reading.class_count != len(reading.names):
        cause = f"it has {len(reading.names)} names, but the index declares {reading.class_count} classes"
        raise FileError(reading.names_file or root, f"{cause}; make them agree")
    reading.names = [tidy_name(name) for name in reading.names]
    if not reading.is_numbered:
        _name_numbers(reading)
    if not given:
        _report_unused(reading, found)


def _is_names_file(path: Path) -> bool:
    if not NAMES_FILE.fullmatch(path.name) or any(path.with_suffix(suffix).exists() for suffix in SUFFIXES):
        return False
    return not kind_of(path) and "::" not in start_of(path)  # CVAT's labelmap.txt has the colours of masks


def _file_names(reading: Reading, path: Path) -> list[str]:
    """The names in a file, with "" for each blank line that takes a class number, as in Darknet and labelImg."""
    reading.names_file = path
    names = read_names(path)
    if not names:
        reading.report("warning", path, "it is empty, so the classes have only numbers; write a name on each line")
    numbers = [line - 1 for line, _ in read_lines(path)]
    if not reading.is_numbered or not names or numbers[-1] == len(names) - 1:
        return names
    counted = [""] * (numbers[-1] + 1)
    for number, name in zip(numbers, names):
        counted[number] = name
    used = set(map(int, reading.labels()))
    if reading.class_count:
        return counted if reading.class_count == len(counted) else names
    if not used <= set(numbers):  # no box is of a blank class
        return names
    if max(used, default=0) >= len(names):
        return counted
    is_evenly_spaced = len({after - before for before, after in pairwise(numbers)}) <= 1
    if is_evenly_spaced or all(counted[number] == names[number] for number in used):
        return names
    cause = "this line is blank, and takes a class number as it does in Darknet and labelImg"
    reading.report("warning", path, f"{cause}; delete it if the labels do not count it", counted.index("") + 1)
    return counted


def _order_of_names(root: Path, found: list[Path]) -> Sequence[str]:
    nearest = [path for path in found if path.parent == root] or found
    lists = set(map(_object_classes, nearest))
    return lists.pop() if len(lists) == 1 else ()


def _object_classes(path: Path) -> tuple[str, ...]:
    return tuple(tidy_name(name) for name in read_names(path) if name not in NOT_CLASSES)


def _name_numbers(reading: Reading) -> None:
    """Converters from YOLO write each class's number where its name should be."""
    numbered = {str(number): name for number, name in enumerate(reading.names)}
    labels = reading.labels()
    if labels <= numbered.keys() and labels.isdisjoint(reading.names):
        reading.rename(numbered)


def _find_names(reading: Reading, root: Path, files: Sequence[Path], found: list[Path]) -> Sequence[str]:
    nearest = [path for path in found if path.parent == root] or found
    if not nearest and (names := _names_in_other_files(files)):
        return names
    nearest = nearest or _names_files_outside(root)
    if not nearest:
        _report_possible_names(reading, root, files)
        return ()
    sources = {tuple(read_names(path)): path for path in nearest}
    longest = max(sources, key=len)
    if all(names == longest[: len(names)] for names in sources):  # labelImg's file grows as classes are added
        return _file_names(reading, sources[longest])
    count = reading.class_count or max(map(int, reading.labels()), default=0) + 1
    fitting = [path for names, path in sources.items() if len(names) == count]
    if len(fitting) == 1 and len({path.parent for path in nearest}) == 1:  # voc_classes.txt beside coco_classes.txt
        return _file_names(reading, fitting[0])
    first, second, *_ = sources.values()
    reading.report("blocking", first, f"{second} lists other classes; keep only the right file, in {root}")
    return ()


def _names_in_other_files(files: Sequence[Path]) -> Sequence[str]:
    """From Label Studio's notes.json, or a YAML file that has names but no splits."""
    for path in files:
        if path.name == "notes.json":
            with suppress(FileError, KeyError, TypeError):
                by_id = {category["id"]: str(category["name"]) for category in read_json(path)["categories"]}
                return [by_id[number] for number in range(len(by_id))]
        elif path.suffix.lower() in (".yaml", ".yml") and NAMES_ENTRY.search(start_of(path)):
            own = Reading("yolo")
            Index(path).give_names(own)
            if own.names:
                return own.names
    return ()


def _names_files_outside(root: Path) -> list[Path]:
    """Those of the dataset of which `root` is a part, such as its labels or its val folder."""
    folder = root
    while folder.name.lower() in PARTS_OF_A_DATASET:
        folder = folder.parent
        own = [path for path in walk_files(folder, depth=0) if OWN_NAMES_FILE.fullmatch(path.name)]
        if found := list(filter(_is_names_file, own)):
            return found
    return []


def _report_possible_names(reading: Reading, root: Path, files: Sequence[Path]) -> None:
    inside = [path for path in files if path.parent == root and _could_hold_names(path, reading)]
    outside = list(filter(_is_names_file, walk_files(root.parent, depth=0)))
    for path in inside[:MAX_NAMED_WARNINGS] or outside:
        cause = "the classes have only numbers, because nothing shows that this file names them"
        reading.report("warning", path, f"{cause}; if it does, copy it to {root / 'classes.txt'}")


def _could_hold_names(path: Path, reading: Reading) -> bool:
    if path in reading.consulted or re.match("(?i)readme|licen[cs]e|requirements", path.name):
        return False
    if re.search("(?i)class|label|name|categor", path.stem):
        return path.suffix.lower() in (".txt", ".pbtxt", ".json", ".csv", "") and not kind_of(path)
    return path.suffix.lower() == ".txt" and bool(start_of(path).strip()) and not kind_of(path)


def _report_unused(reading: Reading, found: list[Path]) -> None:
    """Name each names file that says something else than the names in use."""
    in_use, _ = class_numbers(reading)
    troubled = {problem.file for problem in reading.problems}
    for path in found:
        if path == reading.names_file or path in troubled:
            continue
        try:
            names = _object_classes(path)
        except FileError as error:
            reading.report("note", path, f"it is not used: {error.cause}", error.line)
            continue
        if names != in_use[: len(names)]:
            is_reordered = reading.is_numbered and sorted(names) == sorted(in_use)
            message = f"its class names are not used; those in use start with {', '.join(in_use[:3])}"
            if not reading.is_numbered and (lacking := [repr(name) for name in in_use if name not in names]):
                message = f"it lacks the dataset's {listed(lacking)}, so its list of classes is not used"
            reading.report("warning" if is_reordered else "note", path, message)

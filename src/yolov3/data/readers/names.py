"""The file of class names that lies with a dataset."""

from collections.abc import Iterable
from pathlib import Path

from yolov3.errors import DatasetError
from yolov3.files import read_lines

NOT_CLASSES = ("__ignore__", "_background_")  # LabelMe's


def is_names_file(path: Path) -> bool:
    name = path.name.lower()
    return name.endswith((".names", "_darknet.labels", "classes.txt")) or name in ("labels.txt", "names.txt")


def read_names(path: Path) -> list[str]:
    return [line for _, line in read_lines(path) if line not in NOT_CLASSES]


def find_names(files: Iterable[Path]) -> list[str]:
    """The names in the shallowest such file; none if there is no file."""
    found = [path for path in files if is_names_file(path)]
    depth = min((len(path.parts) for path in found), default=0)
    lists = {tuple(read_names(path)): path for path in found if len(path.parts) == depth}
    if len(lists) > 1:
        raise DatasetError(f"{' and '.join(map(str, lists.values()))} list different classes; choose one with --names")
    return list(next(iter(lists), ()))

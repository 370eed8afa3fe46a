"""Reading users' text, and writing results without losing anything."""

import itertools
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from yolov3.errors import Yolov3Error

PathLike = str | os.PathLike[str]


def read_text(path: Path, limit: int = 16 << 20) -> str:
    """The text of a UTF-8 file of at most `limit` bytes, with plain line ends and no byte-order mark."""
    try:
        if path.stat().st_size > limit:
            raise Yolov3Error(f"{path} is over {limit >> 20} MB, the limit for this kind of file")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Yolov3Error(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Yolov3Error(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise Yolov3Error(f"{path}: not UTF-8 text (it may be UTF-16); save the file as UTF-8")
    return text


def read_lines(path: Path, limit: int = 16 << 20) -> list[tuple[int, str]]:
    """The stripped lines that hold something, each with its line number."""
    lines = enumerate(map(str.strip, read_text(path, limit).split("\n")), 1)
    return [(number, line) for number, line in lines if line]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path that becomes `path` once it is whole, so a crash or a full disk leaves the old file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def unused(path: Path) -> Path:
    """`path` if nothing is there, else the first free one of name-2, name-3 and so on."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([path], numbered) if not os.path.lexists(candidate))


def new_run_folder(task: str) -> Path:
    """Make runs/TASK, or runs/TASK-2 and so on."""
    while True:
        folder = unused(Path("runs", task))
        try:
            folder.mkdir(parents=True)
        except FileExistsError:  # another process took the name
            continue
        return folder


def safe_file_name(text: str) -> str:
    """Users' text as one part of a path, on any operating system."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.|[. ]$', "_", text[:60]) or "_"
    return f"{name}_" if re.fullmatch(r"(?i)con|prn|aux|nul|com\d|lpt\d", name) else name


def safe_cell(text: str) -> str:
    """Users' text as a CSV cell that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text

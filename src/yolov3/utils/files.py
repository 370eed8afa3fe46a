"""Reading users' text, and writing results without losing anything."""

import itertools
import os
import re
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import webencodings
from platformdirs import user_cache_path

from yolov3.errors import FileError

PathLike = str | os.PathLike[str]
MAX_TEXT_BYTES = 16 << 20
MAX_LINKS_TO_A_FOLDER = 100
RUNS_MARK = ".yolov3-runs"  # so that our own results are never taken for input


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise FileError(path, f"it is over {limit >> 20} MB, the limit for this kind of file")
            return file.readall()
    except OSError as error:
        raise FileError(path, f"cannot read it ({error.strerror})") from None


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """The text of a file of at most `limit` bytes, with plain line ends. It is UTF-8, or UTF-16 with its mark."""
    try:
        text, _ = webencodings.decode(read_bytes(path, limit), webencodings.UTF8, errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(path, "not UTF-8 text; save the file as UTF-8", line) from None
    if "\0" in text:
        raise FileError(path, "not UTF-8 text (it holds zero bytes); save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path, limit: int = MAX_TEXT_BYTES) -> list[tuple[int, str]]:
    """The stripped lines that hold something, each with its line number."""
    lines = enumerate(map(str.strip, read_text(path, limit).split("\n")), 1)
    return [(number, line) for number, line in lines if line]


def read_names(path: Path) -> list[str]:
    """A class name from each line that is not blank. Lines may start with their class numbers, as in `0: cat`."""
    lines = [line for _, line in read_lines(path)]
    numbered = [re.fullmatch(rf"{number}(?:\s*[:,]\s*|\s+)(.+)", line) for number, line in enumerate(lines)]
    names = [match[1] for match in numbered if match]
    is_numbered = len(set(names)) == len(lines) > 1  # "0 stars" and "1 stars" are whole names
    return names if is_numbered else lines


def read_yaml(path: Path) -> dict[str, Any]:
    """A YAML mapping with every value left as text, so that a class called `no` or `007` keeps its name."""
    import yaml

    text = read_text(path).expandtabs(4).replace("\xa0", " ")  # as pasted from a web page
    try:
        content = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise FileError(path, f"not valid YAML ({getattr(error, 'problem', error)})", mark and mark.line + 1) from None
    if not isinstance(content, dict):
        raise FileError(path, "it must hold lines of key: value")
    return content


def walk_files(folder: Path, depth: int | None = None) -> Iterator[Path]:
    """The files down to `depth` folders below `folder`, in order, but for hidden ones, our runs and links that loop."""
    visits: Counter[str] = Counter()
    for parent, folders, names in os.walk(folder, followlinks=True):
        base = Path(parent)
        if base.is_symlink():  # a maze of links has more paths than could ever be walked
            visits[target := os.path.realpath(base)] += 1
            if visits[target] > MAX_LINKS_TO_A_FOLDER:
                raise FileError(
                    folder, f"links in it lead to {target} over {MAX_LINKS_TO_A_FOLDER} times; give a subfolder"
                )
        is_deepest = depth is not None and len(base.parts) - len(folder.parts) >= depth
        visible = [] if is_deepest else [name for name in folders if not name.startswith((".", "__MACOSX"))]
        folders[:] = sorted(name for name in visible if not _is_loop(base / name) and not _is_ours(base / name))
        yield from (base / name for name in sorted(names) if not name.startswith("."))


def _is_ours(folder: Path) -> bool:
    return folder.name == "runs" and (folder / RUNS_MARK).exists()


def _is_loop(folder: Path) -> bool:
    return folder.is_symlink() and any(x.resolve().is_relative_to(folder.resolve()) for x in folder.parents[:-1])


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path that becomes `path` once it is whole, so a crash or a full disk leaves the old file."""
    with draft_beside(path) as temporary:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)


@contextmanager
def draft_beside(path: Path) -> Iterator[Path]:
    """A hidden name in the folder of `path`. What is still there afterwards is deleted."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def create_new(path: Path) -> bool:
    """Create an empty file, unless something is there. Of two processes that try at once, only one succeeds."""
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.touch(exist_ok=False)
    except (FileExistsError, IsADirectoryError):
        return False
    return True


def open_created(path: Path) -> BinaryIO:
    """The empty file from `create_new`, to write. Were it truncated, ext4 would write it to the disk as it closes."""
    return path.open("r+b")


def create_unused(path: Path) -> Path:
    """Create an empty file at `path` or, if that is taken, at the first free one of name-2, name-3 and so on."""
    return next(filter(create_new, _numbered(path)))


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    for number in itertools.count(2):
        yield path.with_stem(f"{path.stem}-{number}")


def is_free(folder: Path) -> bool:
    """Whether nothing is there, or only an empty folder."""
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def cache_folder() -> Path:
    return Path(os.environ.get("YOLOV3_CACHE") or user_cache_path("yolov3-toolkit"))


def new_run_folder(task: str) -> Path:
    """Make runs/TASK, or runs/TASK-2 and so on."""
    runs = Path("runs")
    runs.mkdir(exist_ok=True)
    (runs / RUNS_MARK).touch()
    for folder in _numbered(runs / task):
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def safe_file_name(text: str) -> str:
    """Users' text as one part of a path, on any operating system."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.|[. ]$', "_", text[:60]) or "_"
    return f"{name}_" if re.fullmatch(r"(?i)con|prn|aux|nul|com\d|lpt\d", name) else name


def safe_cell(text: str) -> str:
    """Users' text as a CSV cell that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text

"""What a path or a pattern stands for."""

import glob
from pathlib import Path

from yolov3.errors import ImageError
from yolov3.files import PathLike
from yolov3.images import SUFFIXES, find_images


def is_collection(source: PathLike) -> bool:
    """A folder or a pattern. A file that really has brackets in its name is a file."""
    path = Path(source).expanduser()
    return path.is_dir() or (glob.escape(str(path)) != str(path) and not path.exists())


def expand(source: PathLike) -> list[Path]:
    path = Path(source).expanduser()
    if "://" in str(source):
        raise ImageError(f"{source} is a URL; download the picture and give its path")
    if not is_collection(path):
        if not path.exists():
            raise ImageError(f"there is no file or folder {source}")
        return [path]
    found = []
    # Path.glob takes no absolute patterns.
    for match in [path] if path.is_dir() else map(Path, sorted(glob.glob(str(path), recursive=True))):  # noqa: PTH207
        found += find_images(match) if match.is_dir() else [match] * (match.suffix.lower() in SUFFIXES)
    if not found:
        raise ImageError(f"no pictures {'in' if path.is_dir() else 'match'} {source}")
    return list(dict.fromkeys(found))

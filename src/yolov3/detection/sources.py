"""What a source stands for: images, videos, a camera or a stream."""

import glob
import io
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from yolov3.detection.pipeline import OnError
from yolov3.errors import ImageError
from yolov3.media import images, video
from yolov3.media.arrays import snapshot
from yolov3.media.images import ImageLike
from yolov3.media.video import Address
from yolov3.utils.files import PathLike, walk_files

Source = ImageLike | int | Address


def is_collection(source: PathLike) -> bool:
    """A folder or a pattern. A file that really has brackets in its name is a file."""
    path = Path(source).expanduser()
    return "://" not in str(source) and (path.is_dir() or (glob.escape(str(path)) != str(path) and not path.exists()))


def is_single(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return not is_collection(source)
    if hasattr(source, "ndim"):  # an array or a tensor
        return source.ndim != 4
    return isinstance(source, bytes | io.IOBase) or hasattr(source, "shape") or not isinstance(source, Iterable)


def is_video(source: object) -> bool:
    return isinstance(source, Address) or (isinstance(source, Path) and source.suffix.lower() in video.SUFFIXES)


def expand(source: PathLike | int, with_videos: bool = True) -> list[Path | Address]:
    """`with_videos` says whether those in a folder count."""
    if isinstance(source, Path) and source.is_file():  # the usual case, for each image of a long list
        return [source]
    text = str(source)
    path = Path(text).expanduser()
    if "://" in text:
        return [_stream_address(text)]
    is_number = isinstance(source, int) or (isinstance(source, str) and text.isdecimal() and not path.exists())
    if is_number or re.fullmatch(r"/dev/(video\d+|v4l/.+)", text):
        return [Address(text)]
    if not is_collection(path):
        if not path.exists():
            raise ImageError(f"there is no file or folder {source}")
        return [path]
    # Path.glob takes no absolute patterns.
    matches = [path] if path.is_dir() else map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
    files = (file for match in matches for file in (walk_files(match) if match.is_dir() else [match]))
    suffixes = images.SUFFIXES | video.SUFFIXES if with_videos else images.SUFFIXES
    found: list[Path | Address] = [file for file in dict.fromkeys(files) if file.suffix.lower() in suffixes]
    if not found:
        kinds = "images or videos" if with_videos else "images"
        raise ImageError(f"no {kinds} {'in' if path.is_dir() else 'match'} {source}")
    return found


def each_input(source: Any, on_error: OnError, with_videos: bool = True) -> Iterator[Any]:
    """The images and videos in `source`, which may be one, a folder, a pattern, or any iterable of those."""
    if isinstance(source, str | os.PathLike | int):
        yield from expand(source, with_videos)
    elif is_single(source):
        yield source
    else:
        # Images are taken ahead of their turn, and meanwhile a camera or an animation may refill the same one.
        is_borrowed = not isinstance(source, list | tuple | np.ndarray)
        for item in source:
            try:
                yield from each_input(snapshot(item) if is_borrowed else item, on_error, with_videos)
            except ImageError as error:
                on_error(error)


def in_frame_order(sources: Iterable[Path | Address]) -> list[Path | Address]:
    """Each run of images is sorted with its numbers by value, so that frame2.jpg comes before frame10.jpg."""

    def words_and_numbers(image: Path | Address) -> list[str | int]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(image))]

    ordered: list[Path | Address] = []
    for are_videos, run in itertools.groupby(sources, is_video):
        members = list(run)
        ordered += members if are_videos else sorted(members, key=words_and_numbers)
    return ordered


def told_apart(sources: Iterable[Path | Address]) -> Iterator[Path | Address]:
    """A recorder's channels often differ only in the query, which is never shown. Later ones get #2, #3 and so on."""
    counts: Counter[str] = Counter()
    for source in sources:
        if isinstance(source, Address):
            counts[source.public] += 1
            source = Address(source.location, counts[source.public])
        yield source


def _stream_address(url: str) -> Address:
    address = Address(url)
    scheme = url.partition("://")[0].lower()
    if PurePosixPath(str(address)).suffix.lower() in images.SUFFIXES:
        raise ImageError(f"{address} is a URL; download the image and give its path")
    if scheme not in video.SCHEMES:
        raise ImageError(f"cannot open {address}: a stream's URL begins with {', '.join(video.SCHEMES)}")
    return address

"""The quick way to decode an ordinary JPEG. Pillow gives the same pixels, but holds Python's lock far longer."""

import math
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from yolov3.media.image_files import MAX_PIXELS
from yolov3.ops.size import Size
from yolov3.utils.files import PathLike

try:
    import simplejpeg
except ModuleNotFoundError:  # it has no wheels for the newest Pythons, where Pillow decodes every JPEG
    simplejpeg = None

SUFFIXES = (".jpg", ".jpeg")
SIGNATURE = b"\xff\xd8\xff"
MARKER = 0xFF
APP1 = 0xE1  # the segment that holds EXIF and XMP
START_OF_SCAN = 0xDA
MAX_BYTES = 100_000_000  # a larger file is left to Pillow, which does not hold all of it
HEADER_BYTES = 1 << 16
SCALES = (8, 4, 2)  # by which the decoder can reduce an image


class PlainJpeg(NamedTuple):
    """An upright JPEG in grey or in the usual colours."""

    source: PathLike | bytes
    data: bytes
    size: Size

    def decode(self, reduction: int) -> np.ndarray | None:
        """RGB pixels, up to `reduction` times smaller than `size`. None if the file is damaged."""
        try:
            if reduction < 2:
                return simplejpeg.decode_jpeg(self.data)
            scale = next((scale for scale in SCALES if scale <= min(reduction, *self.size)), 1)
            width, height = (math.ceil(side / scale) for side in self.size)
            return simplejpeg.decode_jpeg(self.data, min_height=height, min_width=width)
        except ValueError:
            return None


def open_plain_jpeg(source: object, max_bytes: int = MAX_BYTES) -> PlainJpeg | None:
    """None unless `source` is such a JPEG, as a file or as bytes."""
    if simplejpeg is None or not isinstance(source, str | os.PathLike | bytes):
        return None
    try:
        data = source if isinstance(source, bytes) else _content(os.fspath(source), max_bytes)
        if not data.startswith(SIGNATURE):
            return None
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        is_plain = colours in ("YCbCr", "Gray") and width * height <= MAX_PIXELS and _is_upright(data)
    except (ValueError, LookupError, SyntaxError, OSError, struct.error):
        return None
    return PlainJpeg(source, data, Size(width, height)) if is_plain else None


def plain_jpeg_size(path: PathLike) -> Size | None:
    """The size of such a JPEG, from the start of its file. None for anything else, and for a very long header."""
    if not os.path.isfile(path):  # noqa: PTH113 (what is read from a pipe would be gone)
        return None
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            jpeg = open_plain_jpeg(file.read(HEADER_BYTES))
    except (OSError, ValueError):
        return None
    return jpeg.size if jpeg else None


def _content(path: str, max_bytes: int) -> bytes:
    if not path.lower().endswith(SUFFIXES) or not 0 < os.stat(path).st_size <= max_bytes:  # noqa: PTH116
        return b""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path would take longer than the rest)
        return file.readall()


def _is_upright(data: bytes) -> bool:
    for payload in _app1_segments(data):
        if payload.startswith(b"Exif\0\0"):
            exif = Image.Exif()
            exif.load(payload)
            if exif.get(ExifTags.Base.Orientation, 1) != 1:
                return False
        elif b"tiff:Orientation" in payload:
            return False
    return True


def _app1_segments(data: bytes) -> Iterator[bytes]:
    start = 2
    while True:
        marker, kind, length = struct.unpack_from(">BBH", data, start)
        if marker != MARKER or kind == MARKER:
            raise ValueError("there are bytes between the segments")
        if kind == START_OF_SCAN:
            return
        if kind == APP1:
            yield data[start + 4 : start + 2 + length]
        start += 2 + length

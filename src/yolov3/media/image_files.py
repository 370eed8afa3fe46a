"""Open image files with Pillow's decoders, under our own limit, and leave Pillow's settings as they were."""

import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import IO

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import (
    BITSPERSAMPLE,
    EXTRASAMPLES,
    IMAGELENGTH,
    IMAGEWIDTH,
    PLANAR_CONFIGURATION,
    TILELENGTH,
    TILEWIDTH,
    TiffImageFile,
)

MAX_PIXELS = 250_000_000
TOO_LARGE = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels"
LARGEST_USUAL_TILE = 4096**2
# Pillow knows more, but some of those start other programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
DARK_HIGH_BYTE = 16  # below it, the high bytes alone hold too little of the image
NATIVE_ORDER = "L" if sys.byteorder == "little" else "B"
OTHER_ORDER = {"L": "B", "B": "L"}

Opener = Callable[[IO[bytes], str], ImageFile]
_lifting_limit = threading.Lock()


def open_image(file: IO[bytes]) -> ImageFile:
    """Read the header. `Image.open` would refuse a phone's 200 megapixels, unless its limit were raised for all."""
    file.seek(0)
    for opener in _openers(file.read(16)):
        with suppress(SyntaxError, IndexError, TypeError, struct.error):  # how a decoder declines a file
            image = _read_header(opener, file)
            _check_size(image)
            return image
    raise UnidentifiedImageError


def load(image: Image.Image) -> None:
    """Decode the pixels of an image from `open_image`."""
    if isinstance(image, TiffImageFile):  # it applies Pillow's limit again, if it has to find the memory itself
        image.im = Image.new(image.mode, (image.tag_v2[IMAGEWIDTH], image.tag_v2[IMAGELENGTH]), None).im
    image.load()


def has_16_bit_colour(image: Image.Image) -> bool:
    """Whether Pillow, which holds colour in 8 bits, is about to drop the low byte of each sample."""
    if not (isinstance(image, ImageFile) and image.tile and image.mode in ("RGB", "RGBA")):
        return False
    if isinstance(image, TiffImageFile):
        is_premultiplied = image.tag_v2.get(EXTRASAMPLES) == (1,)  # which cannot be undone a byte at a time
        return image.tag_v2[BITSPERSAMPLE][0] == 16 and not is_premultiplied
    return image.format == "PNG" and ";16" in str(image.tile[0].args)


def read_16_bit_colour(image: Image.Image) -> np.ndarray:
    """All 16 bits, as [height, width, channels]. The file is decoded twice: for the high bytes, and for the low."""
    assert isinstance(image, ImageFile) and image.fp
    file = image.fp

    def decode(rawmode: Callable[[str], str]) -> np.ndarray:
        copy = open_image(file)
        copy.seek(image.tell())
        for index, tile in enumerate(copy.tile):
            name, *rest = tile.args if isinstance(tile.args, tuple) else [str(tile.args)]
            copy.tile[index] = tile._replace(args=(rawmode(name), *rest))
        load(copy)
        return np.asarray(copy)

    if image.tile[0].args == "LA;16B":  # its four bytes fit into the four channels
        return decode(lambda _: "RGBA").view(">u2")
    order = _byte_order(image)
    samples = decode(lambda name: f"{name.partition(';')[0]};16{order}").astype(np.uint16)
    if _has_compressed_planes(image) and samples[..., :3].max() < DARK_HIGH_BYTE:
        raise ValueError("it has 10 or 12 bits in compressed planes; save it with interleaved channels")
    samples <<= 8
    samples |= decode(lambda name: f"{name.partition(';')[0]};16{OTHER_ORDER[order]}")
    return samples


def _has_compressed_planes(image: ImageFile) -> bool:
    """Of such a TIFF, Pillow gives the high bytes whichever are asked for."""
    return isinstance(image, TiffImageFile) and image.use_load_libtiff and image.tag_v2.get(PLANAR_CONFIGURATION) == 2


def _byte_order(image: ImageFile) -> str:
    """Of the samples that reach Pillow's unpacker: L for little-endian or B for big-endian."""
    if not isinstance(image, TiffImageFile):
        return "B"
    if not image.use_load_libtiff:
        return "L" if image.tag_v2.prefix == b"II" else "B"
    return NATIVE_ORDER


def _read_header(opener: Opener, file: IO[bytes]) -> ImageFile:
    with suppress(Image.DecompressionBombError, Image.DecompressionBombWarning):
        file.seek(0)
        return opener(file, "")
    # Since Pillow 13.1, some decoders apply its limit themselves. It is lifted only while such a header is read.
    with _lifting_limit:
        limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
        try:
            file.seek(0)
            return opener(file, "")
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            raise ValueError(TOO_LARGE) from None
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _openers(start: bytes) -> Iterator[Opener]:
    """The decoders that may know a file that begins with `start`."""
    Image.preinit()
    for name in FORMATS:
        if name not in Image.OPEN:
            Image.init()
        opener, accepts = Image.OPEN[name]
        if accepts and accepts(start) is True:
            yield opener
    if start[4:8] == b"ftyp":
        if not find_spec("pillow_heif"):  # people who want no GPL code remove it
            raise ValueError("it may be HEIC, which needs pillow-heif: pip install pillow-heif")
        from pillow_heif import HeifImageFile  # slow to import

        yield HeifImageFile


def _check_size(image: ImageFile) -> None:
    pixels = image.width * image.height
    if pixels > MAX_PIXELS:
        raise ValueError(TOO_LARGE)
    if isinstance(image, TiffImageFile):  # libtiff takes the memory for a whole tile
        tile_pixels = int(image.tag_v2.get(TILEWIDTH, 0)) * int(image.tag_v2.get(TILELENGTH, 0))
        if tile_pixels > max(2 * pixels, LARGEST_USUAL_TILE):
            raise ValueError("its tiles are far larger than the image")

"""Any image, to upright 8-bit RGB."""

import io
import os
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from yolov3.errors import ImageError
from yolov3.media.image_files import has_16_bit_colour, load, open_image, read_16_bit_colour
from yolov3.media.jpeg import open_plain_jpeg, plain_jpeg_size
from yolov3.media.pixels import WHITES, to_rgb
from yolov3.ops.size import Size
from yolov3.utils.files import PathLike, walk_files

ImageLike = PathLike | bytes | Image.Image | np.ndarray

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .bmp .gif .tif .tiff .webp .heic .heif .avif .ppm .pgm .pnm .jp2".split()
)
TURNS = {  # what undoes each EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The peak memory of decoding, as measured: for opaque 8-bit images in the usual formats, and for any other.
LEAN_BYTES_PER_PIXEL = 15
MOST_BYTES_PER_PIXEL = 28
# MP4 and QuickTime, but not HEIC and AVIF, which share their container; Matroska and WebM; AVI; FLV; MPEG.
VIDEO_START = re.compile(rb"(?s)....ftyp(?!hei|hev|mif|msf|avi|crx)|\x1aE\xdf\xa3|RIFF....AVI |FLV\x01|\0\0\x01\xba")
DECODING_ERRORS = (OSError, ValueError, TypeError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError)


class DecodedImage(NamedTuple):
    pixels: np.ndarray  # uint8 RGB, perhaps decoded at reduced size
    size: Size  # at full size


class DecodingCost(NamedTuple):
    size: Size  # upright
    pixels: int  # that are decoded
    memory_bytes: int  # at the peak


def read_image(source: ImageLike, reduction: Callable[[Size], int] | None = None) -> DecodedImage:
    """`reduction` says how many times smaller an image of some size may come back, which saves decoding a JPEG."""
    if isinstance(source, np.ndarray):
        pixels = to_rgb(source)
        return DecodedImage(pixels, Size(pixels.shape[1], pixels.shape[0]))
    jpeg = open_plain_jpeg(source)
    if jpeg and (decoded := jpeg.decode(reduction(jpeg.size) if reduction else 1)) is not None:
        return DecodedImage(decoded, jpeg.size)
    with _opened(source) as image:
        size = Size(*image.size)
        if has_16_bit_colour(image):
            orientation = _header_orientation(image)
            rgb = _from_deep(read_16_bit_colour(image), image)
        else:
            if image is source:
                image.load()
            else:
                _reduce(image, reduction)
                load(image)
            orientation = _orientation(image)
            rgb = _in_rgb(image)
        pixels = np.asarray(rgb.transpose(TURNS[orientation]) if orientation > 1 else rgb)
    return DecodedImage(pixels, Size(size.height, size.width) if orientation > 4 else size)


def read_header(source: PathLike | bytes) -> tuple[Size, int]:
    """An image's size as it is stored, and its EXIF orientation, without decoding it."""
    if not isinstance(source, bytes) and (size := plain_jpeg_size(source)):
        return size, 1
    with _opened(source) as image:
        return Size(*image.size), _header_orientation(image)


def estimate_decoding(source: PathLike | bytes, reduction: Callable[[Size], int] | None = None) -> DecodingCost:
    """What `read_image` would take, from the header alone."""
    with _opened(source) as image:
        size = Size(*image.size)
        if _header_orientation(image) > 4:
            size = Size(size.height, size.width)
        is_plain = image.mode in ("1", "L", "P", "RGB") and not (
            image.has_transparency_data or has_16_bit_colour(image)
        )
        is_lean = is_plain and image.format not in ("WEBP", "AVIF", "JPEG2000")
        # A JPEG of several scans is held whole, as 16-bit coefficients, however small it is decoded.
        coefficient_bytes = 2 * len(image.getbands()) * image.width * image.height if _is_jpeg(image) else 0
        _reduce(image, reduction)
        pixels = image.width * image.height
    memory_bytes = pixels * (LEAN_BYTES_PER_PIXEL if is_lean else MOST_BYTES_PER_PIXEL)
    return DecodingCost(size, pixels, max(memory_bytes, coefficient_bytes))


def find_images(folder: Path) -> list[Path]:
    """The images in and below `folder`, in order of name."""
    return [path for path in walk_files(folder) if path.suffix.lower() in SUFFIXES]


def without_image_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if (dot + suffix).lower() in SUFFIXES else name


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return int(orientation) if orientation in TURNS else 1


def _header_orientation(image: Image.Image) -> int:
    """Pillow turns a TIFF by itself, and would decode a whole PNG to look for EXIF after the pixels."""
    if image.format == "TIFF":
        return 1
    header = Image.Image()
    header.info = image.info
    return _orientation(header)


def _is_jpeg(image: Image.Image) -> bool:
    return image.format in ("JPEG", "MPO")


def _reduce(image: Image.Image, reduction: Callable[[Size], int] | None) -> None:
    """Have a JPEG decoded at a reduced size. A HEIF would give its thumbnail instead."""
    if reduction and _is_jpeg(image) and (factor := reduction(Size(*image.size))) > 1:
        image.draft(None, (max(image.width // factor, 1), max(image.height // factor, 1)))


def _in_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;"):
        return _from_deep(np.asarray(image), image)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    if image.mode != "RGBA":
        image = image.convert("LA" if image.mode == "La" else "RGBA")
    canvas = Image.new("RGB", image.size, "white")
    canvas.paste(image, mask=image)
    return canvas


def _from_deep(samples: np.ndarray, image: Image.Image) -> Image.Image:
    """`samples` are those of `image`, in more than 8 bits."""
    samples = np.atleast_3d(samples)
    if (key := image.info.get("transparency")) is not None:
        is_visible = (samples != key).any(axis=2)
        samples = np.dstack([samples, is_visible])
    if samples.shape[2] in (2, 4) and not samples[..., -1].any():  # in a file, that is alpha and no padding
        return Image.new("RGB", samples.shape[1::-1], "white")
    # A colour profile marks a developed photo, which uses all 16 bits however dark it is. Raw frames have none.
    is_developed = samples.dtype.itemsize == 2 and (image.info.get("icc_profile") or "srgb" in image.info)
    return Image.fromarray(to_rgb(samples, WHITES[-1] if is_developed else None))


@contextmanager
def _opened(source: PathLike | bytes | Image.Image) -> Iterator[Image.Image]:
    if not isinstance(source, str | os.PathLike | bytes | Image.Image):
        raise ImageError(f"an image is a path, bytes, a PIL image or an RGB array, not a {type(source).__name__}")
    name = "the image" if isinstance(source, bytes | Image.Image) else source
    try:
        if isinstance(source, Image.Image):
            yield source
        else:
            with _as_file(source) as file, closing(open_image(file)) as image:
                yield image
    except UnidentifiedImageError:
        if isinstance(source, bytes) and VIDEO_START.match(source):
            raise ImageError("this is a video, not an image; send its frames, or use `yolov3 detect`") from None
        subject = "the data" if isinstance(source, bytes) else name
        raise ImageError(f"{subject} is not an image of a kind that can be read, or is damaged") from None
    except (ImageError, *DECODING_ERRORS) as error:
        traceback.clear_frames(error.__traceback__)  # or whoever keeps the error would keep the half-decoded pixels
        raise ImageError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def _as_file(source: PathLike | bytes) -> IO[bytes]:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    path = Path(source)
    return path.open("rb") if path.is_file() else io.BytesIO(path.read_bytes())  # a pipe cannot seek

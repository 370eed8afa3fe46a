"""Boxes and labels on images."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple, Unpack

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFont

from yolov3.errors import Yolov3Error
from yolov3.media.colours import Colour, class_colours, is_light, parse_colours, track_colour
from yolov3.media.images import read_image
from yolov3.media.label_layout import LabelLayout, Rectangle
from yolov3.ops.size import Size
from yolov3.options.drawing import DrawOptions

log = logging.getLogger(__name__)
MAX_JPEG_SIDE = 65_500
MAX_SCALE = 10  # of lines and letters, which grow with the image
MAX_LABEL_LETTERS = 80
LARGEST_CACHED_FONT = 36  # that of a 1080p video; larger labels would take too much memory
HEAT = ((0, 0, 0), (85, 15, 110), (190, 55, 85), (250, 140, 10), (250, 255, 165))  # from cold to hot

# Pillow's own font has only Latin letters. For other scripts, the first of these that is installed and has them.
SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc", "DroidSansFallbackFull.ttf"),
    *("Arial Unicode.ttf", "PingFang.ttc", "Hiragino Sans GB.ttc", "arial.ttf", "msyh.ttc", "malgun.ttf"),
)


class Mark(NamedTuple):
    xyxy: Sequence[float]
    colour: Colour
    text: str = ""
    short: str = ""  # where there is no room for the text
    is_essential: bool = True  # its text may cover objects, if it must


def draw_detections(
    image: Image.Image,
    xyxy: np.ndarray,
    class_id: np.ndarray,
    names: Sequence[str],
    confidence: np.ndarray | None = None,
    track_id: np.ndarray | None = None,
    **options: Unpack[DrawOptions],
) -> Image.Image:
    """Draw on `image`. A box with several labels is drawn once, with all of them.

    In a crowd, a label shrinks to the track's id or the score, or is left out. The first of each class is kept whole,
    so that it explains the colour.
    """
    colours = class_colours(names)
    chosen_colours = parse_colours(options.get("colours") or {}, names)
    scores = confidence.tolist() if confidence is not None and options.get("scores", True) else None
    marks: dict[tuple[float, ...], Mark] = {}
    named = set()
    for row, (box, label) in enumerate(zip(map(tuple, xyxy.tolist()), class_id.tolist())):
        score = "" if scores is None else f"{scores[row]:.0%}"
        track = "" if track_id is None else f"#{track_id[row]}"
        text = f"{track} {legible(names[label], label)} {score}".strip()
        if first := marks.get(box):
            marks[box] = first._replace(text=f"{first.text}, {text}")
            continue
        colour = colours[label] if track_id is None else track_colour(int(track_id[row]))
        marks[box] = Mark(box, chosen_colours.get(label, colour), text, track or score, label not in named)
        named.add(label)
    shown = [mark if options.get("labels", True) else Mark(mark.xyxy, mark.colour) for mark in marks.values()]
    return draw_marks(image, shown, options.get("line_width"), options.get("font_size"))


def drawing_scale(size: tuple[int, int]) -> float:
    """Of lines and letters, which grow with the image."""
    return min(sum(size) / 1100, min(size) / 100, MAX_SCALE)


def draw_marks(
    image: Image.Image, marks: Sequence[Mark], line_width: int | None = None, font_size: int | None = None
) -> Image.Image:
    """Draw on `image`. Earlier marks get the better places for their labels, and their boxes lie on top."""
    scale = drawing_scale(image.size)
    line_width = line_width or max(round(2 * scale), 1)
    font_size = font_size or max(round(13 * scale), 10)
    boxes = [_pixels(mark.xyxy) for mark in marks]
    draw = ImageDraw.Draw(image)
    for mark, (left, top, right, bottom) in reversed(list(zip(marks, boxes))):
        draw.rectangle((left, top, right - 1, bottom - 1), outline=mark.colour, width=line_width)
    if any(mark.text for mark in marks):
        _draw_labels(image, marks, boxes, font_size)
    return image


def _draw_labels(image: Image.Image, marks: Sequence[Mark], boxes: list[Rectangle], font_size: int) -> None:
    widest = max(_tag_width(mark.text, font_size) for mark in marks)
    height = _line_height(font_size)
    layout = LabelLayout(boxes, Size(*image.size), Size(widest, height))
    labelled = [(mark, box) for mark, box in zip(marks, boxes) if mark.text]
    labelled.sort(key=lambda pair: not pair[0].is_essential)
    most = max(image.width * image.height // (2 * height) ** 2, 1)  # about as many as would paper over the image
    for mark, box in labelled[:most]:
        for text in filter(None, (mark.text, mark.short)):
            if corner := layout.place(box, _tag_width(text, font_size), may_cover=mark.is_essential):
                image.paste(tag_image(text, mark.colour, font_size), corner)
                break


def tag_image(text: str, colour: Colour, font_size: int) -> Image.Image:
    """A label on its box's colour. It may be shared, so it must not be drawn on."""
    render = _cached_tag if font_size <= LARGEST_CACHED_FONT else _rendered_tag
    return render(text, colour, font_size)


def with_heatmap(pixels: np.ndarray, heatmap: np.ndarray) -> np.ndarray:
    """`heatmap`, from 0 to 1, laid over the dimmed image. The square root brings out the weak responses."""
    dimmed = Image.fromarray(pixels).point([round(0.45 * level) for level in range(256)] * 3)
    heat = Image.fromarray((np.sqrt(heatmap) * 255).astype(np.uint8)).resize(dimmed.size, Image.Resampling.BILINEAR)
    ramps = [np.interp(range(256), np.linspace(0, 255, len(HEAT)), channel) for channel in zip(*HEAT)]
    heat.putpalette((0.75 * np.stack(ramps, 1)).astype(np.uint8).tobytes())
    return np.asarray(ImageChops.add(dimmed, heat.convert("RGB")))


def preview(path: Path, side: int = 560) -> tuple[Image.Image, float]:
    """An image scaled to `side` pixels along its longer side, and the scale."""
    pixels, size = read_image(path, lambda size: max(size) // side)
    scale = side / max(size)
    return Image.fromarray(pixels).resize((math.ceil(size.width * scale), math.ceil(size.height * scale))), scale


def contact_sheet(images: Sequence[Image.Image]) -> Image.Image:
    columns = math.ceil(math.sqrt(len(images)))
    width, height = (max(sides) + 6 for sides in zip(*(image.size for image in images)))
    sheet = Image.new("RGB", (columns * width, math.ceil(len(images) / columns) * height), "white")
    for place, image in enumerate(images):
        row, column = divmod(place, columns)
        sheet.paste(image, (column * width + (width - image.width) // 2, row * height + (height - image.height) // 2))
    return sheet


def save_image(image: Image.Image, path: Path) -> None:
    if (
        path.suffix.lower() not in (".jpg", ".png")
        and Image.registered_extensions().get(path.suffix.lower()) not in Image.SAVE
    ):
        raise Yolov3Error(f"cannot write an image as {path.name}; end the name in .jpg or .png")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_image(image, path)


def write_image(image: Image.Image, file: Path | BinaryIO, format: str | None = None) -> None:
    image.save(file, format, quality=92, compress_level=2)


def image_suffix(size: tuple[int, int]) -> str:
    return ".jpg" if max(size) <= MAX_JPEG_SIDE else ".png"


@lru_cache(maxsize=4096)
def legible(name: str, class_id: int) -> str:
    """`name`, or the class's number if no font here can draw it."""
    if font_for(name) is not None:
        return " ".join(name.split())
    log.warning("No installed font has the letters of %r, so images show its number. Noto Sans CJK may.", name)
    return f"class {class_id}"


def font_for(text: str) -> str | None:
    """The path of a font that has every letter of `text`; "" for Pillow's own."""
    letters = {letter for letter in text if not letter.isascii() and not letter.isspace()}
    for name in ("", *SYSTEM_FONTS):
        if (path := _font_path(name)) is not None and all(_has_letter(path, letter) for letter in letters):
            return path
    return None


def _pixels(xyxy: Sequence[float]) -> Rectangle:
    left, top, right, bottom = map(round, xyxy)
    return left, top, max(right, left + 1), max(bottom, top + 1)


def _rendered_tag(text: str, colour: Colour, font_size: int) -> Image.Image:
    """It is put together from words, which are few, and so are rendered once."""
    tag = Image.new("RGB", (_tag_width(text, font_size), _line_height(font_size)), colour)
    left = _gap(font_size)
    for word in _words(text, font_size):
        tag.paste((0, 0, 0) if is_light(colour) else (255, 255, 255), (left, 0), word)
        left += word.width + _gap(font_size)
    return tag


_cached_tag = lru_cache(maxsize=1024)(_rendered_tag)


@lru_cache(maxsize=8192)
def _tag_width(text: str, font_size: int) -> int:
    words = _words(text, font_size)
    return sum(word.width for word in words) + _gap(font_size) * (len(words) + 1) if words else 0


def _words(text: str, font_size: int) -> list[Image.Image]:
    return [_word(word, font_size) for word in text[:MAX_LABEL_LETTERS].split()]


def _gap(font_size: int) -> int:
    return round(font_size * 0.3)


@lru_cache(maxsize=512)
def _word(text: str, size: int) -> Image.Image:
    """A mask of the letters."""
    font = _font(font_for(text) or "", size)
    mask = Image.new("L", (math.ceil(font.getlength(text)), _line_height(size)))
    ImageDraw.Draw(mask).text((0, size), text, 255, font, anchor="ls")
    return mask


def _line_height(font_size: int) -> int:
    return round(font_size * 1.35)


@cache
def _font_path(name: str) -> str | None:
    with suppress(OSError):
        return str(ImageFont.truetype(name).path) if name else ""
    return None


@lru_cache(maxsize=32)
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size) if path else ImageFont.load_default(size)  # type: ignore[return-value]


@cache
def _has_letter(path: str, letter: str) -> bool:
    drawn, missing = (bytes(_font(path, 16).getmask(text)) for text in (letter, "\U0010ffff"))
    return drawn != missing

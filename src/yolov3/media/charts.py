"""The few kinds of chart that the reports need, drawn by Pillow. A plotting library would add 80 MB to the install."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageColor, ImageDraw, ImageFont

from yolov3.media.drawing import font_for

PIXEL_RATIO = 1.5  # pixels of a chart to one CSS pixel
PALETTE = ("#2563eb", "#ea7a0c", "#16a34a", "#dc2626", "#9333ea", "#92542d", "#ec6fb8", "#737373", "#a3a310", "#06b6d4")
INK = "#1f2937"
GRID = "#e5e7eb"
FONT_SIZE = 19
LINE_HEIGHT = 27
GAP = 9
OVERSAMPLING = 3  # Pillow's lines are jagged, so they are drawn larger and then reduced
MOST_TICKS = 6
CELL = 48

Range = tuple[float, float]  # the values at the left and the right, or at the bottom and the top


class Series(NamedTuple):
    x: ArrayLike
    y: ArrayLike
    label: str = ""  # in the legend
    colour: str = PALETTE[0]  # in CSS's notation, perhaps with an alpha
    kind: Literal["line", "dots", "rings", "bars"] = "line"
    size: float = 2.5  # a line's width or a mark's radius in pixels, or a bar's width in units of x


@dataclass(frozen=True)
class Chart:
    """A range that is not given runs from 0 to a little past the data."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    x_range: Range | None = None
    y_range: Range | None = None

    def draw(self, width: int = 540, height: int = 460) -> Image.Image:
        """The legend comes below that height."""
        x_range = self.x_range or _from_zero([series.x for series in self.series])
        y_range = self.y_range or _from_zero([series.y for series in self.series])
        x_ticks, y_ticks = _ticks(x_range), _ticks(y_range)
        left = LINE_HEIGHT + 2 * GAP + max(map(_width, y_ticks.values()))
        top = LINE_HEIGHT + 2 * GAP
        right = width - 3 * GAP
        bottom = height - 2 * LINE_HEIGHT - 2 * GAP
        legend = _legend([series for series in self.series if series.label], width - left)
        image = Image.new("RGB", (width, height + legend.height), "white")
        image.paste(legend, (left, height))

        pen = ImageDraw.Draw(image)
        for value, text in x_ticks.items():
            x = left + _share(value, x_range) * (right - left)
            pen.line([x, top, x, bottom], GRID)
            _write(image, text, x, bottom + LINE_HEIGHT * 0.7)
        for value, text in y_ticks.items():
            y = bottom - _share(value, y_range) * (bottom - top)
            pen.line([left, y, right, y], GRID)
            _write(image, text, left - GAP - _width(text) / 2, y)
        pen.line([left, top, left, bottom, right, bottom], INK)
        _write(image, self.title, (left + right) / 2, top / 2, FONT_SIZE + 2)
        _write(image, self.x_label, (left + right) / 2, height - LINE_HEIGHT * 0.8)
        _write(image, self.y_label, GAP + LINE_HEIGHT / 3, (top + bottom) / 2, is_turned=True)
        _draw_series(image, (left, top, right, bottom), self.series, x_range, y_range)
        return image


def matrix_chart(
    counts: np.ndarray, rows: Sequence[str], columns: Sequence[str], title: str, x_label: str, y_label: str
) -> Image.Image:
    """Each cell shows its count, and is as dark as its share of its row."""
    cell = max(CELL, _width(str(counts.max())) + GAP)
    left = LINE_HEIGHT + 2 * GAP + max(map(_width, rows))
    top = LINE_HEIGHT + 2 * GAP if title else GAP
    right = left + cell * len(columns)
    bottom = top + cell * len(rows)
    image = Image.new("RGB", (right + GAP, bottom + max(map(_width, columns)) + LINE_HEIGHT + 2 * GAP), "white")
    pen = ImageDraw.Draw(image, "RGBA")
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    for (row, column), share in np.ndenumerate(shares):
        x = left + column * cell
        y = top + row * cell
        pen.rectangle([x + 1, y + 1, x + cell - 1, y + cell - 1], (15, 60, 150, round(10 + 245 * share)))
        if count := counts[row, column]:
            _write(image, str(count), x + cell / 2, y + cell / 2, colour="white" if share > 0.55 else INK)
    for row, name in enumerate(rows):
        _write(image, name, left - GAP - _width(name) / 2, top + (row + 0.5) * cell)
    for column, name in enumerate(columns):
        _write(image, name, left + (column + 0.5) * cell, bottom + GAP + _width(name) / 2, is_turned=True)
    _write(image, title, (left + right) / 2, top / 2, FONT_SIZE + 2)
    _write(image, x_label, (left + right) / 2, image.height - LINE_HEIGHT * 0.6)
    _write(image, y_label, GAP + LINE_HEIGHT / 3, (top + bottom) / 2, is_turned=True)
    return image


def side_by_side(images: Sequence[Image.Image]) -> Image.Image:
    whole = Image.new("RGB", (sum(image.width for image in images), max(image.height for image in images)), "white")
    left = 0
    for image in images:
        whole.paste(image, (left, 0))
        left += image.width
    return whole


def _draw_series(
    image: Image.Image, box: tuple[int, int, int, int], all_series: Sequence[Series], x_range: Range, y_range: Range
) -> None:
    """Within `box`, and a gap around it, so that marks on its edges are whole."""
    left, top, right, bottom = box
    area = image.crop((left - GAP, top - GAP, right + GAP, bottom + GAP))
    area = area.resize((area.width * OVERSAMPLING, area.height * OVERSAMPLING), Image.Resampling.NEAREST)
    pen = ImageDraw.Draw(area, "RGBA")

    def pixels(x: ArrayLike, y: ArrayLike) -> list[tuple[float, float]]:
        shares = np.column_stack([_share(x, x_range), 1 - _share(y, y_range)])
        shares = shares[np.isfinite(shares).all(1)].clip(-1, 2)
        return list(map(tuple, ((shares * (right - left, bottom - top) + GAP + 0.5) * OVERSAMPLING).tolist()))

    for x, y, _, name, kind, size in all_series:
        colour = ImageColor.getrgb(name)
        points = pixels(x, y)
        if kind == "bars":
            tops = pixels(np.subtract(x, size / 2), y)
            for corners in zip(tops, pixels(np.add(x, size / 2), np.zeros(len(tops)))):
                pen.rectangle(corners, colour)
        elif kind == "line" and len(points) > 1:
            pen.line(points, colour, round(size * OVERSAMPLING), joint="curve")
        else:
            for point in points:
                fill, outline = (None, colour) if kind == "rings" else (colour, None)
                pen.circle(point, size * OVERSAMPLING, fill, outline, 2 * OVERSAMPLING)
    image.paste(area.reduce(OVERSAMPLING), (left - GAP, top - GAP))


def _legend(named: Sequence[Series], width: int) -> Image.Image:
    if not named:
        return Image.new("RGB", (width, 0))
    key = 3 * GAP
    column_width = key + max(_width(series.label) for series in named) + 3 * GAP
    columns = max((width + GAP) // column_width, 1)
    image = Image.new("RGB", (width, math.ceil(len(named) / columns) * LINE_HEIGHT + GAP), "white")
    for number, series in enumerate(named):
        left = GAP + number % columns * column_width
        middle = number // columns * LINE_HEIGHT + LINE_HEIGHT // 2
        sample = series._replace(x=[0, 1], y=[0, 0]) if series.kind == "line" else series._replace(x=[0.5], y=[0])
        _draw_series(image, (left, middle - 1, left + key - GAP, middle + 1), [sample], (0, 1), (-1, 1))
        _write(image, series.label, left + key + _width(series.label) / 2, middle)
    return image


def _from_zero(arrays: Sequence[ArrayLike]) -> Range:
    values = np.concatenate([[0.0], *map(np.ravel, arrays)])
    return 0, 1.05 * values[np.isfinite(values)].max() or 1


def _ticks(limits: Range) -> dict[float, str]:
    """Round values, 1, 2 or 5 times a power of ten apart, and their labels."""
    low, high = sorted(limits)
    power = 10 ** math.floor(math.log10((high - low) / MOST_TICKS))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= MOST_TICKS)
    numbers = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    return {number * step: f"{number * step:,.7g}" for number in numbers}


def _share(values: ArrayLike, limits: Range) -> np.ndarray:
    return (np.asarray(values, float) - limits[0]) / (limits[1] - limits[0])


def _write(
    image: Image.Image, text: str, x: float, y: float, size: int = FONT_SIZE, colour: str = INK, is_turned: bool = False
) -> None:
    """Centred on the point. Turned text reads upward."""
    font = _font(text, size)
    mask = Image.new("L", (math.ceil(font.getlength(text)) + 2, 2 * size))
    ImageDraw.Draw(mask).text((1, size * 1.35), text, 255, font, anchor="ls")
    mask = mask.transpose(Image.Transpose.ROTATE_90) if is_turned else mask
    image.paste(colour, (round(x - mask.width / 2), round(y - mask.height / 2)), mask)


def _width(text: str) -> int:
    return math.ceil(_font(text, FONT_SIZE).getlength(text))


@lru_cache(maxsize=64)
def _font(text: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    path = font_for(text)
    return ImageFont.truetype(path, size) if path else ImageFont.load_default(size)

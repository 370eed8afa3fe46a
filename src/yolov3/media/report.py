"""One self-contained HTML page of figures, tables, plots and images. It reads on a phone too."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from PIL import Image

from yolov3.media import charts
from yolov3.media.colours import Colour

MAX_UNBROKEN_LETTERS = 22  # a table's cell with more may take several lines


class Report:
    """Everything given to it is escaped. Its tables sort, and its images enlarge, when they are clicked."""

    def __init__(self, title: str) -> None:
        self._parts = [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title><style>{_asset('report.css')}</style>",
            f"<h1>{escape(title)}</h1>",
        ]

    def section(self, heading: str, text: str = "") -> None:
        self._parts.append(f"<h2>{escape(heading)}</h2>")
        if text:
            self.paragraph(text)

    def subsection(self, heading: str) -> None:
        self._parts.append(f"<h3>{escape(heading)}</h3>")

    def paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def notice(self, text: str) -> None:
        """A paragraph that must not be overlooked."""
        self._parts.append(f'<p class="notice">{escape(text)}</p>')

    def command(self, text: str) -> None:
        self._parts.append(f"<pre>{escape(text)}</pre>")

    def link(self, text: str, relative_path: Path) -> None:
        self._parts.append(f'<p><a href="./{quote(relative_path.as_posix())}">{escape(text)}</a></p>')

    def definitions(self, meanings: Mapping[str, str]) -> None:
        items = (f"<dt>{escape(term)}</dt><dd>{escape(meaning)}</dd>" for term, meaning in meanings.items())
        self._parts.append(f"<dl>{''.join(items)}</dl>")

    def figures(self, figures: Mapping[str, str]) -> None:
        cards = (f"<div><b>{escape(value)}</b>{escape(name)}</div>" for name, value in figures.items())
        self._parts.append(f'<div class="figures">{"".join(cards)}</div>')

    def legend(self, colours: Mapping[str, Colour]) -> None:
        keys = (
            f'<span><span style="background: rgb{colour}"></span>{escape(name)}</span>'
            for name, colour in colours.items()
        )
        self._parts.append(f'<p class="legend">{"".join(keys)}</p>')

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1, footer: Sequence[object] = ()
    ) -> None:
        """The first `left` columns hold text, and the others numbers. The `footer` stays last however it is sorted."""
        lines = [_row(row, left) for row in rows]
        headings = []
        for column, name in enumerate(header):
            content = f"<button>{escape(name)}</button>" if len(lines) > 1 else escape(name)
            headings.append(f'<th class="text">{content}</th>' if column < left else f"<th>{content}</th>")
        self._parts += [
            '<div class="scrolls"><table class="named">' if left == 1 else '<div class="scrolls"><table>',
            f"<thead><tr>{''.join(headings)}</tr></thead><tbody>",
            *lines,
            f"</tbody><tfoot>{_row(footer, left)}</tfoot>" if footer else "</tbody>",
            "</table></div>",
        ]

    def chart(self, image: Image.Image, description: str, also_to: Path) -> None:
        """One that keeps its size, and scrolls on a narrow screen."""
        image.save(also_to)
        tag = _image_tag(
            also_to.read_bytes(), "png", description, f' width="{round(image.width / charts.PIXEL_RATIO)}"'
        )
        self._parts.append(f'<div class="scrolls">{tag}</div>')

    def panels(self, panels: Sequence[charts.Chart], also_to: Path) -> None:
        """Charts side by side, which are stacked on a narrow screen."""
        images = [panel.draw() for panel in panels]
        charts.side_by_side(images).save(also_to)
        tags = (_image_tag(_encoded(image, "png"), "png", panel.title) for image, panel in zip(images, panels))
        self._parts.append(f'<div class="panels">{"".join(tags)}</div>')

    def images(self, captioned: Iterable[tuple[Image.Image, str]], side_by_side: bool = False) -> None:
        """A grid. With `side_by_side`, a few images share the whole width."""
        self._parts.append('<div class="images side-by-side">' if side_by_side else '<div class="images">')
        for image, caption in captioned:
            tag = _image_tag(_encoded(image, "jpeg"), "jpeg", caption)
            self._parts.append(f"<figure>{tag}<figcaption>{escape(caption)}</figcaption></figure>")
        self._parts.append("</div>")

    def save(self, path: Path) -> None:
        page = "\n".join([*self._parts, f"<script>{_asset('report.js')}</script>"])
        path.write_text(page, encoding="utf-8", errors="replace")


def _asset(name: str) -> str:
    return files("yolov3.media").joinpath(name).read_text("utf-8")


def _row(cells: Sequence[object], left: int) -> str:
    parts = []
    for column, text in enumerate(map(str, cells)):
        kind = "text long" if len(text) > MAX_UNBROKEN_LETTERS else "text"
        parts.append(f'<td class="{kind}">{escape(text)}</td>' if column < left else f"<td>{escape(text)}</td>")
    return f"<tr>{''.join(parts)}</tr>"


def _encoded(image: Image.Image, kind: str) -> bytes:
    image.save(encoded := io.BytesIO(), kind, quality=85, subsampling=0)  # subsampling would dull thin coloured lines
    return encoded.getvalue()


def _image_tag(content: bytes, kind: str, description: str, attributes: str = "") -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return f'<img alt="{escape(description)}"{attributes} src="{source}">'

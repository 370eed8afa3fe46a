"""A CSV file with a box in each row, as a program writes it or as a spreadsheet saves it."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import webencodings

from yolov3.data.records import LabelError, number
from yolov3.errors import FileError

MAX_TABLE_BYTES = 4 << 30
MAX_LINE = 1 << 20
HEADER_LINES = 20  # a title may come first
DELIMITERS = ",;\t|"
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # as 1,234 is, which is a decimal in half of the world
Columns = Mapping[str, Sequence[str]]  # for each field, the titles that its column may have


class Header(NamedTuple):
    delimiter: str
    line: int
    titles: list[str]  # in lower case, with only their letters and digits

    def places(self, columns: Columns) -> dict[str, int]:
        found = {field: [x for x in titles if x in self.titles] for field, titles in columns.items()}
        return {field: self.titles.index(titles[0]) for field, titles in found.items() if titles}


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # by field; without the empty ones


def find_header(lines: Iterable[str], required: Columns) -> Header | None:
    for line, text in enumerate(islice(lines, HEADER_LINES), 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([text[:10_000].strip("\r\n")], delimiter=delimiter, skipinitialspace=True), [])
            header = Header(delimiter, line, [_title(cell) for cell in cells])
            if len(header.places(required)) == len(required):
                return header
    return None


def _title(cell: str) -> str:
    """Without its unit, as in `X min (px)`."""
    return re.sub(r"[(\[].*|[\W_]", "", cell.lower())


def lines_of(path: Path) -> Iterator[str]:
    """One at a time, since Open Images' largest file has two gigabytes."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise FileError(path, f"it is over {MAX_TABLE_BYTES >> 30} GB, the limit for a CSV file")
        with path.open("rb") as file:
            _, encoding = webencodings.iter_decode([file.read(4)], webencodings.UTF8)
        with path.open(encoding=encoding.codec_info.name) as text:
            yield from (line.lstrip("\ufeff") for line in iter(lambda: text.readline(MAX_LINE), ""))
    except UnicodeDecodeError:
        raise FileError(path, 'not UTF-8 text; save the file as "CSV UTF-8"') from None
    except OSError as error:
        raise FileError(path, f"cannot read it ({error.strerror})") from None


class Table:
    def __init__(self, path: Path, required: Columns, optional: Columns) -> None:
        header = find_header(lines_of(path), required)
        if header is None:
            raise FileError(path, f"it needs the columns {', '.join(titles[0] for titles in required.values())}")
        self.path = path
        self._header = header
        self._places = header.places({**required, **optional})
        self._decimal_mark = ""

    def rows(self) -> Iterator[Row]:
        header = self._header
        first_place = min(self._places.values())
        lines = islice(lines_of(self.path), header.line, None)
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                line = header.line + reader.line_num
                if any(cell.strip() for cell in cells[len(header.titles) :]):
                    cause = "this row has more cells than the header; put quotes round a value with a comma in it"
                    raise FileError(self.path, cause, line)
                cells += [""] * (len(header.titles) - len(cells))
                own = {field: text for field, place in self._places.items() if (text := cells[place].strip())}
                is_header = _title(cells[first_place]) == header.titles[first_place]  # as in files that were joined
                if own and not (is_header and list(map(_title, cells)) == header.titles):
                    yield Row(line, own)
        except csv.Error as error:
            raise FileError(self.path, f"not valid CSV ({error})", header.line + reader.line_num) from None

    def learn_decimal_mark(self, rows: Iterable[Row], fields: Sequence[str]) -> None:
        """From the first number that shows it, such as 0,5."""
        texts = (row.cells.get(field, "") for row in rows for field in fields)
        marks = (re.search(r"([.,])\d+(e[-+]?\d+)?$", text, re.I) for text in texts if not GROUPED.fullmatch(text))
        self._decimal_mark = next((mark[1] for mark in marks if mark), "")

    def number(self, row: Row, field: str) -> float:
        text = row.cells.get(field)
        if text is None:
            return number(None, field, row.line)
        text = re.sub(r"[\s'’]", "", unicodedata.normalize("NFKC", text)).replace("\N{MINUS SIGN}", "-")
        usual_mark = "," if self._header.delimiter == ";" else "."
        if GROUPED.fullmatch(text) and not self._decimal_mark and usual_mark not in text:
            remedy = "save the numbers without thousands separators"
            raise LabelError(f"{field} is {text}, which could be a decimal or thousands; {remedy}", row.line)
        separator = "." if (self._decimal_mark or usual_mark) == "," else ","
        if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{separator}\d{{3}})+([.,]\d*)?", text):
            text = text.replace(separator, "")
        return number(text.replace(",", "."), field, row.line)

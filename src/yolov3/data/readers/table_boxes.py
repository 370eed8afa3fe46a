"""What the TensorFlow and Open Images CSV files share: an image, a class and four corners in each row."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from yolov3.data.dataset import CROWD, DIFFICULT, ORDINARY
from yolov3.data.locating import name_key
from yolov3.data.readers.tables import Row, Table
from yolov3.data.records import Box, Reading, class_name, is_set
from yolov3.errors import FileError

CORNERS = ("xmin", "ymin", "xmax", "ymax")
LONGEST_SYMBOL = 2  # where the classes are letters, A and a are two
FLAG_COLUMNS = {"crowd": ("isgroupof", "iscrowd", "crowd"), "difficult": ("difficult",)}


def rows_by_image(table: Table, rows: Iterable[Row]) -> dict[str, list[Row]]:
    by_image = defaultdict(list)
    for row in rows:
        if "image" in row.cells:
            by_image[row.cells["image"]].append(row)
        elif "class" in row.cells:  # some image would lack this box
            raise FileError(table.path, "this row names no image; give each row its image's name", row.line)
    table.learn_decimal_mark((row for own in by_image.values() for row in own), CORNERS)
    return by_image


def row_boxes(table: Table, rows: Iterable[Row]) -> list[Box]:
    """A row with neither a class nor corners marks a background image."""
    return [_box(table, row) for row in rows if not row.cells.keys().isdisjoint(("class", *CORNERS))]


def _box(table: Table, row: Row) -> Box:
    left, top, right, bottom = (table.number(row, corner) for corner in CORNERS)
    kind = CROWD if is_set(row.cells.get("crowd")) else DIFFICULT if is_set(row.cells.get("difficult")) else ORDINARY
    name = class_name(row.cells.get("class"), "this row", row.line)
    if whole := re.fullmatch(r"(\d+)[.,]0+", name):  # pandas writes class 2 so, if its column has an empty cell
        name = whole[1]
    return Box(name, (left, top, right, bottom), kind, line=row.line)


def unify_letter_case(reading: Reading) -> None:
    """Cells get typed as Dog and DOG too. They all take the commonest spelling."""
    spellings = Counter(str(box.label) for record in reading.records for box in record.boxes)
    commonest: dict[str, str] = {}
    renamed = {}
    for name, _ in spellings.most_common():
        usual = commonest.setdefault(name.casefold(), name)
        if name != usual and len(name) > LONGEST_SYMBOL:
            renamed[name] = usual
            reading.report("note", reading.records[0].file, f"the class {name!r} is read as {usual!r}")
    reading.rename(renamed)


def spreadsheet_key(stem: str) -> str:
    """A spreadsheet takes 000012 for a number, and saves it as 12."""
    return stem.lstrip("0") if stem.isdecimal() else name_key(stem)

"""The CSV of Open Images. Its corners are fractions, and its classes are codes that another file names."""

import csv
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from yolov3.data.readers.documents import DocumentImages, Files
from yolov3.data.readers.signs import OPEN_IMAGES_COLUMNS
from yolov3.data.readers.table_boxes import FLAG_COLUMNS, row_boxes, rows_by_image, spreadsheet_key, unify_letter_case
from yolov3.data.readers.tables import DELIMITERS, Table, lines_of
from yolov3.data.readers.yolo_rows import MAX_FRACTION
from yolov3.data.records import LabelError, Reading, Record
from yolov3.errors import listed
from yolov3.model.class_names import tidy_name
from yolov3.utils.files import walk_files

DESCRIPTIONS = re.compile(r"(?i).*class.*\.csv")  # class-descriptions-boxable.csv, or FiftyOne's classes.csv
CODE = re.compile(r"/[mgMG]/\w+")


def read_open_images(root: Path, paths: Sequence[Path], files: Files) -> Reading:
    """People download some of the images, with the boxes of all of them. Only the rows in use are kept in memory."""
    reading = Reading("open-images")
    tables = [Table(path, OPEN_IMAGES_COLUMNS, FLAG_COLUMNS) for path in paths]
    ids = {table: {row.cells["image"] for row in table.rows() if "image" in row.cells} for table in tables}
    images = DocumentImages(reading, root, files, set().union(*ids.values()), spreadsheet_key)
    for table in tables:
        missing = {image_id for image_id in ids[table] if image_id not in images}
        if missing:
            cause = f"{len(missing):,} of its images are not here ({listed(sorted(missing))})"
            reading.report("warning", table.path, f"{cause}, so their boxes are not used")
        present = (row for row in table.rows() if row.cells.get("image") not in missing)
        for image_id, rows in rows_by_image(table, present).items():
            with reading.skipping(table.path, rows[0].line):
                image, split = images.find(table.path, image_id)
                boxes = row_boxes(table, rows)
                if in_pixels := [box for box in boxes if max(box.xyxy) > MAX_FRACTION]:
                    remedy = "divide its corners by the image's width and height"
                    raise LabelError(f"this row is in pixels; {remedy}", in_pixels[0].line)
                reading.records.append(Record(table.path, image, boxes, split, is_relative=True, written=image_id))
    images.add_unlisted_as_unlabelled()
    unify_letter_case(reading)
    _name_classes(reading, root, [*(files or walk_files(root, depth=1))])
    return reading


def _name_classes(reading: Reading, root: Path, files: list[Path]) -> None:
    codes = {str(label) for label in reading.labels() if CODE.fullmatch(str(label))}
    if not codes:
        return
    names: dict[str, str] = {}
    for path in [*files, *walk_files(root.parent / "metadata", depth=0), *walk_files(root.parent, depth=0)]:
        if DESCRIPTIONS.fullmatch(path.name) and names.keys() < codes:
            names = _descriptions(path, codes) | names
    reading.rename(names)
    if unnamed := sorted(codes - names.keys()):
        cause = f"the classes {listed(unnamed)} have only codes"
        reading.report("warning", root, f"{cause}; put Open Images' class descriptions file beside the boxes")


def _descriptions(path: Path, codes: Collection[str]) -> dict[str, str]:
    as_written = {code.lower(): code for code in codes}
    names = {}
    for line in lines_of(path):
        start = re.match(rf'\s*"?({CODE.pattern})"? *([{DELIMITERS}])', line)
        if start and (code := as_written.get(start[1].lower())):
            cells = next(csv.reader([line[:10_000].strip()], delimiter=start[2], skipinitialspace=True))
            names[code] = tidy_name(cells[1] if len(cells) > 1 else "") or code
    return names

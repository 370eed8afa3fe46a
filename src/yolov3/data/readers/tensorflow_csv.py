"""The CSV of TensorFlow's Object Detection API: filename, width, height, class, xmin, ymin, xmax, ymax."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from yolov3.data.readers.documents import DocumentImages, Files
from yolov3.data.readers.signs import TENSORFLOW_COLUMNS
from yolov3.data.readers.table_boxes import (
    CORNERS,
    FLAG_COLUMNS,
    row_boxes,
    rows_by_image,
    spreadsheet_key,
    unify_letter_case,
)
from yolov3.data.readers.tables import Row, Table
from yolov3.data.records import LabelError, Reading, Record, are_fractions, recorded_size

OPTIONAL_COLUMNS = {
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
    "subset": ("split", "subset", "set"),
    **FLAG_COLUMNS,
}


def read_tensorflow_csv(root: Path, paths: Sequence[Path], files: Files) -> Reading:
    reading = Reading("tensorflow-csv")
    tables = [Table(path, TENSORFLOW_COLUMNS, OPTIONAL_COLUMNS) for path in paths]
    rows = {table: rows_by_image(table, table.rows()) for table in tables}
    images = DocumentImages(reading, root, files, (name for names in rows.values() for name in names), spreadsheet_key)
    for table, by_image in rows.items():
        records = []
        for name, own in by_image.items():
            if name not in images and not any("class" in row.cells for row in own):  # such as a total or a remark
                reading.report("note", table.path, "this row names no image or class, and is not used", own[0].line)
                continue
            with reading.skipping(table.path, own[0].line):
                records += _records(table, images, name, own)
        is_relative = are_fractions(box for record in records for box in record.boxes)  # as in TensorFlow's records
        for record in records:
            record.is_relative = is_relative
        reading.records += records
    images.add_unlisted_as_unlabelled()
    unify_letter_case(reading)
    return reading


def _records(table: Table, images: DocumentImages, name: str, rows: list[Row]) -> list[Record]:
    """A split column may tell namesakes apart. If it only divides one image's rows, the first row decides."""
    by_subset = defaultdict(list)
    for row in rows:
        by_subset[row.cells.get("subset", "")].append(row)
    records: dict[Path, Record] = {}
    for subset, own in by_subset.items():
        image, split = images.find(table.path, name, subset)
        if image not in records:
            records[image] = Record(table.path, image, [], split, _image_size(table, own[0]), written=name)
        records[image].boxes += row_boxes(table, own)
    return list(records.values())


def _image_size(table: Table, row: Row) -> tuple[float, float]:
    """(0, 0) if it is not known. Some scripts put the box's own size into those columns."""
    try:
        width, height, left, top, right, bottom = (table.number(row, field) for field in ("width", "height", *CORNERS))
    except LabelError:
        return 0, 0
    is_size_of_box = abs(right - left - width) <= 1 and abs(bottom - top - height) <= 1
    return (0, 0) if is_size_of_box else recorded_size(width, height)

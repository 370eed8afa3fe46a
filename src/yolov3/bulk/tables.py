"""The one file of a bulk run."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

import pyarrow
from pyarrow import parquet

from yolov3.detection.rows import VIDEO_FIELDS, ImageRow
from yolov3.options.choices import TableFormat

ARROW_TYPES = {str: pyarrow.string(), int: pyarrow.int32(), float: pyarrow.float64(), bool: pyarrow.bool_()}


@contextmanager
def result_table(path: Path, format: TableFormat) -> Iterator[Callable[[list[str]], object]]:
    """Gives a function that takes the lines that `detect --json` would print."""
    if format == "jsonl":
        with path.open("w", encoding="utf-8") as file:
            yield lambda lines: file.writelines(f"{line}\n" for line in lines)
        return
    schema = pyarrow.schema(_columns(ImageRow))
    with parquet.ParquetWriter(path, schema) as writer:
        yield lambda lines: writer.write_table(pyarrow.Table.from_pylist(list(map(_row, lines)), schema))


def _columns(row: type) -> dict[str, Any]:
    return {name: _arrow_type(kind) for name, kind in get_type_hints(row).items() if name not in VIDEO_FIELDS}


def _arrow_type(kind: Any) -> Any:
    if is_typeddict(kind):
        return pyarrow.struct(_columns(kind))
    if get_origin(kind) is list:
        return pyarrow.list_(_arrow_type(get_args(kind)[0]))
    if get_origin(kind) is UnionType:  # with None, which any column may hold
        return _arrow_type(get_args(kind)[0])
    return ARROW_TYPES[kind]


def _row(line: str) -> dict[str, object]:
    row = json.loads(line)
    return row | {"source": row["source"].encode(errors="backslashreplace").decode()}  # a name may not be UTF-8

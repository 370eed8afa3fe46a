"""YOLO. Its rows have no room for a score or an ignore region."""

from collections.abc import Sequence

import yaml

from yolov3.data.writers.base import Entry, Files, Labelling, Splits, Writer
from yolov3.formats.label_rows import yolo_rows


def rows(entries: Sequence[Entry], _: Labelling) -> str:
    [(sample, _image)] = entries
    labels = sample.labels.take(~sample.labels.ignored)
    return yolo_rows(labels.xyxy, labels.class_id, sample.size)


def index_files(splits: Splits, labelling: Labelling) -> Files:
    index = {split: WRITER.image_folder.format(split=split) for split in splits}
    text = yaml.safe_dump(index | {"names": dict(enumerate(labelling.names))}, allow_unicode=True, sort_keys=False)
    yield "data.yaml", f"# {labelling.credit}\n{text}" if labelling.model else text


WRITER: Writer = Writer("images/{split}", "labels/{split}/{stem}.txt", rows, index_files, needs_split=True)

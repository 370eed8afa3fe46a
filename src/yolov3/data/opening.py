"""Open a dataset: recognise it, read it, check it and split it. No file is changed."""

import os
from pathlib import Path

from yolov3.data.dataset import Dataset, Sample, seeded_split
from yolov3.data.readers import read_layout
from yolov3.data.readers.names import read_names
from yolov3.data.records import Reading
from yolov3.data.repair import make_sample
from yolov3.errors import DatasetError, ImageError
from yolov3.files import PathLike

DatasetLike = Dataset | PathLike
VAL_SHARE = 0.2


def open_dataset(data: DatasetLike, names: PathLike | None = None, *, need_images: bool = True) -> Dataset:
    """`data` is a dataset's folder or its index file. `names` is a file that names numbered classes."""
    if isinstance(data, Dataset):
        return data
    path = Path(os.path.abspath(Path(data).expanduser()))  # noqa: PTH100 (resolve() would leave a linked folder's surroundings)
    if not path.exists():
        raise DatasetError(f"there is no dataset at {data}")
    reading = read_layout(path, need_images, read_names(Path(names)) if names else ())
    class_names, class_ids = _classes(reading)
    found: dict[str, dict[object, Sample]] = {"train": {}, "val": {}, "test": {}}
    for record in reading.records:
        if strays := [box for box in record.boxes if box.label not in class_ids]:
            message = f"class {strays[0].label} does not exist: there are {len(class_names)} classes, numbered from 0"
            reading.report(
                "blocking", record.file, f"{message}; add the missing name, or renumber the labels", strays[0].line
            )
            continue
        split, key = found[record.split or "train"], record.image if need_images else (record.image, record.id)
        if key in split:
            reading.report(
                "note", record.file, f"{record.image.name} is listed again, and counts once; remove one entry"
            )
            continue
        try:
            with reading.skipping(record.file):
                split[key] = make_sample(reading, record, class_ids, need_images)
        except ImageError as error:
            reading.report("skipped", record.image, f"{error}; replace or delete it")
    splits = {name: list(samples.values()) for name, samples in found.items() if samples}
    if not splits and not reading.problems:
        raise DatasetError(f"{data} has no pictures")
    if is_seeded := list(splits) == ["train"]:
        splits = seeded_split(splits["train"], {"val": VAL_SHARE})
    for name, samples in splits.items():
        if all(sample.labels.ignored.all() for sample in samples):
            reading.report(
                "note", path, f"the {name} split has no labels at all, so it cannot be used; check where they are"
            )
    categories = {number: class_ids[name] for number, name in reading.category_names.items() if name in class_ids}
    return Dataset(
        reading.format, path, class_names, splits, list(dict.fromkeys(reading.problems)), categories, is_seeded
    )


def _classes(reading: Reading) -> tuple[tuple[str, ...], dict[str | int, int]]:
    labels = {box.label for record in reading.records for box in record.boxes}
    if reading.format in ("yolo", "list"):
        names = tuple(reading.names or map(str, range(max(map(int, labels), default=-1) + 1)))
        return names, {number: number for number in range(len(names))}
    listed = [] if reading.format != "coco" and labels.isdisjoint(reading.names) else reading.names
    names = tuple(dict.fromkeys([*listed, *sorted(map(str, labels))]))
    return names, {name: number for number, name in enumerate(names)}

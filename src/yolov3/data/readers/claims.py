"""Which labels an image keeps, if several claim it.

A person's replace a model's. Labels whose own image is missing may have found a namesake, and give way to its own.
"""

from collections import Counter, defaultdict
from pathlib import Path

from yolov3.data.dataset import Severity
from yolov3.data.locating import closeness, written_path
from yolov3.data.records import Reading, Record


def settle_claims(reading: Reading) -> None:
    claims: dict[Path, list[Record]] = defaultdict(list)
    for record in reading.records:
        claims[record.image].append(record)
    reading.records = []
    for image, records in claims.items():
        if any(not record.is_model_labelled and not record.is_unlabelled for record in records):
            records = [record for record in records if not record.is_model_labelled]
        if len(records) > 1 and reading.format in ("voc", "labelme", "kitti"):
            records = _nearest_label_file(reading, image, records)
        elif len(records) > 1 and all(record.written for record in records):
            records = _truest_paths(reading, image, records)
        reading.records += records
    _report_model_labels(reading)


def _report_model_labels(reading: Reading) -> None:
    """Beside a person's labels, they are easily taken for checked ones."""
    counts = Counter(record.file for record in reading.records if record.is_model_labelled)
    severity: Severity = "warning" if counts.total() < len(reading.records) else "note"
    for file, count in counts.items():
        reading.report(severity, file, f"{count:,} images have only these labels, which a model made; check them")


def _nearest_label_file(reading: Reading, image: Path, records: list[Record]) -> list[Record]:
    def strength(record: Record) -> tuple:
        is_named_after_it = record.file.stem in (image.stem, image.name)
        return not record.is_unlabelled, is_named_after_it, closeness(record.file.parent, image.parent.parts)

    owner = max(records, key=strength).file
    for record in records:
        if record.file != owner and not record.is_unlabelled:
            reading.report("skipped", record.file, f"its image was not found: {image} belongs to {owner}; add it")
    return [record for record in records if record.file == owner]


def _truest_paths(reading: Reading, image: Path, records: list[Record]) -> list[Record]:
    def agrees(record: Record) -> bool:
        written = written_path(record.written)
        return written.name in (image.name, image.stem) and written.parent.name in ("", image.parent.name)

    owner = next(filter(agrees, records), None)
    kept = []
    for record in records:
        # A list from another machine may give the same boxes under another path.
        if owner is None or agrees(record) or record.labelled_corners() == owner.labelled_corners():
            kept.append(record)
        else:
            cause = f"its image, {record.written}, was not found, and {image} has labels of its own"
            reading.report("skipped", record.file, f"{cause}; add the image")
    return kept

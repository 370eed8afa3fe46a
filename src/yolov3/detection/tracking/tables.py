"""The CSV files of lines and zones. Each gives a function that adds one frame's rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from yolov3.detection.detections import Detections
from yolov3.detection.per_clip import PerClip
from yolov3.detection.tables import Table, WriteRows, csv_file
from yolov3.detection.tracking.records import Crossing, Tracking, Visit

CROSSING_COLUMNS = ("source", "frame", "seconds", "line", "track_id", "name", "direction")
VISIT_COLUMNS = ("source", "frame", "seconds", "zone", "track_id", "name", "duration")
OCCUPANCY_COLUMNS = ("source", "frame", "seconds", "zone", "name", "count")

Unwritten = list[tuple[str | None, Crossing | Visit]]  # each with its source


@contextmanager
def crossings(folder: Path) -> Table:
    with csv_file(folder / "crossings.csv", CROSSING_COLUMNS) as write:
        yield from _final_records(write, CROSSING_COLUMNS, lambda tracking: tracking.crossings)


@contextmanager
def visits(folder: Path) -> Table:
    with csv_file(folder / "zones.csv", VISIT_COLUMNS) as write:
        yield from _final_records(write, VISIT_COLUMNS, lambda tracking: tracking.visits)


@contextmanager
def occupancy(folder: Path) -> Table:
    """A row each time that the number of a class in a zone changes."""

    def add(found: Detections) -> None:
        assert found.tracking
        written = counts.of(found.clip)
        zones = enumerate(found.tracking.zones, 1)
        now = Counter({(number, name): count for number, zone in zones for name, count in zone.occupancy.items()})
        if changed := [key for key in sorted(written | now) if now[key] != written[key]]:
            write([found.source, found.frame, found.seconds, *key, now[key]] for key in changed)
            written.clear()
            written.update(now)

    counts = PerClip[Counter[tuple[int, str]]](lambda _: nullcontext(Counter()))
    with csv_file(folder / "occupancy.csv", OCCUPANCY_COLUMNS) as write:
        yield add


def _final_records(
    write: WriteRows, columns: Sequence[str], records_of: Callable[[Tracking], Sequence[Crossing | Visit]]
) -> Table:
    """A record is written when it is final, or else when its video or the run ends."""

    def write_records(records: Unwritten) -> None:
        write([source, *(getattr(record, column) for column in columns[1:])] for source, record in records)

    @contextmanager
    def written_at_the_end(_: object) -> Iterator[Unwritten]:
        records: Unwritten = []
        try:
            yield records
        finally:
            write_records(records)

    def add(found: Detections) -> None:
        assert found.tracking
        records = unwritten.of(found.clip)
        records += [(found.source, record) for record in records_of(found.tracking)]
        if final := [entry for entry in records if entry[1].is_final]:
            records[:] = [entry for entry in records if not entry[1].is_final]
            write_records(final)

    with PerClip(written_at_the_end) as unwritten:
        yield add

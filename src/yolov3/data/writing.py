"""Write a copy of a dataset, images included."""

import logging
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from yolov3.data import partial_labels
from yolov3.data.dataset import Dataset, Sample
from yolov3.data.writers import WRITERS
from yolov3.data.writers.base import NOT_IN_XML, Entry, Files, Labelling, Splits, Writer, printable
from yolov3.errors import DatasetError, check_choice
from yolov3.options.data import DatasetFormat
from yolov3.utils.files import PathLike
from yolov3.utils.parallel import map_in_chunks
from yolov3.utils.signals import uninterrupted

log = logging.getLogger(__name__)
COPIERS = 4  # threads, which mostly wait for the system
UNFINISHED = ".{}.part"
PATH_SYNTAX = re.compile(r'[\\"]')  # which a reader takes for a folder's end, or for quotes round the path
KEEP_ANY_NAME = ("yolo", "coco")
UNNAMED_MODEL = "an earlier model"


def write_dataset(dataset: Dataset, out: PathLike, format: DatasetFormat) -> None:
    """The formats of labelling tools get no automatic split, which is found again when the copy is opened."""
    check_choice("format", format, WRITERS)
    writer = WRITERS[format]
    out = Path(out)
    if out.exists() and (not out.is_dir() or any(not x.match(UNFINISHED.format("*")) for x in out.iterdir())):
        raise DatasetError(f"{out} is not empty; give a new folder, so that nothing is overwritten")
    if any(path.is_dir() and out.resolve().is_relative_to(path.resolve()) for path in dataset.paths):
        raise DatasetError(f"{out} is inside the dataset, which would then hold everything twice; write it elsewhere")
    samples = dataset.split("all")  # refuses one without labels
    is_unsplit = dataset.is_split_seeded and not dataset.joined and not writer.needs_split
    splits = _entries({"": samples} if is_unsplit else dataset.splits, writer)
    labelling = Labelling(dataset.names, _model_of(samples), dataset.coco_ids(samples))
    _warn_of_losses(samples, dataset.names, format)
    with _written_aside(out) as aside:
        for entries in splits.values():
            (aside / entries[0].image.parent).mkdir(parents=True, exist_ok=True)
            list(map_in_chunks(partial(_copy_image, aside), entries, COPIERS))
        for name, text in _text_files(writer, splits, labelling):
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            (aside / name).write_text(text, encoding="utf-8", errors="replace", newline="\n")


def _copy_image(folder: Path, entry: Entry) -> None:
    shutil.copyfile(entry.sample.image, folder / entry.image)


def _model_of(samples: Sequence[Sample]) -> str | None:
    """A mark covers all the labels of a copy, so it cannot be kept beside a person's."""
    drafts = sum(sample.is_model_labelled for sample in samples)
    if 0 < drafts < len(samples):
        log.warning("%s images have only a model's labels. The copy does not tell them from the rest.", f"{drafts:,}")
    return UNNAMED_MODEL if drafts == len(samples) else None


def _text_files(writer: Writer, splits: Splits, labelling: Labelling) -> Files:
    yield from writer.index_files(splits, labelling)
    yield from writer.label_files(splits, labelling)
    entries = (entry for entries in splits.values() for entry in entries)
    if text := partial_labels.partial_labels_text(entries, labelling.names):
        yield partial_labels.FILE_NAME, text


def _warn_of_losses(samples: Sequence[Sample], names: Sequence[str], format: DatasetFormat) -> None:
    if format not in KEEP_ANY_NAME and (changed := [printable(name) for name in names if printable(name) != name]):
        log.warning("These labels cannot hold control characters, so they are spelled out in: %s", ", ".join(changed))
    if format == "yolo" and (ignored := sum(sample.labels.ignored.sum() for sample in samples)):
        log.warning("YOLO labels cannot mark difficult boxes or crowds, so %d of them were left out.", ignored)
    if partly_labelled := sum(bool(sample.unlabelled_classes) for sample in samples):
        message = (
            "%s images come from a dataset that did not label every class. %s records that; other tools ignore it."
        )
        log.warning(message, f"{partly_labelled:,}", partial_labels.FILE_NAME)


@contextmanager
def _written_aside(out: Path) -> Iterator[Path]:
    """Give a hidden folder whose contents move to `out` once they are whole. No search for datasets looks into it."""
    is_new = not out.exists()  # a folder that is there may be a mount point or the current one, and has to stay
    aside = (out.parent if is_new else out) / UNFINISHED.format(uuid.uuid4().hex)
    aside.mkdir(parents=True)
    try:
        yield aside
        with uninterrupted():
            if is_new:
                aside.rename(out)
            else:
                for entry in list(aside.iterdir()):
                    entry.rename(out / entry.name)
    finally:
        shutil.rmtree(aside, ignore_errors=True)


class UniqueNames:
    """File names for copies of images. No two get the same stem, in any letter case."""

    def __init__(self, taken_stems: Iterable[str] = ()) -> None:
        self._uses = {stem.casefold(): 1 for stem in taken_stems}

    def __call__(self, path: Path) -> str:
        original = PATH_SYNTAX.sub("_", NOT_IN_XML.sub("_", path.stem)).strip() or "image"
        stem = original
        while stem.casefold() in self._uses:
            self._uses[original.casefold()] += 1
            stem = f"{original}-{self._uses[original.casefold()]}"
        self._uses[stem.casefold()] = 1
        return stem + path.suffix


def _entries(splits: Mapping[str, Sequence[Sample]], writer: Writer) -> Splits:
    unique_name = UniqueNames()
    return {
        split: [Entry(sample, writer.image_path(split, unique_name(sample.image))) for sample in samples]
        for split, samples in splits.items()
        if samples
    }

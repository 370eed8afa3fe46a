"""Pascal VOC: an XML file for each picture, and perhaps lists of the splits in ImageSets."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from yolov3.data.dataset import CROWD, DIFFICULT, ORDINARY, SPLIT_WORDS, split_of_folder
from yolov3.data.locating import Finder, written_path
from yolov3.data.records import Box, LabelError, Reading, Record, is_set, number, recorded_size
from yolov3.files import read_lines, read_text
from yolov3.images import without_picture_suffix

Splits = dict[str, list[str]]  # for each picture's stem


def read_voc(root: Path, files: Sequence[Path]) -> Reading:
    reading = Reading("voc")
    annotations = [path for path in files if path.suffix.lower() == ".xml"]
    finder = Finder.of_pictures(root, (without_picture_suffix(path.stem) for path in annotations), files)
    sets = _image_sets(files)
    for folder, paths in itertools.groupby(annotations, lambda path: path.parent):
        listed = next((sets[year] for year in sets if folder.is_relative_to(year)), None)
        for path in paths:
            splits = [split_of_folder(folder, root)] if listed is None else listed.pop(path.stem, [])
            if not splits:
                reading.report("note", path, "it is in no list in ImageSets, so it is not used; add it to one")
            for split in splits:
                with reading.skipping(path):
                    reading.records += _read_annotation(path, finder, split)
    for year, without_annotation in sets.items():
        for stem, named in without_annotation.items():
            with reading.skipping(year / "ImageSets"):
                image = finder.find(stem, year.parts)
                reading.records += [Record(image, image, [], split) for split in named]
    if not sets:
        reading.add_background(finder.unused(), root)
    return reading


def _image_sets(files: Sequence[Path]) -> dict[Path, Splits]:
    """The lists of each folder that has them, such as one year's."""
    sets: dict[Path, Splits] = {}
    lists = [path for path in files if path.suffix == ".txt" and path.stem.lower() in SPLIT_WORDS]
    for path in sorted(lists, key=lambda path: path.stem.lower() == "trainval"):
        folder = path.parent.parent if path.parent.name.lower() == "main" else path.parent
        for _, line in read_lines(path, 1 << 28) if folder.name.lower() == "imagesets" else ():
            splits = sets.setdefault(folder.parent, {}).setdefault(without_picture_suffix(written_path(line).name), [])
            split = SPLIT_WORDS[path.stem.lower()]
            if split not in splits and not (path.stem.lower() == "trainval" and "val" in splits):
                splits.append(split)
    return sets


def _read_annotation(path: Path, finder: Finder, split: str | None) -> Iterator[Record]:
    text = read_text(path)
    if "<!ENTITY" in text:  # a few lines of them can expand to gigabytes
        raise LabelError("it declares XML entities, which labels have no use for; remove the DOCTYPE")
    try:
        tree = ElementTree.fromstring(text.strip() or "<annotation/>")
    except ElementTree.ParseError as error:
        raise LabelError(
            f"not valid XML ({error.msg.split(':')[0]}); mend it or label it again", error.position[0]
        ) from None
    if tree.tag.lower() != "annotation":
        return
    # Files get renamed and the tag does not, so it counts only when no picture has the XML's own name.
    stem, tagged = without_picture_suffix(path.stem), written_path(tree.findtext("filename") or "").name
    if stem not in finder and without_picture_suffix(tagged) in finder:
        stem = without_picture_suffix(tagged)
    image = finder.find(stem, path.parent.parts, tagged if tagged.startswith(stem) else "")
    lines = itertools.accumulate((part.count("\n") for part in re.split(r"<object[\s>/]", text)), initial=1)
    boxes = [_box(element, line) for element, line in zip(tree.findall("object"), itertools.islice(lines, 1, None))]
    yield Record(path, image, boxes, split, recorded_size(tree.findtext("size/width"), tree.findtext("size/height")))


def _box(element: ElementTree.Element, line: int) -> Box:
    """Only direct children count: a person may have parts, each with a name and a box."""
    name, corners = (element.findtext("name") or "").strip(), element.find("bndbox")
    if not name or corners is None:
        raise LabelError(f"an object has no <{'bndbox' if name else 'name'}>; add it or delete the object", line)
    texts = {tag: corners.findtext(tag) for tag in ("xmin", "ymin", "xmax", "ymax")}
    x1, y1, x2, y2 = (number(text and text.replace(",", "."), f"<{tag}>", line) for tag, text in texts.items())
    kind = (
        CROWD if is_set(element.findtext("crowd")) else DIFFICULT if is_set(element.findtext("difficult")) else ORDINARY
    )
    # Pixels count from 1 and both ends are inside, so the lower edge moves out by one. A mere click stays empty.
    return Box(name, (x1 - (x1 < x2), y1 - (y1 < y2), x2 - (x2 < x1), y2 - (y2 < y1)), kind, line=line)

"""Recognise a dataset's layout from what is there, and read it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from yolov3.data import detect_output
from yolov3.data.dataset import SPLIT_WORDS
from yolov3.data.locating import label_stems
from yolov3.data.readers.box_lists import read_box_lists
from yolov3.data.readers.claims import settle_claims
from yolov3.data.readers.coco import read_coco
from yolov3.data.readers.createml import read_createml
from yolov3.data.readers.cvat import read_cvat
from yolov3.data.readers.kitti import read_kitti
from yolov3.data.readers.label_studio import read_label_studio
from yolov3.data.readers.labelme import read_labelme
from yolov3.data.readers.leftovers import report_leftovers
from yolov3.data.readers.merging import merge
from yolov3.data.readers.names import settle_names
from yolov3.data.readers.open_images import read_open_images
from yolov3.data.readers.signs import INDEX_SUFFIXES, LINE_WITH_BOXES, TEXT_SUFFIXES, is_readable, kind_of, start_of
from yolov3.data.readers.tensorflow_csv import read_tensorflow_csv
from yolov3.data.readers.voc import read_voc
from yolov3.data.readers.yolo import parallel_folders, read_detect_output
from yolov3.data.readers.yolo_index import read_image_lists, read_index, read_yolo_folder
from yolov3.data.records import Reading
from yolov3.data.splits import named_split
from yolov3.errors import DatasetError
from yolov3.media.images import SUFFIXES
from yolov3.options.detection import Names
from yolov3.utils.files import walk_files

MAX_SNIFFED = 200  # files of each suffix, shallowest first
# The layouts that a single file gives away, with its suffixes. Earlier ones win a tie.
MARKED_LAYOUTS = {"index": INDEX_SUFFIXES, "voc": (".xml",), "labelme": (".json",), "coco": (".json",)}
# These are read where there is none of those, since they are often made from one and left beside it.
OTHER_LAYOUTS = {
    "cvat": (".xml", read_cvat),
    "label-studio": (".json", read_label_studio),
    "createml": (".json", read_createml),
    "open-images": (".csv", read_open_images),
    "tensorflow-csv": (".csv", read_tensorflow_csv),
    "kitti": (".txt", read_kitti),
}
READABLE = "Pascal VOC, COCO, YOLO, LabelMe, CVAT, Label Studio, CreateML, KITTI, and TensorFlow's and Open Images' CSV"


def read_layout(path: Path, need_images: bool, names: Names) -> Reading:
    """Read the dataset in a folder, or the one that an index file describes."""
    root = path if path.is_dir() else path.parent
    if root.name.lower() == "annotations" and (root.parent / "ImageSets").is_dir():
        root = root.parent
    if path.is_dir():
        reading = _read_tree(root, need_images, names)
    else:
        reading = _read_file(path, need_images)
        settle_claims(reading)
        settle_names(reading, root, list(walk_files(root, depth=1)), names)
    if need_images:
        detect_output.use_untouched_images(reading)
    return reading


def _read_tree(root: Path, need_images: bool, names: Names) -> Reading:
    found = list(walk_files(root))
    if any((root / "runs" / task).is_dir() for task in ("detect", "train", "val")):  # another tool's results
        found = [file for file in found if file.parts[len(root.parts)] != "runs"]
    if labels := detect_output.enclosing_label_folder(root):
        return _read_detect_output(labels, root, names)
    outputs = detect_output.label_folders(found)
    folder = _Folder(root, detect_output.without_results(found, outputs))
    if outputs and not folder.layout:  # it has no labels but the detector's
        if len(outputs) > 1:
            raise DatasetError(f"{root} has the labels of several runs; give one of: {', '.join(map(str, outputs))}")
        return _read_detect_output(outputs[0], outputs[0], names)
    if parts := folder.separate_datasets():
        reading = merge({part.root: part.read(need_images, names) for part in parts})
    else:
        reading = folder.read(need_images, names)
    for output in outputs:
        reading.report("note", output, "these results of `yolov3 detect` are not used; give that folder to use them")
    report_leftovers(reading, folder.texts)
    return reading


def _read_detect_output(labels: Path, part: Path, names: Names) -> Reading:
    reading = read_detect_output(labels, part)
    settle_names(reading, part, [], names)
    report_leftovers(reading, walk_files(part))
    return reading


class _Folder:
    """A folder's files, and the layout that they show."""

    def __init__(self, root: Path, files: list[Path]) -> None:
        self.root = root
        self._files = files
        self._kind_of = cache(kind_of)
        self._image_stems = set()
        self._by_suffix: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(files, key=lambda path: len(path.parts)):
            suffix = path.suffix.lower()
            if suffix in SUFFIXES:
                self._image_stems.add(path.stem)
            elif suffix in TEXT_SUFFIXES:
                self._by_suffix[suffix].append(path)
        self.texts = [path for paths in self._by_suffix.values() for path in paths]
        self.layout = self._layout()

    def read(self, need_images: bool, names: Names) -> Reading:
        match self.layout:
            case "index":
                reading = read_index(self._the_index())
            case "voc":
                reading = read_voc(self.root, self._files)
            case "labelme":
                reading = read_labelme(self.root, self._files)
            case "coco":
                reading = read_coco(self.root, self._coco_files(), need_images, self._files)
            case "list":
                reading = _read_lists(self.root, self._lists())
            case "yolo":
                reading = read_yolo_folder(self.root, self._files)
            case str(layout):
                paths = list(self._all_of(layout))
                _, read = OTHER_LAYOUTS[layout]
                reading = read(self.root, paths, self._files)
                reading.consulted.update(paths)
            case _:
                raise self._refusal()
        settle_claims(reading)
        settle_names(reading, self.root, self._files, names)
        return reading

    def separate_datasets(self) -> list["_Folder"]:
        """The subfolders, if each has its own images and labels and no one reader could read them all."""
        depth = len(self.root.parts)
        by_subfolder = defaultdict(list)
        for path in self._files:
            by_subfolder[path.parts[depth] if len(path.parts) > depth + 1 else None].append(path)
        loose = by_subfolder.pop(None, [])
        if len(by_subfolder) < 2 or _Folder(self.root, loose).layout:
            return []
        parts = [_Folder(self.root / name, files) for name, files in by_subfolder.items() if name and _has_image(files)]
        parts = [part for part in parts if part.layout and part.texts]
        layouts = [part.layout for part in parts]
        if self.layout in layouts and (len(set(layouts)) > 1 or layouts.count("index") > 1):
            return sorted(parts, key=lambda part: part.layout != self.layout)
        return []

    def _layout(self) -> str | None:
        evidence = {layout: path for layout in MARKED_LAYOUTS if (path := next(self._signed(layout), None))}
        plain = self._by_suffix[".txt"]
        if "index" not in evidence:
            paired = (path for path in plain if path.stem in self._image_stems)
            if label_file := next((path for path in paired if self._kind_of(path) == "yolo"), None):
                evidence["yolo"] = label_file
        # A folder may hold older copies of itself further down.
        shallowest = min(evidence, key=lambda layout: len(evidence[layout].parts), default=None)
        if shallowest in MARKED_LAYOUTS:
            return shallowest
        lists = self._lists()
        if not self._has_yolo_labels() and not _have_boxes(lists):
            others = {layout: path for layout in OTHER_LAYOUTS if (path := next(self._all_of(layout), None))}
            if others:
                return min(others, key=lambda layout: len(others[layout].parts))
        has_rows = any(self._kind_of(path) == "yolo" for path in plain) or bool(parallel_folders(self.root))
        if lists and not (has_rows and all(named_split(path.stem) == "test" for path in lists)):
            return "list"
        return "yolo" if has_rows else None

    def _has_yolo_labels(self) -> bool:
        """Where there are images, rows of numbers that are named after none of them may be anything."""
        texts = self._by_suffix[".txt"]
        if self._image_stems:
            texts = [path for path in texts if not self._image_stems.isdisjoint(label_stems([path]))]
        return any(self._kind_of(path) == "yolo" for path in texts)

    def _signed(self, layout: str) -> Iterator[Path]:
        candidates = [path for suffix in MARKED_LAYOUTS[layout] for path in self._by_suffix[suffix][:MAX_SNIFFED]]
        candidates.sort(key=lambda path: len(path.parts))
        return (path for path in candidates if self._kind_of(path) == layout)

    def _all_of(self, layout: str) -> Iterator[Path]:
        suffix, _ = OTHER_LAYOUTS[layout]
        return (path for path in self._by_suffix[suffix] if self._kind_of(path) == layout)

    def _lists(self) -> list[Path]:
        named = [x for x in self._by_suffix[".txt"] if named_split(x.stem) or re.search("trainval|annotations", x.stem)]
        return [path for path in named[:MAX_SNIFFED] if self._kind_of(path) == "list"]

    def _coco_files(self) -> list[Path]:
        """With the files that are named alike but for the split. If one is damaged, its split must not just vanish."""
        any_split = "|".join(sorted(SPLIT_WORDS, key=len, reverse=True))

        def pattern(path: Path) -> tuple[int, str]:
            return len(path.parts), re.sub(any_split, "*", path.name.lower())

        patterns = set(map(pattern, self._signed("coco")))
        return [path for path in self._by_suffix[".json"] if pattern(path) in patterns]

    def _the_index(self) -> Path:
        indexes = list(self._signed("index"))
        rivals = [path for path in indexes if len(path.parts) == len(indexes[0].parts)]
        rivals = [path for path in rivals if path.stem == "data"] or rivals
        if len(rivals) > 1:
            raise DatasetError(f"{self.root} has several index files; give one of: {', '.join(map(str, rivals))}")
        return rivals[0]

    def _refusal(self) -> DatasetError:
        for paths in self._by_suffix.values():
            for path in paths[:MAX_SNIFFED]:
                if (kind := self._kind_of(path)) and not is_readable(kind):
                    return _unreadable(path, kind)
        if inner := next((path for path in self._files if path.suffix.lower() == ".zip"), None):
            remedy = "give such a zip itself, after unpacking any zip around it"
            return DatasetError(f"no labels in {self.root}, unless they are in a zip such as {inner}; {remedy}")
        return DatasetError(f"no labels in {self.root}. The layouts that can be read are {READABLE}; export as one")


def _has_image(files: list[Path]) -> bool:
    return any(path.suffix.lower() in SUFFIXES for path in files)


def _unreadable(path: Path, kind: str) -> DatasetError:
    return DatasetError(
        f"{path} holds labels in a layout that cannot be read ({kind}); convert it to one of {READABLE}"
    )


def _read_file(path: Path, need_images: bool) -> Reading:
    suffix = path.suffix.lower()
    kind = kind_of(path)
    if suffix in INDEX_SUFFIXES:
        return read_index(path)
    if kind and not is_readable(kind):
        raise _unreadable(path, kind)
    if kind in OTHER_LAYOUTS and kind != "kitti":
        _, read = OTHER_LAYOUTS[kind]
        return read(path.parent, [path], None)
    if suffix == ".json" and kind != "labelme":
        return read_coco(path.parent, [path], need_images)
    if kind == "list":  # 2007_train.txt brings 2007_val.txt with it
        siblings = [path.with_name(re.sub("(?i)train(val)?", word, path.name)) for word in ("val", "valid", "test")]
        lists = [path, *(sibling for sibling in siblings if kind_of(sibling) == "list")]
        return _read_lists(path.parent, list(dict.fromkeys(lists)))
    raise DatasetError(f"{path} is not the index of a dataset; give its folder, or a file about many images")


def _have_boxes(lists: list[Path]) -> bool:
    return any(LINE_WITH_BOXES.search(start_of(path)) for path in lists)


def _read_lists(root: Path, lists: list[Path]) -> Reading:
    reading = read_box_lists(root, lists) if _have_boxes(lists) else read_image_lists(root, lists)
    reading.consulted.update(lists)
    return reading

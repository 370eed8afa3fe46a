"""Find the file that a label means, when its path was written on another machine or not at all."""

import itertools
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath

from yolov3.data.archives import folders_around
from yolov3.data.detect_output import dataset_files
from yolov3.data.records import LabelError, Reading
from yolov3.data.splits import named_split, split_of_folder
from yolov3.media.images import SUFFIXES, without_image_suffix
from yolov3.utils.files import walk_files

LEVELS_UP = 3
MAX_NEARBY_FILES = 500_000
MAX_PATH_PARTS = 64
FEW = 16
# Among equally near folders, VOC's outlines have the images' own names, as has KITTI's second camera.
PREFERENCE = {
    "images": 1,
    "jpegimages": 1,
    "image_2": 1,
    "segmentationclass": -1,
    "segmentationobject": -1,
    "masks": -1,
}

Near = tuple[str, ...]  # the folder names round a reference, which tell namesakes apart
NameKey = Callable[[str], str]  # the same for two stems that can mean one file


class AmbiguityError(LabelError):
    """More than one file could be meant."""


def written_path(text: str) -> PurePosixPath:
    return PurePosixPath(text.strip().strip('"').replace("\\", "/"))


def name_key(name: str) -> str:
    """Windows ignores case, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).casefold()


def existing(text: str, homes: Collection[Path], elsewhere: Collection[Path] = ()) -> Path | None:
    """What a path in an index file means: under one of `homes`, perhaps without its first parts, or whole `elsewhere`.

    Roboflow's ../train/images is train/images. It is never plain images, which would hold the other splits too.
    """
    whole = Path(os.path.expanduser(written_path(text)))  # noqa: PTH111 (Path's raises for an unknown user)
    if whole.anchor == str(whole):  # the whole disk
        return None
    tails = [Path(*whole.parts[start:]) for start in range(1, min(len(whole.parts), MAX_PATH_PARTS))]
    if named_split(*whole.parts[-2:]):
        tails = [tail for tail in tails if named_split(*tail.parts)]
    forms = [whole, *tails]
    if whole.parts[:1] == ("..",) and named_split(text):  # a folder beside the index comes before one outside
        forms = tails[:1] + forms
    candidates = [home / form for form in forms for home in homes]
    candidates += [base / whole for base in elsewhere]
    return next((Path(os.path.normpath(path)) for path in candidates if os.path.exists(path)), None)  # noqa: PTH110


@lru_cache(maxsize=4096)
def closeness(folder: Path, near: Near) -> tuple[int, bool, int]:
    shared = (Counter(folder.parts) & Counter(near)).total()
    return shared, folder.parts == near, PREFERENCE.get(folder.name.lower(), 0)


class Finder:
    """Files by stem. Among namesakes, the one whose folders are most like the reference's is meant."""

    def __init__(self, files: Iterable[Path], root: Path, key: NameKey = name_key) -> None:
        self._key = key
        self._by_stem: dict[str, dict[Path, list[Path]]] = defaultdict(dict)
        for folder, paths in itertools.groupby(files, lambda path: path.parent):
            for path in paths:
                self._by_stem[key(path.stem)].setdefault(folder, []).append(path)
        self._splits = {x: split_of_folder(x, root) for x in set().union(*self._by_stem.values())}
        self._present_splits = set(self._splits.values())
        self._folders_named: dict[str, list[Path]] = defaultdict(list)
        for folder in self._splits:
            for part in folder.parts:
                self._folders_named[part].append(folder)
        self._used: dict[Path, set[Path]] = defaultdict(set)

    @classmethod
    def of_images(
        cls,
        reading: Reading,
        root: Path,
        stems: Iterable[str],
        files: Iterable[Path] | None = None,
        key: NameKey = name_key,
    ) -> "Finder":
        """The images below `root` or, if none of `stems` is there, the nearest ones around it."""
        wanted = set(map(key, stems))
        if not wanted:
            return cls([], root)
        below = dataset_files(root) if files is None else files
        for level, found in enumerate(itertools.chain([below], _around(root))):
            finder = cls((path for path in found if path.suffix.lower() in SUFFIXES), root, key)
            if known := sorted(wanted & finder._by_stem.keys()):
                folder = min(finder._by_stem[known[0]])
                is_usual_place = PREFERENCE.get(folder.name.lower()) or split_of_folder(folder, root)
                if level and not is_usual_place:
                    message = f"it has none of its images, so those in {folder} are used; check them"
                    reading.report("warning", root, message)
                return finder
        return cls([], root)

    def __contains__(self, stem: str) -> bool:
        return self._key(stem) in self._by_stem

    def find(self, stem: str, near: Near, split: str | None = None, name: str = "") -> Path:
        """`split` is the reference's, and `name` the whole file name that it gives."""
        namesakes = self._by_stem.get(self._key(stem), {})
        folders = self._likely(namesakes, near)
        if split and split in self._present_splits:  # then another split's image is another image
            folders = [folder for folder in folders if self._splits[folder] in (split, None)]
        if not folders:
            raise LabelError(
                f"its image, {name or stem}, was not found; put it beside the labels or in a folder near them"
            )
        nearest = _best(folders, lambda folder: closeness(folder, near))
        paths = [path for folder in nearest for path in namesakes[folder]]
        if len(paths) > 1:
            paths = _best(paths, lambda path: (path.name == name, path.stem == stem, -len(path.parts)))
        if len(paths) > 1:
            raise AmbiguityError(f"it could mean {paths[0]} or {paths[1]}; rename or move one of them")
        self._used[nearest[0] if len(nearest) == 1 else paths[0].parent].add(paths[0])
        return paths[0]

    def image_of(self, label_file: Path, split: str | None, tagged: str = "") -> Path:
        """The image of a label file such as a.xml or a.jpg.xml. `tagged` is the image's path as that file gives it.

        Files get renamed and their tags do not, so the tag counts only if no image is named as the label file is.
        """
        near = label_file.parts[:-1]
        tagged = tagged.strip().replace("\\", "/").rpartition("/")[2]
        stem = label_file.stem
        if stem in self:
            return self.find(stem, near, split, tagged if tagged.startswith(stem) else "")
        if without_image_suffix(stem) in self or without_image_suffix(tagged) not in self:
            return self.find(without_image_suffix(stem), near, split, stem)
        return self.find(without_image_suffix(tagged), near, split, tagged)

    def _likely(self, namesakes: Collection[Path], near: Near) -> list[Path]:
        """With a folder for each of many clips, a name that few folders have finds the right one at once."""
        if len(namesakes) <= FEW:
            return list(namesakes)
        rare = (folders for part in near if len(folders := self._folders_named.get(part, ())) <= FEW)
        return sorted({folder for folders in rare for folder in folders if folder in namesakes}) or list(namesakes)

    def resolve(self, text: str, base: Path, split: str | None, hints: Near = ()) -> Path:
        """The image that a path in a list in the folder `base` means."""
        written = written_path(text)
        joined = os.path.join(base, written)  # noqa: PTH118
        if os.path.isfile(joined):  # noqa: PTH113 (Path's raises if the text is too long for a path)
            image = Path(os.path.normpath(joined))
            self._used[image.parent].add(image)
            return image
        folders = written.parts[:-1]
        # A path that names folders speaks for itself: a val list may well point into train/.
        split = named_split(*folders[-2:]) if folders else split
        stem = written.name if written.name in self and written.suffix.lower() not in SUFFIXES else written.stem
        return self.find(stem, (*base.parts, *hints, *folders), split, written.name)

    def unused(self) -> list[tuple[Path, str | None]]:
        """The files that nothing asked for, in the folders where others were found, with their splits."""
        found = []
        for namesakes in self._by_stem.values():
            for folder, paths in namesakes.items():
                # a.png beside a labelled a.jpg is its mask or another copy, and in any case not background.
                if folder in self._used and self._used[folder].isdisjoint(paths):
                    found += [(path, self._splits[folder]) for path in paths]
        return sorted(found)


def label_stems(label_files: Iterable[Path]) -> Iterator[str]:
    """The stems that the images of these label files may have."""
    for path in label_files:
        yield path.stem
        yield without_image_suffix(path.stem)


def _best(paths: list[Path], score: Callable[[Path], tuple]) -> list[Path]:
    if len(paths) == 1:
        return paths
    scores = list(map(score, paths))
    top = max(scores)
    return [path for path, value in zip(paths, scores) if value == top]


def _around(root: Path) -> Iterator[Iterable[Path]]:
    for parent in itertools.islice(folders_around(root), LEVELS_UP):
        yield itertools.islice(walk_files(parent, depth=2), MAX_NEARBY_FILES)

"""Find the file that a label means, when its path was written on another machine or not at all."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from yolov3.data.records import LabelError
from yolov3.files import walk_files
from yolov3.images import SUFFIXES

LEVELS_UP = 3
MAX_NEARBY_FILES = 500_000
MASK_FOLDERS = {"segmentationclass", "segmentationobject", "segmentationclasspng", "masks", "mask"}


def written_path(text: str) -> PurePosixPath:
    return PurePosixPath(text.strip().strip('"').replace("\\", "/"))


def existing(text: str, *bases: Path) -> Path | None:
    """What a path written in an index file means: itself, or else its longest tail that exists under one of `bases`."""
    written = written_path(text)
    tails = [PurePosixPath(*written.parts[start:]) for start in range(1, min(len(written.parts), 64))]
    candidates = [bases[0] / Path(written).expanduser(), *(base / tail for tail in [written, *tails] for base in bases)]
    return next((path for path in candidates if exists(path)), None)


def exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # users' text may be too long for a path
        return False


class Finder:
    """Files by stem. Among several of one stem, the one whose folders are most like the reference's is meant."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_stem: dict[str, dict[Path, list[Path]]] = defaultdict(dict)
        self._chosen: dict[tuple[str, ...], Path] = {}
        self._used_folders: set[Path] = set()
        self._used: set[Path] = set()
        for path in files:
            if path.parent.name.lower() not in MASK_FOLDERS:
                self._by_stem[path.stem.casefold()].setdefault(path.parent, []).append(path)

    @classmethod
    def of_pictures(cls, root: Path, stems: Iterable[str], files: Iterable[Path] | None = None) -> "Finder":
        """The pictures below `root` or, if none of `stems` is there, the nearest ones around it."""
        wanted = {stem.casefold() for stem in stems}
        for found in itertools.chain([walk_files(root) if files is None else files], _surroundings(root)):
            finder = cls(path for path in found if path.suffix.lower() in SUFFIXES)
            if not wanted.isdisjoint(finder._by_stem):
                return finder
        return cls([])

    def __contains__(self, stem: str) -> bool:
        return stem.casefold() in self._by_stem

    def find(self, stem: str, near: tuple[str, ...], name: str = "") -> Path:
        """`near` holds folder names that tell namesakes apart, and `name` a whole file name that does."""
        if not (folders := self._by_stem.get(stem.casefold())):
            raise LabelError(
                f"its picture, {name or stem}, was not found; put it beside the labels or in a folder near them"
            )
        if self._chosen.get(near) not in folders:
            parts = Counter(near)
            choices = _best(folders, lambda folder: (Counter(folder.parts) & parts).total())
            choices = _best(choices, lambda folder: any(path.name == name for path in folders[folder]))
            choices = _best(choices, lambda folder: folder.name.lower() in ("images", "jpegimages"))
            if len(choices) > 1:
                raise _ambiguous([folders[folder][0] for folder in choices])
            self._chosen[near] = choices[0]
        paths = _best(folders[self._chosen[near]], lambda path: (path.name == name) + (path.stem == stem))
        if len(paths) > 1:
            raise _ambiguous(paths)
        self._used_folders.add(self._chosen[near])
        self._used.update(folders[self._chosen[near]])
        return paths[0]

    def resolve(self, text: str, base: Path, hints: tuple[str, ...] = ()) -> Path:
        """The picture that a path in a list in the folder `base` means."""
        written = written_path(text)
        if exists(base / written) and (base / written).is_file():
            return base / written
        return self.find(written.stem, (*base.parts, *hints, *written.parent.parts), written.name)

    def unused(self) -> list[Path]:
        """The files that nothing asked for, in the folders where others were found."""
        groups = (
            paths for folders in self._by_stem.values() for x, paths in folders.items() if x in self._used_folders
        )
        return sorted(path for paths in groups for path in paths if path not in self._used)


def _best(items: Iterable[Path], score: Callable[[Path], int]) -> list[Path]:
    scores = {item: score(item) for item in items}
    top = max(scores.values())
    return [item for item, value in scores.items() if value == top]


def _ambiguous(paths: list[Path]) -> LabelError:
    return LabelError(f"it could mean {paths[0]} or {paths[1]}; rename or move one of them")


def _surroundings(root: Path) -> Iterator[Iterable[Path]]:
    for parent in root.parents[:LEVELS_UP]:
        yield itertools.islice(walk_files(parent, depth=2), MAX_NEARBY_FILES)

"""The name, without a suffix, under which each source's files are written."""

import itertools
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

from yolov3.media.video import Address
from yolov3.utils.files import create_new


class Stems:
    """Stems keep the subfolders of the sources. One that is taken gets -2, -3 and so on."""

    def __init__(self, sources: Sequence[Path | Address]) -> None:
        self._resolved_parts = lru_cache(maxsize=64)(lambda folder: folder.resolve().parts)
        parents = {source.parent for source in sources if isinstance(source, Path)}
        folders = {self._resolved_parts(folder) for folder in parents}
        shared = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*folders))
        self._shared_parts = max(len(list(shared)), 1)
        self._last_numbers: dict[str, int] = {}  # for each reserved stem, the number that its latest namesake got
        self._lock = threading.Lock()
        self._promised: dict[Path | Address, Path] = {}
        # Streams are numbered in the order in which they were given, not that in which they answer.
        self._promised = {source: self.reserve(source) for source in sources if isinstance(source, Address)}

    def reserve(self, source: Path | Address) -> Path:
        """A stem that no other source of this run has, on any file system."""
        if source in self._promised:
            return self._promised.pop(source)
        if isinstance(source, Address):
            wanted = "camera" if source.is_camera else "stream"
        else:
            wanted = str(Path(*self._resolved_parts(source.parent)[self._shared_parts :], source.stem))
        with self._lock:
            stem = wanted
            while stem.casefold() in self._last_numbers:
                self._last_numbers[wanted.casefold()] += 1
                stem = f"{wanted}-{self._last_numbers[wanted.casefold()]}"
            self._last_numbers[stem.casefold()] = 1
        return Path(stem)

    def claim(self, stem: Path, source: Path | Address, files_of: Callable[[Path], Sequence[Path]]) -> Path:
        """Create the files of a reserved stem, empty. If any of them is there already, another stem is reserved."""
        while not _create_all(files_of(stem)):
            stem = self.reserve(source)
        return stem


def _create_all(paths: Sequence[Path]) -> bool:
    created = list(itertools.takewhile(create_new, paths))
    if len(created) == len(paths):
        return True
    for path in created:
        path.unlink()
    return False

"""What the readers of documents share. A document is a label file that names the images it is about."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from yolov3.data.locating import Finder, name_key, written_path
from yolov3.data.records import LabelError, Reading
from yolov3.data.splits import named_split, split_of_folder
from yolov3.media.images import without_image_suffix

Files = Sequence[Path] | None  # all those below the dataset's folder; None if the user gave one document


class DocumentImages:
    """Finds the images that documents name. `names` are those of all the documents."""

    def __init__(
        self, reading: Reading, root: Path, files: Files, names: Iterable[str], key: Callable[[str], str] = name_key
    ) -> None:
        self._reading = reading
        self._root = root
        self._is_whole_folder = files is not None
        self._finder = Finder.of_images(reading, root, map(_stem, names), files, key)

    def __contains__(self, name: str) -> bool:
        return _stem(name) in self._finder

    def find(self, document: Path, name: str, subset: str = "") -> tuple[Path, str | None]:
        """The image, and its split: by the subset that it is given, the document's name, or either's folder."""
        is_named_after_image = name_key(document.stem) == name_key(_stem(name))  # such as test_tube.json
        split = named_split(subset) or (None if is_named_after_image else named_split(document.stem))
        split = split or split_of_folder(document.parent, self._root)
        image = self._finder.resolve(name, document.parent, split, (subset, split or ""))
        return image, split or split_of_folder(image.parent, self._root)

    def add_unlisted_as_unlabelled(self) -> None:
        """For the layouts that leave background images out. Beside one given document, they may be another's."""
        if self._is_whole_folder:
            self._reading.add_unlabelled(self._finder.unused())
        else:
            self.report_unlisted()

    def report_unlisted(self) -> None:
        unlisted = [image for image, _ in self._finder.unused()]
        self._reading.report_each("note", unlisted, "the labels do not list this image, so it is not used")


def _stem(name: str) -> str:
    return without_image_suffix(written_path(name).name)


@contextmanager
def expecting(structure: str, line: int | None = None) -> Iterator[None]:
    """Parsed JSON that is not shaped as its format says is a fault of the labels, which `structure` describes."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise LabelError(f"{structure}; export it again", line) from None

"""The one dataset type, whatever layout it came from."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from yolov3.class_names import coco_category_ids, picture_id
from yolov3.errors import DatasetError
from yolov3.graph import Size

log = logging.getLogger(__name__)

ORDINARY, DIFFICULT, CROWD = range(3)
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}

# note: nothing was changed. repaired: a box was clipped, ordered or dropped. skipped: a picture is left out.
# blocking: other labels may be wrong too, so the dataset is refused.
Severity = Literal["note", "repaired", "skipped", "blocking"]


@dataclass(frozen=True)
class Problem:
    severity: Severity
    file: Path
    message: str  # the cause, then the remedy
    line: int | None = None

    @property
    def located_message(self) -> str:
        return f"line {self.line}: {self.message}" if self.line else self.message

    def __str__(self) -> str:
        return f"{self.file}{',' if self.line else ':'} {self.located_message}"


class Labels(NamedTuple):
    """One picture's boxes. Difficult ones and crowds mark regions where a detection is neither right nor wrong."""

    xyxy: np.ndarray  # float64 [N, 4], in pixels of the upright picture
    class_id: np.ndarray
    kind: np.ndarray  # ORDINARY, DIFFICULT or CROWD
    area: np.ndarray  # of the object's outline where the file gives it, else of the box

    @property
    def ignored(self) -> np.ndarray:
        return self.kind != ORDINARY

    def take(self, index: np.ndarray) -> "Labels":
        return Labels(*(array[index] for array in self))


@dataclass(frozen=True, eq=False)
class Sample:
    image: Path
    size: Size
    labels: Labels
    id: int | str | None = None  # in a COCO file
    unrepaired: Labels | None = None  # COCO's metric is defined on the boxes as they were written


@dataclass(frozen=True, eq=False)
class Dataset:
    format: str
    path: Path
    names: tuple[str, ...]
    splits: Mapping[str, Sequence[Sample]]
    problems: Sequence[Problem] = ()
    category_ids: Mapping[int, int] = field(default_factory=dict)  # a COCO file's ids, to places in `names`
    is_split_seeded: bool = False

    def split(self, name: str) -> list[Sample]:
        """train, val or test; several joined by +; or all."""
        wanted = self.splits if name == "all" else name.lower().replace("trainval", "train+val").split("+")
        samples: list[Sample] = []
        for part in (SPLIT_WORDS.get(word, word) for word in wanted):
            if part not in self.splits:
                raise DatasetError(f"{self.path} has no {part} split; it has {', '.join(self.splits)}")
            samples += self.splits[part]
        if all(sample.labels.ignored.all() for sample in samples):
            raise DatasetError(f"the {name} split of {self.path} has no labels at all; see `yolov3 data check`")
        return samples

    @property
    def held_out(self) -> str:
        """The split to measure on."""
        return "val" if "val" in self.splits else "test"

    @property
    def has_failures(self) -> bool:
        return any(problem.severity in ("skipped", "blocking") for problem in self.problems)

    def class_counts(self) -> dict[str, list[int]]:
        """For each split, the boxes of each class."""
        ids = {name: [i for x in samples for i in x.labels.class_id.tolist()] for name, samples in self.splits.items()}
        return {name: np.bincount(np.array(x, int), minlength=len(self.names)).tolist() for name, x in ids.items()}

    def coco_ids(self) -> Sequence[int]:
        """Each class's category id in a COCO file."""
        own = {place: number for number, place in self.category_ids.items()}
        return [own[place] for place in sorted(own)] if len(own) == len(self.names) else coco_category_ids(self.names)

    def report_problems(self) -> None:
        """Refuse a dataset whose labels cannot be trusted, and otherwise say what was left out or changed."""
        if blocking := [problem for problem in self.problems if problem.severity == "blocking"]:
            raise DatasetError(summarise(blocking))
        if not any(self.splits.values()):
            raise DatasetError(f"no picture of {self.path} can be used:\n{summarise(self.problems)}")
        if skipped := [problem for problem in self.problems if problem.severity == "skipped"]:
            log.warning("skipped: %s", summarise(skipped, 20).replace("\n", "\nskipped: "))
        counts = Counter(problem.severity for problem in self.problems)
        if counts["repaired"] or counts["note"]:
            message = "Boxes clipped, ordered or dropped: %d. Other notes: %d. `yolov3 data check` lists them."
            log.info(message, counts["repaired"], counts["note"])


def image_ids(samples: Sequence[Sample]) -> Sequence[int | str]:
    """Ids for a COCO file: the samples' own or else their file names, or numbers if those repeat."""
    ids = [picture_id(sample.image.stem) if sample.id is None else sample.id for sample in samples]
    return ids if len(set(ids)) == len(ids) else range(1, len(ids) + 1)


def summarise(problems: Sequence[Problem], most: int = 5) -> str:
    more = [f"... and {len(problems) - most:,} more; `yolov3 data check` lists them all"] * (len(problems) > most)
    return "\n".join([*map(str, problems[:most]), *more])


def split_of_file(path: Path) -> str | None:
    """The split that a name such as instances_val2017.json or 2007_train.txt speaks of."""
    return next(
        (SPLIT_WORDS[word] for word in re.findall("[a-z]+", path.stem.lower())[::-1] if word in SPLIT_WORDS), None
    )


def split_of_folder(folder: Path, root: Path) -> str | None:
    """The split that `folder` lies in, going by names such as train, val2017 or test_images from `root` down."""
    for part in reversed(folder.relative_to(root.parent).parts if folder.is_relative_to(root) else folder.parts[-2:]):
        bare = re.sub(r"images?|imgs?|labels?|annotations?|xmls?|set|data|[-_ .\d]", "", part.lower())
        if bare in SPLIT_WORDS:
            return SPLIT_WORDS[bare]
    return None


def seeded_rank(picture: Path, seed: int = 0) -> bytes:
    return hashlib.sha256(f"{seed}/{picture.stem}".encode(errors="replace")).digest()


def seeded_split(samples: Sequence[Sample], shares: Mapping[str, float], seed: int = 0) -> dict[str, list[Sample]]:
    """Hold out `shares`, and train on the rest. File names decide, so adding pictures moves hardly any old ones."""

    chosen: dict[Sample, str] = {}
    for is_background in (False, True):  # apart, so that every split has labels
        left = sorted(
            (sample for sample in samples if sample.labels.ignored.all() == is_background),
            key=lambda sample: seeded_rank(sample.image, seed),
        )
        total = len(left)
        for name, share in shares.items():
            count = min(max(round(share * total), share > 0 and not is_background), len(left) - 1)
            chosen |= dict.fromkeys(left[:count], name)
            left = left[count:]
    splits = {
        name: [sample for sample in samples if chosen.get(sample, "train") == name] for name in ["train", *shares]
    }
    return {name: members for name, members in splits.items() if members}

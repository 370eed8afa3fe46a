"""The one dataset type, whatever layout it came from."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np

from yolov3.errors import DatasetError, located
from yolov3.model.class_names import coco_category_ids, coco_image_id
from yolov3.ops.size import Size

log = logging.getLogger(__name__)

ORDINARY, DIFFICULT, CROWD = range(3)
KIND_FLAGS = {DIFFICULT: "difficult", CROWD: "crowd"}
MODEL_MARK = "model-labelled"
UNDECLARED = "undeclared"  # the images that 0.2.0 did not read, when one of its runs is resumed
SPLIT_ORDER = ("train", "val", "test", UNDECLARED)
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "minival", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}

Severity = Literal[
    "blocking",  # other labels may be wrong too, so the dataset is refused
    "skipped",  # an image is left out, because it or its labels are faulty
    "warning",  # the dataset may not be what its owner thinks, so every command says this
    "repaired",  # a box was clipped, ordered or dropped
    "note",
]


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
        return located(self.file, self.line, self.message)


class Labels(NamedTuple):
    """One image's boxes. Difficult ones and crowds mark regions where a detection is neither right nor wrong."""

    xyxy: np.ndarray  # float64 [N, 4], in pixels of the upright image
    class_id: np.ndarray
    kind: np.ndarray  # ORDINARY, DIFFICULT or CROWD
    area: np.ndarray  # of the object's outline where the file gives it, else of the box

    @property
    def ignored(self) -> np.ndarray:
        return self.kind != ORDINARY

    @property
    def classes(self) -> frozenset[int]:
        """The classes that have a box here which is not ignored."""
        return frozenset(self.class_id[~self.ignored].tolist())

    @property
    def counted_classes(self) -> list[int]:
        """Each box's class, but for regions that are a crowd of several classes at once, as KITTI's DontCare is."""
        if CROWD not in self.kind.tolist():
            return list(self.class_id.tolist())
        is_crowd = self.kind == CROWD
        crowds = list(map(tuple, self.xyxy[is_crowd].tolist()))
        repeats = Counter(crowds)
        own = [class_id for class_id, box in zip(self.class_id[is_crowd].tolist(), crowds) if repeats[box] == 1]
        return [*self.class_id[~is_crowd].tolist(), *own]

    def take(self, index: np.ndarray) -> "Labels":
        return Labels(*(array[index] for array in self))


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    image: Path
    size: Size
    labels: Labels
    id: int | str | None = None  # in a COCO file
    categories: Mapping[int, str] = field(default_factory=dict)  # that file's ids and names
    unrepaired: Labels | None = None  # COCO's metric is defined on the boxes as they were written
    thumbnail: np.ndarray | None = None  # kept by the automatic split, so that checking need not decode it again
    # Classes that its own dataset never labelled. It may show them, so they are neither background nor false alarms.
    unlabelled_classes: frozenset[int] = frozenset()
    confidence: np.ndarray | None = None  # of each box, for writing a model's labels
    is_model_labelled: bool = False  # its file marks its labels as a model's, which no person has corrected


@dataclass(frozen=True, eq=False)
class Dataset:
    format: str
    path: Path
    names: tuple[str, ...]
    splits: Mapping[str, Sequence[Sample]]
    problems: Sequence[Problem] = ()
    is_split_seeded: bool = False  # the data has no split of its own, so this is the automatic one
    has_names: bool = True  # or else its names are only the labels' numbers
    joined: tuple[Path, ...] = ()  # the datasets that it was joined from, of which `path` is the first

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.joined or (self.path,)

    @property
    def title(self) -> str:
        return " + ".join(map(str, self.paths))

    def samples(self) -> Iterator[Sample]:
        """Those of every split."""
        return (sample for samples in self.splits.values() for sample in samples)

    def split(self, name: str) -> list[Sample]:
        """train, val or test; several joined by +; or all."""
        wanted = self.splits if name == "all" else name.lower().replace("trainval", "train+val").split("+")
        samples: list[Sample] = []
        for part in (SPLIT_WORDS.get(word, word) for word in wanted):
            if part not in self.splits:
                raise DatasetError(f"{self.title} has no {part} split; it has {', '.join(self.splits)}")
            samples += self.splits[part]
        if all(sample.labels.ignored.all() for sample in samples):
            raise DatasetError(f"the {name} split of {self.title} has no labels at all; see `yolov3 data check`")
        return samples

    @property
    def held_out(self) -> str:
        """The split to measure on."""
        return "val" if "val" in self.splits else "test"

    @property
    def has_failures(self) -> bool:
        return any(problem.severity in ("skipped", "blocking") for problem in self.problems)

    def gravest_first(self) -> list[Problem]:
        return sorted(self.problems, key=lambda problem: get_args(Severity).index(problem.severity))

    def class_counts(self) -> dict[str, list[int]]:
        """For each split, the boxes of each class."""
        counts = {}
        for name, samples in self.splits.items():
            class_ids = [class_id for sample in samples for class_id in sample.labels.counted_classes]
            counts[name] = np.bincount(np.array(class_ids, int), minlength=len(self.names)).tolist()
        return counts

    def coco_ids(self, samples: Sequence[Sample]) -> Sequence[int]:
        """Each class's category id: that of the COCO file which `samples` came from, if it has them all."""
        own = {name: number for number, name in samples[0].categories.items()}
        return [own[name] for name in self.names] if own.keys() >= set(self.names) else coco_category_ids(self.names)

    def refuse_if_blocked(self) -> None:
        if blocking := [problem for problem in self.problems if problem.severity == "blocking"]:
            raise DatasetError(summarise(blocking))
        if not any(self.splits.values()):
            raise DatasetError(f"no image of {self.title} can be used:\n{summarise(self.problems)}")

    def report_problems(self) -> None:
        """Refuse a dataset whose labels cannot be trusted, and otherwise say what was left out or changed."""
        self.refuse_if_blocked()
        if skipped := [problem for problem in self.problems if problem.severity == "skipped"]:
            log.warning("skipped: %s", summarise(skipped, 20).replace("\n", "\nskipped: "))
        if warnings := [problem for problem in self.problems if problem.severity == "warning"]:
            log.warning("warning: %s", summarise(warnings, 20).replace("\n", "\nwarning: "))
        counts = Counter(problem.severity for problem in self.problems)
        if counts["repaired"] or counts["note"]:
            message = "Boxes clipped, ordered or dropped: %d. Other notes: %d. `yolov3 data check` lists them."
            log.info(message, counts["repaired"], counts["note"])


def image_ids(samples: Sequence[Sample]) -> Sequence[int | str]:
    """Ids for a COCO file: the samples' own or else their file names, or numbers if those repeat."""
    ids = [coco_image_id(sample.image.stem) if sample.id is None else sample.id for sample in samples]
    return ids if len(set(ids)) == len(ids) else range(1, len(ids) + 1)


def summarise(problems: Sequence[Problem], most: int = 5) -> str:
    lines = [str(problem) for problem in problems[:most]]
    if len(problems) > most:
        lines.append(f"... and {len(problems) - most:,} more; `yolov3 data check` lists them all")
    return "\n".join(lines)

"""The result of scoring one model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolov3.data.dataset import Sample
from yolov3.evaluation.error_kinds import KINDS, Verdict, in_words
from yolov3.evaluation.predictions import Predictions
from yolov3.evaluation.voc import Curve, Matches
from yolov3.utils.notebook import data_frame, html_table, html_text

Table = tuple[list[str], list[list[str]]]  # a header and rows
SIDE_FILES = ("cfg", "names", "anchors")  # the options that complete a model file, as `protocol` records them
HEADLINE = {"AP": "ap_uncapped", "AP50": "ap50_uncapped", "AP75": "ap75_uncapped", "VOC07": "voc07", "VOC12": "voc12"}
COLUMNS = {
    "AP": "ap",
    "AP50": "ap50",
    "AP75": "ap75",
    "VOC07": "voc07",
    "VOC12": "voc12",
    "P": "precision",
    "R": "recall",
    "F1": "f1",
    "miss rate": "log_average_miss_rate",
}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Mapping[str, Any]):
    """The figures, as fractions of 1, by key or as attributes: `scores["ap50"]` or `scores.ap50`."""

    figures: dict[str, Any]
    names: Sequence[str]
    predictions: Predictions
    matches: dict[Sample, Matches]
    curves: dict[int, Curve]  # of the classes that have ground-truth boxes, in the order of `per_class`
    verdicts: dict[Sample, list[Verdict]]  # at `best_threshold`

    def __getitem__(self, key: str) -> Any:
        return self.figures[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.figures)

    def __len__(self) -> int:
        return len(self.figures)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["figures"][name]
        except KeyError:
            raise AttributeError(name) from None

    def __repr__(self) -> str:
        return f"<Evaluation of {self.summary()[0]}>"

    def _repr_html_(self) -> str:
        lines = [*self.summary(), *([f"The model is {self['model']}"] if "model" in self else [])]
        parts = [f"<p>{html_text(line)}</p>" for line in lines]
        parts.append(html_table(*self.table()))
        parts.append(f"<details><summary>Errors of each class</summary>{html_table(*self.error_table())}</details>")
        return "".join(parts)

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame` with a row for each class: its `name`, and its figures in `per_class`."""
        return data_frame([{"name": name, **own} for name, own in self["per_class"].items()])

    def headline(self) -> dict[str, float]:
        """The main figures by name, without COCO's limit on the boxes of a crowded image."""
        return {name: self[key] for name, key in HEADLINE.items()}

    def summary(self) -> list[str]:
        """The outcome in a few lines, and then the notes."""
        figures = ", ".join(f"{name} {100 * self[HEADLINE[name]]:.2f}" for name in ("AP", "AP50", "VOC07"))
        lines = [f"{self['images']:,} images: {figures}"]
        if self["is_crowded"]:
            lines.append(f"With COCO's limit of 100 boxes: AP {100 * self['ap']:.2f}, AP50 {100 * self['ap50']:.2f}")
        errors = ", ".join(f"{in_words(kind)} {count:,}" for kind, count in self["errors"].items())
        found = f"{self['found']:,} of {self['boxes']:,} objects"
        lines += [f"The advised --conf {self['best_threshold']:g} finds {found}.", f"Errors there: {errors}"]
        return lines + self.caveats()

    def caveats(self) -> list[str]:
        """What the reader must know before trusting the figures."""
        if whole := self.get("protocol", {}).get("sample_of"):
            sample = f"These are a sample of the split's {whole:,} images. `yolov3 eval` scores them all."
            return [*self["notes"], sample]
        return list(self["notes"])

    def table(self) -> Table:
        """A header and a row for each class, in per cent. The last row has the means, at one threshold for all."""
        classes = self["per_class"]
        points = [curve.at(self["best_threshold"])._asdict() for curve in self.curves.values()]
        at_one_threshold = [own | point for own, point in zip(classes.values(), points)]
        overall = {key: np.mean([own[key] for own in at_one_threshold]) for key in COLUMNS.values()}
        overall |= {"boxes": self["boxes"], "threshold": self["best_threshold"]}
        rows = []
        for name, own in [*classes.items(), ("all", overall)]:
            shares = [percent(own[key]) for key in COLUMNS.values()]
            threshold = np.format_float_positional(own["threshold"], min_digits=2)
            rows.append([name, f"{own['boxes']:,}", *shares, threshold])
        return ["class", "boxes", *COLUMNS, "best conf"], rows

    def error_table(self) -> Table:
        """Each class's errors of each kind. The last row has the sums."""
        classes = [*self["per_class"].items(), ("all", {**self.figures, **self["errors"]})]
        rows = [[name, *(f"{own[key]:,}" for key in ("boxes", *KINDS))] for name, own in classes]
        return ["class", "boxes", *map(in_words, KINDS)], rows


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"

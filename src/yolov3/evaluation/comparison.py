"""The result of scoring several models on the same images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from yolov3.data.dataset import Sample
from yolov3.evaluation.error_kinds import KINDS, Verdict, in_words
from yolov3.evaluation.result import Evaluation, Table, percent
from yolov3.utils.notebook import data_frame, html_table, html_text

MOST_DIFFERENT_IMAGES = 10


class Difference(NamedTuple):
    """An image on which the models disagree."""

    image: Path
    objects: int  # that some models find and others do not
    false_positives: int  # that the worst model has more than the best
    samples: list[Sample]  # the image's key in each of `Comparison.compared`


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Holds each model's `Evaluation`, in the order given: `old, new = evaluate(data, [a, b])`."""

    evaluations: Sequence[Evaluation]  # each on the classes that its model knows
    on_shared_classes: Sequence[Evaluation]  # each on the classes that all of them know; empty if there are none

    def __getitem__(self, index: int) -> Evaluation:
        return self.evaluations[index]

    def __iter__(self) -> Iterator[Evaluation]:
        return iter(self.evaluations)

    def __len__(self) -> int:
        return len(self.evaluations)

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.models)}>"

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html_text(line)}</p>" for line in self.caveats())
        return html_table(*self.model_table()) + notes + html_table(*self.class_table())

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame` with a row for each model and each class that it knows."""
        return data_frame(
            [
                {"model": model, "name": name, **own, "ms_per_image": scores["ms_per_image"]}
                for model, scores in zip(self.models, self)
                for name, own in scores["per_class"].items()
            ]
        )

    @property
    def models(self) -> list[str]:
        """Each model's number and its file's name, or its whole path where another has that name too."""
        paths = [scores["protocol"].get("model", "") for scores in self]
        names = [Path(path).name for path in paths]
        shown = [name if names.count(name) == 1 else path for name, path in zip(names, paths)]
        return [f"#{number} {text}".strip() for number, text in enumerate(shown, 1)]

    @property
    def compared(self) -> Sequence[Evaluation]:
        """The evaluations that stand side by side."""
        return self.on_shared_classes or self.evaluations

    def caveats(self) -> list[str]:
        """What the reader must know before comparing the figures."""
        if not self.on_shared_classes:
            return ["The models have no class in common, so each one's figures are for its own classes."]
        shared = len(self.on_shared_classes[0].curves)
        if all(len(scores.curves) == shared for scores in self):
            return []
        return [f"The models know different classes. Their overall figures are for the {shared} that all of them know."]

    def model_table(self) -> Table:
        rows = []
        for model, own, compared in zip(self.models, self, self.compared):
            ap, ap50, voc07 = (percent(compared.headline()[name]) for name in ("AP", "AP50", "VOC07"))
            speed = f"{own['ms_per_image']:.1f}"
            rows.append([model, ap, ap50, speed, voc07, str(len(own.curves)), f"{compared['best_threshold']:g}"])
        header = ["model", "AP", "AP50", "ms per image", "VOC07", "classes", "best conf"]
        inputs = [_input(scores) for scores in self]
        if len(set(inputs)) == 1:
            return header, rows
        return [*header, "input"], [[*row, text] for row, text in zip(rows, inputs)]

    def class_table(self) -> Table:
        """Each class's AP and AP50 with each model, and with two models the change. "-" is a class that one lacks."""
        header = ["class", "boxes"]
        for title in ("AP", "AP50"):
            header += [f"{title} #{number}" for number in range(1, len(self) + 1)]
            header += ["change"] if len(self) == 2 else []
        rows = []
        for name in self._class_names():
            figures = [scores["per_class"].get(name, {}) for scores in self]
            row = [name, f"{max(own.get('boxes', 0) for own in figures):,}"]
            for key in ("ap", "ap50"):
                shares = [own.get(key) for own in figures]
                row += map(percent, shares)
                row += [_change(*shares)] if len(self) == 2 else []
            rows.append(row)
        return header, rows

    def error_table(self) -> Table:
        rows = [
            [model, *(f"{count:,}" for count in (scores["found"], *scores["errors"].values()))]
            for model, scores in zip(self.models, self.compared)
        ]
        return ["model", *map(in_words, KINDS)], rows

    def most_different(self, count: int = MOST_DIFFERENT_IMAGES) -> list[Difference]:
        """The images on which the models disagree most, each model at its own advised threshold."""
        differences = []
        by_image = [{sample.image: sample for sample in scores.verdicts} for scores in self.compared]
        for image in by_image[0]:
            if not all(image in own for own in by_image):  # damage may show at one model's input size only
                continue
            samples = [own[image] for own in by_image]
            verdicts = [scores.verdicts[sample] for scores, sample in zip(self.compared, samples)]
            found = list(map(_found_objects, samples, verdicts))
            disputed = set.union(*found) - set.intersection(*found)
            wrong = [sum(verdict.kind not in ("found", "missed") for verdict in own) for own in verdicts]
            if disputed or max(wrong) > min(wrong):
                differences.append(Difference(image, len(disputed), max(wrong) - min(wrong), samples))
        return sorted(differences, key=lambda x: -(x.objects + x.false_positives))[:count]

    def _class_names(self) -> list[str]:
        """Those that any model was scored on, in the dataset's order, with the shared ones first."""
        by_index = {index: name for scores in self for index, name in zip(scores.curves, scores["per_class"])}
        shared = {index for index in by_index if all(index in scores.curves for scores in self)}
        return [by_index[index] for index in [*sorted(shared), *sorted(by_index.keys() - shared)]]


def _input(scores: Evaluation) -> str:
    protocol = scores["protocol"]
    return str(protocol["imgsz"]) + (f", tiles of {protocol['tile']}" if protocol["tile"] else "")


def _change(before: float | None, after: float | None) -> str:
    return "-" if before is None or after is None else f"{100 * (after - before):+z.1f}"


def _found_objects(sample: Sample, verdicts: list[Verdict]) -> set[tuple[float, ...]]:
    """By class and box, since an object's index depends on the classes that were scored."""
    return {(x.class_id, *sample.labels.xyxy[x.gt_index].tolist()) for x in verdicts if x.kind == "found"}

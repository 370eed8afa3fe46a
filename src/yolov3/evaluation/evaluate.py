"""Score a model, several models or a results file on a dataset."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack, overload

from yolov3 import bundled
from yolov3.data.dataset import Dataset
from yolov3.data.opening import DatasetLike
from yolov3.detection.detector import Detector, as_detector, refuse_options_if_loaded
from yolov3.detection.request import LEAST_DEFAULT_MAX_DET, make_request
from yolov3.errors import DatasetError, Yolov3Error, listed
from yolov3.evaluation.coco import require_hotcoco
from yolov3.evaluation.comparison import Comparison
from yolov3.evaluation.predictions import Predictions, known_classes, match_classes, only_classes, predict
from yolov3.evaluation.result import SIDE_FILES, Evaluation
from yolov3.evaluation.results_file import read_results, write_results
from yolov3.evaluation.scored_split import ScoredSplit, choose_split, open_for_scoring
from yolov3.evaluation.scoring import most_objects, score
from yolov3.evaluation.speed import milliseconds_per_image
from yolov3.formats import SELF_DESCRIBING, ModelLike
from yolov3.formats.official import RELEASES
from yolov3.model.model import Model
from yolov3.options.declaration import checked, only, select
from yolov3.options.detection import DetectOptions, LoadOptions
from yolov3.options.evaluation import EvalOptions
from yolov3.utils.files import PathLike, create_unused
from yolov3.utils.notebook import in_notebook
from yolov3.utils.process_group import SINGLE_PROCESS, ProcessGroup
from yolov3.utils.terminal import progress_bar

log = logging.getLogger(__name__)
BOXES_PER_OBJECT = 3  # that the default max_det leaves room for, in the most crowded image
Scorable = ModelLike | Detector


@overload
def evaluate(
    data: DatasetLike,
    model: Scorable | None = None,
    *,
    out: PathLike | None = None,
    progress: bool | None = None,
    group: ProcessGroup = SINGLE_PROCESS,
    **given: Unpack[EvalOptions],
) -> Evaluation: ...


@overload
def evaluate(
    data: DatasetLike,
    model: list[Any] | tuple[Scorable, ...],
    *,
    out: PathLike | None = None,
    progress: bool | None = None,
    group: ProcessGroup = SINGLE_PROCESS,
    **given: Unpack[EvalOptions],
) -> Comparison: ...


@checked
def evaluate(
    data: DatasetLike,
    model: Scorable | list[Any] | tuple[Scorable, ...] | None = None,
    *,
    out: PathLike | None = None,
    progress: bool | None = None,
    group: ProcessGroup = SINGLE_PROCESS,
    **given: Unpack[EvalOptions],
) -> Evaluation | Comparison:
    """Score `model`, or the COCO results file `results`, on a split of `data`: by default val, or test without one.

    A list of datasets is joined by class name, and a list of models gives a `Comparison`. `out` is a folder for the
    report. `progress` shows a bar, by default only in a notebook. The processes of a `group` each detect in a part of
    the images, and all get the scores.
    """
    _refuse_conflicts(model, given)
    require_hotcoco()
    split = choose_split(open_for_scoring(data, given), given)
    evaluator = Evaluator(split, given, in_notebook() if progress is None else progress, group)
    result: Evaluation | Comparison
    if isinstance(model, list | tuple):
        result = evaluator.compare(model)
    elif results := given.get("results"):
        result = evaluator.score_results(Path(results))
    else:
        result = evaluator.score_model(model)
    if out is not None:
        save_evaluation(result, split.dataset, Path(out))
    return result


def save_evaluation(result: Evaluation | Comparison, dataset: Dataset, folder: Path) -> None:
    """A comparison has its own report, and a folder for each model's."""
    from yolov3.evaluation.comparison_report import write_comparison_report  # only a saved result needs these
    from yolov3.evaluation.report import write_report

    def save(scores: Evaluation, folder: Path) -> Path:
        write_results(create_unused(folder / "coco-results.json"), dataset, scores.predictions)
        return write_report(scores, folder)

    if isinstance(result, Evaluation):
        path = save(result, folder)
    else:
        own_reports = [save(scores, folder / f"model-{number}") for number, scores in enumerate(result, 1)]
        path = write_comparison_report(result, own_reports, folder)
    log.info("The report is %s", path)


class Evaluator:
    """Scores on one split, with one set of options."""

    def __init__(self, split: ScoredSplit, given: EvalOptions, progress: bool, group: ProcessGroup) -> None:
        self._split = split
        self._dataset = split.dataset
        self._given = given
        self._progress = progress
        self._group = group

    def score_results(self, path: Path) -> Evaluation:
        predictions = read_results(path, self._dataset, self._split.samples)
        if self._split.chosen:
            predictions = only_classes(predictions, self._split.chosen)
        return self._score(predictions, {"results": str(path)})

    def score_model(self, model: Scorable | None) -> Evaluation:
        options = only(LoadOptions, self._given)
        detector = as_detector(model, options)
        classes = self._match(detector, self._split.labelled)
        predictions, settings = self._detect(detector, classes, "Detecting")
        return self._score(predictions, _identity(model, options) | settings)

    def compare(self, models: Sequence[Scorable]) -> Comparison:
        """Each model is scored on the classes that it knows, and again on those that all of them know."""
        options = _load_options(models, self._given)
        detectors = list(map(as_detector, models, options))
        # All are matched first, so that none is refused after another's long run.
        class_maps = [self._match_known(detector, number) for number, detector in enumerate(detectors, 1)]
        evaluations = []
        for index, (detector, classes) in enumerate(zip(detectors, class_maps)):
            predictions, settings = self._detect(detector, classes, f"Model {index + 1} of {len(models)}")
            protocol = _identity(models[index], options[index]) | settings
            evaluations.append(self._score_known(predictions, protocol, known=list(classes.values())))
        self._add_speeds(evaluations, detectors)
        return Comparison(evaluations, _on_shared_classes(evaluations))

    def _match_known(self, detector: Detector, number: int) -> dict[int, int]:
        if known := known_classes(self._dataset, detector.names, self._split.labelled):
            return self._match(detector, known)
        labelled = [self._dataset.names[index] for index in self._split.labelled]
        raise DatasetError(
            f"model {number} has none of the classes {listed(labelled)}. It has {listed(detector.names)}. "
            "It cannot be compared on this data, so evaluate the other model alone. "
            "Use --rename only if the data has another name for one of its classes"
        )

    def _match(self, detector: Detector, needed: Sequence[int]) -> dict[int, int]:
        return match_classes(self._dataset, detector.names, needed, every=self._split.chosen is None)

    def _detect(self, detector: Detector, classes: dict[int, int], task: str) -> tuple[Predictions, dict[str, Any]]:
        """The predictions, and the settings that made them."""
        samples = self._split.samples
        options = only(DetectOptions, self._given)
        options["conf"] = select(EvalOptions, self._given)["conf"]  # a model's own are for detecting, not for curves
        options["classes"] = list(classes)
        if "max_det" not in options and not make_request(detector.model, options).tile:
            options["max_det"] = max(LEAST_DEFAULT_MAX_DET, BOXES_PER_OBJECT * most_objects(samples))
        request = make_request(detector.model, options)
        with progress_bar(task, len(samples), self._progress) as update:
            predictions, cut_offs = predict(
                detector, samples, classes, request, lambda: update(advance=self._group.size), self._group
            )
        if cut_offs and self._progress:
            message = "max_det left out boxes in %s images, none of them with a score above %.2g."
            log.info(message, f"{len(cut_offs):,}", max(cut_offs))
        return predictions, {
            "imgsz": str(detector.model.size),
            "resize": detector.model.resize,
            "conf": options["conf"],
            "iou": request.thresholds.iou,
            "tile": max(request.tile) if request.tile else False,
            "max_det": options.get("max_det"),
            "capped_images": len(cut_offs),
            "labels": "one for each box" if request.thresholds.agnostic else "every class above conf",
            "backend": detector.backend.description,
        }

    def _score(self, predictions: Predictions, settings: dict[str, Any]) -> Evaluation:
        if all(sample.labels.ignored.all() for sample in predictions):
            raise DatasetError("none of the labelled images could be read")
        scores = score(predictions, self._dataset.names, settings.get("conf", 0))
        unread = len(self._split.samples) - len(predictions)
        faulty = sum(problem.severity == "skipped" for problem in self._dataset.problems)
        protocol = {"data": self._dataset.title, "split": self._split.name, **settings}
        scores.figures.update(skipped=unread + faulty, protocol=protocol)
        return scores

    def _score_known(self, predictions: Predictions, settings: dict[str, Any], known: list[int]) -> Evaluation:
        unknown = [self._dataset.names[index] for index in self._split.labelled if index not in known]
        if not unknown:
            return self._score(predictions, settings)
        scores = self._score(only_classes(predictions, known), settings)
        scores["notes"].append(f"These figures leave out the classes that the model lacks: {listed(unknown)}")
        return scores

    def _add_speeds(self, evaluations: Sequence[Evaluation], detectors: Sequence[Detector]) -> None:
        """At the thresholds of ordinary use. The low one of scoring would make NMS slower than it ever is."""
        options = only(DetectOptions, {name: x for name, x in self._given.items() if name not in ("conf", "classes")})
        readable = ({sample.image for sample in scores.predictions} for scores in evaluations)
        images = sorted(set.intersection(*readable))
        for scores, milliseconds in zip(evaluations, milliseconds_per_image(detectors, images, options)):
            scores.figures["ms_per_image"] = milliseconds


def _on_shared_classes(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """Means over different classes cannot be compared. Each evaluation also gets these as its `on_shared_classes`."""
    shared = sorted(set.intersection(*(set(scores.curves) for scores in evaluations)))
    if not shared:
        return []
    rescored = []
    for scores in evaluations:
        own = scores
        if len(shared) < len(scores.curves):
            own = score(only_classes(scores.predictions, shared), scores.names, scores["protocol"]["conf"])
        figures = {key: own[key] for key in ("ap", "ap50", "ap75", "voc07", "voc12", "best_threshold", "errors")}
        scores.figures["on_shared_classes"] = {"classes": list(own["per_class"]), **figures}
        rescored.append(own)
    return rescored


def _refuse_conflicts(model: object, given: EvalOptions) -> None:
    models = model if isinstance(model, list | tuple) else [model]
    if not models:
        raise Yolov3Error("the list of models is empty; leave it out to score the built-in one")
    if model is not None and "results" in given:
        raise Yolov3Error("give either a model or a results file to score")
    for item in models:
        refuse_options_if_loaded(item, only(LoadOptions, given))


def _identity(model: Scorable | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """The files that the model came from."""
    if isinstance(model, Model | Detector):
        return {}
    side_files = {name: options[name] for name in SIDE_FILES if isinstance(options.get(name), str)}
    return {"model": str(model or bundled.MODEL_NAME), **side_files}


def _load_options(models: Sequence[Scorable], given: EvalOptions) -> list[LoadOptions]:
    """Among models of both sorts, the side files are for those that do not describe themselves."""
    options = only(LoadOptions, given)
    if all(map(_describes_itself, models)):
        return [options] * len(models)
    without = only(LoadOptions, {name: value for name, value in options.items() if name not in SIDE_FILES})
    return [without if _describes_itself(model) else options for model in models]


def _describes_itself(model: Scorable) -> bool:
    if not isinstance(model, str | os.PathLike):
        return True
    return str(model) in (bundled.MODEL_NAME, *RELEASES) or Path(model).suffix.lower() in SELF_DESCRIBING

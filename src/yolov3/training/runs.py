"""Set up a run, new or resumed, and see it through."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from yolov3.data.class_folders import open_class_folders
from yolov3.data.dataset import Dataset, summarise
from yolov3.data.opening import open_dataset
from yolov3.data.pictures import inspect_pictures
from yolov3.errors import DatasetError, Yolov3Error
from yolov3.evaluation.evaluate import save_evaluation
from yolov3.evaluation.scoring import Evaluation
from yolov3.files import new_run_folder
from yolov3.formats import load_model
from yolov3.formats.metadata import from_metadata
from yolov3.model import Model
from yolov3.terminal import progress_bar
from yolov3.training.classification_task import ClassificationTask
from yolov3.training.detection_task import DetectionTask
from yolov3.training.learner import best_device, best_precision
from yolov3.training.loop import Run, State
from yolov3.training.optimizers import LEARNING_RATES, WEIGHT_DECAYS
from yolov3.training.run_folder import RunFolder
from yolov3.training.settings import Settings
from yolov3.training.starting import backbone_layers, starting_classifier, starting_detector
from yolov3.training.task import Task

log = logging.getLogger(__name__)
DEFAULT_PICTURES_SEEN, DEFAULT_EPOCHS = 20_000, (30, 300)
PRETRAINED_RATE, PRETRAINED_FREEZE = 0.5, 0.1


class Session:
    """One call of `train` or `pretrain`."""

    def __init__(
        self, settings: Settings, out: Path | None, checkpoint: dict[str, Any] | None, started: float, progress: bool
    ) -> None:
        self._settings, self._out, self._checkpoint = settings, out, checkpoint
        self._started, self._progress = started, progress

    def train_detector(self) -> Evaluation:
        dataset = self._checked_dataset()
        quiet = replace(dataset, problems=())
        folder, task = self._run(
            "train",
            len(dataset.splits["train"]),
            lambda: starting_detector(dataset, self._settings),
            lambda model, settings: DetectionTask(quiet, model, settings),
        )
        scores: Evaluation = task.validate(load_model(folder.best))
        scores.figures.update(model=str(folder.best), skipped=sum(x.severity == "skipped" for x in dataset.problems))
        if not (folder.path / "report.html").exists():
            save_evaluation(scores, dataset, folder.path)
        return scores

    def train_classifier(self) -> dict[str, Any]:
        folders = open_class_folders(Path(self._settings.data))
        folder, task = self._run(
            "pretrain",
            len(folders.train),
            lambda: starting_classifier(folders.names, self._settings),
            lambda model, settings: ClassificationTask(folders, model, settings),
        )
        return {**task.validate(load_model(folder.best)), "model": str(folder.best)}

    def _checked_dataset(self) -> Dataset:
        dataset = open_dataset(self._settings.data)
        replace(
            dataset, problems=[x for x in dataset.problems if x.severity == "blocking" or not dataset.splits]
        ).report_problems()
        used = {name: dataset.splits[name] for name in ("train", dataset.held_out) if name in dataset.splits}
        with progress_bar("Checking pictures", sum(map(len, used.values())), self._progress) as update:
            dataset, duplicates = inspect_pictures(replace(dataset, splits=used), lambda: update(advance=1))
        dataset.report_problems()
        dataset.split("train")
        if len(used) < 2:
            raise DatasetError(f"{dataset.path} needs at least two labelled pictures, so that one can be held out")
        dataset.split(dataset.held_out)
        if duplicates:
            log.warning("%s", summarise(duplicates))
        if dataset.held_out != "val":
            log.warning("There is no val split, so the test split picks the best model, and its scores run high.")
        return dataset

    def _run(
        self,
        kind: str,
        pictures: int,
        start: Callable[[], tuple[Model, int]],
        make_task: Callable[[Model, Settings], Task],
    ) -> tuple[RunFolder, Any]:
        if saved := self._checkpoint:
            model, state = from_metadata(saved["model"], Path(str(self._out))), State(**saved["state"])
            settings = self._settings
        else:
            model, pretrained = start()
            settings = _resolved(self._settings, model, pictures, bool(pretrained))
            state = State(frozen_layers=min(backbone_layers(model.graph), pretrained or len(model.graph.layers)))
            state.seconds = time.monotonic() - self._started
        task = make_task(model, settings)
        if saved and saved["fingerprint"] != task.fingerprint:
            raise DatasetError(f"{settings.data} has changed since this run began; start a new one from its last model")
        if settings.batch == 1 and min(math.prod(x[:2]) for x in model.graph.shapes(model.size).values()) < 4:
            raise Yolov3Error("batch norm needs more values than one such small picture gives; use --batch 2 or more")
        folder = RunFolder(self._out or new_run_folder(kind))
        run = Run(folder, model, task, settings, state)
        del model
        if saved:
            run.learner.restore(saved.pop("learner"))
        length = f"{settings.minutes:g} minutes" if settings.minutes else f"{settings.epochs} epochs"
        log.info(
            "%s on %s pictures for %s: %s, batch %s, %s, %s. The run is in %s",
            *("Resuming" if saved else "Training", f"{pictures:,}", length, settings.imgsz, settings.batch),
            *(settings.device, settings.precision, folder.path),
        )
        try:
            run.train(self._progress)
        except torch.OutOfMemoryError:
            raise Yolov3Error(f"out of memory; try --batch {max((settings.batch or 1) // 2, 1)}") from None
        return folder, task


def _resolved(settings: Settings, model: Model, pictures: int, is_pretrained: bool) -> Settings:
    """Fill in what was left open."""
    device = best_device() if settings.device in (None, "auto") else str(settings.device)
    epochs = min(max(DEFAULT_PICTURES_SEEN // pictures, DEFAULT_EPOCHS[0]), DEFAULT_EPOCHS[1])
    defaults: dict[str, Any] = {
        "epochs": None if settings.minutes else epochs,
        "batch": (8 if device == "cpu" else 16) * (1 if model.graph.heads else 4),
        "lr": LEARNING_RATES[settings.optimizer] * (PRETRAINED_RATE if is_pretrained else 1),
        "weight_decay": WEIGHT_DECAYS[settings.optimizer],
        "freeze": PRETRAINED_FREEZE if is_pretrained else 0.0,
    }
    precision: Any = best_precision(device) if settings.precision == "auto" else settings.precision
    left_open = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return replace(settings, **left_open, device=device, precision=precision, imgsz=str(model.size))

"""Set up a run, new or resumed, and see it through."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from yolov3.data.class_folders import open_class_folders
from yolov3.data.dataset import Dataset, summarise
from yolov3.data.opening import open_dataset
from yolov3.data.pictures import inspect_pictures
from yolov3.errors import DatasetError, Yolov3Error
from yolov3.evaluation.evaluate import save_evaluation
from yolov3.evaluation.scoring import Evaluation
from yolov3.files import new_run_folder
from yolov3.formats.metadata import from_metadata
from yolov3.model import Model
from yolov3.terminal import progress_bar
from yolov3.training.classification_task import ClassificationTask
from yolov3.training.clock import Times
from yolov3.training.detection_task import DetectionTask
from yolov3.training.learner import best_device, best_precision
from yolov3.training.loop import Run, State
from yolov3.training.optimizers import LEARNING_RATES, WEIGHT_DECAYS
from yolov3.training.run_folder import RunFolder
from yolov3.training.settings import Settings, make_settings
from yolov3.training.starting import Start, backbone_layers, has_mobile_backbone, starting_classifier, starting_detector
from yolov3.training.task import Task

log = logging.getLogger(__name__)
DEFAULT_PICTURES_SEEN, DEFAULT_EPOCHS = 20_000, (30, 300)
MAY_CHANGE = ("data", "device", "precision")  # on resuming, since a run may move to another machine
PRETRAINED_RATE, PRETRAINED_FREEZE = 0.5, 0.1
MOBILE_FIXED_STRIDE = 8  # its first layers hold 3% of its backbone's weights, and would take over half of each step


class Session:
    """One call of `train` or `pretrain`."""

    def __init__(
        self, command: str, chosen: dict[str, Any], out: Path | None, resume: bool, started: float, progress: bool
    ) -> None:
        self._out, self._started, self._progress = out, started, progress
        self._checkpoint = RunFolder(out).read_checkpoint() if out and resume else {}
        if self._checkpoint.get("command", command) != command:
            raise Yolov3Error(f"resume {out} with `yolov3 {self._checkpoint['command']}`, which began it")
        self._settings = _resumed(self._checkpoint["settings"], chosen) if resume else make_settings(chosen)

    def train_detector(self) -> Evaluation:
        dataset = self._checked_dataset()
        model, pretrained = self._stored_model() or starting_detector(dataset, self._settings)
        settings = _resolved(self._settings, model, len(dataset.splits["train"]), pretrained > 0)
        task = DetectionTask(replace(dataset, problems=()), model, settings)
        folder, run = self._prepare(model, pretrained, task, settings)
        del model  # the learner has its own copy
        scores: Evaluation = run.train(self._progress)
        scores.figures.update(model=str(folder.best), skipped=sum(x.severity == "skipped" for x in dataset.problems))
        if not (folder.path / "report.html").exists():
            save_evaluation(scores, dataset, folder.path)
        return scores

    def train_classifier(self) -> dict[str, Any]:
        folders = open_class_folders(Path(self._settings.data))
        model, pretrained = self._stored_model() or starting_classifier(folders.names, self._settings)
        settings = _resolved(self._settings, model, len(folders.train), pretrained > 0)
        folder, run = self._prepare(model, pretrained, ClassificationTask(folders, model, settings), settings)
        return {**run.train(self._progress), "model": str(folder.best)}

    def _stored_model(self) -> Start | None:
        """Without weights, which come with the learner's state."""
        return Start(from_metadata(self._checkpoint["model"], Path(str(self._out))), 0) if self._checkpoint else None

    def _checked_dataset(self) -> Dataset:
        dataset = open_dataset(self._settings.data)
        dataset.refuse_if_blocked()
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

    def _prepare(self, model: Model, pretrained: int, task: Task, settings: Settings) -> tuple[RunFolder, Run]:
        saved = self._checkpoint
        if saved and saved["fingerprint"] != task.fingerprint:
            raise DatasetError(f"{settings.data} has changed since this run began; start a new one from its last model")
        if settings.batch == 1 and max(model.size) <= model.graph.stride:
            raise Yolov3Error("batch norm needs more values than one such small picture gives; use --batch 2 or more")
        if saved:
            state, times = State(**saved["state"]), Times(**saved["times"])
        else:
            state = State(frozen_layers=min(backbone_layers(model.graph), pretrained or len(model.graph.layers)))
            times = Times(seconds=time.monotonic() - self._started)
        folder = RunFolder(self._out or new_run_folder(task.command))
        run = Run(folder, model, task, settings, state, times)
        if saved:
            run.learner.restore(saved.pop("learner"))
        length = f"{settings.minutes:g} minutes" if settings.minutes else f"{settings.epochs} epochs"
        details = f"{settings.imgsz}, batch {settings.batch}, {settings.device}, {settings.precision}"
        verb = "Resuming" if saved else "Training"
        log.info("%s on %d pictures for %s: %s. The run is in %s", verb, task.pictures, length, details, folder.path)
        return folder, run


def _resumed(stored: dict[str, Any], chosen: dict[str, Any]) -> Settings:
    if changed := [key for key, value in chosen.items() if value != stored.get(key) and key not in MAY_CHANGE]:
        raise Yolov3Error(
            f"a resumed run keeps its settings, and {changed[0]} was {stored.get(changed[0])}. "
            "To train on with others, start a new run with its last.safetensors as --model"
        )
    return Settings(**stored | chosen)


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
        "backbone_lr": 1.0,
        "fixed_stride": MOBILE_FIXED_STRIDE if is_pretrained and has_mobile_backbone(model.graph) else 0,
    }
    precision: Any = best_precision(device) if settings.precision == "auto" else settings.precision
    left_open = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return replace(settings, **left_open, device=device, precision=precision, imgsz=str(model.size))

"""The one training loop, for detectors and classifiers."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from statistics import fmean
from typing import Any

from yolov3.errors import Interrupted, Yolov3Error
from yolov3.formats import load_model, save_model
from yolov3.model.model import Model
from yolov3.training.callbacks import Callback
from yolov3.training.checkpoint import Checkpoint, Row
from yolov3.training.devices import room_for_images
from yolov3.training.malloc import free_a_large_block
from yolov3.training.run_folder import RunFolder
from yolov3.training.sampler import BatchSampler
from yolov3.training.schedule import make_schedule, rate_factor
from yolov3.training.step import TrainStep
from yolov3.training.stepping import StepRunner
from yolov3.training.task import Task
from yolov3.utils.process_group import ProcessGroup
from yolov3.utils.signals import stop_requests

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 300
MAX_BAD_STEPS = 20  # in a row
DIVERGED = "training diverged: the loss is no longer finite. Start again with a lower --lr"


class Trainer:
    """Takes steps, validates and saves until the schedule ends. Callbacks read its public attributes.

    With several processes, each has a trainer. They decide everything alike, and only the first touches the folder.
    """

    def __init__(
        self,
        model: Model,
        task: Task,
        start: Checkpoint,
        folder: RunFolder,
        group: ProcessGroup,
        clock: Callable[[], float],
    ) -> None:
        """`start` is where the run is: a new one has no `step` state yet, and takes its weights from `model`."""
        self.task = task
        self.folder = folder
        self.group = group
        self.settings = settings = start.settings
        self.is_resumed = bool(start.step)
        self.is_pretrained = start.state.is_pretrained
        self.losses: Row = {}  # of the latest step that has been read back
        self.rate = 0.0
        self._clock = clock
        self._started = clock() - start.position.seconds
        self._state = start.state
        self._position = start.position
        self._checkpoint = replace(start, step={})
        self._model = replace(model, weights={})

        self.sampler = BatchSampler(task.is_upright, settings["batch"], settings["seed"], group)
        self.schedule = make_schedule(settings, start.position, self.sampler.batches_per_epoch, task.held_out)
        self._step = TrainStep(model, task, settings, start.state.backbone_layers, group)
        if self.is_resumed:
            self._step.load_state_dict(start.step)
        self.device = self._step.device
        self._runner = StepRunner(self._step, task, self.sampler, self.schedule, settings, group.size)

        self._callbacks: Sequence[Callback] = ()
        self._wants_to_stop = False
        self._saved_at = 0.0
        self._best_scores: Mapping[str, Any] | None = None

    @property
    def progress(self) -> float:
        """From 0 to 1."""
        return self.schedule.progress

    @property
    def epoch(self) -> float:
        return self.schedule.epoch

    @property
    def steps(self) -> int:
        return math.ceil(self._position.batches / self.settings["accumulate"])

    @property
    def images_seen(self) -> int:
        return self._position.batches * self.settings["batch"]

    @property
    def seconds(self) -> float:
        """Since the run began, without any time for which it was stopped."""
        return self._position.seconds

    @property
    def history(self) -> Sequence[Row]:
        """The rows of results.csv."""
        return self._state.history

    def model(self) -> Model:
        """The model as it is now."""
        weights = self._step.weights()
        if not all(layer.is_finite() for layer in weights.values()):
            raise Yolov3Error(DIVERGED)
        return self.task.whole_model(replace(self._model, weights=weights))

    def stop(self) -> None:
        """Finish the run now, with a last validation."""
        self._wants_to_stop = True

    def run(self, callbacks: Sequence[Callback] = ()) -> Mapping[str, Any]:
        """Returns the best model's scores."""
        self._callbacks = callbacks if self.group.is_main else ()
        if not self._state.is_finished:
            with closing(self._runner), stop_requests() as signals:
                self._begin()
                while not self._state.is_finished:
                    self._learn()
                    if self._is_stopping() or self.schedule.should_validate():
                        self._validate()
                    self._save_if_due(signals)
        scores = self._finish_best()
        self._notify(lambda callback: callback.on_end(self, scores))
        return scores

    def _finish_best(self) -> Mapping[str, Any]:
        """Calibrate the best model, and score it. Its file says if that is done, so a run may stop at any point."""
        best = self.group.broadcast(lambda: load_model(self.folder.best).in_memory())
        if self.settings["calibrate"] and (calibrated := self.task.calibrated(best)):
            self.group.broadcast(lambda: save_model(calibrated, self.folder.best))
            return self.task.validate(calibrated)
        return self._best_scores or self.task.validate(best)

    def _begin(self) -> None:
        free_a_large_block()
        if room := room_for_images(self.device):
            self.task.store.move_to(self.device, room)
        self._step.compile_kernels()
        self._tick()
        self._saved_at = self.seconds
        if not self.is_resumed:
            self._save()  # before any other file, so that whatever the folder holds can be resumed
        self._notify(lambda callback: callback.on_start(self))
        if not self.steps:
            self._tick()
            self._position.seconds_setting_up = self.seconds

    def _learn(self) -> None:
        self.rate = self.settings["lr"] * rate_factor(self.settings, self.progress)
        self._step.freeze_backbone(self.progress < self.settings["freeze"])
        self._runner.run(self.rate)
        self._position.batches += self.settings["accumulate"]
        if self._runner.is_far_ahead:
            self._read_losses()
        self._tick()
        for callback in self._callbacks:
            callback.on_step(self)

    def _read_losses(self) -> None:
        for losses in self._runner.read_losses():
            self._state.losses.append(losses)
            self.losses = losses or self.losses
        latest = self._state.losses[-MAX_BAD_STEPS:]
        if len(latest) == MAX_BAD_STEPS and not any(latest):
            raise Yolov3Error(DIVERGED)

    def _validate(self) -> None:
        losses = self._take_mean_losses()
        self._tick()
        started = self.seconds
        progress = self.progress
        model = self.group.broadcast(self.model)  # each process's batch-norm statistics differ a little
        scores = self.task.validate(model)
        self._tick()
        self._keep_if_best(model, scores, progress)
        row = {"epoch": self.epoch, "step": self.steps, "seconds": self.seconds, "lr": self.rate}
        row |= {f"loss/{name}": value for name, value in losses.items()}
        row |= {f"val/{name}": scores[key] for name, key in self.task.logged.items()}
        self._state.history.append(row)

        is_stale = 0 < self.settings["patience"] <= self._state.validations_since_best
        self._state.is_finished = progress >= 1 or is_stale
        self._position.validated_batches = self._position.batches
        self._position.validated_progress = progress
        self._save()
        self._notify(lambda callback: callback.on_validation(self, scores))
        if is_stale:
            log.info("Stopping early: %d validations brought no better model.", self.settings["patience"])
        if self._is_stopping():
            self._state.is_finished = True
            self._save()
        self._tick()
        self._position.last_validation_seconds = self.seconds - started
        self._position.seconds_validating += self.seconds - started

    def _take_mean_losses(self) -> Row:
        """Of the steps since the last validation."""
        self._read_losses()
        steps = self._state.losses
        self._state.losses = []
        finite = [losses for losses in steps if losses]
        if not finite and self.settings["precision"] != "fp16":  # which undoes steps until it has found its loss scale
            raise Yolov3Error(DIVERGED)
        if len(finite) < len(steps):
            log.warning("%d of %d steps were not finite, and were undone.", len(steps) - len(finite), len(steps))
        return {name: fmean(losses[name] for losses in finite) for name in self.task.loss_names} if finite else {}

    def _keep_if_best(self, model: Model, scores: Mapping[str, Any], progress: float) -> None:
        state = self._state
        score = scores[self.task.metric]
        thaw = self.settings["freeze"] if self.settings["freeze"] < 1 else 0
        if score > state.best:
            state.validations_since_best = 0
        elif progress > max(self.settings["warmup"], thaw):  # all that will ever learn does so at full rate
            state.validations_since_best += 1
        if score >= state.best:  # a tie goes to the model that has learned more
            self.group.broadcast(lambda: save_model(model, self.folder.best))
            state.best = score
            self._best_scores = scores

    def _save_if_due(self, signals: list[int]) -> None:
        signal = int(self.group.all_reduce_max(signals[0] if signals else 0))
        if signal or self.seconds - self._saved_at > CHECKPOINT_SECONDS:
            self._save()
        if signal and not self._state.is_finished:
            raise Interrupted(f"Stopped and saved. Continue with --resume {self.folder.path}", signal)

    def _save(self) -> None:
        def write() -> None:
            if self.steps:
                save_model(self.model(), self.folder.last)
            replace(self._checkpoint, step=self._step.state_dict()).write(self.folder.checkpoint)

        self._read_losses()
        self.group.broadcast(write)
        self._tick()
        self._saved_at = self.seconds

    def _notify(self, call: Callable[[Callback], None]) -> None:
        """If a callback cannot write its file, every process gets the error."""

        def call_all() -> None:
            for callback in self._callbacks:
                call(callback)

        self.group.broadcast(call_all)

    def _is_stopping(self) -> bool:
        return bool(self.group.all_reduce_max(self._wants_to_stop))

    def _tick(self) -> None:
        """Time moves only here, and alike in every process."""
        self._position.seconds = self.group.all_reduce_max(self._clock() - self._started)

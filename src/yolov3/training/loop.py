"""The one training loop, for detectors and classifiers."""

import itertools
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from yolov3.cores import usable_cores
from yolov3.drawing import contact_sheet, save_picture
from yolov3.errors import Interrupted
from yolov3.formats import save_model
from yolov3.formats.metadata import to_metadata
from yolov3.model import Model
from yolov3.parallel import ordered_map
from yolov3.terminal import progress_bar
from yolov3.training.clock import Clock
from yolov3.training.learner import Learner
from yolov3.training.run_folder import RunFolder
from yolov3.training.settings import Settings
from yolov3.training.task import Moment, Task

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 300
REPORT_SECONDS = 3


@dataclass
class State:
    """With the learner's state, all that resuming needs."""

    frozen_layers: int = 0
    batches: int = 0
    seconds: float = 0
    seconds_setting_up: float = 0
    seconds_validating: float = 0
    seconds_waiting: float = 0  # for data
    is_finished: bool = False
    validated_at: tuple[int, float] = (0, 0)  # batches and progress
    sums: dict[str, float] = field(default_factory=dict)  # of the loss terms since then
    history: list[dict[str, float]] = field(default_factory=list)


class Run:
    def __init__(self, folder: RunFolder, model: Model, task: Task, settings: Settings, state: State) -> None:
        self._folder, self._task, self._settings, self.state = folder, task, settings, state
        self._clock = Clock(settings, task.pictures, state.seconds)
        self._model, self.learner = replace(model, weights={}), Learner(model, task, settings, state.frozen_layers)
        self._saved_at, self._rate = self._clock.seconds, 0.0

    def train(self, show_progress: bool) -> None:
        state, clock = self.state, self._clock
        if not state.batches:
            self._folder.write_settings(self._settings)
            example = self._task.batch(clock.draw(0)[0][:16], Moment(0, epoch=40, progress=0.5))
            save_picture(contact_sheet(self._task.draw(example)), self._folder.path / "batch.jpg")
            self._save_checkpoint()
            state.seconds_setting_up = clock.seconds
        clock.set_up = state.seconds_setting_up
        workers = 1 if self._settings.device == "cpu" and usable_cores() < 16 else min(usable_cores(), 8)
        batches = ordered_map(lambda x: self._task.batch(*x), map(clock.draw, itertools.count(state.batches)), workers)
        with closing(batches), _stop_requests() as received, progress_bar("Training", 1, show_progress) as update:
            while not state.is_finished:
                self._step(batches, update)
                progress = clock.progress(state.batches)
                if progress >= 1 or clock.should_validate(state.batches, *state.validated_at, state.seconds_validating):
                    self._validate(progress)
                if clock.seconds - self._saved_at > CHECKPOINT_SECONDS:
                    self._save_checkpoint()
                if received and not state.is_finished:
                    self._save_checkpoint()
                    raise Interrupted(f"Stopped and saved. Continue with --resume {self._folder.path}", received[0])
        self._folder.write_curves(state.history)

    def _step(self, batches: Iterator[Any], update: Callable[..., Any]) -> None:
        state, start = self.state, time.monotonic()
        group = list(itertools.islice(batches, self._settings.accumulate))
        state.seconds_waiting += time.monotonic() - start
        terms = self.learner.step(group, self._clock.progress(state.batches))
        state.batches += len(group)
        if terms:
            self._rate = terms.pop("lr")
            for name, value in {**terms, "steps": 1}.items():
                state.sums[name] = state.sums.get(name, 0) + value
            speed = sum(len(batch[0]) for batch in group) / (time.monotonic() - start)
            text = f"epoch {self._epoch():.1f}, loss {sum(terms.values()):.3f}, {speed:.1f} pictures/s"
            update(completed=self._clock.progress(state.batches), description=text)

    def _epoch(self) -> float:
        return self.state.batches / self._clock.batches_per_epoch

    def _validate(self, progress: float) -> None:
        state, task, start = self.state, self._task, time.monotonic()
        model = replace(self._model, weights=self.learner.weights())
        scores, steps = task.validate(model), state.sums.pop("steps", 0)
        losses = {f"loss/{name}": total / steps for name, total in state.sums.items()}
        row = {"epoch": self._epoch(), "step": self.learner.steps, "seconds": self._clock.seconds, "lr": self._rate}
        state.history.append(row | losses | {f"val/{key}": scores[key] for key in task.logged})
        values = [row[f"val/{task.metric}"] for row in state.history]
        if values[-1] == max(values):
            save_model(model, self._folder.best)
        is_stale = 0 < self._settings.patience <= len(values) - 1 - values.index(max(values))
        state.sums, state.validated_at, state.is_finished = {}, (state.batches, progress), progress >= 1 or is_stale
        self._folder.write_history(state.history)
        figures = ", ".join(f"{key.upper()} {100 * scores[key]:.1f}" for key in task.logged)
        log.info("%3.0f%%  epoch %.1f  loss %.3f  %s", 100 * progress, self._epoch(), sum(losses.values()), figures)
        if is_stale:
            log.info("Stopping early: %d validations brought no better model.", self._settings.patience)
        self._save_checkpoint()
        state.seconds_validating += (spent := time.monotonic() - start)
        self._clock.reserve = 2 * spent + REPORT_SECONDS

    def _save_checkpoint(self) -> None:
        save_model(
            replace(self._model, weights=self.learner.weights()), self._folder.last
        )  # refuses weights that are not finite
        self._saved_at = self.state.seconds = self._clock.seconds
        self._folder.write_checkpoint(
            {
                "fingerprint": self._task.fingerprint,
                "settings": asdict(self._settings),
                "model": to_metadata(self._model),
                "state": asdict(self.state),
                "learner": self.learner.state(),
            }
        )


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, so that the step can end and be saved. A second one acts at once."""
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}

    def note(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, before[signal.Signals(number)])

    for number in before:
        signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

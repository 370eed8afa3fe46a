"""The host's side of the steps: feed the device, and collect the losses now and then."""

import gc
import itertools
import logging
import math
import os
from collections.abc import Generator, Iterator

import torch
from torch import Tensor

from yolov3.errors import Yolov3Error
from yolov3.options.training import Settings
from yolov3.training.batch import Batch, to_device
from yolov3.training.batch_parts import PARTS_VARIABLE, BatchTooLargeError
from yolov3.training.checkpoint import Row
from yolov3.training.devices import cudnn_search, repays_tuning
from yolov3.training.graphs import accelerated
from yolov3.training.loading import load_batches
from yolov3.training.sampler import BatchSampler
from yolov3.training.schedule import Schedule
from yolov3.training.step import TrainStep
from yolov3.training.task import Task

log = logging.getLogger(__name__)
GPU_STEPS_AHEAD = 16  # that the host may launch before it waits for their losses


class StepRunner:
    def __init__(
        self, step: TrainStep, task: Task, sampler: BatchSampler, schedule: Schedule, settings: Settings, processes: int
    ) -> None:
        self._step = step
        self._task = task
        self._sampler = sampler
        self._schedule = schedule
        self._settings = settings
        self._processes = processes
        self._graphed = accelerated(step, settings, task.image_count, processes)
        self._parts = int(os.environ.get(PARTS_VARIABLE, 1))  # that each batch is split into, to fit in memory
        self._batches: Generator[Batch, None, None] | None = None
        self._unread: list[Tensor] = []

    def run(self, rate: float) -> None:
        """Take the step that the schedule has come to."""
        while not self._try_step(rate):
            self._split_batches()

    @property
    def is_far_ahead(self) -> bool:
        """Whether it is time to call `read_losses`, which waits for the device."""
        return len(self._unread) >= (GPU_STEPS_AHEAD if self._step.device.type == "cuda" else 1)

    def read_losses(self) -> list[Row]:
        """The loss terms of each step since the last call. A step that was undone has none."""
        steps = torch.stack(self._unread).tolist() if self._unread else []
        self._unread = []
        return [{} if math.isnan(terms[0]) else dict(zip(self._task.loss_names, terms)) for terms in steps]

    def close(self) -> None:
        if self._batches:
            self._batches.close()
            self._batches = None

    def _try_step(self, rate: float) -> bool:
        """Whether there was enough memory."""
        device = self._step.device
        batches = list(itertools.islice(self._loaded(), self._settings["accumulate"] * self._parts))
        try:
            with cudnn_search(repays_tuning(self._settings, self._task.image_count)):
                step = self._graphed or self._step
                self._unread.append(step(to_device(batches, device), torch.full((), rate, device=device)))
        except torch.OutOfMemoryError:
            return False
        return True

    def _loaded(self) -> Iterator[Batch]:
        if self._batches is None:
            plans = self._sampler.plans(self._schedule.position.batches, self._schedule.progress_at)
            parts = itertools.chain.from_iterable(plan.split(self._parts) for plan in plans)
            self._batches = load_batches(self._task, parts, self._settings, self._step.device)
        return self._batches

    def _split_batches(self) -> None:
        """Halve what the device takes at once. A step still learns from the same images."""
        batch = self._settings["batch"] // self._processes
        if self._parts >= batch:
            raise Yolov3Error("out of memory, even for one image at a time; try a smaller --imgsz")
        self._parts = min(2 * self._parts, batch)
        if self._processes > 1:  # the others are waiting for this one's gradients, so all must start again
            raise BatchTooLargeError(self._parts)
        log.warning("Out of memory, so each batch now runs in parts of %d.", math.ceil(batch / self._parts))
        self.close()
        if self._graphed:
            self._graphed.forget()
        gc.collect()

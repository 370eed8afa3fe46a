"""Make batches ahead of the steps that learn from them."""

import signal
import sys
from collections.abc import Generator, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from yolov3.options.training import Settings
from yolov3.training.batch import Batch
from yolov3.training.sampler import BatchPlan
from yolov3.training.task import Task
from yolov3.utils.parallel import ordered_map
from yolov3.utils.signals import handling, stop_signals

MANY_CORES = 16  # with fewer, one thread decodes as fast as the others can train


def load_batches(
    task: Task, plans: Iterator[BatchPlan], settings: Settings, device: torch.device
) -> Generator[Batch, None, None]:
    if task.store.is_resident:  # nothing is left to decode
        return ordered_map(task.batch, plans, 1)
    if not settings["workers"]:
        return ordered_map(task.batch, plans, 8 if settings["threads"] >= MANY_CORES else 1)
    if sys.platform != "linux":  # elsewhere forking is missing or unsafe
        return ordered_map(task.batch, plans, settings["workers"])
    return _from_processes(task, plans, settings["workers"], device)


def _from_processes(
    task: Task, plans: Iterator[BatchPlan], workers: int, device: torch.device
) -> Generator[Batch, None, None]:
    """Threads would hold Python's lock, which launching a GPU's work needs too."""
    task.store.fill_cache()  # before forking, so that all workers share one copy
    loader = DataLoader(
        _Batches(task),
        batch_size=None,
        sampler=plans,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        multiprocessing_context="fork",
        worker_init_fn=_prepare_worker,
        generator=torch.Generator(),  # or it would draw from the process's own
    )
    own_handler: Any = signal.getsignal(signal.SIGCHLD) or signal.SIG_DFL
    with handling([signal.SIGCHLD], own_handler):  # the loader would leave its own in place
        batches: Any = iter(loader)
        try:
            yield from batches
        finally:
            batches._shutdown_workers()  # it has no public way, and after an error a traceback keeps it alive


class _Batches(Dataset):
    def __init__(self, task: Task) -> None:
        self._task = task

    def __getitem__(self, plan: Any) -> Batch:
        return self._task.batch(plan)


def _prepare_worker(_: int) -> None:
    for number in stop_signals():  # the trainer saves first, and then ends the workers
        signal.signal(number, signal.SIG_IGN)

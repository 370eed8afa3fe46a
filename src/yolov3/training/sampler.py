"""Which images make up each batch."""

import math
from collections.abc import Callable, Iterator
from enum import IntEnum
from itertools import count
from typing import NamedTuple

import numpy as np

from yolov3.utils.process_group import SINGLE_PROCESS, ProcessGroup


class Stream(IntEnum):
    """Each use of the seed has its own stream of random numbers."""

    ORDER = 0
    INPUT_SIZE = 1
    AUGMENTATION = 2
    WEIGHTS = 3
    TILES = 4


class BatchPlan(NamedTuple):
    """A batch's content depends on this and the seed alone, which is what makes resuming exact."""

    indices: np.ndarray  # the images of the whole batch, across all processes
    number: int = 0
    epoch: int = 0
    progress: float = 0
    part: slice = slice(None)  # the share of them to make here

    def split(self, parts: int) -> list["BatchPlan"]:
        """The same images, in smaller batches."""
        own = range(len(self.indices))[self.part]
        return [self._replace(part=slice(first, None, own.step * parts)) for first in own[:parts]]


class BatchSampler:
    """Shuffles the images for each epoch. As far as possible, a batch holds only upright images or only wide ones."""

    def __init__(self, is_upright: np.ndarray, batch: int, seed: int, group: ProcessGroup = SINGLE_PROCESS) -> None:
        self._is_upright = is_upright
        self._batch = batch
        self._seed = seed
        self._part = slice(group.rank, None, group.size)
        self.batches_per_epoch = math.ceil(len(is_upright) / batch)

    def plans(self, first: int, progress_at: Callable[[int], float]) -> Iterator[BatchPlan]:
        """Every batch from number `first` on, without end."""
        for epoch in count(first // self.batches_per_epoch):
            for number, indices in enumerate(self._shuffled(epoch), epoch * self.batches_per_epoch):
                if number >= first:
                    yield BatchPlan(indices, number, epoch, progress_at(number), self._part)

    def _shuffled(self, epoch: int) -> np.ndarray:
        """[batches, images]. A few images come twice, to fill the last batch."""
        rng = np.random.default_rng([self._seed, Stream.ORDER, epoch])
        order = np.resize(rng.permutation(len(self._is_upright)), self.batches_per_epoch * self._batch)
        by_orientation = order[np.argsort(self._is_upright[order], kind="stable")]
        return rng.permutation(by_orientation.reshape(-1, self._batch))

"""Where a run is, in epochs or in minutes, and when it is time to validate."""

import math
import time

import numpy as np

from yolov3.training.settings import Settings
from yolov3.training.task import Moment

VALIDATIONS = 10  # in a run, at least
LONG_EPOCH = 500  # steps; such an epoch always ends with a validation
MAX_VALIDATION_SHARE = 0.05  # of a timed run
COMPILING_SECONDS = 3  # in the first validation


class Clock:
    def __init__(self, settings: Settings, pictures: int, seconds: float) -> None:
        """`seconds` have been spent already, on setting up or before a resume."""
        assert settings.batch
        self._settings, self._pictures, self._batch = settings, pictures, settings.batch
        self.batches_per_epoch = math.ceil(pictures / settings.batch)
        self._origin = time.monotonic() - seconds
        self._order = (-1, np.empty(0, int))
        self.set_up = 0.0  # seconds before the first step
        self.reserve = 0.0  # seconds that the last validation and the report will need

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    def progress(self, batches: int) -> float:
        """From 0 to 1, after `batches` batches."""
        if self._settings.minutes:
            budget = 60 * self._settings.minutes
            learning = max(budget - self.set_up - min(self.reserve, budget / 10), budget / 4)
            return min((self.seconds - self.set_up) / learning, 1) if batches else 0
        return min(batches / (self.batches_per_epoch * (self._settings.epochs or 1)), 1)

    def draw(self, number: int) -> tuple[list[int], Moment]:
        """The pictures of batch `number`. Each epoch is shuffled, and its last batch filled from its first."""
        epoch, place = divmod(number, self.batches_per_epoch)
        if self._order[0] != epoch:
            self._order = epoch, np.random.default_rng([self._settings.seed, 0, epoch]).permutation(self._pictures)
        indices = self._order[1].take(range(place * self._batch, (place + 1) * self._batch), mode="wrap")
        return indices.tolist(), Moment(number, epoch, self.progress(number))

    def should_validate(self, batches: int, last_batches: int, last_progress: float, seconds_validating: float) -> bool:
        """`last_batches` and `last_progress` are those of the validation before."""
        is_new_epoch = batches // self.batches_per_epoch > last_batches // self.batches_per_epoch
        is_due = int(self.progress(batches) * VALIDATIONS + 1e-9) > int(last_progress * VALIDATIONS + 1e-9)
        if self._settings.patience or self.batches_per_epoch >= LONG_EPOCH:
            is_due = is_new_epoch
        if self._settings.minutes:
            return is_due and seconds_validating < MAX_VALIDATION_SHARE * self.seconds + COMPILING_SECONDS
        return is_due and is_new_epoch

"""Where a run is, in epochs or in minutes; its learning rate there; and when it is time to validate."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from yolov3.options.training import Settings

FINAL_RATE = 0.02  # of the highest, on the cosine schedule
VALIDATIONS = 10  # in a run, at least
LONG_EPOCH = 500  # batches; such an epoch ends with a validation, unless the run is timed
MAX_VALIDATION_SHARE = 0.05  # of a timed run
VALIDATION_COST = 0.12  # of training on an image; a guess until a validation has been timed
COMPILING_SECONDS = 3  # which the first validation may take beyond its share
REPORT_SECONDS = 3
CALIBRATION_COST = 2  # validations: one pass to fit it, and one to score the result


@dataclass
class Position:
    """How far a run has come. A checkpoint stores it."""

    batches: int = 0
    seconds: float = 0
    seconds_setting_up: float = 0
    seconds_validating: float = 0
    last_validation_seconds: float = 0
    validated_batches: int = 0
    validated_progress: float = 0


class Schedule(ABC):
    def __init__(self, settings: Settings, position: Position, batches_per_epoch: int, held_out: int) -> None:
        self.position = position
        self._settings = settings
        self._batches_per_epoch = batches_per_epoch
        self._held_out = held_out

    @abstractmethod
    def progress_at(self, batches: int) -> float:
        """From 0 to 1, after that many batches."""

    @abstractmethod
    def _is_validation_due(self) -> bool: ...

    @property
    def progress(self) -> float:
        return self.progress_at(self.position.batches)

    @property
    def epoch(self) -> float:
        return self.position.batches / self._batches_per_epoch

    def should_validate(self) -> bool:
        return self.progress >= 1 or self._is_validation_due()

    def _is_new_epoch(self) -> bool:
        return int(self.epoch) > self.position.validated_batches // self._batches_per_epoch

    def _is_new_tenth(self) -> bool:
        return _tenths(self.progress) > _tenths(self.position.validated_progress)


class EpochSchedule(Schedule):
    def progress_at(self, batches: int) -> float:
        return min(batches / (self._batches_per_epoch * self._settings["epochs"]), 1)

    def _is_validation_due(self) -> bool:
        every_epoch = self._settings["patience"] > 0 or self._batches_per_epoch >= LONG_EPOCH
        return self._is_new_epoch() and (every_epoch or self._is_new_tenth())


class TimedSchedule(Schedule):
    def progress_at(self, batches: int) -> float:
        """Only the clock tells, so a batch that is made ahead gets the present progress."""
        position = self.position
        if not position.batches:
            return 0
        spent = position.seconds - position.seconds_setting_up
        seconds_per_image = spent / (position.batches * self._settings["batch"])
        last_validation = position.last_validation_seconds or VALIDATION_COST * self._held_out * seconds_per_image
        budget = 60 * self._settings["minutes"]
        for_training = budget - position.seconds_setting_up - self._ending_seconds(last_validation)
        return min(spent / max(for_training, budget / 4), 1)

    def _is_validation_due(self) -> bool:
        position = self.position
        is_affordable = position.seconds_validating < MAX_VALIDATION_SHARE * position.seconds + COMPILING_SECONDS
        seconds_left = 60 * self._settings["minutes"] - position.seconds
        validation = position.last_validation_seconds
        if not is_affordable or seconds_left <= validation + self._ending_seconds(validation):
            return False
        return self._is_new_epoch() if self._settings["patience"] else self._is_new_tenth()

    def _ending_seconds(self, validation: float) -> float:
        """What follows the last step, if a validation takes so many seconds."""
        return validation * (1 + CALIBRATION_COST if self._settings["calibrate"] else 1) + REPORT_SECONDS


def make_schedule(settings: Settings, position: Position, batches_per_epoch: int, held_out: int) -> Schedule:
    """`held_out` is the number of images to validate on."""
    kind = TimedSchedule if "minutes" in settings else EpochSchedule
    return kind(settings, position, batches_per_epoch, held_out)


def rate_factor(settings: Settings, progress: float) -> float:
    """What the learning rate is multiplied by, at `progress` from 0 to 1."""
    warming = 1.0
    if settings["warmup"]:
        warming = min((progress + 1e-3) / settings["warmup"], 1) ** settings["warmup_power"]
    if settings["schedule"] == "step":
        drops = sum(progress >= milestone for milestone in (0.8, 0.9))
        return warming * 0.1**drops
    return warming * (FINAL_RATE + (1 - FINAL_RATE) * (1 + math.cos(math.pi * progress)) / 2)


def _tenths(progress: float) -> int:
    return int(progress * VALIDATIONS + 1e-9)

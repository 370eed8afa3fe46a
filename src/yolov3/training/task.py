"""What the trainer needs from the thing that it teaches."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from yolov3.model.model import Model
from yolov3.training.batch import Batch
from yolov3.training.image_store import ImageStore
from yolov3.training.sampler import BatchPlan


class Task(ABC):
    command: str
    loss_names: tuple[str, ...]
    metric: str  # the figure that picks the best model
    logged: Mapping[str, str]  # the figures to log, by their names in the log
    store: ImageStore
    is_upright: np.ndarray  # for each training image
    held_out: int  # the number of images, or of their tiles, to validate on
    fingerprint: str  # changes if the data does

    @property
    def image_count(self) -> int:
        return len(self.is_upright)

    @abstractmethod
    def batch(self, plan: BatchPlan) -> Batch:
        """Runs on the host, perhaps in another process."""

    @abstractmethod
    def loss(self, outputs: list[Tensor], batch: Batch) -> Tensor:
        """One term for each of `loss_names`. It must read nothing back from the device."""

    @abstractmethod
    def validate(self, model: Model) -> Mapping[str, Any]: ...

    def whole_model(self, trained: Model) -> Model:
        """What a run validates and saves, given the network that it trains."""
        return trained

    def calibrated(self, model: Model) -> Model | None:
        """The last change to a run's best model, if one is still to be made."""
        return None

    @abstractmethod
    def draw(self, images: np.ndarray, batch: Batch) -> list[Image.Image]:
        """A batch's images, with their targets drawn on them."""

"""The name of the model that a caller gave, in any of its forms."""

import os
from pathlib import Path

from yolov3 import bundled
from yolov3.detection.detector import Detector
from yolov3.formats import ModelLike


def model_name(model: ModelLike | Detector | None) -> str:
    """For the labels' credit. They get passed around, so it has no folders in it."""
    if model is None:
        return bundled.MODEL_NAME
    return Path(model).name if isinstance(model, str | os.PathLike) else "yolov3-toolkit"

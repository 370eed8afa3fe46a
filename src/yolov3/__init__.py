"""YOLOv3 in Python, on its own fast CPU engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolov3.bulk.api import detect_bulk as detect_bulk
    from yolov3.data.opening import open_dataset as open_dataset
    from yolov3.detection.detections import Detections as Detections
    from yolov3.detection.detector import Detector as Detector
    from yolov3.errors import Yolov3Error as Yolov3Error
    from yolov3.evaluation.comparison import Comparison as Comparison
    from yolov3.evaluation.evaluate import evaluate as evaluate
    from yolov3.evaluation.result import Evaluation as Evaluation
    from yolov3.exporting.export import export as export
    from yolov3.formats import load_model as load_model
    from yolov3.formats import save_model as save_model
    from yolov3.labelling.api import label as label
    from yolov3.labelling.suspects import find_suspects as find_suspects
    from yolov3.model.model import Model as Model
    from yolov3.training.api import pretrain as pretrain
    from yolov3.training.api import train as train
    from yolov3.training.calibration import calibrate as calibrate
    from yolov3.training.callbacks import Callback as Callback
    from yolov3.training.loss import YoloLoss as YoloLoss
    from yolov3.training.torch_model import TorchModel as TorchModel

# Imported on first use, so that `yolov3 --help` is instant and detecting never loads what training needs.
_HOMES = {
    "Callback": "training.callbacks",
    "Comparison": "evaluation.comparison",
    "Detections": "detection.detections",
    "Detector": "detection.detector",
    "Evaluation": "evaluation.result",
    "Model": "model.model",
    "TorchModel": "training.torch_model",
    "YoloLoss": "training.loss",
    "Yolov3Error": "errors",
    "calibrate": "training.calibration",
    "detect_bulk": "bulk.api",
    "evaluate": "evaluation.evaluate",
    "export": "exporting.export",
    "find_suspects": "labelling.suspects",
    "label": "labelling.api",
    "load_model": "formats",
    "open_dataset": "data.opening",
    "pretrain": "training.api",
    "save_model": "formats",
    "train": "training.api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'yolov3' has no attribute {name!r}")
    return getattr(import_module(f"yolov3.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

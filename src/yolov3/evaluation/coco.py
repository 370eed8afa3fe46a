"""COCO's twelve figures, through hotcoco."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from yolov3.data.dataset import Sample
from yolov3.errors import Yolov3Error
from yolov3.evaluation.predictions import Predictions
from yolov3.ops.boxes import xyxy_to_xywh

MAX_BOXES = 100
SIZES = ("small", "medium", "large")  # areas under 32², under 96² and from 96² pixels up
FIGURES = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)


class CocoScores(NamedTuple):
    figures: dict[str, float | None]  # COCO's own; None where no object is of that size
    class_ap: np.ndarray  # [IoU threshold, class, size], of any size and then of SIZES; negative without objects

    def of_class(self, index: int) -> dict[str, float | None]:
        by_iou = self.class_ap[:, index, 0].tolist()
        by_size = self.class_ap[:, index, 1:].mean(0).tolist()
        figures = {"ap": sum(by_iou) / len(by_iou), "ap50": by_iou[0], "ap75": by_iou[5]}
        return figures | {f"ap_{size}": ap if ap >= 0 else None for size, ap in zip(SIZES, by_size)}


def require_hotcoco() -> None:
    if find_spec("hotcoco") is None:
        raise Yolov3Error("scoring needs hotcoco, which has no wheel for this platform; with Rust: pip install hotcoco")


def coco_scores(predictions: Predictions, classes: int, lifts_cap: bool) -> CocoScores:
    """COCO scores the best 100 boxes of each class in an image. With `lifts_cap`, `class_ap` scores them all."""
    # Equal scores are ranked by image id, as pycocotools ranks them.
    samples = sorted(
        predictions, key=lambda sample: (isinstance(sample.id, str), 0 if sample.id is None else sample.id)
    )
    ground_truth = _ground_truth(samples, classes)
    found = [predictions[sample] for sample in samples]
    xyxy, confidence, class_id = map(np.concatenate, zip(*found))
    counts = [len(boxes.xyxy) for boxes in found]
    rows = np.column_stack([_image_numbers(counts), _xywh(xyxy), confidence, class_id + 1])
    results = ground_truth.load_res(rows if len(rows) else [])

    evaluation = _evaluated(ground_truth, results, MAX_BOXES)
    evaluation.summary_lines()
    figures = {name: float(value) if value >= 0 else None for name, value in zip(FIGURES, evaluation.stats)}
    if lifts_cap and max(counts) > MAX_BOXES:
        evaluation = _evaluated(ground_truth, results, max(counts))
    return CocoScores(figures, evaluation.eval["precision"][..., -1].mean(1))


def _ground_truth(samples: Sequence[Sample], classes: int) -> Any:
    from hotcoco import COCO

    labels = [sample.unrepaired or sample.labels for sample in samples]
    xyxy, class_id, kind, area = map(np.concatenate, zip(*labels))
    return COCO.from_arrays(
        [{"id": number, **sample.size._asdict()} for number, sample in enumerate(samples, 1)],
        [{"id": number, "name": str(number)} for number in range(1, classes + 1)],
        _image_numbers([len(own.xyxy) for own in labels]),
        class_id + 1,
        _xywh(xyxy),
        area=area,
        iscrowd=kind > 0,
    )


def _evaluated(ground_truth: Any, results: Any, max_boxes: int) -> Any:
    from hotcoco import COCOeval

    evaluation = COCOeval(ground_truth, results, "bbox")
    evaluation.params.max_dets = [1, 10, max_boxes]
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation


def _image_numbers(counts: list[int]) -> np.ndarray:
    return np.repeat(np.arange(1, len(counts) + 1), counts)


def _xywh(xyxy: np.ndarray) -> np.ndarray:
    return xyxy_to_xywh(xyxy.astype(np.float64))

"""Learning to detect."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from types import MappingProxyType
from typing import cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from yolov3.data.dataset import Dataset, Sample
from yolov3.detection.detector import Detector
from yolov3.detection.request import make_request
from yolov3.detection.tiles import tile_windows
from yolov3.evaluation.evaluate import evaluate
from yolov3.evaluation.result import Evaluation
from yolov3.media.drawing import draw_detections
from yolov3.model.model import Model
from yolov3.ops.size import Size
from yolov3.options.detection import BackendOptions
from yolov3.options.training import Settings
from yolov3.training.augmentation import Composition, Patches, draw, move_boxes
from yolov3.training.batch import Batch, Targets, collate, collate_unlabelled
from yolov3.training.calibration import calibrate
from yolov3.training.image_store import ImageStore, Sources
from yolov3.training.loss import LOSS_NAMES, YoloLoss
from yolov3.training.pyramids import add_pyramid, split_pyramids
from yolov3.training.sampler import BatchPlan, Stream
from yolov3.training.short_runs import checks_on_first_use, validation_sample
from yolov3.training.task import Task
from yolov3.utils.process_group import SINGLE_PROCESS, ProcessGroup

# Heavy augmentation pays only once an image has been seen often, so it grows over these epochs.
MOSAIC_EPOCHS = (5, 40)
MIXUP_EPOCHS = (60, 150)
PLAIN_FROM = 0.85  # the end of a run sees images as they will be met
MULTI_SCALE = (320 / 416, 608 / 416)  # Darknet's range
BATCHES_PER_SCALE = 10


class DetectionTask(Task):
    command = "train"
    loss_names = LOSS_NAMES
    metric = "ap_uncapped"
    logged = MappingProxyType({"ap": "ap_uncapped", "ap50": "ap50_uncapped", "ap75": "ap75_uncapped", "voc07": "voc07"})

    def __init__(
        self,
        dataset: Dataset,
        model: Model,
        settings: Settings,
        group: ProcessGroup = SINGLE_PROCESS,
        samples: Sequence[Sample] | None = None,
        kept: Model | None = None,
    ) -> None:
        """`samples` are learned in place of the train split. `kept` is the old network that `model` is added to."""
        self.kept = kept
        self._dataset = dataset
        self._settings = settings
        self._group = group
        self._samples = samples or dataset.split("train")
        self._has_unlabelled_classes = any(sample.unlabelled_classes for sample in self._samples)
        self._names = model.names
        self._resizer = model.resizer
        self._loss = YoloLoss(model.graph, settings, group)
        self._detector: Detector | None = None

        # Upright images get their own batches. On the others' canvas, a tall object would never be seen whole.
        fitted = np.array([self._resizer.fit(sample.size).canvas for sample in self._samples])
        self.is_upright = fitted[:, 1] > fitted[:, 0]
        self._canvases = {
            is_upright: _usual_canvas(fitted[self.is_upright == is_upright])
            for is_upright in set(self.is_upright.tolist())
        }
        self._stored_scale = MULTI_SCALE[1] if settings["multi_scale"] else 1
        held_out = dataset.split(dataset.held_out)
        paths = [sample.image for sample in self._samples]
        is_unchecked = checks_on_first_use(settings, len(dataset.split("train")) + len(held_out))
        self.store = ImageStore(paths, self._stored_size, settings["threads"], skips_damaged=is_unchecked)

        views = _views_per_image(held_out, model)
        self._split = dataset.held_out
        self._validated = replace(dataset, splits={self._split: validation_sample(held_out, settings, views)})
        self.held_out = views * len(self._validated.splits[self._split])
        labelled = [*dataset.split("train"), *held_out]
        contents = (b"".join(map(np.ndarray.tobytes, sample.labels)) for sample in labelled)
        self.fingerprint = hashlib.sha256(repr(dataset.names).encode() + b"/".join(contents)).hexdigest()

    def batch(self, plan: BatchPlan) -> Batch:
        orientations = set(self.is_upright[plan.indices].tolist())
        canvas = np.max([self._canvases[is_upright] for is_upright in orientations], 0)
        size = self._input_size(canvas, plan)
        epoch = self._settings["prior_epochs"] + plan.epoch
        mosaic = _chance(self._settings["mosaic"], MOSAIC_EPOCHS, epoch, plan.progress)
        mixup = _chance(self._settings["mixup"], MIXUP_EPOCHS, epoch, plan.progress)
        draws = draw(self._settings, plan, self.image_count, mosaic, mixup)

        composition = Composition(draws, size)
        sources = self.store.fetch(composition.sources)
        scale = max(size) / canvas.max() / self._stored_scale
        patches = composition.patches(sources.sizes, scale * composition.extents(sources.sizes))
        targets = self._targets(sources, patches, composition.owner)
        return self.store.batch(size, sources, patches, composition.blend(), targets)

    def loss(self, outputs: list[Tensor], batch: Batch) -> Tensor:
        terms = self._loss(outputs, cast(Targets, batch.targets))
        return torch.stack([terms[name] for name in self.loss_names])

    def validate(self, model: Model) -> Evaluation:
        if self._detector is None:
            self._detector = Detector(model, device=self._settings["device"], threads=self._settings["threads"])
        else:
            self._detector.backend.load_weights(model)
        scores = evaluate(self._validated, self._detector, split=self._split, progress=False, group=self._group)
        if (images := len(self._dataset.splits[self._split])) > len(self._validated.splits[self._split]):
            scores["protocol"]["sample_of"] = images
        return scores

    def whole_model(self, trained: Model) -> Model:
        return add_pyramid(self.kept, trained) if self.kept else trained

    def calibrated(self, model: Model) -> Model | None:
        trained = split_pyramids(model)[-1] if self.kept else model
        validated = self._validated.splits[self._split]
        names = {self._dataset.names[class_id] for sample in validated for class_id in sample.labels.classes}
        if trained.calibration or names.isdisjoint(trained.names):
            return None
        machine: BackendOptions = {"device": self._settings["device"], "threads": self._settings["threads"]}
        calibrated = calibrate(trained, self._validated, self._split, group=self._group, **machine)
        return self.whole_model(calibrated) if calibrated.calibration else None

    def draw(self, images: np.ndarray, batch: Batch) -> list[Image.Image]:
        targets = cast(Targets, batch.targets)
        return [
            draw_detections(Image.fromarray(pixels), xyxy[is_object].numpy(), class_id[is_object].numpy(), self._names)
            for pixels, xyxy, class_id, is_object in zip(images, targets.xyxy, targets.class_id, targets.is_object)
        ]

    def _stored_size(self, size: Size) -> Size:
        return Size(*(round(side * self._stored_scale) for side in self._resizer.fit(size).content))

    def _input_size(self, canvas: np.ndarray, plan: BatchPlan) -> Size:
        scale = 1.0
        if self._settings["multi_scale"]:
            seed = [self._settings["seed"], Stream.INPUT_SIZE, plan.number // BATCHES_PER_SCALE]
            scale = np.random.default_rng(seed).uniform(*MULTI_SCALE)
        stride = self._resizer.stride
        return Size(*(max(round(side * scale / stride), 1) * stride for side in canvas.tolist()))

    def _targets(self, sources: Sources, patches: Patches, owner: np.ndarray) -> Targets:
        """`owner` says which of the batch's images each patch is in."""
        samples = [self._samples[index] for index in sources.indices.tolist()]
        labels = [sample.labels for sample in samples]
        patch = np.repeat(np.arange(len(labels)), [len(own.xyxy) for own in labels])
        to_stored = sources.sizes / [sample.size for sample in samples]
        xyxy = np.concatenate([own.xyxy for own in labels]) * np.tile(to_stored, 2)[patch]
        class_id = np.concatenate([own.class_id for own in labels])
        moved = move_boxes(xyxy, patch, patches)
        is_ignored = np.concatenate([own.ignored for own in labels]) | moved.is_mostly_cut
        keep = moved.is_visible
        images = owner.max() + 1
        targets = collate(images, owner[patch][keep], moved.xyxy[keep], class_id[keep], is_ignored[keep])
        if not self._has_unlabelled_classes:
            return targets
        is_unlabelled = np.zeros((len(samples), len(self._names)), bool)
        for row, sample in zip(is_unlabelled, samples):
            row[list(sample.unlabelled_classes)] = True
        return targets._replace(unlabelled=collate_unlabelled(images, owner, patches.region, is_unlabelled))


def _views_per_image(samples: Sequence[Sample], model: Model) -> int:
    """How often the network runs to detect in one image, on average."""
    tile = make_request(model, {}).tile
    return round(fmean(len(tile_windows(sample.size, tile)) for sample in samples)) if tile else 1


def _usual_canvas(fitted: np.ndarray) -> np.ndarray:
    """The shape of most images, so that 4:3 photos do not pay for a square. The others still mostly fit."""
    usual, largest = np.quantile(fitted, [0.7, 0.98], 0, method="higher")
    return np.maximum(usual, 0.75 * largest)


def _chance(highest: float, ramp: tuple[int, int], epoch: float, progress: float) -> float:
    if progress >= PLAIN_FROM:
        return 0
    return float(np.interp(epoch, ramp, (0, highest)))

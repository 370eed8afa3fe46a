"""Learning to detect."""

import hashlib
from dataclasses import replace
from types import MappingProxyType
from typing import cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from yolov3.data.dataset import Dataset
from yolov3.detection.detector import Detector
from yolov3.evaluation.evaluate import evaluate
from yolov3.evaluation.scoring import Evaluation
from yolov3.media.drawing import draw_detections
from yolov3.model.model import Model
from yolov3.ops.size import Size
from yolov3.options.training import Settings
from yolov3.training.augmentation import Composition, Patches, draw, move_boxes
from yolov3.training.batch import Batch, Targets, collate
from yolov3.training.image_store import ImageStore, Sources
from yolov3.training.loss import LOSS_NAMES, YoloLoss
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
        self, dataset: Dataset, model: Model, settings: Settings, group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        self._dataset = dataset
        self._settings = settings
        self._group = group
        self._samples = dataset.split("train")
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
        is_unchecked = checks_on_first_use(settings, len(paths) + len(held_out))
        self.store = ImageStore(paths, self._stored_size, settings["threads"], skips_damaged=is_unchecked)

        self._validated = validation_sample(held_out, settings)
        self.held_out = len(self._validated)
        contents = (b"".join(map(np.ndarray.tobytes, sample.labels)) for sample in [*self._samples, *held_out])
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
        terms = self._loss(outputs, cast(Targets, batch.targets), batch.size.width * batch.size.height)
        return torch.stack([terms[name] for name in self.loss_names])

    def validate(self, model: Model) -> Evaluation:
        if self._detector is None:
            self._detector = Detector(model, device=self._settings["device"], threads=self._settings["threads"])
        else:
            self._detector.backend.load_weights(model)
        split = self._dataset.held_out
        dataset = replace(self._dataset, splits={split: self._validated})
        scores = evaluate(dataset, self._detector, split=split, group=self._group)
        if (images := len(self._dataset.splits[split])) > self.held_out:
            scores["protocol"]["sample_of"] = images
        return scores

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
        return collate(owner.max() + 1, owner[patch][keep], moved.xyxy[keep], class_id[keep], is_ignored[keep])


def _usual_canvas(fitted: np.ndarray) -> np.ndarray:
    """The shape of most images, so that 4:3 photos do not pay for a square. The others still mostly fit."""
    usual, largest = np.quantile(fitted, [0.7, 0.98], 0, method="higher")
    return np.maximum(usual, 0.75 * largest)


def _chance(highest: float, ramp: tuple[int, int], epoch: float, progress: float) -> float:
    if progress >= PLAIN_FROM:
        return 0
    return float(np.interp(epoch, ramp, (0, highest)))

"""The YOLOv3 loss: box, object, no-object and class terms."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from yolov3.errors import Yolov3Error
from yolov3.model.graph import Graph
from yolov3.ops.boxes import TINY, area, centres, intersection, iou, sizes
from yolov3.ops.decoding import HeadKind, objectness_channel
from yolov3.training.anchor_grid import AnchorGrid
from yolov3.training.batch import Targets, Unlabelled, to_device
from yolov3.training.distributed import all_reduce_mean
from yolov3.training.heads import check_trainable, head_kind
from yolov3.training.settings import make_settings
from yolov3.training.targets import (
    Positives,
    assign_many,
    assign_one,
    gather,
    ignore_mask,
    positive_mask,
    unlabelled_classes,
)
from yolov3.utils.process_group import SINGLE_PROCESS, ProcessGroup

LOSS_NAMES = ("box", "object", "no_object", "class")
UNCERTAINTY_WEIGHT = 0.05  # beside the box loss, whose features it shares
LEAST_DEVIATION = 0.02


class Outputs(NamedTuple):
    """Raw outputs, by their meaning. Each is [images, predictions, ...]."""

    box: Tensor  # tx, ty, tw, th
    objectness: Tensor
    classes: Tensor
    uncertainty: Tensor | None  # of each box value, in a Gaussian head

    @classmethod
    def split(cls, raw: Tensor, kind: HeadKind) -> "Outputs":
        channel = objectness_channel(kind)
        if kind == "gaussian":
            return cls(raw[..., 0:channel:2], raw[..., channel], raw[..., channel + 1 :], raw[..., 1:channel:2])
        return cls(raw[..., :channel], raw[..., channel], raw[..., channel + 1 :], None)


class YoloLoss:
    """`settings` are those of `train`, such as {"recipe": "paper"} or {"box_loss": "giou"}."""

    def __init__(
        self, graph: Graph, settings: Mapping[str, Any] | None = None, group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        check_trainable(graph)
        self._classes = graph.classes
        self._kind = head_kind(graph)
        self._first_head = graph.head_layouts()[0]
        self._settings = make_settings(settings or {})
        self._group = group
        self._grid = cache(partial(AnchorGrid, graph))  # none is ever dropped, since a CUDA graph may read it

    def __call__(self, heads: Sequence[Tensor], targets: Targets | Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
        """The four weighted terms, for the network's outputs. Their sum is the loss.

        For each image, `targets` has its xyxy "boxes", in the input's pixels, and their "labels", which count from 0.
        """
        if not isinstance(targets, Targets):
            targets = self._collated(targets, heads[0])
        settings = self._settings
        images, _, rows, columns = heads[0].shape
        grid = self._grid(tuple((head.shape[2], head.shape[3]) for head in heads), heads[0].device)
        channels = self._first_head.channels_per_anchor
        raw = torch.cat([head.permute(0, 2, 3, 1).reshape(images, -1, channels) for head in heads], 1).float()
        outputs = Outputs.split(raw, self._kind)
        with torch.no_grad():
            predicted = grid.decode(outputs.box)
            positives = self._assign(grid, targets, predicted)
            is_negative = ~positive_mask(grid, positives) & ~ignore_mask(targets, predicted, settings["ignore_iou"])
        no_object_loss = self._no_object_loss(outputs, targets.unlabelled, predicted)

        # From here on, tensors are [images, boxes, choices, ...].
        chosen = Outputs.split(gather(raw, positives.prediction), self._kind)
        decoded = grid.decode(chosen.box, positives.prediction)
        boxes = targets.xyxy[:, :, None]
        if settings["box_loss"] == "offsets":
            small_box_weight = 2 - area(boxes) / (rows * columns * self._first_head.stride**2)
            box_loss = small_box_weight * offset_loss(chosen.box, grid.encode(boxes, positives.prediction), self._kind)
        else:
            overlap = giou if settings["box_loss"] == "giou" else ciou
            box_loss = 1 - overlap(decoded, boxes)
        if chosen.uncertainty is not None:
            error = grid.activate(chosen.box.detach()) - grid.encode(boxes, positives.prediction)
            box_loss = box_loss + UNCERTAINTY_WEIGHT * uncertainty_loss(chosen.uncertainty, error)

        objectness = iou(decoded.detach(), boxes) if settings["objectness"] == "iou" else torch.ones_like(box_loss)
        object_loss = binary_cross_entropy(chosen.objectness, objectness)
        class_loss = self._class_loss(chosen.classes, targets.class_id)

        divisor = self._divisor(positives)
        return {
            "box": settings["box_weight"] * (box_loss * positives.is_used).sum() / divisor,
            "object": settings["object_weight"] * (object_loss * positives.is_used).sum() / divisor,
            "no_object": settings["no_object_weight"] * (no_object_loss * is_negative).sum() / divisor,
            "class": settings["class_weight"] * (class_loss * positives.is_used).sum() / divisor,
        }

    def _class_loss(self, logits: Tensor, class_id: Tensor) -> Tensor:
        """A box is a negative for every other class, even one that its dataset never labelled.

        Otherwise nothing would teach that the cats of one dataset are not the dogs of another.
        """
        one_hot = class_id[:, :, None, None] == torch.arange(self._classes, device=logits.device)
        if self._kind == "region":
            return -(logits.log_softmax(-1) * one_hot).sum(-1)
        return binary_cross_entropy(logits, one_hot.float()).sum(-1)

    def _no_object_loss(self, outputs: Outputs, unlabelled: Unlabelled | None, predicted: Tensor) -> Tensor:
        """The binary cross-entropy with a target of 0, which is -log(1 - objectness).

        Where a dataset leaves classes unlabelled, a missing box rules out only the others. If those have the share q
        of a prediction's class probabilities, its loss is -log(1 - q × objectness). So a prediction that is sure of an
        unlabelled class has none.
        """
        loss = functional.softplus(outputs.objectness)
        if unlabelled is None:
            return loss
        with torch.no_grad():  # or the network would learn to give all background an unlabelled class
            log_probabilities = outputs.classes if self._kind == "region" else functional.logsigmoid(outputs.classes)
            unlabelled_share = (log_probabilities.softmax(-1) * unlabelled_classes(unlabelled, predicted)).sum(-1)
        return loss - functional.softplus(outputs.objectness + unlabelled_share.log())

    def _collated(self, images: Sequence[Mapping[str, Tensor]], head: Tensor) -> Targets:
        if len(images) != len(head):
            raise Yolov3Error(f"the batch has {len(head)} images, and there are targets for {len(images)}")
        targets = Targets.of(images)
        if not 0 <= targets.class_id.min() <= targets.class_id.max() < self._classes:
            raise Yolov3Error(f"labels must be from 0 to {self._classes - 1}; no number is set aside for background")
        return to_device(targets, head.device)

    def _assign(self, grid: AnchorGrid, targets: Targets, predicted: Tensor) -> Positives:
        by_prediction = self._settings["match_by"] == "prediction"
        if self._settings["positives"] == 1:
            return assign_one(grid, targets, predicted, by_prediction)
        return assign_many(grid, targets, predicted, by_prediction, self._settings["positives"])

    def _divisor(self, positives: Positives) -> Tensor | int:
        images = len(positives.is_used)
        if self._settings["loss_per"] == "image":
            return images
        # The mean over the processes, since their gradients are averaged too.
        return all_reduce_mean(positives.is_used.sum().float(), self._group).clamp(min=images)


def binary_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, target.expand_as(logits), reduction="none")


def offset_loss(raw: Tensor, encoded: Tensor, kind: HeadKind = "yolo") -> Tensor:
    """The loss whose gradient is Darknet's, output minus target: cross-entropy for the centre, squares for the size."""
    if kind == "new_coords":  # where the size goes through a sigmoid too
        return binary_cross_entropy(raw, encoded).sum(-1)
    centre = binary_cross_entropy(raw[..., :2], encoded[..., :2])
    size = (raw[..., 2:] - encoded[..., 2:]).square() / 2
    return centre.sum(-1) + size.sum(-1)


def uncertainty_loss(logits: Tensor, error: Tensor) -> Tensor:
    """The errors' negative log-likelihood, under Gaussians whose deviations are the logits' sigmoids. At least 0."""
    deviation = logits.sigmoid() + LEAST_DEVIATION
    return ((deviation / LEAST_DEVIATION).log() + (error / deviation).square() / 2).mean(-1)


def giou(a: Tensor, b: Tensor) -> Tensor:
    """IoU, less the share of the box around both that neither covers."""
    around = area(_enclosing(a, b)).clamp(min=TINY)
    union = area(a) + area(b) - intersection(a, b)
    return iou(a, b) - (around - union) / around


def ciou(a: Tensor, b: Tensor) -> Tensor:
    """IoU, less penalties for the distance between the centres and for a difference in proportions."""
    overlap = iou(a, b)
    distance = (centres(a) - centres(b)).square().sum(-1) / sizes(_enclosing(a, b)).square().sum(-1).clamp(min=TINY)
    mismatch = (2 / math.pi * (_aspect_angle(a) - _aspect_angle(b))).square()
    trade_off = (mismatch / (1 - overlap + mismatch).clamp(min=TINY)).detach()
    return overlap - distance - trade_off * mismatch


def _aspect_angle(xyxy: Tensor) -> Tensor:
    width, height = (sizes(xyxy) + 1e-3).unbind(-1)
    return torch.atan2(width, height)


def _enclosing(a: Tensor, b: Tensor) -> Tensor:
    return torch.cat([torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:])], -1)

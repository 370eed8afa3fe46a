"""What the host hands to the device for one batch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from yolov3.errors import Yolov3Error
from yolov3.ops.size import Size

Tree = TypeVar("Tree")
QUADRANTS = 4


class Layout(NamedTuple):
    """Where each canvas takes its pixels from.

    A canvas has four quadrants that meet at its `centre`: top left, top right, bottom left and bottom right. Each shows
    one source image. A canvas that is no mosaic has its centre in the bottom right corner. Pairs are (x, y).
    """

    centre: Tensor  # [canvases, 2]
    start: Tensor  # [canvases, 4], where the source begins among the packed pixels
    last: Tensor  # [canvases, 4, 2], the source's last column and row
    origin: Tensor  # [canvases, 4, 2], the place in the source that the canvas's first pixel would show
    step: Tensor  # [canvases, 4, 2], how far that place moves from one pixel to the next


class Blend(NamedTuple):
    """How canvases become images. Image i is canvas i, and any further canvases are for mixup."""

    partner: Tensor  # [images], the canvas to mix in
    share: Tensor  # [images], how much of it
    colour: Tensor  # [images, 3, 3], the matrix that each RGB pixel is multiplied by


class Unlabelled(NamedTuple):
    """The parts of a batch's images that may show objects of some classes without a box. Zeros pad them."""

    regions: Tensor  # [images, regions, 4]
    classes: Tensor  # [images, regions, classes], 1 for each class that the region's dataset never labelled


class Targets(NamedTuple):
    """A batch's ground truth. Zeros pad every image to the same number of boxes."""

    xyxy: Tensor  # [images, boxes, 4]
    class_id: Tensor  # [images, boxes]
    is_object: Tensor  # [images, boxes], false for padding
    ignore_regions: Tensor  # [images, regions, 4]: crowds, difficult boxes, and boxes that were mostly cut off
    unlabelled: Unlabelled | None = None  # only in a run whose datasets label different classes

    @classmethod
    def of(cls, images: Sequence[Mapping[str, Tensor]]) -> "Targets":
        """From torchvision's form: for each image, xyxy "boxes" in pixels, and "labels", which count from 0."""
        xyxy = [torch.as_tensor(image["boxes"]).float().reshape(-1, 4) for image in images]
        class_id = [torch.as_tensor(image["labels"]).long().reshape(-1) for image in images]
        if list(map(len, xyxy)) != list(map(len, class_id)):
            raise Yolov3Error("each image needs as many labels as boxes")
        owner = np.repeat(np.arange(len(images)), list(map(len, xyxy)))
        is_ignored = np.zeros(len(owner), bool)
        return collate(
            len(images), owner, torch.cat(xyxy).numpy(force=True), torch.cat(class_id).numpy(force=True), is_ignored
        )


class Batch(NamedTuple):
    size: Size  # of each image
    pixels: Tensor  # the packed sources; empty if they are on the device already
    layout: Layout
    blend: Blend
    targets: Targets | Tensor  # for a classifier, the class of each image

    @property
    def image_count(self) -> int:
        return len(self.blend.share)


def collate(images: int, owner: np.ndarray, xyxy: np.ndarray, class_id: np.ndarray, is_ignored: np.ndarray) -> Targets:
    """Sort a list of boxes into `Targets`. `owner` says which image each box is in."""
    is_object = ~is_ignored
    return Targets(
        xyxy=_by_image(images, owner[is_object], xyxy[is_object].astype(np.float32)),
        class_id=_by_image(images, owner[is_object], class_id[is_object].astype(np.int64)),
        is_object=_by_image(images, owner[is_object], is_object[is_object]),
        ignore_regions=_by_image(images, owner[is_ignored], xyxy[is_ignored].astype(np.float32)),
    )


def collate_unlabelled(images: int, owner: np.ndarray, regions: np.ndarray, classes: np.ndarray) -> Unlabelled:
    return Unlabelled(*(_by_image(images, owner, values.astype(np.float32)) for values in (regions, classes)))


def _by_image(images: int, owner: np.ndarray, values: np.ndarray) -> Tensor:
    counts = np.bincount(owner, minlength=images)
    is_filled = np.arange(max(counts.max(), 1)) < counts[:, None]
    table = np.zeros((*is_filled.shape, *values.shape[1:]), values.dtype)
    table[is_filled] = values[np.argsort(owner, kind="stable")]
    return torch.from_numpy(table)


def to_device(tree: Tree, device: torch.device) -> Tree:
    """Move every tensor in `tree`. From pinned memory, a CUDA GPU takes it without making the host wait."""
    if device.type == "cuda":
        return tree_map_only(Tensor, lambda tensor: tensor.pin_memory().to(device, non_blocking=True), tree)
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), tree)

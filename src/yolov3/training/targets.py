"""Which predictions learn which ground-truth box. A whole batch is assigned at once."""

from typing import NamedTuple

import torch
from torch import Tensor

from yolov3.ops.boxes import area, centres, intersection, iou, shape_iou, sizes
from yolov3.training.anchor_grid import AnchorGrid
from yolov3.training.batch import Targets, Unlabelled

MAX_ROUNDS = 16  # settles any collision among up to this many boxes in one cell
MIN_PRIOR_IOU = 0.2  # of a further positive's anchor with the box
BOXES_AT_ONCE = 128  # bounds the memory of comparing every prediction with every box
UNFIT = -1  # below any IoU
NO_CLAIM = 2**31 - 1  # behind every claim


class Positives(NamedTuple):
    """The predictions that learn each box: [images, boxes, choices]."""

    prediction: Tensor
    is_used: Tensor


def assign_one(grid: AnchorGrid, targets: Targets, predicted: Tensor, by_prediction: bool) -> Positives:
    """The paper's rule: a box takes the best-fitting anchor in the cell of its centre that no earlier box has taken."""
    boxes = targets.xyxy[:, :, None]
    is_object = targets.is_object[..., None]
    candidates = grid.candidates(targets.xyxy, with_neighbours=False)
    if by_prediction:
        fit = iou(gather(predicted, candidates), boxes)
    else:
        fit = shape_iou(grid.priors.anchor[candidates], sizes(boxes))

    # Each round, all boxes choose among the predictions that no earlier box held in the round before.
    box_count = candidates.shape[1]
    box_number = torch.arange(box_count, device=candidates.device)[:, None]
    is_free = is_object
    for _ in range(min(box_count, MAX_ROUNDS)):
        best_fit, choice = torch.where(is_free, fit, UNFIT).max(-1, keepdim=True)
        chosen = candidates.gather(-1, choice)
        holder = _first_claims(grid, chosen, torch.where(best_fit > UNFIT, box_number, NO_CLAIM))
        is_free = is_object & (gather(holder, candidates) >= box_number)
    return Positives(chosen, gather(holder, chosen) == box_number)


def assign_many(grid: AnchorGrid, targets: Targets, predicted: Tensor, by_prediction: bool, count: int) -> Positives:
    """The paper's positive, and up to `count - 1` more near the box's centre."""
    first = assign_one(grid, targets, predicted, by_prediction=False)
    boxes = targets.xyxy[:, :, None]
    candidates = grid.candidates(targets.xyxy, with_neighbours=True)

    # A candidate's prior box is its anchor in the middle of its cell, which is what raw outputs of zero decode to.
    prior_iou = iou(grid.decode(boxes.new_zeros(4), candidates), boxes)
    fit = (prior_iou + iou(gather(predicted, candidates), boxes)) / 2 if by_prediction else prior_iou
    is_taken = gather(positive_mask(grid, first), candidates)
    is_allowed = targets.is_object[..., None] & (prior_iou > MIN_PRIOR_IOU) & ~is_taken

    # Each box claims the candidates that fit it best.
    claim_count = min(count - 1, candidates.shape[-1])
    claim_fit, choice = torch.where(is_allowed, fit, UNFIT).topk(claim_count, -1)
    claimed = candidates.gather(-1, choice)

    # A prediction that several boxes claim goes to the best fit. Ranks, unlike fits, never tie.
    rank = _ranks(claim_fit)
    winning_rank = gather(_first_claims(grid, claimed, rank), claimed)
    is_granted = (claim_fit > UNFIT) & (rank == winning_rank)
    return Positives(torch.cat([first.prediction, claimed], -1), torch.cat([first.is_used, is_granted], -1))


def positive_mask(grid: AnchorGrid, positives: Positives) -> Tensor:
    """[images, predictions]: whether each prediction learns some box."""
    return _first_claims(grid, positives.prediction, torch.where(positives.is_used, 0, NO_CLAIM)) == 0


def ignore_mask(targets: Targets, predicted: Tensor, ignore_iou: float) -> Tensor:
    """[images, predictions]: those that lie mostly in an ignore region, or nearly match a box, are no negatives."""
    is_ignored = predicted.new_zeros(predicted.shape[:2], dtype=torch.bool)
    predicted = predicted[:, :, None]
    for regions in targets.ignore_regions[:, None].split(BOXES_AT_ONCE, 2):
        is_ignored |= (intersection(predicted, regions) > area(predicted) / 2).any(-1)
    if ignore_iou < 1:
        for boxes in targets.xyxy[:, None].split(BOXES_AT_ONCE, 2):  # padding has no area, so it overlaps nothing
            is_ignored |= (iou(predicted, boxes) > ignore_iou).any(-1)
    return is_ignored


def unlabelled_classes(unlabelled: Unlabelled, predicted: Tensor) -> Tensor:
    """[images, predictions, classes]: those that may be at each prediction's centre without a box."""
    centre = centres(predicted)[:, :, None]
    regions = unlabelled.regions[:, None]
    is_inside = ((centre >= regions[..., :2]) & (centre < regions[..., 2:])).all(-1)
    return is_inside.float() @ unlabelled.classes > 0  # mixup lays two regions over each other


def gather(values: Tensor, index: Tensor) -> Tensor:
    """`values` [images, predictions] or [images, predictions, channels], at `index` [images, boxes, choices]."""
    flat = index.flatten(1)
    if values.ndim == 3:
        flat = flat[..., None].expand(-1, -1, values.shape[2])
    return values.gather(1, flat).unflatten(1, index.shape[1:])


def _ranks(fit: Tensor) -> Tensor:
    """Each claim's place among all those of its image, from the best fit down. Ties go to the earlier box."""
    best_first = fit.flatten(1).argsort(descending=True, stable=True)
    return best_first.argsort().view_as(fit)


def _first_claims(grid: AnchorGrid, index: Tensor, claims: Tensor) -> Tensor:
    """[images, predictions]: the lowest of the claims that are made on each prediction."""
    claims = claims.int()  # not every device has an atomic minimum of 64 bits
    unclaimed = claims.new_full((len(index), grid.count), NO_CLAIM)
    return unclaimed.scatter_reduce_(1, index.flatten(1), claims.flatten(1), "amin")

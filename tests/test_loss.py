"""The vectorised targets and loss, against the paper written out in loops."""

import math
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from yolov3.model.architectures import yolov3
from yolov3.training.anchor_grid import AnchorGrid
from yolov3.training.batch import collate
from yolov3.training.loss import YoloLoss, ciou, giou
from yolov3.training.settings import make_settings
from yolov3.training.targets import assign_many, assign_one

WIDTH, HEIGHT, CLASSES = 96, 64, 3
ANCHORS = ((4, 6), (8, 12), (14, 9), (16, 25), (28, 20), (25, 45), (50, 35), (60, 55), (90, 60))
GRAPH = yolov3(CLASSES, ANCHORS)
HEADS = [(32, ANCHORS[6:]), (16, ANCHORS[3:6]), (8, ANCHORS[:3])]
GRIDS = [(HEIGHT // stride, WIDTH // stride) for stride, _ in HEADS]
GRID = AnchorGrid(GRAPH, GRIDS, torch.device("cpu"))
seeds = st.integers(0, 2**32)


class Scene(NamedTuple):
    xyxy: np.ndarray
    class_id: np.ndarray
    is_ignored: np.ndarray


def batch(seed, counts=(9, 0, 3)):
    """Random outputs, and boxes that crowd round two points so that they want the same predictions."""
    rng = np.random.default_rng(seed)
    heads = [
        torch.tensor(rng.normal(0, 0.7, (len(counts), 3 * (5 + CLASSES), *grid)), dtype=torch.float32) for grid in GRIDS
    ]
    scenes = []
    for count in counts:
        centres = rng.uniform(20, 44, (2, 2))[rng.integers(0, 2, count)] + rng.normal(0, 2, (count, 2))
        halves = rng.uniform(2, 14, (count, 2))
        boxes = np.hstack([centres - halves, centres + halves]).astype(np.float32)
        scenes.append(Scene(boxes, rng.integers(0, CLASSES, count), np.zeros(count, bool)))
    return [head.requires_grad_() for head in heads], scenes


def targets_of(scenes):
    owner = np.repeat(np.arange(len(scenes)), [len(scene.xyxy) for scene in scenes])
    return collate(len(scenes), owner, *map(np.concatenate, zip(*scenes)))


def overlap(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def sigma(x):
    return 1 / (1 + math.exp(-x))


def bce(logit, target):
    return -target * math.log(sigma(logit)) - (1 - target) * math.log(1 - sigma(logit))


def predictions_of(heads, image):
    """The raw outputs and the box of each (stride, row, column, anchor)."""
    predictions = {}
    for head, (stride, anchors) in zip(heads, HEADS):
        for row, column, a in np.ndindex(*head.shape[2:], 3):
            t = head[image, a * (5 + CLASSES) : (a + 1) * (5 + CLASSES), row, column].tolist()
            x, y = (column + sigma(t[0])) * stride, (row + sigma(t[1])) * stride
            w, h = anchors[a][0] * math.exp(t[2]), anchors[a][1] * math.exp(t[3])
            predictions[stride, row, column, anchors[a]] = t, (x - w / 2, y - h / 2, x + w / 2, y + h / 2)
    return predictions


def literal(heads, image, scene, by_prediction, iou_objectness):
    """One image's loss terms, and the prediction that each of its boxes takes."""
    predictions = predictions_of(heads, image)
    terms, taken = dict.fromkeys(["box", "object", "no_object", "class"], 0.0), {}
    for number, (box, label) in enumerate(zip(scene.xyxy.tolist(), scene.class_id)):
        x, y, w, h = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]
        fits = {
            key: overlap(predicted, box) if by_prediction else overlap((0, 0, *key[3]), (0, 0, w, h))
            for key, (_, predicted) in predictions.items()
            if key[1:3] == (y // key[0], x // key[0]) and key not in taken
        }
        if not fits:
            continue
        stride, row, column, anchor = key = max(fits, key=fits.get)
        taken[key], (t, predicted) = number, predictions[key]
        centre = bce(t[0], x / stride - column) + bce(t[1], y / stride - row)
        size = ((t[2] - math.log(w / anchor[0])) ** 2 + (t[3] - math.log(h / anchor[1])) ** 2) / 2
        terms["box"] += (2 - w * h / WIDTH / HEIGHT) * (centre + size)
        terms["object"] += bce(t[4], overlap(predicted, box) if iou_objectness else 1)
        terms["class"] += sum(bce(logit, int(index == label)) for index, logit in enumerate(t[5:]))
    for key, (t, predicted) in predictions.items():
        if key not in taken and all(overlap(predicted, box) <= 0.5 for box in scene.xyxy.tolist()):
            terms["no_object"] += bce(t[4], 0)
    return terms, {number: list(predictions).index(key) for key, number in taken.items()}


@settings(max_examples=40)
@given(seeds, st.booleans(), st.booleans(), st.sampled_from([(9, 0, 3), (0, 0), (16,)]))
def test_the_paper_loss_equals_the_literal_one(seed, by_prediction, iou_objectness, counts):
    heads, scenes = batch(seed, counts)
    weights = {"box": 2.0, "object": 3.0, "no_object": 0.5, "class": 1.5}
    variants = {"match_by": "prediction" if by_prediction else None, "objectness": "iou" if iou_objectness else None}
    recipe = make_settings({"recipe": "paper"}, variants, {f"{name}_weight": value for name, value in weights.items()})
    ours = YoloLoss(GRAPH, recipe)(heads, targets_of(scenes))
    terms, chosen = zip(*(literal(heads, n, scene, by_prediction, iou_objectness) for n, scene in enumerate(scenes)))
    for name, weight in weights.items():
        assert ours[name].item() == pytest.approx(weight * sum(x[name] for x in terms) / len(scenes), rel=1e-4)
    raw = torch.cat([head.permute(0, 2, 3, 1).reshape(len(scenes), -1, 5 + CLASSES) for head in heads], 1)
    index, is_used = assign_one(GRID, targets_of(scenes), GRID.decode(raw[..., :4]), by_prediction)
    assert [{n: s.item() for n, s in enumerate(row) if used[n]} for row, used in zip(index, is_used)] == list(chosen)


def literal_positives(heads, image, scene, by_prediction, count):
    """The default rule: which box each positive prediction learns."""
    predictions = predictions_of(heads, image)
    _, first = literal(heads, image, scene, by_prediction=False, iou_objectness=False)
    learns = {index: number for number, index in first.items()}
    claims = []
    for number, box in enumerate(scene.xyxy.tolist()):
        x = (box[0] + box[2]) / 2
        y = (box[1] + box[3]) / 2
        own = []
        for index, ((stride, row, column, (width, height)), (_, predicted)) in enumerate(predictions.items()):
            own_column, own_row = x // stride, y // stride
            next_column = own_column + (-1 if x % stride < stride / 2 else 1)
            next_row = own_row + (-1 if y % stride < stride / 2 else 1)
            # A neighbour outside the grid counts as the cell itself, which so uses up a second claim.
            cells = np.clip(
                [(own_column, own_row), (next_column, own_row), (own_column, next_row)],
                0,
                (WIDTH // stride - 1, HEIGHT // stride - 1),
            )
            middle_x, middle_y = (column + 0.5) * stride, (row + 0.5) * stride
            prior = (middle_x - width / 2, middle_y - height / 2, middle_x + width / 2, middle_y + height / 2)
            if overlap(prior, box) > 0.2 and index not in first.values():
                fit = (overlap(prior, box) + overlap(predicted, box)) / 2 if by_prediction else overlap(prior, box)
                own += [(fit, index, number) for cell in cells.tolist() if cell == [column, row]]
        claims += sorted(own, reverse=True)[: count - 1]
    for _, index, number in sorted(claims, reverse=True):
        learns.setdefault(index, number)
    return learns


@settings(max_examples=15)
@given(seeds, st.sampled_from([2, 4, 9]))
def test_the_default_assigner_and_its_loss_equal_the_literal_ones(seed, count):
    heads, scenes = batch(seed)
    expected = [literal_positives(heads, image, scene, True, count) for image, scene in enumerate(scenes)]
    raw = torch.cat([head.permute(0, 2, 3, 1).reshape(len(scenes), -1, 5 + CLASSES) for head in heads], 1)
    positives = assign_many(GRID, targets_of(scenes), GRID.decode(raw[..., :4]), True, count)
    for indices, is_used, learns in zip(*positives, expected):
        assert {int(indices[number, choice]): int(number) for number, choice in is_used.nonzero()} == learns

    terms = dict.fromkeys(["box", "object", "no_object", "class"], 0.0)
    for image, (scene, learns) in enumerate(zip(scenes, expected)):
        for index, (t, predicted) in enumerate(predictions_of(heads, image).values()):
            if index not in learns:
                terms["no_object"] += bce(t[4], 0)
                continue
            box = scene.xyxy[learns[index]].tolist()
            terms["box"] += 5 * (1 - ciou(torch.tensor(predicted), torch.tensor(box)).item())
            terms["object"] += bce(t[4], overlap(predicted, box))
            terms["class"] += sum(bce(x, int(label == scene.class_id[learns[index]])) for label, x in enumerate(t[5:]))
    ours = YoloLoss(GRAPH, make_settings({"positives": count}))(heads, targets_of(scenes))
    for name, total in terms.items():
        assert ours[name].item() == pytest.approx(total / sum(map(len, expected)), rel=1e-4)


@given(seeds)
def test_encoding_then_decoding_returns_the_box(seed):
    xyxy = targets_of(batch(seed, (9,))[1]).xyxy
    index = GRID.candidates(xyxy, with_neighbours=False)
    encoded = GRID.encode(xyxy[:, :, None], index)
    decoded = GRID.decode(torch.cat([encoded[..., :2].logit(), encoded[..., 2:]], -1), index)
    torch.testing.assert_close(decoded, xyxy[:, :, None].expand_as(decoded), atol=1e-3, rtol=0)


@given(seeds, st.integers(2, 9))
def test_with_several_positives_a_prediction_still_serves_one_box(seed, count):
    targets = targets_of(batch(seed)[1])
    index, is_used = assign_many(GRID, targets, GRID.decode(torch.zeros(3, GRID.count, 4)), True, count)
    assert not is_used[~targets.is_object].any() and is_used[2, :3].any(-1).all()
    for row, used in zip(index, is_used):
        assert len(row[used].unique()) == used.sum()


def test_both_labels_of_one_box_are_taught():
    targets = targets_of([Scene(np.array([[10, 10, 40, 40]] * 2), np.arange(2), np.zeros(2, bool))])
    assert assign_many(GRID, targets, GRID.decode(torch.zeros(1, GRID.count, 4)), True, 4).is_used.any(-1).all()


@pytest.mark.parametrize("options", [{}, {"recipe": "paper"}, {"recipe": "paper", "box_loss": "giou"}])
@pytest.mark.parametrize(
    "boxes", [[], [[90, 60, 96, 64]], [[0, 0, 96, 64]] * 40, [[5, 5, 5.02, 5.02]], [[95.99, 0, 96, 64]]]
)
def test_the_loss_stays_finite(options, boxes):
    heads = [head.detach().mul(50).requires_grad_() for head in batch(0, (0,))[0]]
    scene = Scene(np.reshape(boxes, (-1, 4)), np.zeros(len(boxes), int), np.zeros(len(boxes), bool))
    terms = YoloLoss(GRAPH, make_settings(options))(heads, targets_of([scene]))
    sum(terms.values()).backward()
    assert all(x.isfinite().all() for x in [*terms.values(), *(head.grad for head in heads)])
    assert (terms["object"] > 0) == bool(boxes)


@pytest.mark.parametrize("recipe", ["paper", "modern"])
def test_an_ignore_region_teaches_nothing(recipe):
    scene = Scene(np.array([[-99, -99, 999, 999]]), np.zeros(1, int), np.ones(1, bool))
    heads = [torch.zeros_like(head) for head in batch(0, (0,))[0]]
    assert sum(YoloLoss(GRAPH, make_settings({"recipe": recipe}))(heads, targets_of([scene])).values()) == 0


def test_overlap_measures_worked_out_on_paper():
    a, b, c = torch.tensor([[0.0, 0, 20, 20], [10, 10, 30, 30], [0, 5, 20, 15]])
    assert giou(a, b).item() == pytest.approx(1 / 7 - 2 / 9)
    assert ciou(a, b).item() == pytest.approx(1 / 7 - 1 / 9)
    mismatch = 4 / math.pi**2 * (math.atan(2) - math.atan(1)) ** 2
    assert ciou(a, c).item() == pytest.approx(0.5 - mismatch**2 / (0.5 + mismatch), abs=1e-5)

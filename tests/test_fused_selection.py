"""The GPU's score filter and NMS against the plain ones. Without a GPU, Triton's interpreter runs them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from fused_support import assert_same, small_detector
from gpus import best_device, running_on
from support import BLUE, RED, WHITE, box_of, error, noise, reference, square_finder, squares

pytest.importorskip("triton")

from yolov3 import Detector
from yolov3.backends.torch.fused import selection
from yolov3.backends.torch.fused.backend import FusedBackend
from yolov3.backends.torch.fused.network import to_map
from yolov3.backends.torch.fused.selection import DeviceSelector, pack_rule, read_selections
from yolov3.model.layers import Conv, MaxPool
from yolov3.ops.candidates import HeadLayout, Thresholds, decode_heads, select_boxes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, about masked lanes and NaN
LAYOUTS = [HeadLayout(((60, 40), (30, 90)), 32, 1.0, 5), HeadLayout(((20, 25), (12, 9), (30, 30)), 16, 1.2, 5)]


def random_heads(seed, rows, columns, layouts=LAYOUTS):
    rng = np.random.default_rng(seed)
    shapes = [(2, n * rows, n * columns, len(x.anchors) * x.channels_per_anchor) for n, x in enumerate(layouts, 1)]
    return [rng.normal(0, 1.5, shape).astype(np.float16) for shape in shapes]


def assert_selects_as_plain(heads, thresholds, layouts=LAYOUTS):
    device = best_device()
    selector = device.call(lambda: DeviceSelector(layouts, device.place))
    maps = [device.upload(to_map(torch.from_numpy(x).permute(0, 3, 1, 2)).numpy())[..., : x.shape[3]] for x in heads]
    rule = device.upload(pack_rule(thresholds, layouts[0].classes))
    (kept,) = device.compute(lambda: [selector(maps, rule, thresholds.agnostic)])
    for found, *own in zip(read_selections(kept, thresholds.max_det), *heads, strict=True):
        assert_same(found, select_boxes(*decode_heads([x.astype(np.float32) for x in own], layouts), thresholds))


@pytest.mark.parametrize(
    ("grid", "thresholds"),
    [
        ((1, 1), Thresholds(0, 0.45, 10**12, (3,))),
        ((1, 2), Thresholds(0.5, 1, 300)),
        ((2, 3), Thresholds(0.001, 0, 300, (1, 4))),
        ((3, 2), Thresholds(1, 0.45, 300)),
        ((2, 2), Thresholds(0, 0.1, 12, (0, 1, 4), agnostic=True, class_conf=(0.9, 0.1, 0.5, 1, 0.3))),
        ((2, 2), Thresholds(1, 0.45, 300, (2,), agnostic=True)),
        ((2, 2), Thresholds(0.1, 0.05, 12, (2,), diou_beta=0.6)),
        ((7, 11), Thresholds(0.001, 0.01, 12, (0,))),  # more candidates than one block holds
    ],
    ids=str,
)
def test_selection(grid, thresholds):
    assert_selects_as_plain(random_heads(0, *grid), thresholds)


@pytest.mark.parametrize("classes", [1, 33])
def test_selection_with_other_numbers_of_classes(classes):
    layouts = [HeadLayout(((50, 50),), 8, 1.0, classes)]
    assert_selects_as_plain(random_heads(1, 2, 3, layouts), Thresholds(0.1, 0.45, 6), layouts)


@pytest.mark.parametrize("kind", ["new_coords", "region", "gaussian"])
def test_selection_from_other_kinds_of_head(kind):
    layouts = [HeadLayout(((50, 50), (20, 30)), 8, 2.0, 33, kind)]
    assert_selects_as_plain(random_heads(1, 2, 3, layouts), Thresholds(0.05, 0.45, 4), layouts)


@pytest.mark.parametrize("value", [0, 200])
def test_equal_scores_keep_their_order_and_sizes_stay_finite(value):
    assert_selects_as_plain([np.full_like(x, value) for x in random_heads(0, 1, 2)], Thresholds(0.1, 0.45, 8))


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(12))
def test_selection_in_crowds(seed):
    rng = np.random.default_rng(seed)
    conf = float(rng.choice([0.001, 0.25, 0.8]))
    thresholds = Thresholds(conf, float(rng.choice([0.1, 0.45, 1])), 300, None if seed % 2 else (0, 2))
    assert_selects_as_plain(random_heads(seed, *rng.integers(4, 14, 2)), thresholds)


def test_a_small_detector_through_replays_new_weights_and_new_thresholds():
    model = small_detector()
    backend = FusedBackend(model, best_device(), 1)
    for seed, count in enumerate([3, 4, 3]):
        batch = noise(16, 8, count, seed)
        thresholds = Thresholds(0.1 * seed, 0.3, 2 + seed)
        heads = backend.forward(batch)
        assert error(heads, reference(model, batch)) < 3e-3
        for found, *own in zip(backend.detect(batch, thresholds), *heads, strict=True):
            assert_same(found, select_boxes(*decode_heads(own, backend.head_layouts), thresholds))
        model.weights[5].bias[:] += 0.5
        model.weights[2].kernel[:] *= 1.5
        backend.load_weights(model)
    assert backend.detect(noise(16, 8, 0), thresholds) == []


def test_weights_that_are_not_numbers_give_no_boxes():
    model = small_detector()
    model.weights[0].bias[0] = np.nan
    (found,) = FusedBackend(model, best_device(), 1).detect(noise(8, 8), Thresholds(0, 0.45, 300))
    assert (len(found.boxes.xyxy), found.best_score) == (0, 0)


def test_a_crowd_beyond_the_devices_room_loses_nothing(monkeypatch):
    monkeypatch.setattr(selection, "ROOM", 4)
    model = pointwise_square_finder()
    backend = FusedBackend(model, best_device(), 1)
    detector = running_on(backend, Detector(square_finder(), device="cpu"))
    images = [squares(*((x, 0, RED) for x in range(count)), size=(128, 16)) for count in (3, 4, 5)]
    for max_det, expected in [(3, [3, 3, 3]), (4, [3, 4, 4]), (300, [3, 4, 5])]:
        results = backend.detect(np.stack(images), Thresholds(0.25, 0.45, max_det))
        assert [len(found.boxes.xyxy) for found in results] == expected
        assert [found.is_capped for found in results] == [count > max_det for count in (3, 4, 5)]
    found = detector(squares((6, 1, BLUE), (2, 3, WHITE)))
    assert sorted(found.xyxy.tolist()) == [box_of(2, 3), box_of(2, 3), box_of(6, 1)]


def pointwise_square_finder():
    """The same finder with a pool for its 16×16 convolution, which would take the interpreter long."""
    model = square_finder()
    graph = replace(model.graph, layers=(MaxPool(16, 16, 0), Conv(2, batch_norm=False), *model.graph.layers[1:]))
    weights = {index + 1: layer for index, layer in model.weights.items()}
    weights[1] = weights[1]._replace(kernel=weights[1].kernel.sum((2, 3), keepdims=True))
    return replace(model, graph=graph, weights=weights)

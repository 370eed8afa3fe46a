"""The compiled score filter, decoding and NMS, against the plain NumPy ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolov3.backends.native.selection import Selector
from yolov3.ops.candidates import HeadLayout, Thresholds, decode_heads, select_boxes

LAYOUTS = [HeadLayout(((60, 40), (30, 90)), 32, 1.0, 5), HeadLayout(((20, 25), (12, 9), (30, 30)), 16, 1.2, 5)]
SELECTOR = Selector(LAYOUTS)


def random_heads(seed, rows, columns, layouts=LAYOUTS):
    rng = np.random.default_rng(seed)
    shapes = [(n * rows, n * columns, len(x.anchors) * x.channels_per_anchor) for n, x in enumerate(layouts, 1)]
    return [rng.normal(0, 1.5, shape).astype(np.float32) for shape in shapes]


def assert_same(heads, thresholds, layouts=LAYOUTS):
    ours = Selector(layouts)(heads, thresholds)
    plain = select_boxes(*decode_heads(heads, layouts), thresholds)
    assert ours.boxes.class_id.tolist() == plain.boxes.class_id.tolist()
    np.testing.assert_allclose(ours.boxes.xyxy, plain.boxes.xyxy, rtol=1e-5, atol=1e-3)
    np.testing.assert_allclose(ours.boxes.confidence, plain.boxes.confidence, rtol=1e-5)
    assert ours.best_score == pytest.approx(plain.best_score, rel=1e-5)
    assert ours.is_capped == plain.is_capped


@given(
    st.integers(0, 999),
    st.tuples(st.integers(1, 4), st.integers(1, 5)),
    st.builds(
        Thresholds,
        conf=st.sampled_from([0, 0.05, 0.5, 0.9, 1]),
        class_conf=st.sampled_from([None, (0.9, 0.05, 0.5, 1, 0.3)]),
        iou=st.sampled_from([0, 0.45, 1]),
        max_det=st.sampled_from([1, 7, 10**12]),
        classes=st.sampled_from([None, (0,), (1, 4)]),
        agnostic=st.booleans(),
        diou_beta=st.sampled_from([0, 0.6, 1]),
    ),
)
def test_random_heads(seed, grid, thresholds):
    assert_same(random_heads(seed, *grid), thresholds)


@pytest.mark.parametrize("kinds", [("new_coords",) * 2, ("gaussian", "region")])
def test_other_kinds_of_head(kinds):
    layouts = [layout._replace(kind=kind) for layout, kind in zip(LAYOUTS, kinds)]
    for seed in range(5):
        assert_same(random_heads(seed, 3, 4, layouts), Thresholds(0.05, 0.45, 300), layouts)


@pytest.mark.parametrize("value", [0, 200])
def test_equal_scores_keep_their_order_and_sizes_stay_finite(value):
    assert_same([np.full_like(head, value) for head in random_heads(0, 2, 3)], Thresholds(0.1, 0.45, 300))


def test_outputs_that_are_not_numbers_give_no_boxes():
    found = SELECTOR([np.full_like(head, np.nan) for head in random_heads(0, 2, 3)], Thresholds(0, 0.45, 300))
    assert (len(found.boxes.xyxy), found.best_score) == (0, 0)

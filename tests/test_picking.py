import tracemalloc

import numpy as np
from support import BLUE, RED, save, squares

from yolov3 import label
from yolov3.labelling.picking import Uncertainty, choose

DIM_RED = (196, 0, 0)  # of which the square finder is unsure
NOTHING_LABELLED = np.empty((0, 8))


def unsure(amount, class_id=0):
    return Uncertainty(np.array([class_id]), np.array([amount], float))


def test_uncertain_photos_come_first_and_their_copies_last(detector, tmp_path):
    for column in range(4):
        save(squares((column, 0, RED), (column, 3, BLUE)), tmp_path / f"photos/sure{column}.png")
    for copy in range(3):
        save(squares((1, 1, DIM_RED), (2, 1, DIM_RED)), tmp_path / f"photos/unsure-left{copy}.png", compress_level=copy)
    save(squares((6, 2, DIM_RED)), tmp_path / "photos/unsure-right.png")

    def pick(count):
        return [image.stem for image in label(tmp_path / "photos", detector, out=tmp_path / "out", pick=count).images]

    assert pick(2) == ["unsure-left0", "unsure-right"]
    assert sorted(pick(4)) == [f"sure{column}" for column in range(4)]
    assert len(pick(100)) == 2
    assert pick(1) == []


def test_a_rare_class_gets_its_turn():
    assert 7 in choose([*[unsure(1)] * 7, unsure(0.6, class_id=1)], np.eye(8), NOTHING_LABELLED, 3)


def test_looks_decide_where_the_model_sees_nothing():
    scenes = np.repeat(np.eye(8)[:4], 10, 0) + np.random.default_rng(0).normal(0, 0.01, (40, 8))
    blind = Uncertainty(np.empty(0, int), np.empty(0))
    assert sorted(index // 10 for index in choose([blind] * 40, scenes, scenes[:1], 3)) == [1, 2, 3]


def test_memory_grows_with_the_photos_and_not_with_their_pairs():
    rng = np.random.default_rng(0)
    looks = rng.random((6000, 192), np.float32)
    uncertainties = [unsure(1, class_id % 600) for class_id in range(len(looks))]
    tracemalloc.start()
    chosen = choose(uncertainties, looks, looks[:600], 20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(chosen)) == 20
    assert min(chosen) >= 600
    assert peak < 5 * looks.nbytes

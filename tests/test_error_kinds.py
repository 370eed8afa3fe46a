"""The five kinds of error, AP by size, and the advised thresholds."""

import copy
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import square_dataset, square_finder, write

from yolov3 import evaluate
from yolov3.evaluation.error_kinds import ERROR_KINDS, KINDS

NAMES = ("cat", "dog", "cow")


def coco_files(labels, detections, images=1):
    """Labels are (image, class, xywh) and perhaps more keys; detections are (image, class, xywh, score)."""
    annotations = [
        {"id": n, "image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
        | dict(*more)
        for n, (image, label, box, *more) in enumerate(labels, 1)
    ]
    truth = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 2000, "height": 2000} for n in range(images)],
        "annotations": annotations,
        "categories": [{"id": n, "name": name} for n, name in enumerate(NAMES)],
    }
    return truth, [dict(zip(("image_id", "category_id", "bbox", "score"), row)) for row in detections]


def scored(folder, truth, results, **options):
    return evaluate(write(folder / "truth.json", truth), results=write(folder / "results.json", results), **options)


def at(x, width=10):
    return [x, 0, width, 10]


def test_one_error_of_each_kind(tmp_path):
    labels = [(0, 0, at(0)), (0, 0, at(100)), (0, 0, at(200)), (0, 0, at(300)), (0, 1, at(400))]
    detections = [(0, at(1)), (0, at(2)), (1, at(100)), (0, at(206)), (1, at(500)), (1, at(400))]
    scores = scored(tmp_path, *coco_files(labels, [(0, *row, 0.9) for row in detections]))
    assert scores.errors == dict.fromkeys(ERROR_KINDS, 1) and scores.found == 2
    assert [scores.per_class["cat"][kind] for kind in KINDS] == [1, 1, 1, 1, 1, 0]
    assert [scores.per_class["dog"][kind] for kind in KINDS] == [1, 0, 0, 0, 0, 1]


def test_ignore_regions_and_unlabelled_classes_give_no_errors(tmp_path):
    labels = [(0, 0, at(0)), (0, 0, at(100), {"difficult": 1}), (0, 0, at(200, 90), {"iscrowd": 1})]
    detections = [(0, 0, at(0), 0.9), (0, 0, at(220), 0.9), (0, 2, at(500), 0.9)]
    assert not any(scored(tmp_path, *coco_files(labels, detections)).errors.values())


def test_only_the_chosen_classes_count(tmp_path):
    files = coco_files([(0, 0, at(0)), (0, 0, at(50))], [(0, 0, at(0), 0.9), (0, 1, at(50), 0.9)])
    assert scored(tmp_path, *files).errors["wrong_class"] == 1
    assert +Counter(scored(tmp_path, *files, classes="cat").errors) == {"missed": 1}


def overlap(a, b):
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    shared = max(width, 0) * max(height, 0)
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


def plain_counts(labels, detections, threshold):
    """The manual's rules, one detection at a time."""
    counts = Counter()
    found = set()
    aimed_at = set()
    for image, label, box, score in sorted(detections, key=lambda row: -row[3]):
        if score <= threshold:
            break
        overlaps = [(overlap(box, other), n, own) for n, (where, own, other) in enumerate(labels) if where == image]
        own_iou, own_object, _ = max((x for x in overlaps if x[2] == label), default=(0, None, None))
        other_iou, other_object, other_label = max((x for x in overlaps if x[2] != label), default=(0, None, None))
        if own_iou >= 0.5:
            counts[label, "duplicate" if own_object in found else "found"] += 1
            found.add(own_object)
        elif other_iou >= 0.5:
            counts[other_label, "wrong_class"] += 1
            aimed_at.add(other_object)
        elif own_iou >= 0.1:
            counts[label, "loose_box"] += 1
            aimed_at.add(own_object)
        else:
            counts[label, "false_alarm"] += 1
    counts.update((label, "missed") for n, (_, label, _) in enumerate(labels) if n not in found | aimed_at)
    return counts


def random_scene(seed):
    rng = np.random.default_rng(seed)
    labels = [
        (int(rng.integers(3)), n % 3, [*rng.uniform(50, 300, 2), *rng.uniform(10, 150) * rng.uniform(0.8, 1.2, 2)])
        for n in range(30)
    ]
    detections = []
    for image, label, box in (labels[n] for n in rng.integers(30, size=60)):
        shifted = np.add(box, [*rng.normal(0, rng.choice([0.05, 0.4]) * box[2], 2), 0, 0]).tolist()
        detections.append((image, label if rng.random() < 0.8 else int(rng.integers(3)), shifted, rng.random()))
    return labels, detections


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_the_counts_equal_a_plain_loop(tmp_path, seed):
    labels, detections = random_scene(seed)
    scores = scored(tmp_path, *coco_files(labels, detections, images=4))
    ours = Counter({(n, kind): scores.per_class[name][kind] for n, name in enumerate(NAMES) for kind in KINDS})
    assert +ours == plain_counts(labels, detections, scores.best_threshold)


@pytest.mark.parametrize("seed", range(3))
def test_each_class_s_ap_by_size_equals_pycocotools(tmp_path, seed):
    truth, results = coco_files(*random_scene(seed), images=4)
    scores = scored(tmp_path, truth, results)
    labels = COCO()
    labels.dataset = truth | {"info": {}}
    labels.createIndex()
    for number, name in enumerate(NAMES):
        oracle = COCOeval(labels, labels.loadRes(copy.deepcopy(results)), "bbox")
        oracle.params.catIds = [number]
        oracle.evaluate()
        oracle.accumulate()
        oracle.summarize()
        ours = [scores.per_class[name][f"ap_{size}"] for size in ("small", "medium", "large")]
        assert [-1 if ap is None else ap for ap in ours] == pytest.approx(oracle.stats[3:6], abs=1e-6)


def test_a_rare_or_unfound_class_is_advised_the_threshold_for_all(tmp_path):
    labels = [(0, label, at(20 * n)) for n, label in enumerate([0] * 12 + [1] * 2 + [2] * 12)]
    detections = [(*label, 0.8 if label[1] == 0 else 0.4) for label in labels[:14]]
    scores = scored(tmp_path, *coco_files(labels, [*detections, (0, 2, at(900), 0.1)]))
    assert scores.advised_conf == {"cat": 0.79, "dog": scores.best_threshold, "cow": scores.best_threshold}


def test_a_faultless_model_is_not_advised_the_lowest_threshold(tmp_path):
    assert 0.4 < evaluate(square_dataset(tmp_path, 2), square_finder()).best_threshold < 0.6


@pytest.mark.parametrize(("right", "wrong"), [(0.143, 0.1415), (0.8, 0.2)])
def test_a_single_class_has_one_best_threshold(tmp_path, right, wrong):
    scores = scored(tmp_path, *coco_files([(0, 0, at(0))], [(0, 0, at(0), right), (0, 0, at(900), wrong)]))
    own, overall = scores.table()[1]
    assert own[1:] == overall[1:] and scores.best_f1 == 1 and wrong <= scores.best_threshold < right

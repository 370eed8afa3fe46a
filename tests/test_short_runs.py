"""A timed run on a dataset that is too large to read whole."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from support import square_dataset
from training_support import CFG, small_task

from yolov3.data.dataset import Labels, Sample
from yolov3.errors import ImageError
from yolov3.training import short_runs


@pytest.fixture
def large(tmp_path, monkeypatch):
    """Eight images count as many, and the fourth for training has a sound header but no pixels."""
    for name, count in {"ALWAYS_CHECKED": 4, "ALWAYS_VALIDATED": 4, "LEAST_VALIDATED": 3}.items():
        monkeypatch.setattr(short_runs, name, count)
    dataset = square_dataset(tmp_path / "d", 8)
    cut_short(dataset / "images/train/train3.png")
    return dataset


def cut_short(path):
    path.write_bytes(path.read_bytes()[:60])


def test_a_short_run_names_a_damaged_image_once_and_says_that_it_scored_a_sample(cli, large, tmp_path):
    outcome = cli("train", large, "--model", CFG, "--imgsz", 64, "--minutes", 0.001, "--out", "run")
    assert outcome.status == 1 and outcome.err.count("train3.png") == 1
    assert "Training on 8 images" in outcome.err
    assert "3 images: AP" in outcome.out and "a sample of the split's 8 images" in outcome.out
    assert "sample_of" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize("is_resident", [False, True])
def test_the_next_image_stands_in_for_a_damaged_one_with_its_own_boxes(large, tmp_path, is_resident):
    mended = shutil.copytree(large, tmp_path / "mended")
    for name in ("images/train/train{}.png", "labels/train/train{}.txt"):
        shutil.copy(mended / name.format(4), mended / name.format(3))
    runs = [small_task(data, minutes=0.001, batch=8, refit_anchors=False) for data in (large, mended)]
    if is_resident:
        runs[0].task.store.move_to(torch.device("cpu"), room=1 << 30)
    found, expected = ([run.task.store.render(run.batch(0)), *run.batch(0).targets] for run in runs)
    assert all(map(torch.equal, found[:4], expected[:4]))


def test_a_run_ends_when_most_images_turn_out_damaged(large):
    for path in (large / "images/train").iterdir():
        cut_short(path)
    with pytest.raises(ImageError):
        small_task(large, minutes=0.001).batch(0)


def test_the_sample_keeps_the_share_of_each_class_and_grows_with_the_run():
    def image_of(*class_ids):
        count = len(class_ids)
        return Sample(
            None, None, Labels(np.ones((count, 4)), np.array(class_ids, int), np.zeros(count), np.ones(count))
        )

    held_out = [image_of(*[(), (), (0,), (1, 0)][number % 4]) for number in range(2000)] + [image_of(2)]
    counts = Counter(x.labels.classes for x in short_runs.validation_sample(held_out, {"minutes": 2}))
    assert sorted(counts.values()) == pytest.approx([1, 150, 150, 300], abs=1) and counts.total() == 600
    for settings in ({"minutes": 10}, {"epochs": 1}):
        assert short_runs.validation_sample(held_out, settings) == held_out

import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import BLUE, RED, ROOT, noise, save, square_dataset, squares, write
from training_support import CFG, same_weights, small_task

from yolov3 import Callback, Detector, Yolov3Error, evaluate, load_model, open_dataset, pretrain, save_model, train
from yolov3.data.writing import write_dataset
from yolov3.training.calibration import uncalibrated
from yolov3.training.detection_task import DetectionTask
from yolov3.training.job import Job
from yolov3.training.preparation import run_job
from yolov3.training.run_folder import RunFolder
from yolov3.training.sampler import BatchSampler
from yolov3.training.settings import make_settings
from yolov3.training.starting import starting_detector


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return square_dataset(tmp_path_factory.mktemp("squares"), 8)


@pytest.fixture(scope="module")
def trained(dataset, tmp_path_factory):
    return train(dataset, CFG, epochs=60, batch=4, out=tmp_path_factory.mktemp("run"))


def test_a_run_learns_and_explains_itself(dataset, trained, tmp_path):
    folder = os.path.dirname(trained.model)  # noqa: PTH120
    assert trained.ap50 > 0.9 and evaluate(dataset, trained.model).ap == trained.ap
    expected = {"best.safetensors", "last.safetensors", "checkpoint.pt", "settings.yaml", "results.csv", "tensorboard"}
    assert expected | {"training.png", "batch.jpg", "report.html"} <= set(os.listdir(folder))  # noqa: PTH208
    table = np.genfromtxt(f"{folder}/results.csv", delimiter=",", names=True)
    assert table["valap"].max() == pytest.approx(trained.ap, abs=0.02) and table["epoch"][-1] == 60
    save_model(load_model(trained.model), tmp_path / "darknet.weights")
    assert evaluate(dataset, tmp_path / "darknet.weights", resize="rect").ap == trained.ap
    again = train(config=f"{folder}/settings.yaml", out=tmp_path / "again")
    assert same_weights(again.model, trained.model)


@pytest.mark.parametrize("recipe", ["modern", "paper"])
def test_both_recipes_overfit_a_few_real_images(data, tmp_path, recipe):
    voc = open_dataset(data / "three-formats/gts/pascalvoc_format")
    few = [sample for sample in voc.split("all") if len(sample.labels.xyxy) <= 2 and not sample.labels.ignored.any()][
        :4
    ]
    write_dataset(replace(voc, splits={"train": few, "val": few}), tmp_path / "few", "voc")
    plain = {"zoom": (0.95, 1.05), "jitter": 0, "flip": 0, "mosaic": 0, "mixup": 0, "hue": 0, "multi_scale": False}
    assert train(tmp_path / "few", CFG, recipe=recipe, epochs=300, batch=4, out=tmp_path / "run", **plain).ap50 > 0.8


@pytest.mark.parametrize(
    ("stop", "status", "more"),
    [
        (signal.SIGKILL, -9, []),
        (signal.SIGTERM, 143, ["--recipe", "paper", "--set", "accumulate=3"]),
        (signal.SIGINT, 130, ["--freeze", "0.5"]),
    ],
)
def test_a_stopped_and_resumed_run_equals_an_unbroken_one(cli, dataset, tmp_path, stop, status, more):
    arguments = ["train", str(dataset), "--model", str(CFG), "--epochs", "40", "--batch", "3", *more]
    assert cli(*arguments, "--out", "whole").status == 0
    with subprocess.Popen(
        [sys.executable, "-m", "yolov3", *arguments, "--out", "broken"], stderr=subprocess.PIPE, text=True
    ) as run:
        assert any("30%" in line for line in run.stderr)
        run.send_signal(stop)
        assert "Traceback" not in run.stderr.read() and run.wait() == status
    assert cli("train", "--resume", "broken").status == 0
    for name in ("last.safetensors", "best.safetensors"):
        assert same_weights(tmp_path / "whole" / name, tmp_path / "broken" / name)


def test_a_full_disk_leaves_the_checkpoint_before(cli, dataset, tmp_path, monkeypatch):
    saves, real_save = [], torch.save

    def save_until_full(content, file):
        saves.append(real_save(content, file))
        if len(saves) == 3:
            file.truncate(100)
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", save_until_full)
    shutil.copytree(dataset, tmp_path / "d")
    done = cli("train", "d", "--model", CFG, "--epochs", 4, "--out", "run")
    assert done.status == 2 and "No space" in done.err and not list((tmp_path / "run").glob(".*"))
    assert "keeps its settings" in cli("train", "--resume", "run", "--epochs", 9).err
    assert "not empty" in cli("train", "d", "--out", "run").err
    (tmp_path / "d").rename(tmp_path / "moved")
    assert json.loads(cli("train", "moved", "--resume", "run", "--epochs", 4, "--json").out)["images"] == 8
    write(tmp_path / "moved/labels/train/train0.txt", "")
    assert "has changed" in cli("train", "moved", "--resume", "run").err


@pytest.mark.parametrize("out", ["run", None])
def test_a_run_keeps_other_runs_out_of_its_folder(dataset, tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    refusals = []

    class Intruder(Callback):
        def on_start(self, trainer):
            with pytest.raises(Yolov3Error, match="another run is writing") as refusal:
                train(resume=trainer.folder.path)
            refusals.append(refusal)

    train(dataset, model=CFG, epochs=1, out=out, callbacks=[Intruder()])
    assert len(refusals) == 1


def test_of_two_runs_that_start_together_one_gets_the_folder(dataset, tmp_path):
    with RunFolder(tmp_path / "run").locked(), pytest.raises(Yolov3Error, match="another run is writing"):
        train(dataset, model=CFG, epochs=1, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_checkpoint_of_format_version_1_still_resumes(tmp_path):
    shutil.copytree(ROOT / "tests/stored/run1", tmp_path / "run")
    assert train(square_dataset(tmp_path / "d", 8), resume=tmp_path / "run").ap50 > 0.5


@pytest.mark.parametrize("poisoned", [{3}, range(3, 999)])
def test_a_loss_that_is_not_finite_never_reaches_a_saved_model(dataset, tmp_path, monkeypatch, poisoned):
    real_loss, calls = DetectionTask.loss, []

    def loss(*arguments):
        calls.append(1)
        return real_loss(*arguments) * (np.nan if len(calls) in poisoned else 1)

    monkeypatch.setattr(DetectionTask, "loss", loss)
    if len(poisoned) > 1:
        with pytest.raises(Yolov3Error, match="diverged"):
            train(dataset, CFG, epochs=30, batch=8, out=tmp_path)
    else:
        train(dataset, CFG, epochs=30, batch=8, out=tmp_path)
    for path in tmp_path.glob("*.safetensors"):
        assert np.isfinite(Detector(path).forward(noise(64, 64))[0]).all()


def test_a_frozen_backbone_keeps_its_weights_and_statistics(dataset, trained, tmp_path):
    train(dataset, trained.model, epochs=2, freeze=1, out=tmp_path)
    assert same_weights(trained.model, tmp_path / "last.safetensors", [0, 1, 2, 3])
    assert not same_weights(trained.model, tmp_path / "last.safetensors", [5])


def test_upright_images_are_seen_whole_in_batches_of_their_own(tmp_path):
    root = square_dataset(tmp_path, 13)
    for number in range(5):
        save(squares(size=(64, 128)), root / f"images/train/train{number}.png")
    samples = open_dataset(root).split("train")
    task = small_task(root).task
    plans = list(itertools.islice(BatchSampler(task.is_upright, 4, seed=0).plans(0, lambda _: 0), 4))
    assert {index for plan in plans for index in plan.indices} == set(range(13))
    shapes = [task.batch(plan).size for plan in plans]
    assert {(64, 128), (128, 64)} <= set(shapes) and shapes.count((128, 128)) <= 1
    for plan, shape in zip(plans, shapes):
        assert all(np.less_equal(samples[index].size, shape).all() for index in plan.indices)


def test_head_rows_are_kept_where_names_match(trained, tmp_path):
    other = open_dataset(square_dataset(tmp_path, 2, names=("green", "Red", "pink")))
    model, _, _ = starting_detector(other, make_settings({"model": trained.model}))
    head = min(model.graph.heads) - 1
    old, new = (
        uncalibrated(load_model(trained.model)).weights[head].kernel.reshape(3, 7, -1),
        model.weights[head].kernel.reshape(3, 8, -1),
    )
    assert np.array_equal(new[:, [0, 1, 2, 3, 4, 6]], old[:, :6]) and not np.array_equal(new[:, 5], old[:, 5])
    assert model.graph.anchors == load_model(trained.model).graph.anchors


def test_starting_from_real_darknet_files(data, dataset):
    for name, layers, pretrained in [("yolov3.conv.37", 107, 37), ("yolo-fastest-1.1.weights", 131, 131)]:
        path = data / "models" / name
        model, count, _ = starting_detector(open_dataset(dataset), make_settings({"model": path}))
        assert (len(model.graph.layers), count, model.names) == (layers, pretrained, ("red", "blue"))
        assert np.array_equal(model.weights[2].variance, load_model(path).weights[2].variance)


def test_pretraining_gives_a_backbone_that_train_accepts(cli, dataset, tmp_path):
    for name, colour in {"red": RED, "blue": BLUE, "green": (0, 255, 0)}.items():
        for number in range(10):
            pixels = squares((1, number % 2, colour), (number % 3, 1, colour), size=(48, 40))
            save(pixels, tmp_path / "classes" / ("train" if number < 8 else "val") / f"{name}/{number}.png")
    result = json.loads(
        cli("pretrain", "classes", "--model", CFG, "--imgsz", 32, "--epochs", 30, "--batch", 8, "--json").out
    )
    assert (result["top1"], result["top5"], result["images"]) == (1, 1, 6)
    train(dataset, result["model"], cfg=CFG, epochs=1, freeze=1, out=tmp_path / "run")
    assert same_weights(result["model"], tmp_path / "run/last.safetensors", [0, 1, 2, 3])
    tiny = pretrain(tmp_path / "classes", "yolov3-tiny", imgsz=64, epochs=1, out=tmp_path / "tiny")
    model, pretrained, _ = starting_detector(open_dataset(dataset), make_settings({"model": tiny["model"]}))
    assert (len(model.graph.layers), pretrained) == (24, 13)


def test_minutes_set_the_schedule(dataset, tmp_path):
    clock = itertools.count(step=0.25).__next__
    run_job(Job("train", {"data": dataset, "model": CFG, "minutes": 1}, tmp_path, clock=clock, started=0))
    last = np.genfromtxt(tmp_path / "results.csv", delimiter=",", names=True)[-1]
    assert 50 < last["seconds"] <= 60 and last["lr"] < 2e-4


def test_early_stopping_and_warnings_before_training(cli, dataset, tmp_path):
    shutil.copytree(dataset, tmp_path / "d")
    shutil.copy(tmp_path / "d/images/train/train0.png", tmp_path / "d/images/val/copy.png")
    write(tmp_path / "d/images/train/cut.jpg", save(noise(128, 64)[0], tmp_path / "a.jpg").read_bytes()[:2000])
    for number in range(20):  # so that whole batches have no objects
        save(noise(40, 90, seed=number)[0], tmp_path / f"d/images/train/background{number}.png")
    background = ["--unlabelled", "background"]
    done = cli("train", "d", "--model", CFG, "--epochs", 99, "--patience", 2, "--lr", 0, "--batch", 2, *background)
    assert done.status == 1 and "Stopping early" in done.err and "epoch 5.0" in done.err  # past the warm-up
    assert max(done.err.index("duplicate"), done.err.index("cut.jpg")) < done.err.index("Training on")


@pytest.mark.parametrize(
    "options",
    [{"precision": "bf16"}, {"optimizer": "adamw", "schedule": "step"}, {"optimizer": "sgd", "accumulate": 2}],
)
def test_other_settings_learn(dataset, tmp_path, options):
    train(dataset, CFG, epochs=12, batch=4, out=tmp_path, **options)
    table = np.genfromtxt(tmp_path / "results.csv", delimiter=",", names=True)
    assert table["lossclass"][-1] < 0.9 * table["lossclass"][0] and table["lossbox"][-1] < table["lossbox"][0]

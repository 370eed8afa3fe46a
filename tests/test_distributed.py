"""Two processes on the CPU, joined by gloo."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import ROOT, square_dataset
from training_support import CFG, same_weights

from yolov3 import evaluate, train
from yolov3.training.detection_task import DetectionTask

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]
SMALL_SECOND_DEVICE = """
import os, torch
from yolov3.training.detection_task import DetectionTask

def loss(task, outputs, batch, loss=DetectionTask.loss):
    if os.environ["RANK"] == "1" and batch.image_count > 1:
        raise torch.OutOfMemoryError
    return loss(task, outputs, batch)

DetectionTask.loss = loss
"""


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return square_dataset(tmp_path_factory.mktemp("squares"), 9)


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def children(process):
    return [
        int(pid)
        for task in Path(f"/proc/{process.pid}/task").iterdir()
        for pid in (task / "children").read_text().split()
    ]


def test_two_processes_have_the_gradients_and_the_scores_of_one(dataset, tmp_path):
    for command in ([sys.executable], TORCHRUN):
        subprocess.run([*command, ROOT / "tests/distributed_worker.py", dataset, tmp_path], check=True)
    *expected, figures = torch.load(tmp_path / "none-1-0.pt")
    assert len(expected[0][0]) < len(expected[0][1]) and 0 < figures["ap"] < 1
    for rank in range(2):
        *found, own_figures = torch.load(tmp_path / f"none-2-{rank}.pt")
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)
        assert own_figures == figures

    # On the engine, a sum in another order can round otherwise and so move a value across an activation's kink.
    expected_steps, *expected, figures = torch.load(tmp_path / "auto-1-0.pt")
    for rank in range(2):
        steps, *found, own_figures = torch.load(tmp_path / f"auto-2-{rank}.pt")
        assert own_figures == figures
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=2e-4)
        for gradients in zip(steps, expected_steps, strict=True):
            together, alone = (torch.cat([tensor.flatten() for tensor in tensors]) for tensors in gradients)
            assert (together - alone).norm() < 2e-2 * alone.norm()


def test_a_killed_worker_or_ctrl_c_loses_no_checkpoint(cli, dataset, tmp_path):
    arguments = ["train", dataset, "--model", CFG, "--epochs", "30", "--batch", "4", "--device", "cpu,cpu"]
    whole = cli(*arguments, "--out", "whole", "--json")
    scores = json.loads(whole.out)
    assert whole.status == 0 and scores["ap50"] > 0.5 and evaluate(dataset, scores["model"]).ap == scores["ap"]
    for place, mark, status, message in [
        ("--out", "30%", 2, "killed by signal 9"),
        ("--resume", "60%", 130, "Stopped"),
    ]:
        command = [sys.executable, "-m", "yolov3", *arguments, place, "broken"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
            assert any(mark in line for line in run.stderr)
            os.kill(*((children(run)[1], signal.SIGKILL) if status == 2 else (run.pid, signal.SIGINT)))
            errors = run.stderr.read()
        assert run.returncode == status and message in errors and "--resume" in errors and "Traceback" not in errors
    assert cli("train", "--resume", "broken", "--device", "cpu,cpu").status == 0
    assert same_weights(tmp_path / "whole/last.safetensors", tmp_path / "broken/last.safetensors")


def test_torchrun_carries_on_after_a_worker_dies(dataset, tmp_path):
    arguments = [
        "-m",
        "yolov3",
        "train",
        dataset,
        "--model",
        CFG,
        "--epochs",
        "30",
        "--out",
        tmp_path / "run",
        "--json",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*TORCHRUN, "--max-restarts=1", *arguments], **pipes) as run:
        assert any("30%" in line for line in run.stderr)
        os.kill(children(run)[0], signal.SIGKILL)
        printed, errors = run.communicate(timeout=200)
    assert run.returncode == 0 and errors.count("Resuming") == 1 and json.loads(printed.splitlines()[-1])["images"] == 9
    assert len((tmp_path / "run/results.csv").read_text().splitlines()) == 11


def test_one_device_that_runs_out_of_memory_does_not_end_the_run(cli, dataset, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SMALL_SECOND_DEVICE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    result = cli("train", dataset, "--model", CFG, "--device", "cpu,cpu", "--batch", 4, "--epochs", 2, "--json")
    assert result.status == 0 and result.err.count("each batch in 2 parts") == 1
    assert json.loads(result.out)["images"] == 9


def test_several_processes_report_bad_settings_once(cli, dataset):
    assert "different GPU numbers" in cli("train", dataset, "--device", "0,0").err
    result = cli("train", dataset, "--model", CFG, "--device", "cpu,cpu", "--batch", 3)
    assert result.status == 2 and result.err.count("shared evenly") == 1


@pytest.mark.filterwarnings("ignore:This DataLoader")
def test_worker_processes_make_the_same_batches(dataset, tmp_path):
    for workers in (0, 2):
        train(dataset, CFG, epochs=8, batch=4, workers=workers, device="cpu", out=tmp_path / str(workers))
    assert same_weights(tmp_path / "0/last.safetensors", tmp_path / "2/last.safetensors")


def test_an_error_in_a_worker_process_ends_them_all(dataset, tmp_path, monkeypatch):
    make = DetectionTask.batch

    def fail_later(task, plan):
        if plan.number == 2:
            raise ValueError("bad batch")
        return make(task, plan)

    monkeypatch.setattr(DetectionTask, "batch", fail_later)
    with pytest.raises(ValueError, match="worker"):
        train(dataset, CFG, workers=1, device="cpu", out=tmp_path)
    assert not multiprocessing.active_children()

"""Run under torchrun, or alone: DATA OUT. Saves the gradients of two steps, and the scores of a fixed model."""

import sys
from types import SimpleNamespace

import torch
from support import square_finder
from training_support import small_task

from yolov3.training.distributed import process_group


def work(data, out, group, acceleration):
    run = small_task(data, group, sync_norm=True, clip=0, acceleration=acceleration)
    step = run.step(is_frozen=True)
    gradients = []

    def note_gradients(rate):
        gradients.append([x.grad.clone() for x in step.network.parameters() if x.grad is not None])

    step.optimizers = [SimpleNamespace(step=note_gradients)]
    losses = [step([run.batch(0), run.batch(1)], torch.tensor(0.0))]
    step.freeze_backbone(False)
    losses.append(step([run.batch(2), run.batch(3)], torch.tensor(0.0)))
    statistics = [buffer for buffer in step.network.buffers() if buffer.is_floating_point()]
    scores = run.task.validate(square_finder(size=(128, 128), resize="stretch"))
    figures = {key: scores[key] for key in ("ap", "ap50", "voc07", "images")}
    torch.save([gradients, losses, statistics, figures], f"{out}/{acceleration}-{group.size}-{group.rank}.pt")


with process_group("cpu") as group:
    for acceleration in ("none", "auto"):
        work(*sys.argv[1:], group, acceleration)

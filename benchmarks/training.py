"""Training YOLOv3-416 at batch 8, beside a plain float32 eager loop: DATA. Each side has its own process."""

import contextlib
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
import torch

import yolov3
from yolov3.network import Network
from yolov3.training.learner import Learner

BATCH, STEPS = 8, 5


def plain(_: str) -> str:
    """The network and SGD alone, with no data to load and next to no loss."""
    network = Network(yolov3.load_model("yolov3", allow_untrained=True).graph)
    optimizer, images, ends = torch.optim.SGD(network.parameters(), 1e-4, 0.9), torch.rand(BATCH, 3, 416, 416), []
    for _step in range(STEPS):
        optimizer.zero_grad()
        sum(head.square().mean() for head in network(images)).backward()
        optimizer.step()
        ends.append(time.perf_counter())
    return f"{BATCH / np.median(np.diff(ends)):.2f} pictures a second"


def ours(data: str) -> str:
    """`yolov3.train` as it is, stopped after a few steps."""
    step, spans, shapes = Learner.step, [], set()

    def timed_step(learner: Learner, batches: list, progress: float) -> dict[str, float]:
        if len(spans) == STEPS:
            raise StopIteration
        start, terms = time.perf_counter(), step(learner, batches, progress)
        spans.append((start, time.perf_counter()))
        shapes.add(batches[0][0].shape)
        return terms

    Learner.step = timed_step
    with tempfile.TemporaryDirectory() as out, contextlib.suppress(StopIteration):
        yolov3.train(data, "yolov3", scratch=True, imgsz=416, batch=BATCH, out=out, device="cpu")
    starts, ends = np.transpose(spans)
    period, waiting = np.median(np.diff(ends)), np.median(starts[1:] - ends[:-1])
    return f"{BATCH / period:.2f} pictures a second on batches of {shapes.pop()}, {waiting / period:.1%} between steps"


if __name__ == "__main__":
    if len(sys.argv) == 3:
        result = {"plain": plain, "ours": ours}[sys.argv[2]](sys.argv[1])
        print(f"{sys.argv[2]}: {result}, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")
    else:
        for side in ("plain", "ours"):
            subprocess.run([sys.executable, __file__, sys.argv[1], side], check=True)

"""Record the training step as a CUDA graph, so that its thousands of kernels are launched with one call."""

import logging
from collections.abc import Callable, Hashable, Sequence
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

from yolov3.backends.torch.devices import Mismatch, capture
from yolov3.errors import summary
from yolov3.options.training import Settings
from yolov3.training.batch import Batch, Layout, Targets
from yolov3.training.devices import repays_tuning
from yolov3.training.step import Forward, TrainStep

log = logging.getLogger(__name__)

Replay = Callable[[], Tensor]
Recorder = Callable[[Replay], Replay]  # it may run the function that it records
State = dict[str, list[Tensor]]

MAX_RECORDINGS = 64
MIN_PADDED = 32
PADDING_FACTOR = 4
# A GPU adds in no fixed order, so two runs of one step differ a little, and Adam and Muon magnify that.
LOSS_TOLERANCE = 0.02
CHANGE_TOLERANCE = 0.5


class Inputs(NamedTuple):
    batches: list[Batch]
    rate: Tensor

    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves(self) if isinstance(leaf, Tensor)]


class Recording(NamedTuple):
    inputs: Inputs  # the tensors that a replay reads
    replay: Replay

    def __call__(self, inputs: Inputs) -> Tensor:
        for recorded, new in zip(self.inputs.tensors(), inputs.tensors()):
            recorded.copy_(new)
        return self.replay().clone()  # the next replay overwrites its result


class GraphedStep:
    """Takes the same steps as `step`, from a recording for each shape of input.

    A shape is recorded when it comes for the second time. That step is also taken plainly, and the recording is used
    only if both agree.
    """

    def __init__(self, step: TrainStep, new_recorder: Callable[[], Recorder], compiled: Forward | None = None) -> None:
        self._step = step
        self._new_recorder = new_recorder
        self._compiled = compiled
        self._has_failed = False
        self._is_frozen = step.is_frozen
        self.forget()

    def forget(self) -> None:
        """Drop the recordings, and the memory that they share."""
        self._recorder = self._new_recorder()
        self._first_inputs: dict[Hashable, Inputs] = {}
        self.recordings: dict[Hashable, Recording] = {}

    def __call__(self, batches: Sequence[Batch], rate: Tensor) -> Tensor:
        if self._has_failed:
            return self._step(batches, rate)
        if self._is_frozen != self._step.is_frozen:
            self._is_frozen = self._step.is_frozen
            self.forget()
        inputs = Inputs([padded(batch) for batch in batches], rate)
        shapes = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in tree_leaves(inputs))
        if shapes in self.recordings:
            return self.recordings[shapes](inputs)
        if shapes in self._first_inputs:
            return self._step_and_record(shapes, inputs)
        if len(self._first_inputs) < MAX_RECORDINGS:
            self._first_inputs[shapes] = inputs
        return self._step(*inputs)

    def _step_and_record(self, shapes: Hashable, inputs: Inputs) -> Tensor:
        before = self._copy_state()
        losses = self._step(*inputs)
        if not losses.isfinite().all():  # an undone step would prove nothing
            return losses
        after = self._copy_state()
        try:
            # It is recorded on other values than it is tried on, so a value that was baked in shows.
            recorded = self._first_inputs[shapes]
            recording = Recording(recorded, self._recorder(lambda: self._step(*recorded, self._compiled)))
            self._set_state(before)
            _check(recording(inputs), losses, before, after, self._step.changing_tensors())
            self.recordings[shapes] = recording
        except Exception as error:  # the driver and the compiler raise errors of many types
            self._fall_back(error)
        self._set_state(after)
        return losses

    def _fall_back(self, error: Exception) -> None:
        cause = summary(error)
        if self._compiled:
            log.warning("The compiled network cannot be used, so training goes on without it: %s", cause)
            self._compiled = None
        else:
            log.warning("The step cannot run as a CUDA graph, so training goes on more slowly: %s", cause)
            self._has_failed = True
        self.forget()

    def _copy_state(self) -> State:
        state = self._step.changing_tensors()
        return {kind: [tensor.detach().clone() for tensor in tensors] for kind, tensors in state.items()}

    @torch.no_grad()
    def _set_state(self, state: State) -> None:
        for kind, tensors in self._step.changing_tensors().items():
            for tensor, value in zip(tensors, state[kind]):
                tensor.copy_(value)


@torch.no_grad()
def _check(losses: Tensor, plain_losses: Tensor, before: State, plain: State, replayed: State) -> None:
    if not torch.allclose(losses, plain_losses, rtol=LOSS_TOLERANCE, atol=1e-4):
        raise Mismatch(f"its losses are {losses.tolist()}, and the plain step's are {plain_losses.tolist()}")
    for kind in before:
        if not _distance(replayed[kind], plain[kind]) <= CHANGE_TOLERANCE * _distance(before[kind], plain[kind]):
            raise Mismatch(f"it leaves other {kind} than the plain step does")


def _distance(a: list[Tensor], b: list[Tensor]) -> float:
    return float(torch.nn.utils.get_total_norm([(x - y).float().norm() for x, y in zip(a, b)]))


def padded(batch: Batch) -> Batch:
    """The same batch with zeros added, so that only a few shapes occur."""
    canvases = len(batch.layout.centre)
    if canvases > batch.image_count:
        canvases = 2 * batch.image_count
    targets = batch.targets
    if isinstance(targets, Targets):
        targets = tree_map_only(Tensor, lambda field: _pad(field, 1, _padded_length(field.shape[1])), targets)
    return batch._replace(
        pixels=_pad(batch.pixels, 0, _padded_length(len(batch.pixels))),
        layout=Layout(*(_pad(field, 0, canvases) for field in batch.layout)),
        targets=targets,
    )


def _padded_length(length: int) -> int:
    padded_length = MIN_PADDED
    while padded_length < length:
        padded_length *= PADDING_FACTOR
    return padded_length


def _pad(tensor: Tensor, axis: int, length: int) -> Tensor:
    later_axes = (0, 0) * (tensor.ndim - 1 - axis)
    return functional.pad(tensor, (*later_axes, 0, length - tensor.shape[axis]))


def accelerated(step: TrainStep, settings: Settings, images: int, processes: int) -> GraphedStep | None:
    """The recorded form of `step`, where there is one. Several processes cannot share a recording."""
    wish = settings["acceleration"]
    if step.device.type != "cuda" or processes > 1 or wish == "none":
        return None
    would_gain = repays_tuning(settings, images) and find_spec("triton") is not None
    should_compile = wish == "compile" or (wish == "auto" and would_gain)
    compiled = torch.compile(step.network, dynamic=False) if should_compile else None
    return GraphedStep(step, cuda_recorder, compiled)


def cuda_recorder() -> Recorder:
    """Its recordings share their memory. That is safe, since they run one at a time and keep nothing there."""
    pool = torch.cuda.graph_pool_handle()
    stream = torch.cuda.Stream()

    def record(function: Replay) -> Replay:
        graph = torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(stream):  # the default stream cannot be recorded
                function()  # whatever is set up on first use must not be in the recording
                stream.synchronize()
                torch.cuda.empty_cache()  # the recording needs as much memory again, and cannot use the cached blocks
                result = capture(graph, pool, function)
        finally:
            torch.cuda.current_stream().wait_stream(stream)

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay

    return record

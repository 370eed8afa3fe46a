"""One step of training: render, forward, loss, backward, clip, update and average.

The step reads nothing back from the device, and no shape in it depends on the data. So the host never waits for it,
and a CUDA graph can record it whole.
"""

import gc
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from yolov3.backends.native import Engine
from yolov3.model.graph import Graph
from yolov3.model.model import ConvWeights, Model
from yolov3.model.network import DTYPES, find_device
from yolov3.options.training import Settings
from yolov3.training.average import MovingAverage, float_tensors
from yolov3.training.backbones import fixed_layers
from yolov3.training.batch import Batch
from yolov3.training.devices import make_network, memory_format
from yolov3.training.distributed import all_reduce_mean, synchronise_norms
from yolov3.training.native_network import NativeNetwork
from yolov3.training.optimizers import make_optimizers
from yolov3.training.task import Task
from yolov3.utils.process_group import SINGLE_PROCESS, ProcessGroup

Forward = Callable[..., list[Tensor]]

# In float16, small gradients would vanish, so the loss is scaled up. The scale halves after a step that overflows.
FIRST_LOSS_SCALE = 2.0**16
LOSS_SCALE_GROWTH = 2 ** (1 / 2000)


class TrainStep:
    """A network with its optimisers and its moving average. Calling it takes one step."""

    def __init__(
        self, model: Model, task: Task, settings: Settings, backbone_layers: int, group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        self._task = task
        self._settings = settings
        self._group = group
        self._size = model.size
        self._dtype = DTYPES[settings["precision"]]
        self.device = find_device(str(settings["device"]))
        self._memory_format = memory_format(self.device, model.graph, settings, task.image_count)

        with torch.random.fork_rng(devices=[]):  # new layers draw weights, which the model's then replace
            self.network = make_network(model, self.device, settings, group.size)
        if settings["sync_norm"] and group.size > 1:
            synchronise_norms(self.network, on_gpu=self.device.type == "cuda")
        self.network.to(self.device, memory_format=self._memory_format)  # type: ignore[call-overload]
        self._forward: nn.Module = self.network
        self._backbone = {index: block for index, block in self.network.weighted.items() if index < backbone_layers}
        self._fixed_layers = fixed_layers(model.graph, settings["fixed_stride"], backbone_layers)
        self._statistics = [buffer for buffer in self.network.buffers() if buffer.is_floating_point()]
        self.is_frozen: bool | None = None

        self.optimizers = make_optimizers(self.network, settings, backbone_layers)
        self._average = MovingAverage(self.network) if settings["ema"] else None
        self._updates = torch.zeros((), dtype=torch.int64, device=self.device)
        self._loss_scale = torch.full((), FIRST_LOSS_SCALE if self._dtype == torch.float16 else 1.0, device=self.device)

    def __call__(self, batches: Sequence[Batch], rate: Tensor, forward: Forward | None = None) -> Tensor:
        """Learn from batches that are on the device. `forward` stands in for the network, as a compiled one does.

        Returns the loss terms. If those or the gradient are not finite, the terms are NaN and no weight changes.
        """
        statistics_before = self._flat_statistics()
        try:
            losses = self._accumulate_gradients(batches, forward or self._forward)
            gradients = [parameter.grad for parameter in self.network.parameters() if parameter.grad is not None]
            norm = torch.nn.utils.get_total_norm(gradients) / self._loss_scale
            # All processes see the same losses and gradients, so they all undo the same steps.
            losses = all_reduce_mean(losses, self._group)
            is_finite = (norm + losses.sum()).isfinite()
            self._clip(gradients, norm, is_finite)
            self._set_statistics(torch.where(is_finite, self._flat_statistics(), statistics_before))
            self._update(rate * is_finite, is_finite)
        except torch.OutOfMemoryError:
            self._set_statistics(statistics_before)
            raise
        finally:
            self.network.zero_grad()
        return torch.where(is_finite, losses, torch.nan)

    def compile_kernels(self) -> None:
        """Inside the first step, this would use up the warm-up of a short timed run."""
        if isinstance(self.network, NativeNetwork) and self._dtype == torch.float32:
            self.network.compile_kernels(self._fixed_layers)
        if self._fixed_layers and self.device.type == "cpu":
            _ = self._fixed_engine

    def freeze_backbone(self, is_frozen: bool) -> None:
        if is_frozen == self.is_frozen:
            return
        self.is_frozen = is_frozen
        self._forward = self.network
        for index, block in self._backbone.items():
            is_learning = not is_frozen and index >= self._fixed_layers
            block.requires_grad_(is_learning)
            block.train(is_learning)  # in eval mode its batch-norm statistics stay too
        if self._group.size > 1:  # it shares the gradients only of what learns when it is made
            gc.collect()  # the hooks of the one before go with it
            self._forward = DistributedDataParallel(self.network)

    def weights(self) -> dict[int, ConvWeights]:
        """Those of the moving average, if there is one."""
        return (self._average.network if self._average else self.network).weights()

    def changing_tensors(self) -> dict[str, list[Tensor]]:
        """Everything that a step changes, by kind."""
        states = [state for optimizer in self.optimizers for state in optimizer.state.values()]
        return {
            "weights": list(self.network.parameters()),
            "statistics": self._statistics,
            "moving average": float_tensors(self._average.network) if self._average else [],
            "optimiser state": [tensor for state in states for tensor in state.values()],
            "counters": [self._updates, *(x for x in self.network.buffers() if not x.is_floating_point())],
            "loss scale": [self._loss_scale],
        }

    def state_dict(self) -> dict[str, Any]:
        state = {name: part.state_dict() for name, part in self._parts().items()}
        return state | {"steps": int(self._updates), "loss_scale": float(self._loss_scale)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self._updates.fill_(state["steps"])
        if self._dtype == torch.float16 and state["loss_scale"] != 1:  # a run may change its precision
            self._loss_scale.fill_(state["loss_scale"])

    def _parts(self) -> dict[str, Any]:
        parts: dict[str, Any] = {f"optimizer{number}": optimizer for number, optimizer in enumerate(self.optimizers)}
        parts["network"] = self.network
        if self._average:
            parts["average"] = self._average.network
        return parts

    def _accumulate_gradients(self, batches: Sequence[Batch], forward: Forward) -> Tensor:
        images = sum(batch.image_count for batch in batches)
        losses = []
        for batch in batches:
            with self._sharing_gradients(batch is batches[-1]):
                outputs = self._outputs(self._task.store.render(batch), forward)
                terms = self._task.loss(outputs, batch) * (batch.image_count / images)
                (terms.sum() * self._loss_scale).backward()
            losses.append(terms.detach())
        return torch.stack(losses).sum(0)

    def _sharing_gradients(self, is_last_batch: bool) -> AbstractContextManager:
        if isinstance(self._forward, DistributedDataParallel) and not is_last_batch:
            return self._forward.no_sync()
        return nullcontext()

    def _outputs(self, pixels: Tensor, forward: Forward) -> list[Tensor]:
        with self._mixed_precision():
            if self._fixed_layers and self.device.type == "cpu":
                features = torch.from_numpy(self._fixed_engine.forward(pixels.numpy())[0])
                return forward(features.permute(0, 3, 1, 2), self._fixed_layers)
            return forward(pixels.permute(0, 3, 1, 2).contiguous(memory_format=self._memory_format) / 255)

    def _mixed_precision(self) -> AbstractContextManager:
        if self._dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self._dtype, cache_enabled=False)  # a CUDA graph allows no cache

    @cached_property
    def _fixed_engine(self) -> Engine:
        """Layers that never learn need no gradients, so our own engine runs them, at over twice PyTorch's speed."""
        graph = Graph(self.network.graph.layers[: self._fixed_layers])
        model = Model(graph, self.network.weights(), (), self._size)
        return Engine(model, "int16" if isinstance(self.network, NativeNetwork) else "fp32", torch.get_num_threads())

    def _clip(self, gradients: list[Tensor], norm: Tensor, is_finite: Tensor) -> None:
        """Undo the loss scale, and limit the norm. A gradient that is not finite becomes zero."""
        factor = 1 / self._loss_scale
        if self._settings["clip"]:
            factor = factor * (self._settings["clip"] / norm).clamp(max=1)
        for gradient in gradients:
            gradient.nan_to_num_()
        torch._foreach_mul_(gradients, torch.where(is_finite, factor, 0))

    def _update(self, rate: Tensor, is_finite: Tensor) -> None:
        for optimizer in self.optimizers:
            optimizer.step(rate)
        if self._average:
            self._average.update(self._updates, is_finite)
        self._updates += is_finite
        if self._dtype == torch.float16:
            self._loss_scale *= torch.where(is_finite, LOSS_SCALE_GROWTH, 0.5)

    def _flat_statistics(self) -> Tensor:
        return torch.cat(self._statistics) if self._statistics else torch.empty(0, device=self.device)

    def _set_statistics(self, flat: Tensor) -> None:
        if self._statistics:
            torch._foreach_copy_(self._statistics, flat.split([len(buffer) for buffer in self._statistics]))

"""The optimisers. Their learning rate is a tensor and their state exists from the start, so a step can be recorded."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from yolov3.model.network import ConvBlock, Network
from yolov3.options.training import Settings

ADAM_BETA2 = 0.99
ADAM_EPSILON = 1e-8
MUON_FILTERS = 64  # that are made orthogonal together
MUON_STEP_SIZE = 0.2  # the root mean square of a typical AdamW step, so that the two can share a learning rate
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Keller Jordan's polynomial, chosen to lift small singular values fastest


class ParameterGroup(NamedTuple):
    parameters: list[Tensor]
    weight_decay: float
    rate_share: float = 1


class Optimizer(ABC):
    def __init__(self, groups: Sequence[ParameterGroup], momentum: float) -> None:
        self._groups = groups
        self._momentum = momentum
        self.state = {parameter: self._new_state(parameter) for group in groups for parameter in group.parameters}

    @abstractmethod
    def _new_state(self, parameter: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def _update(self, parameters: list[Tensor], gradients: list[Any], rate: Tensor, weight_decay: float) -> None: ...

    @torch.no_grad()
    def step(self, rate: Tensor) -> None:
        for group in self._groups:
            if learning := [parameter for parameter in group.parameters if parameter.grad is not None]:
                gradients = [parameter.grad for parameter in learning]
                self._update(learning, gradients, rate * group.rate_share, group.weight_decay)

    def state_dict(self) -> dict[str, Any]:
        return {"state": dict(enumerate(self.state.values()))}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        states = list(self.state.values())
        for number, tensors in saved["state"].items():
            for name, tensor in tensors.items():
                states[number][name].copy_(tensor)

    def _states(self, name: str, parameters: list[Tensor]) -> list[Any]:
        return [self.state[parameter][name] for parameter in parameters]


class SGD(Optimizer):
    def _new_state(self, parameter: Tensor) -> dict[str, Tensor]:
        return {"momentum_buffer": torch.zeros_like(parameter)}

    def _update(self, parameters: list[Tensor], gradients: list[Any], rate: Any, weight_decay: float) -> None:
        sgd(
            parameters, gradients, self._states("momentum_buffer", parameters), fused=True,
            lr=rate, momentum=self._momentum, weight_decay=weight_decay, dampening=0, nesterov=False, maximize=False,
        )  # fmt: skip


class AdamW(Optimizer):
    def _new_state(self, parameter: Tensor) -> dict[str, Tensor]:
        return {
            "step": parameter.new_zeros(()),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }

    def _update(self, parameters: list[Tensor], gradients: list[Any], rate: Tensor, weight_decay: float) -> None:
        averages = self._states("exp_avg", parameters)
        squares = self._states("exp_avg_sq", parameters)
        adamw(
            parameters, gradients, averages, squares, [], self._states("step", parameters), fused=True,
            lr=rate, beta1=self._momentum, beta2=ADAM_BETA2, eps=ADAM_EPSILON, weight_decay=weight_decay,
            amsgrad=False, maximize=False,
        )  # fmt: skip


class Muon(Optimizer):
    """Nesterov momentum whose steps are made orthogonal, so that a layer learns in all its directions at once.

    PyTorch's own takes only whole matrices, and on a CPU that costs more than the rest of the step. This one
    orthogonalises a block of a few filters at a time.
    """

    def _new_state(self, parameter: Tensor) -> dict[str, Tensor]:
        return {"average": torch.zeros_like(parameter)}

    def _update(self, parameters: list[Tensor], gradients: list[Any], rate: Tensor, weight_decay: float) -> None:
        averages = self._states("average", parameters)
        torch._foreach_lerp_(averages, gradients, 1 - self._momentum)
        torch._foreach_lerp_(gradients, averages, self._momentum)  # the gradients become Nesterov's directions
        torch._foreach_mul_(parameters, 1 - rate * weight_decay)
        by_block_height = defaultdict(list)
        for kernel, direction in zip(parameters, gradients):
            by_block_height[_block_height(len(kernel))].append((kernel, direction))
        for height, layers in by_block_height.items():
            # With the channels last, as they lie in memory, a filter is a row and nothing is copied.
            directions = [direction.permute(0, 2, 3, 1) for _, direction in layers]
            blocks = [direction.reshape(len(direction) // height, height, -1) for direction in directions]
            for (kernel, _), direction, step in zip(layers, directions, orthogonalised(blocks)):
                size = MUON_STEP_SIZE * math.sqrt(max(step.shape[1:]))
                kernel.addcmul_(step.reshape(direction.shape).permute(0, 3, 1, 2), rate, value=-size)


def _block_height(filters: int) -> int:
    return max(height for height in range(1, MUON_FILTERS + 1) if filters % height == 0)


def orthogonalised(layers: Sequence[Tensor], steps: int = 5) -> Iterator[Tensor]:
    """Push every singular value of each block towards 1, by the Newton-Schulz iteration.

    Only the small Gram matrices are iterated, those of all `layers` in one batch. That needs float32: in 16 bits,
    rounding gives them negative eigenvalues, which the iteration blows up.
    """
    gram = torch.cat([blocks @ blocks.mT for blocks in layers])
    scale = gram.norm(dim=(1, 2), keepdim=True) + 1e-30  # at least the largest eigenvalue
    identity = torch.eye(gram.shape[1], device=gram.device)
    gram = gram / scale + 1e-4 * identity
    constant, linear, quadratic = NEWTON_SCHULZ

    def polynomial(matrix: Tensor) -> Tensor:
        return torch.baddbmm(matrix, matrix, matrix, beta=linear, alpha=quadratic).add_(identity, alpha=constant)

    factor = polynomial(gram)
    whitening = factor * scale.rsqrt()
    for _ in range(steps - 1):
        gram = factor @ gram @ factor
        factor = polynomial(gram)
        whitening = factor @ whitening
    return map(torch.matmul, whitening.split([len(blocks) for blocks in layers]), layers)


def make_optimizers(network: Network, settings: Settings, backbone_layers: int) -> list[Optimizer]:
    """Only kernels decay. Muon takes the hidden layers' full kernels, and leaves the rest to AdamW.

    A checkpoint numbers the parameters in the order of these groups.
    """
    blocks_by_share = defaultdict(list)
    for index, block in network.weighted.items():
        blocks_by_share[settings["backbone_lr"] if index < backbone_layers else 1.0].append(block)
    groups = []
    muon_groups = []
    for share, blocks in blocks_by_share.items():
        for_muon: list[Tensor] = []
        kernels: list[Tensor] = []
        vectors: list[Tensor] = []
        for block in blocks:
            if not isinstance(block, ConvBlock):  # the gains of a weighted sum
                vectors += block.parameters()
                continue
            if settings["optimizer"] == "muon" and _is_hidden(block):
                for_muon.append(block.conv.weight)
            else:
                kernels.append(block.conv.weight)
            vectors += [parameter for parameter in block.parameters() if parameter.ndim == 1]
        groups += [ParameterGroup(kernels, settings["weight_decay"], share), ParameterGroup(vectors, 0, share)]
        if for_muon:
            muon_groups.append(ParameterGroup(for_muon, settings["weight_decay"], share))
    kind = SGD if settings["optimizer"] == "sgd" else AdamW
    optimizers: list[Optimizer] = [kind(groups, settings["momentum"])]
    if muon_groups:
        optimizers.append(Muon(muon_groups, settings["momentum"]))
    return optimizers


def _is_hidden(block: ConvBlock) -> bool:
    return block.norm is not None and block.conv.groups == 1 and block.conv.in_channels > 3

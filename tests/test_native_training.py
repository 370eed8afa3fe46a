"""The engine's training passes, against PyTorch in float64."""

import copy

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from test_kernels import HOST, TARGETS, every_target
from torch import nn
from torch.nn import functional

from yolov3.backends.native.kernels.direct import Window
from yolov3.backends.native.training.batch_norm import Norm
from yolov3.backends.native.training.convolution import Layer
from yolov3.backends.native.training.passes import BatchSize, Executor, loaded_openmp
from yolov3.model.graph import Graph
from yolov3.model.layers import AvgPool, Conv, MaxPool, Route, Shortcut, Upsample
from yolov3.model.model import seeded_weights
from yolov3.model.network import ACTIVATIONS, Network
from yolov3.ops.size import Size
from yolov3.training.native_layers import ConvolutionPasses, Convolve, Normalise, NormPasses
from yolov3.training.native_network import NativeNetwork

TOLERANCE = 3e-3
# Channels, filters (None for a depthwise layer) and the window.
ON_EVERY_TARGET = {
    "pointwise": (75, 37, Window(1)),
    "winograd": (128, 70, Window(3, 1, 1)),
    "strided": (19, 24, Window(3, 2, 1)),
    "depthwise": (21, None, Window(3, 1, 1)),
}
ON_THE_HOST = {
    "stem": (3, 16, Window(3, 1, 1)),
    "wide": (64, 192, Window(3, 1, 1)),
    "unpadded": (16, 16, Window(3)),
    "large window": (5, 7, Window(5, 3, 2)),
    "gaps": (4, 3, Window(1, 2, 1)),
    "depthwise strided": (12, None, Window(3, 2, 1)),
    "depthwise large": (5, None, Window(5, 2, 2)),
}
LAYERS = [
    *(pytest.param(TARGETS[x], *y, id=f"{name}-{x}") for x in TARGETS for name, y in ON_EVERY_TARGET.items()),
    *(pytest.param(HOST, *layer, id=name) for name, layer in ON_THE_HOST.items()),
]


@pytest.fixture(autouse=True)
def same_threads_afterwards():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def results(function, inputs, parameters, scale=1.0):
    """The outputs, and the gradients of the inputs and the parameters."""
    inputs = inputs.clone().requires_grad_()
    outputs = function(inputs.clone())
    gradient = random(*outputs.shape, seed=1).to(outputs.dtype) * scale
    return [outputs.detach(), *torch.autograd.grad(outputs, [inputs, *parameters], gradient)]


def assert_close(found, exact, tolerance):
    for ours, theirs in zip(found, exact, strict=True):
        assert ours.shape == theirs.shape
        assert (ours.double() - theirs).norm() <= tolerance * theirs.double().norm()


def convolution(target, channels, filters, window, openmp=None):
    """Our function of a map, the exact one, and their kernels."""
    groups = 1 if filters else channels
    layer = Layer(target, channels, filters or channels, window, BatchSize(8, 26, 26))
    passes = ConvolutionPasses.of(layer, is_depthwise=not filters)
    executor = Executor(target, passes[1:], openmp)
    kernels = random(layer.filters, channels // groups, window.size, window.size, seed=2).requires_grad_()
    return (
        lambda x: Convolve.apply(x, kernels, passes, executor),
        lambda x: functional.conv2d(x, kernels.double(), None, window.stride, window.padding, 1, groups),
        kernels,
    )


@pytest.mark.parametrize(("target", "channels", "filters", "window"), LAYERS)
def test_a_convolution_and_its_gradients_at_any_size(target, channels, filters, window):
    ours, exact, kernels = convolution(target, channels, filters, window)
    sides = st.integers(max(window.size - 2 * window.padding, 1), 21)

    @settings(max_examples=12)
    @given(st.integers(1, 4), sides, sides, st.sampled_from([1, 0, 1e-12, 1e6]), st.integers(1, 3))
    @example(2, 40, 53, 1, 2)  # several blocks of cells
    def check(images, height, width, scale, threads):
        torch.set_num_threads(threads)
        inputs = functional.leaky_relu(random(images, channels, height, width), 0.1)
        found = results(ours, inputs, [kernels], scale)
        torch.set_num_threads(1)
        assert_close(found, results(exact, inputs.double(), [kernels], scale), TOLERANCE)

    check()


@pytest.mark.parametrize("layer", [ON_THE_HOST["stem"], ON_THE_HOST["unpadded"], ON_EVERY_TARGET["strided"]])
def test_large_maps_give_the_same_bits_each_time_on_either_pool_of_threads(layer):
    torch.set_num_threads(3)
    inputs = random(2, layer[0], 230, 150)
    runs = []
    for openmp in (None, None, loaded_openmp()):
        ours, exact, kernels = convolution(HOST, *layer, openmp)
        runs.append(results(ours, inputs, [kernels]))
    assert all(torch.equal(first, other) for run in runs for first, other in zip(runs[0], run))
    torch.set_num_threads(1)
    assert_close(runs[0], results(exact, inputs.double(), [kernels]), TOLERANCE)


@pytest.mark.parametrize("layer", [ON_EVERY_TARGET["pointwise"], ON_THE_HOST["wide"]])
def test_a_faint_filter_keeps_its_own_precision(layer):
    ours, exact, kernels = convolution(HOST, *layer)
    strengths = torch.logspace(0, -9, layer[1])[:, None, None]
    inputs = random(2, layer[0], 9, 9)
    *_, found = results(ours, inputs, [kernels], strengths)
    *_, wanted = results(exact, inputs.double(), [kernels], strengths)
    assert_close(found, wanted, TOLERANCE)  # filter by filter


@pytest.mark.parametrize("layer", [ON_EVERY_TARGET["pointwise"], ON_THE_HOST["wide"]])
@pytest.mark.parametrize("scale", [torch.inf, torch.nan])
def test_a_gradient_that_is_not_finite_stays_so(layer, scale):
    ours, _, kernels = convolution(HOST, *layer)
    _, *gradients = results(ours, random(2, layer[0], 5, 5), [kernels], scale)
    assert not any(gradient.isfinite().any() for gradient in gradients)


def batch_norm(target, channels, activation, pool, is_learning):
    """Our function of a map and its module, then the exact ones."""
    module = nn.BatchNorm2d(channels).train(is_learning)
    with torch.no_grad():
        for seed, tensor in enumerate([module.weight, module.bias, module.running_mean]):
            tensor.copy_(3 * random(channels, seed=seed))
    passes = NormPasses.of(Norm(target, channels, activation, pool, module.eps, module.momentum, is_learning))
    executor = Executor(target, passes[1:], loaded_openmp())
    exact = nn.Sequential(copy.deepcopy(module).double(), ACTIVATIONS[activation](), nn.MaxPool2d(pool))
    return lambda x: Normalise.apply(x, module.weight, module.bias, module, passes, executor), module, exact


@every_target
@pytest.mark.parametrize(
    ("channels", "activation", "pool", "is_learning"),
    [(48, "leaky", 2, True), (48, "relu6", 1, True), (7, "linear", 1, True), (12, "relu", 2, False)],
)
def test_batch_norm_and_its_gradients_at_any_size(target, channels, activation, pool, is_learning):
    ours, module, exact = batch_norm(target, channels, activation, pool, is_learning)

    @settings(max_examples=12)
    @given(st.integers(1, 4), st.integers(2, 9), st.integers(2, 9), st.sampled_from([1, 0, 1e-12]))
    @example(3, 30, 41, 1)  # several parts
    def check(images, height, width, scale):
        inputs = random(images, channels, height * pool, width * pool) + 2
        found = results(ours, inputs, module.parameters(), scale)
        assert_close(found, results(exact, inputs.double(), exact.parameters(), scale), 1e-4)
        assert_close(module.buffers(), exact.buffers(), 1e-5)

    check()


def test_batch_norm_finds_a_small_variance_beside_a_large_mean():
    ours, _, exact = batch_norm(HOST, 7, "linear", 1, True)
    inputs = random(4, 7, 100, 100) + 1000
    assert_close([ours(inputs).detach()], [exact(inputs.double()).detach()], 1e-3)


def test_a_tie_in_a_pool_goes_to_the_first_pixel():
    ours, module, exact = batch_norm(HOST, 48, "leaky", 2, True)
    inputs = random(2, 48, 8, 8).sign()
    assert_close(results(ours, inputs, module.parameters()), results(exact, inputs.double(), exact.parameters()), 1e-4)


def test_a_second_backward_pass_is_refused():
    ours, *_ = batch_norm(HOST, 7, "linear", 1, True)
    loss = ours(random(2, 7, 3, 3)).square().sum()
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


MIXED = Graph(
    (
        Conv(8, 3, 1, 1),
        MaxPool(2, 2, 1),
        Conv(8, 3, 1, 2, dilation=2),
        Conv(8, 3, 1, 1, groups=8, activation="relu6"),
        Shortcut(1),
        Conv(8, groups=2, activation="mish"),
        MaxPool(2, 2, 1),
        Conv(8, batch_norm=False),
        Upsample(2),
        Route((8,), 2, 1),
        Conv(8, activation="swish"),
        AvgPool(),
        Conv(8, batch_norm=False, activation="linear"),
    )
)


def networks():
    """In float32, so that no value crosses an activation's kink by rounding."""
    weights = dict(seeded_weights(MIXED))
    return NativeNetwork(MIXED, weights, Size(16, 16), 2, TARGETS["portable"]), Network(MIXED, weights).double()


@pytest.mark.parametrize(("first", "frozen"), [(0, []), (0, [0, 3]), (1, [])])
def test_a_network_accumulates_the_same_gradients_and_state_as_a_plain_one(first, frozen):
    ours, exact = networks()
    for network, dtype in [(ours, torch.float32), (exact, torch.float64)]:
        for index in frozen:
            network.blocks[index].eval().requires_grad_(False)
        for height, width in [(16, 12), (13, 18)]:
            (outputs,) = network(random(3, 8 if first else 3, height, width).to(dtype), first)
            outputs.backward(random(*outputs.shape).to(dtype))
    assert list(ours.state_dict()) == list(exact.state_dict())
    assert_close(ours.state_dict().values(), exact.state_dict().values(), 1e-5)
    gradients = [[x.grad for x in network.parameters() if x.grad is not None] for network in (ours, exact)]
    assert_close(*gradients, TOLERANCE)


def test_other_number_formats_go_to_pytorch():
    ours, exact = networks()
    inputs = random(2, 3, 8, 8).double()
    assert torch.equal(ours.double()(inputs)[0], exact(inputs)[0])

"""Every way of computing a layer, against PyTorch in float64."""

import platform
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import error, noise, reference

from yolov3.backends.native import Engine, chains, lowering
from yolov3.backends.native.convolution import SeparableConvolution
from yolov3.backends.native.costs import Method
from yolov3.backends.native.jit import compiler
from yolov3.backends.native.kernels.dtypes import Float32, Int8, Int16, PairedInt16
from yolov3.backends.native.kernels.transforms import Transform
from yolov3.backends.native.target import host_target, x86_target
from yolov3.model.architectures import yolov3
from yolov3.model.graph import Graph
from yolov3.model.layers import (
    AvgPool,
    Conv,
    Dropout,
    MaxPool,
    Multiply,
    Reorg,
    Route,
    Shortcut,
    Softmax,
    Sum,
    Upsample,
)
from yolov3.model.model import ConvWeights, Model, seeded_weights
from yolov3.ops.size import Size

HOST = host_target()
# Where the processor lacks a target's instructions, LLVM builds the same vectors and sums out of others.
TARGETS = {
    "avx2": replace(HOST, lanes=8, registers=16, has_vnni=False, has_spare_adders=False),
    "avx512-vnni": replace(HOST, lanes=16, registers=32, has_vnni=True, has_spare_adders=True),
    "portable": replace(HOST, lanes=4, registers=32, has_vnni=False, multiplies_pairs=False, has_spare_adders=False),
}
TOLERANCE = {Float32: 2e-5, Int16: 1.5e-3, PairedInt16: 1.5e-3, Int8: 8e-2}
every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
TRANSFORMS = [*(Transform(tile) for tile in range(2, 7)), *(Transform(tile, 2) for tile in range(2, 5))]


def seeded(*layers, size=(16, 16)):
    graph = Graph(layers)
    return Model(graph, dict(seeded_weights(graph)), (), Size(*size))


def forced(monkeypatch, model, target, dtype, transform, threads=3):
    """An engine whose convolutions after the first all use one method."""

    def method(target, bits, problem):
        if problem.channels == 3:
            return Method(100, Float32(target), None)
        return Method(100, dtype(target), transform if problem.window.size == 3 else None)

    monkeypatch.setattr(lowering, "best_method", method)
    return Engine(model, threads=threads, target=target)


@pytest.mark.parametrize("transform", TRANSFORMS, ids=str)
def test_generated_matrices_filter_exactly(transform):
    rng = np.random.default_rng(0)
    kernel, inputs = rng.normal(size=3), rng.normal(size=transform.inputs)
    exact = np.correlate(inputs, kernel)[:: transform.stride]
    a, g, b = transform.matrices
    np.testing.assert_allclose(a @ (g @ kernel * (b @ inputs)), exact, atol=1e-10)
    for count in range(1, transform.tile):
        short = transform.short_input(count)
        np.testing.assert_allclose((a @ (g @ kernel * (short @ inputs)))[:count], exact[:count], atol=1e-9)
        assert short.any(1).sum() == transform.points_along(count) < transform.points


@every_target
@pytest.mark.parametrize(
    ("dtype", "transform"),
    [(Int16, x) for x in [None, *TRANSFORMS]]
    + [(n, x) for n in (Float32, PairedInt16, Int8) for x in (None, Transform(4), Transform(3, 2))],
)
def test_convolution_at_every_edge(monkeypatch, target, dtype, transform):
    stride = transform.stride if transform else 1
    model = seeded(Conv(37), Conv(75, 3, stride, padding=1))
    engine = forced(monkeypatch, model, target, dtype, transform)

    @settings(max_examples=25)
    @given(st.integers(1, 40), st.integers(1, 27))
    def check(width, height):
        batch = noise(width, height)
        assert error(engine.forward(batch), reference(model, batch)) < TOLERANCE[dtype]

    check()


@every_target
@pytest.mark.parametrize("transform", [None, Transform(4), Transform(6), Transform(3, 2)], ids=str)
def test_sharing_out_panels_gives_the_same_bits_as_one_thread(monkeypatch, target, transform):
    model = seeded(Conv(128), Conv(300, 3, transform.stride if transform else 1, padding=1))
    engines = [forced(monkeypatch, model, target, Int16, transform, threads) for threads in (1, 2, 7)]
    for size in [(1, 1), (3, 20), (20, 3), (13, 13), (26, 19), (50, 52), (130, 90)]:
        first, *others = (engine.forward(noise(*size)) for engine in engines)
        assert error(first, reference(model, noise(*size))) < TOLERANCE[Int16]
        assert all(np.array_equal(first[0], other[0]) for other in others)


@every_target
@pytest.mark.parametrize(("size", "stride", "filters"), [(3, 1, 21), (3, 2, 21), (5, 1, 1900)])
def test_separable_convolutions_at_every_edge(monkeypatch, target, size, stride, filters):
    """With few filters the layers form a chain and read a ring of rows. With many, threads share out the filters."""
    monkeypatch.setattr(chains, "BAND_WORDS", 2000)
    model = seeded(Conv(75), Conv(75, size, stride, size // 2, groups=75, activation="relu6"), Conv(filters))
    engines = [forced(monkeypatch, model, target, Int16, None, threads) for threads in (1, 3)]
    assert isinstance(engines[0].operations[-1], SeparableConvolution)

    @settings(max_examples=20)
    @given(st.integers(1, 30), st.integers(1, 30))
    def check(width, height):
        alone, together = (engine.forward(noise(width, height)) for engine in engines)
        assert error(alone, reference(model, noise(width, height))) < TOLERANCE[Int16]
        assert np.array_equal(alone[0], together[0])

    check()


@every_target
@pytest.mark.parametrize(
    ("dtype", "transform"), [(Int16, None), (Int16, Transform(4)), (PairedInt16, None), (Int8, None)]
)
@pytest.mark.parametrize("scale", [0, 1e-9, 1e12, np.inf, np.nan])
def test_extreme_values(monkeypatch, target, dtype, transform, scale):
    model = seeded(Conv(37), Conv(75, 3, padding=1))
    first, second = model.weights[0], model.weights[1]
    model.weights[0] = ConvWeights(first.kernel * np.float32(scale), first.bias * 0)
    model.weights[1] = ConvWeights(second.kernel, second.bias * 0)
    (found,) = forced(monkeypatch, model, target, dtype, transform).forward(noise(9, 7))
    if not np.isfinite(scale):
        assert not np.isfinite(found).any()
    elif scale == 0:
        assert not found.any()
    else:
        plain = replace(model, graph=Graph(tuple(replace(x, batch_norm=False) for x in model.graph.layers)))
        assert error([found], reference(plain, noise(9, 7))) < TOLERANCE[dtype]


@every_target
@pytest.mark.parametrize("depth", [1, 2, 37, 1024, 20_000])
@pytest.mark.parametrize("dtype", [Int16, PairedInt16])
def test_parallel_rows_and_filters_do_not_overflow(monkeypatch, target, dtype, depth):
    """Equal values all round the same way, and give the largest sum that the two norms allow."""
    model = seeded(Conv(depth, batch_norm=False), Conv(2, batch_norm=False, activation="linear"))
    signs = np.array([1, -1], np.float32)
    model.weights[0] = ConvWeights(np.zeros((depth, 3, 1, 1), np.float32), np.ones(depth, np.float32))
    model.weights[1] = ConvWeights(np.ones((2, depth, 1, 1), np.float32) * signs[:, None, None, None], signs * 0)
    (found,) = forced(monkeypatch, model, target, dtype, None).forward(noise(2, 2))
    np.testing.assert_allclose(found[0, 0, 0], signs * depth, rtol=5e-3)


@pytest.mark.parametrize("depth", [4, 7, 38, 130])
def test_a_rows_peak_plus_a_filters_peak_fits_16_bits(monkeypatch, depth):
    """Each filter has all its weight in one channel, and so has each row. Some such peaks meet in a pair."""
    model = seeded(Conv(depth, batch_norm=False), Conv(2 * depth, batch_norm=False, activation="linear"))
    peaks = np.vstack([np.eye(depth), -np.eye(depth)]).astype(np.float32)
    model.weights[1] = ConvWeights(peaks[:, :, None, None], np.zeros(2 * depth, np.float32))
    for channel in (0, 3, depth - 1):
        row = peaks[channel] + np.float32(0.01)
        model.weights[0] = ConvWeights(np.zeros((depth, 3, 1, 1), np.float32), row)
        (found,) = forced(monkeypatch, model, TARGETS["avx512-vnni"], PairedInt16, None).forward(noise(4, 3))
        np.testing.assert_allclose(found[0], np.broadcast_to(peaks @ row, found[0].shape), atol=1e-4)


@pytest.mark.parametrize("target", [TARGETS["avx2"], TARGETS["avx512-vnni"]], ids=["avx-vnni", "avx512-vnni"])
@pytest.mark.parametrize(
    ("first", "depthwise", "after"),
    [
        (Conv(38, 3, 2, 1), Conv(38, 3, 1, 1, groups=38), [Conv(50)]),
        (Conv(50, 7, 1, 3), Conv(50, 3, 2, 1, groups=50), [Conv(50)]),
        (Conv(50, 1), Conv(50, 4, 1, 2, groups=50), []),
        (Conv(38, 2, 1, 2, dilation=2), Conv(38, 5, 2, 2, groups=38), []),
    ],
)
def test_integers_from_the_image_through_a_depthwise_convolution(monkeypatch, target, first, depthwise, after):
    monkeypatch.setattr(chains, "BAND_WORDS", 2000)
    monkeypatch.setattr(lowering, "best_method", lambda *_: Method(100, Int16(target), None))
    target = replace(target, has_vnni=True)
    model = seeded(replace(first, activation="relu6"), depthwise, *after)
    model.weights[0] = model.weights[0]._replace(kernel=5 * model.weights[0].kernel)  # so that some values reach 6
    engines = [Engine(model, threads=threads, target=target) for threads in (1, 3)]
    assert [operation.input.layout.bits for operation in engines[0].operations] == [8, 16]

    @settings(max_examples=20)
    @given(st.integers(1, 80), st.integers(1, 20))
    def check(width, height):
        alone, together = (engine.forward(noise(width, height)) for engine in engines)
        assert error(alone, reference(model, noise(width, height))) < 3e-4
        assert np.array_equal(alone[0], together[0])

    check()


def test_the_largest_depthwise_sums_do_not_overflow():
    model = seeded(Conv(2, batch_norm=False, activation="relu6"), Conv(2, 7, 1, 0, 2, 1, False, "linear"))
    signs = np.array([1, -1], np.float32)
    model.weights[0] = ConvWeights(np.zeros((2, 3, 1, 1), np.float32), np.full(2, 9, np.float32))
    model.weights[1] = ConvWeights(np.ones((2, 1, 7, 7), np.float32) * signs[:, None, None, None], signs * 0)
    (found,) = Engine(model, target=TARGETS["avx512-vnni"]).forward(noise(7, 7))
    np.testing.assert_allclose(found[0, 0, 0], signs * 6 * 49, rtol=1e-3)


NETWORKS = {
    "activations": [Conv(5, activation=x) for x in ("mish", "swish", "tanh", "relu6", "logistic", "relu", "linear")],
    "hard activations": [Conv(5, activation=x) for x in ("hard_swish", "hard_mish", "hard_sigmoid")],
    "windows": [
        Conv(6, 5, 1, 2),
        Conv(7, 3, 1, 2, dilation=2),
        Conv(9, 2, 1, 1),
        Conv(4, 3, 1, 0),
        Conv(3, 1, 2, 1),
        Conv(2, 9, 3, 4),
    ],
    "groups": [Conv(12), Conv(18, 3, 1, 1, groups=3), Conv(36, 3, 2, 1, groups=18), Conv(36, groups=2), Shortcut(2)],
    "depthwise": [
        Conv(21),
        Conv(21, 3, 1, 1, groups=21),
        Conv(21, 5, 2, 2, groups=21),
        Conv(21, 5, 1, 2, 21),
        Dropout(),
        Shortcut(2),
    ],
    "pools": [
        Conv(35, activation="linear"),
        MaxPool(2, 1, 1, True),
        MaxPool(2, 2, 1),
        MaxPool(2, 1, 1),
        MaxPool(5, 1, 4),
        MaxPool(3, 2, 2),
    ],
    "routes": [Conv(10), Route((0,), 2, 1), Conv(6, 3, 1, 1), Route((2, 0, 2), 2, 0), Upsample(3), Route((4,), 11, 7)],
    "shortcuts": [Conv(9), Conv(20), Shortcut(0, "leaky"), Conv(4), Shortcut(2, "mish"), Shortcut(4), Route((5, 1))],
    "sums": [
        *(Conv(9), Conv(20), Route((1,), 2, 1), Sum((0, 1), "leaky"), Conv(19)),
        *(Sum((0, 1, 4), "swish", "per_channel", "softmax"), Sum((2,), "linear", "per_feature"), Conv(3, 3, 1, 1)),
    ],
    "attention": [
        *(Conv(35), AvgPool(), Conv(35, activation="logistic"), Multiply(0, "per_channel"), Conv(2), Route((4,), 2, 1)),
        *(Multiply(3, "per_cell", "leaky"), Conv(35), Multiply(6, "per_value"), Conv(4, 3, 1, 1)),
    ],
    "reorgs": [
        Conv(36),
        Upsample(6),
        Route((1,), 2, 1),
        Reorg(3, True),
        Conv(4),
        Reorg(2),
        Upsample(2),
        Reorg(2, True),
    ],
    "classifier": [Conv(70, 3, 2, 1), AvgPool(), Conv(11, batch_norm=False, activation="linear"), Softmax()],
}


@every_target
@pytest.mark.parametrize("layers", NETWORKS.values(), ids=NETWORKS)
def test_every_kind_of_layer(target, layers):
    model = seeded(*layers)
    engine = Engine(model, "fp32", threads=3, target=target)
    for size in [(5, 4), (23, 11), (12, 37), (300, 210)]:
        assert error(engine.forward(noise(*size)), reference(model, noise(*size))) < 2e-5


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs LLVM's x86 back end")
@pytest.mark.parametrize(
    ("cpu", "features", "bits", "instruction", "register"),
    [
        ("znver4", "+avx512f,+avx512bw,+avx512vl,+avx512vnni", 16, "vpdpwssd", "zmm"),
        ("cascadelake", "+avx512f,+avx512bw,+avx512vl,+avx512vnni", 8, "vpdpbusd", "zmm"),
        ("sapphirerapids", "+avx512f,+avx512bw,+avx512vl,+avx512vnni", 16, "vpdpwssd", "zmm"),
        ("skylake-avx512", "+avx512f,+avx512bw,+avx512vl", 16, "vpmaddwd", "zmm"),
        ("alderlake", "+avx2,+avxvnni", 16, "vpdpwssd", "ymm"),
        ("haswell", "+avx2", 16, "vpmaddwd", "ymm"),
    ],
)
def test_the_inner_loop_has_the_right_instruction_and_stays_in_registers(cpu, features, bits, instruction, register):
    target = x86_target(cpu, features)
    machine = compiler.target_machine(target)
    operations = {op.layer: op for op in lowering.Lowering(yolov3(), Size(416, 416), target, bits).operations}
    for kernel in (operations[38].multiply, operations[39].multiply):
        blocks = re.split(r"\n\.LBB\w+:", machine.emit_assembly(compiler.optimized(kernel, machine)))
        loop = max((block.split("\n\tj")[0] for block in blocks), key=lambda block: block.count(instruction))
        sums = kernel.gemm.tile_rows * kernel.gemm.panel_width // target.lanes
        paired = 2 * sums // 3 if target.has_spare_adders else 0
        assert len(re.findall(f"{instruction}.*{register}", loop)) == 2 * sums - paired
        assert not re.search(r"%rsp.*mm\d|mm\d.*%rsp", loop)

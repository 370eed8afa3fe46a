"""A fused graph to a list of operations."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

from yolov3.backends.native.convolution import Convolution, SeparableConvolution
from yolov3.backends.native.costs import Method, Problem, best_method
from yolov3.backends.native.jit.compiler import Kernel
from yolov3.backends.native.kernels.depthwise import Depthwise, DepthwiseRows
from yolov3.backends.native.kernels.direct import PIXEL, DirectGemm, Im2col, ImageRows, Window
from yolov3.backends.native.kernels.dtypes import Quantized
from yolov3.backends.native.kernels.gemm import Gemm
from yolov3.backends.native.kernels.maps import Epilogue, Layout
from yolov3.backends.native.kernels.simple import (
    AvgPoolKernel,
    Copy,
    MaxPoolKernel,
    MultiplyKernel,
    ReadImage,
    ScrambledReorg,
    SoftmaxKernel,
    SpaceToDepth,
    WeightedCopy,
)
from yolov3.backends.native.kernels.winograd import WinogradGemm, WinogradInput
from yolov3.backends.native.operations import BYTES, DepthwiseOperation, Operation, RowOperation, Tensor, WeightedTerm
from yolov3.backends.native.target import Target
from yolov3.model.fusion import FusedGraph, Node, fuse
from yolov3.model.graph import IMAGE, Graph
from yolov3.model.layers import AvgPool, Conv, MaxPool, Multiply, Reorg, Route, Shortcut, Softmax, Sum, Upsample
from yolov3.ops.size import Size

IMAGE_BYTES = Tensor(BYTES, Layout(3, 3, bits=8))


class Lowering:
    """`size` only guides the choice of methods. The operations run at any size."""

    def __init__(self, graph: Graph, size: Size, target: Target, bits: int) -> None:
        self.operations: list[Operation] = []
        self._graph = graph
        self._shapes = graph.shapes(size)
        self._target = target
        self._bits = bits
        self._followers = _followers(graph)
        fused = fuse(graph)
        self._int16_maps = self._bounded_depthwise_inputs(fused) if bits < 32 and target.has_vnni else set()
        self._tensors = {IMAGE: self._new(IMAGE)}
        self._add(IMAGE, ReadImage(target), IMAGE_BYTES, self._tensors[IMAGE])
        for node in fused.nodes:
            self._tensors[node.index] = self._lower(node)
        self.outputs = [self._tensors[index] for index in fused.outputs]
        kept = {tensor.buffer for tensor in self.outputs}
        if IMAGE not in kept.union(*(operation.buffers for operation in self.operations[1:])):
            del self.operations[0]  # the first convolution reads the bytes
        self.operations = _with_separable_convolutions(self.operations, kept)

    def _new(self, index: int) -> Tensor:
        channels = self._shapes[index].channels
        return Tensor(index, Layout(channels, channels, 16 if index in self._int16_maps else 32))

    def _is_depthwise(self, node: Node) -> bool:
        conv = node.layer
        channels = self._shapes[node.sources[0]].channels
        return isinstance(conv, Conv) and conv.groups == conv.filters == channels and conv.dilation == 1

    def _bounded_depthwise_inputs(self, fused: FusedGraph) -> set[int]:
        """A depthwise convolution mostly waits for its input, which needs only 16 bits if ReLU6 bounds it."""
        needed_as_floats = set(fused.outputs)
        for node in fused.nodes:
            if not self._is_depthwise(node):
                needed_as_floats.update(node.sources)
            if node.residual is not None:
                needed_as_floats.add(node.residual)
        bounded = {
            node.index
            for node in fused.nodes
            if isinstance(conv := node.layer, Conv)
            and (conv.activation, conv.groups, node.residual) == ("relu6", 1, None)
            and conv.filters % 2 == 0  # so that its pixels are whole words
        }
        return bounded - needed_as_floats

    def _add(
        self,
        index: int,
        kernel: Kernel,
        source: Tensor,
        output: Tensor,
        window: Window | None = PIXEL,
        residual: Tensor | None = None,
    ) -> None:
        cost = (window.size**2 + 1 if window else 2) * source.layout.channels / self._target.lanes
        self.operations.append(
            RowOperation(
                layer=index, kernel=kernel, input=source, output=output, window=window, residual=residual, cost=cost
            )
        )

    def _lower(self, node: Node) -> Tensor:
        index = node.index
        sources = [self._tensors[source] for source in node.sources]
        source = sources[0]
        output = self._new(index)
        target = self._target
        match layer := node.layer:
            case Conv():
                self._convolution(node, layer, source, output)
            case Shortcut():
                self._shortcut(index, layer, *sources, output=output)
            case Sum():
                self._sum(index, layer, sources, output)
            case Multiply():
                gains = sources[1]
                epilogue = Epilogue(output.layout, layer.activation)
                kernel = MultiplyKernel(target, source.layout, epilogue, layer.gains, gains.layout.pitch)
                self._add(index, kernel, source, output, residual=gains)
            case Reorg():
                rearrange = ScrambledReorg if layer.scrambled else SpaceToDepth
                self._add(index, rearrange(target, source.layout, layer.stride), source, output, None)
            case Route():
                ranges = [layer.part(tensor.layout.channels) for tensor in sources]
                parts = [tensor.part(own.start, own.stop - own.start) for tensor, own in zip(sources, ranges)]
                if len(parts) == 1:
                    return parts[0]
                start = 0
                for part in parts:
                    slot = output.part(start, part.layout.channels)
                    self._add(index, Copy(target, part.layout, Epilogue(slot.layout)), part, slot)
                    start += part.layout.channels
            case Upsample():
                self._add(
                    index, Copy(target, source.layout, Epilogue(output.layout), layer.stride), source, output, None
                )
            case MaxPool():
                window = Window(layer.size, layer.stride, layer.before)
                self._add(
                    index, MaxPoolKernel(target, source.layout, Epilogue(output.layout), layer), source, output, window
                )
            case AvgPool():
                self._add(index, AvgPoolKernel(target, source.layout), source, output, None)
            case Softmax():
                self._add(index, SoftmaxKernel(target, source.layout), source, output, None)
        return output

    def _shortcut(self, index: int, layer: Shortcut, source: Tensor, residual: Tensor, *, output: Tensor) -> None:
        channels = source.layout.channels
        both = min(channels, residual.layout.channels)
        for start, count, added in [(0, both, residual), (both, channels - both, None)]:
            if count:
                part = source.part(start, count)
                slot = output.part(start, count)
                epilogue = Epilogue(slot.layout, "linear", added.layout.pitch if added else 0, layer.activation)
                self._add(index, Copy(self._target, part.layout, epilogue), part, slot, residual=added)

    def _sum(self, index: int, layer: Sum, terms: list[Tensor], output: Tensor) -> None:
        """The first term is written to the output, and the others are added to it there."""
        for number, term in enumerate(terms):
            channels = min(term.layout.channels, output.layout.channels)
            part = term.part(0, channels)
            slot = output.part(0, channels)
            so_far = slot if number else None
            epilogue = Epilogue(slot.layout, residual_pitch=slot.layout.pitch if so_far else 0)
            if layer.weighting == "none":
                self._add(index, Copy(self._target, part.layout, epilogue), part, slot, residual=so_far)
                continue
            self.operations.append(
                WeightedTerm(
                    layer=index,
                    kernel=WeightedCopy(self._target, part.layout, epilogue),
                    input=part,
                    output=slot,
                    residual=so_far,
                    cost=2 * channels / self._target.lanes,
                    sum=layer,
                    term=number,
                )
            )
        if layer.activation != "linear":
            self._add(
                index, Copy(self._target, output.layout, Epilogue(output.layout, layer.activation)), output, output
            )

    def _convolution(self, node: Node, conv: Conv, source: Tensor, output: Tensor) -> None:
        index = node.index
        target = self._target
        window = Window(conv.size, conv.stride, conv.padding, conv.dilation)
        residual = None if node.residual is None else self._tensors[node.residual]
        residual_pitch = residual.layout.pitch if residual else 0
        epilogue = Epilogue(output.layout, conv.activation, residual_pitch, node.final_activation)
        channels = source.layout.channels // conv.groups
        filters = conv.filters // conv.groups
        if self._is_depthwise(node):
            self.operations.append(
                DepthwiseOperation(
                    layer=index,
                    kernel=Depthwise(target, source.layout, window, epilogue),
                    input=source,
                    output=output,
                    residual=residual,
                    window=window,
                    size=conv.size,
                    cost=conv.size**2 * conv.filters / target.lanes,
                )
            )
            return
        # Boxes are read straight from a head's values, so heads keep 16 bits.
        bits = max(self._bits, 16) if index + 1 in self._graph.heads else self._bits
        reads_image = node.sources[0] == IMAGE and conv.groups == 1
        shape = self._shapes[index]._replace(channels=filters)
        method = best_method(target, bits, Problem(window, channels, shape, self._followers[index], reads_image))
        if reads_image and method.dtype.is_quantized:
            source = IMAGE_BYTES
        layout = source.layout._replace(channels=channels)
        epilogue = replace(epilogue, layout=output.layout._replace(channels=filters))
        prepare, multiply = convolution_kernels(target, method, layout, window, epilogue)
        self.operations += [
            Convolution(
                layer=index,
                input=source.part(group * channels, channels),
                output=output.part(group * filters, filters),
                residual=residual and residual.part(group * filters, filters),
                window=window,
                cost=method.cycles,
                prepare=prepare,
                multiply=multiply,
                first_filter=group * filters,
            )
            for group in range(conv.groups)
        ]


def convolution_kernels(
    target: Target, method: Method, layout: Layout, window: Window, epilogue: Epilogue
) -> tuple[Im2col | WinogradInput | None, DirectGemm | WinogradGemm]:
    """What prepares the rows, unless the input's pixels are rows already, and what multiplies them."""
    _, dtype, transform = method
    filters = epilogue.layout.channels
    if transform:
        multiply = WinogradGemm(target, Gemm(dtype, layout.channels, filters), epilogue, transform)
        return WinogradInput(target, dtype, layout, transform, window.padding), multiply
    gemm = Gemm(dtype, window.size**2 * layout.channels, filters)
    if layout == IMAGE_BYTES.layout:
        return ImageRows(target, dtype, layout, window), DirectGemm(target, gemm, epilogue)
    if dtype.is_quantized or window != PIXEL:
        return Im2col(target, dtype, layout, window), DirectGemm(target, gemm, epilogue)
    return None, DirectGemm(target, gemm, epilogue, layout.pitch)


def _with_separable_convolutions(operations: list[Operation], kept: set[int]) -> list[Operation]:
    """Join each depthwise convolution with the 1×1 convolution that is its only reader."""
    uses = Counter(buffer for operation in operations for buffer in operation.buffers)
    joined = operations[:1]
    for before, operation in pairwise(operations):
        link = before.output
        is_only_reader = operation.input == link and uses[link.buffer] == 2 and link.buffer not in kept
        if is_only_reader and (separable := _separable(before, operation)):
            joined[-1] = separable
        else:
            joined.append(operation)
    return joined


def _separable(depthwise: Operation, pointwise: Operation) -> SeparableConvolution | None:
    if not (isinstance(depthwise, DepthwiseOperation) and isinstance(pointwise, Convolution)):
        return None
    kernel = depthwise.kernel
    dtype = pointwise.gemm.dtype
    if depthwise.residual or pointwise.window != PIXEL or not isinstance(dtype, Quantized):
        return None
    assert isinstance(kernel, Depthwise)
    return SeparableConvolution(
        layer=pointwise.layer,
        input=depthwise.input,
        output=pointwise.output,
        residual=pointwise.residual,
        window=depthwise.window,
        cost=depthwise.cost + pointwise.cost,
        prepare=DepthwiseRows(kernel.target, kernel, dtype),
        multiply=pointwise.multiply,
        depthwise=depthwise,
    )


def _followers(graph: Graph) -> Counter[int]:
    """For each layer, the convolutions on the longest way from it to an output."""
    followers: Counter[int] = Counter()
    for index, layer in reversed(list(enumerate(graph.layers))):
        for source in graph.sources(index):
            followers[source] = max(followers[source], followers[index] + isinstance(layer, Conv))
    return followers

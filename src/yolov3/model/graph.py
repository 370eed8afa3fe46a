"""The network as data: a list of layers, numbered as Darknet numbers them.

A layer reads the one before it. Shortcuts, routes and products also name earlier layers, by absolute index.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from yolov3.errors import ModelError
from yolov3.model.layers import (
    AvgPool,
    Conv,
    Layer,
    MaxPool,
    Multiply,
    Reorg,
    Route,
    Shortcut,
    Softmax,
    Sum,
    Upsample,
    Yolo,
)
from yolov3.ops.candidates import HeadLayout
from yolov3.ops.size import Size

IMAGE = -1  # the index that stands for the network's input


class Shape(NamedTuple):
    height: int
    width: int
    channels: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"


class LayerError(ModelError):
    """A layer that does not fit its inputs."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(f"layer {index}: {cause}")
        self.index = index
        self.cause = cause


@dataclass(frozen=True)
class Graph:
    layers: tuple[Layer, ...]

    def sources(self, index: int) -> tuple[int, ...]:
        """The layers that layer `index` reads."""
        match self.layers[index]:
            case Route(sources):
                return sources
            case Shortcut(source):
                return index - 1, source
            case Sum(sources):
                return index - 1, *sources
            case Multiply(source):
                return source, index - 1
        return (index - 1,)

    @property
    def heads(self) -> dict[int, Yolo]:
        return {index: layer for index, layer in enumerate(self.layers) if isinstance(layer, Yolo)}

    @property
    def outputs(self) -> list[int]:
        """The heads of a detector; the last layer of a backbone or a classifier."""
        return list(self.heads) or [len(self.layers) - 1]

    @property
    def classes(self) -> int:
        return max((head.classes for head in self.heads.values()), default=0)

    @property
    def anchors(self) -> tuple[tuple[float, float], ...]:
        return next((head.anchors for head in self.heads.values()), ())

    @property
    def diou_beta(self) -> float:
        """As in Darknet, the last head decides the kind of NMS."""
        return next((head.diou_beta for head in reversed(self.heads.values())), 0)

    def with_anchors(self, anchors: tuple[tuple[float, float], ...]) -> "Graph":
        return Graph(tuple(replace(x, anchors=anchors) if isinstance(x, Yolo) else x for x in self.layers))

    def strides(self) -> list[int]:
        """For each layer, the input pixels from one of its cells to the next."""
        strides = {IMAGE: 1}
        for index, layer in enumerate(self.layers):
            stride = strides[self.sources(index)[0]]
            if isinstance(layer, Conv | MaxPool | Reorg):
                stride *= layer.stride
            elif isinstance(layer, Upsample):
                stride = max(stride // layer.stride, 1)
            strides[index] = stride
        return list(strides.values())[1:]

    @property
    def stride(self) -> int:
        """The sides of an input are multiples of this."""
        return max(self.strides())

    def shapes(self, size: Size) -> dict[int, Shape]:
        """The shape of the image and of every layer's output."""
        shapes = {IMAGE: Shape(size.height, size.width, 3)}
        for index, layer in enumerate(self.layers):
            try:
                shapes[index] = _output_shape(layer, [shapes[source] for source in self.sources(index)])
            except ModelError as error:
                raise LayerError(index, str(error)) from None
        return shapes

    def channels(self) -> dict[int, int]:
        """Of the image and of every layer's output."""
        channels = {IMAGE: 3}
        for index, layer in enumerate(self.layers):
            channels[index] = _output_channels(layer, [channels[source] for source in self.sources(index)])
        return channels

    def convolutions(self) -> Iterator[tuple[int, Conv, int]]:
        """The index, the layer and the input channels of each convolution."""
        channels = self.channels()
        for index, layer in enumerate(self.layers):
            if isinstance(layer, Conv):
                yield index, layer, channels[index - 1]

    @property
    def weighted_sums(self) -> dict[int, tuple[int, int]]:
        """The shape of the weights of each sum that has some."""
        channels = self.channels()
        sums = {index: x for index, x in enumerate(self.layers) if isinstance(x, Sum) and x.weighting != "none"}
        return {index: layer.kernel_shape(channels[index]) for index, layer in sums.items()}

    def head_layouts(self) -> list[HeadLayout]:
        strides = self.strides()
        return [
            HeadLayout(x.own_anchors, strides[index], x.scale_xy, x.classes, x.kind) for index, x in self.heads.items()
        ]

    def parameters(self) -> dict[int, int]:
        """The learned values of each layer, which leaves out batch norm's running statistics."""
        return {index: math.prod(shape) for index, shape in self.weighted_sums.items()} | {
            index: conv.filters * (channels // conv.groups * conv.size**2 + 1 + conv.batch_norm)
            for index, conv, channels in self.convolutions()
        }

    def flops(self, size: Size) -> dict[int, int]:
        """Two operations for each multiply-add of each convolution, as Darknet counts them."""
        shapes = self.shapes(size)
        flops = {}
        for index, conv, channels in self.convolutions():
            cells = shapes[index].height * shapes[index].width
            flops[index] = 2 * cells * math.prod(conv.kernel_shape(channels))
        return flops

    def boxes(self, size: Size) -> int:
        shapes = self.shapes(size)
        return sum(shapes[index].height * shapes[index].width * len(head.mask) for index, head in self.heads.items())


def _output_channels(layer: Layer, inputs: Sequence[int]) -> int:
    match layer:
        case Conv():
            return layer.filters
        case Route():
            return sum(channels // layer.groups for channels in inputs)
        case Reorg():
            return inputs[0] * layer.stride**2
    return inputs[0]


def _output_shape(layer: Layer, inputs: Sequence[Shape]) -> Shape:
    height, width, channels = inputs[0]
    if isinstance(layer, Multiply):
        needed = {"per_channel": Shape(1, 1, channels), "per_cell": Shape(height, width, 1), "per_value": inputs[0]}
        if inputs[1] != needed[layer.gains]:
            raise ModelError(
                f"to scale {inputs[0]}, the layer before it must give {needed[layer.gains]}, not {inputs[1]}"
            )
    elif any(other[:2] != (height, width) for other in inputs):
        raise ModelError(f"its inputs differ in size: {', '.join(map(str, inputs))}")
    match layer:
        case Conv():
            if channels % layer.groups or layer.filters % layer.groups:
                raise ModelError(f"groups={layer.groups} must divide {channels} inputs and {layer.filters} filters")
            spare = 2 * layer.padding - layer.dilation * (layer.size - 1) - 1
            height, width = ((side + spare) // layer.stride + 1 for side in (height, width))
        case MaxPool():
            height, width = ((side + layer.padding - layer.size) // layer.stride + 1 for side in (height, width))
        case Upsample():
            height, width = height * layer.stride, width * layer.stride
        case Reorg():
            if height % layer.stride or width % layer.stride or (layer.scrambled and channels % layer.stride**2):
                raise ModelError(f"stride={layer.stride} does not divide its input, {inputs[0]}")
            height, width = height // layer.stride, width // layer.stride
        case AvgPool():
            height = width = 1
        case Route() if any(shape.channels % layer.groups for shape in inputs):
            raise ModelError(f"groups={layer.groups} must divide the channels of {', '.join(map(str, inputs))}")
        case Softmax() if (height, width) != (1, 1):
            raise ModelError("softmax needs a 1x1 input, such as avgpool gives")
        case Yolo() if channels != layer.channels:
            raise ModelError(
                f"classes={layer.classes} with {len(layer.mask)} anchors needs filters={layer.channels} "
                f"in the convolution before it, not {channels}"
            )
    if min(height, width) < 1:
        raise ModelError(f"its input, {inputs[0]}, is too small")
    return Shape(height, width, _output_channels(layer, [shape.channels for shape in inputs]))

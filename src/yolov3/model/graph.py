"""The network as data: a list of layers, numbered as Darknet numbers them.

A layer reads the one before it. Shortcuts, routes and products also name earlier layers, by absolute index.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from yolov3.errors import ModelError
from yolov3.ops.boxes import Array, namespace
from yolov3.ops.candidates import HeadLayout
from yolov3.ops.decoding import HeadKind, objectness_channel
from yolov3.ops.size import Size

Activation = Literal[
    "linear", "leaky", "relu", "relu6", "logistic", "tanh", "swish", "mish", "hard_sigmoid", "hard_swish", "hard_mish"
]
Weighting = Literal["none", "per_feature", "per_channel"]
Normalization = Literal["none", "relu", "softmax"]
Gains = Literal["per_channel", "per_cell", "per_value"]
LEAKY_SLOPE = 0.1
NORMALIZATION_EPSILON = 1e-4
IMAGE = -1  # the index that stands for the network's input


class Shape(NamedTuple):
    height: int
    width: int
    channels: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"


@dataclass(frozen=True)
class Conv:
    """Convolution, then batch norm or a bias, then the activation."""

    filters: int
    size: int = 1
    stride: int = 1
    padding: int = 0
    groups: int = 1
    dilation: int = 1
    batch_norm: bool = True
    activation: Activation = "leaky"

    def kernel_shape(self, channels: int) -> tuple[int, int, int, int]:
        return self.filters, channels // self.groups, self.size, self.size


@dataclass(frozen=True)
class Shortcut:
    """Add layer `source` to the previous layer, over the channels that both have."""

    source: int
    activation: Activation = "linear"


@dataclass(frozen=True)
class Sum:
    """A shortcut from several layers, or one that learns a weight for each of its terms, as BiFPN does."""

    sources: tuple[int, ...]  # the terms after the first, which is the previous layer
    activation: Activation = "linear"
    weighting: Weighting = "none"
    normalization: Normalization = "none"

    def kernel_shape(self, channels: int) -> tuple[int, int]:
        return 1 + len(self.sources), channels if self.weighting == "per_channel" else 1

    def gains(self, kernel: Array) -> Array:
        """What multiplies each term. Normalised gains add up to nearly 1."""
        if self.normalization == "none":
            return kernel
        xp = namespace(kernel)
        shares = kernel.clip(min=0) if self.normalization == "relu" else xp.exp(kernel - xp.amax(kernel, 0))
        return shares / (shares.sum(0) + NORMALIZATION_EPSILON)


@dataclass(frozen=True)
class Multiply:
    """Multiply layer `source` by the previous layer, as attention does: Darknet's scale_channels and sam."""

    source: int
    gains: Gains  # the previous layer is 1×1, has one channel, or has the shape of `source`
    activation: Activation = "linear"


@dataclass(frozen=True)
class Route:
    """Join the channels of `sources`, taking from each the part `group_id` of `groups`."""

    sources: tuple[int, ...]
    groups: int = 1
    group_id: int = 0

    def part(self, channels: int) -> slice:
        width = channels // self.groups
        return slice(self.group_id * width, (self.group_id + 1) * width)


@dataclass(frozen=True)
class Upsample:
    """Repeat each pixel."""

    stride: int = 2


@dataclass(frozen=True)
class Reorg:
    """Space to depth: each block of `stride` × `stride` pixels becomes one, with their channels side by side.

    YOLOv2's is `scrambled`. It takes its input's memory for that of a map with fewer channels and more pixels. That
    was a slip, but trained weights depend on it.
    """

    stride: int = 2
    scrambled: bool = False


@dataclass(frozen=True)
class MaxPool:
    """`padding` is the total along an axis. It never wins the maximum, unless `pads_with_zeros`."""

    size: int
    stride: int
    padding: int
    pads_with_zeros: bool = False

    @property
    def before(self) -> int:
        return self.padding // 2

    @property
    def after(self) -> int:
        return self.padding - self.before


@dataclass(frozen=True)
class AvgPool:
    """The mean over the whole map."""


@dataclass(frozen=True)
class Softmax:
    """Softmax over the channels."""


@dataclass(frozen=True)
class Dropout:
    """Passes its input on. It is here because it takes a layer number."""


@dataclass(frozen=True)
class Yolo:
    """Marks the previous layer as a head: for each anchor in `mask`, a box, an objectness and the class scores."""

    anchors: tuple[tuple[float, float], ...]  # width and height in input pixels, for all heads
    mask: tuple[int, ...]
    classes: int
    scale_xy: float = 1.0
    kind: HeadKind = "yolo"
    diou_beta: float = 0  # above 0, NMS measures overlap by the distance IoU with this power

    @property
    def own_anchors(self) -> tuple[tuple[float, float], ...]:
        return tuple(self.anchors[index] for index in self.mask)

    @property
    def channels(self) -> int:
        return len(self.mask) * (objectness_channel(self.kind) + 1 + self.classes)

    def with_scaled_anchors(self, scale: float) -> "Yolo":
        return replace(self, anchors=tuple((width * scale, height * scale) for width, height in self.anchors))


Layer = Conv | Shortcut | Sum | Multiply | Route | Upsample | Reorg | MaxPool | AvgPool | Softmax | Dropout | Yolo


def renumbered(layer: Layer, new_index: Callable[[int], int]) -> Layer:
    """The layer as it must be once the layers that it names have moved."""
    if isinstance(layer, Shortcut | Multiply):
        return replace(layer, source=new_index(layer.source))
    if isinstance(layer, Route | Sum):
        return replace(layer, sources=tuple(map(new_index, layer.sources)))
    return layer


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

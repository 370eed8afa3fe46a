"""The kinds of layer that a graph is made of. Stored models use these classes' names and fields."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from yolov3.ops.boxes import Array, namespace
from yolov3.ops.decoding import HeadKind, objectness_channel

Activation = Literal[
    "linear", "leaky", "relu", "relu6", "logistic", "tanh", "swish", "mish", "hard_sigmoid", "hard_swish", "hard_mish"
]
Weighting = Literal["none", "per_feature", "per_channel"]
Normalization = Literal["none", "relu", "softmax"]
Gains = Literal["per_channel", "per_cell", "per_value"]
LEAKY_SLOPE = 0.1
NORMALIZATION_EPSILON = 1e-4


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

"""The networks of the YOLOv3 paper, layer for layer the same as the official cfg files, and a mobile one."""

from collections.abc import Callable, Sequence

from yolov3.model.graph import Graph
from yolov3.model.layers import Activation, AvgPool, Conv, Layer, MaxPool, Route, Shortcut, Softmax, Upsample, Yolo

Anchors = tuple[tuple[float, float], ...]

# The paper's k-means clusters of COCO boxes, in pixels at 416×416, smallest first.
ANCHORS: Anchors = ((10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326))
TINY_ANCHORS: Anchors = ((10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319))
# Of each stage: how much its blocks widen their input, its filters, its blocks and its stride.
MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


class Builder:
    """Collects layers. Each method adds one and returns its index."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []

    @property
    def last(self) -> int:
        return len(self.layers) - 1

    def add(self, layer: Layer) -> int:
        self.layers.append(layer)
        return self.last

    def conv(self, filters: int, size: int, stride: int = 1, groups: int = 1, activation: Activation = "leaky") -> int:
        """Convolution, batch norm and leaky ReLU: the unit that the whole network is made of."""
        return self.add(Conv(filters, size, stride, size // 2, groups, activation=activation))

    def mix(self, channels: int) -> int:
        """The pyramid's 3×3 convolution, which mixes neighbouring cells of a map of so many channels."""
        return self.conv(2 * channels, 3)

    def linear(self, filters: int) -> int:
        return self.add(Conv(filters, batch_norm=False, activation="linear"))

    def pool(self, size: int, stride: int) -> int:
        return self.add(MaxPool(size, stride, padding=size - 1))

    def route(self, *sources: int) -> int:
        return self.add(Route(sources))

    def graph(self) -> Graph:
        return Graph(tuple(self.layers))


class MobileBuilder(Builder):
    def mix(self, channels: int) -> int:
        """Each channel's cells first, and then each cell's channels, for a small part of the arithmetic."""
        self.conv(channels, 3, groups=channels)
        return self.conv(channels, 1)


def darknet53(net: Builder) -> list[int]:
    """The backbone. Returns its feature maps at strides 8, 16 and 32."""
    net.conv(32, 3)
    stages = []
    for channels, blocks in [(64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)]:
        net.conv(channels, 3, stride=2)
        for _ in range(blocks):
            residual_block(net, channels)
        stages.append(net.last)
    return stages[-3:]


def residual_block(net: Builder, channels: int) -> None:
    block_input = net.last
    net.conv(channels // 2, 1)
    net.conv(channels, 3)
    net.add(Shortcut(block_input))


def mobilenet_v2(net: Builder) -> list[int]:
    """The mobile backbone (Sandler et al., 2018). Returns its feature maps at strides 8, 16 and 32."""
    channels = 32
    net.conv(channels, 3, stride=2, activation="relu6")
    stages = []
    for expansion, filters, blocks, stride in MOBILENET_STAGES:
        for block in range(blocks):
            inverted_residual_block(net, channels, expansion, filters, 1 if block else stride)
            channels = filters
        stages.append(net.last)
    return [stages[2], stages[4], net.conv(1280, 1, activation="relu6")]


def inverted_residual_block(net: Builder, channels: int, expansion: int, filters: int, stride: int) -> None:
    block_input = net.last
    wide = channels * expansion
    if expansion > 1:
        net.conv(wide, 1, activation="relu6")
    net.conv(wide, 3, stride, groups=wide, activation="relu6")
    net.conv(filters, 1, activation="linear")
    if stride == 1 and filters == channels:
        net.add(Shortcut(block_input))


def feature_pyramid(
    net: Builder, features: Sequence[int], classes: int, anchors: Anchors, width: int = 512, spp: bool = False
) -> None:
    """The FPN: predict on the coarsest map, then carry what it knows up to each finer map and predict again."""
    fine, middle, _ = features
    mixed = five_convolutions(net, width, spp)
    head(net, width, Yolo(anchors, (6, 7, 8), classes))
    for lateral, channels, mask in [(middle, width // 2, (3, 4, 5)), (fine, width // 4, (0, 1, 2))]:
        upsample_and_join(net, mixed, lateral, channels)
        mixed = five_convolutions(net, channels)
        head(net, channels, Yolo(anchors, mask, classes))


def five_convolutions(net: Builder, channels: int, spp: bool = False) -> int:
    net.conv(channels, 1)
    net.mix(channels)
    net.conv(channels, 1)
    if spp:
        spatial_pyramid_pooling(net)
        net.conv(channels, 1)
    net.mix(channels)
    return net.conv(channels, 1)


def upsample_and_join(net: Builder, coarse: int, lateral: int, channels: int) -> None:
    net.route(coarse)
    net.conv(channels, 1)
    net.route(net.add(Upsample(2)), lateral)


def spatial_pyramid_pooling(net: Builder) -> None:
    """Join a map with its maxima over 5, 9 and 13 cells, so that each cell sees far around it."""
    source = net.last
    pooled = [net.pool(5, 1)]
    for size in (9, 13):
        net.route(source)
        pooled.append(net.pool(size, 1))
    net.route(*reversed(pooled), source)


def head(net: Builder, channels: int, yolo: Yolo) -> None:
    net.mix(channels)
    net.linear(yolo.channels)
    net.add(yolo)


def yolov3(classes: int = 80, anchors: Anchors = ANCHORS, spp: bool = False) -> Graph:
    net = Builder()
    feature_pyramid(net, darknet53(net), classes, anchors, spp=spp)
    return net.graph()


def yolov3_spp(classes: int = 80, anchors: Anchors = ANCHORS) -> Graph:
    return yolov3(classes, anchors, spp=True)


def yolov3_tiny(classes: int = 80, anchors: Anchors = TINY_ANCHORS) -> Graph:
    net = Builder()
    for channels in (16, 32, 64, 128, 256):
        lateral = net.conv(channels, 3)
        net.pool(2, 2)
    net.conv(512, 3)
    net.pool(2, 1)
    net.conv(1024, 3)
    mixed = net.conv(256, 1)
    head(net, 256, Yolo(anchors, (3, 4, 5), classes))
    upsample_and_join(net, mixed, lateral, 128)
    head(net, 128, Yolo(anchors, (0, 1, 2), classes))
    return net.graph()


def yolov3_mobile(classes: int = 20, anchors: Anchors = ANCHORS) -> Graph:
    net = MobileBuilder()
    feature_pyramid(net, mobilenet_v2(net), classes, anchors, width=256)
    return net.graph()


def mobilenet_backbone() -> Graph:
    net = Builder()
    mobilenet_v2(net)
    return net.graph()


def darknet53_classifier(classes: int = 1000) -> Graph:
    net = Builder()
    darknet53(net)
    net.add(AvgPool())
    net.linear(classes)
    net.add(Softmax())
    return net.graph()


ARCHITECTURES: dict[str, Callable[..., Graph]] = {
    "yolov3": yolov3,
    "yolov3-spp": yolov3_spp,
    "yolov3-tiny": yolov3_tiny,
    "yolov3-mobile": yolov3_mobile,
    "darknet53": darknet53_classifier,
    "mobilenetv2": mobilenet_backbone,
}

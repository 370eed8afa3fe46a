"""Before the first image, every kernel that a model may use is compiled, run, and compared with the plain version.

The plain versions run on the CPU in float32, at sizes that take a fraction of a second.
"""

import copy
import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from yolov3 import bundled
from yolov3.backends.torch.devices import Device, Mismatch, PrecisionMismatch
from yolov3.backends.torch.fused.convolution import Convolution
from yolov3.backends.torch.fused.network import FusedNetwork, from_map, to_map
from yolov3.backends.torch.fused.selection import BLOCK, DeviceSelector, pack_rule, read_selections
from yolov3.backends.torch.plain import plain_network, run_plain, to_input
from yolov3.errors import ModelError
from yolov3.media.images import read_image
from yolov3.model.model import Model
from yolov3.model.network import ConvBlock, Network
from yolov3.ops.candidates import HeadLayout, Selection, Thresholds, decode_heads, select_boxes
from yolov3.ops.resizing import scaled
from yolov3.ops.size import Size

LAYER_OUTPUT = Size(13, 11)  # two images of it are more than the tallest tile, and fill no tile exactly
LAYER_TOLERANCE = 5e-3  # at any one value, against the largest; float16's rounding gives a tenth of it
NETWORK_TOLERANCE = 0.1  # a deep network of random weights amplifies that rounding to 0.02
NETWORK_CELLS = Size(4, 3)


def check_network(model: Model, network: FusedNetwork, device: Device) -> None:
    plain = plain_network(model, torch.device("cpu"), torch.float)
    kinds = {(x.layer, x.channels, x.adds, x.is_stem): index for index, x in network.convolutions.items()}
    for index in kinds.values():
        _check_layer(index, network.convolutions[index], plain.blocks[index], device)
    _check_whole(model, network, plain, device)


def _check_layer(index: int, convolution: Convolution, plain: ConvBlock, device: Device) -> None:
    """With each of its tiles, since which of them runs depends on the batch."""
    layer = convolution.layer
    plain = copy.deepcopy(plain)
    plain.conv.weight.copy_(plain.conv.weight.half())  # what that rounding costs is no fault of a kernel's
    rng = np.random.default_rng(index)
    reach = layer.dilation * (layer.size - 1) + 1 - 2 * layer.padding
    width, height = (max((side - 1) * layer.stride + reach, 1) for side in LAYER_OUTPUT)
    if convolution.is_stem:
        inputs = torch.from_numpy(rng.integers(0, 256, (2, height, width, 3), np.uint8))
        expected = plain(to_input(inputs, torch.float))
    else:
        inputs = _random_map(rng, (2, convolution.channels, height, width))
        expected = plain(from_map(inputs, convolution.channels).float())
    arguments = [inputs]
    if convolution.adds:
        arguments.append(_random_map(rng, expected.shape))
        expected = expected + from_map(arguments[1], layer.filters)
    if not expected.half().isfinite().all():
        raise PrecisionMismatch(f"layer {index} has values that float16 cannot hold")
    uploaded = [device.upload(argument.numpy()) for argument in arguments]
    tolerance = LAYER_TOLERANCE * max(expected.abs().max().item(), 1)
    # All at once, or a tile that wrote nothing could pass on what the one before it left in the same memory.
    outputs = device.compute(lambda: [convolution(*uploaded, tile=tile) for tile in convolution.tiles])
    for tile, found in zip(convolution.tiles, outputs):
        difference = from_map(torch.from_numpy(found), layer.filters) - expected
        if not (difference.abs().max() <= tolerance and np.isfinite(found).all()):
            raise Mismatch(f"layer {index} differs from the plain module, with tiles of {tile.rows}x{tile.columns}")


def _check_whole(model: Model, network: FusedNetwork, plain: Network, device: Device) -> None:
    photo = scaled(read_image(bundled.SAMPLE_PHOTO).pixels, _small_size(model))
    batch = np.stack([photo, photo[::-1]])
    pixels = device.upload(batch)
    outputs = device.compute(lambda: [output.float() for output in network(pixels)])
    for found, expected in zip(outputs, run_plain(plain, torch.float, torch.from_numpy(batch)), strict=True):
        if not (torch.from_numpy(found) - expected).norm() <= NETWORK_TOLERANCE * expected.norm():
            raise PrecisionMismatch("in float16, the network's outputs differ from the plain module's")


def _small_size(model: Model) -> Size:
    size = Size(*(min(cells * model.graph.stride, side) for cells, side in zip(NETWORK_CELLS, model.size)))
    try:
        model.graph.shapes(size)
    except ModelError:
        return model.size
    return size


def check_selection(layouts: list[HeadLayout], selector: DeviceSelector, device: Device) -> None:
    """On random heads, whose lists of candidates are longer than the kernels' blocks."""
    rng = np.random.default_rng(0)
    classes = layouts[0].classes
    rows = 13
    columns = math.ceil(1.5 * BLOCK / (rows * sum(len(layout.anchors) for layout in layouts)))
    channels = [len(layout.anchors) * layout.channels_per_anchor for layout in layouts]
    maps = [_random_map(rng, (2, count, rows, columns)).numpy() for count in channels]
    uploaded = [device.upload(padded)[..., :count] for padded, count in zip(maps, channels)]
    heads = [padded[..., :count].astype(np.float32) for padded, count in zip(maps, channels)]
    decoded = [decode_heads(own_heads, layouts) for own_heads in zip(*heads)]
    every_class = Thresholds(0.25, 0.45, 8)
    much_overlap = Thresholds(0.001, 0.01, 20, (0,))
    few_pass = Thresholds(0.68, 0.45, 300, (classes - 1,))
    one_label = Thresholds(0.25, 0.1, 8, agnostic=True, diou_beta=0.6)
    for thresholds in (every_class, much_overlap, few_pass, one_label):
        rule = device.upload(pack_rule(thresholds, classes))
        (kept,) = device.compute(partial(lambda *rest: [selector(uploaded, *rest)], rule, thresholds.agnostic))
        for found, (xyxy, scores) in zip(read_selections(kept, thresholds.max_det), decoded, strict=True):
            if not (found and are_alike(found, select_boxes(xyxy, scores, thresholds))):
                raise Mismatch("the boxes differ from those of the plain score filter and NMS")


def are_alike(found: Selection, expected: Selection) -> bool:
    """Boxes whose scores differ only by rounding may come in either order."""
    if found.is_capped != expected.is_capped or len(found.boxes.xyxy) != len(expected.boxes.xyxy):
        return False
    scores = [[x.best_score, *x.boxes.confidence] for x in (found, expected)]
    rows = [np.column_stack(x.boxes) for x in (found, expected)]
    matches = np.isclose(rows[0][:, None], rows[1], rtol=1e-4, atol=1e-2).all(2)
    return bool(np.allclose(scores[0], scores[1], rtol=1e-4) and matches.any(0).all())


def _random_map(rng: np.random.Generator, shape: tuple[int, ...]) -> Tensor:
    return to_map(torch.from_numpy(rng.standard_normal(shape, np.float32)).half())

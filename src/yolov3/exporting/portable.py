"""The same function, in layers that every reader of Darknet files knows."""

from dataclasses import replace

import numpy as np

from yolov3.model.architectures import Builder
from yolov3.model.graph import IMAGE
from yolov3.model.layers import Activation, Conv, Multiply, Shortcut, Sum, renumbered
from yolov3.model.model import ConvWeights, Model


def with_portable_activations(model: Model) -> Model:
    """OpenCV refuses ReLU6, hard sigmoid and hard swish, and a Darknet that lacks one takes it for ReLU.

    All three clip, and min(relu(x), top) equals top - relu(top - relu(x)).
    """
    net = Builder()
    moved = {IMAGE: IMAGE}
    weights = {}
    channels_of = model.graph.channels()

    def add_affine(channels: int, gain: float, bias: float, activation: Activation) -> None:
        index = net.add(Conv(channels, groups=channels, batch_norm=False, activation=activation))
        weights[index] = ConvWeights(
            np.full((channels, 1, 1, 1), gain, np.float32), np.full(channels, bias, np.float32)
        )

    def add_ceiling(channels: int, top: float) -> None:
        add_affine(channels, -1, top, "relu")
        add_affine(channels, -1, top, "linear")

    for index, original in enumerate(model.graph.layers):
        layer = renumbered(original, moved.__getitem__)
        if index in model.weights:
            weights[net.last + 1] = model.weights[index]
        match layer:
            case Conv() | Shortcut() | Sum() | Multiply() if layer.activation == "relu6":
                net.add(replace(layer, activation="relu"))
                add_ceiling(channels_of[index], 6)
            case Conv() | Shortcut() | Sum() | Multiply() if layer.activation in ("hard_sigmoid", "hard_swish"):
                linear = net.add(replace(layer, activation="linear"))
                add_affine(channels_of[index], 1 / 6, 0.5, "relu")
                add_ceiling(channels_of[index], 1)
                if layer.activation == "hard_swish":
                    net.add(Multiply(linear, "per_value"))
            case _:
                net.add(layer)
        moved[index] = net.last
    return replace(model, graph=net.graph(), weights=weights)

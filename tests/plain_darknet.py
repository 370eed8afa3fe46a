"""Darknet's arithmetic as plain loops over its own memory layout, from the text of a cfg and the bytes of its weights.

It shares no code with the package. Only the convolutions borrow PyTorch's.
"""

import itertools
import math
import re

import numpy as np
import torch


def logistic(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {
    "linear": lambda x: x,
    "leaky": lambda x: np.where(x > 0, x, x / 10),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "logistic": logistic,
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "hard_sigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "hard_mish": lambda x: np.where(x > 0, x, np.where(x > -2, x * x / 2 + x, 0)),
}


def predictions(cfg, weights, pixels):
    """For each cell and anchor of each head: the centre and size in pixels, and then each class's score."""
    floats = iter(np.frombuffer(weights, "<f4", offset=20).astype(float))

    def take(*shape):
        return np.fromiter(floats, float, math.prod(shape)).reshape(shape)

    x = pixels.transpose(2, 0, 1) / 255
    maps = []
    rows = []
    for name, body in re.findall(r"\[(\w+)\]([^[]*)", cfg)[1:]:
        keys = dict(re.findall(r"(\w+)=(.*)", body))
        named = [maps[int(index)] for index in re.findall(r"-?\d+", keys.get("from", keys.get("layers", "")))]
        if name == "convolutional":
            x = convolution(x, keys, take)
        elif name == "shortcut":
            x = shortcut([x, *named], keys, take)
        elif name in ("scale_channels", "sam"):
            x = named[0] * x
        elif name == "avgpool":
            x = x.mean((1, 2), keepdims=True)
        elif name == "route":
            x = np.concatenate(named)
        elif name in ("reorg", "reorg3d"):
            x = reorg(x, int(keys["stride"]), is_old=name == "reorg")
        else:
            rows += head(x, name, keys, stride=pixels.shape[0] / x.shape[1])
        x = ACTIVATIONS[keys.get("activation", "linear")](x)
        maps.append(x)
    assert next(floats, None) is None
    return np.array(rows)


def convolution(x, keys, take):
    filters, size, stride, groups = (int(keys.get(key, 1)) for key in ("filters", "size", "stride", "groups"))
    bias = take(filters, 1, 1)
    gamma, mean, variance = take(3, filters, 1, 1) if "batch_normalize" in keys else (1, 0, 1 - 1e-5)
    kernel = take(filters, len(x) // groups, size, size)
    y = torch.conv2d(torch.tensor(x), torch.tensor(kernel), None, stride, size // 2, 1, groups).numpy()
    return (y - mean) / np.sqrt(variance + 1e-5) * gamma + bias


def shortcut(terms, keys, take):
    out = np.zeros_like(terms[0])
    weighting = keys.get("weights_type")
    count = len(out) if weighting == "per_channel" else 1
    weights = take(len(terms), count) if weighting else np.ones((len(terms), 1))
    for channel in range(len(out)):
        own = weights[:, channel % count]
        if (normalization := keys.get("weights_normalization", "none")) != "none":
            own = np.maximum(own, 0) if normalization == "relu" else np.exp(own - own.max())
            own = own / (own.sum() + 0.0001)
        for weight, term in zip(own, terms):
            if channel < len(term):
                out[channel] += weight * term[channel]
    return out


def reorg(x, stride, is_old):
    """Both run one loop over the output's shape, but the old layer passes it the input's."""
    shape = len(x) * stride**2, x.shape[1] // stride, x.shape[2] // stride
    channels, height, width = x.shape if is_old else shape
    depth = channels // stride**2
    source = x.ravel()
    out = []
    for k, j, i in itertools.product(range(channels), range(height), range(width)):
        offset, channel = divmod(k, depth)
        row = j * stride + offset // stride
        column = i * stride + offset % stride
        out.append(source[(channel * height * stride + row) * width * stride + column])
    return np.reshape(out, shape)


def head(x, name, keys, stride):
    anchors = np.array(keys["anchors"].split(","), float).reshape(-1, 2) * (stride if name == "region" else 1)
    if "mask" in keys:
        anchors = anchors[list(map(int, keys["mask"].split(",")))]
    scale = float(keys.get("scale_x_y", 1))
    for row, column in np.ndindex(x.shape[1:]):
        for anchor, raw in zip(anchors, x[:, row, column].reshape(len(anchors), -1)):
            certainty = 1
            if name == "Gaussian_yolo":
                certainty = 1 - logistic(raw[[1, 3, 5, 7]]).sum() / 4
                raw = np.delete(raw, [1, 3, 5, 7])
            values = raw if "new_coords" in keys else logistic(raw)
            centre = ((column, row) + values[:2] * scale - (scale - 1) / 2) * stride
            size = anchor * (4 * raw[2:4] ** 2 if "new_coords" in keys else np.exp(raw[2:4]))
            classes = np.exp(raw[5:]) / np.exp(raw[5:]).sum() if name == "region" else values[5:]
            yield [*centre, *size, *(certainty * values[4] * classes)]


def detections(rows, conf, threshold, beta):
    """The (score, class, row number) of each box that NMS keeps, best first."""
    kept = []
    passed = [(score, label, number) for (number, label), score in np.ndenumerate(rows[:, 4:]) if score > conf]
    for score, label, number in sorted(passed, reverse=True):
        rivals = (rows[other] for _, other_label, other in kept if other_label == label)
        if not any(overlap(rows[number], rival, beta) > threshold for rival in rivals):
            kept.append((score, label, number))
    return kept


def overlap(a, b, beta):
    lows = np.array([a[:2] - a[2:4] / 2, b[:2] - b[2:4] / 2])
    highs = np.array([a[:2] + a[2:4] / 2, b[:2] + b[2:4] / 2])
    shared = np.maximum(highs.min(0) - lows.max(0), 0).prod()
    iou = shared / (a[2] * a[3] + b[2] * b[3] - shared)
    return iou - (math.dist(a[:2], b[:2]) / math.dist(lows.min(0), highs.max(0))) ** (2 * beta) if beta else iou

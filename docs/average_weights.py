"""Average the weights of models that were trained from one another: OUT MODEL=SHARE...

Each layer is averaged over the models that have it, so a backbone counts only in the backbone. The first model must
have all the layers. This is how the built-in model was made; see yolov3-mobile.md.
"""

import sys
from dataclasses import replace

import numpy as np

from yolov3 import Model, load_model, save_model
from yolov3.model.model import ConvWeights
from yolov3.training.calibration import uncalibrated


def average(shares: dict[Model, float]) -> Model:
    first = next(iter(shares))
    weights = {}
    for index in first.weights:
        owners = [model for model in shares if index in model.weights]
        layers = [model.weights[index].arrays() for model in owners]
        own_shares = np.array([shares[model] for model in owners], np.float32)
        arrays = {name: np.average([layer[name] for layer in layers], 0, own_shares) for name in layers[0]}
        weights[index] = ConvWeights(**arrays)
    return replace(first, weights=weights)


if __name__ == "__main__":
    out, *parts = sys.argv[1:]
    pairs = [part.rsplit("=", 1) for part in parts]
    save_model(average({uncalibrated(load_model(name)): float(share) for name, share in pairs}), out)

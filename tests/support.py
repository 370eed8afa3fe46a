"""Small models and datasets whose right answers are known."""

import json
import os
import signal
from pathlib import Path

import numpy as np
from PIL import Image

from yolov3.model.graph import Graph
from yolov3.model.layers import Conv, Yolo
from yolov3.model.model import ConvWeights, Model
from yolov3.ops.size import Size

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("YOLOV3_TEST_DATA", ROOT.parent / "shared" / "data"))
REAL_MODELS = ["MobileNetV2-YOLOv3-Nano-coco", "yolo-fastest-1.1"]
RED, BLUE, YELLOW, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 0), (255, 255, 255)
CELL = 16


def square_finder(names=("red", "blue"), size=(128, 128), resize="rect"):
    """Finds bright 16-pixel squares that fill a cell. Red is class 0 and blue class 1, so white is both."""
    layers = (
        Conv(2, CELL, CELL, batch_norm=False, activation="linear"),
        Conv(2, batch_norm=False, activation="relu6"),
        Conv(7, batch_norm=False, activation="linear"),
        Yolo(((16, 16),), (0,), 2),
    )
    means = np.zeros((2, 3, CELL, CELL), np.float32)
    means[0, 0] = means[1, 2] = 1 / CELL**2
    is_bright = 30 * np.eye(2, dtype=np.float32)[..., None, None]
    head = np.zeros((7, 2, 1, 1), np.float32)
    head[4], head[5, 0], head[6, 1] = 2, 2, 2
    weights = {
        0: ConvWeights(means, np.zeros(2, np.float32)),
        1: ConvWeights(is_bright, np.full(2, -20, np.float32)),
        2: ConvWeights(head, np.array([0, 0, 0, 0, -6, -6, -6], np.float32)),
    }
    return Model(Graph(layers), weights, tuple(names), Size(*size), resize)


def squares(*cells, size=(128, 64), scale=1):
    """A black image with a square at each (column, row, colour)."""
    pixels = np.zeros((size[1] * scale, size[0] * scale, 3), np.uint8)
    for column, row, colour in cells:
        left, top, right, bottom = (value * scale for value in box_of(column, row))
        pixels[top:bottom, left:right] = colour
    return pixels


def box_of(column, row):
    return [column * CELL, row * CELL, (column + 1) * CELL, (row + 1) * CELL]


def save(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        text if isinstance(text, bytes) else (text if isinstance(text, str) else json.dumps(text)).encode()
    )
    return path


def hear_signals():
    """For a child process. A background shell, or nohup, would have these ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def voc_xml(objects, size=(128, 64), filename=""):
    """`objects` are (name, xmin, ymin, xmax, ymax) and perhaps more XML."""
    items = "".join(
        f"<object><name>{name}</name>{''.join(more)}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2, *more in objects
    )
    header = f"<filename>{filename}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{header}\n{items}</annotation>"


def square_dataset(root, count=8, names=("red", "blue")):
    """A YOLO dataset that `square_finder` gets all right."""
    rng = np.random.default_rng(0)
    for split in ("train", "val"):
        for index in range(count):
            cells = [(int(x), int(rng.integers(4)), label) for label, x in enumerate(rng.choice(8, 2, replace=False))]
            save(
                squares(*((x, y, (RED, BLUE)[label]) for x, y, label in cells)),
                root / f"images/{split}/{split}{index}.png",
            )
            rows = [f"{label} {(x + 0.5) / 8} {(y + 0.5) / 4} 0.125 0.25\n" for x, y, label in cells]
            write(root / f"labels/{split}/{split}{index}.txt", "".join(rows))
    write(root / "data.yaml", f"train: images/train\nval: images/val\nnames: {json.dumps(names)}\n")
    return root


def reference(model, batch, dtype=None):
    """The plain PyTorch module's outputs, laid out as a back end's. It computes in float64 by default."""
    import torch  # not at the top, since the video tests also run on a base install

    from yolov3.model.network import Network

    dtype = dtype or torch.float64
    network = Network(model.graph, model.weights).eval().to(dtype)
    with torch.no_grad():
        return [x.permute(0, 2, 3, 1).numpy() for x in network(torch.tensor(batch).permute(0, 3, 1, 2).to(dtype) / 255)]


def error(found, exact):
    assert [x.shape for x in found] == [x.shape for x in exact]
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, exact))


def noise(width, height, count=1, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, height, width, 3), np.uint8)


def photos(size, count=2):
    paths = sorted((DATA / "coco/val2017").iterdir())[:count]
    return np.stack([np.asarray(Image.open(path).convert("RGB").resize(size)) for path in paths])


def calibrated(model, batch):
    """The model with batch-norm statistics from one pass over `batch`, as a trained one has."""
    import torch

    from yolov3.model.network import Network

    network = Network(model.graph, model.weights)
    for block in network.blocks.values():
        if block.norm:
            block.norm.momentum = 1
    with torch.no_grad():
        network(torch.tensor(batch).permute(0, 3, 1, 2) / 255)
    return Model(model.graph, network.weights(), model.names, model.size, model.resize)

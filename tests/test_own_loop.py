"""The network and the loss in a plain PyTorch loop, for each kind of head."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import BLUE, RED, box_of, squares
from training_support import CFG

from yolov3 import Yolov3Error, load_model
from yolov3.model.graph import Graph, Yolo
from yolov3.model.model import Model, seeded_weights
from yolov3.ops.boxes import iou
from yolov3.ops.candidates import Thresholds, decode_heads, select_boxes
from yolov3.ops.size import Size
from yolov3.training.heads import with_class_count
from yolov3.training.loss import YoloLoss
from yolov3.training.torch_model import TorchModel

SMALL = load_model(CFG, allow_untrained=True).graph
IMAGES = torch.tensor(squares((0, 1, RED), (3, 2, BLUE), size=(64, 64))).permute(2, 0, 1)[None] / 255
TARGETS = [{"boxes": torch.tensor([box_of(0, 1), box_of(3, 2)]), "labels": torch.tensor([0, 1])}]


def model_with(*kinds):
    kinds = iter(kinds)
    layers = [replace(layer, kind=next(kinds)) if isinstance(layer, Yolo) else layer for layer in SMALL.layers]
    graph = with_class_count(Graph(tuple(layers)), 1)
    return Model(graph, seeded_weights(graph), ("thing",), Size(64, 64))


@pytest.mark.parametrize(
    ("kind", "recipe"),
    [
        ("yolo", "modern"),
        ("new_coords", "modern"),
        ("new_coords", "paper"),
        ("region", "modern"),
        ("gaussian", "paper"),
    ],
)
def test_each_kind_of_head_learns_what_detection_decodes(kind, recipe):
    network = TorchModel(model_with(kind, kind), classes=["red", "blue"])
    loss = YoloLoss(network.graph, {"recipe": recipe})
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(50):
        optimizer.zero_grad()
        sum(loss(network(IMAGES), TARGETS).values()).backward()
        optimizer.step()

    model = network.to_model()
    heads = [head[0].permute(1, 2, 0).detach().numpy() for head in network(IMAGES)]
    found = select_boxes(*decode_heads(heads, model.graph.head_layouts()), Thresholds(0.4, 0.45, 10)).boxes
    assert model.names == ("red", "blue") and sorted(found.class_id) == [0, 1]
    assert iou(found.xyxy, TARGETS[0]["boxes"].numpy()[found.class_id]).min() > 0.7
    assert np.array_equal(model.weights[0].kernel, network.blocks[0].conv.weight.detach())


def test_mistakes_are_named():
    with pytest.raises(Yolov3Error, match="mixes region and yolo heads"):
        TorchModel(model_with("yolo", "region"), classes=["a"])
    with pytest.raises(Yolov3Error, match="list of names"):
        TorchModel(model_with("yolo", "yolo"), classes="cat")
    network = TorchModel(model_with("yolo", "yolo"))
    for targets, message in [
        (TARGETS, "from 0 to 0"),
        (TARGETS * 2, "targets for 2"),
        ([{"boxes": [[0, 0, 5, 5]], "labels": []}], "as many labels as boxes"),
    ]:
        with pytest.raises(Yolov3Error, match=message):
            YoloLoss(network.graph)(network(IMAGES), targets)

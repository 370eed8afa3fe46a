"""The network and the loss in a plain PyTorch loop, for each kind of head."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from darknet_cfgs import seeded_model
from support import BLUE, RED, box_of, noise, reference, square_dataset, squares
from training_support import CFG

from yolov3 import TorchModel, YoloLoss, Yolov3Error, load_model, save_model, train
from yolov3.model.graph import Graph
from yolov3.model.layers import Yolo
from yolov3.model.model import Model, seeded_weights
from yolov3.ops.boxes import iou
from yolov3.ops.candidates import Thresholds, decode_heads, select_boxes
from yolov3.ops.size import Size
from yolov3.training.heads import with_class_count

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


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["new_coords", "yolov2", "attention", "hard", "weighted"])
def test_train_takes_every_darknet_layer_and_head(name, tmp_path):
    old = seeded_model(name, tmp_path)
    save_model(old, tmp_path / "old.safetensors")
    data = square_dataset(tmp_path / "data", 4)
    kinds = {head.kind for head in old.graph.heads.values()}
    plain = load_model(train(data, tmp_path / "old.safetensors", epochs=2, batch=2, freeze=0, out=tmp_path / "a").model)
    assert {head.kind for head in plain.graph.heads.values()} == kinds
    assert [
        index for index in old.weights if np.array_equal(old.weights[index].kernel, plain.weights[index].kernel)
    ] == []

    options = {"epochs": 1, "keep_classes": "all", "out": tmp_path / "b"}
    if kinds == {"region"}:
        with pytest.raises(Yolov3Error, match="region"):
            train(data, tmp_path / "old.safetensors", **options)
        return
    save_model(load_model(train(data, tmp_path / "old.safetensors", **options).model), tmp_path / "grown.weights")
    grown = load_model(tmp_path / "grown.weights")
    before, after = (
        decode_heads([head[0] for head in reference(model, noise(64, 64))], model.graph.head_layouts())[1]
        for model in (old, grown)
    )
    assert np.allclose(after[: len(before), : len(old.names)], before)

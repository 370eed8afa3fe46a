import inspect

import pytest
import yaml
from support import square_finder, write

from yolov3 import Yolov3Error, pretrain, train
from yolov3.options.declaration import members
from yolov3.options.training import Settings
from yolov3.training.resolving import default_batch, resolve
from yolov3.training.run_folder import RunFolder
from yolov3.training.schedule import rate_factor
from yolov3.training.settings import chosen_settings, make_settings, resumed_settings
from yolov3.training.starting import Start
from yolov3.utils.files import read_yaml


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epoch": 3}, "did you mean 'epochs'"),
        ({"epochs": 3, "minutes": 1}, "not both"),
        ({"batch": "2.5"}, "whole number"),
        ({"lr": "fast"}, "lr must be a number"),
        ({"lr": "nan"}, "lr must be a number"),
        ({"ema": "maybe"}, "ema must be true or false"),
        ({"optimizer": "lion"}, "muon"),
        ({"zoom": 2}, "a pair"),
        ({"zoom": "1,2,3"}, "a pair"),
    ],
)
def test_bad_settings(given, message):
    with pytest.raises(Yolov3Error, match=message):
        make_settings(given)


@pytest.mark.parametrize("function", [train, pretrain])
def test_a_wrong_keyword_or_type_is_named(function):
    assert inspect.signature(function).parameters["mixup"].default == 0.15
    with pytest.raises(Yolov3Error, match="did you mean 'epochs'"):
        function("data", epoch="ten")
    with pytest.raises(Yolov3Error, match="epochs must be a whole number"):
        function("data", epochs="ten")
    with pytest.raises(Yolov3Error, match="callbacks must be a list"):
        function("data", callbacks=[print])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ema: No", {"ema": False}),
        ("multi-scale: on", {"multi_scale": True}),
        ("scratch: 1", {"scratch": True}),
        ("lr: .5", {"lr": 0.5}),
        ("lr: 1e-4", {"lr": 1e-4}),
        ("epochs: 1e2", {"epochs": 100}),
        ("seed: 007", {"seed": 7}),
        ("device: 0", {"device": "0"}),
        ("model: 007", {"model": "007"}),
        ("imgsz: 416", {"imgsz": "416x416"}),
        ("imgsz: [608, 352]", {"imgsz": "608x352"}),
        ("zoom: [2, .5]", {"zoom": (0.5, 2)}),
        ("zoom: (0.5, 2)", {"zoom": (0.5, 2)}),
        ("zoom: 0.5,2", {"zoom": (0.5, 2)}),
        ("minutes: null", {}),
        ("minutes:", {}),
    ],
)
def test_settings_as_people_write_them(tmp_path, line, expected):
    assert chosen_settings(read_yaml(write(tmp_path / "a.yaml", line))) == expected


def test_flags_overrule_the_file_and_the_file_the_recipe():
    settings = make_settings({"recipe": "paper", "epochs": "5", "lr": "1e-4", "hue": "0"}, {"minutes": 2, "hue": 0.2})
    assert settings.items() >= {"minutes": 2, "lr": 1e-4, "hue": 0.2, "optimizer": "sgd"}.items()
    assert "epochs" not in settings
    saved = {"recipe": "modern", "positives": 4, "seed": 7}
    assert make_settings(saved, {"recipe": "paper"}) == make_settings({"recipe": "paper", "seed": 7})
    assert "lr" not in make_settings({"recipe": "paper", "optimizer": "adamw"})


def test_resolved_settings_are_whole_and_survive_their_file(tmp_path):
    settings = resolve(make_settings({"data": "d", "device": "cpu"}), Start(square_finder(), 0), 100, 1)
    optional = {"minutes", "model", "cfg", "names", "classes", "rename", "keep_classes", "tile", "tile_size"}
    assert members(Settings).keys() - settings.keys() == optional
    assert None not in settings.values()
    RunFolder(tmp_path).write_settings(settings)
    assert yaml.safe_load((tmp_path / "settings.yaml").read_text())["epochs"] == 200
    assert make_settings(read_yaml(tmp_path / "settings.yaml"), {"threads": settings["threads"]}) == settings


def test_a_resumed_run_chooses_again_for_another_device():
    stored = {"device": "cpu", "precision": "fp32", "workers": 0, "lr": 0.1}
    assert resumed_settings(stored, {"device": "cpu"}).items() >= stored.items()
    moved = resumed_settings(stored, {"device": "cuda"})
    assert moved["precision"] == "auto" and "workers" not in moved and moved["lr"] == 0.1


@pytest.mark.parametrize(
    ("images", "gigabytes", "batch"), [(300, 80, 16), (4000, 80, 32), (10**5, 80, 64), (10**5, 24, 32), (10**5, 4, 16)]
)
def test_the_default_batch_suits_the_card_and_the_dataset(images, gigabytes, batch):
    assert default_batch(square_finder(size=(416, 416)), images, gigabytes << 30) == batch


def test_schedules():
    paper = make_settings({"recipe": "paper"})
    assert [rate_factor(paper, x) for x in (0.024, 0.5, 0.85, 0.95)] == pytest.approx([1 / 16, 1, 0.1, 0.01])
    rates = [rate_factor(make_settings({}), x) for x in (0, 0.05, 0.5, 1)]
    assert rates == pytest.approx([0.02, 1, 0.51, 0.02], abs=0.01)

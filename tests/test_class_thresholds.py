"""`conf` for each class, a model's own defaults, and `agnostic`, by every way in."""

import json
from dataclasses import replace

import numpy as np
import pytest
from fastapi.testclient import TestClient
from support import BLUE, RED, WHITE, save, square_finder, squares

from yolov3 import Detector, Yolov3Error, save_model
from yolov3.options.confidence import as_text, parse_conf
from yolov3.serving.app import make_app

FAINT = squares((1, 1, (200, 0, 0)), (5, 2, (0, 0, 200)))  # each scores between 0.25 and 0.8


@pytest.mark.parametrize(
    ("conf", "labels"),
    [
        ("0.1", {"red", "blue"}),
        ("red=0.9", {"blue"}),
        ("0.9,red=0.1", {"red"}),
        (" Red = .1 , 0.9,", {"red"}),
        ("1=0.9", {"red"}),
        ({"blue": 0.9}, {"red"}),
        ({"*": 0.9, np.int64(1): np.float32(0.1)}, {"blue"}),
        ({}, {"red", "blue"}),
    ],
)
def test_each_class_has_its_threshold(detector, conf, labels):
    assert set(detector(FAINT, conf=conf).labels) == labels
    assert parse_conf(as_text(conf) or {}) == pytest.approx(parse_conf(conf))


@pytest.mark.parametrize(
    ("conf", "message"),
    [
        ("red=40", "from 0 to 1"),
        ("red:0.4", "person=0.4"),
        ("red=", "from 0 to 1"),
        ("", "from 0 to 1"),
        ("0,1", "two thresholds"),
        ("red=0.1,red=0.2", "two thresholds"),
        ("redd=0.4", "did you mean 'red'"),
        ({"red": None}, "from 0 to 1"),
        ([0.1, 0.2], "from 0 to 1"),
        (True, "from 0 to 1"),
    ],
)
def test_a_bad_threshold_is_named(detector, conf, message):
    with pytest.raises(Yolov3Error, match=message):
        detector(FAINT, conf=conf)


@pytest.mark.parametrize("tile", [False, True])
def test_a_box_under_its_threshold_neither_suppresses_nor_takes_a_place(detector, tile):
    reddish = squares((5, 2, (255, 0, 210)), size=(256, 128)) if tile else squares((5, 2, (255, 0, 210)))
    assert detector(reddish, tile=tile, agnostic=True).labels == ["red"]
    for options in ({"agnostic": True}, {"max_det": 1}):
        found = detector(reddish, tile=tile, conf="red=1", **options)
        assert found.labels == ["blue"] and not found.is_capped


def test_agnostic_keeps_one_label_across_tiles(detector):
    image = squares((7, 1, WHITE), (9, 1, RED), (12, 5, BLUE), size=(416, 128))
    assert [len(detector(image, tile=True, agnostic=agnostic)) for agnostic in (False, True)] == [4, 3]


def test_what_is_given_lies_over_the_servers_and_the_models_thresholds(cli, tmp_path):
    save_model(replace(square_finder(), defaults={"conf": {"*": 0.9, "blue": 0.1}}), path := tmp_path / "m.safetensors")
    image = save(FAINT, tmp_path / "a.png")

    def names(row):
        return {box["name"] for box in row["detections"]}

    client = TestClient(make_app(Detector(path)))
    for conf, expected in {None: {"blue"}, "red=0.1": {"red", "blue"}, "BLUE=0.9": set(), "0.8": set()}.items():
        flags = ["--conf", conf] if conf else []
        assert names(json.loads(cli("detect", image, "-m", path, "--json", *flags).out)) == expected
        answer = client.post("/detect", params={"conf": conf} if conf else {}, content=image.read_bytes())
        assert names(answer.json()) == expected
    assert client.get("/model").json().items() >= {"conf": 0.9, "class_conf": {"blue": 0.1}}.items()

    client = TestClient(make_app(Detector(path), {"conf": "red=0.1"}))
    assert names(client.post("/detect?conf=blue=0.9", content=image.read_bytes()).json()) == {"red"}


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (["0.9", "0.1"], {"red", "blue"}),
        (["0.9", "red=0.1"], {"red"}),
        (["red=0.1", "0.9"], {"red"}),
        (["red=0.1,blue=0.9", "RED=0.9", "blue=0.1"], {"blue"}),
    ],
)
def test_repeated_flags_join_and_the_last_of_a_kind_wins(cli, tmp_path, model_file, values, labels):
    flags = [f"--conf={value}" for value in values]
    row = json.loads(cli("detect", save(FAINT, tmp_path / "a.png"), "-m", model_file, "--json", *flags).out)
    assert {box["name"] for box in row["detections"]} == labels


def test_the_server_reports_class_thresholds_that_are_all_alike(detector):
    alike = dict.fromkeys(detector.names, 0.6)
    assert TestClient(make_app(detector, {"conf": alike})).get("/model").json()["class_conf"] == alike


@pytest.mark.parametrize("blur", [False, True])
def test_a_weak_label_neither_hides_a_strong_one_from_the_tracker_nor_outvotes_it(detector, blur):
    frames = [squares((5, 2, (255, 0, 210)))] * 4 + [squares((5, 2, RED))] * 8
    results = detector.stream(frames, conf="red=1", track=True, blur=blur)
    assert [(found.labels, found.track_id.tolist()) for found in results] == [(["blue"], [1])] * 12


def test_a_model_remembers_to_detect_in_tiles(cli, tmp_path):
    save_model(replace(square_finder(), defaults={"tile": True}), path := tmp_path / "m.safetensors")
    image = save(squares((7, 1, RED), size=(416, 128)), tmp_path / "a.png")
    detector = Detector(path)
    assert [len(detector(image, **given)) for given in ({}, {"tile": False})] == [1, 0]
    assert json.loads(cli("detect", image, "-m", path, "--json", "--no-tile").out)["detections"] == []
    client = TestClient(make_app(detector))
    answers = [client.post(f"/detect{query}", content=image.read_bytes()).json() for query in ("", "?tile=false")]
    assert [len(answer["detections"]) for answer in answers] == [1, 0]

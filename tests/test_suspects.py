"""`data check --model`, on squares whose right labels are known."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from support import BLUE, RED, ROOT, box_of, save, square_dataset, square_finder, squares, voc_xml, write

from yolov3 import Detector, Yolov3Error, find_suspects, open_dataset, save_model
from yolov3.labelling.crops import LABEL_COLOUR, MODEL_COLOUR, SIDE, side_by_side
from yolov3.labelling.mistakes import Box, Suspect, rank_suspects
from yolov3.labelling.opinions import ask_model

RED_BOX = box_of(1, 1)
BLUE_BOX = box_of(5, 2)
MISTAKES = {  # the labels of an image with those two squares, and where the suspect is
    "missing": ([("red", RED_BOX)], BLUE_BOX),
    "wrong_class": ([("blue", RED_BOX), ("blue", BLUE_BOX)], RED_BOX),
    "loose": ([("red", [12, 12, 38, 38]), ("blue", BLUE_BOX)], [12, 12, 38, 38]),
    "spurious": ([("red", RED_BOX), ("blue", BLUE_BOX), ("red", box_of(7, 0))], box_of(7, 0)),
}


def add_image(root, stem, labels, cells=((1, 1, RED), (5, 2, BLUE))):
    save(squares(*cells), root / f"{stem}.png")
    objects = [(name, left + 1, top + 1, right, bottom, *more) for name, (left, top, right, bottom), *more in labels]
    write(root / f"{stem}.xml", voc_xml(objects))


@pytest.fixture
def root(tmp_path):
    for column in range(8):
        cells = [(column, 0, RED), (7 - column, 3, BLUE)]
        add_image(tmp_path / "data", column, [("red", box_of(column, 0)), ("blue", box_of(7 - column, 3))], cells)
    return tmp_path / "data"


def plant(root):
    for kind, (labels, _) in MISTAKES.items():
        add_image(root, kind, labels)
    return {(f"{kind}.png", kind): place for kind, (_, place) in MISTAKES.items()}


def test_the_command_lists_each_mistake_once_under_its_kind(cli, root, model_file, tmp_path):
    expected = plant(root)
    outcome = cli("data", "check", root, "--model", model_file, "--json", "--out", "report")
    suspects = json.loads(outcome.out)["suspects"]
    assert outcome.status == 0
    assert len(suspects) == 4
    assert {(x["file"].rpartition("/")[2], x["kind"]): np.round(x["xyxy"]).tolist() for x in suspects} == expected
    assert [x["score"] for x in suspects] == sorted((x["score"] for x in suspects), reverse=True)
    assert "wrong_class.png: blue that looks like red" in (tmp_path / "report/report.html").read_text()
    assert "suspects" not in json.loads(cli("data", "check", root, "--json").out)
    assert "give --model too" in cli("data", "check", root, "--cfg", "a.cfg").err


def test_the_command_counts_the_suspects_that_it_does_not_print(cli, root, model_file, monkeypatch):
    plant(root)
    monkeypatch.setattr("yolov3.cli.data.MAX_PRINTED_SUSPECTS", 3)
    assert "... and 1 more, which the report lists" in cli("data", "check", root, "--model", model_file).out


def test_right_labels_and_ignored_regions_raise_no_suspicion(root, detector):
    difficult = "<difficult>1</difficult>"
    add_image(root, "difficult", [("red", RED_BOX, difficult), ("blue", BLUE_BOX), ("red", box_of(7, 0), difficult)])
    add_image(root, "crowd", [("red", RED_BOX), ("blue", [40, 0, 128, 64], "<crowd>1</crowd>")])
    add_image(root, "unknown", [("red", RED_BOX), ("navy", BLUE_BOX), ("navy", box_of(7, 0))])
    add_image(root, "background", [], [])
    assert find_suspects(root, detector) == []


def test_a_timid_model_gives_the_same_list(root, detector):
    expected = plant(root)
    dataset = open_dataset(root)
    detections, classes = ask_model(dataset, detector, {})
    timid = {sample: found._replace(confidence=found.confidence / 20) for sample, found in detections.items()}
    assert {(x.file.name, x.kind) for x in rank_suspects(timid, dataset.names, classes)} == set(expected)


def test_one_missing_box_shows_on_a_full_shelf(root, detector):
    cells = [(column, row, RED) for column in range(8) for row in range(4)]
    add_image(root, "shelf", [("red", box_of(column, row)) for column, row, _ in cells[1:]], cells)
    assert [(x.kind, list(x.box.xyxy)) for x in find_suspects(root, detector)] == [("missing", box_of(0, 0))]


def test_classes_that_a_joined_dataset_never_labelled_are_not_missing(root, detector, tmp_path):
    for stem in "ab":
        add_image(tmp_path / "only_red", stem, [("red", RED_BOX)])
    assert find_suspects([root, tmp_path / "only_red"], detector) == []


def test_names_go_to_the_side_that_has_only_numbers(cli, root, tmp_path):
    plant(root)
    save_model(square_finder(("0", "1")), tmp_path / "numbered.safetensors")
    assert len(find_suspects(root, tmp_path / "numbered.safetensors", names=["red", "blue"])) == 4

    swapped = square_dataset(tmp_path / "swapped", 2, names=("blue", "red"))
    for path in swapped.glob("labels/*/*.txt"):
        path.write_text("".join(f"{1 - int(row[0])}{row[1:]}\n" for row in path.read_text().splitlines()))
    outcome = cli(
        "data", "check", swapped, "-m", "numbered.safetensors", "--names", write(tmp_path / "n", "red\nblue"), "--json"
    )
    assert (json.loads(outcome.out)["names"], json.loads(outcome.out)["suspects"]) == (["blue", "red"], [])


def test_a_model_of_other_classes_is_refused(tmp_path):
    with pytest.raises(Yolov3Error, match="knows none of the classes red, blue"):
        find_suspects(square_dataset(tmp_path, 2), Detector(square_finder(("cat", "dog"))))


@pytest.mark.parametrize(("scale", "suffix"), [(1, ".png"), (30, ".jpg")])
def test_the_crop_has_the_label_on_the_left_and_the_opinion_on_the_right(scale, suffix, tmp_path):
    image = save(squares((7, 3, RED), scale=scale), tmp_path / f"a{suffix}")
    xyxy = tuple(scale * value for value in box_of(7, 3))
    suspect = Suspect(image, "wrong_class", 0.9, Box("", 1, xyxy), Box("red", 0, xyxy, 0.9))
    left, right = np.split(np.asarray(side_by_side(suspect)).astype(int), [SIDE], 1)

    def bounds(pixels, colour):
        rows, columns = np.nonzero(abs(pixels - colour).max(2) < 40)
        return [columns.min(), rows.min(), columns.max(), rows.max()]

    assert bounds(left, LABEL_COLOUR) == pytest.approx(bounds(left, RED), abs=6)
    assert (right == MODEL_COLOUR).all(2).any()
    assert not (right == LABEL_COLOUR).all(2).any()


@pytest.mark.sweep
def test_most_mistakes_planted_in_voc_are_in_the_first_15(data, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
    from mistakes import measure

    voc = open_dataset(data / "voc2007")
    voc = replace(voc, splits={"val": voc.split("val")})
    assert float(measure(ask_model(voc, Detector(), {}), voc.names, seeds=range(20)).split()[0]) >= 6

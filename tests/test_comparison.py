"""Scoring several models, and scoring on several datasets."""

import json
from dataclasses import replace

import pytest
from support import BLUE, RED, box_of, save, square_dataset, square_finder, squares, voc_xml, write

from yolov3 import Detector, Yolov3Error, evaluate, save_model
from yolov3.evaluation import speed


def voc_image(path, cells, labels, size=(128, 64)):
    """`labels` are (name, column, row)."""
    save(squares(*cells, size=size), path.with_suffix(".png"))
    boxes = [(name, box[0] + 1, box[1] + 1, *box[2:]) for name, *cell in labels for box in [box_of(*cell)]]
    write(path.with_suffix(".xml"), voc_xml(boxes, size))


def blind_to_blue():
    model = square_finder()
    model.weights[2].bias[6] = -50
    return model


@pytest.fixture
def reds_and_blues(tmp_path):
    voc_image(tmp_path / "d/val/one-blue.png", [(0, 0, RED), (2, 2, BLUE)], [("red", 0, 0), ("blue", 2, 2)])
    voc_image(tmp_path / "d/val/red.png", [(1, 1, RED)], [("red", 1, 1)])
    voc_image(tmp_path / "d/val/two-blue.png", [(0, 0, BLUE), (4, 2, BLUE)], [("blue", 0, 0), ("blue", 4, 2)])
    return tmp_path / "d"


def test_each_model_gets_the_scores_that_it_has_alone(reds_and_blues):
    models = [square_finder(), Detector(blind_to_blue())]
    comparison = evaluate(reds_and_blues, models)
    assert [scores.per_class for scores in comparison] == [evaluate(reds_and_blues, x).per_class for x in models]
    header, rows = comparison.class_table()
    assert header[:5] == ["class", "boxes", "AP #1", "AP #2", "change"]
    assert [row[:5] for row in rows] == [
        ["blue", "3", "100.0", "0.0", "-100.0"],
        ["red", "2", "100.0", "100.0", "+0.0"],
    ]
    differences = [(x.image.name, x.objects) for x in comparison.most_different()]
    assert differences == [("two-blue.png", 2), ("one-blue.png", 1)]
    assert not comparison.caveats()


def test_models_that_know_different_classes_are_compared_on_the_shared_ones(reds_and_blues):
    comparison = evaluate(reds_and_blues, [blind_to_blue(), square_finder(("red", "green"))])
    both, only_red = comparison
    assert (both.ap, only_red.ap) == pytest.approx((0.5, 1)) and "blue" in only_red.notes[0]
    assert [scores.on_shared_classes["ap"] for scores in comparison] == pytest.approx([1, 1])
    assert [row[1] for row in comparison.model_table()[1]] == ["100.0", "100.0"]
    assert comparison.class_table()[1][1][:5] == ["blue", "3", "0.0", "-", "-"]
    assert not comparison.most_different() and "different classes" in comparison.caveats()[0]


def test_input_sizes_are_shown_if_they_differ(reds_and_blues):
    assert "input" not in evaluate(reds_and_blues, [square_finder(), blind_to_blue()]).model_table()[0]
    header, rows = evaluate(reds_and_blues, [square_finder(), square_finder(size=(64, 64))]).model_table()
    assert [row[header.index("input")] for row in rows] == ["128x128", "64x64"]


def test_models_without_a_shared_class(reds_and_blues, tmp_path):
    comparison = evaluate(
        reds_and_blues, [square_finder(("red", "x")), square_finder(("y", "blue"))], out=tmp_path / "o"
    )
    assert [list(scores.per_class) for scores in comparison] == [["red"], ["blue"]]
    assert "no class in common" in (tmp_path / "o/report.html").read_text("utf-8")
    with pytest.raises(Yolov3Error, match=r"model 2 has none of the classes.*other model alone.*--rename"):
        evaluate(reds_and_blues, [square_finder(), square_finder(("x", "y"))])


def test_the_command_compares_a_darknet_model_with_our_own_file(cli, tmp_path, reds_and_blues, model_file):
    save_model(blind_to_blue(), tmp_path / "old.weights")
    (tmp_path / "old.cfg").rename(tmp_path / "elsewhere.cfg")
    done = cli("eval", "d", "-m", "old.weights", "--cfg", "elsewhere.cfg", "-m", model_file, "--out", "o")
    assert done.status == 0 and "#1 old.weights" in done.out and "differ most on two-blue.png" in done.out
    page = (tmp_path / "o/report.html").read_text("utf-8")
    assert "#1: 2 missed (blue); 0 found" in page and "#2: 2 found" in page and "./model-2/report.html" in page
    assert json.loads((tmp_path / "o/model-2/scores.json").read_text())["ms_per_image"] > 0
    assert "--cfg elsewhere.cfg" in (tmp_path / "o/model-1/report.html").read_text("utf-8")


def test_a_model_s_first_calls_are_not_its_speed(monkeypatch, reds_and_blues, detector):
    images = sorted(reds_and_blues.glob("val/*.png"))
    durations = [5, 5, 5, 0.001, 9, 0.002]
    ticks = iter([time for duration in durations for time in (0, duration)])
    monkeypatch.setattr(speed, "perf_counter", lambda: next(ticks))
    assert speed.milliseconds_per_image([detector], images, {}) == [2]


def test_a_class_that_a_dataset_never_labels_has_no_false_alarms_there(cli, tmp_path, model_file):
    voc_image(tmp_path / "a/val/a.png", [(0, 0, RED), (2, 2, BLUE), (5, 2, BLUE)], [("crimson", 0, 0)])
    voc_image(tmp_path / "b/val/a.png", [(0, 0, RED), (2, 2, BLUE)], [("blue", 2, 2)])
    command = "eval", "a", "b", "-m", model_file, "--json"
    assert "--rename" in cli(*command).err
    scores = json.loads(cli(*command, "--rename", "crimson=red", "--out", "o").out)
    assert scores["images"] == 2 and scores["ap"] == pytest.approx(1) and not any(scores["errors"].values())
    again = cli("eval", "a", "b", "--rename", "crimson=red", "--results", "o/coco-results.json", "--json")
    assert json.loads(again.out)["per_class"].keys() == {"red", "blue"} and json.loads(again.out)["found"] == 2
    only_red = json.loads(cli(*command, "--rename", "crimson=red", "--classes", "red").out)
    assert list(only_red["per_class"]) == ["red"] and only_red["ap"] == pytest.approx(1)


def test_stored_thresholds_do_not_cut_the_evaluation_short(tmp_path):
    data = square_dataset(tmp_path, 2)
    strict = replace(square_finder(), defaults={"conf": {"*": 0.9999, "red": 1.0}})
    assert evaluate(data, strict).ap == pytest.approx(1)


def test_a_model_that_remembers_tiles_is_scored_with_them(tmp_path):
    voc_image(tmp_path / "val/a.png", [(1, 1, RED)], [("red", 1, 1)], size=(512, 512))
    tiled = replace(square_finder(), defaults={"tile": True})
    scores = evaluate(tmp_path, tiled)
    assert scores.ap50 == pytest.approx(1) and (scores.protocol["tile"], scores.protocol["max_det"]) == (128, None)
    assert evaluate(tmp_path, tiled, tile=False).ap50 == 0


def test_results_show_themselves_in_a_notebook_and_convert_to_data_frames(tmp_path):
    names = ("<b>red", "blue")
    comparison = evaluate(square_dataset(tmp_path, 2, names), [square_finder(names)] * 2)
    comparison[0].notes.append("Too <short>.")
    for page in (comparison._repr_html_(), comparison[0]._repr_html_()):
        assert "&lt;b&gt;red" in page and "<b>" not in page
    assert "Too &lt;short&gt;." in comparison[0]._repr_html_() and len(repr(comparison[0])) < 100
    pytest.importorskip("pandas")
    assert comparison[0].to_pandas().set_index("name").loc["blue", ["boxes", "missed"]].tolist() == [2, 0]
    assert comparison.to_pandas().pivot(index="name", columns="model", values="ap").shape == (2, 2)

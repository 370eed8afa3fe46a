"""`yolov3 data check`, `convert`, `split` and `anchors`."""

import json
import shutil

import numpy as np
import pytest
from label_files import VOC_OBJECT, build, coco, contents, stems
from PIL import Image
from support import RED, noise, save, square_dataset, squares, voc_xml, write

from yolov3 import Yolov3Error, open_dataset
from yolov3.data.writing import write_dataset


def test_check_finds_duplicates_and_damage_and_draws_a_report(cli, tmp_path):
    root = square_dataset(tmp_path / "d", 3, names=("<b>", "猫 $x^$"))
    photo = np.asarray(Image.fromarray(noise(8, 4)[0]).resize((128, 64), Image.Resampling.BICUBIC))
    save(photo, root / "images/train/one.jpg", quality=95)
    save(photo, root / "images/val/two.jpg", quality=80)
    write(root / "images/val/cut.jpg", save(noise(128, 64)[0], tmp_path / "whole.jpg").read_bytes()[:2000])
    for name in ("train/one", "val/two"):
        write(root / f"labels/{name}.txt", "")
    before = {path: path.read_bytes() for path in root.rglob("*.*")}
    done = cli("data", "check", "d", "--json", "--out", "report")
    summary = json.loads(done.out)
    cut, duplicate = (x for x in summary["problems"] if "no label file" not in x["message"])
    assert (done.status, summary["format"], summary["splits"]["val"]["images"], summary["splits"]["val"]["boxes"]) == (
        1,
        "yolo",
        4,
        6,
    )
    assert (
        cut["file"].endswith("cut.jpg") and duplicate["file"].endswith("two.jpg") and "one.jpg" in duplicate["message"]
    )
    page = (tmp_path / "report/report.html").read_text("utf-8")
    assert "&lt;b&gt;" in page and "猫" in page and (tmp_path / "report/labels.jpg").exists()
    assert before == {path: path.read_bytes() for path in root.rglob("*.*")}


def test_conversions_round_trip(cli, tmp_path):
    objects = [
        VOC_OBJECT,
        ("&lt;猫&gt; &amp; co", 1, 1, 128, 64),
        ("no", 3.5, 2.25, 9, 9),
        ("dog", 2, 2, 9, 9, "<difficult>1</difficult>"),
    ]
    files = {
        f"{split}/same.{x}": voc_xml(objects) if x == "xml" else None
        for split in ("train", "val")
        for x in ("jpg", "xml")
    }
    first, source = open_dataset(build(tmp_path / "start", files | {"val/empty.png": None})), "start"
    for step, format in enumerate(["coco", "voc", "coco", "yolo", "voc"]):
        assert cli("data", "convert", source, "--format", format, "--out", f"step{step}").status == 0
        source = f"step{step}"
        copy, kept = open_dataset(tmp_path / source), 4 if step < 3 else 3
        assert (copy.format, copy.names, list(copy.problems)) == (format, first.names, [])
        for ours, theirs in zip(
            *(sorted(x.split("all"), key=lambda x: len(x.labels.xyxy)) for x in (copy, first)), strict=True
        ):
            for a, b in zip(ours.labels[:3], theirs.labels):
                np.testing.assert_allclose(a, b[:kept], atol=1e-3)
    assert "not empty" in cli("data", "convert", "start", "--format", "voc", "--out", "start").err
    assert "inside the dataset" in cli("data", "split", "start", "--out", "start/new").err


def test_split_and_anchors_commands(cli, tmp_path):
    square_dataset(tmp_path / "d", 10)
    for out, seed in [("a", 1), ("b", 1), ("c", 2)]:
        assert cli("data", "split", "d", "--out", out, "--val", 0.25, "--test", 0.1, "--seed", seed).status == 0
    a, b, c = (stems(open_dataset(tmp_path / name)) for name in "abc")
    assert a == b != c and list(map(len, a.values())) == [13, 5, 2]
    fit = json.loads(cli("data", "anchors", "d", "--imgsz", 256, "--json", "--out", "plots").out)
    assert [32, 32] in fit["anchors"] and fit["mean_iou"] == 1 > fit["current"]["mean_iou"]
    assert (tmp_path / "plots/anchors.png").exists()


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("is_there", [False, True])
def test_an_unfinished_copy_is_never_seen(tmp_path, monkeypatch, failure, is_there):
    dataset = open_dataset(square_dataset(tmp_path / "d", 3))
    out = tmp_path / "copies/new"
    (out if is_there else out.parent).mkdir(parents=True)
    written = []

    def write_until_it_fails(path, text, **_):
        written.append(path.write_bytes(text.encode()))
        if len(written) == 3:
            shutil.copytree(tmp_path / "copies", tmp_path / "killed")  # as kill -9 would leave it
            raise failure

    with monkeypatch.context() as patch, pytest.raises(failure):
        patch.setattr(type(out), "write_text", write_until_it_fails)
        write_dataset(dataset, out, "yolo")
    assert [path for path in out.parent.rglob("*") if path != out] == []
    with pytest.raises(Yolov3Error, match="no labels"):
        open_dataset(tmp_path / "killed")
    write_dataset(dataset, tmp_path / "killed/new", "yolo")
    assert contents(open_dataset(tmp_path / "killed/new")) == contents(dataset)


def test_control_characters_reach_neither_xml_nor_the_terminal(cli, tmp_path):
    names = ["a\x1b[2J\x07", "b\nc\x00\x9b"]
    categories = [{"id": 3, "name": names[0]}, {"id": 7, "name": names[1]}]
    files = {"train/a.jpg": None, "train/x.json": coco("a.jpg", [{}, {"category_id": 3}], categories)}
    build(tmp_path / "d", files | {"val/b.jpg": None, "val/x.json": coco("b.jpg", [{}], categories)})
    outcomes = [cli("data", "convert", "d", "--format", format, "--out", format) for format in ("voc", "yolo", "coco")]
    outcomes.append(cli("data", "check", "d"))
    for done in outcomes:
        assert done.status == 0 and (done.out + done.err).replace("\n", "").isprintable()
    assert open_dataset(tmp_path / "voc").names == (r"a\x1b[2J\x07", r"b\nc\x00\x9b")
    assert open_dataset(tmp_path / "yolo").names == open_dataset(tmp_path / "coco").names == tuple(names)


def test_check_names_a_class_without_validation_boxes(cli, tmp_path):
    root = square_dataset(tmp_path / "d", 1, names=("red", "blue", "unused"))
    write(root / "labels/val/val0.txt", "0 0.5 0.5 0.1 0.1")
    (problem,) = json.loads(cli("data", "check", "d", "--json").out)["problems"]
    assert problem["severity"] == "warning" and "val split has no boxes of blue," in problem["message"]


def test_convert_joins_renames_and_chooses_classes(cli, tmp_path):
    square_dataset(tmp_path / "a", 2)
    square_dataset(tmp_path / "b", 2, names=("crimson", "green"))
    outcome = cli(
        "data", "convert", "a", "b", "--rename", "crimson=red", "--classes", "green,red", "--to", "cvat", "--out", "c"
    )
    assert outcome.out == "c: 4 train, 4 val images\n"
    joined = open_dataset(tmp_path / "c")
    assert (joined.format, joined.names) == ("cvat", ("green", "red"))
    assert joined.class_counts() == {"train": [2, 4], "val": [2, 4]}


def test_check_says_when_most_boxes_are_too_small_for_the_input(cli, tmp_path):
    square_dataset(tmp_path / "a", 2)
    assert "100% of the boxes are under 16 pixels" in cli("data", "check", "a", "--imgsz", 64, "--json").out
    outcome = cli("data", "check", "a", "--json")
    assert "under 16 pixels" not in outcome.out
    assert not outcome.err


def test_check_prints_a_note_about_many_files_once(cli, tmp_path):
    square_dataset(tmp_path / "a", 1)
    for number in range(30):
        save(squares((number % 8, number // 8, RED)), tmp_path / f"a/images/train/new{number}.png")
    outcome = cli("data", "check", "a", "--unlabelled", "skip")
    assert "note: the same goes for 28 more files" in outcome.out
    assert "new29.png" in (tmp_path / "runs/data/report.html").read_text()

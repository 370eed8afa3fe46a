"""Every layout, clean and as people really have it."""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import RED, noise, save, square_dataset, squares, voc_xml, write

from yolov3 import Yolov3Error, open_dataset
from yolov3.data.dataset import CROWD, DIFFICULT, ORDINARY

BOX = [16, 8, 48, 40]  # in a picture of 128×64
YOLO_ROW, VOC_OBJECT = "1 0.25 0.375 0.25 0.5\n", ("dog", 17, 9, 48, 40)
CATEGORIES = [{"id": 3, "name": "cat"}, {"id": 7, "name": "dog"}]


def contents(dataset):
    """{picture's stem: sorted (name, box)} over all splits."""
    return {
        x.image.stem: sorted((dataset.names[label], box.round(3).tolist()) for box, label, *_ in zip(*x.labels))
        for samples in dataset.splits.values()
        for x in samples
    }


def stems(dataset):
    return {split: sorted(x.image.stem for x in samples) for split, samples in dataset.splits.items()}


def coco(name, annotations=({},), categories=CATEGORIES, size=(128, 64)):
    box = {"image_id": 0, "category_id": 7, "bbox": [16, 8, 32, 32]}
    return {
        "images": [{"id": 0, "file_name": name, "width": size[0], "height": size[1]}],
        "annotations": [box | {"id": number} | changes for number, changes in enumerate(annotations)],
        "categories": categories,
    }


def labelme(name, **changes):
    shape = {"label": "dog", "shape_type": "rectangle", "points": [[48, 8], [16, 40]]} | changes
    return {"shapes": [shape], "imagePath": name, "imageWidth": 128, "imageHeight": 64}


def build(root, files):
    for name, content in files.items():
        save(squares(), root / name) if content is None else write(root / name, content)
    return root


XML, NAMES = voc_xml([VOC_OBJECT]), "cat\ndog\n"
# Each has picture a in train and b in val, both with one dog.
LAYOUTS = {
    "VOCdevkit over two years": {
        "VOC2007/JPEGImages/a.jpg": None,
        "VOC2007/Annotations/a.xml": XML,
        "VOC2007/ImageSets/Main/trainval.txt": "a\n",
        "VOC2012/JPEGImages/b.jpg": None,
        "VOC2012/Annotations/b.xml": XML,
        "VOC2012/ImageSets/Main/val.txt": "b\n",
        "VOC2012/SegmentationClass/b.png": None,
        "VOC2012/ImageSets/Main/trainval.txt": "b\n",
    },
    "XML beside the pictures": {"train/a.PNG": None, "train/a.xml": XML, "valid/b.JPG": None, "valid/b.xml": XML},
    "XML in folders of any name": {
        "图片/training/a.jpg": None,
        "my marks/training/a.xml": XML,
        "图片/validation/b.jpg": None,
        "my marks/validation/b.xml": XML,
    },
    "official COCO": {
        "train2017/a.jpg": None,
        "annotations/instances_train2017.json": coco("a.jpg"),
        "val2017/b.jpg": None,
        "annotations/instances_val2017.json": coco("b.jpg"),
        "annotations/captions_val2017.json": {"images": [], "licenses": []},
    },
    "COCO in each folder": {
        "train/a.jpg": None,
        "train/_annotations.coco.json": coco("a.jpg"),
        "valid/b.jpg": None,
        "valid/_annotations.coco.json": coco("C:\\export\\b.jpg"),
    },
    "Roboflow YOLO": {
        "data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['cat', 'dog']\n",
        "train/images/a.jpg": None,
        "train/labels/a.txt": YOLO_ROW,
        "valid/images/b.jpg": None,
        "valid/labels/b.txt": YOLO_ROW,
    },
    "Ultralytics from another machine": {
        "pets.yml": "path: /home/someone/pets\ntrain: [t.txt]\nvalidation: images\\held out\ntest:\n"
        "names:\n\t0: cat\n\t1: dog\n",
        "t.txt": "./images/x/a.jpg\n",
        "images/x/a.jpg": None,
        "labels/x/a.txt": YOLO_ROW,
        "images/held out/b.jpg": None,
        "labels/held out/b.txt": YOLO_ROW,
    },
    "Darknet": {
        "obj.data": "classes = 2\ntrain = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names\nbackup = b/\n",
        "train.txt": "D:\\darknet\\data\\obj\\a.jpg\n",
        "test.txt": "/content/data/obj/b.jpg\n",
        "obj.names": NAMES,
        "obj/a.jpg": None,
        "obj/a.txt": YOLO_ROW,
        "obj/b.jpg": None,
        "obj/b.txt": YOLO_ROW,
    },
    "YOLO without an index": {
        "classes.txt": NAMES,
        "pics/train/a.jpg": None,
        "txt/train/a.txt": YOLO_ROW,
        "pics/val/b.jpg": None,
        "txt/val/b.txt": YOLO_ROW,
    },
    "box lists": {
        "2007_train.txt": "E:\\my data\\JPEGImages/a.jpg 16,8,48,40,1\n",
        "2007_val.txt": "JPEGImages/b.jpg 16,8,48,40,1\n",
        "JPEGImages/a.jpg": None,
        "JPEGImages/b.jpg": None,
        "model_data/voc_classes.txt": NAMES,
    },
    "box lists in each folder": {
        "train/_annotations.txt": "a.jpg 16,8,48,40,1\n",
        "train/a.jpg": None,
        "train/_classes.txt": NAMES,
        "valid/_annotations.txt": "b.jpg 16,8,48,40,1\n",
        "valid/b.jpg": None,
        "valid/_classes.txt": NAMES,
    },
    "VOC with lists at the top": {
        "train.txt": "A\n",
        "val.txt": "img/b.jpg\n",
        "img/a.jpg": None,
        "img/b.jpg": None,
        "xml/a.jpg.xml": XML,
        "xml/b.XML": XML,
    },
    "COCO with a file of everything": {
        "train.json": coco("a.jpg"),
        "minival.json": coco("b.jpg"),
        "all.json": coco("b.jpg"),
        "a.jpg": None,
        "b.jpg": None,
        "raw/old/a.json": labelme("a.jpg", label="stale"),
        "runs/x/args.yaml": "val: true",
    },
    "YOLO in mixed folders": {
        "classes.txt": NAMES,
        "DS-train/img/a.jpg": None,
        "DS-train/txt/a.txt": YOLO_ROW,
        "DS-val/b.jpg": None,
        "DS-val/B.txt": YOLO_ROW,
        "DS-val/classes.txt": NAMES,
    },
    "LabelMe": {
        "train/a.jpg": None,
        "train/a.json": labelme("a.jpg"),
        "val/b.jpg": None,
        "val/b.json": labelme("..\\old.jpg"),
    },
}
SAVINGS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n"),
    "tabs": lambda text: text.replace("1 0.25 ", "1.0\t0.25  ").rstrip("\n"),
}


@pytest.mark.parametrize("saving", SAVINGS.values(), ids=SAVINGS)
@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(tmp_path, files, saving):
    texts = {name: x and saving(x if isinstance(x, str) else json.dumps(x, indent=1)) for name, x in files.items()}
    dataset = open_dataset(build(tmp_path / "my 数据", texts))
    assert (stems(dataset), contents(dataset)) == ({"train": ["a"], "val": ["b"]}, {x: [("dog", BOX)] for x in "ab"})
    assert not dataset.problems


@settings(max_examples=300)
@given(st.data())
def test_a_mangled_file_gives_only_our_own_errors(tmp_path_factory, data):
    files = LAYOUTS[data.draw(st.sampled_from(list(LAYOUTS)))]
    name = data.draw(st.sampled_from([name for name, content in files.items() if content]))
    text = files[name] if isinstance(files[name], str) else json.dumps(files[name])
    start = data.draw(st.integers(0, len(text)))
    junk = data.draw(
        st.sampled_from(["", "null", "-1", "1e999", "nan", "[]", "{}", '"', "\n", ":", "<", "x" * 300, "9" * 30])
    )
    mangled = text[:start] + junk + text[start + data.draw(st.integers(0, 6)) :]
    samples = []
    with suppress(Yolov3Error):
        samples = open_dataset(build(tmp_path_factory.mktemp("fuzz") / "a/b/c", files | {name: mangled})).split("all")
    for sample in samples:
        assert (sample.labels.xyxy >= 0).all() and (sample.labels.xyxy <= sample.size * 2).all()


def test_namesakes_in_other_splits_are_told_apart(tmp_path):
    files = {"images/train/1.jpg": None, "xml/train/1.xml": XML, "images/val/1.jpg": None, "xml/val/1.xml": XML}
    dataset = open_dataset(build(tmp_path, files))
    assert [dataset.splits[split][0].image.parent.name for split in ("train", "val")] == ["train", "val"]


@pytest.mark.parametrize(("first", "second"), [("train", "val"), ("clip1", "clip2")])
def test_a_missing_picture_is_not_replaced_by_a_namesake(tmp_path, first, second):
    files = {f"{folder}/{n}.xml": XML for folder in (first, second) for n in (1, 2)}
    dataset = open_dataset(
        build(tmp_path, files | dict.fromkeys([f"{first}/1.jpg", f"{first}/2.jpg", f"{second}/2.jpg"]))
    )
    (problem,) = dataset.problems
    assert (problem.file, problem.severity, len(dataset.split("all"))) == (tmp_path / second / "1.xml", "skipped", 3)


def test_many_clips_with_the_same_frame_names(tmp_path):
    files = {f"xml/clip{n}/f.xml": voc_xml([(f"clip{n}", 1, 1, 9, 9)]) for n in range(40)}
    dataset = open_dataset(build(tmp_path, files | {f"frames/clip{n}/f.jpg": None for n in range(40)}))
    assert [dataset.names[x.labels.class_id[0]] == x.image.parent.name for x in dataset.split("all")] == [True] * 40


def test_a_missing_split_never_resolves_to_the_others(tmp_path):
    write(square_dataset(tmp_path, 1) / "data.yaml", "train: images/train\nval: images/val\ntest: /content/test/images")
    assert list(open_dataset(tmp_path).splits) == ["train", "val"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.xml": XML, "b.jpg": None, "b.txt": YOLO_ROW}, "other labels are voc"),
        ({"a.json": coco("a.jpg", [{"bbox": [0.1, 0.1, 0.3, 0.3]}])}, "fractions"),
        ({"a.json": labelme("a.jpg", label=None)}, "no class name"),
        ({"a.txt": YOLO_ROW, "x/classes.txt": NAMES, "y/z/classes.txt": "dog\ncat"}, "lists other classes"),
    ],
)
def test_labels_that_would_be_silently_wrong(tmp_path, files, cause):
    dataset = open_dataset(build(tmp_path, {"a.jpg": None} | files))
    assert dataset.has_failures and cause in dataset.problems[0].message


def test_a_picture_that_could_be_either_of_two_is_not_guessed(tmp_path):
    files = {"x/a.jpg": None, "y/a.jpg": None, "xml/a.xml": XML, "x/b.jpg": None, "xml/b.xml": XML}
    dataset = open_dataset(build(tmp_path, files))
    assert list(contents(dataset)) == ["b"] and "could mean" in dataset.problems[0].message


PART = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"


@pytest.mark.parametrize(
    "xml",
    [
        voc_xml([("dog", "17.0", " 9 ", "48,0", "4e1")]),
        voc_xml([(*VOC_OBJECT, PART)]),
        voc_xml([VOC_OBJECT], size=(0, 0)),
        voc_xml([VOC_OBJECT], filename="b.jpg"),
        voc_xml([(" dog\n", 48, 40, 17, 9)]),
        voc_xml([("dog", 33, 17, 96, 80)], size=(256, 128)),
        '\n<?xml version="1.0" encoding="utf-8"?>' + XML,
    ],
)
def test_voc_quirks(tmp_path, xml):
    dataset = open_dataset(build(tmp_path, {"a.png": None, "a.xml": xml, "b.jpg": None}))
    assert contents(dataset) == {"a": [("dog", BOX)], "b": []}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (voc_xml([("红细胞", 1, 1, 9, 9)]).encode("gbk"), "not UTF-8"),
        (XML[:-20], "not valid XML"),
        ('<!DOCTYPE a [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><annotation>&b;</annotation>', "entities"),
        (voc_xml([VOC_OBJECT, ("dog", "", 1, 9, 9)]), "line 3: <xmin>"),
        (voc_xml([VOC_OBJECT], size=(64, 128)), "cannot be placed"),
    ],
)
def test_unreadable_labels_are_named_and_never_pass_for_background(tmp_path, content, cause):
    dataset = open_dataset(build(tmp_path, {"a.jpg": None, "a.xml": XML, "b.jpg": None, "b.xml": content}))
    (problem,) = dataset.problems
    assert (list(contents(dataset)), problem.file.name, problem.severity) == (["a"], "b.xml", "skipped")
    assert cause in str(problem)


def yolo(root, rows):
    return open_dataset(
        build(root, {"classes.txt": NAMES, "a.jpg": None, "a.txt": YOLO_ROW, "b.jpg": None, "b.txt": rows})
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1 32 24 32 32", "pixels"),
        ("1,0.25,0.375,0.25,0.5", "commas"),
        ("1 0,25 0,375 0,25 0,5", "commas"),
        ("2 0.5 0.5 0.1 0.1", "class 2 does not exist"),
        ("-1 0.5 0.5 0.1 0.1", "whole number"),
        ("1 0.5 0.5 0.1", "4 values"),
        ("1 0.5 nan 0.1 0.1", "must be a number"),
    ],
)
def test_bad_yolo_rows_give_file_line_and_cause(cli, tmp_path, row, cause):
    yolo(tmp_path / "d", f"{YOLO_ROW}\n{row}\n")
    done = cli("data", "check", "d", "--json")
    (problem,) = json.loads(done.out)["problems"]
    assert (
        done.status == 1 and problem["file"].endswith("b.txt") and problem["line"] == 3 and cause in problem["message"]
    )


def test_a_class_beyond_the_names_stops_everything(tmp_path):
    with pytest.raises(Yolov3Error, match=r"b\.txt, line 1: class 2"):
        yolo(tmp_path, "2 0.5 0.5 0.1 0.1").report_problems()


def test_odd_boxes_are_repaired_and_counted(tmp_path):
    rows = [
        YOLO_ROW,
        YOLO_ROW,
        "0 0.5 0.5 0 0.2\n",
        "0 0.25 0.375 -0.25 0.5\n",
        "0 1.0 0.5 0.25 0.5\n",
        "0 1.5 0.5 0.1 0.1\n",
    ]
    dataset = yolo(tmp_path, "".join(rows) + "0 0.5 0.5 0.00025 0.00025\n")
    tiny = [63.984, 31.992, 64.016, 32.008]
    assert contents(dataset)["b"] == [("cat", BOX), ("cat", tiny), ("cat", [112, 16, 128, 48]), ("dog", BOX)]
    assert [(problem.line, problem.severity) for problem in dataset.problems] == [(n, "repaired") for n in range(2, 7)]


def test_polygons_and_boxes_in_one_file(tmp_path):
    assert contents(yolo(tmp_path, "0 0.125 0.125 0.375 0.25 0.2 0.625\n" + YOLO_ROW))["b"] == [
        ("cat", BOX),
        ("dog", BOX),
    ]


def test_background_pictures_and_a_split_without_labels(tmp_path):
    root = square_dataset(tmp_path, 3)
    write(root / "labels/train/train0.txt", "")
    (root / "labels/train/train1.txt").unlink()
    shutil.rmtree(root / "labels/val")
    dataset = open_dataset(root)
    assert [len(sample.labels.xyxy) for sample in dataset.split("train")] == [0, 0, 2]
    with pytest.raises(Yolov3Error, match="no labels at all"):
        dataset.split("validation")


def test_names_stay_text(tmp_path):
    root = square_dataset(tmp_path, 1)
    write(root / "data.yaml", "train: images/train\nval: images/val\nnames: [no, 007]\n")
    assert open_dataset(root / "data.yaml").names == ("no", "007")
    write(root / "data.yaml", "train: images/train\nnames: [猫, 狗]\n".encode("gbk"))
    with pytest.raises(Yolov3Error, match=r"data\.yaml, line 2: not UTF-8"):
        open_dataset(root)


def test_coco_categories_and_crowds(tmp_path):
    categories = [{"id": 9, "name": "unused"}, {"id": 0, "name": "pets", "supercategory": "none"}, *CATEGORIES]
    document = coco("a.jpg", [{}, {"iscrowd": 1}, {"category_id": 3, "difficult": 1}], categories)
    dataset = open_dataset(build(tmp_path, {"val/a.jpg": None, "val/labels.json": document}))
    labels = dataset.split("val")[0].labels
    assert dataset.names == ("cat", "dog", "unused")
    assert (labels.class_id.tolist(), labels.kind.tolist()) == ([1, 1, 0], [ORDINARY, CROWD, DIFFICULT])
    write(tmp_path / "val/labels.json", coco("a.jpg", [{"category_id": 0}], [{"id": 0, "name": "first"}, *CATEGORIES]))
    assert contents(open_dataset(tmp_path)) == {"a": [("first", BOX)]}


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_the_recorded_size_settles_the_frame_of_a_turned_photo(tmp_path, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    stored = squares((1, 0, RED))
    upright = ImageOps.exif_transpose(Image.open(save(stored, tmp_path / "a.png", exif=exif)))
    left, top, right, bottom = upright.getbbox()
    shutil.copy(tmp_path / "a.png", tmp_path / "b.png")
    write(tmp_path / "a.xml", voc_xml([("red", 17, 1, 32, 16)], (128, 64)))
    write(tmp_path / "b.xml", voc_xml([("red", left + 1, top + 1, right, bottom)], (64, 128)))
    assert contents(open_dataset(tmp_path)) == {name: [("red", [left, top, right, bottom])] for name in "ab"}


def test_a_seeded_split_is_stable_and_changes_no_file(tmp_path):
    build(tmp_path, {f"{n}.{suffix}": XML if suffix == "xml" else None for n in range(20) for suffix in ("jpg", "xml")})
    before, first = sorted(tmp_path.iterdir()), stems(open_dataset(tmp_path))
    assert (len(first["train"]), len(first["val"]), sorted(tmp_path.iterdir())) == (16, 4, before)
    build(tmp_path, {"new.jpg": None, "new.xml": XML})
    assert len(set(stems(open_dataset(tmp_path))["val"]) & set(first["val"])) >= 3


def test_check_finds_duplicates_and_damage_and_draws_a_report(cli, tmp_path):
    root = square_dataset(tmp_path / "d", 3, names=("<b>", "猫 $x^$"))
    photo = np.asarray(Image.fromarray(noise(8, 4)[0]).resize((128, 64), Image.Resampling.BICUBIC))
    save(photo, root / "images/train/one.jpg", quality=95)
    save(photo, root / "images/val/two.jpg", quality=80)
    write(root / "images/val/cut.jpg", save(noise(128, 64)[0], tmp_path / "whole.jpg").read_bytes()[:2000])
    before = {path: path.read_bytes() for path in root.rglob("*.*")}
    done = cli("data", "check", "d", "--json", "--out", "report")
    summary = json.loads(done.out)
    cut, duplicate = summary["problems"]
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


def test_three_real_exports_of_the_same_labels_agree(data):
    paths = [
        "pascalvoc_format",
        "yolo_format",
        "yolo_format/obj.data",
        "coco_format_v1",
        "coco_format_v2/instances_v2.json",
    ]
    first, *others = (contents(open_dataset(data / "three-formats/gts" / path)) for path in paths)
    assert (len(first), sum(map(len, first.values()))) == (100, 273)
    for other in others:
        assert {stem: len(boxes) for stem, boxes in other.items()} == {
            stem: len(boxes) for stem, boxes in first.items()
        }
        for stem, boxes in first.items():
            for name, box in boxes:
                assert any(name == twin and np.allclose(box, place, atol=1.01) for twin, place in other[stem])


@pytest.mark.parametrize(
    ("name", "pictures", "boxes"),
    [("bccd", [205, 87, 72], 4886), ("coco", [206], 1786), ("voc2007", [4008, 500], 14198)],
)
def test_real_datasets(data, name, pictures, boxes):
    dataset = open_dataset(data / name)
    assert (list(map(len, dataset.splits.values())), sum(map(sum, dataset.class_counts().values()))) == (
        pictures,
        boxes,
    )

"""Every layout, clean and as people really have it."""

import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from label_files import BOX, NAMES, XML, YOLO_ROW, build, coco, contents, labelme, stems
from support import square_dataset, voc_xml, write

from yolov3 import Yolov3Error, open_dataset

# Each has image a in train and b in val, both with one dog.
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
    "XML beside the images": {"train/a.PNG": None, "train/a.xml": XML, "valid/b.JPG": None, "valid/b.xml": XML},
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
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "tabs": lambda text: text.replace("1 0.25 ", "1.0\t0.25  ").rstrip("\n"),
}


@pytest.mark.parametrize("saving", SAVINGS.values(), ids=SAVINGS)
@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(tmp_path, files, saving):
    texts = {name: x and saving(x if isinstance(x, str) else json.dumps(x, indent=1)) for name, x in files.items()}
    dataset = open_dataset(build(tmp_path / "my 数据", texts))
    assert (stems(dataset), contents(dataset)) == ({"train": ["a"], "val": ["b"]}, {x: [("dog", BOX)] for x in "ab"})
    assert not dataset.problems


@settings(max_examples=100)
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
def test_a_missing_image_is_not_replaced_by_a_namesake(tmp_path, first, second):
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


def test_an_image_that_could_be_either_of_two_is_not_guessed(tmp_path):
    files = {"x/a.jpg": None, "y/a.jpg": None, "xml/a.xml": XML, "x/b.jpg": None, "xml/b.xml": XML}
    dataset = open_dataset(build(tmp_path, files))
    assert list(contents(dataset)) == ["b"] and "could mean" in dataset.problems[0].message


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
    ("name", "images", "boxes"),
    [("bccd", [205, 87, 72], 4886), ("coco", [206], 1786), ("voc2007", [4008, 500], 14198)],
)
def test_real_datasets(data, name, images, boxes):
    dataset = open_dataset(data / name)
    assert (list(map(len, dataset.splits.values())), sum(map(sum, dataset.class_counts().values()))) == (
        images,
        boxes,
    )


def test_a_maze_of_links_is_refused(tmp_path):
    for level in range(9):
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / str(level) / name).symlink_to(tmp_path / str(level + 1))
    with pytest.raises(Yolov3Error, match="over 100 times"):
        open_dataset(tmp_path / "0")

"""What labelling tools write beyond plain boxes, and how classes get their names."""

import math

import cv2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_files import BOX, NAMES, VOC_OBJECT, XML, YOLO_ROW, build, coco, contents, labelme, problems, stems
from PIL import Image, ImageOps
from support import RED, save, squares, voc_xml, write

from yolov3 import Yolov3Error, open_dataset
from yolov3.data.shapes import rotated_bounds

DOG = {"a": [("dog", BOX)]}
ROTATION = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
ROBNDBOX = f"<robndbox><cx>32</cx><cy>24</cy><w>32</w><h>8</h><angle>{math.pi / 2}</angle></robndbox>"
PEN = [28, 8, 36, 40]  # a box of 32×8, turned upright
YOLO = {"images/a.jpg": None, "labels/a.txt": YOLO_ROW}
INDEX = "train: images\n"


@pytest.mark.parametrize(
    ("name", "content", "box"),
    [
        ("a.json", coco("a.jpg", [{"bbox": [16, 20, 32, 8], "attributes": {"occluded": False, "rotation": 90}}]), PEN),
        ("a.json", coco("a.jpg", [{"bbox": [], "segmentation": [[16, 8, 30, 9, 20, 20], [48, 40, 40, 9]]}]), BOX),
        ("a.xml", voc_xml([("dog", 17, 21, 48, 28, ROTATION)]), PEN),
        ("a.xml", f"<annotation><object><name>dog</name>{ROBNDBOX}</object></annotation>", PEN),
        ("a.xml", XML.replace("<object>", "<objects><object>").replace("</object>", "</object></objects>"), BOX),
        ("a.xml", XML.replace("<annotation>", '<annotation xmlns="urn:x">').replace("xmin", "Xmin"), BOX),
        ("a.xml", '<?xml version="1.0" encoding="utf-16"?>' + XML, BOX),
        ("a.json", labelme("a.jpg", shape_type="quadrilateral", points=[[16, 9], [47, 8], [48, 39], [17, 40]]), BOX),
        ("a.json", labelme("a.jpg", shape_type="ellipse", points=[[16, 8], [48, 8], [48, 40], [16, 40]]), BOX),
        ("a.json", labelme("a.jpg", shape_type="circle", points=[[32, 24], [32, 8]]), BOX),
    ],
)
def test_a_shape_gives_its_bounds(tmp_path, name, content, box):
    dataset = open_dataset(build(tmp_path, {"a.jpg": None, name: content}))
    assert (contents(dataset), dataset.problems) == ({"a": [("dog", box)]}, [])


@given(st.floats(1, 99), st.floats(1, 99), st.floats(-360, 360))
def test_rotated_bounds_against_opencv(width, height, degrees):
    points = cv2.boxPoints(((5 + width / 2, 7 + height / 2), (width, height), degrees))
    ours = rotated_bounds((5, 7, 5 + width, 7 + height), math.radians(degrees))
    assert ours == pytest.approx([*points.min(0), *points.max(0)], abs=1e-3)


def test_labelme_shapes_of_one_label_and_group_are_one_object(tmp_path):
    left = {"label": "dog", "points": [[16, 8], [20, 8], [20, 40]], "group_id": 0}
    right = {"label": "dog", "points": [[40, 8], [48, 8], [48, 30]], "group_id": 0}
    shapes = [left, right, right | {"label": "cat"}, right | {"group_id": None}, left | {"shape_type": "linestrip"}]
    dataset = open_dataset(build(tmp_path, {"a.jpg": None, "a.json": {"shapes": shapes}}))
    assert contents(dataset)["a"] == [("cat", [40, 8, 48, 30]), ("dog", BOX), ("dog", [40, 8, 48, 30])]
    assert "shape 5, dog (linestrip)" in problems(dataset)["a.json"]


def test_an_attribute_is_used_or_named(tmp_path):
    document = coco("a.jpg", [{"attributes": {"difficult": True, "occluded": True, "keyframe": False}}])
    dataset = open_dataset(build(tmp_path, {"a.jpg": None, "x.json": document}))
    assert dataset.splits["train"][0].labels.ignored.tolist() == [True]
    assert problems(dataset)["x.json"] == "boxes have the attribute 'occluded', which is not used"


@pytest.mark.parametrize(
    "rows",
    [
        "1 0.25 0.375 0.25 0.5 17",
        "1 0.25 0.375 0.25 0.5 0.93",
        "1 0.25 0.375 0.25 0.5 0.93 1\n1 0.25 0.375 0.25 0.5 0.8 2",
        "1 0.25 0.375 0.25 0.5 0.9 0.9 2 0.1 0.1 1",
        "1 0.25 0.375 0.25 0.5 0.9 0.9 1 0 0 0\n1 0.25 0.375 0.25 0.5 0.9 0.9 2 0.1 0.1 1",
        "1 0.125 0.125 0.375 0.125 0.375 0.625 0.125 0.625 12",
        "1.000000e+00 2.5e-01 3.75e-01 2.5e-01 5e-01 # from NumPy",
    ],
    ids=["track id", "score", "score and id", "pose", "pose told by another row", "corners and id", "savetxt"],
)
def test_long_yolo_rows(tmp_path, rows):
    assert contents(open_dataset(build(tmp_path, YOLO | {"labels/a.txt": rows, "classes.txt": NAMES}))) == DOG


@pytest.mark.parametrize(
    "files",
    [
        {"classes.txt": NAMES, "notes.json": {"categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}]}},
        {"notes.json": {"categories": [{"id": 1, "name": "dog"}, {"id": 0, "name": "cat"}]}},
        {"data.yaml": INDEX + "nc: 2\nnames:\n0: cat\n1: dog\n"},
        {"data.yaml": INDEX + "names:\n- 0: cat\n- 1: dog\n"},
        {"data.yaml": "Train: images\nNames: cat, dog\n"},
        {"data.yaml": INDEX + "nc: 2\n", "classes.txt": NAMES},
        {"data.yaml": INDEX + "names: ['0', '1']\n", "labels/classes.txt": NAMES},
        {"data.yaml": "train:\xa0images\nnames:\n\xa0\xa00: cat\n\xa0\xa01: dog\n"},
        {"labelmap.txt": NAMES, "params.yaml": "train:\n  epochs: 3\nval: 0.2\n"},
        {"pets.yaml": "names: [cat, dog]\n"},
        {"obj.data": "classes=2\ntrain=t.txt\neval=coco\n", "t.txt": "images/a.jpg", "pets.names": NAMES},
        {"class_names.txt": "0: cat\n1: dog\n"},
        {"classes.txt": "\ncat\ndog\n\n"},
        {"labels/a.txt": "", "a.xml": voc_xml([("1", *VOC_OBJECT[1:])]), "classes.txt": NAMES},
    ],
)
def test_names_never_turn_into_numbers(tmp_path, files):
    dataset = open_dataset(build(tmp_path, YOLO | files))
    assert (dataset.names, contents(dataset), dataset.problems) == (("cat", "dog"), DOG, [])


@pytest.mark.parametrize(
    ("numbers", "expected", "is_named"),
    [([2], ["dog"], True), ([0, 3], ["bird", "cat"], False), ([1, 2], ["bird", "dog"], False), ([0], ["cat"], False)],
)
def test_a_blank_line_among_the_names(tmp_path, numbers, expected, is_named):
    rows = "".join(f"{number} 0.5 0.5 0.1 0.1\n" for number in numbers)
    dataset = open_dataset(build(tmp_path, YOLO | {"labels/a.txt": rows, "classes.txt": "cat\n\ndog\nbird\n"}))
    assert dataset.names == ("cat", "dog", "bird")
    assert [name for name, _ in contents(dataset)["a"]] == expected
    assert ("line 2: this line is blank" in problems(dataset).get("classes.txt", "")) == is_named


def test_names_that_look_the_same_are_one_class_and_others_are_named(tmp_path):
    spellings = ["café au lait", "cafe\u0301\xa0au lait", "Café_au_lait"]
    xml = voc_xml([(name, 1, 1, 9, 9 + n) for n, name in enumerate(spellings)])
    dataset = open_dataset(build(tmp_path, {"a.jpg": None, "a.xml": xml}))
    assert dataset.names == (spellings[2], spellings[0]) and "two classes" in dataset.problems[0].message


@pytest.mark.parametrize("name", ["data.yaml", "classes.txt", "train.txt"])
def test_an_empty_index_or_names_file_is_named(tmp_path, name):
    assert "empty" in problems(open_dataset(build(tmp_path, YOLO | {name: ""})), "warning")[name]


def test_a_names_file_outside_counts_only_if_it_belongs_to_the_labels(tmp_path):
    build(tmp_path / "pets", YOLO)
    build(
        tmp_path, {"coco.names": "person\nbird\n", "classes.txt": "person\nbird\n", "x.yaml": "train: x\nnames: [a, b]"}
    )
    dataset = open_dataset(tmp_path / "pets")
    assert dataset.names == ("0", "1") and "only numbers" in problems(dataset, "warning")["coco.names"]
    write(tmp_path / "pets/classes.txt", NAMES)
    assert contents(open_dataset(tmp_path / "pets/labels")) == contents(open_dataset(tmp_path / "pets/images")) == DOG


def test_one_split_has_the_names_and_keypoints_of_its_index(tmp_path):
    index = "train: ../train/images\nval: ../valid/images\nkpt_shape: [1, 2]\nnames: [cat, dog]\n"
    files = {"data.yaml": index, "valid/images/a.jpg": None, "valid/labels/a.txt": "1 0.25 0.375 0.25 0.5 0.9 0.9"}
    assert contents(open_dataset(build(tmp_path, files) / "valid")) == DOG


def test_keypoint_files_serve_where_there_are_no_instances(tmp_path):
    files = {"a.jpg": None, "person_keypoints_train.json": coco("a.jpg")}
    build(tmp_path, files | {"b.jpg": None, "person_keypoints_val.json": coco("b.jpg")})
    assert stems(open_dataset(tmp_path)) == {"train": ["a"], "val": ["b"]}
    dataset = open_dataset(build(tmp_path, {"instances_val.json": coco("b.jpg")}))
    assert stems(dataset) == {"val": ["b"]} and "another task" in problems(dataset)["person_keypoints_train.json"]


@pytest.mark.parametrize("suffix", ["txt", "xml", "json"])
@pytest.mark.parametrize(
    ("cat", "dog"),
    [
        (("a.jpg", "a"), ("a.webp.jpg", "a.webp")),
        (("a.jpg", "a.jpg"), ("a.png", "a.png")),
        (("a.1.png", "a.1"), ("a.png", "a")),
    ],
)
def test_a_label_goes_to_exactly_the_image_that_it_names(tmp_path, suffix, cat, dog):
    files = {"classes.txt": NAMES}
    for number, (name, (image, stem)) in enumerate({"cat": cat, "dog": dog}.items()):
        labels = {"txt": f"{number}{YOLO_ROW[1:]}", "xml": XML.replace("dog", name), "json": labelme("", label=name)}
        files |= {f"images/{image}": None, f"labels/{stem}.{suffix}": labels[suffix]}
    dataset = open_dataset(build(tmp_path, files))
    found = {x.image.name: dataset.names[x.labels.class_id[0]] for x in dataset.split("all")}
    assert (found, dataset.problems) == ({cat[0]: "cat", dog[0]: "dog"}, [])


def test_labels_that_fit_two_images_go_to_neither(tmp_path):
    files = {"images/b.jpg": None, "images/b.png": None, "labels/b.txt": YOLO_ROW, "classes.txt": NAMES}
    dataset = open_dataset(build(tmp_path, YOLO | files))
    assert contents(dataset) == DOG and list(problems(dataset, "skipped")) == ["b.jpg", "b.png"]


def test_a_missing_coco_image_does_not_take_a_namesake(tmp_path):
    files = {"x/a.jpg": None, "1.json": coco("y/a.jpg", [{"category_id": 3}]), "2.json": coco("x/a.jpg")}
    dataset = open_dataset(build(tmp_path, files))
    assert contents(dataset) == DOG and "y/a.jpg, was not found" in problems(dataset, "skipped")["1.json"]


@pytest.mark.parametrize("is_ignored", [True, False])
@pytest.mark.parametrize(("orientation", "size"), [(2, (128, 64)), (3, (128, 64)), (4, (128, 64)), (6, (64, 64))])
def test_other_photos_show_whether_the_tool_ignored_exif(tmp_path, orientation, size, is_ignored):
    expected = {}
    for name, turn, shape in [("a", 8, (128, 64)), ("b", orientation, size)]:
        exif = Image.Exif()
        exif[0x0112] = turn
        stored = Image.open(save(squares((1, 0, RED), size=shape), tmp_path / f"{name}.png", exif=exif))
        upright = ImageOps.exif_transpose(stored)
        shown = stored if is_ignored else upright
        left, top, right, bottom = shown.getbbox()
        write(tmp_path / f"{name}.xml", voc_xml([("red", left + 1, top + 1, right, bottom)], shown.size))
        expected[name] = [("red", list(upright.getbbox()))]
    assert contents(open_dataset(tmp_path)) == expected


@pytest.mark.parametrize("encoding", ["GB2312", "Big5", "Shift_JIS", "UTF-16"])
def test_xml_that_declares_its_encoding(tmp_path, encoding):
    xml = f'<?xml version="1.0" encoding="{encoding}"?>\n{XML.replace("dog", "安全帽")}'.encode(encoding)
    assert contents(open_dataset(build(tmp_path, {"a.jpg": None, "a.xml": xml}))) == {"a": [("安全帽", BOX)]}


@pytest.mark.parametrize(
    ("name", "content", "layout"),
    [
        ("annotations/a.txt", "10,10,40,20,1,4,0,0\n", "VisDrone"),
        ("gt/gt.txt", "1,1,10,10,40,20,1,1,0.8\n", "MOT"),
        ("labelTxt/a.txt", "gsd:0.1\n10 10 50 10 50 30 10 30 ship 0\n", "DOTA"),
        ("_annotations.csv", "image_id,width,height,bbox,source\n", "CSV without"),
    ],
)
def test_a_layout_that_cannot_be_read_is_refused_by_name(tmp_path, name, content, layout):
    with pytest.raises(Yolov3Error, match=rf"cannot be read \({layout}"):
        open_dataset(build(tmp_path, {"images/a.jpg": None, name: content}))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"unlabeled": "skip"}, "did you mean 'unlabelled'"),
        ({"unlabelled": "backgrounds"}, "did you mean 'background'"),
        ({"need_images": "no"}, "true or false"),
        ({"names": 3}, "names must be"),
        ({"data": 3}, "data must be the path"),
    ],
)
def test_a_wrong_keyword_or_type(tmp_path, keywords, message):
    with pytest.raises(Yolov3Error, match=message):
        open_dataset(**{"data": build(tmp_path, YOLO)} | keywords)

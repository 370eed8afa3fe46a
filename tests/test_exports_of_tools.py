"""CVAT, Label Studio, CreateML, the two CSV files and KITTI, as their tools export them."""

import math

import numpy as np
import pytest
from label_files import BOX, XML, build, contents, problems, stems

from yolov3 import Yolov3Error, open_dataset
from yolov3.data.dataset import CROWD

DOG = [("dog", BOX)]
CVAT_BOX = '<box label="dog" xtl="16" ytl="8" xbr="48" ybr="40"/>'
RECTANGLE = {"x": 12.5, "y": 12.5, "width": 25, "height": 50, "rotation": 0}
REGION = {"original_width": 128, "original_height": 64, "value": RECTANGLE | {"rectanglelabels": ["dog"]}}
CREATEML = {"label": "dog", "coordinates": {"x": 32, "y": 24, "width": 32, "height": 32}}
TENSORFLOW = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
OPEN_IMAGES = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsTruncated,IsGroupOf\n"
KITTI = "dog 0.00 0 -1.57 16.00 8.00 48.00 40.00 1.6 1.6 3.2 -0.6 1.7 46.7 -1.5\n"


def cvat(body, meta=""):
    return f"<annotations><version>1.1</version><meta><task>{meta}</task></meta>{body}</annotations>"


def cvat_image(shapes, name="a.jpg", more=""):
    return f'<image id="0" name="{name}" width="128" height="64" {more}>{shapes}</image>'


def task(*regions, image="/data/upload/3/0a1b2c3d-a.jpg", **more):
    return {"data": {"image": image}, "annotations": [{"result": list(regions)}]} | more


EXPORTS = {
    "cvat": ("annotations.xml", cvat(cvat_image(CVAT_BOX))),
    "label-studio": ("project-3.json", [task(REGION)]),
    "createml": ("_annotations.createml.json", [{"image": "a.jpg", "annotations": [CREATEML]}]),
    "tensorflow-csv": ("_annotations.csv", TENSORFLOW + "a.jpg,128,64,dog,16,8,48,40\n"),
    "open-images": ("boxes.csv", OPEN_IMAGES + "a,xclick,dog,1,0.125,0.375,0.125,0.625,0,0,0\n"),
    "kitti": ("label_2/a.txt", KITTI),
}


def read(root, name, content, images=("a.jpg",)):
    return open_dataset(build(root, {f"images/{image}": None for image in images} | {name: content}))


@pytest.mark.parametrize("layout", EXPORTS)
def test_each_gives_the_same_box_and_its_splits(tmp_path, layout):
    name, content = EXPORTS[layout]
    for split in ("train", "valid"):
        build(tmp_path / split, {"images/a.jpg": None, name: content})
    dataset = open_dataset(tmp_path)
    assert (dataset.format, contents(dataset), list(dataset.problems)) == (layout, {"a": DOG}, [])
    assert [x.image.parts[-3] for x in dataset.samples()] == ["train", "valid"]
    assert list(dataset.splits) == ["train", "val"]
    assert layout == "kitti" or contents(open_dataset(tmp_path / "train" / name)) == {"a": DOG}


def test_a_table_that_was_made_from_voc_files_does_not_replace_them(tmp_path):
    build(tmp_path, {"xml/a.xml": XML})
    assert read(tmp_path, *EXPORTS["tensorflow-csv"]).format == "voc"


def test_detections_are_not_labels(tmp_path):
    with pytest.raises(Yolov3Error, match="no labels in"):
        read(tmp_path, "found.csv", "image,name,confidence,x1,y1,x2,y2\na.jpg,dog,0.5,16,8,48,40\n")


def test_cvat_shapes_subsets_and_label_order(tmp_path):
    shapes = (
        '<box label="turned" xtl="20" ytl="20" xbr="60" ybr="30" rotation="90"/>'
        '<ellipse label="round" cx="50" cy="30" rx="20" ry="10" rotation="90"/>'
        '<mask label="painted" rle="0, 50" left="5" top="6" width="10" height="5"/>'
        '<polygon label="hidden" points="1,1;9,2;5,9" group_id="1"/>'
        '<polygon label="hidden" points="20,1;30,2;25,12" group_id="1"/>'
        '<points label="dog" points="1,1"/><tag label="day"/>'
    )
    labels = "<labels><label><name>turned</name></label><label><name>day</name><type>tag</type></label></labels>"
    body = cvat_image(shapes, more='subset="Train"') + cvat_image(CVAT_BOX, more='subset="Validation"')
    dataset = read(tmp_path, "annotations.xml", cvat(body, labels), ["Train/a.jpg", "Validation/a.jpg"])
    assert dataset.names == ("turned", "dog", "hidden", "painted", "round")
    assert [x.image.parent.name for x in dataset.samples()] == ["Train", "Validation"]
    expected = [[35, 5, 45, 45], [40, 10, 60, 50], [5, 6, 15, 11], [1, 1, 30, 12]]
    np.testing.assert_allclose(dataset.split("train")[0].labels.xyxy, expected)


def test_cvat_tracks(tmp_path):
    shapes = "".join(
        f'<box frame="{frame}" outside="{outside}" xtl="{left}" ytl="8" xbr="48" ybr="40"/>'
        for frame, outside, left in [(0, 0, 10), (2, 0, 20), (3, 1, 20), (5, 0, 16)]
    )
    xml = cvat(f'<track id="0" label="dog">{shapes}</track>', "<size>6</size><stop_frame>5</stop_frame>")
    found = contents(read(tmp_path / "own", "annotations.xml", xml, [f"frame_{n:06}.PNG" for n in range(7)]))
    lefts = [[10], [15], [20], [], [], [16]]
    assert [[box[0] for _, box in found[stem]] for stem in sorted(found)] == lefts
    from_one = read(tmp_path / "ffmpeg", "annotations.xml", xml, [f"frame_{n:06}.png" for n in range(1, 7)])
    assert contents(from_one)["frame_000006"] == DOG
    with pytest.raises(Yolov3Error, match="Save images"):
        read(tmp_path / "none", "annotations.xml", xml, [])


@pytest.mark.parametrize(
    ("url", "image"),
    [
        ("/data/upload/3/0a1b2c3d-a.jpg", "0a1b2c3d-a.jpg"),
        ("/data/upload/3/0a1b2c3d-my_dog_1.jpg", "my dog (1).jpg"),
        ("/data/local-files/?d=photos%5C%E7%8B%97%20a.jpg", "狗 a.jpg"),
        ("https://example.com/x/a%20b.jpg?signature=1", "a b.jpg"),
    ],
)
def test_label_studio_finds_the_image_of_a_url(tmp_path, url, image):
    assert contents(read(tmp_path, "export.json", [task(REGION, image=url)], [image])) == {image[:-4]: DOG}


def test_label_studio_turns_a_rectangle_about_its_corner(tmp_path):
    rng = np.random.default_rng(0)
    for degrees in rng.uniform(0, 360, 5):
        value = {"x": 50, "y": 50, "width": 12.5, "height": 12.5, "rotation": degrees, "rectanglelabels": ["dog"]}
        dataset = read(tmp_path, "export.json", [task(REGION | {"value": value})])
        corners = 64 + 32j + np.array([0, 16, 8j, 16 + 8j]) * np.exp(1j * math.radians(degrees))
        expected = [corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()]
        np.testing.assert_allclose(dataset.split("all")[0].labels.xyxy[0], expected)


def test_label_studio_takes_the_last_word_of_a_person(tmp_path):
    cat = REGION | {"value": RECTANGLE | {"rectanglelabels": ["cat"]}}
    in_parts = [{"value": RECTANGLE}, {"value": RECTANGLE | {"labels": ["dog"]}}, {"value": {"choices": ["day"]}}]
    several = [
        {"result": in_parts, "updated_at": "2024-02-01"},
        {"result": [cat], "updated_at": "2024-01-01"},
        {"result": [cat], "updated_at": "2024-03-01", "was_cancelled": True},
    ]
    tasks = [
        task(image="a.jpg", annotations=several, predictions=[{"result": [cat]}]),
        task(image="empty.jpg"),
        task(image="undone.jpg", annotations=[], predictions=[{"result": [cat]}]),
    ]
    dataset = read(tmp_path, "export.json", tasks, ["a.jpg", "empty.jpg", "undone.jpg"])
    assert contents(dataset) == {"a": DOG, "empty": []}
    assert "left out" in problems(dataset)["undone.jpg"]


def test_label_studio_json_min(tmp_path):
    label = [REGION["value"] | {"original_width": 128, "original_height": 64}]
    rows = [{"img": "a.jpg", "id": 1, "label": label, "annotation_id": 4}, {"img": "b.jpg", "annotation_id": 5}]
    assert contents(read(tmp_path, "min.json", rows, ["a.jpg", "b.jpg"])) == {"a": DOG, "b": []}


def test_createml_with_a_file_for_each_image(tmp_path):
    files = {
        "test_tube.json": [{"imagefilename": "test_tube.jpg", "annotation": [CREATEML]}],
        "b.json": [{"image": "b.jpg", "annotations": []}],
        "c.json": [{"image": "c.jpg", "annotations": [{"label": "dog", "coordinates": {"x": 1}}]}],
    }
    dataset = open_dataset(build(tmp_path, files | dict.fromkeys(["test_tube.jpg", "b.jpg", "c.jpg"])))
    assert (contents(dataset), list(problems(dataset, "skipped"))) == ({"test_tube": DOG, "b": []}, ["c.json"])
    assert "test" not in dataset.splits


@pytest.mark.parametrize(
    "text",
    [
        "Filename;Width;Height;Class;XMin;YMin;XMax;YMax\r\n007.JPG;128;64;dog;16,5;8;48,125;40\r\n;;;;;;;\r\n",
        'sep=,\nMy labels\n\n,class,x_min,y_min,x_max,y_max,File name\n0,dog,"16,5",8,"48,125",40,7\n',
        "filename\tclass\txmin\tymin\txmax\tymax\nC:\\x\\007.jpg\tdog\t16.5\t8\t48.125\t4E+01\n".encode("utf-16"),
        '\ufeff"filename", "class", xmin, ymin, xmax, ymax\n007.jpg, "dog", 0.12890625, 0.125, 0.3759765625, 0.625',
    ],
)
def test_a_table_as_a_spreadsheet_saves_it(tmp_path, text):
    assert contents(read(tmp_path, "labels.csv", text, ["007.jpg"])) == {"007": [("dog", [16.5, 8, 48.125, 40])]}


def test_a_number_that_could_be_two_is_not_guessed(tmp_path):
    rows = 'a.jpg,128,64,dog,16,8,48,40\na.jpg,128,64,dog,16,8,"1,048",40\nb.jpg,128,64,dog,16,8,48,40\n'
    dataset = read(tmp_path, "labels.csv", TENSORFLOW + rows, ["a.jpg", "b.jpg"])
    assert contents(dataset) == {"b": DOG}
    assert "line 3: xmax is 1,048" in problems(dataset, "skipped")["labels.csv"]
    with pytest.raises(Yolov3Error, match="line 2: this row has more cells"):
        read(tmp_path, "labels.csv", TENSORFLOW + "a.jpg,128,64,dog,16,5,8,48,40\n")


def test_open_images_with_codes_groups_and_only_some_images(tmp_path):
    rows = [f"{image},xclick,/m/0bt9lr,1,0.125,0.375,0.125,0.625,0,0,{group}\n" for image, group in ("a0", "b1", "c0")]
    files = {
        "validation-annotations-bbox.csv": OPEN_IMAGES + "".join(rows),
        "class-descriptions-boxable.csv": '/m/01,Cat\n/m/0bt9lr,"Dog, any"\n',
    }
    dataset = open_dataset(build(tmp_path, files | {"validation/a.jpg": None, "validation/b.jpg": None}))
    assert (dataset.names, stems(dataset)) == (("Dog, any",), {"val": ["a", "b"]})
    assert [x.labels.kind.tolist() for x in dataset.samples()] == [[0], [CROWD]]
    assert not dataset.has_failures


def test_kitti_as_it_is_downloaded(tmp_path):
    dont_care = "DontCare -1 -1 -10 60 10 90 30 -1 -1 -1 -1000 -1000 -1000 -10\n"
    files = {
        "training/label_2/000000.txt": dont_care + KITTI,
        "training/label_2/000001.txt": KITTI.replace("dog", "traffic light").replace("\n", " 0.9\n"),
        "training/label_2/000002.txt": "",
        "training/calib/000000.txt": "P0:" + " 7.215377e+02" * 12,
        "ImageSets/train.txt": "000000\n000002\n",
        "ImageSets/val.txt": "000001\n",
        "ImageSets/test.txt": "000000\n",
    }
    folders = ("training/image_2", "training/image_3", "testing/image_2")
    dataset = open_dataset(build(tmp_path, files | {f"{x}/00000{n}.png": None for x in folders for n in range(3)}))
    assert (stems(dataset), list(dataset.problems)) == ({"train": ["000000", "000002"], "val": ["000001"]}, [])
    assert dataset.names == ("dog", "traffic light")
    assert dataset.class_counts() == {"train": [1, 0], "val": [0, 1]}
    first = dataset.split("train")[0]
    assert first.image.parts[-3:-1] == ("training", "image_2")
    assert first.labels.kind.tolist() == [0, CROWD, CROWD]


def test_a_table_that_was_typed_in(tmp_path):
    rows = [f"a.jpg,128,64,{name},{left},8,48,40\n" for left, name in enumerate(["Dog", "dog", "dog", "A", "a"])]
    dataset = read(tmp_path, "labels.csv", TENSORFLOW + "".join(rows) + "Total,,,,10,40,240,200\n")
    assert (dataset.names, dataset.has_failures) == (("A", "a", "dog"), False)


def test_a_split_column_tells_namesakes_apart(tmp_path):
    rows = [("a", "dog", "train"), ("a", "cat", "test"), ("b", "dog", "train"), ("b", "cat", "test")]
    text = "filename,class,split,xmin,ymin,xmax,ymax\n" + "".join("{}.jpg,{},{},16,8,48,40\n".format(*x) for x in rows)
    dataset = read(tmp_path, "labels.csv", text, ["train/a.jpg", "test/a.jpg", "b.jpg"])
    classes = {split: [x.labels.class_id.tolist() for x in samples] for split, samples in dataset.splits.items()}
    assert classes == {"train": [[1], [1, 0]], "test": [[0]]}


@pytest.mark.parametrize(
    "text",
    [
        "filename,class,xmin,ymin,xmax,ymax,width,height\na.jpg,dog,16,8,48,24,32,16\n",  # the box's own size
        "filename,class,class_name,xmin,ymin,xmax,ymax\na.jpg,3,dog,16,8,48,24\n",
        "filename,label_name,xmin,ymin,xmax,ymax\na.jpg,dog,16,8,48,24\n",
    ],
)
def test_the_columns_that_other_scripts_write(tmp_path, text):
    assert contents(read(tmp_path, "labels.csv", text)) == {"a": [("dog", [16, 8, 48, 24])]}


def test_two_of_four_corners_are_no_box(tmp_path):
    with pytest.raises(Yolov3Error, match="CSV without"):
        read(tmp_path, "labels.csv", "image,label,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,dog,16,8,48,10,46,40,14,38\n")


@pytest.mark.parametrize("layout", EXPORTS)
def test_a_stray_file_of_numbers_does_not_hide_the_labels(tmp_path, layout):
    build(tmp_path, {"mapping/order.txt": "4,1,3,2\n"})  # KITTI's development kit has one
    assert contents(read(tmp_path, *EXPORTS[layout])) == {"a": DOG}


def test_label_studio_tasks_with_two_images(tmp_path):
    def pair(number, *targets):
        data = {"before": f"before{number}.jpg", "after": f"after{number}.jpg"}
        return task(*(REGION | {"to_name": target} for target in targets), data=data)

    images = [f"{when}{number}.jpg" for when in ("before", "after") for number in (1, 2)]
    dataset = read(tmp_path, "export.json", [pair(1, "after"), pair(2, "before", "after")], images)
    assert contents(dataset) == {"after1": DOG}
    assert "on several images" in problems(dataset, "skipped")["export.json"]


def test_corrections_to_uploaded_images_replace_the_predictions(tmp_path):
    cat = REGION | {"value": RECTANGLE | {"rectanglelabels": ["cat"]}}
    predicted = task(image="/data/local-files/?d=images/a.jpg", annotations=[], predictions=[{"result": [cat]}])
    build(tmp_path, {"tasks.json": [predicted]})
    assert contents(read(tmp_path, "export.json", [task(REGION)])) == {"a": DOG}


def test_an_undone_task_is_no_background_beside_another_dataset(tmp_path):
    read(tmp_path / "studio", "export.json", [task(REGION), task(image="b.jpg", annotations=[])], ["a.jpg", "b.jpg"])
    build(tmp_path / "voc", {"c.png": None, "c.xml": XML})
    assert contents(open_dataset(tmp_path)) == {"a": DOG, "c": DOG}


def test_createml_files_that_were_renamed_with_their_images(tmp_path):
    files = {
        "1.json": [{"image": "2.jpg", "annotations": [CREATEML]}],
        "2.json": [{"image": "3.jpg", "annotations": []}],
    }
    dataset = open_dataset(build(tmp_path, files | {"1.jpg": None, "2.jpg": None}))
    assert contents(dataset) == {"1": DOG, "2": []}


@pytest.mark.parametrize("value", [{"rle": [0]}, {"bitmasklabels": ["dog"]}, {"vertices": [{"x": 1, "y": 2}]}])
def test_a_label_studio_region_that_cannot_be_read_is_no_background(tmp_path, value):
    dataset = read(tmp_path, "export.json", [task(REGION), task({"value": value}, image="b.jpg")], ["a.jpg", "b.jpg"])
    assert contents(dataset) == {"a": DOG}
    assert "b.jpg has" in problems(dataset, "skipped")["export.json"]


def test_class_numbers_that_became_decimals(tmp_path):
    build(tmp_path, {"classes.txt": "cat\ndog\n"})
    rows = "a.jpg,128,64,1.0,16.0,8.0,48.0,40.0\nb.jpg,128,64,,,,,\n"
    assert contents(read(tmp_path, "labels.csv", TENSORFLOW + rows, ["a.jpg", "b.jpg"])) == {"a": DOG, "b": []}

"""Several datasets as one, with `classes` and `rename`."""

import pytest
from label_files import BOX, YOLO_ROW, build, coco, contents, problems, stems
from support import noise, save, voc_xml, write

from yolov3 import Yolov3Error, open_dataset


def voc(root, *names, splits=("train", "val")):
    xml = voc_xml([(name, 17, 9, 48, 40) for name in names])
    files = {f"{split}/{root.name}-{split}.png": None for split in splits}
    return build(root, files | {f"{split}/{root.name}-{split}.xml": xml for split in splits})


def yolo(root, names=None):
    files = {"train/a.png": None, "train/a.txt": YOLO_ROW, "val/b.png": None, "val/b.txt": YOLO_ROW}
    return build(root, files | ({"classes.txt": names} if names else {}))


def unlabelled(dataset):
    return {x.image.stem: {dataset.names[class_id] for class_id in x.unlabelled_classes} for x in dataset.samples()}


def test_layouts_join_by_name_and_known_spellings(tmp_path):
    first = voc(tmp_path / "v", "sofa", "person")
    dataset = open_dataset([first, yolo(tmp_path / "y", "dog\nCouch\n")])
    assert (dataset.names, dataset.format) == (("person", "sofa", "dog"), "voc+yolo")
    assert stems(dataset) == {"train": ["a", "v-train"], "val": ["b", "v-val"]}
    assert contents(dataset)["a"] == [("sofa", BOX)]
    assert unlabelled(dataset)["v-val"] == {"dog"}
    assert unlabelled(dataset)["a"] == {"person", "dog"}  # a name without a box is not a labelled class
    assert not any(unlabelled(open_dataset(first)).values())
    assert stems(open_dataset([first, str(first)])) == stems(open_dataset(first))


def test_rename_comes_before_classes_which_sets_the_order(tmp_path):
    both = [voc(tmp_path / "v", "kitten", "tabby", "person"), yolo(tmp_path / "y", "cat\ndog\n")]
    for rename in ("Kitten = cat, tabby=cat,", {"kitten": "cat", "tabby": "cat"}):
        dataset = open_dataset(both, classes="dog,cat", rename=rename)
        assert dataset.names == ("dog", "cat")
        assert contents(dataset)["v-val"] == [("cat", BOX)]
        assert unlabelled(dataset)["v-val"] == {"dog"}
    again = open_dataset(dataset, rename="dog=cat,cat=dog")
    assert (contents(again)["v-val"], unlabelled(again)["v-val"]) == ([("dog", BOX)], {"cat"})
    only = open_dataset(both, classes=["dog"])
    assert stems(only) == {"train": ["a"], "val": ["b"]}
    assert "none of the chosen" in problems(only)["v"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": "kiten=cat"}, "did you mean 'kitten'"),
        ({"rename": "kitten"}, "pairs such as"),
        ({"rename": "kitten=a=b"}, "pairs such as"),
        ({"rename": "kitten="}, "both sides"),
        ({"rename": "kitten=a,kitten=b"}, "two names"),
        ({"rename": "kitten=cat", "classes": "kitten"}, "unknown class"),
    ],
)
def test_mistyped_options_are_refused(tmp_path, options, message):
    with pytest.raises(Yolov3Error, match=message):
        open_dataset(voc(tmp_path / "v", "kitten"), **options)


def test_numbered_classes_need_names(tmp_path):
    both = [yolo(tmp_path / "named/y", "bird\ncow\n"), yolo(tmp_path / "numbered/y")]
    with pytest.raises(Yolov3Error, match=r"only numbers \(1\)"):
        open_dataset(both)
    for dataset in (open_dataset(both, rename={1: "dog"}), open_dataset(both, ["cat", "dog"])):
        assert [dataset.names[x.labels.class_id[0]] for x in dataset.split("val")] == ["cow", "dog"]


def test_each_dataset_holds_out_what_it_does_alone(tmp_path):
    unsplit = voc(tmp_path / "u", "cat", splits="abcde")
    tested = voc(tmp_path / "t", "dog", splits=("train", "test"))
    dataset = open_dataset([unsplit, tested, voc(tmp_path / "v", "cow", splits=["val"])])
    assert stems(dataset)["val"] == ["t-test", *stems(open_dataset(unsplit))["val"], "v-val"]
    assert set(problems(dataset, "warning")) == {"t", "v"}


def test_equal_file_names_and_ids_stay_apart(tmp_path):
    files = {"a.png": None, "val.json": coco("a.png"), "cats/val.json": coco("../a.png", [{"category_id": 3}])}
    first = build(tmp_path / "first", files)
    second = build(tmp_path / "second", files)
    for need_images in (True, False):
        assert len(open_dataset([first / "val.json", second / "val.json"], need_images=need_images).split("val")) == 2
    one_image = open_dataset([first / "val.json", first / "cats/val.json"])
    assert (contents(one_image), unlabelled(one_image)) == ({"a": [("cat", BOX), ("dog", BOX)]}, {"a": set()})


def test_a_dataset_without_any_box_is_background(tmp_path):
    dataset = open_dataset([voc(tmp_path / "v", "cat"), voc(tmp_path / "empty")])
    assert unlabelled(dataset)["empty-train"] == set()


def test_a_copy_is_never_held_out_from_what_another_dataset_trains_on(tmp_path):
    for number in range(6):
        for folder, name in (("split/train" if number else "split/val", "cat"), ("unsplit", "dog")):
            save(noise(128, 64, seed=number)[0], tmp_path / folder / f"{name}{number}.png")
            write(tmp_path / folder / f"{name}{number}.xml", voc_xml([(name, 17, 9, 48, 40)]))
    assert stems(open_dataset(tmp_path / "unsplit"))["val"] != ["dog0"]
    assert stems(open_dataset([tmp_path / "unsplit", tmp_path / "split"]))["val"] == ["cat0", "dog0"]


def test_datasets_in_one_folder_remember_their_classes_too(tmp_path):
    voc(tmp_path / "v", "person")
    yolo(tmp_path / "y", "cat\ndog\n")
    found = unlabelled(open_dataset(tmp_path))
    assert (found["v-val"], found["a"]) == ({"cat", "dog"}, {"cat", "person"})


def test_a_merged_class_is_labelled_wherever_one_of_its_parts_is(tmp_path):
    both = [voc(tmp_path / "c", "cat"), voc(tmp_path / "d", "dog")]
    at_once = open_dataset(both, rename="cat=pet,dog=pet")
    afterwards = open_dataset(open_dataset(both), rename="cat=pet,dog=pet")
    assert unlabelled(afterwards) == unlabelled(at_once)
    assert not any(unlabelled(afterwards).values())


def test_other_boxes_for_one_image_and_class_are_not_dropped_in_silence(tmp_path):
    moved = coco("../a.png", [{"bbox": [60, 8, 32, 32]}])
    build(tmp_path, {"a.png": None, "val.json": coco("a.png"), "same/val.json": coco("../a.png"), "b/val.json": moved})
    assert "a.png" not in problems(open_dataset([tmp_path / "val.json", tmp_path / "same/val.json"]))
    dataset = open_dataset([tmp_path / "val.json", tmp_path / "b/val.json"])
    assert contents(dataset) == {"a": [("dog", BOX)]}
    assert "other boxes" in problems(dataset, "warning")["a.png"]

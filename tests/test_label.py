"""`label` writes a model's boxes as a dataset, and never costs a person any work."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support import BLUE, RED, WHITE, box_of, save, square_dataset, square_finder, squares, voc_xml, write
from videos import make_video

from yolov3 import Detector, Yolov3Error, label, open_dataset
from yolov3.data.writers import WRITERS
from yolov3.labelling.frames import distinct_frames
from yolov3.media.video import Frame


def boxes(folder):
    """Each image's name, to the names and corners of its boxes."""
    dataset = open_dataset(folder)
    assert not dataset.has_failures
    return {
        sample.image.name: [
            (dataset.names[class_id], np.round(xyxy).tolist())
            for class_id, xyxy in zip(sample.labels.class_id, sample.labels.xyxy)
        ]
        for sample in dataset.samples()
    }


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def photos(tmp_path):
    save(squares((1, 1, RED)), tmp_path / "photos/a.png")
    save(squares((5, 2, BLUE)), tmp_path / "photos/b.png")
    return tmp_path / "photos"


EXPECTED = {"a.png": [("red", box_of(1, 1))], "b.png": [("blue", box_of(5, 2))]}


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("place", ["out", "photos", "photos/labelled"])
def test_a_second_run_adds_only_the_new_photos(format, place, photos, detector, tmp_path):
    out = tmp_path / place
    first = label(photos, detector, out=out, format=format)
    assert boxes(out) == EXPECTED
    assert first.boxes == {"red": 1, "blue": 1}
    assert [image.read_bytes() for image in first.images] == [(photos / name).read_bytes() for name in EXPECTED]

    before = {path: content for path, content in contents(tmp_path).items() if path.name != "train.txt"}
    save(squares((7, 0, RED)), photos / "c.png")
    save(squares(), photos / "empty.png")
    second = label(photos, detector, out=out, format=format)
    assert (len(second.images), second.already_labelled) == (2, 2)
    assert boxes(out) == EXPECTED | {"c.png": [("red", box_of(7, 0))], "empty.png": []}
    assert before.items() <= contents(tmp_path).items()

    before = contents(tmp_path)
    assert label(photos, detector, out=out, format=format).images == []
    assert contents(tmp_path) == before


def test_corrections_survive_even_if_the_photo_is_renamed_or_the_file_is_broken(photos, detector, tmp_path):
    label(photos, detector, out=tmp_path / "out", format="voc")
    write(tmp_path / "out/Annotations/a.xml", voc_xml([("cat", 1, 1, 9, 9)]))
    write(tmp_path / "out/Annotations/b.xml", "<annotation><obj")
    (photos / "a.png").rename(photos / "renamed.png")
    before = contents(tmp_path)
    assert label(photos, detector, out=tmp_path / "out", format="voc").already_labelled == 2
    assert contents(tmp_path) == before


def test_a_new_photo_with_a_used_name_gets_another(photos, detector, tmp_path):
    label(photos, detector, out=tmp_path / "out")
    label(save(squares((0, 0, BLUE)), tmp_path / "card2/A.png"), detector, out=tmp_path / "out")
    assert boxes(tmp_path / "out") == EXPECTED | {"A-2.png": [("blue", box_of(0, 0))]}


@pytest.mark.parametrize("text", ["0 0.5 0.5 0.1 0.1\n", ""])
def test_photos_with_labels_beside_them_are_left_out(text, photos, detector, tmp_path):
    write(photos / "a.txt", text)
    write(photos / "b.txt", "A caption is not a label.")
    label(photos, detector, out=tmp_path / "out")
    assert list(boxes(tmp_path / "out")) == ["b.png"]


def test_a_half_labelled_dataset_is_seen_from_its_images_folder(detector, tmp_path):
    root = square_dataset(tmp_path / "data", 3)
    (root / "labels/train/train1.txt").unlink()
    assert [x.name for x in label(root / "images", detector, out=tmp_path / "rest").images] == ["train1.png"]


def test_a_wholly_labelled_dataset_gets_the_models_labels_elsewhere(detector, tmp_path):
    root = square_dataset(tmp_path / "data", 2)
    before = contents(root)
    assert len(label(root, detector, out=tmp_path / "out").images) == 4
    assert contents(root) == before


def test_an_earlier_round_is_not_labelled_again(photos, detector, tmp_path):
    label(photos / "a.png", detector, out=tmp_path / "round1", format="cvat")
    label([photos, tmp_path / "round1"], detector, out=tmp_path / "round2", format="cvat")
    assert list(boxes(tmp_path / "round2")) == ["b.png"]


def test_yolo_labels_take_the_numbers_and_the_layout_of_the_folder(photos, detector, tmp_path):
    out = tmp_path / "roboflow"
    for split in ("train", "valid"):
        save(squares((len(split) % 2, 3, BLUE), size=(64, 64)), out / f"{split}/images/{split}.jpg")
        write(out / f"{split}/labels/{split}.txt", "0 0.5 0.5 0.5 0.5\n")
    write(out / "data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [cat, dog, Blue]\n")
    label(photos, detector, out=out)
    assert (out / "train/labels/b.txt").read_text().startswith("2 ")
    assert boxes(out).items() >= {"a.png": [], "b.png": [("Blue", box_of(5, 2))]}.items()


def test_labels_go_into_the_dataset_when_its_images_are_a_link(photos, detector, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/images").symlink_to(photos)
    label(photos, detector, out=tmp_path / "out")
    assert boxes(tmp_path / "out") == EXPECTED
    assert sorted(path.name for path in photos.iterdir()) == ["a.png", "b.png"]


def test_a_prepared_list_of_classes_is_followed(photos, detector):
    write(photos / "classes.txt", "blue\nred\n")
    label(photos, detector, out=photos)
    assert boxes(photos) == EXPECTED


@pytest.mark.parametrize("format", WRITERS)
def test_renamed_classes_merge(format, photos, detector, tmp_path):
    result = label(photos, detector, out=tmp_path / "out", format=format, rename="red=square,blue=square")
    assert result.boxes == {"square": 2} and open_dataset(tmp_path / "out").names == ("square",)


@pytest.mark.parametrize(
    ("given", "names", "counts"),
    [
        ({"classes": "blue"}, ("blue",), {"blue": 1}),
        ({"classes": "blue,0"}, ("blue", "red"), {"blue": 1, "red": 1}),
        ({"rename": {"blue": "sky"}}, ("red", "sky"), {"red": 1, "sky": 1}),
        ({"rename": "blue=red", "classes": "red"}, ("red",), {"red": 2}),
        ({"rename": "red=x,blue=x", "classes": "blue"}, ("x",), {"x": 1}),
        ({"rename": "red=blue,blue=red", "classes": "red"}, ("red",), {"red": 1}),
        ({"rename": "blue=sky", "conf": "0.3,sky=1"}, ("red", "sky"), {"red": 1}),
    ],
)
def test_a_new_dataset_lists_the_chosen_classes(given, names, counts, photos, detector, tmp_path):
    assert label(photos, detector, out=tmp_path / "out", **given).boxes == counts
    assert open_dataset(tmp_path / "out").names == names


def test_renamed_classes_take_the_folders_numbers(cli, photos, model_file):
    write(photos / "classes.txt", "cat\nsky\n")
    assert cli("label", photos, "-m", model_file, "--out", photos, "--rename", "blue=sky").status == 0
    assert boxes(photos) == {"a.png": [], "b.png": [("sky", box_of(5, 2))]}


def test_classes_without_names_keep_their_numbers(photos, tmp_path):
    label(photos, Detector(square_finder(("0", "1"))), out=tmp_path / "out", classes=1)
    assert (tmp_path / "out/labels/train/b.txt").read_text().startswith("1 ")


def test_a_list_of_classes_is_told_what_it_lacks(photos, detector):
    write(photos / "classes.txt", "red\nblue\n")
    label(photos, detector, out=photos, format="labelme", rename="red=square,blue=square")
    assert any("lacks the dataset's 'square'" in problem.message for problem in open_dataset(photos).problems)


@pytest.mark.parametrize(("format", "other"), [("coco", "cvat"), ("cvat", "label-studio"), ("label-studio", "coco")])
def test_a_copy_keeps_the_models_mark(cli, format, other, photos, detector, tmp_path):
    label(photos, detector, out=tmp_path / "out", format=format)
    assert cli("data", "convert", "out", "--format", other, "--out", "copy").status == 0
    assert [sample.is_model_labelled for sample in open_dataset("copy").samples()] == [True, True]

    joined = cli("data", "convert", "out", square_dataset(tmp_path / "own", 2), "--format", other, "--out", "both")
    assert "2 images have only a model's labels" in joined.err
    assert not any(sample.is_model_labelled for sample in open_dataset("both").samples())


def test_folders_that_cannot_take_the_labels_are_refused_untouched(photos, detector, tmp_path):
    label(photos / "a.png", detector, out=tmp_path / "out")
    before = contents(tmp_path)
    with pytest.raises(Yolov3Error, match="in the yolo format"):
        label(photos, detector, out=tmp_path / "out", format="voc")
    with pytest.raises(Yolov3Error, match="none of the classes"):
        label(photos, Detector(square_finder(("cat", "dog"))), out=tmp_path / "out")
    with pytest.raises(Yolov3Error, match="is a file"):
        label(photos, detector, out=photos / "a.png")
    assert contents(tmp_path) == before


def test_photos_that_would_share_a_label_file_are_named(photos, detector):
    save(squares(), photos / "a.bmp")
    result = label(photos, detector, out=photos)
    assert [image.name for image in result.images] == ["b.png"]
    assert len(result.skipped) == 2


def test_a_run_that_was_cut_short_is_completed(photos, detector, tmp_path):
    (tmp_path / "out/images/train").mkdir(parents=True)
    shutil.copy(photos / "a.png", tmp_path / "out/images/train")
    label(photos, detector, out=tmp_path / "out")
    assert boxes(tmp_path / "out") == EXPECTED


def test_an_object_gets_one_label_and_a_turned_photo_upright_boxes(detector, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(np.rot90(squares((1, 2, WHITE))), tmp_path / "a.png", exif=exif)
    label(tmp_path / "a.png", detector, out=tmp_path / "out", format="coco")
    assert [xyxy for _, xyxy in boxes(tmp_path / "out")["a.png"]] == [box_of(1, 2)]


def test_the_command_skips_a_damaged_photo_and_credits_the_model(cli, photos, model_file, tmp_path):
    write(photos / "broken.jpg", b"\xff\xd8\xff")
    outcome = cli("label", photos, "--model", model_file, "--format", "label-studio", "--out", "out")
    assert (outcome.status, outcome.out) == (1, "out: 2 images model-labelled, with 1 red, 1 blue\n")
    assert "broken.jpg" in outcome.err
    tasks = json.loads((tmp_path / "out/tasks.json").read_text())
    assert [task["predictions"][0]["model_version"] for task in tasks] == [model_file.name] * 2
    assert "record a video" in cli("label", "0", "--out", "camera").err


def test_a_video_gives_each_scene_once(detector, tmp_path):
    scenes = [squares((1, 1, RED)), squares((5, 2, BLUE)), squares((1, 1, RED))]
    make_video(tmp_path / "clip.mp4", [scene for scene in scenes for _ in range(6)])
    label(tmp_path / "clip.mp4", detector, out=tmp_path / "out")
    expected = {"clip_frame000000.jpg": EXPECTED["a.png"], "clip_frame000006.jpg": EXPECTED["b.png"]}
    assert boxes(tmp_path / "out") == expected
    assert label(tmp_path / "clip.mp4", detector, out=tmp_path / "out").already_labelled == 2


def test_noise_makes_no_frame_distinct_but_a_small_visitor_does():
    rng = np.random.default_rng(0)
    scene = np.asarray(Image.fromarray(rng.integers(40, 200, (6, 8, 3), np.uint8)).resize((320, 240)))

    def frame(number):
        pixels = scene + rng.integers(0, 25, scene.shape, np.uint8)
        if 10 <= number < 20:
            pixels[100:114, 15 * number : 15 * number + 14] = 255
        return Frame(pixels, None, number, number / 4)

    assert [kept.number for kept in distinct_frames(map(frame, range(30)))] == [0, 10, 14, 18]

"""Whatever is written reads back the same."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from label_files import BOX, XML, build, coco, contents, problems, stems
from PIL import Image
from support import noise, save, square_dataset, write

from yolov3 import open_dataset
from yolov3.data.dataset import Dataset, Labels, Sample
from yolov3.data.writers import WRITERS
from yolov3.data.writers.base import Entry, Labelling
from yolov3.data.writing import write_dataset
from yolov3.ops.size import Size

NAMES = ("zebra", "<猫> & 'co'", "unused", "no", "=1+1")


def random_sample(rng, path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    save(noise(90, 60, seed=int(rng.integers(1000)))[0], path, exif=exif)
    size = Size(60, 90) if orientation > 4 else Size(90, 60)
    count = int(rng.integers(4))
    corner = rng.uniform(0, 0.5, (count, 2)) * size
    sides = rng.uniform(0.05, 0.5, (count, 2)) * size
    class_id = rng.choice([0, 1, 3, 4], count)
    kind = rng.choice([0, 0, 0, 1, 2], count)
    return Sample(path, size, Labels(np.hstack([corner, corner + sides]), class_id, kind, sides.prod(1)))


@pytest.mark.parametrize("format", WRITERS)
def test_random_labels_on_turned_photos_read_back(tmp_path, format):
    rng = np.random.default_rng(1)
    files = ["a.jpg", "A.png", "b c+d#%20&.JPG", "狗.v2.jpg", "classes.jpg", "val.jpg"]
    files += [] if sys.platform == "win32" else ['"quoted".jpg']
    splits = {
        split: [random_sample(rng, tmp_path / split / name, int(rng.integers(1, 9))) for name in files]
        for split in ("train", "val", "test")
    }
    write_dataset(Dataset("voc", tmp_path / "train", NAMES, splits), tmp_path / "out", format)
    copy = open_dataset(tmp_path / "out")
    assert (copy.format, copy.names, list(copy.problems)) == (format, NAMES, [])
    for split, samples in splits.items():
        by_content = {sample.image.read_bytes(): sample for sample in copy.splits[split]}
        assert len(by_content) == len(samples)
        for sample in samples:
            labels = sample.labels.take(~sample.labels.ignored) if format == "yolo" else sample.labels
            for ours, theirs in zip(by_content[sample.image.read_bytes()].labels[:3], labels):
                np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize("format", WRITERS)
def test_a_joined_copy_remembers_what_was_never_labelled(tmp_path, format):
    parts = [square_dataset(tmp_path / "a", 1), square_dataset(tmp_path / "b", 1, names=("red", "green"))]
    write_dataset(open_dataset(parts), tmp_path / "out", format)
    copy = open_dataset(tmp_path / "out")
    found = {x.image.stem: [copy.names[class_id] for class_id in x.unlabelled_classes] for x in copy.split("val")}
    assert found == {"val0": ["green"], "val0-2": ["blue"]}


def test_labelling_tools_get_no_automatic_split(tmp_path):
    files = {f"{n}.xml": XML for n in range(5)} | {f"{n}.png": None for n in range(5)}
    dataset = open_dataset(build(tmp_path / "d", files))
    write_dataset(dataset, tmp_path / "out", "cvat")
    assert (tmp_path / "out/images/0.png").exists()
    assert stems(open_dataset(tmp_path / "out")) == stems(dataset)


def model_labels(root, format, sample, split):
    writer = WRITERS[format]
    entry = Entry(replace(sample, confidence=np.float32([0.625])), writer.image_path(split, "a.png"))
    write(root / entry.image, sample.image.read_bytes())
    labelling = Labelling(("cat", "dog"), "tiny-model")
    splits = {split: [entry]}
    files = dict([*writer.index_files(splits, labelling), *writer.label_files(splits, labelling)])
    return "".join(write(root / name, text).read_text() for name, text in files.items())


@pytest.mark.parametrize("format", WRITERS)
def test_a_models_labels_are_marked(tmp_path, format):
    [sample] = open_dataset(build(tmp_path / "d", {"a.png": None, "a.json": coco("a.png")})).samples()
    text = model_labels(tmp_path / "out", format, sample, "train" if WRITERS[format].needs_split else "")
    assert "tiny-model" in text
    assert ("0.625" in text) == (format != "yolo")
    copy = open_dataset(tmp_path / "out")
    assert (contents(copy), problems(copy, "warning")) == ({"a": [("dog", BOX)]}, {})


@pytest.mark.parametrize("format", ["coco", "cvat", "label-studio"])
def test_a_persons_export_replaces_the_models_labels_beside_it(tmp_path, format):
    files = {"a.png": None, "a.json": coco("a.png"), "cat.json": coco("a.png", [{"category_id": 3}])}
    build(tmp_path / "d", files)
    [guess], [truth] = (open_dataset(tmp_path / "d" / name).samples() for name in ("a.json", "cat.json"))
    model_labels(tmp_path / "out", format, guess, "train")
    writer = WRITERS[format]
    text = writer.text([Entry(truth, writer.image_path("train", "a.png"))], Labelling(("cat", "dog")))
    write(tmp_path / "out" / writer.label_path("train").with_stem("project-1"), text)
    assert contents(open_dataset(tmp_path / "out")) == {"a": [("cat", BOX)]}


def test_label_studio_gets_percentages_and_a_local_url(tmp_path):
    write_dataset(
        open_dataset(build(tmp_path / "d", {"a b.png": None, "a b.xml": XML})), tmp_path / "o", "label-studio"
    )
    [task] = json.loads((tmp_path / "o/tasks.json").read_text())
    assert task["data"] == {"image": "/data/local-files/?d=images/a%20b.png"}
    value = {"x": 12.5, "y": 12.5, "width": 25, "height": 50, "rotation": 0, "rectanglelabels": ["dog"]}
    assert task["annotations"][0]["result"][0]["value"] == value

import csv
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageSequence
from support import BLUE, RED, WHITE, box_of, noise, save, square_dataset, square_finder, squares, write

from yolov3 import Detector, Yolov3Error, save_model
from yolov3.detection.outputs import write_results
from yolov3.media.colours import class_colour
from yolov3.media.drawing import Mark, draw_marks, legible


@pytest.mark.parametrize("backend", ["native", "torch", "onnx"])
@pytest.mark.parametrize(
    ("resize", "imgsz"),
    [("rect", 128), ("letterbox", 128), ("letterbox", "192x64"), ("stretch", (128, 64)), ("rect", "128x96")],
)
def test_width_and_height_never_swap(model_file, backend, resize, imgsz):
    found = Detector(model_file, backend=backend, resize=resize, imgsz=imgsz)(squares((6, 1, BLUE), scale=3))
    assert (found.labels, found.xyxy.tolist()) == (["blue"], [[288, 48, 336, 96]])


def test_stretching(model_file):
    found = Detector(model_file, resize="stretch")(squares((6, 1, RED), size=(128, 128))[::2])
    assert found.xyxy.tolist() == [[96, 8, 112, 16]]


def test_results_and_filters(detector):
    image = squares((0, 0, RED), (3, 2, WHITE), (7, 3, BLUE))
    found = detector(image)
    assert found.counts() == {"red": 2, "blue": 2}
    assert (found.xyxy.dtype, found.confidence.dtype, found.class_id.dtype) == (np.float32, np.float32, np.int64)
    assert found[found.class_id == 1].xyxy.tolist() == [box_of(3, 2), box_of(7, 3)]
    assert found[0].xyxy.tolist() == found[1:2].xyxy.tolist() == [box_of(3, 2)]
    assert [detector(image, classes=x).labels for x in ("Blue", [0], ["1"])] == [
        ["blue"] * 2,
        ["red"] * 2,
        ["blue"] * 2,
    ]
    assert len(detector(image, max_det=3)) == 3
    assert [len(x) for x in detector([image, Image.fromarray(squares())])] == [4, 0]
    assert [len(x) for x in detector(np.stack([image, image]))] == [4, 4]
    assert detector([]) == [] and detector(squares()).xyxy.shape == (0, 4)


@pytest.mark.parametrize(
    "options", [{"conf": 25}, {"iou": -1}, {"conf": np.nan}, {"max_det": 0}, {"classes": ["cat"]}, {"classes": [2]}]
)
def test_bad_options(detector, options):
    with pytest.raises(Yolov3Error):
        detector(squares(), **options)


def test_labels_compare_like_an_array_and_remain_a_list(detector):
    found = detector(squares((0, 0, RED), (3, 2, WHITE), (7, 3, BLUE)))
    assert found[found.labels == "blue"].xyxy.tolist() == [box_of(3, 2), box_of(7, 3)]
    assert found[(found.labels != "blue") & (found.xyxy[:, 0] > 0)].xyxy.tolist() == [box_of(3, 2)]
    assert len(found[found.labels == "cat"]) == len(found[:0][found[:0].labels == "red"]) == 0
    assert found.labels == json.loads(json.dumps(found.labels)) and found.labels != ["red"]
    with pytest.raises(Yolov3Error, match="mask"):
        found["red" in found.labels]


def test_the_default_cap_grows_with_the_input_and_any_cap_is_reported(cli, tmp_path, model_file):
    save(np.full((512, 512, 3), RED, np.uint8), tmp_path / "crowd.png")
    for options, count, is_capped in [
        (["--imgsz", 512], 1024, False),
        (["--tile"], 1024, False),
        (["--imgsz", 512, "--max-det", 1024], 1024, False),
        (["--imgsz", 512, "--max-det", 1023], 1023, True),
        (["--tile", "--max-det", 500], 500, True),
    ]:
        done = cli("detect", "crowd.png", "-m", model_file, "--json", *options)
        row = json.loads(done.out)
        assert len(row["detections"]) >= count if "--tile" in options else len(row["detections"]) == count
        assert ("capped" in row, "--max-det" in done.err) == (is_capped, is_capped)


def test_nms_is_per_class_and_can_be_off(cli, tmp_path):
    model = square_finder()
    model.weights[2].bias[2:4] = np.log(4)  # neighbours then overlap by 0.6
    save_model(model, tmp_path / "wide.safetensors")
    save(squares((3, 1, RED), (4, 1, WHITE)), tmp_path / "a.png")

    def labels(*options):
        found = json.loads(cli("detect", "a.png", "--model", "wide.safetensors", "--json", *options).out)["detections"]
        return sorted(x["name"] for x in found)

    assert labels() == ["blue", "red"]
    assert labels("--no-nms") == labels("--iou", 0.7) == ["blue", "red", "red"]
    assert not (tmp_path / "runs").exists()


def test_a_stream_is_lazy_and_keeps_each_frame_of_a_reused_buffer(detector):
    buffer, taken = squares(), []

    def camera():
        for frame in range(10**6):
            taken.append(frame)
            buffer[:] = squares((frame % 8, 0, RED))
            yield buffer

    stream = detector.stream(camera())
    assert [next(stream).xyxy.tolist() for _ in range(8)] == [[box_of(column, 0)] for column in range(8)]
    assert len(taken) < 10 + 2 * detector.backend.workers


def test_the_frames_of_an_animation(detector, tmp_path):
    first, *rest = (Image.fromarray(squares((column, 0, RED))) for column in range(8))
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    frames = ImageSequence.Iterator(Image.open(tmp_path / "a.tif"))
    assert [found.xyxy.tolist() for found in detector.stream(frames)] == [[box_of(column, 0)] for column in range(8)]


def test_a_thread_that_outlives_the_main_one(model_file):
    program = f"""if True:
        import threading, numpy, yolov3
        detector, image = yolov3.Detector({str(model_file)!r}, threads=2), numpy.zeros((64, 64, 3), "u1")
        def serve():
            threading.main_thread().join()
            print(len(detector(image)), len(detector([image] * 3)))
        threading.Thread(target=serve).start()"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "0 3"


@pytest.mark.parametrize("out", [[], ["--out", "results"]])
def test_earlier_results_are_not_taken_for_input(cli, tmp_path, model_file, out):
    save(np.zeros((2, 70_000, 3), np.uint8), tmp_path / "too wide for a jpeg.bmp")
    for _ in range(2):
        done = cli("detect", ".", "--model", model_file, *out)
        assert (done.status, len(done.out.splitlines())) == (0, 1)


def test_every_output(cli, tmp_path, model_file):
    save(squares((5, 1, RED)), tmp_path / "in/000042.png")
    flags = ["--crop", "--save-json", "--save-csv", "--save-txt", "--save-coco"]
    done, out = cli("detect", "in", "--model", model_file, *flags), tmp_path / "runs/detect"
    assert (done.status, done.out.strip()[-17:]) == (0, "000042.png: 1 red")
    line = json.loads((out / "detections.jsonl").read_text())
    assert (line["width"], line["height"], line["frame"], line["detections"][0]["xyxy"]) == (128, 64, 0, box_of(5, 1))
    assert list(map(float, (out / "labels/000042.txt").read_text().split())) == [0, 0.6875, 0.375, 0.125, 0.25]
    (row,) = json.loads((out / "coco-results.json").read_text())
    assert (row["image_id"], row["category_id"], row["bbox"]) == (42, 1, [80, 16, 16, 16])
    assert (out / "detections.csv").read_text("utf-8-sig").splitlines()[1].endswith("80.0,16.0,96.0,32.0")
    assert Image.open(out / "crops/red/000042_1.jpg").size == (16, 16)
    assert Image.open(out / "000042.png").getpixel((95, 31)) == class_colour(0)
    assert "detect-2" in cli("detect", "in/*.png", "--model", model_file).err


def test_nothing_is_overwritten(cli, tmp_path, model_file):
    for name in ("in/a.png", "in/a.bmp", "in/a-2.png", "in/deep/a.png"):
        save(squares((1, 1, RED)), tmp_path / name)
    write(tmp_path / "in/labels/a.txt", "my own labels")
    write(tmp_path / "in/detections.csv", "my own table")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert cli("detect", "in", "--model", model_file, "--out", "in", "--save-txt", "--save-csv").status == 0
    assert all(path.read_bytes() == content for path, content in before.items())
    assert len(list(tmp_path.rglob("*.*"))) == len(before) + 4 + 4 + 3


def test_runs_that_share_a_folder_lose_nothing(tmp_path, detector):
    """Each has chosen its names before the other writes."""
    paths = [save(squares((run, 0, RED)), tmp_path / f"{run}/{name}.png") for run in range(2) for name in "abcdef"]
    (out := tmp_path / "out").mkdir()
    wanted = ["images", "crops", "txt", "json", "csv", "coco"]
    runs = [write_results(detector(own), out, wanted, own, detector.names, print) for own in (paths[:6], paths[6:])]
    assert len(list(zip(*runs, strict=True))) == 6
    assert len(list(out.glob("*.png"))) == len(list(out.glob("crops/red/*"))) == 12
    assert sorted(len(json.loads(path.read_text())) for path in out.glob("coco-results*")) == [6, 6]
    entries = [json.loads(line) for line in (out / "labels/sources.jsonl").read_text().splitlines()]
    centres = {entry["image"]: float((out / "labels" / entry["label"]).read_text().split()[1]) for entry in entries}
    assert centres == {str(path): (int(path.parent.name) + 0.5) / 8 for path in paths}


def test_tables_are_whole_after_each_image(tmp_path, detector):
    paths = [save(squares((1, 1, RED)), tmp_path / f"{number}.png") for number in range(3)]
    for done, _ in enumerate(write_results(detector(paths), tmp_path, ["json", "csv", "coco"], paths, (), print), 1):
        assert len(json.loads((tmp_path / "coco-results.json").read_text())) == done
        assert len((tmp_path / "detections.jsonl").read_text().splitlines()) == done
        assert len((tmp_path / "detections.csv").read_text().splitlines()) == done + 1


def test_labels_of_two_models_never_share_one_list_of_names(cli, tmp_path, model_file):
    save_model(square_finder(("cat", "dog")), tmp_path / "pets.safetensors")
    save(squares((1, 1, RED)), tmp_path / "in/classes.png")
    for model in (model_file, "pets.safetensors"):
        assert cli("detect", "in", "-m", model, "--save-txt", "--out", "o").status == 0
    names = [(tmp_path / "o" / folder / "classes.txt").read_text() for folder in ("labels", "labels-2")]
    assert names == ["red\nblue\n", "cat\ndog\n"]


def test_labels_on_a_long_thin_image_stay_small():
    image = Image.new("RGB", (60_000, 40))
    drawn = np.asarray(draw_marks(image, [Mark((0, 20, 9, 30), RED, "person 50%")]))
    assert 30 < np.flatnonzero(drawn.any((0, 2))).max() < 100


def test_a_truncated_jpeg_is_named_and_the_rest_is_done(cli, tmp_path, model_file, detector):
    whole = save(noise(128, 64)[0], tmp_path / "in/a.jpg").read_bytes()
    write(tmp_path / "in/b.jpg", whole[: len(whole) // 2])
    write(tmp_path / "in/c.jpg", whole)
    write(tmp_path / "in/._c.jpg", b"macOS leaves these")
    done = cli("detect", "in", "missing.jpg", "--model", model_file, "--json")
    assert (done.status, len(done.out.splitlines())) == (1, 2)
    assert "b.jpg" in done.err and "missing.jpg" in done.err and "._c" not in done.err
    assert len(detector(tmp_path / "in")) == 2
    with pytest.raises(Yolov3Error, match=r"b\.jpg"):
        detector([tmp_path / "in/a.jpg", tmp_path / "in/b.jpg"])
    for source in ("in/b.jpg", "missing.jpg", "*.gif", "https://example.com/a.jpg"):
        assert cli("detect", source, "--model", model_file).status == 2


def test_no_box_reports_the_best_score(cli, tmp_path, model_file, detector):
    image = squares((2, 2, (195, 0, 0)))
    best = detector(image, conf=0).confidence[0]
    done = cli("detect", save(image, tmp_path / "a.png"), "--model", model_file, "--json", "--conf", 0.9)
    assert done.status == 0 and 0.1 < best < 0.9 and f"best score was {best:.2g}" in done.err


@pytest.mark.parametrize("name", ["../../x", "=1+1", "<b>", "猫", "a\x1b[2Jb", "NUL", ".."])
def test_class_names_stay_text(cli, tmp_path, name):
    save_model(square_finder((name, "blue")), tmp_path / "m.safetensors")
    save(squares((1, 1, RED)), tmp_path / "a.png")
    done = cli("detect", "a.png", "--model", "m.safetensors", "--out", "o", "--crop", "--save-csv")
    (crop,) = tmp_path.rglob("a_1.jpg")
    assert crop.parent.parent == tmp_path / "o/crops" and "\x1b" not in done.out
    with (tmp_path / "o/detections.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["name"] == {"=1+1": "'=1+1"}.get(name, name)


def test_a_name_that_no_font_has_is_drawn_as_its_number():
    assert (legible("\U000f1234", 7), legible("cat", 7)) == ("class 7", "cat")


def test_detecting_and_evaluating_import_no_pytorch(tmp_path, model_file):
    root = square_dataset(tmp_path / "data", 2)
    program = "import sys, yolov3; yolov3.evaluate(*sys.argv[1:3], out=sys.argv[3]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program, root, model_file, tmp_path / "out"]).returncode == 0


def test_onnx_runtime_keeps_no_usage_records(tmp_path, model_file):
    """Its telemetry begins by storing a device id under the home folder."""
    plain = {key: value for key, value in os.environ.items() if key in ("PATH", "SYSTEMROOT")}
    program = "import sys, yolov3; yolov3.Detector(sys.argv[1], backend='onnx')"
    subprocess.run([sys.executable, "-c", program, model_file], env=plain | {"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.iterdir())


def test_help_imports_nothing_heavy():
    program = "import sys, yolov3.cli; sys.exit(bool({'numpy', 'PIL', 'llvmlite', 'rich'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_the_main_job(cli, data, tmp_path):
    model = ["--model", data / "models/MobileNetV2-YOLOv3-Nano-coco.weights", "--names", data / "models/coco.names"]
    done = cli("detect", data / "coco/val2017", *model)
    assert done.status == 0 and len(list((tmp_path / "runs/detect").iterdir())) == 206
    assert "000000577539.jpg: 3 donut" in done.out

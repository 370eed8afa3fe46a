"""Training on tiles of large images."""

import tempfile

import numpy as np
import pytest
from PIL import Image
from support import save, write
from training_support import CFG

from yolov3 import load_model, open_dataset, train
from yolov3.data.small_boxes import small_box_warning
from yolov3.ops.resizing import Resizer
from yolov3.ops.size import Size
from yolov3.training.settings import make_settings
from yolov3.training.starting import starting_detector
from yolov3.training.tiling import cut_tiles, plan_tiles

TILE = Size(128, 128)
RESIZER = Resizer(TILE, "rect", 16)


def large_dataset(root, sides=(20, 24), size=(640, 384), seed=0):
    """White squares on black, one in each of a row of columns."""
    rng = np.random.default_rng(seed)
    for split in ("train", "val"):
        pixels = np.zeros((size[1], size[0], 3), np.uint8)
        rows = []
        column = size[0] // len(sides)
        for number, side in enumerate(sides):
            left, top = number * column + rng.integers(column - side), rng.integers(size[1] - side)
            pixels[top : top + side, left : left + side] = 255
            box = np.array([left + side / 2, top + side / 2, side, side]) / (size * 2)
            rows.append("0 " + " ".join(map(str, box)))
        save(pixels, root / f"images/{split}/a.png")
        write(root / f"labels/{split}/a.txt", "\n".join(rows))
    write(root / "data.yaml", "train: images/train\nval: images/val\nnames: [square]\n")
    return root


@pytest.mark.parametrize("seed", range(4))
def test_each_object_is_whole_in_a_tile_and_its_box_is_on_its_pixels(tmp_path, seed):
    samples = open_dataset(large_dataset(tmp_path / "data", (20, 30, 150), seed=seed)).split("train")
    tiles = plan_tiles(samples, TILE, RESIZER, seed)
    for box in samples[0].labels.xyxy:
        holding = [w for _, w in tiles if (w[:2] <= box[:2] + 1e-6).all() and (w[2:] >= box[2:] - 1e-6).all()]
        assert min(right - left for left, _, right, _ in holding) <= max(128, 4.3 * (box[2] - box[0]))
    for sample in cut_tiles(tiles, tmp_path, 1, lambda _: None):
        is_white = np.asarray(Image.open(sample.image))[..., 0] > 128
        assert is_white.shape == sample.size[::-1]
        rows, columns = np.mgrid[: sample.size.height, : sample.size.width] + 0.5
        in_box = np.zeros_like(is_white)
        for left, top, right, bottom in sample.labels.xyxy:
            in_box |= (columns > left) & (columns < right) & (rows > top) & (rows < bottom)
        assert (in_box != is_white).sum() <= 0.1 * in_box.sum()


def test_most_empty_tiles_are_left_out(tmp_path):
    samples = open_dataset(large_dataset(tmp_path, (20,) * 4, (1600, 1200))).split("train")
    has_object = [bool(tile.sample.labels.classes) for tile in plan_tiles(samples, TILE, RESIZER, 0)]
    assert 0.7 <= np.mean(has_object) < 1


def test_small_boxes_get_the_remedy_that_fits(tmp_path):
    def warning(sides, size):
        return small_box_warning(open_dataset(large_dataset(tmp_path, sides, size)).split("train"), RESIZER)

    assert "100% of the boxes" in warning((20, 24), (640, 384)) and "--tile" in warning((20, 24), (640, 384))
    assert "--imgsz" in warning((8, 8, 30), (128, 96))
    assert warning((20, 100), (640, 384)) is None


def test_a_tiled_run_validates_with_tiles_and_the_model_remembers(tmp_path, caplog, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    data = large_dataset(tmp_path / "data", size=(400, 256))
    options = {"epochs": 1, "acceleration": "none"}
    scores = train(data, CFG, tile=True, out=tmp_path / "tiled", **options)
    assert load_model(scores.model).defaults == {"tile": True} and scores.protocol["tile"]
    assert "too small" not in caplog.text and not list((tmp_path / "temporary").glob("yolov3*"))
    assert train(resume=tmp_path / "tiled").protocol["tile"]

    for given, remembered in [({}, {"tile": True}), ({"tile": False}, {}), ({"tile_size": 200}, {"tile": 200})]:
        start = starting_detector(open_dataset(data), make_settings({"model": scores.model}, given))
        assert start.model.defaults == remembered
    train(data, CFG, out=tmp_path / "whole", **options)
    assert "train with --tile" in caplog.text

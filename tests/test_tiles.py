"""Tiles, the heat map, and handing detections to supervision."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import BLUE, RED, box_of, save, squares

from yolov3.detection.tiles import merge_tiles, tile_windows, whole_boxes
from yolov3.ops.candidates import Candidates, Thresholds
from yolov3.ops.size import Size

TILE = Size(128, 96)


@given(st.integers(1, 1500), st.integers(1, 1500), st.integers(0, 99))
def test_each_object_comes_out_once_and_whole(width, height, seed):
    """A perfect detector, which also reports the part of an object that a tile shows."""
    rng, image = np.random.default_rng(seed), Size(width, height)
    extent = np.minimum(np.exp(rng.uniform(1, 7, (30, 2))), image)
    corner = rng.random((30, 2)) * (image - extent)
    truth, parts = np.hstack([corner, corner + extent]).astype(np.float32), []
    for window in tile_windows(image, TILE):
        seen = truth.clip(np.tile(window[:2], 2), np.tile(window[2:], 2)) - np.tile(window[:2], 2)
        found = Candidates(seen, rng.random(30), np.arange(30)).take((seen[:, 2:] > seen[:, :2]).all(1))
        parts.append(whole_boxes(found, window, image))
    merged = merge_tiles(parts, Thresholds(0.25, 0.45, 300))
    assert sorted(merged.class_id) == list(range(30)) and (np.diff(merged.confidence) <= 0).all()
    assert np.allclose(merged.xyxy, truth[merged.class_id], atol=0.01)


@given(st.integers(160, 3000), st.integers(1, 3000))
def test_every_small_object_is_whole_in_a_finest_tile(width, height):
    windows = tile_windows(Size(width, height), TILE)
    finest = windows[(windows[:, 2:] - windows[:, :2] <= TILE).all(1)]
    for axis, (length, side) in enumerate(zip((width, height), TILE)):
        starts, stops = np.unique(finest[:, axis]), np.unique(finest[:, axis + 2])
        assert (starts[0], stops[-1]) == (0, length) and (stops[:-1] - starts[1:] >= side // 4).all()


def test_tiles_find_what_the_whole_view_misses(cli, tmp_path, model_file, detector):
    cells = [(0, 0, RED), (6, 3, BLUE), (7, 9, RED), (31, 13, BLUE), (18, 7, RED)]
    path = save(squares(*cells, size=(512, 224)), tmp_path / "large.png")
    assert len(detector(path)) == 0
    rows = json.loads(cli("detect", path, "--model", model_file, "--tile", "--json").out)["detections"]
    assert sorted(row["xyxy"] for row in rows) == sorted(box_of(x, y) for x, y, _ in cells)
    assert len(detector(path, tile=True, max_det=3)) == 3
    doubled = detector(squares(*cells, size=(512, 224), scale=2), tile=256)
    assert sorted((doubled.xyxy / 2).tolist()) == sorted(row["xyxy"] for row in rows)
    assert detector(squares((1, 1, RED)), tile=True).xyxy.tolist() == [box_of(1, 1)]
    assert "from 32" in cli("detect", path, "--model", model_file, "--tile-size", 3).err


@pytest.mark.parametrize(
    ("size", "options"), [((128, 64), []), ((128, 80), ["--resize", "letterbox"]), ((512, 224), ["--tile"])]
)
def test_the_heat_lies_on_the_object_whatever_the_threshold(cli, tmp_path, model_file, size, options):
    pixels = squares((6, 2, (0, 0, 255)), size=size)
    if "letterbox" in options:
        pixels = np.roll(pixels, -8, 0)  # onto the cells of the padded input
    cli("detect", save(pixels, tmp_path / "a.png"), "-m", model_file, "--heatmap", "--conf", 1, "--out", "o", *options)
    green = np.asarray(Image.open(tmp_path / "o/a.png"))[..., 1]
    hot = np.argwhere(green >= green.max() - 3).mean(0)
    assert np.allclose(hot, np.argwhere(pixels[..., 2]).mean(0), atol=4) and np.median(green) < 20


def test_supervision_gets_the_same_boxes(detector):
    found = detector(squares((1, 1, RED), (5, 2, BLUE)))
    converted = found.to_supervision()
    assert converted.xyxy.tolist() == found.xyxy.tolist() and converted["class_name"].tolist() == found.labels
    assert len(found[:0].to_supervision()) == 0

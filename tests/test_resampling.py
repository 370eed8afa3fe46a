"""Resizing, against the libraries whose pixels it must give."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from yolov3.backends.native.resampling import compiled_bilinear
from yolov3.ops.resampling import bilinear
from yolov3.ops.resizing import Resizer, scaled, to_images
from yolov3.ops.size import Size

INPUT = Size(96, 96)


def sizes(longest):
    return st.builds(Size, st.integers(1, longest), st.integers(1, longest))


def noise(size):
    return np.random.default_rng(size).integers(0, 256, (size.height, size.width, 3), np.uint8)


def distance(a, b):
    return np.abs(a.astype(int) - b).max()


@given(sizes(200), sizes(70), st.sampled_from(["whole", "window", "upside down", "BGR"]))
def test_compiled_resizing_gives_the_plain_pixels_and_stays_in_its_window(image, size, view):
    pixels = noise(image)
    windows = {"whole": pixels, "window": pixels[:, : image.width // 2 + 1], "upside down": pixels[::-1]}
    pixels = windows.get(view, pixels[..., ::-1])
    canvas = np.full((size.height + 2, size.width + 2, 3), 7, np.uint8)
    expected = canvas.copy()
    halvings = max(min(pixels.shape[0] // size.height, pixels.shape[1] // size.width).bit_length() - 2, 0)
    compiled_bilinear(pixels, canvas[1:-1, 1:-1], halvings)
    bilinear(pixels, expected[1:-1, 1:-1], halvings)
    np.testing.assert_array_equal(canvas, expected)


@given(sizes(300), sizes(100))
def test_bilinear_gives_the_pixels_of_opencv(image, size):
    pixels = noise(image)
    found = Resizer(size, "stretch", 32, "opencv").fit(image).apply(pixels, compiled_bilinear)
    expected = cv2.resize(pixels, size)
    assert distance(found, expected) <= 1
    if image.height >= size.height:  # beyond the first and last rows, OpenCV rounds twice
        assert (found != expected).mean() < 0.01


@pytest.mark.parametrize(("factor", "tolerance"), [(1, 0), (2, 0), (4, 0), (8, 1), (16, 2)])
def test_large_images_are_averaged_as_opencv_would(factor, tolerance):
    pixels = noise(Size(40 * factor, 24 * factor))
    expected = (
        cv2.resize(cv2.resize(pixels, (80, 48), interpolation=cv2.INTER_AREA), (40, 24)) if factor > 1 else pixels
    )
    assert distance(scaled(pixels, Size(40, 24), compiled_bilinear), expected) <= tolerance


def test_halving_an_odd_size_does_not_move_the_image():
    pixels = np.zeros((95, 255, 3), np.uint8)
    pixels[:] = np.arange(255)[:, None]
    middles = (np.arange(10) + 0.5) * 25.5 - 0.5
    np.testing.assert_allclose(scaled(pixels, Size(10, 4), compiled_bilinear)[0, :, 0], middles, atol=1.2)


@settings(max_examples=40)
@given(sizes(400))
def test_nearest_pads_with_black_and_then_resizes_as_pytorch_yolov3(image):
    pixels = noise(image)
    side = max(image)
    left, top = (side - image.width) // 2, (side - image.height) // 2
    square = np.zeros((side, side, 3), np.uint8)
    square[top : top + image.height, left : left + image.width] = pixels
    expected = torch.nn.functional.interpolate(torch.tensor(square).permute(2, 0, 1)[None].float(), 96, mode="nearest")
    placement = Resizer(INPUT, "letterbox", 32, "nearest", 0).fit(image)
    np.testing.assert_array_equal(placement.apply(pixels), expected[0].permute(1, 2, 0))


def test_nearest_takes_boxes_back_as_pytorch_yolov3():
    """It pads 640×427 by 138.45 of 416 rows, takes off the floor of half of that, and divides by 0.65."""
    placement = Resizer(Size(416, 416), "letterbox", 32, "nearest", 0).fit(Size(640, 427))
    box = to_images(np.array([[65, 82, 130, 329]], np.float32), [placement], np.array([0]))
    np.testing.assert_allclose(box, [[100, 20, 200, 400]], atol=1e-3)


@pytest.mark.parametrize(("rule", "content", "corner"), [("stretch", INPUT, (0, 0)), ("letterbox", (96, 63), (0, 16))])
def test_bicubic_resizes_as_bubbliiiing(rule, content, corner):
    image = Size(500, 333)  # its height scales to 63.9, which that project cuts down
    pixels = noise(image)
    expected = Image.new("RGB", INPUT, (128, 128, 128))
    expected.paste(Image.fromarray(pixels).resize(content, Image.Resampling.BICUBIC), corner)
    np.testing.assert_array_equal(Resizer(INPUT, rule, 32, "bicubic").fit(image).apply(pixels), expected)


@pytest.mark.parametrize("name", ["opencv", "nearest", "bicubic"])
def test_only_the_default_filter_lets_an_image_be_decoded_smaller(name):
    assert Resizer(INPUT, "rect", 32).reduction(Size(4000, 3000)) == 16
    assert Resizer(INPUT, "rect", 32, name).reduction(Size(4000, 3000)) == 1


@given(sizes(300), st.sampled_from(["rect", "letterbox", "stretch"]), st.sampled_from(["opencv", "nearest", "bicubic"]))
def test_every_filter_draws_the_image_where_its_boxes_are_taken_from(image, rule, name):
    placement = Resizer(Size(160, 96), rule, 32, name, 9).fit(image)
    canvas = placement.apply(np.full((image.height, image.width, 3), 200, np.uint8))
    assert set(np.unique(canvas)) <= {9, 200}
    rows, columns = np.nonzero(canvas[..., 0] == 200)
    if len(rows):  # the nearest pixel can miss a thin image
        left, top, width, height = placement.frame
        covered = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        slack = 2 + (placement.scale or 0 if name == "nearest" else 0)  # its padding is in whole pixels of the image
        np.testing.assert_allclose(covered, [left, top, left + width, top + height], atol=slack)

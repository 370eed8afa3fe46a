"""The batched augmentation, against a plain one that makes one patch at a time."""

import colorsys
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import WHITE, noise, save, square_dataset, write
from torch.nn import functional
from training_support import small_task

from yolov3.training import image_store
from yolov3.training.augmentation import colour_matrices, draw
from yolov3.training.graphs import padded
from yolov3.training.rendering import render

SIZES = [(128, 96), (128, 64), (100, 128), (128, 3), (128, 96), (128, 128)]  # as the small model takes them
BOXES = np.array([[0.1, 0.2, 0.5, 0.6], [0.6, 0.0, 1.0, 0.3]])  # shares of each image
seeds = st.integers(0, 2**32)


def make_dataset(root, pixels_of):
    for split in ("train", "val"):
        for number, size in enumerate(SIZES):
            save(pixels_of(number, size), root / f"images/{split}/{number}.png")
            rows = [f"{n} {(a + c) / 2} {(b + d) / 2} {c - a} {d - b}\n" for n, (a, b, c, d) in enumerate(BOXES)]
            write(root / f"labels/{split}/{number}.txt", "".join(rows))
    return write(root / "data.yaml", "train: images/train\nval: images/val\nnames: [a, b]\n")


def noisy(number, size):
    return noise(*size, seed=number)[0]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("noise"), noisy)


def plain_patch(draws, image, role, width, height):
    """One source in a region of that size: its pixels, and its visible boxes as (xyxy, class, is ignored)."""
    index = draws.source[image, role]
    size = np.array(SIZES[index])
    shape = size * draws.stretch[image, role]
    extent = shape / shape.max() * size.max() * draws.zoom[image, role]
    corner = draws.place[image, role] * ([width, height] - extent)
    pixels = noisy(index, size)
    shares = BOXES
    if draws.is_flipped[image, role]:
        pixels = pixels[:, ::-1]
        shares = np.array([[1 - right, top, 1 - left, bottom] for left, top, right, bottom in BOXES])

    middles = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5
    grid = torch.tensor(2 * (middles - corner) / extent - 1)
    source = torch.tensor(pixels - 128.0).permute(2, 0, 1)
    sampled = functional.grid_sample(source[None], grid[None], align_corners=False)[0].permute(1, 2, 0).numpy() + 128

    boxes = []
    for label, box in enumerate(shares * np.tile(extent, 2) + np.tile(corner, 2)):
        visible = box.clip(0, [width, height] * 2)
        if (visible[2:] - visible[:2]).min() > 0.5:
            boxes.append((visible, label, np.prod(visible[2:] - visible[:2]) < np.prod(box[2:] - box[:2]) / 4))
    return sampled, boxes


def plain_image(draws, image, width, height):
    regions = [(0, 0, width, height)]
    if draws.is_mosaic[image]:
        x, y = (draws.centre[image] * (width, height)).astype(int)
        regions = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    canvas = np.empty((height, width, 3))
    boxes = []
    for role, (left, top, right, bottom) in enumerate(regions):
        canvas[top:bottom, left:right], own = plain_patch(draws, image, role, right - left, bottom - top)
        boxes += [(np.add(xyxy, [left, top, left, top]), label, is_ignored) for xyxy, label, is_ignored in own]
    if share := draws.mixup_share[image]:
        other, own = plain_patch(draws, image, 4, width, height)
        canvas = (1 - share) * canvas + share * other
        boxes += own
    return (canvas @ draws.colour[image].T).clip(0, 255), boxes


@settings(max_examples=8)
@given(seeds, st.sampled_from(["modern", "paper"]), st.booleans())
def test_pixels_and_boxes_equal_the_plain_ones(dataset, seed, recipe, is_resident):
    run = small_task(dataset, seed=seed, recipe=recipe, mosaic=0.6, mixup=0.5, multi_scale=False, refit_anchors=False)
    if is_resident:
        run.task.store.move_to(torch.device("cpu"), room=1 << 30)
    assert run.task.store.is_resident == is_resident
    batch = run.batch(0)
    draws = draw(run.settings, run.plan(0), len(SIZES), mosaic=0.6, mixup=0.5)
    images = run.task.store.render(batch)
    assert torch.equal(run.task.store.render(padded(batch)), images)
    with mock.patch.object(image_store, "render_natively", render):  # as on a GPU
        tensor_images = run.task.store.render(batch)
        assert torch.equal(run.task.store.render(padded(batch)), tensor_images)
    for image, (pixels, xyxy, class_id, is_object, regions) in enumerate(zip(images, *batch.targets[:4])):
        expected, boxes = plain_image(draws, image, *batch.size)
        assert np.abs(pixels.numpy() - expected).max() < 1
        error = np.abs(tensor_images[image].numpy() - expected)
        assert error.max() < 9 and error.mean() < 0.8  # weights have 7 bits, and this is noise at full contrast
        objects = [box for box, _, is_ignored in boxes if not is_ignored]
        assert np.allclose(xyxy[is_object], np.reshape(objects, (-1, 4)), atol=1e-3)
        assert class_id[is_object].tolist() == [label for _, label, is_ignored in boxes if not is_ignored]
        ignored = [box for box, _, is_ignored in boxes if is_ignored]
        assert np.allclose(regions[regions.any(-1)], np.reshape(ignored, (-1, 4)), atol=1e-3)


def test_the_chances_and_shares_of_mosaic_and_mixup(dataset):
    run = small_task(dataset, batch=2000)
    draws = draw(run.settings, run.plan(0), len(SIZES), mosaic=0.7, mixup=0.2)
    shares = draws.mixup_share[draws.mixup_share > 0]
    assert (draws.is_mosaic.mean(), len(shares) / 2000) == pytest.approx((0.7, 0.2), abs=0.03)
    assert (shares.mean(), shares.std()) == pytest.approx((0.5, (4 * 65) ** -0.5), abs=0.01)  # those of Beta(32, 32)


@pytest.mark.parametrize("recipe", ["modern", "paper"])
def test_boxes_stay_on_their_objects_when_images_are_resized(tmp_path, recipe):
    def white_boxes(_, size):
        pixels = np.zeros((300, 400, 3), np.uint8)
        for left, top, right, bottom in (BOXES * [400, 300, 400, 300]).round().astype(int):
            pixels[top:bottom, left:right] = WHITE
        return pixels

    run = small_task(make_dataset(tmp_path, white_boxes), recipe=recipe, mosaic=0.5, mixup=0, exposure=1)
    for number in range(0, 50, 10):
        batch = run.batch(number)
        y, x = np.mgrid[: batch.size.height, : batch.size.width] + 0.5
        boxes = torch.cat([batch.targets.xyxy, batch.targets.ignore_regions], 1)
        for pixels, own in zip(run.task.store.render(batch).numpy(), boxes.numpy()):
            left, top, right, bottom = own.T[..., None, None]
            depth = np.min([x - left, right - x, y - top, bottom - y], 0).max(0)  # inside the nearest box
            assert (pixels[depth > 2] > 200).all() and (pixels[depth < -1] < 200).all()


def test_a_batch_is_the_same_in_parts(dataset):
    run = small_task(dataset, batch=5, mixup=0.5)
    whole = run.task.store.render(run.batch(0))
    for first, part in enumerate(run.plan(0).split(3)):
        assert torch.equal(run.task.store.render(run.task.batch(part)), whole[first::3])


def test_images_that_do_not_fit_on_the_device_travel_with_their_batches(dataset):
    store = small_task(dataset).task.store
    store.move_to(torch.device("cpu"), room=100_000)
    assert not store.is_resident


@given(seeds)
def test_colour_changes_are_near_those_of_hsv(seed):
    rng = np.random.default_rng(seed)
    hue, turn = rng.uniform(-0.5, 0.5, 2)
    [matrix] = colour_matrices(np.array([turn]), saturation=np.array([1.0]), exposure=np.array([1.0]))
    turned, _, _ = colorsys.rgb_to_hsv(*matrix @ colorsys.hsv_to_rgb(hue % 1, 0.4, 0.6))
    assert (turned - hue - turn + 0.5) % 1 - 0.5 == pytest.approx(0, abs=0.007)

    colour = np.array(colorsys.hsv_to_rgb(hue % 1, 0.4, 0.6))
    [matrix] = colour_matrices(np.zeros(1), saturation=np.array([1.5]), exposure=np.array([0.8]))
    assert (matrix @ colour).mean() == pytest.approx(0.8 * colour.mean())
    assert np.ptp(matrix @ colour) == pytest.approx(0.8 * 1.5 * np.ptp(colour))


def test_prior_epochs_bring_mosaics_to_the_first_batch(tmp_path):
    data = square_dataset(tmp_path)
    for prior_epochs, has_mosaics in [(0, False), (40, True)]:
        batch = small_task(data, prior_epochs=prior_epochs).batch(0, epoch=0)
        assert (batch.layout.centre[:, 0] < batch.size.width).tolist() == [has_mosaics] * 4

import io
import json

import numpy as np
import pytest
from PIL import ExifTags, Image
from scenes import CONFS, Mover, clip_of, result
from support import BLUE, RED, WHITE, box_of, noise, save, squares
from videos import make_video, read_video

from yolov3.detection import blurring, narrowing
from yolov3.media.hiding import hide
from yolov3.ops.size import Size

STRIPES = np.tile(np.array([0, 0, 120, 120], np.uint8), (16, 4))


def marked(*cells, dim=()):
    """Squares with stripes of green, which the model does not look at. Those at `dim` are too dark for it to find."""
    pixels = squares(*cells, *((column, row, (60, 0, 0)) for column, row in dim))
    for column, row, *_ in [*cells, *dim]:
        left, top, right, bottom = box_of(column, row)
        pixels[top:bottom, left:right, 1] = STRIPES
    return pixels


def shows_stripes(pixels, column=None, row=None):
    if column is not None:
        left, top, right, bottom = box_of(column, row)
        pixels = pixels[top:bottom, left:right]
    green = pixels[..., 1].astype(int)
    return abs(green[:, 2:] - green[:, :-2]).mean() > 25


def test_nothing_is_left_but_a_few_mean_colours():
    pixels = noise(200, 120)[0]
    box = np.array([[50, 30, 150, 90]])
    shuffled = pixels.copy()
    shuffled[30:50, 50:70] = shuffled[30:50, 50:70][::-1, ::-1]
    hidden = hide(pixels, box)
    assert abs(hide(shuffled, box).astype(int) - hidden).max() <= 1
    rows, columns = np.nonzero((hidden != pixels).any(2))
    assert (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) == (35, 21, 165, 99)
    assert hide(pixels, np.array([[-500, -500, -400, -400], [0, 0, 1e6, 1e6]])).std() < 3


def test_no_output_of_a_picture_holds_what_was_hidden(cli, tmp_path, model_file):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = "a private note"
    source = save(marked((1, 1, RED), (5, 2, BLUE)), tmp_path / "a.png", exif=exif)
    before = source.read_bytes()
    assert cli("detect", source, "-m", model_file, "--blur", "--classes", "red", "--crop", "--out", "out").status == 0
    picture = np.asarray(Image.open(tmp_path / "out/a.png"))
    assert not shows_stripes(picture, 1, 1) and np.array_equal(picture[:, 40:], marked((5, 2, BLUE))[:, 40:])
    [crop] = tmp_path.glob("out/crops/*/*")
    assert not shows_stripes(np.asarray(Image.open(crop)))
    assert b"private" not in crop.read_bytes() + (tmp_path / "out/a.png").read_bytes() and source.read_bytes() == before


@pytest.mark.parametrize("options", [{"max_det": 1}, {"agnostic": True}, {"heatmap": True}, {"tile": 64, "max_det": 1}])
def test_blurring_changes_no_box_and_hides_those_that_are_left_out(detector, options):
    pixels = marked((1, 1, RED), (5, 2, WHITE))
    plain = detector(pixels, **options)
    found = detector(pixels, blur=True, **options)
    assert found.to_dict() == plain.to_dict()
    assert shows_stripes(pixels, 1, 1) and shows_stripes(np.asarray(plain[:0].draw()), 1, 1)
    for shown in (found.rgb(), found.image, np.asarray(found[:0].draw())):
        assert not shows_stripes(shown, 1, 1) and not shows_stripes(shown, 5, 2)


def test_a_result_does_not_keep_the_encoded_original(detector):
    Image.fromarray(marked((1, 1, RED))).save(encoded := io.BytesIO(), "png")
    [found] = detector([encoded.getvalue()], blur=True)
    assert not shows_stripes(found.image, 1, 1)


def test_a_picture_with_too_many_boxes_is_hidden_whole(detector, monkeypatch):
    monkeypatch.setattr(narrowing, "MAX_BOXES", 1)
    found = detector(marked((1, 1, RED), (5, 2, RED), dim=[(7, 0)]), blur=True, max_det=1)
    assert not any(shows_stripes(found.rgb(), *cell) for cell in [(1, 1), (5, 2), (7, 0)])


@pytest.mark.parametrize("more", [[], ["--every", 2], ["--track"]])
def test_a_video_is_blurred_before_between_and_after_detections(cli, tmp_path, model_file, more):
    is_seen = [8 <= n < 14 or 20 <= n < 26 for n in range(32)]
    columns = [max(n // 4, 2) for n in range(32)]
    frames = [marked((x, 1, RED)) if seen else marked(dim=[(x, 1)]) for x, seen in zip(columns, is_seen)]
    source = make_video(tmp_path / "a.mp4", frames, rate=10)
    result = cli("detect", source, "-m", model_file, "--blur", "--crop", "--json", "--out", "out", *more)
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert [bool(row["detections"]) for row in rows] == [is_seen[row["frame"]] for row in rows]
    assert all(shows_stripes(frame, column, 1) for column, frame in zip(columns, read_video(source)[1]))
    for row, frame in zip(rows, read_video(tmp_path / "out/a.mp4")[1], strict=True):
        if not (row["detections"] and "--track" in more):  # a drawn box would pass for stripes
            assert not shows_stripes(frame, columns[row["frame"]], 1)
    crops = list(tmp_path.glob("out/crops/red/a/*"))
    assert crops and not any(shows_stripes(np.asarray(Image.open(crop))) for crop in crops)


def test_tracked_images_are_blurred_as_a_video_is(detector):
    faint = (200, 0, 0)  # it scores about 0.55
    frames = [marked((1, 1, RED))] * 3 + [marked((1, 1, faint)), marked((1, 1, (0, 0, 0))), marked((1, 1, RED))]
    results = list(detector.stream(frames, conf=0.7, track=True, blur=True, classes="red"))
    assert [len(found) for found in results] == [1, 1, 1, 1, 0, 1]
    assert not any(shows_stripes(found.rgb(), 1, 1) for found in results)


def covered(mover, is_seen, rate=10):
    """For each frame, the share of the object that is hidden, and of the whole frame."""
    clip = clip_of(rate, Size(320, 120))
    pixels = noise(320, 120)[0]
    results = (
        result([(*mover.box(n / rate), 0.9, 0)] if seen else [], n, n / rate, clip, pixels)
        for n, seen in enumerate(is_seen)
    )
    for found in blurring.blur_video(results, CONFS):
        left, top, right, bottom = mover.box(found.seconds).astype(int)
        is_changed = (found.rgb() != pixels).any(2)
        yield is_changed[top:bottom, left:right].mean(), is_changed.mean()


@pytest.mark.parametrize(
    "path",
    [
        [(0, 20, 60), (6, 300, 60)],
        [(0, 20, 60), (2, 200, 60), (6, 200, 60)],
        [(0, 20, 30), (2.5, 200, 30), (6, 60, 90)],
    ],
    ids=["steady", "stops", "turns"],
)
def test_a_moving_object_stays_hidden_while_it_is_missed(path):
    is_seen = [9 <= n < 20 or 35 <= n < 42 for n in range(60)]
    assert min(share for share, _ in covered(Mover(path, size=(20, 30)), is_seen)) > 0.99


def test_two_neighbours_who_are_found_in_turn_both_stay_hidden():
    """The tracker takes them for one who has moved."""
    boxes = [(100, 30, 130, 90), (148, 30, 178, 90)]
    clip = clip_of(10, Size(320, 120))
    pixels = noise(320, 120)[0]
    frames = [[(*boxes[0], 0.9, 0)]] * 5 + [[]] * 3 + [[(*boxes[1], 0.9, 0)]] * 10
    results = (result(seen, number, number / 10, clip, pixels) for number, seen in enumerate(frames))
    for found in blurring.blur_video(results, CONFS):
        is_changed = (found.rgb() != pixels).any(2)
        assert all(is_changed[top:bottom, left:right].mean() > 0.99 for left, top, right, bottom in boxes)


def test_the_blur_ends_and_frames_wait_in_bounded_memory(monkeypatch):
    mover = Mover([(0, 100, 60), (9, 100, 60)], size=(20, 30))
    is_seen = [n == 20 for n in range(50)]
    assert np.flatnonzero([share for _, share in covered(mover, is_seen)])[[0, -1]] == pytest.approx([5, 40], abs=1)
    monkeypatch.setattr(blurring, "MAX_WAITING_BYTES", 4 * 320 * 120 * 3)
    assert np.flatnonzero([share for _, share in covered(mover, is_seen)])[0] == 16

"""Video files come out with the frames, timing and sound that they went in with."""

import json
import os
import shutil
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from support import BLUE, RED, box_of, save, squares, write
from videos import (
    FRAMES,
    UNEVEN,
    make_video,
    read_sound,
    read_video,
    shown_frame,
)

from yolov3 import Yolov3Error

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("ntsc.mp4", {"rate": Fraction(30000, 1001), "sound": "aac"}),
        ("variable.mp4", {"times": UNEVEN, "sound": "aac"}),
        ("variable.mkv", {"times": UNEVEN, "sound": "libopus"}),
        ("late.mp4", {"times": [27000 + 3600 * n for n in range(30)], "sound": "aac"}),
        ("a b 猫.MOV", {"sound": "pcm_s16le"}),
        ("concat:old.avi", {"codec": "mpeg4", "sound": "mp3"}),
        ("broadcast.ts", {"sound": "aac"}),
        ("cctv.avi", {"codec": "mpeg4", "sound": "pcm_mulaw", "hertz": 8000}),
        ("dashcam.avi", {"codec": "mpeg4", "sound": "mp3", "hertz": 8000}),
        ("silent.webm", {"codec": "libvpx"}),
        ("old.wmv", {"codec": "wmv2"}),
    ],
)
def test_the_output_has_the_same_frames_timing_and_sound(cli, tmp_path, model_file, name, how):
    source = make_video(tmp_path / name, FRAMES, **how)
    result = cli("detect", name, "--model", model_file, "--out", "out", "--json")
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert result.status == 0 and [(x["source"], x["frame"]) for x in rows] == [(name, n) for n in range(30)]
    assert np.allclose([x["detections"][0]["xyxy"] for x in rows], [box_of(n % 8, 1) for n in range(30)], atol=0.1)
    [output] = (tmp_path / "out").iterdir()
    times, _ = read_video(source)
    new_times, pixels = read_video(output)
    assert np.allclose([x["seconds"] for x in rows], times, atol=1e-5)
    assert np.allclose(np.diff(new_times), np.diff(times), atol=1e-4)
    assert all(abs(x[24, n % 8 * 16 + 8].astype(int) - RED).max() < 40 for n, x in enumerate(pixels))
    if "sound" in how:
        start, samples = read_sound(source)
        new_start, new_samples = read_sound(output)
        assert abs(new_start - start) < 0.002 and abs(new_samples.size - samples.size) <= 1024
        assert np.allclose(new_samples[:, :8000], samples[:, :8000], atol=1e-3)
    if "rate" in how:
        with av.open(output) as file:
            assert file.streams.video[0].average_rate == how["rate"]


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_turned_videos_are_detected_in_and_written_upright(cli, tmp_path, model_file, degrees, mirrored):
    upright = squares((1, 2, BLUE))
    stored = np.rot90(upright[:, ::-1] if mirrored else upright, -degrees // 90)
    source = make_video(tmp_path / "phone.mp4", [stored] * 3, turn=(degrees, mirrored))
    if not mirrored:  # PyAV's own reading of the turn is the check on which way
        assert shown_frame(source)[40, 24, 2] > 200
    row = json.loads(cli("detect", source, "--model", model_file, "--out", "out", "--json").out.splitlines()[-1])
    assert (row["width"], row["height"], row["detections"][0]["xyxy"]) == (128, 64, box_of(1, 2))
    shown = shown_frame(tmp_path / "out/phone.mp4")
    assert shown.shape == upright.shape and shown[40, 24, 2] > 200


def test_odd_sizes_pixel_shape_and_colours_are_kept(cli, tmp_path, model_file):
    frame = np.full((65, 127, 3), (20, 140, 60), np.uint8)
    make_video(tmp_path / "odd.mp4", [frame] * 3, aspect=Fraction(4, 3))
    assert cli("detect", "odd.mp4", "--model", model_file, "--out", "out").status == 0
    assert abs(np.stack(read_video(tmp_path / "out/odd.mp4")[1]).astype(int) - frame).max() <= 4
    with av.open(tmp_path / "out/odd.mp4") as file:
        assert file.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


def test_raw_and_joined_recordings_get_steady_times(detector, tmp_path):
    piece = make_video(tmp_path / "a.ts", FRAMES + FRAMES).read_bytes()
    for path in (write(tmp_path / "joined.ts", piece * 2), make_video(tmp_path / "raw.h264", FRAMES * 4)):
        assert np.diff([found.seconds for found in detector.stream(path)]) == pytest.approx([0.04] * 119, abs=1e-4)


def test_joined_recordings_keep_all_their_sound(cli, tmp_path, model_file):
    write(tmp_path / "joined.ts", make_video(tmp_path / "a.ts", FRAMES * 2, sound="aac").read_bytes() * 2)
    assert cli("detect", "joined.ts", "--model", model_file, "--out", "out").status == 0
    assert read_sound(tmp_path / "out/joined.mp4")[1].size >= 2 * read_sound(tmp_path / "a.ts")[1].size - 2048


def test_sound_that_no_container_takes_is_decoded(cli, tmp_path, model_file):
    source = make_video(tmp_path / "a.avi", FRAMES, codec="mpeg4", sound="adpcm_ima_wav")
    assert cli("detect", source, "--model", model_file, "--out", "out").status == 0
    assert np.array_equal(read_sound(tmp_path / "out/a.mkv")[1], read_sound(source)[1])


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_tags_that_are_not_utf8_do_no_harm(cli, tmp_path, model_file, name):
    content = make_video(tmp_path / name, FRAMES, codec="mpeg4", sound="mp3").read_bytes()
    assert b"TITLE" in content
    write(tmp_path / name, content.replace(b"TITLE", b"\xe9t\xe9 \xff").replace(b"Lavf", b"L\xe0vf"))
    assert cli("detect", name, "--model", model_file, "--out", "out").status == 0
    assert len(read_video(tmp_path / "out/a.mp4")[0]) == 30


def test_a_time_lapse_in_avi_keeps_its_times(detector, tmp_path):
    path = make_video(tmp_path / "slow.avi", FRAMES, rate=1)
    assert np.diff([found.seconds for found in detector.stream(path)]).tolist() == [1] * 29


def test_a_held_last_frame_stays_as_long(cli, tmp_path, model_file):
    with av.open(make_video(tmp_path / "a.mp4", FRAMES[:1])) as source, av.open(tmp_path / "held.mp4", "w") as held:
        packet = next(source.demux())
        packet.duration = round(5 / packet.time_base)
        packet.stream = held.add_stream_from_template(packet.stream)
        held.mux(packet)
    cli("detect", "held.mp4", "--model", model_file, "--out", "out")
    with av.open(tmp_path / "out/held.mp4") as file:
        assert file.duration == 5 * av.time_base


def test_a_folder_mixes_images_and_videos_and_nothing_is_replaced(cli, tmp_path, model_file, detector):
    save(FRAMES[0], tmp_path / "in/a.png")
    before = make_video(tmp_path / "in/a.mp4", FRAMES[:3]).read_bytes()
    assert len(detector(tmp_path / "in")) == 1 and len(list(detector.stream(tmp_path / "in"))) == 4
    result = cli("detect", "in", "--model", model_file, "--out", "in", "--save-txt", "--crop", "--save-coco")
    assert result.status == 0 and "a.mp4: 3 frames; the most in one frame: 1 red" in result.out
    assert (tmp_path / "in/a.mp4").read_bytes() == before and len(read_video(tmp_path / "in/a-2.mp4")[0]) == 3
    assert len(list(tmp_path.glob("in/labels/a-2/*.txt"))) == len(list(tmp_path.glob("in/crops/red/a-2/*"))) == 3
    assert len({row["image_id"] for row in json.loads((tmp_path / "in/coco-results.json").read_text())}) == 4
    with pytest.raises(Yolov3Error, match="stream"):
        detector(tmp_path / "in/a.mp4")


def test_a_video_that_changes_size_keeps_its_detail_and_proportions(cli, tmp_path, model_file):
    parts = [((64, 32), 1), ((256, 128), 1), ((96, 96), 1), ((64, 128), 2)]
    content = b""
    for (width, height), aspect in parts:
        frame = np.full((height, width, 3), 140, np.uint8)
        frame[: height // 2, ::2] = 10  # stripes that only the full size can hold
        part = make_video(tmp_path / "part.ts", [frame] * 30, sound="aac", aspect=Fraction(aspect))
        content += part.read_bytes()
    assert cli("detect", write(tmp_path / "a.ts", content), "--model", model_file, "--out", "out").status == 0
    [output] = (tmp_path / "out").iterdir()
    times, frames = read_video(output)
    assert np.diff(times) == pytest.approx([0.04] * 119, abs=1e-3)
    assert {frame.shape for frame in frames} == {(128, 256, 3)}
    assert [np.count_nonzero(frame[100, :, 0] > 100) for frame in frames[::30]] == [256, 256, 128, 128]
    assert abs(np.diff(frames[45][20, :, 0].astype(int))).min() > 100
    assert read_sound(output)[1].size == pytest.approx(120 * 1920, rel=0.05)


def test_show_needs_a_screen(cli, tmp_path, model_file, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    if sys.platform != "linux":
        pytest.skip("elsewhere there is always one")
    result = cli("detect", make_video(tmp_path / "a.mp4", FRAMES), "--model", model_file, "--show")
    assert result.status == 2 and "--show needs" in result.err


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_show_plays_a_video_in_a_window(tmp_path, model_file):
    pytest.importorskip("tkinter")
    command = ["xvfb-run", "-a", sys.executable, "-m", "yolov3", "detect", make_video(tmp_path / "a.mp4", FRAMES)]
    result = subprocess.run([*command, "-m", model_file, "--show", "--json"], capture_output=True, env=os.environ)
    assert result.returncode == 0 and len(result.stdout.splitlines()) == 30


def test_the_real_video_comes_out_whole(cli, tmp_path, data):
    source = data / "video/car-detection.mp4"
    result = cli("detect", source, "--out", "out")
    assert result.status == 0 and "377 frames" in result.out and " car" in result.out
    assert read_video(tmp_path / "out" / source.name)[0] == pytest.approx(read_video(source)[0], abs=1e-4)

"""Damaged videos, and runs that are stopped."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import hear_signals, write
from videos import (
    FRAMES,
    UNEVEN,
    make_video,
    read_sound,
    read_video,
    top_level_boxes,
    zeroed,
)

from yolov3 import Yolov3Error
from yolov3.errors import VideoError
from yolov3.media.video.reading import Video
from yolov3.utils.signals import handling, stop_requests, terminating_like_ctrl_c

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")
GRAINY = list(np.random.default_rng(0).integers(0, 64, (100, 32, 64, 3), np.uint8))  # frames of equal weight


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_cut_video_gives_what_it_has_and_says_so(cli, tmp_path, model_file, suffix):
    options = {"movflags": "faststart"} if suffix == ".mp4" else {}
    whole = make_video(tmp_path / f"whole{suffix}", FRAMES * 8, options=options).read_bytes()
    write(tmp_path / f"cut{suffix}", whole[: len(whole) * 2 // 3])
    result = cli("detect", f"cut{suffix}", "--model", model_file, "--out", "out", "--json")
    count = len(result.out.splitlines())
    assert result.status == 1 and f"gave {count} frames" in result.err and 50 < count < 240
    assert len(read_video(tmp_path / "out/cut.mp4")[0]) == count


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("a.mkv", {"sound": "aac"}),
        ("a.ts", {"sound": "aac"}),
        ("a.webm", {"codec": "libvpx"}),
        ("a.flv", {}),
        ("a.mpg", {"codec": "mpeg2video"}),
        ("a.wmv", {"codec": "wmv2"}),
        ("a.avi", {"codec": "mpeg4"}),
        ("a.h264", {}),
    ],
)
def test_no_frame_is_lost_to_a_zeroed_stretch_without_a_word(tmp_path, name, how):
    whole = make_video(tmp_path / name, GRAINY, **how).read_bytes()
    assert len(list(Video(tmp_path / name).decode())) == len(GRAINY)
    for start, end in [(0.02, 0.3), (0.3, 0.6), (0.45, 0.7), (0.75, 1)]:
        frames = []
        with pytest.raises(VideoError, match=r"lost|damaged|cut short"):
            frames.extend(Video(write(tmp_path / f"zeroed-{name}", zeroed(whole, start, end))).decode())
        assert len(frames) > (0.85 - (end - start)) * len(GRAINY)


@pytest.mark.parametrize("name", ["a.mkv", "a.ts"])
def test_a_zeroed_stretch_is_located_and_the_rest_is_written(cli, tmp_path, model_file, name):
    write(tmp_path / name, zeroed(make_video(tmp_path / name, GRAINY, sound="aac").read_bytes(), 0.3, 0.6))
    result = cli("detect", name, "--model", model_file, "--out", "out", "--json")
    times = [json.loads(line)["seconds"] for line in result.out.splitlines()]
    resumed = times[np.diff(times).argmax() + 1]
    assert result.status == 1 and f"about {len(GRAINY) - len(times)} were lost" in result.err
    assert f"to {resumed:.2f} s" in result.err and times[-1] > 3.9
    assert np.allclose(np.diff(read_video(tmp_path / "out/a.mp4")[0]), np.diff(times), atol=1e-3)


@pytest.mark.parametrize(("name", "sound"), [("a.mkv", "pcm_s16le"), ("a.ts", "aac"), ("a.mov", "pcm_s16le")])
def test_a_pause_in_a_recording_is_no_damage(tmp_path, name, sound):
    times = [3600 * number + (180_000 if number > 15 else 0) for number in range(30)]
    assert len(list(Video(make_video(tmp_path / name, FRAMES, times, sound=sound)))) == 30


@pytest.mark.skipif(not shutil.which("mkvmerge"), reason="needs MKVToolNix")
def test_padding_and_laced_sound_are_no_damage(tmp_path):
    source = make_video(tmp_path / "a.mkv", FRAMES, UNEVEN, sound="aac")
    subprocess.run(["mkvmerge", "--quiet", "--output", tmp_path / "b.mkv", source], check=True)
    assert len(list(Video(tmp_path / "b.mkv"))) == 30


def test_a_matroska_file_whose_first_frames_are_zeroed(tmp_path):
    whole = make_video(tmp_path / "a.mkv", GRAINY).read_bytes()
    first_cluster = whole.index(b"\x1f\x43\xb6\x75") / len(whole)
    with pytest.raises(VideoError, match="lost to damage, from the start"):
        list(Video(write(tmp_path / "a.mkv", zeroed(whole, first_cluster, 0.2))))


def test_what_is_no_video_is_refused(cli, tmp_path, model_file, detector):
    make_video(tmp_path / "private.mp4", FRAMES)
    files = {"empty.mp4": b"", "page.avi": b"<html>", "list.mp4": b"ffconcat version 1.0\nfile private.mp4\n"}
    for name, content in files.items():
        result = cli("detect", write(tmp_path / name, content), "--model", model_file)
        assert result.status == 2 and name in result.err and "not a video" in result.err
        with pytest.raises(Yolov3Error, match=name):
            list(detector.stream(tmp_path / name))
    assert "camera 97" in cli("detect", 97, "--model", model_file).err
    assert "begins with" in cli("detect", "file:///private.mp4", "--model", model_file).err
    assert "private.mp4: 30 frames" in cli("detect", 97, "private.mp4", "--model", model_file).out


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    return make_video(tmp_path_factory.mktemp("long") / "long.mp4", FRAMES * 30, sound="aac")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_stopping_leaves_a_playable_file(tmp_path, model_file, long_video, number):
    command = [sys.executable, "-m", "yolov3", "detect", long_video, "-m", model_file, "--json", "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=hear_signals) as process:
        for _ in range(150):
            process.stdout.readline()
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    frames = len(read_video(tmp_path / "long.mp4")[0])
    assert read_sound(tmp_path / "long.mp4")[1].size == pytest.approx(frames * 1920, abs=5000)
    if number == signal.SIGKILL:
        assert 100 <= frames < 900
    else:
        assert 150 <= frames < 900 and process.returncode == 130 and b"Traceback" not in errors


def test_a_hangup_that_is_ignored_stays_so():
    with handling([signal.SIGHUP], signal.SIG_IGN), terminating_like_ctrl_c(), stop_requests():
        assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN


@pytest.mark.parametrize(("sound", "suffix"), [("aac", ".mp4"), ("pcm_s16le", ".mov"), ("libopus", ".mkv")])
def test_a_full_disk_leaves_a_playable_file(cli, tmp_path, model_file, sound, suffix):
    resource = pytest.importorskip("resource")
    source = make_video(tmp_path / "a.mkv", FRAMES * 5, sound=sound)
    cli("detect", source, "--model", model_file, "--out", "whole")
    whole = (tmp_path / f"whole/a{suffix}").read_bytes()
    assert suffix == ".mkv" or top_level_boxes(whole) in ([b"ftyp", x, b"mdat", b"moov"] for x in (b"free", b"wide"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room, least in [(len(whole) // 2, 40), (len(whole) - 100, 130)]:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            result = cli("detect", source, "--model", model_file, "--out", room)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert result.status == 2 and "cannot write" in result.err
        assert len(read_video(tmp_path / f"{room}/a{suffix}")[0]) >= least

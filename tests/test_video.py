import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from support import BLUE, RED, box_of, hear_signals, save, squares, write
from videos import (
    camera,
    make_certificate,
    make_video,
    moving_square,
    read_sound,
    read_video,
    shown_frame,
    top_level_boxes,
    web_server,
    zeroed,
)

from yolov3 import Yolov3Error
from yolov3.errors import VideoError
from yolov3.media.video import Address, opening
from yolov3.media.video.live import Feed
from yolov3.media.video.reading import Video
from yolov3.media.video.writing import VideoWriter
from yolov3.utils.signals import handling, stop_requests, terminating_like_ctrl_c

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")
FRAMES = [moving_square(number) for number in range(30)]
GRAINY = list(np.random.default_rng(0).integers(0, 64, (100, 32, 64, 3), np.uint8))  # frames of equal weight
UNEVEN = np.cumsum([0, *np.random.default_rng(0).integers(900, 20000, 29)]).tolist()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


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


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://admin:se@cr/et@cam:554/live", "rtsp://cam:554/live"),
        ("http://cam/v.cgi?user=me@home&pwd=s@ecret", "http://cam/v.cgi"),
        ("rtsp://[::1]:554/user=a_password=secret_channel=1", "rtsp://[::1]:554/user=a_"),
        ("rtsp://admin:sec?ret@cam", "rtsp://"),
        ("rtmp://site/live/secret", "rtmp://site/live"),
        ("/dev/video0", "/dev/video0"),
    ],
)
def test_an_address_is_shown_without_its_secrets(url, shown):
    assert str(Address(url)) == shown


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


def test_a_live_source_that_grows_goes_on_in_a_new_file(tmp_path):
    clip = replace(next(iter(Video(make_video(tmp_path / "a.mp4", FRAMES[:1])))).clip, is_live=True)
    writer = VideoWriter(clip)
    with writer.writing(tmp_path / "live.mp4"):
        for seconds, scale in enumerate([1, 1, 2, 2, 1]):
            writer.add(squares(scale=scale), seconds)
    for name, times, width in [("live.mp4", [0, 1], 128), ("live-2.mp4", [0, 1, 2], 256)]:
        written, frames = read_video(tmp_path / name)
        assert written == times and frames[-1].shape[1] == width


def test_a_windows_camera_is_opened_and_closed_on_one_thread(tmp_path, monkeypatch):
    path = make_video(tmp_path / "a.mp4", FRAMES)
    open_file = av.open
    calls = []

    class Device:
        duration = size = None

        def __init__(self, name, format):
            calls.append((format, name, threading.current_thread()))
            self.file = open_file(path)

        def __getattr__(self, name):
            return getattr(self.file, name)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            calls.append(("close", threading.current_thread()))

    devices = [("front", "video"), ("microphone", "audio"), ("back", "video")]
    listed = [SimpleNamespace(name=name, media_types=[kind]) for name, kind in devices]
    monkeypatch.setattr(opening, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(opening, "enumerate_input_devices", lambda _: listed)
    monkeypatch.setattr(av, "open", Device)
    with pytest.raises(VideoError, match="has ended"):
        list(Feed(Video(Address("1")), patience=0))
    thread = calls[0][-1]
    assert calls == [("dshow", "video=back", thread), ("close", thread)]
    with pytest.raises(VideoError, match="2 were found"):
        list(Feed(Video(Address("2")), patience=60))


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
    return make_video(tmp_path_factory.mktemp("long") / "long.mp4", FRAMES * 100, sound="aac")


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
        assert 100 <= frames < 3000
    else:
        assert 150 <= frames < 3000 and process.returncode == 130 and b"Traceback" not in errors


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


def test_a_slow_reader_of_a_live_source_gets_the_newest_frame(detector):
    behind = []
    with camera([100_000]) as (url, sent):
        for found in detector.stream(url):
            assert found.xyxy.tolist() == [box_of(found.frame % 8, 1)]
            behind.append(len(sent) - found.frame)
            time.sleep(0.3)
            if len(behind) == 8:
                break
    assert found.frame > 60 and np.median(behind) < 15
    assert not [thread for thread in threading.enumerate() if thread.name == "yolov3-feed"]


def test_a_live_source_reconnects_and_keeps_its_password(cli, tmp_path, model_file):
    with camera([60, 0, 60]) as (url, _):
        result = cli("detect", url, "--model", model_file, "--reconnect", 2.5, "--json", "--out", "out", "--save-csv")
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert rows[-1]["frame"] == 119 and result.status == 1 and "did not come back" in result.err
    assert len(read_video(tmp_path / "out/stream.mp4")[0]) == len(rows)
    assert "secret" not in result.out + result.err + (tmp_path / "out/detections.csv").read_text()
    refused = cli("detect", url, "--model", model_file)
    assert refused.status == 2 and "refused" in refused.err and "secret" not in refused.err


def test_a_connection_that_is_lost_while_the_reader_is_busy(detector):
    with camera([30, 10]) as (url, _):
        frames = [(found.frame, time.sleep(1.5)) for found in detector.stream(url, lambda _: None, reconnect=1)]
    assert frames[-1][0] == 39


@pytest.mark.parametrize("name", ["a.mp4", "without-duration.ts"])
def test_a_file_on_a_web_server_is_not_live(detector, tmp_path, name):
    make_video(tmp_path / name, FRAMES, options={"movflags": "faststart"} if name == "a.mp4" else {})
    with web_server(tmp_path) as site:
        frames = [found.frame for found in detector.stream(f"{site}/{name}")]
    assert frames == list(range(30))


@pytest.fixture
def sites(tmp_path, monkeypatch):
    """Two HTTPS servers of `tmp_path`: one whose certificate is trusted, and one whose is not."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    trusted = make_certificate(tmp_path / "trusted.pem")
    unknown = make_certificate(tmp_path / "unknown.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
    content = make_video(tmp_path / "a.ts", FRAMES).read_bytes()
    write(tmp_path / "key", bytes(range(16)))
    encrypt = ["openssl", "aes-128-cbc", "-K", bytes(range(16)).hex(), "-iv", "00" * 16]
    write(tmp_path / "secret.ts", subprocess.run(encrypt, input=content, capture_output=True, check=True).stdout)
    with web_server(tmp_path, trusted) as good, web_server(tmp_path, unknown) as bad:
        yield good, bad


def playlist(*segments, key=None):
    lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:2"]
    if key:
        lines.append(f'#EXT-X-KEY:METHOD=AES-128,URI="{key}",IV=0x{"00" * 16}')
    lines += [f"#EXTINF:1.2,\n{segment}" for segment in segments]
    return "\n".join([*lines, "#EXT-X-ENDLIST", ""])


@pytest.mark.parametrize("name", ["list.m3u8", "list"])
@pytest.mark.parametrize(
    "content",
    [
        playlist("SITE/a.ts"),
        playlist("redirect?SITE/a.ts"),
        playlist("secret.ts", key="SITE/key"),
        playlist("SITE/secret.ts", key="key"),
        "#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\nSITE/inner.m3u8\n",
    ],
    ids=["segment", "redirect", "key", "encrypted", "variant"],
)
def test_every_part_of_hls_gets_the_certificate_check(tmp_path, sites, content, name):
    good, bad = sites
    write(tmp_path / "inner.m3u8", playlist(f"{good}/a.ts"))
    write(tmp_path / name, content.replace("SITE", good))
    assert len(list(Video(Address(f"{good}/{name}")))) == 30
    write(tmp_path / name, content.replace("SITE", bad))
    with pytest.raises(VideoError, match="has no valid certificate"):
        Video(Address(f"{good}/{name}"))


def test_redirects_are_followed_and_checked(tmp_path, sites):
    good, bad = sites
    write(tmp_path / "list.m3u8", playlist("secret.ts", key="key"))
    with web_server(tmp_path) as plain:
        for name in ("a.ts", "list.m3u8"):
            for first in (plain, good):
                assert len(list(Video(Address(f"{first}/redirect?{good}/{name}")))) == 30
                with pytest.raises(VideoError, match="cannot open"):
                    Video(Address(f"{first}/redirect?{bad}/{name}"))


def test_hls_goes_on_after_a_missing_segment_and_says_so(cli, tmp_path, model_file):
    make_video(tmp_path / "a.m3u8", FRAMES * 3, sound="aac", options={"hls_time": "1.2", "hls_list_size": "0"})
    (tmp_path / "a1.ts").unlink()
    with web_server(tmp_path) as site:
        result = cli("detect", f"{site}/a.m3u8?key=secret", "--model", model_file, "--out", "out")
    assert result.status == 1 and "a1.ts gave status 404" in result.err and "secret" not in result.err
    assert len(read_video(tmp_path / "out/stream.mp4")[0]) == 60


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

"""Cameras, streams and videos on a web server."""

import json
import shutil
import subprocess
import threading
import time
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import av
import numpy as np
import pytest
from support import box_of, squares, write
from videos import (
    FRAMES,
    camera,
    make_certificate,
    make_video,
    read_video,
    web_server,
)

from yolov3.errors import VideoError
from yolov3.media.video import Address, opening
from yolov3.media.video.live import Feed, Pace
from yolov3.media.video.reading import Video
from yolov3.media.video.writing import VideoWriter

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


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


def test_live_hls_plays_at_its_own_speed_although_it_arrives_in_bursts(tmp_path):
    make_video(tmp_path / "a.ts", FRAMES[:8], rate=10)
    write(tmp_path / "list.m3u8", playlist("a.ts", "a.ts", "a.ts").replace("#EXT-X-ENDLIST", ""))
    with web_server(tmp_path) as site:
        video = Video(Address(f"{site}/list.m3u8"))
        assert video.is_live
        start = time.monotonic()
        with closing(Feed(video, 0).frames()) as frames:
            next(frame for frame in frames if frame.number >= 5)
            assert time.monotonic() - start > 0.45


def test_a_paced_stream_waits_for_no_jump_in_its_clock():
    pace = Pace()
    stamps_and_arrivals = [(50, 0), (50.5, 0), (51, 1.25), (51.5, 1.25), (900, 2), (900.5, 2), (None, 3), (901, 9)]
    assert [pace.delay(*pair) for pair in stamps_and_arrivals] == [0, 0.5, 0, 0.25, 0, 0.5, 0, 0]


def test_hls_goes_on_after_a_missing_segment_and_says_so(cli, tmp_path, model_file):
    make_video(tmp_path / "a.m3u8", FRAMES * 3, sound="aac", options={"hls_time": "1.2", "hls_list_size": "0"})
    (tmp_path / "a1.ts").unlink()
    with web_server(tmp_path) as site:
        result = cli("detect", f"{site}/a.m3u8?key=secret", "--model", model_file, "--out", "out")
    assert result.status == 1 and "a1.ts gave status 404" in result.err and "secret" not in result.err
    assert len(read_video(tmp_path / "out/stream.mp4")[0]) == 60

"""Open a file, a stream or a camera with FFmpeg."""

import os
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import certifi
from av.container import InputContainer
from av.device import enumerate_input_devices

from yolov3.errors import VideoError
from yolov3.media.video import Address
from yolov3.utils.signals import uninterrupted

TIMEOUT_SECONDS = 10
# FFmpeg goes by content, and it also reads playlists, which would let a file open other files.
FILE_FORMATS = "mov,matroska,avi,asf,flv,mpeg,mpegvideo,mpegts,ogg,mxf,yuv4mpegpipe,h264,hevc,m4v,mjpeg,jpeg_pipe,dhav"
# It would fetch the entries of these playlists without our certificate check.
STREAM_FORMATS = ",".join(av.formats_available - {"hls", "dash", "concat", "imf"})
# Tags need not be UTF-8. PyAV 18 has to be told so; later releases know it, and lack the keyword.
LENIENT_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


def open_container(source: Path | Address, losses: list[str] | None = None) -> InputContainer:
    """`losses` gains a message for each part of an HLS stream that cannot be fetched, then or later."""
    losses = [] if losses is None else losses
    try:
        if isinstance(source, Path):
            options = {"format_whitelist": FILE_FORMATS, "protocol_whitelist": "file"}
            return av.open(f"file:{source}", container_options=options, **LENIENT_METADATA)
        if source.is_camera:
            return _camera(source.location)
        if not source.location.lower().startswith("http"):
            return _stream(source.location)
        if not source.public.lower().endswith(".m3u8"):
            with suppress(av.error.ArgumentError):  # how FFmpeg refuses a format that is not on its list
                return _stream(source.location)
        return _hls(source.location, losses)
    except av.FFmpegError as error:
        reason = losses[0].replace(f"{source} ", "it ") if losses else cause(error)
        raise VideoError(f"cannot open {describe(source)}: {reason}") from None


def packets(container: InputContainer, streams: Sequence[av.stream.Stream] = ()) -> Iterator[av.Packet]:
    """Those of `streams`, or of all."""
    # For HLS, FFmpeg calls back into Python, where Ctrl-C must not strike.
    guard = uninterrupted if container.format.name == "hls" else nullcontext
    demuxed = container.demux(*streams)
    last_arrival = time.monotonic()
    while True:
        try:
            with guard():
                packet = next(demuxed)
        except (StopIteration, IndexError):  # the second is PyAV's, at the end, if a track appeared after the start
            return
        except av.error.BlockingIOError:  # a camera has no frame yet, or a stretch of a TS file has no packet
            if not container.duration:
                if time.monotonic() - last_arrival > TIMEOUT_SECONDS:
                    raise
                time.sleep(0.005)
            demuxed = container.demux(*streams)
        else:
            yield packet
            last_arrival = time.monotonic()


def fraction(ratio: Any) -> Fraction:
    """FFmpeg's ratio, which is 0 if it is not known. PyAV's releases differ in the type that they give it."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(0)


def describe(source: Path | Address) -> str:
    return f"camera {source}" if isinstance(source, Address) and source.is_camera else str(source)


def cause(error: av.FFmpegError) -> str:
    """The error's own text would show a URL's password."""
    if isinstance(error, av.error.ExitError):
        return f"no answer in {TIMEOUT_SECONDS} seconds"
    if isinstance(error, av.error.InvalidDataError | av.error.EOFError | av.error.ArgumentError):
        return "it is not a video, or is damaged"
    return str(error.strerror)


def _ca_file() -> str:
    return os.environ.get("SSL_CERT_FILE", certifi.where())


def _stream(url: str) -> InputContainer:
    options = {
        "format_whitelist": STREAM_FORMATS,
        "rtsp_flags": "prefer_tcp",  # over UDP, lost packets smear the image
        "analyzeduration": "1000000",
        "tls_verify": "1",
        "ca_file": _ca_file(),
    }
    # Which of them are used shows only afterwards, since plain HTTP may redirect to HTTPS.
    warnings.filterwarnings("ignore", "The demuxer did not use", module=__name__)
    return av.open(url, container_options=options, timeout=TIMEOUT_SECONDS, **LENIENT_METADATA)


def _hls(url: str, losses: list[str]) -> InputContainer:
    from yolov3.media.video.hls import Fetcher  # slow to import

    fetcher: Any = Fetcher(_ca_file(), TIMEOUT_SECONDS, losses.append)
    options = {"http_persistent": "0", "http_multiple": "0", "analyzeduration": "1000000"}
    with uninterrupted():
        return av.open(
            url, format="hls", container_options=options, io_open=fetcher, timeout=TIMEOUT_SECONDS, **LENIENT_METADATA
        )


def _camera(device: str) -> InputContainer:
    if sys.platform == "win32":
        return av.open(f"video={_directshow_name(device)}", format="dshow")
    if sys.platform == "darwin":
        return av.open(f"{device}:none", format="avfoundation", container_options={"framerate": "30"})
    return av.open(f"/dev/video{device}" if device.isdecimal() else device, format="v4l2")


def _directshow_name(number: str) -> str:
    """DirectShow knows cameras only by name, and lists them among the microphones."""
    names = [device.name for device in enumerate_input_devices("dshow") if "video" in device.media_types]
    if not number.isdecimal() or int(number) >= len(names):
        raise VideoError(f"cannot open camera {number}: {len(names)} were found, and they are numbered from 0")
    return names[int(number)]

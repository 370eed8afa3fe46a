"""Write frames as a video with the timing and the sound of the one that they came from."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from yolov3.errors import Yolov3Error
from yolov3.signals import uninterrupted
from yolov3.video import Clip
from yolov3.video.opening import open_container

log = logging.getLogger(__name__)
MP4_SOUND = {"aac", "mp3", "ac3", "eac3", "alac"}
ENCODING = {"preset": "superfast", "crf": "21"}
BT709, BT601 = 1, 6  # as a stream's tag
HIGH_DEFINITION_MATRICES = {BT709, 9, 10}


class Sound:
    """The source's sound, copied without decoding. It is read apart from the frames, so nothing has to carry it."""

    def __init__(self, clip: Clip, stack: ExitStack) -> None:
        self._start, self._streams = clip.start, []
        self._packets: Iterator[av.Packet] = iter(())
        if not clip.is_live:
            self._source = stack.enter_context(open_container(clip.source))
            self._streams = [stream for stream in self._source.streams.audio if stream.codec_context]
        self._copies: dict[int, av.stream.Stream] = {}
        self._reached: dict[int, float] = {}

    @property
    def suffix(self) -> str:
        """MP4 plays everywhere, and Matroska holds nearly any sound."""
        return ".mp4" if {stream.codec.canonical_name for stream in self._streams} <= MP4_SOUND else ".mkv"

    def attach(self, output: OutputContainer) -> None:
        for stream in self._streams:
            try:
                self._copies[stream.index] = output.add_stream_from_template(stream, opaque=True)
                self._copies[stream.index].metadata.update(stream.metadata)
            except ValueError:
                log.warning("The sound in %s cannot be copied, and is left out.", stream.codec.long_name)
        if self._copies:
            self._packets = self._source.demux([stream for stream in self._streams if stream.index in self._copies])

    def copy(self, output: OutputContainer, until: float) -> None:
        while max(self._reached.values(), default=-np.inf) < until and (packet := self._next()) is not None:
            if packet.dts is None or packet.time_base is None:
                continue
            index, shift = packet.stream.index, round(self._start / packet.time_base)
            packet.pts = packet.dts = packet.dts - shift
            if (seconds := float(packet.dts * packet.time_base)) > self._reached.get(index, -np.inf):
                packet.stream, self._reached[index] = self._copies[index], seconds
                output.mux(packet)

    def _next(self) -> av.Packet | None:
        with suppress(av.FFmpegError):  # reading the frames reports the damage
            return next(self._packets, None)
        return None


class VideoWriter:
    """Leaving its `with` block in any way leaves a playable file."""

    def __init__(self, clip: Clip) -> None:
        self._clip, self._stack, self._converter = clip, ExitStack(), VideoReformatter()
        self._sound, self._last_pts = Sound(clip, self._stack), -1
        self.suffix = self._sound.suffix
        self._matrix = BT709 if clip.colours[0] in HIGH_DEFINITION_MATRICES else BT601

    @contextmanager
    def writing(self, path: Path) -> Iterator[None]:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self._stack:
                self._output = self._stack.enter_context(av.open(f"file:{path}", "w"))
                self._stream = self._add_stream()
                self._sound.attach(self._output)
                try:
                    yield
                    self._sound.copy(self._output, np.inf)
                finally:
                    with uninterrupted():
                        self._output.mux(self._stream.encode())
                        self._output.close()
        except av.FFmpegError as error:
            raise Yolov3Error(f"cannot write {path}: {error.strerror}") from None

    def add(self, pixels: np.ndarray, seconds: float) -> None:
        stream, time_base = self._stream, self._clip.time_base
        frame = self._converter.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, "rgb24"),
            *self._clip.size,
            stream.pix_fmt,
            dst_colorspace=Colorspace.ITU709 if self._matrix == BT709 else Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        self._last_pts = max(round(seconds / time_base), self._last_pts + 1)
        frame.pts, frame.time_base = self._last_pts, time_base
        with uninterrupted():
            self._output.mux(stream.encode(frame))
            self._sound.copy(self._output, seconds)

    def _add_stream(self) -> av.VideoStream:
        clip = self._clip
        stream: av.VideoStream = self._output.add_stream("h264", clip.rate, dict(ENCODING))
        stream.width, stream.height = clip.size
        stream.pix_fmt = "yuv444p" if any(side % 2 for side in clip.size) else "yuv420p"  # which needs even sides
        context = stream.codec_context
        context.time_base = stream.time_base = clip.time_base
        context.sample_aspect_ratio, context.thread_type = (
            Fraction(clip.pixel_aspect),
            av.codec.context.ThreadType.FRAME,
        )
        context.max_b_frames = 0  # reordered frames confuse players about a variable rate
        context.colorspace, context.color_range = self._matrix, ColorRange.MPEG
        context.color_primaries, context.color_trc = clip.colours[1:]
        return stream

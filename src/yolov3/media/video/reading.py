"""A video's frames, upright and in order."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from yolov3.errors import VideoError
from yolov3.media.image_files import MAX_PIXELS
from yolov3.media.video import Address, Clip, Frame
from yolov3.media.video.damage import Damage
from yolov3.media.video.opening import cause, describe, fraction, open_container, packets
from yolov3.media.video.timeline import Timeline
from yolov3.media.video.turning import Converter, Turn
from yolov3.ops.size import Size

USUAL_RATE = Fraction(25)
FINE_TIME_BASE = Fraction(1, 90_000)


class Video:
    """An open video. Reading it to the end closes it.

    A camera is opened only when it is first read, since DirectShow must be closed by the thread that opened it.
    """

    def __init__(self, source: Path | Address) -> None:
        self.source = source
        self.is_live = True
        self.comes_in_segments = False
        self._is_open = False
        self._losses: list[str] = []
        self._converter = Converter()
        self._described: tuple[Clip, Turn] | None = None
        if not (isinstance(source, Address) and source.is_camera):
            self.open()

    def open(self) -> "Video":
        if self._is_open:
            return self
        self._container = container = open_container(self.source, self._losses)
        streams = [x for x in container.streams.video if not x.disposition & av.stream.Disposition.attached_pic]
        if not streams or streams[0].codec_context is None:
            container.close()
            raise VideoError(f"{describe(self.source)} has no video that can be decoded")
        self._is_open = True
        self._stream = streams[0]
        self._rate = fraction(self._stream.guessed_rate) or USUAL_RATE
        self.is_live = isinstance(self.source, Address) and not (container.duration or (container.size or 0) > 0)
        self.comes_in_segments = container.format.name == "hls"
        decoder = self._stream.codec_context
        decoder.options = {"max_pixels": str(MAX_PIXELS)}
        decoder.thread_type = "SLICE" if self.is_live else "AUTO"  # threads on whole frames hold some back
        return self

    def __iter__(self) -> Generator[Frame, None, None]:
        return self.frames()

    def frames(self, every: int = 1) -> Generator[Frame, None, None]:
        """Every so many frames, from the first. A fault in the file is raised after all that could be read."""
        timeline = None
        thinned = None
        for number, decoded in enumerate(self.decode()):
            clip, _ = self._description(decoded)
            thinned = thinned or clip.thinned(every)
            timeline = timeline or Timeline(float(clip.time_base))
            step = float(1 / clip.rate)
            stamp = number * step if decoded.time is None else decoded.time - clip.start
            seconds = timeline.place(stamp, step)
            if number % every == 0:
                yield Frame(self.upright(decoded)[0], thinned, number, seconds)

    def decode(self) -> Generator[av.VideoFrame, None, None]:
        self.open()
        errors = []
        with self._container as container:
            damage = Damage(self.source, container, float(1 / self._rate))
            try:
                yield from self._decode_packets(damage)
            except av.FFmpegError as error:
                errors.append(cause(error))
        faults = self._losses[:1] + errors + damage.describe()
        if faults or not damage.frames:
            causes = "; ".join(faults) or "it is empty or damaged"
            raise VideoError(f"{describe(self.source)} gave {damage.frames:,} frames: {causes}")

    def upright(self, decoded: av.VideoFrame) -> tuple[np.ndarray, Clip]:
        clip, turn = self._description(decoded)
        try:
            return self._converter.convert(decoded, turn), clip
        except av.FFmpegError:
            raise VideoError(f"{describe(self.source)} has colours that FFmpeg cannot turn into RGB") from None

    def pixel_aspects(self) -> dict[Size, Fraction]:
        """Read the whole video for the upright sizes that its frames have, and the shape of the pixels of each."""
        stored: dict[Size, Fraction] = {}
        with suppress(VideoError):  # reading the frames reports it
            for decoded in self.decode():
                clip, turn = self._description(decoded)
                decoder = self._stream.codec_context
                aspect = turn.pixel_aspect(fraction(decoder.sample_aspect_ratio))
                # Only the decoder knows the shape, and it is some frames ahead of this one.
                stored.setdefault(turn.size(decoder.width, decoder.height), aspect)
                stored.setdefault(turn.size(decoded.width, decoded.height), aspect)
        # The container may overrule the codec.
        return {size: aspect * clip.pixel_aspect / stored[clip.size] for size, aspect in stored.items()}

    def _decode_packets(self, damage: Damage) -> Iterator[av.VideoFrame]:
        # AVI has times only in the order of decoding, which is not that of showing.
        is_avi = self._container.format.name == "avi"
        stamps = deque[int | None]()
        for packet in packets(self._container):
            damage.add_packet(packet)
            if packet.stream is not self._stream:
                continue
            if is_avi:
                stamps.append(packet.dts)
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                damage.add_damaged_frame()
                if is_avi:
                    stamps.pop()
                continue
            for frame in frames:
                if is_avi:
                    frame.pts = stamps.popleft() if stamps else None
                damage.add_frame(frame)
                yield frame

    def _description(self, decoded: av.VideoFrame) -> tuple[Clip, Turn]:
        self._described = self._described or self._describe(decoded)
        return self._described

    def _describe(self, first: av.VideoFrame) -> tuple[Clip, Turn]:
        stream = self._stream
        turn = Turn.of(first)
        start = (self._container.start_time or 0) / av.time_base
        time_base = fraction(stream.time_base)
        has_own_times = time_base and first.pts is not None and not self.is_live
        end = float(((stream.start_time or 0) + stream.duration) * time_base) - start if stream.duration else 0
        clip = Clip(
            self.source,
            size=turn.size(first.width, first.height),
            rate=self._rate,
            time_base=time_base if has_own_times else FINE_TIME_BASE,
            start=start,
            end=end,
            frames=stream.frames,
            is_live=self.is_live,
            pixel_aspect=turn.pixel_aspect(fraction(stream.sample_aspect_ratio)),
            colours=(first.colorspace, first.color_primaries, first.color_trc),
        )
        return clip, turn

"""One output file, which is playable at every moment of its writing."""

import math
import struct
from contextlib import closing
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from yolov3.media.video import Clip
from yolov3.media.video.canvas import Canvas
from yolov3.media.video.codecs import choose_codec
from yolov3.media.video.sound import Sound
from yolov3.utils.signals import uninterrupted

BT709 = 1
BT601 = 6  # as a stream's tag
HIGH_DEFINITION_MATRICES = {BT709, 9, 10}
FLUSH_MILLISECONDS = 500  # of video: about what a crash can lose
FLUSHING = {"flush_packets": "1", "max_interleave_delta": f"{FLUSH_MILLISECONDS}000"}
MATROSKA_OPTIONS = {"cluster_time_limit": f"{FLUSH_MILLISECONDS}"}
# Each fragment plays without an index at the end. Closing the file makes an ordinary MP4 or MOV of them, in place.
MP4_OPTIONS = {"movflags": "hybrid_fragmented+delay_moov", "frag_duration": f"{FLUSH_MILLISECONDS}000"}
BOX_HEADER = struct.Struct(">I4s")


class Encoder:
    """Frames of one size, with the sound of their clip."""

    def __init__(self, path: Path, clip: Clip, canvas: Canvas, sound: Sound) -> None:
        self.path = path
        self.canvas = canvas
        self._clip = clip
        self._sound = sound
        self._codec = choose_codec(canvas.size, clip.rate)
        self._time_base = self._codec.time_base(clip.time_base)
        self._matrix = BT709 if clip.colours[0] in HIGH_DEFINITION_MATRICES else BT601
        self._converter = VideoReformatter()
        self._last_pts = -1
        self._frames = 0
        self._held: list[av.Packet] = []
        self._is_closed = False
        options = MATROSKA_OPTIONS if path.suffix == ".mkv" else MP4_OPTIONS
        self._output = av.open(f"file:{path}", "w", container_options=FLUSHING | options)
        self._stream = self._add_stream()
        sound.attach(self._output)

    def add(self, pixels: np.ndarray, seconds: float) -> None:
        time_base = self._time_base
        frame = self._converter.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, "rgb24"),
            format=self._stream.codec_context.pix_fmt,
            dst_colorspace=Colorspace.ITU709 if self._matrix == BT709 else Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        self._last_pts = max(round(seconds / time_base), self._last_pts + 1)
        frame.pts = self._last_pts
        frame.time_base = time_base
        with uninterrupted():
            self._held += self._stream.encode(frame)
            self._output.mux(self._held[:-1])  # the last waits, as the video's very last must be told its duration
            self._held = self._held[-1:]
            self._frames += 1
            if self._held:  # sound that ran ahead of the encoder would fill fragments that have no frames
                self._sound.copy(self._output, float((self._held[0].pts or 0) * time_base))

    def close(self, with_all_sound: bool = False) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        try:
            with uninterrupted(), self._output, closing(self._sound):
                self._flush_frames()
                last_frame_time = float(self._last_pts * self._time_base)
                self._sound.copy(self._output, math.inf if with_all_sound else last_frame_time)
        except av.FFmpegError:
            if self.path.suffix != ".mkv" and self.path.is_file():
                _drop_unfinished_fragment(self.path)
            raise

    def _flush_frames(self) -> None:
        clip = self._clip
        rest = self._held + self._stream.encode()
        last_duration = round(clip.end / self._time_base) - self._last_pts
        if rest and self._frames == clip.frames and last_duration > 0:
            rest[-1].duration = last_duration
        self._output.mux(rest)

    def _add_stream(self) -> av.VideoStream:
        clip = self._clip
        stream = cast(av.VideoStream, self._output.add_stream(self._codec.name, clip.rate))
        stream.time_base = self._time_base
        context = stream.codec_context
        self._codec.configure(context, self.canvas.size, clip.rate, self._time_base)
        context.sample_aspect_ratio = self.canvas.pixel_aspect
        context.thread_type = av.codec.context.ThreadType.FRAME
        context.colorspace = self._matrix
        context.color_range = ColorRange.MPEG
        context.color_primaries, context.color_trc = clip.colours[1:]
        return stream


def _drop_unfinished_fragment(path: Path) -> None:
    """A full disk leaves an MP4 that ends in part of a box, at which players would report an error."""
    size = path.stat().st_size
    position = 0
    whole = size
    with path.open("r+b") as file:
        while position + BOX_HEADER.size <= size:
            file.seek(position)
            length, kind = BOX_HEADER.unpack(file.read(BOX_HEADER.size))
            position += length
            if length < BOX_HEADER.size or position > size:
                break
            if kind == b"mdat":
                whole = position
        file.truncate(whole)

"""Choose the video encoder. PyAV's wheels bring x264, which is GPL; other builds of FFmpeg have others."""

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple, cast

import av

from yolov3.errors import Yolov3Error
from yolov3.ops.size import Size

BITS_PER_PIXEL = 0.2  # for encoders that cannot aim at a quality
BIT_RATES = (1_000_000, 200_000_000)  # the least and the most, whatever frame rate a file claims
MPEG4_TICKS = 60_000  # a second; that format counts at most 65,535


class Codec(NamedTuple):
    name: str
    options: Mapping[str, str] = {}

    def time_base(self, wanted: Fraction) -> Fraction:
        return Fraction(1, MPEG4_TICKS) if self.name == "mpeg4" and wanted.denominator > MPEG4_TICKS else wanted

    def configure(self, context: av.VideoCodecContext, size: Size, rate: Fraction, time_base: Fraction) -> None:
        context.options = dict(self.options)
        context.width, context.height = size
        context.framerate = rate
        context.time_base = time_base
        context.max_b_frames = 0  # reordered frames confuse players about a variable rate
        is_odd = any(side % 2 for side in size)
        context.pix_fmt = "yuv444p" if is_odd and self.name != "mpeg4" else "yuv420p"  # H.264's needs even sides
        if "crf" not in self.options:
            least, most = BIT_RATES
            context.bit_rate = min(max(round(BITS_PER_PIXEL * size.width * size.height * rate), least), most)

    def can_encode(self, size: Size, rate: Fraction) -> bool:
        """FFmpeg also lists encoders whose hardware or library is missing, so this encodes a frame."""
        if self.name not in av.codecs_available:
            return False
        try:
            context = cast(av.VideoCodecContext, av.CodecContext.create(self.name, "w"))
            self.configure(context, size, rate, Fraction(1, 1000))
            return bool(context.encode(av.VideoFrame(*size, context.pix_fmt or "")) + context.encode(None))
        except (av.FFmpegError, ValueError):
            return False


X264 = Codec("libx264", {"preset": "superfast", "crf": "21"})
# Cisco's, Apple's and Microsoft's H.264, which browsers play. Then MPEG-4 Part 2, which is FFmpeg's own.
OTHERS = (Codec("libopenh264"), Codec("h264_videotoolbox"), Codec("h264_mf"), Codec("mpeg4"))


def choose_codec(size: Size, rate: Fraction) -> Codec:
    if X264.name in av.codecs_available:
        return X264
    for codec in OTHERS:
        if codec.can_encode(size, rate):
            return codec
    names = ", ".join(codec.name for codec in (X264, *OTHERS))
    raise Yolov3Error(f"this build of FFmpeg has no encoder for video of {size}; it needs one of {names}")

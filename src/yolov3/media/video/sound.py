"""A video's sound, copied without decoding where that is possible. It is read apart from the frames."""

import io
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import av
from av.bitstream import BitStreamFilterContext
from av.container import OutputContainer

from yolov3.media.video import Clip
from yolov3.media.video.opening import open_container, packets
from yolov3.media.video.timeline import Timeline

# The first that holds the sound is used. MP4 plays everywhere, and Matroska holds nearly anything.
CONTAINERS = {
    ".mp4": ("mp4", ("aac", "mp3", "ac3", "eac3", "alac")),
    ".mov": ("mov", ("aac", "pcm_", "adpcm_", "amr_")),
    ".mkv": ("matroska", ("",)),
}


@dataclass
class _Track:
    copy: av.AudioStream
    timeline: Timeline
    repacker: BitStreamFilterContext


class Sound:
    def __init__(self, clip: Clip) -> None:
        self._start = clip.start
        self._reached = -math.inf
        self._tracks: dict[int, _Track] = {}
        self._packets: Iterator[av.Packet] = iter(())
        self._source = None if clip.is_live else open_container(clip.source)
        streams = list(self._source.streams.audio) if self._source else []

        held = {suffix: _held_by(format, codecs, streams) for suffix, (format, codecs) in CONTAINERS.items()}
        self.suffix = max(held, key=lambda suffix: len(held[suffix]))
        holdable = held[self.suffix] + held[".mkv"]
        self._converted = [stream for stream in streams if _is_described(stream) and stream not in holdable]
        if self._converted:
            self.suffix = ".mkv"
        self._streams = held[self.suffix]
        self.is_partial = len(self._streams) + len(self._converted) < len(streams)

    def close(self) -> None:
        if self._source:
            self._source.close()

    def attach(self, output: OutputContainer) -> None:
        for stream in self._streams + self._converted:
            if stream in self._converted:
                layout = "mono" if stream.codec_context.channels == 1 else "stereo"
                copy = output.add_stream("pcm_s16le", stream.codec_context.rate, layout=layout)
            else:
                copy = output.add_stream_from_template(stream, opaque=True)
            copy.metadata.update(stream.metadata)
            # AAC from a broadcast has a header on each packet, which a fragmented MP4 does not take off by itself.
            is_aac = stream.codec_context.name == "aac"
            repacker = BitStreamFilterContext("aac_adtstoasc" if is_aac else "null", stream)
            self._tracks[stream.index] = _Track(copy, Timeline(float(stream.time_base or 0)), repacker)
        if self._source and self._tracks:
            self._packets = packets(self._source, self._streams + self._converted)

    def copy(self, output: OutputContainer, until: float) -> None:
        while self._reached < until and (packet := self._next()) is not None:
            if packet.dts is None or packet.stream is None or not packet.time_base:
                continue
            track = self._tracks[packet.stream.index]
            unit = packet.time_base
            stamp = packet.dts * unit - self._start
            self._reached = track.timeline.place(stamp, step=float((packet.duration or 1) * unit))
            packet.pts = packet.dts = round(self._reached / unit)
            with suppress(ValueError):  # FFmpeg's error for a damaged packet, which is no reason to lose the video
                output.mux(self._for_output(packet, track))

    def _for_output(self, packet: av.Packet, track: _Track) -> list[av.Packet]:
        try:
            if packet.stream in self._converted:
                return [part for samples in packet.decode() for part in track.copy.encode(samples)]
            unit = packet.time_base
            parts = track.repacker.filter(packet)
        except av.FFmpegError:  # it is damaged
            return []
        for part in parts:
            part.stream = track.copy
            part.time_base = unit
        return parts

    def _next(self) -> av.Packet | None:
        with suppress(av.FFmpegError):  # reading the frames reports the damage
            return next(self._packets, None)
        return None


def _is_described(stream: av.AudioStream) -> bool:
    return stream.codec_context is not None and stream.codec_context.rate > 0 and stream.codec_context.channels > 0


def _held_by(format: str, usual_codecs: tuple[str, ...], streams: list[av.AudioStream]) -> list[av.AudioStream]:
    return [stream for stream in streams if _holds(format, usual_codecs, stream)]


def _holds(format: str, usual_codecs: tuple[str, ...], stream: av.AudioStream) -> bool:
    """Only writing a header shows whether a container takes a track's rate and layout."""
    if not _is_described(stream) or not stream.codec_context.codec.canonical_name.startswith(usual_codecs):
        return False
    with suppress(av.FFmpegError, ValueError), av.open(io.BytesIO(), "w", format=format) as trial:
        trial.add_stream_from_template(stream, opaque=True)
        trial.start_encoding()
        return True
    return False

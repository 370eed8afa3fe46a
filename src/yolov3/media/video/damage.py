"""Notice what a damaged video has lost. FFmpeg mostly skips to the next intact part, and raises no error."""

import math
from bisect import bisect_left
from collections import deque
from pathlib import Path

import av
from av.container import InputContainer

from yolov3.media.video import Address
from yolov3.media.video.opening import fraction

MISSING_SECONDS = 1  # a file that ends so much sooner than it says was cut short
NEAR_SECONDS = 1  # the frames of one moment are stored about so far apart, at most
LATE_START_SECONDS = 0.25  # reordered frames delay the start of a Matroska file by less
GAP_STEPS = 1.5  # frames that are further apart than so many usual steps may have lost one between them
MATROSKA_OVERHEAD = 128  # the most bytes of headers between two packets
# A run of so many zeros is no padding. Every TS packet, of at most 204 bytes, begins with a mark.
BLANK_BYTES = {"mpegts": 408, "matroska": 408}
USUAL_BLANK_BYTES = 16 << 10
# These formats state no length to compare with, so a blank stretch is the only sign of a loss.
UNINDEXED_FORMATS = ("mpegts", "mpeg")
RAW_FORMATS = ("h264", "hevc")
CHUNK_BYTES = 1 << 20
MAX_LISTED = 3
MAX_REMEMBERED = 100_000  # a stream may run for months


class Damage:
    """Follows the packets and frames of a video.

    A gap between frames proves nothing, as the rate may vary. Nor do bytes that belong to no packet, which may be
    padding. Frames have been lost where the two meet.
    """

    def __init__(self, source: Path | Address, container: InputContainer, step: float) -> None:
        self._path = source if isinstance(source, Path) else None
        self._format = container.format.name.partition(",")[0]
        self._step = step
        self._start = (container.start_time or 0) / av.time_base
        self._declared_end = _declared_end(container)
        self._last_position = -1
        self._bytes_reached = 0
        self._time_reached = 0.0
        self._next_frame_time = math.inf
        self._gaps = deque[tuple[float, float]](maxlen=MAX_REMEMBERED)
        self._suspect_times = deque[float](maxlen=MAX_REMEMBERED)
        self._has_blank = False
        self._damaged_frames = 0
        self.frames = 0

    def add_packet(self, packet: av.Packet) -> None:
        stamp = packet.dts if packet.pts is None else packet.pts
        seconds = self._time_reached
        if stamp is not None and packet.time_base:
            seconds = stamp * float(packet.time_base)
            self._time_reached = max(self._time_reached, seconds + (packet.duration or 0) * float(packet.time_base))
        if packet.is_corrupt or self._follows_hole(packet, seconds):
            self._suspect_times.append(seconds)
        if self._format in RAW_FORMATS and bytes(USUAL_BLANK_BYTES) in bytes(packet):
            self._has_blank = True

    def add_frame(self, frame: av.VideoFrame) -> None:
        self.frames += 1
        if frame.is_corrupt:
            self.add_damaged_frame()
        if frame.time is not None:
            self._note_gap(until=frame.time)
            duration = frame.duration * float(frame.time_base or 0)
            self._next_frame_time = frame.time + max(duration, self._step)

    def add_damaged_frame(self) -> None:
        if self.frames > 1:  # a recording may begin between key frames
            self._damaged_frames += 1
            self._suspect_times.append(self._time_reached)

    def describe(self) -> list[str]:
        """What was lost, once the whole video has been read."""
        if self._path and self._is_blank(self._bytes_reached, self._path.stat().st_size):
            self._suspect_times.append(self._time_reached)
            self._note_gap(until=self._declared_end)
        faults = []
        if spans := self._lost_spans():
            frames = sum(round((end - start) / self._step) for start, end in spans)
            places = [f"from {self._shown(start)} to {self._shown(end)}" for start, end in spans[:MAX_LISTED]]
            more = " and elsewhere" if len(spans) > MAX_LISTED else ""
            faults.append(f"about {frames:,} were lost to damage, {', '.join(places)}{more}")
        elif self._has_blank:
            faults.append("a stretch of the file is blank, and what it held is lost")
        elif self._damaged_frames:
            faults.append(f"{self._damaged_frames:,} were damaged")
        if self._time_reached and self._time_reached + MISSING_SECONDS < self._declared_end:
            faults.append("it is cut short")
        return faults

    def _follows_hole(self, packet: av.Packet, seconds: float) -> bool:
        """Whether the demuxer has skipped something to get to `packet`."""
        if self._format == "mov":  # its packets are found by an index, and never skipped
            return False
        if packet.pos is None or packet.pos == self._last_position:  # it shares a block with the one before
            self._bytes_reached += packet.size if self._format == "matroska" else 0
            return False
        self._last_position = packet.pos
        start = self._bytes_reached
        self._bytes_reached = max(start, packet.pos + packet.size)
        if self._format != "matroska":
            return self._is_blank(start, packet.pos)
        self._bytes_reached += sum(item.data_size for item in packet.iter_sidedata())  # such as alpha
        if start:
            return packet.pos - start > MATROSKA_OVERHEAD
        if seconds > LATE_START_SECONDS and self._is_blank(0, packet.pos):  # zeros alone may be a header's padding
            self._gaps.append((0, seconds))
            return True
        return False

    def _is_blank(self, start: int, end: int) -> bool:
        """Whether these bytes of the file hold a long run of zeros."""
        run = BLANK_BYTES.get(self._format, USUAL_BLANK_BYTES)
        if not self._path or end - start < run or self._format == "mov":
            return False
        with self._path.open("rb") as file:
            for offset in range(start, end, CHUNK_BYTES):
                file.seek(offset)
                if bytes(run) in file.read(min(CHUNK_BYTES + run, end - offset)):
                    self._has_blank |= self._format in UNINDEXED_FORMATS
                    return True
        return False

    def _note_gap(self, until: float) -> None:
        if until - self._next_frame_time > (GAP_STEPS - 1) * self._step:
            self._gaps.append((self._next_frame_time, until))

    def _lost_spans(self) -> list[tuple[float, float]]:
        times = sorted(self._suspect_times)
        return [
            (start, end)
            for start, end in self._gaps
            if bisect_left(times, start - NEAR_SECONDS) < bisect_left(times, end + NEAR_SECONDS)
        ]

    def _shown(self, seconds: float) -> str:
        return f"{seconds - self._start:.2f} s" if seconds >= self._start else "the start"


def _declared_end(container: InputContainer) -> float:
    if container.format.name == "avi":  # FFmpeg shortens the duration of one that is cut short
        stream = container.streams.video[0]
        return float(stream.frames * fraction(stream.time_base))
    return (container.duration or 0) / av.time_base

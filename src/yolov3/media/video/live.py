"""The newest frames of a camera or a stream, across broken connections."""

import logging
import math
import threading
import time
from collections.abc import Generator
from contextlib import closing, suppress
from typing import NamedTuple

import av

from yolov3.errors import VideoError
from yolov3.media.video import Clip, Frame
from yolov3.media.video.opening import describe
from yolov3.media.video.reading import Video

log = logging.getLogger(__name__)
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 4  # seconds between tries to connect again
MAX_DRIFT = 2  # seconds


class Received(NamedTuple):
    video: Video
    decoded: av.VideoFrame
    number: int
    arrival: float


class Pace:
    """How long each frame has to wait, for a stream to play at its own speed."""

    def __init__(self) -> None:
        self._offset = -math.inf  # from the stream's clock to ours

    def delay(self, stamp: float | None, now: float) -> float:
        if stamp is None:
            return 0
        delay = stamp + self._offset - now
        if abs(delay) > MAX_DRIFT:  # its clock has jumped, or it has stalled
            self._offset = now - stamp
            return 0
        return max(delay, 0)


class Feed:
    """A thread decodes every frame, as each depends on those before it, and keeps only the last."""

    def __init__(self, video: Video, patience: float, stop: threading.Event | None = None) -> None:
        """Another thread may end the frames with `stop`."""
        self._video = video
        self._patience = patience
        self._changed = threading.Condition()
        self._stop = stop or threading.Event()
        self._is_stopped = threading.Event()
        self._newest: Received | None = None
        self._received = 0
        self._last_arrival = time.monotonic()
        self._ending: Exception | None = None

    def __iter__(self) -> Generator[Frame, None, None]:
        return self.frames()

    def frames(self, every: int = 1) -> Generator[Frame, None, None]:
        """Frames keep their numbers, so those that were passed over leave gaps. Times are those of arrival."""
        reader = threading.Thread(target=self._read, name="yolov3-feed", daemon=True)
        reader.start()
        first: tuple[Clip, float] | None = None
        next_number = 0
        try:
            while True:
                with self._changed:
                    while not (self._newest or self._ending or self._stop.is_set()):
                        self._changed.wait(0.2)  # on Windows, an endless wait would not hear Ctrl-C
                    newest = self._newest
                    self._newest = None
                if self._stop.is_set():
                    return
                if newest is None:
                    assert self._ending
                    raise self._ending
                video, decoded, number, arrival = newest
                if number < next_number:
                    continue
                next_number = number + every
                pixels, clip = video.upright(decoded)
                first = first or (clip.thinned(every), arrival)
                first_clip, first_arrival = first
                yield Frame(pixels, first_clip, number, arrival - first_arrival)
        finally:
            self._is_stopped.set()
            reader.join(1)  # a camera is free again only when it has been closed

    def _read(self) -> None:
        try:
            video: Video | None = self._video.open()
            while video:
                with suppress(VideoError):
                    self._take_frames(video)
                video = self._reconnect()
            ending: Exception = VideoError(f"{describe(self._video.source)} has ended, and did not come back")
        except Exception as error:  # or the other thread would wait for ever
            ending = error
        with self._changed:
            self._ending = ending
            self._changed.notify()

    def _take_frames(self, video: Video) -> None:
        pace = Pace()
        with closing(video.decode()) as frames:
            for count, decoded in enumerate(frames):
                # The frames of a segment arrive all at once, and all but the last would be passed over.
                delay = pace.delay(decoded.time, time.monotonic()) if video.comes_in_segments else 0
                if self._is_stopped.wait(delay):
                    return
                if not count:
                    video.upright(decoded)  # only an open video can describe itself
                with self._changed:
                    self._last_arrival = time.monotonic()
                    self._newest = Received(video, decoded, self._received, self._last_arrival)
                    self._received += 1
                    self._changed.notify()

    def _reconnect(self) -> Video | None:
        source = self._video.source
        pause = FIRST_PAUSE
        if self._patience and not self._is_stopped.is_set():
            log.warning("Lost %s; connecting again.", describe(source))
        while time.monotonic() - self._last_arrival < self._patience and not self._is_stopped.wait(pause):
            with suppress(VideoError):
                return Video(source).open()
            pause = min(2 * pause, LONGEST_PAUSE)
        return None

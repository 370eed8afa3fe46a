"""From sources to results. Each video goes through the stages that were asked for:

frames ─► pipeline ─► blur ─► track and count ─► Detections

Cameras and streams run side by side, each on its own thread, and their frames meet in the pipeline's batches.
"""

import itertools
import logging
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolov3.detection.blurring import blur_image, blur_tracked, blur_video
from yolov3.detection.detections import Detections
from yolov3.detection.narrowing import narrowed, uncapped, weakened
from yolov3.detection.pipeline import OnError, Pipeline
from yolov3.detection.request import Request
from yolov3.detection.sources import told_apart
from yolov3.detection.tracking.following import IMAGE_SECONDS, follow
from yolov3.errors import VideoError, Yolov3Error
from yolov3.media.video import Address
from yolov3.options.declaration import select
from yolov3.options.video import StreamOptions, is_tracked, parse_lines, parse_zones
from yolov3.utils.interleaving import interleave
from yolov3.utils.parallel import Shielded

if TYPE_CHECKING:
    from yolov3.media.video.reading import Video

log = logging.getLogger(__name__)
MAX_STREAMS = 256
Results = Generator[Detections, None, None]


class Streams:
    """One call's options, applied to its images and videos."""

    def __init__(
        self, pipeline: Pipeline, request: Request, classes: int, given: StreamOptions, reconnect: float
    ) -> None:
        options = select(StreamOptions, given)
        self._pipeline = pipeline
        self._reconnect = reconnect
        self._every = options["every"]
        self._blurs = options["blur"]
        self._lines = parse_lines(options["line"] or ())
        self._zones = parse_zones(options["zone"] or ())
        self.tracks = is_tracked(given)
        self._confs = request.thresholds.confs(classes)
        if self.tracks:
            request = request._replace(thresholds=request.thresholds._replace(agnostic=True))
        self._request = weakened(request) if self.tracks else request  # what the tracker, or else the caller, gets
        # The network's own NMS goes by score alone, and so would let a weak box of one class suppress a strong one.
        self._narrows = self._blurs or (self.tracks and request.thresholds.class_conf is not None)
        wide = uncapped(request)._replace(keep_pixels=request.keep_pixels or self._blurs)
        self._image_request = wide if self._narrows else self._request
        self._frame_request = weakened(wide) if self._narrows else self._request

    def image(self, image: Any) -> Detections:
        return self._finish_image(self._pipeline.detect(image, self._image_request))

    def images(self, images: Iterable[Any], on_error: OnError) -> Results:
        if self.tracks:
            yield from self._as_frames(images, on_error)
            return
        with closing(self._pipeline.map(images, self._image_request, on_error)) as detected:
            yield from map(self._finish_image, detected)

    def videos(self, sources: Iterable[Path | Address], on_error: OnError) -> Results:
        """Files come one after another. Live sources may never end, so they come last, and all together."""
        from yolov3.media.video.reading import Video  # FFmpeg takes a tenth of a second to load

        live: list[Video | Address] = []
        for source in told_apart(sources):
            if len(live) == MAX_STREAMS:
                raise Yolov3Error(f"up to {MAX_STREAMS} cameras and streams can run together")
            if isinstance(source, Address) and not source.names_a_file:
                live.append(source)  # its own thread opens it, so that a silent one holds up no other
                continue
            try:
                if (video := Video(source)).is_live:
                    live.append(video)
                else:
                    yield from self._video(video, threading.Event())
            except VideoError as error:
                on_error(error)
        yield from self._together(live, on_error)

    def _finish_image(self, found: Detections) -> Detections:
        return narrowed(blur_image(found), self._request, self._confs) if self._blurs else found

    def _as_frames(self, images: Iterable[Any], on_error: OnError) -> Results:
        log.warning("The images are tracked as the frames of one video, at %g a second.", 1 / IMAGE_SECONDS)
        chosen = (image for number, image in enumerate(images) if number % self._every == 0)
        with closing(self._pipeline.map(chosen, self._frame_request, on_error)) as detected:
            numbered = zip(itertools.count(step=self._every), detected)
            frames = (replace(found, frame=number, seconds=number * IMAGE_SECONDS) for number, found in numbered)
            yield from self._through_stages(frames)

    def _together(self, sources: list["Video | Address"], on_error: OnError) -> Results:
        stop = threading.Event()
        streams = [self._video(source, stop) for source in sources]
        if len(streams) == 1:
            try:
                yield from streams[0]
            except VideoError as error:
                on_error(error)
            return
        with closing(interleave(streams, stop)) as arrivals:
            for arrival in arrivals:
                if isinstance(arrival, VideoError):
                    on_error(arrival)
                elif isinstance(arrival, Exception):
                    raise arrival
                else:
                    yield arrival

    def _video(self, source: "Video | Address", stop: threading.Event) -> Results:
        clip = None
        with closing(self._detect_in(source, stop)) as detected:
            shielded = Shielded(detected)  # the frames that a stage holds back come before the source's error
            for found in self._through_stages(iter(shielded)):
                clip = found.clip
                yield found
        if clip:
            clip.has_ended = True
        shielded.raise_failure()

    def _detect_in(self, source: "Video | Address", stop: threading.Event) -> Results:
        from yolov3.media.video.live import Feed
        from yolov3.media.video.reading import Video

        video = Video(source) if isinstance(source, Address) else source
        if not video.is_live:
            yield from self._pipeline.map(video.frames(self._every), self._frame_request)
            return
        with closing(Feed(video, self._reconnect, stop).frames(self._every)) as frames:
            for frame in frames:  # working ahead would only make each frame older
                yield self._pipeline.detect(frame, self._frame_request)

    def _through_stages(self, results: Iterator[Detections]) -> Iterator[Detections]:
        if self._blurs:
            results = blur_video(results, self._confs)
        if self._narrows:
            results = (narrowed(found, self._request, self._confs) for found in results)
        if self.tracks:
            results = follow(results, self._confs, self._lines, self._zones)
        return map(blur_tracked, results) if self._blurs and self.tracks else results

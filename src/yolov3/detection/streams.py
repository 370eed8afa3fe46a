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

from yolov3.detection.blurring import blur_image, blur_video, capped, uncapped
from yolov3.detection.detections import Detections
from yolov3.detection.pipeline import OnError, Pipeline
from yolov3.detection.request import Request
from yolov3.detection.sources import told_apart
from yolov3.detection.tracking.following import IMAGE_SECONDS, follow, weakened
from yolov3.errors import VideoError, Yolov3Error
from yolov3.media.video import Address
from yolov3.options.declaration import select
from yolov3.options.video import StreamOptions, parse_lines, parse_zones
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
        self._tracks = options["track"] or bool(self._lines or self._zones)
        self._confs = request.thresholds.confs(classes)
        if self._tracks:
            request = weakened(request._replace(thresholds=request.thresholds._replace(agnostic=True)))
        self._request = request  # what the tracker, or else the caller, gets
        self._image_request = uncapped(request) if self._blurs else request

    def image(self, image: Any) -> Detections:
        return self._finish_image(self._pipeline.detect(image, self._image_request))

    def images(self, images: Iterable[Any], on_error: OnError) -> Results:
        with closing(self._pipeline.map(images, self._image_request, on_error)) as detected:
            results = map(self._finish_image, detected)
            if not self._tracks:
                yield from results
                return
            log.warning("The images are tracked as the frames of one video, at %g a second.", 1 / IMAGE_SECONDS)
            frames = (replace(found, frame=n, seconds=n * IMAGE_SECONDS) for n, found in enumerate(results))
            yield from follow(frames, self._confs, self._lines, self._zones)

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
        return capped(blur_image(found, self._confs), self._request) if self._blurs else found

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
        request = self._request
        if self._blurs:
            request = uncapped(request if self._tracks else weakened(request))
        if not video.is_live:
            yield from self._pipeline.map(video.frames(self._every), request)
            return
        with closing(Feed(video, self._reconnect, stop).frames(self._every)) as frames:
            for frame in frames:  # working ahead would only make each frame older
                yield self._pipeline.detect(frame, request)

    def _through_stages(self, results: Iterator[Detections]) -> Iterator[Detections]:
        if self._blurs:
            results = map(capped, blur_video(results, self._confs), itertools.repeat(self._request))
        return follow(results, self._confs, self._lines, self._zones) if self._tracks else results

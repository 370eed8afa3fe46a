"""The one way from images to detections. Folders, videos, tiles, evaluation and the server all feed it.

producers ─► queue ─► workers: decode and resize ─► batches of one shape ─► backend.detect ─► Detections
"""

import itertools
import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import closing, suppress

import numpy as np

from yolov3.backends import Backend
from yolov3.detection.batches import BatchDetector, Job
from yolov3.detection.detections import Detections
from yolov3.detection.request import Request
from yolov3.detection.tiles import detect_tiles
from yolov3.errors import ImageError
from yolov3.media.arrays import in_rgb_layout
from yolov3.media.images import ImageLike
from yolov3.media.jpeg import plain_jpeg_size
from yolov3.media.video import Frame
from yolov3.utils.batching import BatchQueue
from yolov3.utils.parallel import Shielded

PIXELS_PER_WORKER = 3_000_000  # in the window of images that are under way

Input = ImageLike | Frame
OnError = Callable[[ImageError], object]


def raise_error(error: ImageError) -> None:
    raise error


class Pipeline:
    def __init__(self, backend: Backend, names: tuple[str, ...]) -> None:
        self._backend = backend
        self._names = names
        self._queue = BatchQueue(BatchDetector(backend, names), backend.workers, lambda: backend.batch_size)

    def detect(self, image: Input, request: Request) -> Detections:
        """One image, as soon as possible: it gets every core that other work leaves free."""
        image = in_rgb_layout(image, request.bgr)
        if request.tile:
            return self._detect_tiled(image, request)
        return self._queue.run(Job(image, request))

    def submit(self, image: Input, request: Request) -> Future[Detections]:
        """Like `detect`, without waiting. Cancelling the future drops the image, or the tiles that are left."""
        image = in_rgb_layout(image, request.bgr)
        if not request.tile:
            return self._queue.submit(Job(image, request))
        future: Future[Detections] = Future()
        threading.Thread(target=self._fulfil_tiled, args=(future, image, request), name="yolov3-tiles").start()
        return future

    def map(
        self, images: Iterable[Input], request: Request, on_error: OnError = raise_error
    ) -> Generator[Detections, None, None]:
        """Many images, as many a second as possible, in order and in flat memory."""
        self._backend.expect(operator.length_hint(images))
        source = Shielded(in_rgb_layout(image, request.bgr) for image in images)
        if request.tile:  # the tiles of one image keep every core busy
            for image in source:
                try:
                    yield self._detect_tiled(image, request)
                except ImageError as error:
                    on_error(error)
        else:
            with closing(self._futures_in_turn(iter(source), request)) as futures:
                for future in futures:
                    if isinstance(failure := future.exception(), ImageError):
                        on_error(failure)
                    else:
                        yield future.result()
        source.raise_failure()

    def _futures_in_turn(self, images: Iterator[Input], request: Request) -> Generator[Future[Detections], None, None]:
        """Each comes when it is done, or when the window of images under way is full."""
        first = list(itertools.islice(images, self._backend.workers))
        if first and isinstance(first[0], Frame):
            self._backend.expect(first[0].clip.frames)
        threads = max(self._backend.threads // max(len(first), 1), 1)  # a few images share the cores between them
        window = PIXELS_PER_WORKER * self._backend.workers
        free = window
        pending: deque[tuple[Future[Detections], int]] = deque()
        try:
            for image in itertools.chain(first, images):
                room = self._room_for(image, request, window)
                free -= room
                pending.append((self._queue.submit(Job(image, request, threads)), room))
                while pending and (free < 0 or pending[0][0].done()):
                    future, room = pending.popleft()
                    free += room
                    yield future
            while pending:
                yield pending.popleft()[0]
        finally:
            for future, _ in pending:
                future.cancel()

    def _room_for(self, image: Input, request: Request, window: int) -> int:
        """The pixels that it keeps, bounded so that each worker has from two images to two batches under way."""
        backend = self._backend
        least = window // (2 * backend.workers * backend.batch_size)
        most = window // max(2 * backend.workers, backend.batch_size if backend.needs_batches else 1)
        if isinstance(image, Frame):
            pixels = image.pixels.size // 3
        elif not isinstance(image, str | os.PathLike):
            pixels = most  # it may come from the caller's camera, whose frames go stale
        elif request.keep_pixels:
            size = plain_jpeg_size(image)
            pixels = size.width * size.height if size else most
        else:
            pixels = 0
        return min(max(pixels, least), most)

    def _detect_tiled(self, image: Input, request: Request, future: Future | None = None) -> Detections:
        def detect_each(tiles: Iterable[np.ndarray]) -> Iterator[Detections]:
            for_one_tile = Request(request.thresholds, heatmap=request.heatmap, size=request.size)
            with closing(self.map(tiles, for_one_tile)) as results:
                for found in results:
                    if future and future.cancelled():
                        raise CancelledError
                    yield found

        return detect_tiles(image, request, self._names, detect_each)

    def _fulfil_tiled(self, future: Future[Detections], image: Input, request: Request) -> None:
        with suppress(InvalidStateError):  # it was cancelled
            try:
                future.set_result(self._detect_tiled(image, request, future))
            except Exception as error:
                future.set_exception(error)

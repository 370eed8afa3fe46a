"""The detector: a model on a back end, behind one pipeline."""

import itertools
import logging
import operator
import os
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from typing import Any, Unpack, cast, overload

import numpy as np

from yolov3.backends import make_backend
from yolov3.detection.detections import Detections
from yolov3.detection.pipeline import OnError, Pipeline, raise_error
from yolov3.detection.request import make_request
from yolov3.detection.sources import Source, each_input, expand, in_frame_order, is_single, is_video
from yolov3.detection.streams import Streams
from yolov3.errors import ImageError, Yolov3Error
from yolov3.formats import ModelLike, load_model
from yolov3.media.arrays import Tensor
from yolov3.media.images import ImageLike
from yolov3.model.limits import check_size
from yolov3.ops.size import Size
from yolov3.options.declaration import checked, only, select
from yolov3.options.detection import BackendOptions, Cfg, DetectOptions, DetectorOptions, LoadOptions, Names, Reconnect
from yolov3.options.video import ImageOptions, StreamOptions
from yolov3.utils.notebook import in_notebook
from yolov3.utils.terminal import progress_bar

log = logging.getLogger(__name__)


class Detector:
    """Finds objects in images. One detector may be called from any number of threads.

    `model` is a model file or a known name, by default yolov3-mobile.
    `cfg`, `names` and `anchors` add what a file does not say.
    """

    @checked
    def __init__(
        self, model: ModelLike | None = None, cfg: Cfg = None, names: Names = None, **options: Unpack[DetectorOptions]
    ) -> None:
        options = select(DetectorOptions, options)
        loaded = load_model(model, cfg, names, options["anchors"], imgsz=options["imgsz"])
        self.model = replace(loaded, resize=options["resize"] or loaded.resize)
        self.names = loaded.names
        self.backend = make_backend(self.model, **only(BackendOptions, options))
        self.pipeline = Pipeline(self.backend, self.names)
        self._checked_sizes = {loaded.size}
        self._has_warned_of_cap = False

    @overload
    def __call__(self, source: ImageLike | Tensor, **options: Unpack[ImageOptions]) -> Detections: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, source: Iterable[ImageLike | Tensor], **options: Unpack[ImageOptions]) -> list[Detections]: ...

    @checked
    def __call__(self, source: Any, **options: Unpack[ImageOptions]) -> Detections | list[Detections]:
        """`Detections` for a path, bytes, a PIL image, an RGB array or a tensor, and a list of them for a list.

        A folder, a pattern or a 4-D array also gives a list. Type checkers cannot tell those from one image, so typed
        code should use `stream` for them.
        """
        streams = self._streams(options)
        # A list's results must line up with it, so there a bad image is an error. In a folder it is skipped.
        on_error = log.warning if isinstance(source, str | os.PathLike) else raise_error
        inputs = self._inputs(source, on_error, with_videos=False)
        images = map(_refuse_video, inputs)
        if is_single(source):
            return self._noting_cap(streams.image(next(images)))
        total = operator.length_hint(inputs) or operator.length_hint(source)
        results = []
        with progress_bar("Detecting", total, in_notebook()) as update:
            for found in streams.images(images, on_error):
                results.append(self._noting_cap(found))
                update(advance=1)
        return results

    @checked
    def submit(self, image: ImageLike | Tensor, **options: Unpack[DetectOptions]) -> Future[Detections]:
        """Start on one image, and return at once. Cancelling the future drops the work that has not begun."""
        return self.pipeline.submit(cast(ImageLike, image), make_request(self.model, options))

    @checked
    def stream(
        self,
        source: Source | Iterable[Source],
        on_error: OnError | None = None,
        reconnect: Reconnect = 60,
        **options: Unpack[StreamOptions],
    ) -> Generator[Detections, None, None]:
        """Detections for each image or frame in turn, in flat memory. `source` may be a video, a URL or a camera.

        What cannot be read goes to `on_error`, which by default logs it, or raises it for a lone video. A live source
        gives its newest frame each time, and is given up when it has been lost for `reconnect` seconds. Several
        live sources run side by side, and their results come mixed.
        """
        return self._stream(source, self._streams(options, reconnect), on_error)

    def forward(self, batch: np.ndarray) -> list[np.ndarray]:
        """The network alone: uint8 RGB [N, H, W, 3] to float32 [N, H / stride, W / stride, channels] for each head."""
        batch = np.asarray(batch)
        if batch.dtype != np.uint8 or batch.ndim != 4 or batch.shape[3] != 3:
            raise ImageError(f"a batch is uint8 RGB of shape [N, H, W, 3], not {batch.dtype} {list(batch.shape)}")
        size = Size(batch.shape[2], batch.shape[1])
        if size not in self._checked_sizes:
            check_size(self.model.graph, size)
            self._checked_sizes.add(size)
        return self.backend.forward(np.ascontiguousarray(batch))

    def _streams(self, options: Any, reconnect: float = 0) -> Streams:
        return Streams(self.pipeline, make_request(self.model, options), len(self.names), options, reconnect)

    def _stream(self, source: Any, streams: Streams, on_error: OnError | None) -> Generator[Detections, None, None]:
        skip = on_error or log.warning
        on_video_error = raise_error if on_error is None and is_single(source) else skip
        all_inputs: Iterable[Any] = self._inputs(source, skip)
        if streams.tracks and isinstance(source, str | os.PathLike):  # a list is in the order that its maker wants
            all_inputs = in_frame_order(all_inputs)
        for are_videos, inputs in itertools.groupby(all_inputs, is_video):
            if are_videos:
                yield from self._noting_caps(streams.videos(inputs, on_video_error))
            else:
                yield from self._noting_caps(streams.images(inputs, skip))

    def _inputs(self, source: Any, on_error: OnError, with_videos: bool = True) -> Iterator[Any]:
        """Tells the back end how many there are, where that can be known."""
        if isinstance(source, str | os.PathLike):
            found = expand(source, with_videos)
            self.backend.expect(len(found))
            return iter(found)
        if not is_single(source):
            self.backend.expect(operator.length_hint(source))
        return each_input(source, on_error, with_videos)

    def _noting_caps(self, results: Generator[Detections, None, None]) -> Iterator[Detections]:
        with closing(results):
            yield from map(self._noting_cap, results)

    def _noting_cap(self, found: Detections) -> Detections:
        if found.is_capped and not self._has_warned_of_cap:
            self._has_warned_of_cap = True
            log.warning(
                "%s has more boxes than max_det allows, so only the best %s are kept. Raise --max-det to get them all.",
                found.source or "An image",
                f"{len(found):,}",
            )
        return found


def as_detector(model: ModelLike | Detector | None, options: LoadOptions) -> Detector:
    """For functions that take either a model with the options to load it, or a detector that is ready."""
    refuse_options_if_loaded(model, options)
    return model if isinstance(model, Detector) else Detector(model, **options)


def refuse_options_if_loaded(model: object, options: LoadOptions) -> None:
    if isinstance(model, Detector) and options:
        raise Yolov3Error(f"a Detector has its settings already; give {', '.join(options)} when you make it")


def _refuse_video(item: Any) -> ImageLike:
    if is_video(item):
        raise Yolov3Error(f"{item} is a video; go through its frames with detector.stream(...)")
    return item

"""One worker's step of the pipeline: decode some images into batches of one shape, and detect in each batch.

Each stage goes through all the images before the next begins. Python's part of it then runs from a warm cache, and
holds the lock for less than half as long.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from yolov3.backends import Backend
from yolov3.backends.native.resampling import compiled_bilinear
from yolov3.detection.detections import Detections
from yolov3.detection.heatmap import objectness_map
from yolov3.detection.request import Request
from yolov3.errors import ImageError
from yolov3.media.images import ImageLike, read_image
from yolov3.media.jpeg import PlainJpeg, open_plain_jpeg
from yolov3.media.video import Frame
from yolov3.ops.boxes import area
from yolov3.ops.candidates import Candidates, Selection
from yolov3.ops.resizing import Placement, Resizer, to_images
from yolov3.ops.size import Size
from yolov3.utils.scratch import ScratchPool

MAX_WAITING_BYTES = 1_000_000  # a larger file is decoded at once, so that a batch never holds many of them


class Job(NamedTuple):
    image: ImageLike | Frame
    request: Request
    threads: int | None = None  # None leaves it to how busy the pipeline is


@dataclass(slots=True)
class Item:
    """A job on its way through the stages."""

    position: int  # among the jobs
    job: Job
    placement: Placement
    content: PlainJpeg | np.ndarray  # still encoded, or on a canvas of its own
    pixels: np.ndarray | None = None  # if the result is to keep them
    heatmap: np.ndarray | None = None


Results = dict[int, Detections | Exception]


class BatchDetector:
    def __init__(self, backend: Backend, names: tuple[str, ...]) -> None:
        self._backend = backend
        self._names = names
        self._canvases = ScratchPool()

    def __call__(self, jobs: list[Job], busy_workers: int) -> list[Detections | Exception]:
        """An image that cannot be read gets its error in place of a result."""
        results: Results = {}
        groups: dict[tuple[Size, Request], list[Item]] = defaultdict(list)
        for position, job in enumerate(jobs):
            try:
                item = self._open(job, position)
                groups[item.placement.canvas, job.request].append(item)
            except ImageError as error:
                results[position] = error
        items: list[Item] = []
        selections: list[Selection] = []
        for (canvas, request), group in groups.items():
            shape = len(group), canvas.height, canvas.width, 3
            block = self._canvases.take(math.ceil(math.prod(shape) / 4))
            batch = np.ndarray(shape, np.uint8, block.array)
            if decoded := self._decode(group, batch, results):
                threads = decoded[0].job.threads or share_of(self._backend.threads, busy_workers)
                selections += self._detect(decoded, batch[: len(decoded)], request, threads)
                items += decoded
            self._canvases.give_back(block)
        if items:
            results |= self._results(items, selections)
        return [results[position] for position in range(len(jobs))]

    def _resizer(self, request: Request) -> Resizer:
        resizer = self._backend.resizer
        return resizer if request.size is None else replace(resizer, size=request.size)

    def _open(self, job: Job, position: int) -> Item:
        image = job.image.pixels if isinstance(job.image, Frame) else job.image
        resizer = self._resizer(job.request)
        keeps_pixels = job.request.keep_pixels
        jpeg = open_plain_jpeg(image, MAX_WAITING_BYTES)
        if jpeg:
            return Item(position, job, resizer.fit(jpeg.size), jpeg)
        pixels, size = read_image(image, None if keeps_pixels else resizer.reduction)
        placement = resizer.fit(size)
        canvas = placement.apply(pixels, compiled_bilinear)
        return Item(position, job, placement, canvas, pixels if keeps_pixels else None)

    def _decode(self, group: list[Item], batch: np.ndarray, results: Results) -> list[Item]:
        """Fill the first rows of `batch`, and return the items that are in them."""
        decoded: list[Item] = []
        for item in group:
            try:
                self._draw(item, batch[len(decoded)])
                decoded.append(item)
            except ImageError as error:
                results[item.position] = error
        return decoded

    def _draw(self, item: Item, canvas: np.ndarray) -> None:
        if isinstance(item.content, np.ndarray):
            canvas[:] = item.content
            return
        keeps_pixels = item.job.request.keep_pixels
        reduction = 1 if keeps_pixels else self._resizer(item.job.request).reduction(item.content.size)
        pixels = item.content.decode(reduction)
        if pixels is None:  # it is damaged; Pillow mends it or says why not
            pixels = read_image(item.content.source).pixels
        item.placement.draw(pixels, canvas, compiled_bilinear)
        item.pixels = pixels if keeps_pixels else None

    def _detect(self, items: list[Item], batch: np.ndarray, request: Request, threads: int) -> list[Selection]:
        if not request.heatmap:
            return self._backend.detect(batch, request.thresholds, threads)
        selections = []
        for item, *heads in zip(items, *self._backend.forward(batch, threads)):
            item.heatmap = objectness_map(heads, self._backend.head_layouts, item.placement)
            selections.append(self._backend.select(heads, request.thresholds))
        return selections

    def _results(self, items: list[Item], selections: list[Selection]) -> Results:
        """The boxes of all the images are moved to their own pixels at once."""
        xyxy, confidence, class_id = map(np.concatenate, zip(*(selection.boxes for selection in selections)))
        owner = np.repeat(np.arange(len(items)), [len(selection.boxes.xyxy) for selection in selections])
        xyxy = to_images(xyxy, [item.placement for item in items], owner)
        is_inside = area(xyxy) > 0  # others lie wholly in the padding
        boxes = Candidates(xyxy, confidence, class_id).take(is_inside)
        starts = np.searchsorted(owner[is_inside], np.arange(len(items) + 1)).tolist()
        results: Results = {}
        for item, selection, rows in zip(items, selections, map(slice, starts, starts[1:])):
            own = Selection(boxes.take(rows), selection.best_score, selection.is_capped)
            size = item.placement.image
            results[item.position] = Detections.of(item.job.image, size, self._names, own, item.heatmap, item.pixels)
        return results


def share_of(threads: int, workers: int) -> int:
    """The threads for each of so many workers. Shares go by halves, since the engine makes a plan for each share."""
    share = threads
    while share > 1 and share * workers > threads:
        share //= 2
    return share

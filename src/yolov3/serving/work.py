"""One upload's way through the detector: judged by its header, given its share of memory, and dropped if unwanted."""

import asyncio
import ctypes
import platform
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from fastapi import HTTPException

from yolov3.detection.detections import Detections
from yolov3.detection.detector import Detector
from yolov3.detection.request import Request, make_request
from yolov3.detection.tiles import tile_windows
from yolov3.errors import ImageError
from yolov3.media.images import ImageLike, estimate_decoding, read_image
from yolov3.ops.size import Size
from yolov3.options.detection import DetectOptions
from yolov3.serving.limits import Budget, Limits

Result = TypeVar("Result")
# With a threshold of 0, every tile is full of boxes.
MAX_BOXES_OF_ALL_TILES = 200_000
MAX_MERGED_BOXES = 30_000
BYTES_PER_BOX = 500  # while tiles are merged
LARGE_BYTES = 100_000_000


class Plan(NamedTuple):
    request: Request
    memory_bytes: int


class Work:
    def __init__(self, detector: Detector, limits: Limits) -> None:
        self._detector = detector
        self._limits = limits
        self._memory = Budget(limits.memory_bytes)
        self._pool = ThreadPoolExecutor(detector.backend.workers, "yolov3-serve")

    async def run(self, upload: bytes, options: DetectOptions, render: Callable[[Detections], Result]) -> Result:
        """Cancelling it drops whatever has not begun."""
        request, memory_bytes = await asyncio.to_thread(self._plan, upload, options)
        async with self._memory.reserved(memory_bytes):
            try:
                return await self._detect(upload, request, render)
            except ImageError as error:
                traceback.clear_frames(error.__traceback__)  # they form a cycle, which would keep the upload
                raise
            finally:
                if memory_bytes > LARGE_BYTES:
                    self._pool.submit(_return_free_memory)

    async def _detect(self, upload: bytes, request: Request, render: Callable[[Detections], Result]) -> Result:
        image: ImageLike = upload
        if request.tile:  # decoded here, since cancelling tiles does not wait for the thread that cuts them
            image = (await _outcome(self._pool.submit(read_image, upload))).pixels
        found = await _outcome(self._detector.pipeline.submit(image, request))
        return await _outcome(self._pool.submit(render, found))

    def _plan(self, upload: bytes, options: DetectOptions) -> Plan:
        model = self._detector.model
        limits = self._limits
        request = make_request(model, options)
        resizer = replace(model.resizer, size=request.size or model.size)
        needs_every_pixel = request.tile or request.keep_pixels
        size, pixels, memory_bytes = estimate_decoding(upload, None if needs_every_pixel else resizer.reduction)
        if pixels > limits.pixels:
            raise _too_large(size, f"{limits.pixels / 1e6:g} megapixels")
        if max(size) > limits.side:
            raise _too_large(size, f"{limits.side:,} pixels on a side")
        if max(size) > limits.aspect_ratio * min(size):
            raise _too_large(size, f"{limits.aspect_ratio} to 1 in its proportions")
        if request.tile:
            tiles = len(tile_windows(size, request.tile))
            if tiles > limits.tiles:
                raise _too_large(size, f"{limits.tiles:,} tiles")
            request = _with_boxes_capped(request, tiles)
            memory_bytes += tiles * request.thresholds.max_det * BYTES_PER_BOX
        if memory_bytes > limits.memory_bytes:
            raise _too_large(size, f"{limits.memory_bytes / 1e6:g} MB of memory")
        return Plan(request, memory_bytes)


def _too_large(size: Size, limit: str) -> HTTPException:
    return HTTPException(413, f"an image of {size.width:,} × {size.height:,} is over the server's limit of {limit}")


def _with_boxes_capped(request: Request, tiles: int) -> Request:
    max_det = min(request.thresholds.max_det, max(MAX_BOXES_OF_ALL_TILES // tiles, 1))
    return request._replace(
        thresholds=request.thresholds._replace(max_det=max_det),
        max_det_of_tiles=request.max_det_of_tiles or MAX_MERGED_BOXES,
    )


def _return_free_memory() -> None:
    """glibc would keep a large image's memory for each thread that has ever held one. No setting is changed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


async def _outcome(future: Future[Result]) -> Result:
    """Work that has begun cannot be cancelled, and keeps its memory, so even then it is waited for."""
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        if not future.cancel():
            with suppress(Exception):
                await asyncio.wrap_future(future)
        raise

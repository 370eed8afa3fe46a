"""A run's decoded images. They stay on the device if they fit there, and otherwise travel with each batch."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolov3.backends.native.resampling import compiled_bilinear
from yolov3.errors import ImageError
from yolov3.media.images import read_image
from yolov3.ops.resizing import scaled
from yolov3.ops.size import Size
from yolov3.training.augmentation import Patches
from yolov3.training.batch import QUADRANTS, Batch, Blend, Layout, Targets
from yolov3.training.native_rendering import render_natively
from yolov3.training.rendering import BORDER, pack, render
from yolov3.utils.parallel import ordered_map

log = logging.getLogger(__name__)
CACHE_BYTES = 2 << 30
MAX_RESIDENT_BYTES = 4 * (2**31 - 2)  # a pixel's index is an int32
SIZE_SAMPLES = 32  # the images that are decoded to estimate the size of all
SPARE_PIXEL = np.zeros(1, np.int32)


class Sources(NamedTuple):
    """The images that one batch is made from."""

    indices: np.ndarray
    sizes: np.ndarray  # [sources, 2], without the border
    packed: list[np.ndarray]  # empty if the images are on the device


class Resident(NamedTuple):
    """Every image, on the device."""

    pixels: Tensor
    starts: np.ndarray
    sizes: np.ndarray


class ImageStore:
    def __init__(
        self, paths: Sequence[Path], size_of: Callable[[Size], Size], threads: int, skips_damaged: bool = False
    ) -> None:
        """`size_of` gives the size to keep an image at, from the size of its file.

        With `skips_damaged`, the next readable image stands in for one that cannot be read.
        """
        self.damaged: set[int] = set()
        self._skips_damaged = skips_damaged
        self._paths = paths
        self._size_of = size_of
        self._threads = threads
        self._cache: dict[int, np.ndarray] = {}
        self._room = CACHE_BYTES
        self._lock = threading.Lock()
        self._resident: Resident | None = None

    @property
    def is_resident(self) -> bool:
        return self._resident is not None

    def fill_cache(self) -> None:
        for packed in self._every_image():
            if packed.nbytes > self._room:
                break

    def move_to(self, device: torch.device, room: int) -> None:
        """Keep all the images on `device`, if they take at most `room` bytes."""
        room = min(room, MAX_RESIDENT_BYTES)
        samples = np.linspace(0, len(self._paths) - 1, SIZE_SAMPLES, dtype=int).tolist()
        typical = np.mean([packed.nbytes for packed in ordered_map(self._packed, samples, self._threads)])
        if typical * len(self._paths) > room:
            return
        images = []
        sizes = []
        for packed in self._every_image():
            room -= packed.nbytes
            if room < 0:
                return
            images.append(torch.from_numpy(packed).flatten().to(device))
            sizes.append(_size(packed))
        pixels = torch.cat([*images, torch.from_numpy(SPARE_PIXEL).to(device)])
        self._resident = Resident(pixels, _starts([len(image) for image in images]), np.array(sizes))
        self._cache.clear()

    def fetch(self, indices: np.ndarray) -> Sources:
        if self._resident:
            return Sources(self._stand_ins(indices), self._resident.sizes[indices], [])
        packed = [self._packed(index) for index in indices.tolist()]
        return Sources(self._stand_ins(indices), np.array([_size(image) for image in packed]), packed)

    def batch(self, size: Size, sources: Sources, patches: Patches, blend: Blend, targets: Targets | Tensor) -> Batch:
        # The map from a pixel of the canvas to a pixel of the packed source. A pixel's middle is at its index + 0.5.
        step = 1 / patches.scale
        origin = (0.5 - patches.offset) * step - 0.5 + BORDER
        last = sources.sizes + 2 * BORDER - 1
        if self._resident:
            pixels = np.empty(0, np.int32)
            starts = self._resident.starts[sources.indices]
        else:  # only the part of each source that will be seen travels
            reached = origin[:, None] + step[:, None] * patches.region.reshape(-1, 2, 2)
            low = np.floor(reached.min(1)).clip(0, last).astype(int)
            high = np.ceil(reached.max(1)).clip(0, last).astype(int)
            windows = [
                image[top : bottom + 1, left : right + 1]
                for image, (left, top), (right, bottom) in zip(sources.packed, low, high)
            ]
            pixels = np.concatenate([*windows, SPARE_PIXEL], axis=None)
            starts = _starts([window.size for window in windows])
            origin = origin - low
            last = high - low
        layout = Layout(
            centre=_by_quadrant(patches, patches.region[:, 2:], np.int32)[:, 0].contiguous(),
            start=_by_quadrant(patches, starts, np.int32),
            last=_by_quadrant(patches, last, np.int32),
            origin=_by_quadrant(patches, origin, np.float32),
            step=_by_quadrant(patches, step, np.float32),
        )
        return Batch(size, torch.from_numpy(pixels), layout, blend, targets)

    def render(self, batch: Batch) -> Tensor:
        """uint8 RGB [images, H, W, 3], for a batch that is on the device."""
        pixels = self._resident.pixels if self._resident else batch.pixels
        return (render_natively if pixels.is_cpu else render)(pixels, batch.layout, batch.blend, batch.size)

    def _every_image(self) -> Iterator[np.ndarray]:
        return ordered_map(self._packed, range(len(self._paths)), self._threads)

    def _stand_ins(self, indices: np.ndarray) -> np.ndarray:
        return np.array([self._stand_in(index) for index in indices.tolist()])

    def _stand_in(self, index: int) -> int:
        while index in self.damaged:
            index = (index + 1) % len(self._paths)
        return index

    def _packed(self, index: int) -> np.ndarray:
        while True:
            index = self._stand_in(index)
            try:
                return self._decoded(index)
            except ImageError as error:
                with self._lock:
                    if not self._skips_damaged or len(self.damaged) >= len(self._paths) // 2:
                        raise
                    if index not in self.damaged:
                        log.warning("skipped: %s; replace or delete it", error)
                        self.damaged.add(index)

    def _decoded(self, index: int) -> np.ndarray:
        if (packed := self._cache.get(index)) is not None:
            return packed
        image = read_image(self._paths[index], lambda size: max(size) // max(self._size_of(size)) // 2)
        packed = pack(scaled(image.pixels, self._size_of(image.size), compiled_bilinear))
        with self._lock:
            if index not in self._cache and packed.nbytes < self._room:
                self._cache[index] = packed
                self._room -= packed.nbytes
        return packed


def _size(packed: np.ndarray) -> Size:
    height, width = packed.shape
    return Size(width - 2 * BORDER, height - 2 * BORDER)


def _starts(lengths: list[int]) -> np.ndarray:
    return np.cumsum([0, *lengths[:-1]])


def _by_quadrant(patches: Patches, values: np.ndarray, dtype: type) -> Tensor:
    table = np.zeros((patches.canvas.max() + 1, QUADRANTS, *values.shape[1:]), dtype)
    table[patches.canvas, patches.quadrant] = values
    return torch.from_numpy(table)

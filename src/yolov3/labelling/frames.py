"""The frames of a video that are worth labelling. Most of a video's frames repeat the one before."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from yolov3.data.thumbnails import SIDE, patterns
from yolov3.media.drawing import save_image
from yolov3.media.video import Frame

GRID = 48  # frames are compared in so many cells each way, whose averages hide noise
CHANGED_LEVELS = 16
CHANGED_CELLS = 3  # a small object that moves before a fixed camera changes no more
LEAST_SECONDS = 1.0  # between two frames of one shot
CUT = 0.5  # a frame that correlates less with the one before begins a new shot
REMEMBERED = 100  # so that a fixed camera's empty scene is kept once, and not after every passer-by


def save_distinct_frames(video: Path, folder: Path) -> Iterator[Path]:
    """Their names tell the automatic split that they are of one video."""
    from yolov3.media.video.reading import Video  # FFmpeg takes a tenth of a second to load

    for frame in distinct_frames(Video(video)):
        path = folder / f"{video.stem}_frame{frame.number:06d}.jpg"
        save_image(Image.fromarray(frame.pixels), path)
        yield path


def distinct_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """At most one a second within a shot, and only those that differ from all that were kept lately."""
    kept: deque[np.ndarray] = deque(maxlen=REMEMBERED)
    last_kept_seconds = -math.inf
    last_pattern = np.zeros(SIDE * SIDE)
    for frame in frames:
        small = Image.fromarray(frame.pixels).resize((GRID, GRID), Image.Resampling.BOX)
        [pattern] = patterns(np.asarray(small.resize((SIDE, SIDE), Image.Resampling.BOX))[None])
        is_due = frame.seconds - last_kept_seconds >= LEAST_SECONDS or pattern @ last_pattern < CUT
        last_pattern = pattern
        cells = np.asarray(small, np.int16)
        if is_due and all(_differ(cells, earlier) for earlier in reversed(kept)):
            kept.append(cells)
            last_kept_seconds = frame.seconds
            yield frame


def _differ(cells: np.ndarray, earlier: np.ndarray) -> bool:
    change = np.abs(cells - earlier).max(2)
    return int((change > CHANGED_LEVELS).sum()) >= CHANGED_CELLS

"""Made-up traffic whose every crossing is known, and what a fallible detector would find in it."""

from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolov3.detection.detections import Detections
from yolov3.detection.tracking.following import follow
from yolov3.media.video import Clip
from yolov3.ops.boxes import area, intersection
from yolov3.ops.nms import nms
from yolov3.ops.size import Size

SIZE = Size(1280, 720)
NAMES = ("car", "bus", "person")
CONFS = np.full(len(NAMES), 0.25)
MIDDLE = ((640, 0), (640, 720))


class Mover(NamedTuple):
    path: list  # of (seconds, x, y), with straight stretches between
    size: tuple = (80, 50)
    class_id: int = 0

    def box(self, seconds):
        times, xs, ys = zip(*self.path)
        if not times[0] <= seconds <= times[-1]:
            return None
        centre = np.array([np.interp(seconds, times, xs), np.interp(seconds, times, ys)])
        return np.concatenate([centre - np.divide(self.size, 2), centre + np.divide(self.size, 2)])


def driver(start, y, speed, **more):
    """It crosses the whole frame; leftwards if `speed` is negative."""
    first, last = (-100, 1380) if speed > 0 else (1380, -100)
    return Mover([(start, first, y), (start + 1480 / abs(speed), last, y)], **more)


def clip_of(rate=25, size=SIZE, is_live=False):
    return Clip(Path("scene.mp4"), size, Fraction(rate), Fraction(1, 1000), 0, 0, 0, is_live, Fraction(1), (0, 0, 0))


def result(boxes, number, seconds, clip, pixels=None):
    """`boxes` are (left, top, right, bottom, confidence, class id), best first."""
    rows = np.array(boxes, np.float32).reshape(-1, 6)
    class_id = rows[:, 5].astype(np.int64)
    return Detections(rows[:, :4], rows[:, 4], class_id, NAMES, clip.size, pixels, 1, number, seconds, clip)


def detect(movers, times, seed=0, jitter=0.03, blinks=0.1, wrong_class=0.2, pillar=None, clip=None):
    """Earlier movers hide later ones, and a pillar from one x to another hides them all."""
    rng = np.random.default_rng(seed)
    clip = clip or clip_of(round(1 / np.median(np.diff(times)), 2))
    for number, seconds in enumerate(times):
        boxes = []
        nearer = []
        for mover in movers:
            if (whole := mover.box(seconds)) is None:
                continue
            box = _beside(pillar, whole.clip(0, np.tile(SIZE, 2)))
            visible = (area(box) - sum(intersection(box, other) for other in nearer)) / area(whole)
            nearer.append(whole)
            if visible > 0.3 and rng.random() >= blinks:
                noise = rng.normal(0, jitter, 4) * np.tile(box[2:] - box[:2], 2)
                class_id = (mover.class_id + (rng.random() < wrong_class)) % len(NAMES)
                boxes.append([*(box + noise), rng.uniform(0.6, 0.9) * visible**1.5, class_id])
        found = result(sorted(boxes, key=lambda box: -box[4]), number, seconds, clip)
        yield found[nms(found.xyxy, 0 * found.class_id, 0.45, 300)]


def _beside(pillar, box):
    """The wider of the box's parts on the two sides of the pillar."""
    if pillar is None:
        return box
    left, top, right, bottom = box
    parts = [
        (left, top, max(min(right, pillar[0]), left), bottom),
        (min(max(left, pillar[1]), right), top, right, bottom),
    ]
    return max(np.array(parts), key=area)


def tracked(results, lines=(MIDDLE,), zones=()):
    return list(follow(results, CONFS, lines, zones))


def traffic(seed, seconds=20):
    """Three lanes each way, so close that vehicles partly hide those that they overtake or meet."""
    rng = np.random.default_rng(seed)
    movers = []
    for lane in range(6):
        speed = (140 + 70 * (lane % 3)) * (1 if lane < 3 else -1)
        for start in np.cumsum(rng.uniform(2.5, 5, 8)) - 2.5:
            if start + 1480 / abs(speed) < seconds:
                is_bus = rng.random() < 0.25
                size = (150, 64) if is_bus else (80, 50)
                movers.append(driver(start, 460 - 38 * lane, speed, size=size, class_id=int(is_bus)))
    return movers

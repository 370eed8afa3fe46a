"""What `detect` prints: a line for each image or video, and a summary."""

import json
import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from yolov3.detection.detections import Detections
from yolov3.detection.per_clip import PerClip
from yolov3.detection.tracking.records import LineCount, Tracking, ZoneCount
from yolov3.media.video import Clip
from yolov3.utils.terminal import plain, progress_bar

log = logging.getLogger(__name__)


@dataclass
class _Summary:
    """Of one video, or of the images that came in a row."""

    frames: int = 0
    most_at_once: Counter[str] = field(default_factory=Counter)
    tracking: Tracking | None = None  # at the latest frame


class Tally:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._start = time.perf_counter()
        self.done = 0
        self.is_live = False
        self._best = 0.0
        self._has_frames = False
        self._is_tracked = False
        self._counts: Counter[str] = Counter()
        self._summaries = PerClip(self._summarising)

    def follow(self, results: Iterable[Detections], total: int) -> Iterator[Detections]:
        with progress_bar("Detecting", total) as update:
            for found in results:
                summary = self._summaries.of(found.clip)
                if found.clip and not summary.frames:  # it was counted as one input
                    total += found.clip.frames - 1
                self._add(found, summary)
                has_more = found.clip is not None and not found.clip.frames  # a video of unknown length
                update(completed=self.done, total=max(total, self.done + 1 if has_more else self.done))
                yield found

    def finish(self, conf: str) -> None:
        self._summaries.close()
        seconds = time.perf_counter() - self._start
        if self.done and not self._counts:
            outcome = "Nothing was tracked at" if self._is_tracked else "No box reached"
            log.warning("%s --conf %s. The best score was %.2g.", outcome, conf, self._best)
        elif self._has_frames:
            log.info("%s frames in %.1f s, %.1f a second", f"{self.done:,}", seconds, self.done / seconds)
        elif self.done > 1:
            log.info("%s images in %.1f s: %s", f"{self.done:,}", seconds, _listed(self._counts))

    def _add(self, found: Detections, summary: _Summary) -> None:
        self.done += 1
        self.is_live = bool(found.clip and found.clip.is_live)
        self._best = max(self._best, found.best_score)
        self._has_frames |= found.clip is not None
        self._is_tracked = found.tracking is not None
        counts = found.counts()
        self._counts.update(counts)
        summary.frames += 1
        summary.most_at_once |= counts
        summary.tracking = found.tracking
        if self._as_json:
            _print_line(json.dumps(found.to_dict()))
        elif not found.clip:
            listed = _listed(counts) or f"nothing (best score {found.best_score:.2g})"
            _print_line(plain(f"{found.source}: {listed}"))

    @contextmanager
    def _summarising(self, clip: Clip | None) -> Iterator[_Summary]:
        summary = _Summary()
        yield summary
        heading = f"{clip.source if clip else 'The images'}: {summary.frames:,} frames"
        if summary.tracking:
            text = plain(f"{heading}; {_described(summary.tracking)}")
            if self._as_json:  # the standard output holds nothing else
                log.info("%s", text)
            else:
                _print_line(text)
        elif clip and not self._as_json:
            most = f"the most in one frame: {_listed(summary.most_at_once)}" if summary.most_at_once else "nothing"
            _print_line(plain(f"{heading}; {most}"))


def _described(tracking: Tracking) -> str:
    rows = [f"tracks: {_listed(tracking.tracks) or 'none'}"]
    rows += [f"  line {number}: {_crossings(line)}" for number, line in enumerate(tracking.lines, 1)]
    rows += [f"  zone {number}: {_visits(zone)}" for number, zone in enumerate(tracking.zones, 1)]
    return "\n".join(rows)


def _crossings(line: LineCount) -> str:
    return "; ".join(f"{direction} {_listed(line.towards(direction)) or 0}" for direction in line.directions)


def _visits(zone: ZoneCount) -> str:
    if not zone.visits:
        return "no visits"
    visits = "1 visit of" if zone.visits == 1 else f"{zone.visits:,} visits, on average"
    return f"{visits} {zone.time_spent / zone.visits:,.1f} s; at most {zone.most_at_once:,} at once"


def _print_line(text: str) -> None:
    """In one write, and at once, for a program that reads the lines as they come."""
    print(f"{text}\n", end="", flush=True)


def _listed(counts: Counter[str]) -> str:
    return ", ".join(
        f"{count:,} of class {name}" if name.isdecimal() else f"{count:,} {name}"
        for name, count in counts.most_common()
    )

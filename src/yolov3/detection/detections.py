"""What was found in one image."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from PIL import Image

from yolov3.detection.rows import BoxRow, ImageRow
from yolov3.detection.tracking.drawing import draw_totals, draw_tracking
from yolov3.detection.tracking.records import Tracking
from yolov3.errors import ImageError, Yolov3Error
from yolov3.media.drawing import draw_detections, save_image, with_heatmap
from yolov3.media.images import ImageLike, read_image
from yolov3.media.showing import html_image, show_image
from yolov3.media.video import Clip, Frame
from yolov3.ops.candidates import Selection
from yolov3.ops.size import Size
from yolov3.options.declaration import checked
from yolov3.options.drawing import DrawOptions
from yolov3.utils.files import PathLike
from yolov3.utils.notebook import data_frame, html_table, html_text

CORNERS = ("left", "top", "right", "bottom")
ROWS_IN_A_NOTEBOOK = 10


class Labels(list[str]):
    """A list of class names. Compared with one name it gives a mask, as an array does."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return np.array([label == other for label in self], bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else super().__ne__(other)


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """Parallel arrays, best first. A box that has two labels is two rows. Index it like an array to filter it."""

    xyxy: np.ndarray  # float32 [N, 4]: left, top, right, bottom, in pixels of the upright image
    confidence: np.ndarray  # float32 [N]
    class_id: np.ndarray  # int64 [N]
    names: tuple[str, ...]  # of all the model's classes
    size: Size
    image: ImageLike  # as it was given, or a frame's RGB pixels
    best_score: float  # in the whole image, even if it did not reach the threshold
    frame: int = 0  # its number in a video
    seconds: float = 0  # and its time
    clip: Clip | None = None
    heatmap: np.ndarray | None = None  # objectness, over the image at a lower resolution
    pixels: np.ndarray | None = None  # if they were asked for
    is_capped: bool = False  # max_det left boxes out
    track_id: np.ndarray | None = None  # int64 [N], if the boxes were tracked
    tracking: Tracking | None = None  # and then the trails, and the counts of the lines and zones

    @classmethod
    def of(
        cls,
        image: ImageLike | Frame,
        size: Size,
        names: tuple[str, ...],
        selection: Selection,
        heatmap: np.ndarray | None = None,
        pixels: np.ndarray | None = None,
    ) -> "Detections":
        """From a selection whose boxes are in the image's pixels."""
        frame = image if isinstance(image, Frame) else None
        return cls(
            *selection.boxes,
            names=names,
            size=size,
            image=image.pixels if isinstance(image, Frame) else image,
            best_score=selection.best_score,
            frame=frame.number if frame else 0,
            seconds=frame.seconds if frame else 0,
            clip=frame.clip if frame else None,
            heatmap=heatmap,
            pixels=pixels,
            is_capped=selection.is_capped,
        )

    @property
    def source(self) -> str | None:
        """The path of the image or the video, or a stream's URL without its password."""
        if self.clip:
            return str(self.clip.source)
        return os.fspath(self.image) if isinstance(self.image, str | os.PathLike) else None

    @property
    def labels(self) -> Labels:
        """Each box's class name. `found[found.labels == "person"]` keeps the persons."""
        return Labels([self.names[index] for index in self.class_id.tolist()])

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, index: Any) -> "Detections":
        if isinstance(index, bool | np.bool_ | str):  # NumPy would take False for no rows, and True for all
            raise Yolov3Error(f"index detections with a mask, such as found.labels == 'person', not with {index!r}")
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(
            self,
            xyxy=self.xyxy[rows],
            confidence=self.confidence[rows],
            class_id=self.class_id[rows],
            track_id=None if self.track_id is None else self.track_id[rows],
        )

    def __iter__(self) -> Iterator[BoxRow]:
        """Each detection as plain Python values."""
        columns = self.class_id.tolist(), self.confidence.tolist(), self.xyxy.tolist()
        for index, (class_id, confidence, xyxy) in enumerate(zip(*columns)):
            row: BoxRow = {
                "name": self.names[class_id],
                "class_id": class_id,
                "confidence": round(confidence, 6),
                "xyxy": [round(value, 2) for value in xyxy],
            }
            if self.track_id is not None:
                row["track_id"] = int(self.track_id[index])
            yield row

    def __repr__(self) -> str:
        return f"<Detections in {self._summary()}>"

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        try:
            picture = html_image(self.draw())
        except ImageError:  # its file has gone
            picture = ""
        shown = self[:ROWS_IN_A_NOTEBOOK]
        header = ["name", "confidence", *CORNERS]
        rows = [[box["name"], f"{box['confidence']:.2f}", *map(round, box["xyxy"])] for box in shown]
        table = html_table(header, rows) if rows else ""
        rest = f"<p>{len(self) - len(shown):,} more are in to_pandas().</p>" if len(shown) < len(self) else ""
        return f"{picture}<p>{html_text(self._summary())}</p>{table}{rest}"

    def _summary(self) -> str:
        place = self.source or f"an image of {self.size}"
        counts = ", ".join(f"{count:,} {name}" for name, count in self.counts().most_common())
        return f"{place}, frame {self.frame}: {counts or 'nothing'}" if self.clip else f"{place}: {counts or 'nothing'}"

    def counts(self) -> Counter[str]:
        return Counter(self.labels)

    def to_dict(self) -> ImageRow:
        row: Any = {"source": self.source, "frame": self.frame}
        if self.clip:
            row["seconds"] = round(self.seconds, 6)
        row |= {"width": self.size.width, "height": self.size.height, "detections": list(self)}
        if self.is_capped:
            row["capped"] = True
        return row

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame` with a row for each box. Those of several images join with `pandas.concat`."""
        columns: dict[str, Any] = {"source": self.source, "frame": self.frame}
        columns |= {"name": np.array(self.labels, str), "class_id": self.class_id, "confidence": self.confidence}
        columns |= zip(CORNERS, self.xyxy.T)
        if self.clip:
            columns["seconds"] = self.seconds
        if self.track_id is not None:
            columns["track_id"] = self.track_id
        return data_frame(columns)

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, for that library's zones and annotators and the trackers that take it."""
        try:
            import supervision
        except ImportError:
            raise Yolov3Error("to_supervision needs supervision: pip install supervision") from None
        names: Any = {"class_name": np.array(self.labels, str)}
        own = self[:]  # a copy of each array
        return supervision.Detections(own.xyxy, None, own.confidence, own.class_id, own.track_id, names)

    def rgb(self) -> np.ndarray:
        """The upright image, which is read again unless its pixels were kept."""
        return read_image(self.image).pixels if self.pixels is None else self.pixels

    @checked
    def draw(self, pixels: np.ndarray | None = None, **options: Unpack[DrawOptions]) -> Image.Image:
        """The image with the boxes on it. Give its RGB `pixels` to save reading it again."""
        pixels = self.rgb() if pixels is None else pixels
        image = Image.fromarray(pixels if self.heatmap is None else with_heatmap(pixels, self.heatmap))
        if self.tracking and self.track_id is not None:
            draw_tracking(image, self.tracking, self.track_id.tolist())
        draw_detections(image, self.xyxy, self.class_id, self.names, self.confidence, self.track_id, **options)
        if self.tracking:  # last, so that no label covers them
            draw_totals(image, self.tracking)
        return image

    @checked
    def save(self, path: PathLike, **options: Unpack[DrawOptions]) -> None:
        save_image(self.draw(**options), Path(path))

    @checked
    def show(self, **options: Unpack[DrawOptions]) -> None:
        """Show the drawn image in the notebook, or else in the system's viewer."""
        show_image(self.draw(**options))

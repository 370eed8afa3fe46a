"""What was found in one image."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from yolov3.detection.rows import BoxRow, ImageRow
from yolov3.errors import Yolov3Error
from yolov3.media.drawing import draw_detections, save_image, with_heatmap
from yolov3.media.images import ImageLike, read_image
from yolov3.media.video import Clip, Frame
from yolov3.ops.candidates import Selection
from yolov3.ops.size import Size
from yolov3.utils.files import PathLike


class Labels(list[str]):
    """A list of class names. Compared with one name it gives a mask, as an array does."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return np.array([label == other for label in self], bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else super().__ne__(other)


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, best first. A box that has two labels is two rows. Index it like an array to filter it."""

    xyxy: np.ndarray  # float32 [N, 4]: left, top, right, bottom, in pixels of the upright image
    confidence: np.ndarray  # float32 [N]
    class_id: np.ndarray  # int64 [N]
    names: tuple[str, ...] = field(repr=False)  # of all the model's classes
    size: Size
    image: ImageLike = field(repr=False)  # as it was given, or a frame's RGB pixels
    best_score: float  # in the whole image, even if it did not reach the threshold
    frame: int = 0  # its number in a video
    seconds: float = 0  # and its time
    clip: Clip | None = field(default=None, repr=False)
    heatmap: np.ndarray | None = field(default=None, repr=False)  # objectness, over the image at a lower resolution
    pixels: np.ndarray | None = field(default=None, repr=False)  # if they were asked for
    is_capped: bool = False  # max_det left boxes out
    track_id: np.ndarray | None = None  # int64 [N], if the boxes were tracked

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
        for class_id, confidence, xyxy in zip(self.class_id.tolist(), self.confidence.tolist(), self.xyxy.tolist()):
            yield {
                "name": self.names[class_id],
                "class_id": class_id,
                "confidence": round(confidence, 6),
                "xyxy": [round(value, 2) for value in xyxy],
            }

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

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, for that library's zones and annotators and the trackers that take it."""
        try:
            import supervision
        except ImportError:
            raise Yolov3Error("to_supervision needs supervision: pip install supervision") from None
        names: Any = {"class_name": np.array(self.labels, str)}
        return supervision.Detections(self.xyxy.copy(), None, self.confidence.copy(), self.class_id.copy(), data=names)

    def rgb(self) -> np.ndarray:
        """The upright image, which is read again unless its pixels were kept."""
        return read_image(self.image).pixels if self.pixels is None else self.pixels

    def draw(self, pixels: np.ndarray | None = None) -> Image.Image:
        """The image with the boxes on it. Give its `pixels` to save reading it again."""
        pixels = self.rgb() if pixels is None else pixels
        image = Image.fromarray(pixels if self.heatmap is None else with_heatmap(pixels, self.heatmap))
        return draw_detections(image, self.xyxy, self.class_id, self.names, self.confidence)

    def save(self, path: PathLike) -> None:
        save_image(self.draw(), Path(path))

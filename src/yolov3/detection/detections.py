"""What was found in one picture."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from yolov3.drawing import draw_detections, save_picture
from yolov3.files import PathLike
from yolov3.graph import Size
from yolov3.images import ImageLike, read_picture


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, best first. A box that has two labels is two rows. Index it like an array to filter it."""

    xyxy: np.ndarray  # float32 [N, 4]: left, top, right, bottom, in pixels of the upright picture
    confidence: np.ndarray  # float32 [N]
    class_id: np.ndarray  # int64 [N]
    names: tuple[str, ...] = field(repr=False)  # of all the model's classes
    size: Size
    image: ImageLike = field(repr=False)  # as it was given
    best_score: float  # in the whole picture, even if it did not reach the threshold
    frame: int = 0

    @property
    def source(self) -> str | None:
        """The picture's path, if it came from a file."""
        return os.fspath(self.image) if isinstance(self.image, str | os.PathLike) else None

    @property
    def labels(self) -> list[str]:
        return [self.names[index] for index in self.class_id.tolist()]

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, index: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, xyxy=self.xyxy[rows], confidence=self.confidence[rows], class_id=self.class_id[rows])

    def __iter__(self) -> Iterator[dict[str, Any]]:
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

    def to_dict(self) -> dict[str, Any]:
        return {"source": self.source, "frame": self.frame, **self.size._asdict(), "detections": list(self)}

    def draw(self, pixels: np.ndarray | None = None) -> Image.Image:
        """The picture with the boxes on it. Give its `pixels` to save reading it again."""
        picture = Image.fromarray(read_picture(self.image).pixels if pixels is None else pixels)
        return draw_detections(picture, self.xyxy, self.class_id, self.names, self.confidence)

    def save(self, path: PathLike) -> None:
        save_picture(self.draw(), Path(path))

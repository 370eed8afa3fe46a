"""A result as plain values. JSON, CSV, Parquet and the server all give these fields."""

from typing import NotRequired, TypedDict


class BoxRow(TypedDict):
    name: str
    class_id: int
    confidence: float
    xyxy: list[float]
    track_id: NotRequired[int]  # only with tracking


class ImageRow(TypedDict):
    source: str | None
    frame: int
    seconds: NotRequired[float]  # only for a video
    width: int
    height: int
    detections: list[BoxRow]
    capped: NotRequired[bool]  # only if max_det left boxes out


VIDEO_FIELDS = ("seconds", "track_id")  # which the results of images never have

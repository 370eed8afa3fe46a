"""Checks that every reader of weights shares."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from yolov3.errors import ModelError
from yolov3.model.graph import Graph
from yolov3.model.model import ConvWeights, LazyWeights, weight_layout

Shapes = Mapping[str, tuple[int, ...]]


def refuse_impostor(path: Path) -> None:
    """Recognise the files that a failed download leaves under a model's name."""
    with path.open("rb") as file:
        start = file.read(256).lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if start.startswith(b"version https://git-lfs"):
        raise ModelError("it is a Git LFS pointer; run `git lfs pull` to fetch the real file")
    if start.startswith((b"<!doctype", b"<html", b"<head", b"<?xml")):
        raise ModelError("it is an HTML page; the download failed, so fetch it again")


def stored_weights(path: Path, graph: Graph, read: Callable[[int, Shapes], Mapping[str, np.ndarray]]) -> LazyWeights:
    """Weights that `read` fetches from `path` for one layer at a time, checked as they arrive."""
    expected = weight_layout(graph)
    absolute = path.absolute()
    version = _version(absolute)

    def read_checked(index: int) -> ConvWeights:
        if _version(absolute) != version:
            raise ModelError(f"{path} has changed since it was opened; load it again")
        arrays = {name: array.astype(np.float32, copy=False) for name, array in read(index, expected[index]).items()}
        weights = ConvWeights(**arrays)
        if not weights.is_finite() or (weights.variance is not None and weights.variance.min() < 0):
            raise ModelError(
                f"{path}: layer {index} has impossible values; "
                "the file is damaged, belongs to another network, or comes from a training that diverged"
            )
        return weights

    return LazyWeights(expected, read_checked)


def _version(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None

"""Run the compiled score filter, decoding and NMS, with Python's lock released."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from yolov3.backends.native.jit import compiler
from yolov3.backends.native.kernels.selection import RECORD_WORDS, Select
from yolov3.backends.native.operations import Call
from yolov3.backends.native.target import host_target
from yolov3.ops.candidates import Candidates, HeadLayout, Selection, Thresholds
from yolov3.utils.scratch import Block, ScratchPool, address_of


class RawHead(NamedTuple):
    """Where one image's output of a head is in memory."""

    address: int
    rows: int
    columns: int
    pitch: int  # floats from one cell to the next


def selection_kernel(layouts: Sequence[HeadLayout]) -> Select:
    return Select(host_target(), tuple(sorted({layout.kind for layout in layouts})))


class Selector:
    def __init__(self, layouts: Sequence[HeadLayout]) -> None:
        self.kernel = selection_kernel(layouts)
        compiler.load([self.kernel])
        self.layouts = layouts
        self.geometry = [Block.of(np.array([x.stride, x.scale_xy, *np.ravel(x.anchors)], np.float32)) for x in layouts]
        self.scratch = ScratchPool()

    def __call__(self, heads: Sequence[np.ndarray], thresholds: Thresholds) -> Selection:
        """`heads` are one image's outputs, each [rows, columns, channels]."""
        arrays = [np.ascontiguousarray(head, np.float32) for head in heads]
        batch = BatchSelection(self, [RawHead(address_of(array), *array.shape) for array in arrays], thresholds, 1)
        compiler.call_address(*batch.call(0))
        return batch.results()[0]


@lru_cache(maxsize=64)
def _rule_arrays(thresholds: Thresholds, classes: int) -> tuple[array, array, array]:
    """What the kernel's `Rule` points to: `overlap`, `confs` and `wanted`."""
    confs = thresholds.confs(classes)
    wanted = np.flatnonzero(np.isfinite(confs)).tolist()
    return array("f", (thresholds.iou, thresholds.diou_beta)), array("f", (confs.min(), *confs)), compiler.pack(wanted)


class BatchSelection:
    """The calls and the results for some images whose heads appear at one place, one image after another."""

    def __init__(self, selector: Selector, heads: Sequence[RawHead], thresholds: Thresholds, images: int) -> None:
        self._selector = selector
        self._max_det = thresholds.max_det
        classes = selector.layouts[0].classes
        self._rule = overlap, confs, wanted = _rule_arrays(thresholds, classes)
        table: list[int] = []
        boxes = 0
        for head, layout, geometry in zip(heads, selector.layouts, selector.geometry):
            table += *head, len(layout.anchors), selector.kernel.kinds.index(layout.kind), geometry.address
            boxes += head.rows * head.columns * len(layout.anchors)
        limit = min(thresholds.max_det, boxes * len(wanted)) + 1  # one more shows whether max_det left any out

        self._table = compiler.pack(table)
        table_at, overlap_at, confs_at, wanted_at = (x.buffer_info()[0] for x in (self._table, overlap, confs, wanted))
        self._scratch = selector.scratch.take(Select.scratch_words(boxes, classes, limit))
        self._kept = Block.of(np.empty((images, limit, RECORD_WORDS), np.float32))
        self._counts = array("i", [0] * images)
        self._best_scores = array("f", [0] * images)
        rule = overlap_at, confs_at, thresholds.agnostic, classes, wanted_at, len(wanted), limit
        self._shared = compiler.address(selector.kernel), table_at, len(heads), boxes, *rule, self._scratch.address

    def call(self, image: int) -> Call:
        kept = self._kept.address + image * self._kept.array.strides[0]
        summary = (values.buffer_info()[0] + image * values.itemsize for values in (self._counts, self._best_scores))
        return *self._shared, kept, *summary

    def results(self) -> list[Selection]:
        self._selector.scratch.give_back(self._scratch)
        selections = []
        for records, count, best_score in zip(self._kept.array, self._counts, self._best_scores):
            own = records[: min(count, self._max_det)]
            boxes = Candidates(own[:, :4], own[:, 4], own[:, 5].astype(np.int64))
            selections.append(Selection(boxes, best_score, count > self._max_det))
        return selections

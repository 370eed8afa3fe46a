"""Non-maximum suppression: of the boxes that found one object, keep the best."""

from collections.abc import Iterator

import numpy as np

from yolov3.ops.boxes import centres, diou, iou, sizes

BATCH = 256
SMALLEST_CELL = 32  # pixels


def nms(xyxy: np.ndarray, class_id: np.ndarray, threshold: float, limit: int, diou_beta: float = 0) -> np.ndarray:
    """The indices of the first `limit` boxes that no better, kept box of their class overlaps by over `threshold`.

    The boxes come best first. They are settled a batch at a time, so the work ends as soon as enough are kept.
    With `diou_beta`, overlap is the distance IoU with that power, which spares close neighbours more often.
    """

    def overlapping(better: np.ndarray, worse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pairs that clash, as places in the two lists."""
        a, b = xyxy[better, None], xyxy[worse]
        are_near = (class_id[better, None] == class_id[worse]) & (a[..., 0] < b[:, 2]) & (b[:, 0] < a[..., 2])
        i, j = np.divmod(np.flatnonzero(are_near), max(len(worse), 1))
        clash = _overlap(xyxy[better[i]], xyxy[worse[j]], diou_beta) > threshold
        return i[clash], j[clash]

    kept = np.empty(0, np.intp)
    for start in range(0, len(xyxy), BATCH):
        batch = np.arange(start, min(start + BATCH, len(xyxy)))
        if start:
            batch = np.delete(batch, overlapping(kept, batch)[1])
        kept = np.concatenate([kept, batch[_survivors(len(batch), *overlapping(batch, batch))]])
        if len(kept) >= limit:
            break
    return kept[:limit]


def sparse_nms(xyxy: np.ndarray, class_id: np.ndarray, threshold: float, diou_beta: float = 0) -> np.ndarray:
    """`nms` without a limit, for boxes that are spread over a large image. Its time grows with their number alone."""
    if threshold >= 1 or not len(xyxy):
        return np.arange(len(xyxy))
    clashes = []
    for first, second in _neighbours(xyxy, class_id, threshold):
        is_clash = _overlap(xyxy[first], xyxy[second], diou_beta) > threshold
        clashes.append(np.sort([first[is_clash], second[is_clash]], axis=0))
    better, worse = np.concatenate(clashes, axis=1)
    order = np.argsort(better)
    return np.flatnonzero(_survivors(len(xyxy), better[order], worse[order]))


def _overlap(a: np.ndarray, b: np.ndarray, diou_beta: float) -> np.ndarray:
    return diou(a, b, diou_beta) if diou_beta else iou(a, b)


def _neighbours(xyxy: np.ndarray, class_id: np.ndarray, threshold: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of boxes of one class, among them all that overlap by over `threshold`.

    Boxes are sorted into grids whose cells double in size, each box into the finest grid whose cells hold it. A box
    can touch a smaller one only if their centres are in neighbouring cells of its grid.
    """
    longer_side = sizes(xyxy).max(1)
    level = np.ceil(np.log2(longer_side.clip(min=SMALLEST_CELL)))
    for own_level in np.unique(level):
        residents = np.flatnonzero(level == own_level)
        # The IoU of two boxes is at most the ratio of their longer sides.
        visitors = np.flatnonzero((level <= own_level) & (longer_side >= threshold * longer_side[residents].min()))
        cell = np.floor((centres(xyxy) - centres(xyxy).min(0)) / 2**own_level).astype(np.int64)
        columns, rows = cell.max(0) + 3  # with a margin, so that no neighbour wraps round
        key = (class_id * rows + cell[:, 1] + 1) * columns + cell[:, 0] + 1
        residents = residents[np.argsort(key[residents])]
        for row_step in (-columns, 0, columns):
            start = np.searchsorted(key[residents], key[visitors] + row_step - 1)
            counts = np.searchsorted(key[residents], key[visitors] + row_step + 1, side="right") - start
            place_in_run = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
            yield np.repeat(visitors, counts), residents[np.repeat(start, counts) + place_in_run]


def _survivors(count: int, better: np.ndarray, worse: np.ndarray) -> np.ndarray:
    """Which boxes are kept, given the pairs that clash in ascending order of `better`."""
    is_kept = [True] * count
    for winner, loser in zip(better.tolist(), worse.tolist()):
        if winner < loser and is_kept[winner]:
            is_kept[loser] = False
    return np.array(is_kept, bool)

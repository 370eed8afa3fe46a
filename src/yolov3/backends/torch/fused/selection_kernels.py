"""Decoding, the score filter and NMS for a whole batch. `ops/candidates.py` is the plain version.

Each box that passes for a class becomes one integer key in that class's list, with its score above and its number,
inverted, below. The greatest key is then the best box, and the earliest among equals. Every list has room
for every box.
"""

import triton
import triton.language as tl

from yolov3.ops import boxes as plain_boxes
from yolov3.ops import decoding as plain_decoding

TINY = tl.constexpr(plain_boxes.TINY)
MAX_LOG_SIZE = tl.constexpr(float(plain_decoding.MAX_LOG_SIZE))
LAST_BOX = tl.constexpr(2**31 - 1)
FIELDS = tl.constexpr(6)  # of a kept box: xyxy, its score and its class


@triton.jit(do_not_specialize=["cells", "columns", "first_box", "boxes"])
def decode(
    head: tl.tensor,  # [N, cells, pitch]
    anchor_sizes: tl.tensor,
    xyxy: tl.tensor,  # [N, boxes, 4]
    scores: tl.tensor,  # [N, classes, boxes]
    cells: tl.tensor,
    columns: tl.tensor,
    first_box: tl.tensor,  # of this head, among all the heads' boxes
    boxes: tl.tensor,
    pitch: tl.tensor,
    anchors: tl.tensor,
    classes: tl.tensor,
    stride: tl.tensor,
    scale_xy: tl.tensor,
    KIND: tl.constexpr,
    BOXES: tl.constexpr,
    CLASSES: tl.constexpr,
) -> None:
    """One head's boxes, and their scores for each class."""
    image = tl.program_id(1).to(tl.int64)
    box = tl.program_id(0) * BOXES + tl.arange(0, BOXES)
    is_box = box < cells * anchors
    cell = box // anchors
    anchor = box % anchors
    STEP: tl.constexpr = 2 if KIND == "gaussian" else 1  # from one of the box's values to the next
    raw = head + (image * cells + cell) * pitch + anchor * (4 * STEP + 1 + classes)
    corners = xyxy + (image * boxes + first_box + box) * 4
    sizes = anchor_sizes + 2 * anchor
    _decode_axis(raw, corners, sizes, cell % columns, stride, scale_xy, is_box, KIND, STEP)
    _decode_axis(raw + STEP, corners + 1, sizes + 1, cell // columns, stride, scale_xy, is_box, KIND, STEP)
    objectness = _sigmoid(tl.load(raw + 4 * STEP, is_box, 0.0))
    if KIND == "gaussian":
        doubt = tl.zeros_like(objectness)
        for channel in tl.static_range(1, 8, 2):
            doubt += _sigmoid(tl.load(raw + channel, is_box, 0.0))
        objectness *= 1 - doubt * 0.25
    logits = raw[:, None] + 4 * STEP + 1
    if KIND == "region":
        log_total = _log_sum_exp(logits, is_box, classes, BOXES, CLASSES)
    for first_class in range(0, classes, CLASSES):
        class_id = first_class + tl.arange(0, CLASSES)
        is_real = is_box[:, None] & (class_id < classes)[None, :]
        logit = tl.load(logits + class_id[None, :], is_real, 0.0)
        if KIND == "region":
            score = objectness[:, None] * tl.exp(logit.to(tl.float32) - log_total[:, None])
        else:
            score = objectness[:, None] * _sigmoid(logit)
        place = ((image * classes + class_id) * boxes + first_box)[None, :] + box[:, None]
        tl.store(scores + place, tl.where(score > 0, score, 0.0), is_real)  # NaN becomes 0


@triton.jit(do_not_specialize=["boxes"])
def filter_scores(
    scores: tl.tensor,
    confs: tl.tensor,  # for each class; infinite if it is not wanted
    keys: tl.tensor,  # [N, classes, boxes]
    counts: tl.tensor,  # [N, classes]
    leaders: tl.tensor,  # [N, classes]: the greatest key, even if it did not pass
    boxes: tl.tensor,
    classes: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """List the boxes of one image that pass for one class."""
    own = tl.program_id(1).to(tl.int64) * classes + tl.program_id(0)
    conf = tl.load(confs + tl.program_id(0))
    count = 0
    greatest = tl.full((BLOCK,), 0, tl.int64)
    for start in range(0, boxes, BLOCK):
        box = start + tl.arange(0, BLOCK)
        score = tl.load(scores + own * boxes + box, box < boxes, 0.0)
        # The bits of positive floats are in the floats' order.
        key = (score.to(tl.int32, bitcast=True).to(tl.int64) << 32) | (box ^ LAST_BOX).to(tl.int64)
        greatest = tl.maximum(greatest, key)
        passes = score > conf
        slot = count + tl.cumsum(passes.to(tl.int32), 0) - 1
        tl.store(keys + own * boxes + slot, key, passes)
        count += tl.sum(passes.to(tl.int32), 0)
    tl.store(counts + own, count)
    tl.store(leaders + own, tl.where(conf <= 1, tl.max(greatest, 0), 0))


@triton.jit(do_not_specialize=["boxes"])
def suppress(
    xyxy: tl.tensor,
    keys: tl.tensor,
    counts: tl.tensor,
    leaders: tl.tensor,
    labels: tl.tensor,  # [N, boxes]: each box's class, where one list holds them all; otherwise None
    rule: tl.tensor,  # the IoU threshold, the power of the distance IoU or 0, and the most boxes to keep
    kept: tl.tensor,  # [N, 1 + room, FIELDS]; the first row holds the number of boxes and the best score
    boxes: tl.tensor,
    classes: tl.tensor,
    room: tl.tensor,
    CLASSES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Greedy NMS in one image. Each turn keeps the best of the classes' leaders, and goes through its list alone."""
    image = tl.program_id(0).to(tl.int64)
    own_boxes = xyxy + image * boxes * 4
    summary = kept + image * (1 + room) * FIELDS
    threshold = tl.load(rule)
    diou_beta = tl.load(rule + 1)
    limit = tl.minimum(tl.load(rule + 2).to(tl.int32), room)
    class_ids = tl.arange(0, CLASSES)
    leading = tl.load(leaders + image * classes + class_ids, class_ids < classes, 0)
    tl.store(summary + 1, _score_of(tl.max(leading, 0)))
    leading = tl.where(tl.load(counts + image * classes + class_ids, class_ids < classes, 0) > 0, leading, 0)
    best = tl.max(leading, 0)
    total = 0
    while (best > 0) & (total < limit):
        class_id = tl.min(tl.where(leading == best, class_ids, CLASSES), 0)
        own = image * classes + class_id
        winner = own_boxes + _box_of(best) * 4
        total += 1
        row = summary + total * FIELDS
        for field in tl.static_range(4):
            tl.store(row + field, tl.load(winner + field))
        tl.store(row + 4, _score_of(best))
        label = class_id if labels is None else tl.load(labels + image * boxes + _box_of(best))
        tl.store(row + 5, label.to(tl.float32))
        runner_up = _strike_out(keys + own * boxes, tl.load(counts + own), own_boxes, best, threshold, diou_beta, BLOCK)
        leading = tl.where(class_ids == class_id, runner_up, leading)
        best = tl.max(leading, 0)
    tl.store(summary, total * 1.0)


@triton.jit
def _strike_out(
    keys: tl.tensor,
    count: tl.tensor,
    xyxy: tl.tensor,
    best: tl.tensor,
    threshold: tl.tensor,
    diou_beta: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Zero the key `best` and those of the boxes that it overlaps. Returns the greatest that is left."""
    winner = xyxy + _box_of(best) * 4
    left = tl.load(winner)
    top = tl.load(winner + 1)
    right = tl.load(winner + 2)
    bottom = tl.load(winner + 3)
    greatest = tl.full((BLOCK,), 0, tl.int64)
    for start in range(0, count, BLOCK):
        slot = start + tl.arange(0, BLOCK)
        key = tl.load(keys + slot, slot < count, 0)
        is_alive = key > 0
        rival = xyxy + _box_of(key) * 4
        rival_left = tl.load(rival, is_alive, 0.0)
        rival_top = tl.load(rival + 1, is_alive, 0.0)
        rival_right = tl.load(rival + 2, is_alive, 0.0)
        rival_bottom = tl.load(rival + 3, is_alive, 0.0)
        shared_width = tl.maximum(tl.minimum(right, rival_right) - tl.maximum(left, rival_left), 0.0)
        shared_height = tl.maximum(tl.minimum(bottom, rival_bottom) - tl.maximum(top, rival_top), 0.0)
        shared = shared_width * shared_height
        union = (right - left) * (bottom - top) + (rival_right - rival_left) * (rival_bottom - rival_top) - shared
        iou = tl.div_rn(shared, tl.where(union < TINY, TINY, union))
        if diou_beta > 0:
            across = (left + right - rival_left - rival_right) * 0.5
            down = (top + bottom - rival_top - rival_bottom) * 0.5
            width = tl.maximum(right, rival_right) - tl.minimum(left, rival_left)
            height = tl.maximum(bottom, rival_bottom) - tl.minimum(top, rival_top)
            share = (across * across + down * down) / tl.maximum(width * width + height * height, TINY)
            iou -= tl.exp(diou_beta * tl.log(share))
        is_struck = (key == best) | (iou > threshold)
        tl.store(keys + slot, 0, is_alive & is_struck)
        greatest = tl.maximum(greatest, tl.where(is_struck, 0, key))
    tl.debug_barrier()  # in a later turn, another thread may read what this one has zeroed
    return tl.max(greatest, 0)


@triton.jit
def _decode_axis(
    raw: tl.tensor,
    corners: tl.tensor,
    anchor_size: tl.tensor,
    cell: tl.tensor,
    stride: tl.tensor,
    scale_xy: tl.tensor,
    is_box: tl.tensor,
    KIND: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    centre = (cell.to(tl.float32) + (_sigmoid(tl.load(raw, is_box, 0.0)) - 0.5) * scale_xy + 0.5) * stride
    raw_size = tl.load(raw + 2 * STEP, is_box, 0.0).to(tl.float32)
    if KIND == "new_coords":
        root = 2 * _sigmoid(raw_size)
        growth = root * root
    else:
        growth = tl.exp(tl.where(raw_size > MAX_LOG_SIZE, MAX_LOG_SIZE, raw_size))
    size = tl.load(anchor_size) * growth
    tl.store(corners, centre - size * 0.5, is_box)
    tl.store(corners + 2, centre + size * 0.5, is_box)


@triton.jit
def _log_sum_exp(
    logits: tl.tensor, is_box: tl.tensor, classes: tl.tensor, BOXES: tl.constexpr, CLASSES: tl.constexpr
) -> tl.tensor:
    """The logarithm of softmax's denominator, for each box."""
    largest = tl.full((BOXES,), float("-inf"), tl.float32)
    total = tl.full((BOXES,), 0, tl.float32)
    for first_class in range(0, classes, CLASSES):
        class_id = first_class + tl.arange(0, CLASSES)
        is_real = is_box[:, None] & (class_id < classes)[None, :]
        logit = tl.load(logits + class_id[None, :], is_real, float("-inf")).to(tl.float32)
        larger = tl.maximum(largest, tl.max(logit, 1))
        total = total * tl.exp(largest - larger) + tl.sum(tl.exp(logit - larger[:, None]), 1)
        largest = larger
    return largest + tl.log(total)


@triton.jit
def _sigmoid(raw: tl.tensor) -> tl.tensor:
    x = raw.to(tl.float32)
    return 1 / (1 + tl.exp(-tl.where(x < -80, -80.0, x)))


@triton.jit
def _score_of(key: tl.tensor) -> tl.tensor:
    return (key >> 32).to(tl.int32).to(tl.float32, bitcast=True)


@triton.jit
def _box_of(key: tl.tensor) -> tl.tensor:
    return (key & LAST_BOX) ^ LAST_BOX

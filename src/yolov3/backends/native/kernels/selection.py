"""The score filter, decoding and NMS for one image. `ops/candidates.py` is the plain version."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from yolov3.backends.native.jit.compiler import Kernel
from yolov3.backends.native.jit.control import Variable, either, loop, repeat_while, when
from yolov3.backends.native.jit.values import (
    FLOAT,
    INT32,
    INT64,
    Pointer,
    Value,
    constant,
    maximum,
    minimum,
    select,
    vector,
)
from yolov3.backends.native.kernels.activation import activate, exp, log
from yolov3.ops.boxes import TINY
from yolov3.ops.decoding import MAX_LOG_SIZE, HeadKind, objectness_channel

RECORD_WORDS = 6
LOW_HALF = 2**32 - 1


class Head(NamedTuple):
    """A row of the table of heads."""

    raw: Pointer
    rows: Value
    columns: Value
    pitch: Value  # floats from one cell to the next
    anchors: Value
    kind: Value  # its place in the kernel's `kinds`
    geometry: Pointer  # the stride, scale_xy, and each anchor's width and height


class Rule(NamedTuple):
    overlap: Pointer  # iou and diou_beta
    confs: Pointer  # the least of them, and then each class's
    agnostic: Value
    classes: Value
    wanted: Pointer  # the ids of the classes to look for
    wanted_count: Value
    limit: Value


class Scratch(NamedTuple):
    newest: Pointer  # for each class, the box that was kept last
    previous: Pointer  # for each kept box, the one of its class that was kept before it
    boxes: Pointer
    keys: Pointer


class Kept(NamedTuple):
    records: Pointer  # of each box: its corners, its score and its class
    total: Pointer
    best_score: Pointer


@dataclass(frozen=True)
class Select(Kernel):
    """Each (box, class) that passes becomes one integer key, with its score above and its place below.

    The keys go into a heap and come out best first, so that nothing is sorted once enough boxes are kept.
    """

    kinds: tuple[HeadKind, ...] = ("yolo",)

    @staticmethod
    def scratch_words(boxes: int, classes: int, limit: int) -> int:
        return 2 * classes + 2 * limit + 4 * boxes + 2 * boxes * classes

    def body(self, heads: Pointer, head_count: Value, boxes: Value, rule: Rule, memory: Pointer, kept: Kept) -> None:
        previous = memory.of(INT64) + rule.classes
        decoded = (previous + rule.limit).of(FLOAT)
        scratch = Scratch(memory.of(INT64), previous, decoded, (decoded + 4 * boxes).of(INT64))
        heap = MaxHeap(scratch.keys)
        best = Variable(constant(0))
        box_count = Variable(0)
        for number in loop(0, head_count):
            words = heads.of(INT64) + number * len(Head._fields)
            head = Head(Pointer(words[0]), words[1], words[2], words[3], words[4], words[5], Pointer(words[6]))
            for place, kind in enumerate(self.kinds):
                with when(head.kind.equals(place)):
                    self._filter(head, kind, rule, scratch.boxes, box_count, heap, best)
        heap.build()
        kept.total.store(self._suppress(heap, rule, scratch, kept.records).convert("trunc", INT32))
        kept.best_score.store(best.value)

    def _filter(
        self, head: Head, kind: HeadKind, rule: Rule, boxes: Pointer, count: Variable, heap: "MaxHeap", best: Variable
    ) -> None:
        least_conf = rule.confs[0]
        channel = objectness_channel(kind)
        for cell in loop(0, head.rows * head.columns):
            for anchor in loop(0, head.anchors):
                raw = head.raw + cell * head.pitch + anchor * (channel + 1 + rule.classes)
                objectness = activate(raw[channel], "logistic")
                with when(objectness > minimum(best.value, least_conf)):  # no score can exceed its box's objectness
                    (boxes + 4 * count.value).store(_decoded(raw, head, kind, cell, anchor))
                    score_of = _scorer(raw, kind, objectness, rule.classes)
                    winner = Variable(0)
                    for index in loop(0, rule.wanted_count):
                        class_id = rule.wanted.of(INT64)[index]
                        score = score_of(class_id)
                        best.value = maximum(best.value, score)
                        with when(score > rule.confs[1 + class_id]):
                            key = _key(score, count.value * rule.classes + class_id)
                            for is_agnostic in either(rule.agnostic > 0):
                                if is_agnostic:
                                    winner.value = maximum(winner.value, key)
                                else:
                                    heap.append(key)
                    with when(winner.value > 0):
                        heap.append(winner.value)
                    count.value += 1

    def _suppress(self, heap: "MaxHeap", rule: Rule, scratch: Scratch, kept: Pointer) -> Value:
        """Returns how many boxes it kept."""
        threshold = rule.overlap[0]
        diou_beta = rule.overlap[1]
        newest = scratch.newest
        previous = scratch.previous
        for class_id in loop(0, rule.classes):
            (newest + class_id).store(constant(-1, INT64))
        count = Variable(0)
        with repeat_while(lambda: (heap.size.value > 0) & (count.value < rule.limit)):
            score, place = _unpacked(heap.pop())
            class_id = place % rule.classes
            box = (scratch.boxes + place // rule.classes * 4).load(4)
            group = select(rule.agnostic > 0, 0, class_id)
            rival = Variable(select(threshold < 1, newest[group], -1))
            overlap = Variable(constant(0))
            with repeat_while(lambda: (rival.value >= 0) & (overlap.value <= threshold)):
                other = (kept + RECORD_WORDS * rival.value).load(4)
                overlap.value = maximum(constant(0), _iou(box, other))  # NaN becomes 0
                with when((overlap.value > threshold) & (diou_beta > 0)):
                    overlap.value -= _distance_penalty(box, other, diou_beta)
                rival.value = previous[rival.value]
            with when(overlap.value <= threshold):
                record = kept + RECORD_WORDS * count.value
                record.store(box)
                (record + 4).store(score)
                (record + 5).store(class_id.convert("sitofp", FLOAT))
                (previous + count.value).store(newest[group])
                (newest + group).store(count.value)
                count.value += 1
        return count.value


class MaxHeap:
    def __init__(self, keys: Pointer) -> None:
        self._keys = keys
        self.size = Variable(0)

    def append(self, key: Value) -> None:
        """Add a key anywhere. `build` puts them in order."""
        (self._keys + self.size.value).store(key)
        self.size.value += 1

    def build(self) -> None:
        parents = self.size.value // 2
        for step in loop(0, parents):
            place = parents - 1 - step
            self._sift_down(self._keys[place], place)

    def pop(self) -> Value:
        top = self._keys[0]
        self.size.value -= 1
        self._sift_down(self._keys[self.size.value], constant(0, INT64))
        return top

    def _sift_down(self, key: Value, start: Value) -> None:
        last = self.size.value - 1
        hole = Variable(start)
        child = Variable(2 * start + 1)
        with repeat_while(lambda: child.value <= last):
            sibling = minimum(child.value + 1, last)
            larger = select(self._keys[sibling] > self._keys[child.value], sibling, child.value)
            child.value = last + 1
            with when(self._keys[larger] > key):
                (self._keys + hole.value).store(self._keys[larger])
                hole.value = larger
                child.value = 2 * larger + 1
        (self._keys + hole.value).store(key)


def _key(score: Value, place: Value) -> Value:
    """The bits of positive floats are in the floats' order. Among equal scores, the earliest place wins."""
    return (score.convert("bitcast", INT32).convert("zext", INT64) << 32) + (LOW_HALF - place)


def _unpacked(key: Value) -> tuple[Value, Value]:
    score = (key >> 32).convert("trunc", INT32).convert("bitcast", FLOAT)
    return score, LOW_HALF - (key & LOW_HALF)


def _decoded(raw: Pointer, head: Head, kind: HeadKind, cell: Value, anchor: Value) -> Value:
    stride = head.geometry[0]
    scale_xy = head.geometry[1]
    box = raw.load(8).shuffle(range(0, 8, 2)) if kind == "gaussian" else raw.load(4)
    corner = vector([cell % head.columns, cell // head.columns]).convert("sitofp", FLOAT)
    centre = (corner + (activate(box.shuffle([0, 1]), "logistic") - 0.5) * scale_xy + 0.5) * stride
    if kind == "new_coords":
        root = 2 * activate(box.shuffle([2, 3]), "logistic")
        growth = root * root
    else:
        growth = exp(minimum(box.shuffle([2, 3]), MAX_LOG_SIZE))
    size = (head.geometry + 2 + 2 * anchor).load(2) * growth
    return (centre - size * 0.5).shuffle(range(4), centre + size * 0.5)


def _scorer(raw: Pointer, kind: HeadKind, objectness: Value, classes: Value) -> Callable[[Value], Value]:
    """From a class id to one box's score for it. What the classes share is computed here, once."""
    logits = raw + objectness_channel(kind) + 1
    if kind == "region":
        largest = Variable(logits[0])
        total = Variable(constant(0))
        for class_id in loop(1, classes):
            largest.value = maximum(largest.value, logits[class_id])
        for class_id in loop(0, classes):
            total.value += exp(logits[class_id] - largest.value)
        return lambda class_id: objectness * (exp(logits[class_id] - largest.value) / total.value)
    if kind == "gaussian":
        doubts = activate(raw.load(8).shuffle(range(1, 8, 2)), "logistic")
        objectness *= 1 - (doubts[0] + doubts[1] + doubts[2] + doubts[3]) * 0.25
    return lambda class_id: objectness * activate(logits[class_id], "logistic")


def _iou(a: Value, b: Value) -> Value:
    width = maximum(minimum(a[2], b[2]) - maximum(a[0], b[0]), 0)
    height = maximum(minimum(a[3], b[3]) - maximum(a[1], b[1]), 0)
    shared = width * height
    return shared / maximum(_area(a) + _area(b) - shared, TINY)


def _distance_penalty(a: Value, b: Value, beta: Value) -> Value:
    """What the distance IoU takes from the IoU."""
    distance = diagonal = constant(0)
    for low, high in ((0, 2), (1, 3)):
        offset = (a[low] + a[high] - b[low] - b[high]) * 0.5
        side = maximum(a[high], b[high]) - minimum(a[low], b[low])
        distance += offset * offset
        diagonal += side * side
    return select(distance > 0, exp(beta * log(distance / maximum(diagonal, TINY))), 0)


def _area(box: Value) -> Value:
    return (box[2] - box[0]) * (box[3] - box[1])

"""Where labels go, so that in a crowd they cover neither each other nor the objects.

A place's cost is the objects that a label would hide there: the sum of the share of each that it covers.
"""

import math
from collections import defaultdict, deque

from yolov3.ops.size import Size

Rectangle = tuple[int, int, int, int]
MAX_COST = 0.2
BUCKETS = 36


class LabelLayout:
    def __init__(self, objects: list[Rectangle], image: Size, largest_label: Size) -> None:
        self._image = image
        self._reach = largest_label
        self._side = max(math.isqrt(image.width * image.height // BUCKETS), largest_label.height)
        # Each square of the image lists what a label could cover if its top left corner lay there, and what a pixel of
        # that costs. So a place is judged against its neighbours alone.
        self._buckets: dict[tuple[int, int], deque[tuple[int, int, int, int, float]]] = defaultdict(deque)
        for left, top, right, bottom in objects:
            self._add(left, top, right, bottom, 1 / ((right - left) * (bottom - top)))

    def place(self, box: Rectangle, width: int, may_cover: bool = False) -> tuple[int, int] | None:
        """Take the best corner for a label of `box`, if there is room. It never covers another label."""
        left, top, right, bottom = box
        height = self._reach.height
        last_x = max(self._image.width - width, 0)
        last_y = max(self._image.height - height, 0)
        places = (  # the further down this list, the less plain it is which box a label belongs to
            (left, top - height, 0),
            (left, top, 0.02),
            (right - width, top - height, 0.03),
            (right - width, top, 0.04),
            (left, bottom, 0.05),
            (left, bottom - height, 0.06),
            (right - width, bottom, 0.07),
            (right - width, bottom - height, 0.08),
        )
        best = None
        limit = math.inf if may_cover else MAX_COST
        for x, y, penalty in places:
            if penalty >= limit:
                break
            x = 0 if x < 0 else last_x if x > last_x else x
            y = 0 if y < 0 else last_y if y > last_y else y
            if (cost := self._cost(x, y, x + width, y + height, penalty, limit)) < limit:
                best = x, y
                limit = cost
        if best:
            self._add(*best, best[0] + width, best[1] + height, math.inf)
        return best

    def _cost(self, x1: int, y1: int, x2: int, y2: int, cost: float, limit: float) -> float:
        """It stops adding once it has reached `limit`."""
        for left, top, right, bottom, pixel_cost in self._buckets[x1 // self._side, y1 // self._side]:
            if top < y2 and y1 < bottom and left < x2 and x1 < right:
                cost += (min(x2, right) - max(x1, left)) * (min(y2, bottom) - max(y1, top)) * pixel_cost
                if cost >= limit:
                    break
        return cost

    def _add(self, left: int, top: int, right: int, bottom: int, pixel_cost: float) -> None:
        """The newest comes first, so that labels, which settle a cost at once, are met before objects."""
        side = self._side
        obstacle = left, top, right, bottom, pixel_cost
        columns = range(max(left - self._reach.width, 0) // side, min(right, self._image.width) // side + 1)
        for row in range(max(top - self._reach.height, 0) // side, min(bottom, self._image.height) // side + 1):
            for column in columns:
                self._buckets[column, row].appendleft(obstacle)

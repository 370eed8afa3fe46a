"""Work on several things at once, in order and in bounded memory."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Generic, TypeVar

CHUNK_ITEMS = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


def submit(pool: ThreadPoolExecutor, function: Callable[[Item], Result], item: Item) -> Callable[[], Result]:
    """Start `function(item)`, and return what gives its result.

    Once the main thread has ended, pools refuse work even from threads that live on. It is then done when asked for.
    """
    try:
        return pool.submit(function, item).result
    except RuntimeError:
        return partial(function, item)


class Shielded(Generic[Item]):
    """Items whose source may fail. Whoever reads ahead sees only an end, and raises the error when its turn comes."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._items = items
        self._failure: Exception | None = None

    def __iter__(self) -> Iterator[Item]:
        try:
            yield from self._items
        except Exception as error:
            self._failure = error

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """Like `Executor.map`, which would take every item before it gave the first result."""
    pool = ThreadPoolExecutor(workers, "yolov3")
    pending: deque[Callable[[], Result]] = deque()
    try:
        for item in items:
            pending.append(submit(pool, function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_chunks(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """`ordered_map` for work so short that waking a thread for each item would be much of it."""
    source = iter(items)
    chunks = iter(lambda: list(itertools.islice(source, CHUNK_ITEMS)), [])
    with closing(ordered_map(lambda chunk: [function(item) for item in chunk], chunks, workers)) as results:
        yield from itertools.chain.from_iterable(results)

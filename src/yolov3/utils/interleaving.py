"""Several generators at once, each on a thread of its own."""

import queue
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from typing import TypeVar

Item = TypeVar("Item")
POLL_SECONDS = 0.2  # on Windows, an endless wait would not hear Ctrl-C
STOPPING_SECONDS = 3


def interleave(
    sources: Sequence[Generator[Item, None, None]], stop: threading.Event
) -> Generator[Item | Exception, None, None]:
    """The items of all, as they come. A source that fails gives its error, and the others go on.

    A source goes on only when its last item has been dealt with, so nothing piles up. `stop` is set at the end, for
    sources that wait for something.
    """
    arrivals: queue.SimpleQueue[tuple[Item | Exception, threading.Semaphore] | None] = queue.SimpleQueue()
    turns = [threading.Semaphore(0) for _ in sources]

    def produce(source: Generator[Item, None, None], turn: threading.Semaphore) -> None:
        try:
            with closing(source):
                for item in source:
                    arrivals.put((item, turn))
                    turn.acquire()
                    if stop.is_set():
                        break
        except Exception as error:
            arrivals.put((error, turn))
        finally:
            arrivals.put(None)

    threads = [threading.Thread(None, produce, "yolov3-source", pair, daemon=True) for pair in zip(sources, turns)]
    running = len(threads)
    try:
        for thread in threads:
            thread.start()
        while running:
            with suppress(queue.Empty):
                if (arrival := arrivals.get(timeout=POLL_SECONDS)) is None:
                    running -= 1
                    continue
                item, turn = arrival
                yield item
                turn.release()
    finally:
        stop.set()
        for turn in turns:
            turn.release()
        deadline = time.monotonic() + STOPPING_SECONDS  # one may be stuck in opening a connection
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(max(deadline - time.monotonic(), 0))

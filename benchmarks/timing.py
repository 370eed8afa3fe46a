"""Timing that is fair on a noisy machine."""

import statistics
import time
from collections.abc import Callable, Mapping


def side_by_side(
    runners: Mapping[str, Callable[[], object]], rounds: int = 7, seconds: float = 0.3
) -> dict[str, float]:
    """Median milliseconds. The runners take turns, so that a slow spell falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for run in runners.values():
        run()
    for _ in range(rounds):
        for name, run in runners.items():
            time.sleep(0.05)  # lets the threads of the one before stop spinning
            deadline = time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                run()
                times[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.median(values) for name, values in times.items()}

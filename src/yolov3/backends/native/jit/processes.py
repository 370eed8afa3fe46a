"""Share work out over fresh Python processes. Threads would not help: llvmlite lets one at a time into LLVM.

`multiprocessing` would run the user's script again in each process, or fork one that has threads.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Thread
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
HELPER = (
    "import pickle, sys; function, items = pickle.load(sys.stdin.buffer);"
    "pickle.dump(list(map(function, items)), sys.stdout.buffer)"
)


def map_in_processes(function: Callable[[Item], Result], items: Sequence[Item], processes: int) -> list[Result]:
    """This process takes one share. It also does the share of any helper that fails, or that cannot be started."""
    if processes < 2 or not _runs_python():
        return list(map(function, items))
    results: dict[int, Result] = {}

    def delegate(share: range) -> None:
        with suppress(Exception):
            results.update(zip(share, _in_helper(function, [items[index] for index in share])))

    own, *others = (range(first, len(items), processes) for first in range(processes))
    helpers = [Thread(target=partial(delegate, share), daemon=True) for share in others]
    for helper in helpers:
        with suppress(RuntimeError):  # no more threads
            helper.start()
    results.update({index: function(items[index]) for index in own})
    for helper in filter(Thread.is_alive, helpers):
        helper.join()
    return [results[index] if index in results else function(item) for index, item in enumerate(items)]


def _runs_python() -> bool:
    """In a frozen or an embedding application, `sys.executable` is that application."""
    return not getattr(sys, "frozen", False) and Path(sys.executable or "").name.lower().startswith("python")


def _in_helper(function: Callable[[Item], Result], items: list[Item]) -> list[Result]:
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-P", "-c", HELPER],
        input=pickle.dumps((function, items)),
        env=os.environ | settings,
        capture_output=True,
        check=True,
    )
    return pickle.loads(done.stdout)

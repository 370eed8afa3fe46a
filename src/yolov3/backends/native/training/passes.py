"""A pass is one layer's work in one direction, over a whole batch. An executor plans passes and runs them."""

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from yolov3.backends.native.jit import compiler
from yolov3.backends.native.jit.compiler import Kernel
from yolov3.backends.native.kernels.direct import Window
from yolov3.backends.native.kernels.operands import FIRST_OPERAND, MAX_OPERANDS, Join, OperandRunner
from yolov3.backends.native.kernels.runner import CALL_WORDS, COUNTER_WORDS, SPACE_BITS
from yolov3.backends.native.memory import Arena, Space
from yolov3.backends.native.operations import Placed, call_table, split
from yolov3.backends.native.planning import Phase
from yolov3.backends.native.pool import give_way, run_parallel
from yolov3.backends.native.target import Target
from yolov3.utils.scratch import WORD, ScratchPool, address_of

# What stands for the address of each operand in a plan.
OPERANDS = [(FIRST_OPERAND + number) << SPACE_BITS for number in range(MAX_OPERANDS)]
JOBS_PER_THREAD = 8
PLANS_PER_PASS = 4  # upright and wide batches, each whole or the last of an epoch


class BatchSize(NamedTuple):
    images: int
    height: int
    width: int

    @property
    def pixels(self) -> int:
        return math.prod(self)

    def after(self, window: Window) -> "BatchSize":
        height, width = ((side + 2 * window.padding - window.span) // window.stride + 1 for side in self[1:])
        return BatchSize(self.images, height, width)

    def as_one_image(self) -> "BatchSize":
        return BatchSize(1, self.images * self.height, self.width)


class BatchMap(NamedTuple):
    """Floats [image, row, column, channel]."""

    address: int
    size: BatchSize
    channels: int

    def image(self, number: int) -> int:
        return self.address + number * self.size.height * self.size.width * self.channels * WORD


def place(source: BatchMap, result: BatchMap, image: int) -> Placed:
    return Placed(source.image(image), *source.size[1:], result.image(image), 0, *result.size[1:])


def by_image(start: int, stop: int, per_image: int) -> Iterable[tuple[int, int, int]]:
    """Cut a range of the whole batch's cells into (image, start, stop), which count within that image."""
    for image in range(start // per_image, math.ceil(stop / per_image)):
        first = image * per_image
        yield image, max(start - first, 0), min(stop - first, per_image)


class Resources:
    """What a plan may use."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.shared = Arena(Space.SHARED)
        self.private = Arena(Space.PRIVATE)

    def shares(self, count: int, least: int = 1, multiple: int = 1) -> Iterable[tuple[int, int]]:
        """Cut `count` things into ranges for jobs: equally many for each thread, and of `least` things if possible."""
        each = min(max(count // (least * self.threads), 1), JOBS_PER_THREAD)
        return split(0, count, each * self.threads, multiple)


class Pass(ABC):
    """Its docstring names its operands, in order."""

    @abstractmethod
    def kernels(self) -> list[Kernel]: ...

    @abstractmethod
    def phases(self, size: BatchSize, resources: Resources) -> list[Phase]:
        """`size` is that of the layer's input, whichever way the pass goes."""


class Program:
    """A pass at one size, as the tables that the runner reads."""

    def __init__(self, work: Pass, size: BatchSize, threads: int) -> None:
        resources = Resources(threads)
        phases = [phase for phase in work.phases(size, resources) if phase]
        jobs = [job for phase in phases for job in phase]
        self._phases, self._jobs = (np.cumsum([0, *map(len, groups)], dtype=np.int64) for groups in (phases, jobs))
        self._calls = call_table([call for job in jobs for call in job])
        self.tables = address_of(self._phases), len(phases), address_of(self._jobs), address_of(self._calls)
        self.counter_words = len(phases) * (threads + 2) * COUNTER_WORDS
        self.shared_words = resources.shared.words
        self.private_words = resources.private.words


class Executor:
    """Runs passes, which must all be given at the start so that they compile together, on up to `cores`."""

    def __init__(
        self, target: Target, passes: Collection[Pass], openmp: Callable | None = None, cores: int = 1
    ) -> None:
        self._runner = OperandRunner(target)
        self._join = Join(target)
        compiler.load([self._runner, self._join, *(kernel for work in passes for kernel in work.kernels())], cores)
        self._openmp = openmp
        self._program = lru_cache(PLANS_PER_PASS * len(passes))(Program)
        self._workspaces = ScratchPool()

    def run(self, work: Pass, size: BatchSize, operands: Sequence[int], threads: int) -> None:
        program = self._program(work, size, threads)
        workspace = self._workspaces.take(program.shared_words + threads * program.private_words)
        counters = compiler.pack([0]) * program.counter_words
        table = compiler.pack([*operands, *[0] * (MAX_OPERANDS - len(operands))])
        private = workspace.address + WORD * program.shared_words
        memory = counters.buffer_info()[0], workspace.address, private, WORD * program.private_words
        self._run_on_threads(threads, [threads, *program.tables, *memory, table.buffer_info()[0], 0, give_way()])
        self._workspaces.give_back(workspace)

    def _run_on_threads(self, threads: int, arguments: list[int]) -> None:
        if threads == 1:
            compiler.call(self._runner, 0, *arguments)
        elif self._openmp:
            call = compiler.pack([0, compiler.address(self._runner), *arguments, *[0] * CALL_WORDS])
            words = compiler.pack([call.buffer_info()[0]])
            self._openmp(compiler.address(self._join), words.buffer_info()[0], threads, 0)
        else:
            run_parallel(self._runner, threads, arguments)


@cache
def loaded_openmp() -> Any:
    """The function that runs another on the threads of the process's OpenMP library, or None without one.

    Those threads spin for a while after each of PyTorch's operations, and would take the cores from threads of ours.
    """
    with suppress(AttributeError, OSError, TypeError):
        parameters = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
        return ctypes.CFUNCTYPE(None, *parameters)(("GOMP_parallel", ctypes.CDLL(None)))
    return None

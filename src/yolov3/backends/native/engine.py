"""The engine as a back end."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import groupby

import numpy as np

from yolov3.backends.base import Backend
from yolov3.backends.native.convolution import Convolution
from yolov3.backends.native.jit import compiler
from yolov3.backends.native.kernels.gemm import LINE
from yolov3.backends.native.kernels.runner import COUNTER_WORDS, CallEach, Runner
from yolov3.backends.native.kernels.simple import Move
from yolov3.backends.native.lowering import Lowering
from yolov3.backends.native.memory import round_up
from yolov3.backends.native.operations import Call, Operation, call_table
from yolov3.backends.native.planning import Plan
from yolov3.backends.native.pool import borrowed_threads, give_way, pool_kernels
from yolov3.backends.native.selection import BatchSelection, RawHead, selection_kernel
from yolov3.backends.native.target import Target, host_target
from yolov3.model.model import Model
from yolov3.ops.candidates import Selection, Thresholds
from yolov3.ops.size import Size
from yolov3.utils.cores import usable_cores
from yolov3.utils.parallel import ordered_map
from yolov3.utils.scratch import WORD, Block, ScratchPool, address_of, aligned_zeros

BITS = {"int8": 8, "int16": 16, "fp32": 32}
MAX_PACKING_THREADS = 4  # each holds one layer's float weights
# A batch saves only Python's work between images. It is kept short, so that all cores finish a folder together.
BATCH_FLOPS = 80e9
MAX_BATCH = 32


class Engine(Backend):
    """Runs a model on this processor. Any number of threads may call it at once."""

    needs_batches = False

    def __init__(
        self, model: Model, precision: str = "int16", threads: int | None = None, target: Target | None = None
    ) -> None:
        super().__init__(model)
        self.target = target or host_target()
        self.threads = self.workers = threads or usable_cores()
        flops = sum(model.graph.flops(model.size).values())
        self.batch_size = min(max(int(BATCH_FLOPS / max(flops, 1)), 1), MAX_BATCH)
        lowered = Lowering(model.graph, model.size, self.target, BITS[precision])
        self.operations = lowered.operations
        self.description = self._describe()
        self._runner = Runner(self.target)
        self._call_each = CallEach(self.target)
        move = Move(self.target)
        layers = [kernel for operation in self.operations for kernel in operation.kernels()]
        select = selection_kernel(self.head_layouts)
        compiler.load([self._runner, self._call_each, move, select, *pool_kernels(), *layers], self.threads)
        self._storage = self._allocate_weights()
        self.load_weights(model)
        self._workspaces = ScratchPool()
        self._results = ScratchPool()
        self.plan = lru_cache(maxsize=64)(partial(Plan, model.graph, self.operations, lowered.outputs, move))

    def forward(self, batch: np.ndarray, threads: int | None = None) -> list[np.ndarray]:
        threads = threads or self.threads
        batch = np.ascontiguousarray(batch)
        size = Size(batch.shape[2], batch.shape[1])
        # While there is an image for every thread, each takes its own, and none waits for another.
        apart = len(batch) - len(batch) % threads if threads > 1 else 0
        plan = self.plan(size, 1 if apart == len(batch) else threads)
        results = np.empty((len(batch), plan.result.words), np.float32)

        def run_image(index: int, plan: Plan) -> None:
            self.run(plan, address_of(batch[index]), address_of(results[index]))

        if apart:
            list(ordered_map(partial(run_image, plan=self.plan(size, 1)), range(apart), threads))
        for index in range(apart, len(batch)):
            run_image(index, plan)
        outputs = []
        for output in plan.outputs:
            whole = results[:, output.start : output.start + math.prod(output.shape)].reshape(len(batch), *output.shape)
            outputs.append(whole[..., output.channels])
        return outputs

    def detect(self, batch: np.ndarray, thresholds: Thresholds, threads: int | None = None) -> list[Selection]:
        """The heads of each image are read while they are in the cache, and never become arrays."""
        if not len(batch):
            return []
        batch = np.ascontiguousarray(batch)
        plan = self.plan(Size(batch.shape[2], batch.shape[1]), threads or self.threads)
        result = self._results.take(plan.result.words)
        heads = [RawHead(result.address + WORD * (x.start + x.channels.start), *x.shape) for x in plan.outputs]
        selection = BatchSelection(self._selector, heads, thresholds, len(batch))
        with self._network_calls(plan, address_of(batch), len(batch), result.address) as (network_calls, _):
            calls: list[Call] = []
            for image, network_call in enumerate(network_calls):
                calls += network_call, selection.call(image)
            self._make(calls)
        self._results.give_back(result)
        return selection.results()

    def run(self, plan: Plan, image: int, result: int) -> np.ndarray:
        """Run the image at one address into the result at another. Returns the clock at the end of each phase."""
        with self._network_calls(plan, image, 1, result) as (calls, counters):
            self._make(calls)
        return counters[0, :, -1, 0]

    @contextmanager
    def _network_calls(
        self, plan: Plan, images: int, count: int, result: int
    ) -> Iterator[tuple[list[Call], np.ndarray]]:
        """A call for each of `count` images that lie one after another, and the counters that the calls use."""
        workspace = self._workspaces.take(plan.shared.words + plan.threads * plan.private.words)
        maps = workspace.address, workspace.address + WORD * plan.shared.words, WORD * plan.private.words
        counters = Block.of(np.zeros((count, len(plan.phases) - 1, plan.threads + 2, COUNTER_WORDS), np.int64))
        with borrowed_threads(plan.threads) as threads:
            calls = []
            for index in range(count):
                own_counters = counters.address + index * counters.array.strides[0]
                image = images + index * plan.image_bytes
                arguments = plan.threads, *plan.tables, own_counters, *maps, image, result, give_way()
                calls.append(threads.call(self._runner, arguments))
            yield calls, counters.array
        self._workspaces.give_back(workspace)

    def _make(self, calls: list[Call]) -> None:
        compiler.run(self._call_each, call_table(calls), len(calls))

    def load_weights(self, model: Model) -> None:
        def load_layer(operations: list[Operation]) -> None:
            weights = model.weights[operations[0].layer]
            for operation in operations:
                operation.load(weights, self._storage[operation])

        layers = [list(group) for _, group in groupby(self._storage, lambda operation: operation.layer)]
        list(ordered_map(load_layer, layers, min(self.threads, MAX_PACKING_THREADS)))

    def _allocate_weights(self) -> dict[Operation, np.ndarray]:
        """One block for all, in the order in which they are read."""
        weighted = [part for operation in self.operations for part in operation.parts if part.weight_words]
        starts = np.cumsum([0, *(round_up(operation.weight_words, LINE) for operation in weighted)])
        block = aligned_zeros(starts[-1])
        return {operation: block[start : start + operation.weight_words] for operation, start in zip(weighted, starts)}

    def _describe(self) -> str:
        """A precision is a permission: narrow types are used only where this processor is quicker with them."""
        used_bits = [op.gemm.dtype.bits for op in self.operations if isinstance(op, Convolution)]
        precision = next(name for name, bits in BITS.items() if bits == min(used_bits, default=32))
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return f"native engine, {precision}, {self.target.name}, {threads}"

"""Loops, branches and variables inside a kernel. The Python body of each runs once, to write its code."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Literal

from llvmlite import ir

from yolov3.backends.native.jit.values import ADDRESS, FLOAT, INT64, Index, Pointer, Value, builder, constant, integer


class Variable:
    """A value that changes from one turn of a loop to the next. LLVM keeps it in a register."""

    def __init__(self, start: Index) -> None:
        start = integer(start)
        self._slot = stack(start.ir.type, 1)
        self.value = start

    @property
    def value(self) -> Value:
        return self._slot.load(None)

    @value.setter
    def value(self, new: Value) -> None:
        self._slot.store(new)


def stack(element: Any, count: int) -> Pointer:
    """Room for a few elements, for as long as the kernel runs."""
    with builder().goto_entry_block():
        slot = builder().alloca(element, None if count == 1 else count)
    slot.type = ADDRESS  # llvmlite would otherwise hold every access to one type
    return Pointer(Value(slot), element)


def table(values: Sequence[float]) -> Pointer:
    """Read-only floats that are part of the kernel."""
    module = builder().module
    kind = ir.ArrayType(FLOAT, len(values))
    array = ir.GlobalVariable(module, kind, module.get_unique_name("table"))
    array.initializer = kind(list(values) if any(values) else None)
    array.linkage = "private"
    array.global_constant = True
    array.align = 64
    return Pointer(Value(builder().ptrtoint(array, INT64)))


def zeros(count: int) -> Pointer:
    """What stands in for a pixel outside the image."""
    return table([0.0] * count)


@contextmanager
def repeat_while(condition: Callable[[], Value]) -> Iterator[None]:
    test, body, after = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)
    builder().position_at_end(test)
    builder().cbranch(condition().ir, body, after)
    builder().position_at_end(body)
    yield
    builder().branch(test)
    builder().position_at_end(after)


def loop(start: Index, stop: Index, step: int = 1) -> Iterator[Value]:
    """Like `range`."""
    counter = Variable(start)
    with repeat_while(lambda: counter.value < stop):
        yield counter.value
        counter.value += step


@contextmanager
def when(condition: Value | Literal[True]) -> Iterator[None]:
    with nullcontext() if condition is True else builder().if_then(condition.ir):
        yield


def keep_order() -> None:
    """Stop LLVM from moving loads up past this point, which would spill a kernel that uses every register."""
    builder().asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


def either(condition: Value) -> Iterator[bool]:
    """Write the body twice, once for each outcome, so that it can treat the outcome as a constant."""
    with builder().if_else(condition.ir) as branches:
        for outcome, branch in zip((True, False), branches):
            with branch:
                yield outcome


def spans(count: int, width: int, unroll: int = 1) -> Iterator[tuple[Index, int]]:
    """Cover `count` elements with (start, length) pieces of `width`, and a shorter one for what is left."""
    turn = width * unroll
    looped = count // turn * turn if count >= 2 * turn else 0
    if looped:
        for first in loop(0, looped, turn):
            yield from ((first + offset, width) for offset in range(0, turn, width))
    yield from ((first, min(width, count - first)) for first in range(looped, count, width))


def runtime_spans(start: Value, stop: Value, width: int) -> Iterator[tuple[Value, int]]:
    """Like `spans`, for a count that is not known yet. What is left goes one by one."""
    middle = stop - (stop - start) % width
    yield from ((first, width) for first in loop(start, middle, width))
    yield from ((first, 1) for first in loop(middle, stop))


def cells(start: Value, stop: Value, across: Value) -> Iterator[tuple[Value, Value, Value]]:
    """The number, row and column of cells `start` to `stop` of a grid, without a division for each."""
    row = Variable(start // across)
    column = Variable(start % across)
    for cell in loop(start, stop):
        yield cell, row.value, column.value
        column.value += 1
        with when(column.value.equals(across)):
            row.value = row.value + 1
            column.value = constant(0, across.element)

"""Numbers, vectors and pointers inside a kernel."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any, NamedTuple, Union

from llvmlite import ir

BYTE = ir.IntType(8)
INT16 = ir.IntType(16)
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
FLOAT = ir.FloatType()
ADDRESS = ir.PointerType()

Number = Union["Value", int, float]
Index = Union["Value", int]

current_builder: ContextVar[Any] = ContextVar("builder")
builder = current_builder.get


def _operator(on_integers: str, on_floats: str = "", reflected: bool = False) -> Callable[["Value", Number], "Value"]:
    def apply(self: "Value", other: Number) -> "Value":
        a, b = _alike(other, self) if reflected else _alike(self, other)
        if a.element == FLOAT:  # "contract" lets a multiplication and an addition become one instruction
            return Value(getattr(builder(), on_floats)(a.ir, b.ir, flags=("contract",)))
        return Value(getattr(builder(), on_integers)(a.ir, b.ir))

    return apply


def _comparison(symbol: str) -> Callable[["Value", Number], "Value"]:
    def compare(self: "Value", other: Number) -> "Value":
        a, b = _alike(self, other)
        return Value((builder().fcmp_ordered if a.element == FLOAT else builder().icmp_signed)(symbol, a.ir, b.ir))

    return compare


class Value:
    """A number or a vector that is known only when the kernel runs. Scalars broadcast, as in NumPy."""

    def __init__(self, value: Any) -> None:
        self.ir = value
        self.lanes: int | None = getattr(value.type, "count", None)  # None for a scalar
        self.element = value.type.element if self.lanes else value.type

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__ = _operator("sub", "fsub")
    __rsub__ = _operator("sub", "fsub", reflected=True)
    __truediv__ = _operator("", "fdiv")
    __rtruediv__ = _operator("", "fdiv", reflected=True)
    __floordiv__ = _operator("udiv")
    __mod__ = _operator("urem")  # of values that are not negative
    __and__ = _operator("and_")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("ashr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __neg__(self) -> "Value":
        return Value(builder().fneg(self.ir))

    def __abs__(self) -> "Value":
        return intrinsic("llvm.fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("this is not known until the kernel runs: use when() or select()")

    def __getitem__(self, lane: int) -> "Value":
        return Value(builder().extract_element(self.ir, INT32(lane)))

    def convert(self, instruction: str, element: Any) -> "Value":
        """Apply an LLVM cast, such as sitofp or trunc, to each lane."""
        return Value(getattr(builder(), instruction)(self.ir, _type(element, self.lanes)))

    def view(self, element: Any, lanes: int) -> "Value":
        """The same bits as another kind of vector."""
        return Value(builder().bitcast(self.ir, _type(element, lanes)))

    def shuffle(self, lanes: Iterable[int], other: Union["Value", None] = None) -> "Value":
        """Pick lanes. Those past the end come from `other`, or are zero."""
        second = _zero(self.ir.type) if other is None else other.ir
        return Value(builder().shuffle_vector(self.ir, second, _lane_numbers(tuple(lanes))))

    def resized(self, lanes: int) -> "Value":
        """Cut short, or filled up with zeros."""
        return self if lanes == self.lanes else self.shuffle(min(lane, self.lanes or 0) for lane in range(lanes))

    def broadcast(self, lanes: int | None) -> "Value":
        return self if self.lanes or not lanes else vector([self]).shuffle([0] * lanes)


class Pointer:
    """An address, and the type of the elements there. Adding to it steps by elements."""

    def __init__(self, address: Value, element: Any = FLOAT) -> None:
        self.ir = address.ir if address.element == ADDRESS else builder().inttoptr(address.ir, ADDRESS)
        self.element = element

    def __add__(self, count: Index) -> "Pointer":
        return Pointer(Value(builder().gep(self.ir, [integer(count).ir], source_etype=self.element)), self.element)

    def __getitem__(self, index: Index) -> Value:
        return (self + index).load(None)

    def address(self) -> Value:
        return Value(builder().ptrtoint(self.ir, INT64))

    def of(self, element: Any) -> "Pointer":
        return Pointer(Value(self.ir), element)

    def load(self, lanes: int | None) -> Value:
        return Value(builder().load(self.ir, typ=_type(self.element, lanes), align=1))

    def store(self, value: Value) -> None:
        builder().store(value.ir, self.ir, align=1)

    def if_else(self, condition: Value, other: "Pointer") -> "Pointer":
        return Pointer(Value(builder().select(condition.ir, self.ir, other.ir)), self.element)

    def prefetch(self) -> None:
        """Start fetching a cache line into the second level. It cannot fault."""
        read, level, data = (constant(flag, INT32) for flag in (0, 2, 1))
        call("llvm.prefetch.p0", ir.VoidType(), Value(self.ir), read, level, data)


class Strided(NamedTuple):
    """Rows at equal distances. Calling it gives one of them."""

    first: Pointer
    pitch: Index  # elements from one row to the next

    def __call__(self, row: Index) -> Pointer:
        return self.first + row * self.pitch


def constant(number: float, element: Any = FLOAT, lanes: int | None = None) -> Value:
    number = float(number) if element == FLOAT else int(number)
    return Value(_constant(number, math.copysign(1, number), element, lanes))


def integer(number: Index) -> Value:
    return number if isinstance(number, Value) else constant(number, INT64)


def vector(scalars: Sequence[Value]) -> Value:
    result = _zero(_type(scalars[0].element, len(scalars)))
    for lane, scalar in enumerate(scalars):
        result = builder().insert_element(result, scalar.ir, INT32(lane))
    return Value(result)


def joined(vectors: Sequence[Value]) -> Value:
    """One long vector."""
    result, *rest = vectors
    for part in rest:
        lanes = result.lanes or 1
        result = result.shuffle(range(lanes + (part.lanes or 1)), part.resized(lanes))
    return result


def select(condition: Value, yes: Number, no: Number) -> Value:
    return Value(builder().select(condition.ir, *(value.ir for value in _alike(yes, no))))


def maximum(a: Value, b: Number) -> Value:
    """Like `minimum`, it passes on a NaN in `a`."""
    return select(a < b, b, a)


def minimum(a: Value, b: Number) -> Value:
    return select(a > b, b, a)


def call(name: str, result: Any, *arguments: Value) -> Value:
    module = builder().module
    kind = ir.FunctionType(result, [argument.ir.type for argument in arguments])
    function = module.globals.get(name) or ir.Function(module, kind, name)
    return Value(builder().call(function, [argument.ir for argument in arguments]))


def intrinsic(name: str, *floats: Number) -> Value:
    """One of LLVM's functions of floats, or of vectors of them."""
    first, *rest = _alike(*floats)
    return call(f"{name}.{f'v{first.lanes}' if first.lanes else ''}f32", first.ir.type, first, *rest)


def multiply_add(a: Number, b: Number, c: Number) -> Value:
    """a × b + c. LLVM fuses that by itself, except in a sum that is carried round a loop."""
    return intrinsic("llvm.fmuladd", a, b, c)


# Making constants and spelling them out is half of the work of writing a kernel, and each remembers its text.
@lru_cache(maxsize=4096)
def _constant(number: float, sign: float, element: Any, lanes: int | None) -> Any:
    """`sign` keeps -0.0 apart from 0.0 in the cache."""
    return ir.Constant(_type(element, lanes), [number] * lanes if lanes else number)


@lru_cache(maxsize=1024)
def _lane_numbers(lanes: tuple[int, ...]) -> Any:
    return ir.Constant(_type(INT32, len(lanes)), list(lanes))


@cache
def _zero(kind: Any) -> Any:
    return kind(None)


@cache
def _type(element: Any, lanes: int | None) -> Any:
    return ir.VectorType(element, lanes) if lanes else element


def _alike(*numbers: Number) -> list[Value]:
    values = [number for number in numbers if isinstance(number, Value)]
    lanes = max(value.lanes or 0 for value in values)
    return [x.broadcast(lanes) if isinstance(x, Value) else constant(x, values[0].element, lanes) for x in numbers]

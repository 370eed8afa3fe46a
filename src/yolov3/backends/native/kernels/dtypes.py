"""The three data types that matrices are multiplied in.

Each packs its values into 32-bit words, so that one vector lane holds one word of one filter in any type.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from llvmlite import ir

from yolov3.backends.native.jit.values import BYTE, FLOAT, INT16, INT32, Value, call, intrinsic, maximum, multiply_add
from yolov3.backends.native.kernels.activation import ROUNDER
from yolov3.backends.native.target import Target

INT16_PEAK = 32700  # a little under 2^15, for rounding
FLOOR = 1e-32  # keeps the scale of a row of zeros above zero


@dataclass(frozen=True)
class DType(ABC):
    target: Target
    bits: ClassVar[int]
    has_starting_sums: ClassVar[bool] = False  # one for each filter

    @property
    def element(self) -> ir.Type:
        return ir.IntType(self.bits) if self.is_quantized else FLOAT

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def is_quantized(self) -> bool:
        return isinstance(self, Quantized)

    def words(self, depth: int) -> int:
        return math.ceil(depth / self.per_word)

    @abstractmethod
    def accumulate(self, sums: Value, a: Value, b: Value) -> Value:
        """To each lane of `sums`, add the products of the values in that lane's words of `a` and `b`."""


@dataclass(frozen=True)
class Float32(DType):
    bits = 32

    def accumulate(self, sums: Value, a: Value, b: Value) -> Value:
        return multiply_add(a, b, sums)


@dataclass(frozen=True)
class Quantized(DType):
    """Integers, with a scale for each row and each filter. A row's scale comes from a statistic of its values."""

    zero_point: ClassVar[int] = 0

    @abstractmethod
    def measure(self, so_far: Value, x: Value) -> Value:
        """The statistic, updated with the values `x`."""

    @abstractmethod
    def merge(self, a: Value, b: Value) -> Value:
        """The statistic of two parts of a row together."""

    @abstractmethod
    def row_scale(self, measured: Value) -> Value: ...

    @abstractmethod
    def filter_scale(self, squares: Value, largest: Value, depth: Value) -> Value: ...


@dataclass(frozen=True)
class Int16(Quantized):
    """A row is scaled to a fixed L2 norm. By Cauchy-Schwarz, its product with a filter then fits 32 bits."""

    bits = 16
    row_norm: ClassVar[int] = INT16_PEAK
    filter_peak: ClassVar[int] = INT16_PEAK

    def measure(self, so_far: Value, x: Value) -> Value:
        return multiply_add(x, x, so_far)

    def merge(self, a: Value, b: Value) -> Value:
        return a + b

    def row_scale(self, measured: Value) -> Value:
        return intrinsic("llvm.sqrt", measured + FLOOR) * (1 / self.row_norm)

    def filter_scale(self, squares: Value, largest: Value, depth: Value) -> Value:
        rounding = intrinsic("llvm.sqrt", depth.convert("sitofp", FLOAT)) / 2  # the most that it can add to a norm
        norm = 0.999 * 2**31 / (self.row_norm + rounding) - rounding
        return maximum(intrinsic("llvm.sqrt", squares + FLOOR) * (1 / norm), largest * (1 / self.filter_peak))

    def accumulate(self, sums: Value, a: Value, b: Value) -> Value:
        if _has_vnni_instructions(self.target):
            return _vnni("vpdpwssd", sums, a, b)
        return sums + _products(a, b, INT16, "sext")  # LLVM recognises pmaddwd in this


@dataclass(frozen=True)
class PairedInt16(Int16):
    """Winograd's inner product, which takes two words at a time: a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) − a₀a₁ − b₀b₁.

    The last two terms are summed once for each row and each filter, so two additions replace a multiplication. In
    integers the result is exact, provided that a row's value plus a filter's fits 16 bits.
    """

    has_starting_sums = True
    row_norm = 42_000
    row_peak: ClassVar[int] = 19_000
    filter_peak = INT16_PEAK - row_peak

    def least_row_scale(self, largest_measure: Value) -> Value:
        """No value's square exceeds the sum of squares in its lane."""
        return intrinsic("llvm.sqrt", largest_measure) * (1 / self.row_peak)

    def accumulate_pair(self, sums: Value, a: Sequence[Value], b: Sequence[Value]) -> Value:
        return self.accumulate(sums, _sum_of_halves(a[0], b[1]), _sum_of_halves(a[1], b[0]))

    def accumulate_own_pairs(self, sums: Value, words: Value) -> Value:
        """Add a₀a₁ for each pair among a row's `words`."""
        lanes = self.target.lanes
        seconds = words.shuffle(lanes if lane % 2 else lane + 1 for lane in range(lanes))
        return self.accumulate(sums, words, seconds)


@dataclass(frozen=True)
class Int8(Quantized):
    """A row is scaled by its largest value, and moved up by 128 because the instruction wants one side unsigned."""

    bits = 8
    zero_point = 128
    has_starting_sums = True

    def measure(self, so_far: Value, x: Value) -> Value:
        return self.merge(so_far, abs(x))

    def merge(self, a: Value, b: Value) -> Value:
        # As integers, positive floats keep their order, and NaN comes last.
        return maximum(a.convert("bitcast", INT32), b.convert("bitcast", INT32)).convert("bitcast", FLOAT)

    def row_scale(self, measured: Value) -> Value:
        return measured * (1 / 127) + FLOOR

    def filter_scale(self, squares: Value, largest: Value, depth: Value) -> Value:
        return self.row_scale(largest)

    def accumulate(self, sums: Value, a: Value, b: Value) -> Value:
        if _has_vnni_instructions(self.target):
            return _vnni("vpdpbusd", sums, a, b)
        return sums + _products(a, b, BYTE, "zext")


def rounded(x: Value, offset: int = 0) -> Value:
    """The nearest integer to x + offset, in the low 22 bits of each lane."""
    return (x + (ROUNDER + offset)).convert("bitcast", INT32)


def low_bits(words: Value, element: ir.IntType) -> Value:
    """As a shuffle, since LLVM truncates two vectors with three instructions instead of one."""
    per_word = 32 // element.width
    count = (words.lanes or 1) * per_word
    return words.view(element, count).shuffle(range(0, count, per_word))


def _sum_of_halves(a: Value, b: Value) -> Value:
    lanes = a.lanes or 1
    return (a.view(INT16, 2 * lanes) + b.view(INT16, 2 * lanes)).view(INT32, lanes)


def _products(a: Value, b: Value, element: ir.IntType, extend_a: str) -> Value:
    per_word = 32 // element.width
    count = (a.lanes or 1) * per_word
    products = a.view(element, count).convert(extend_a, INT32) * b.view(element, count).convert("sext", INT32)
    first, *rest = (products.shuffle(range(start, count, per_word)) for start in range(per_word))
    return sum(rest, first)


def _has_vnni_instructions(target: Target) -> bool:
    """Without them the plain form gives the same sums, which lets any processor test a VNNI target's kernels."""
    return target.has_vnni and (target.has("avx512vnni") or (target.has("avxvnni") and target.lanes == 8))


def _vnni(instruction: str, sums: Value, a: Value, b: Value) -> Value:
    return call(f"llvm.x86.avx512.{instruction}.{32 * (sums.lanes or 1)}", sums.ir.type, sums, a, b)

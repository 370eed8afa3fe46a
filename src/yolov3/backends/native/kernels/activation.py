"""Activations on vectors."""

import math

from yolov3.backends.native.jit.values import FLOAT, INT32, Value, maximum, minimum
from yolov3.model.layers import LEAKY_SLOPE, Activation

# Adding this to a float rounds it to a whole number, which is left in the low bits.
ROUNDER = 1.5 * 2**23


def activate(x: Value, activation: Activation) -> Value:
    match activation:
        case "linear":
            return x
        case "leaky":
            return maximum(x, x * LEAKY_SLOPE)
        case "relu":
            return maximum(x, 0)
        case "relu6":
            return minimum(maximum(x, 0), 6)
        case "logistic":
            return 1 / (1 + exp(-x))
        case "tanh":
            return 2 / (1 + exp(x * -2)) - 1
        case "swish":
            return x / (1 + exp(-x))
        case "mish":  # tanh(log(1 + e)) = n / (n + 2), where n = e (e + 2)
            e = exp(minimum(x, 20))
            n = e * (e + 2)
            return x * n / (n + 2)
        case "hard_sigmoid":
            return minimum(maximum(x * (1 / 6) + 0.5, 0), 1)
        case "hard_swish":
            return x * activate(x, "hard_sigmoid")
        case "hard_mish":
            return x * minimum(maximum(x * 0.5 + 1, 0), 1)


def exp(x: Value) -> Value:
    """e^x = 2^k e^r, with k whole and r small enough for a short Taylor series."""
    x = minimum(maximum(x, -60), 60)
    rounded = x * math.log2(math.e) + ROUNDER
    rest = x - (rounded - ROUNDER) * math.log(2)
    series = rest * (1 / 720) + 1 / 120
    for order in range(4, -1, -1):
        series = series * rest + 1 / math.factorial(order)
    return series * ((rounded.convert("bitcast", INT32) + 127) << 23).convert("bitcast", FLOAT)


def log(x: Value) -> Value:
    """Of a positive x = 2^k m, with m in 1..2. log(m) is twice the atanh of (m - 1) / (m + 1), a short series."""
    bits = x.convert("bitcast", INT32)
    exponent = (bits >> 23) - 127
    mantissa = (bits - (exponent << 23)).convert("bitcast", FLOAT)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * ratio * (1 / 13) + 1 / 11
    for order in range(9, 0, -2):
        series = series * ratio * ratio + 1 / order
    return exponent.convert("sitofp", FLOAT) * math.log(2) + 2 * ratio * series

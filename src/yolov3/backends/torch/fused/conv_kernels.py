"""Convolutions, each with its bias, activation and residual sum in its one store.

Maps are float16 [N, H, W, C], with C padded to a multiple of 16. A kernel sees its output as a matrix with a row for
each pixel of the whole batch and a column for each filter, and each program computes one tile of that.
"""

import triton
import triton.language as tl

# Triton would otherwise compile a kernel anew where one of these is 1 or a multiple of 16.
GEOMETRY = ["pixels", "height", "width", "out_height", "out_width", "stride"]


@triton.jit(do_not_specialize=GEOMETRY)
def implicit_gemm(
    x: tl.tensor,
    weights: tl.tensor,  # [filters, SIZE, SIZE, channels]
    bias: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    stride: tl.tensor,
    channels: tl.tensor,
    filters: tl.tensor,
    slope: tl.tensor,
    ceiling: tl.tensor,
    SIZE: tl.constexpr,
    PADDING: tl.constexpr,
    DILATION: tl.constexpr,
    CURVE: tl.constexpr,
    ADDS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """A matrix product on tensor cores, whose left side is gathered from the map as im2col would lay it out."""
    row, column = _tile(filters, ROWS, COLUMNS)
    top, left, corner = _window(row, height, width, out_height, out_width, stride, PADDING)
    lane = tl.arange(0, DEPTH)
    window = x + (corner * channels)[:, None] + lane[None, :]
    panel = weights + (column % filters * (SIZE * SIZE * channels))[None, :] + lane[:, None]
    sums = tl.full((ROWS, COLUMNS), 0, tl.float32)
    steps_in_tap = channels // DEPTH
    for step in range(SIZE * SIZE * steps_in_tap):
        down = step // steps_in_tap // SIZE * DILATION
        across = step // steps_in_tap % SIZE * DILATION
        inside = row < pixels
        if PADDING > 0:
            inside = inside & (top + down >= 0) & (top + down < height) & (left + across >= 0) & (left + across < width)
        offset = (down * width + across) * channels + step % steps_in_tap * DEPTH
        inputs = tl.load(window + offset, inside[:, None], 0.0)
        sums = tl.dot(inputs, tl.load(panel + step * DEPTH), sums)
    _epilogue(sums, bias, residual, out, row, column, pixels, filters, slope, ceiling, CURVE, ADDS)


@triton.jit(do_not_specialize=GEOMETRY)
def stem(
    x: tl.tensor,  # uint8 RGB
    weights: tl.tensor,  # [filters, SIZE, SIZE, 3]
    bias: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    stride: tl.tensor,
    channels: tl.tensor,
    filters: tl.tensor,
    slope: tl.tensor,
    ceiling: tl.tensor,
    SIZE: tl.constexpr,
    PADDING: tl.constexpr,
    DILATION: tl.constexpr,
    CURVE: tl.constexpr,
    ADDS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """The first convolution, straight from 8-bit pixels. Its whole window fits in `DEPTH`, so it is one product."""
    row, column = _tile(filters, ROWS, COLUMNS)
    top, left, corner = _window(row, height, width, out_height, out_width, stride, PADDING)
    lane = tl.arange(0, DEPTH)
    is_tap = lane < SIZE * SIZE * 3
    down = lane // 3 // SIZE * DILATION
    across = lane // 3 % SIZE * DILATION
    inside = _is_inside(top[:, None] + down[None, :], left[:, None] + across[None, :], height, width)
    inside = inside & (row < pixels)[:, None] & is_tap[None, :]
    offset = (down * width + across) * 3 + lane % 3
    inputs = tl.load(x + (corner * 3)[:, None] + offset[None, :], inside, 0).to(tl.float16)
    panel = tl.load(weights + (column % filters * (SIZE * SIZE * 3))[None, :] + lane[:, None], is_tap[:, None], 0.0)
    sums = tl.dot(inputs, panel) * (1 / 255)
    _epilogue(sums, bias, residual, out, row, column, pixels, filters, slope, ceiling, CURVE, ADDS)


@triton.jit(do_not_specialize=GEOMETRY)
def depthwise(
    x: tl.tensor,
    weights: tl.tensor,  # [SIZE, SIZE, channels]
    bias: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    stride: tl.tensor,
    channels: tl.tensor,
    filters: tl.tensor,
    slope: tl.tensor,
    ceiling: tl.tensor,
    SIZE: tl.constexpr,
    PADDING: tl.constexpr,
    DILATION: tl.constexpr,
    CURVE: tl.constexpr,
    ADDS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Each filter reads its own channel alone."""
    row, column = _tile(filters, ROWS, COLUMNS)
    top, left, corner = _window(row, height, width, out_height, out_width, stride, PADDING)
    window = x + (corner * channels)[:, None] + column[None, :]
    is_channel = column < channels
    sums = tl.full((ROWS, COLUMNS), 0, tl.float32)
    for tap in tl.static_range(SIZE * SIZE):
        down = tap // SIZE * DILATION
        across = tap % SIZE * DILATION
        inside = (row < pixels) & _is_inside(top + down, left + across, height, width)
        inputs = tl.load(window + (down * width + across) * channels, inside[:, None] & is_channel[None, :], 0.0)
        factors = tl.load(weights + tap * channels + column, is_channel, 0.0)
        sums += inputs.to(tl.float32) * factors.to(tl.float32)[None, :]
    _epilogue(sums, bias, residual, out, row, column, pixels, filters, slope, ceiling, CURVE, ADDS)


@triton.jit
def _tile(filters: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's rows and columns. Neighbouring programs share rows, and so find their inputs in the cache."""
    tiles_across = (filters + COLUMNS - 1) // COLUMNS
    row = tl.program_id(0) // tiles_across * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(0) % tiles_across * COLUMNS + tl.arange(0, COLUMNS)
    return row, column


@triton.jit
def _window(
    row: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    stride: tl.tensor,
    PADDING: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Where each row's window begins: in its image, and as a pixel of the batch, in 64 bits so that offsets fit."""
    image = (row // (out_width * out_height)).to(tl.int64)
    top = row // out_width % out_height * stride - PADDING
    left = row % out_width * stride - PADDING
    return top, left, (image * height + top) * width + left


@triton.jit
def _is_inside(y: tl.tensor, x: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tensor:
    return (y >= 0) & (y < height) & (x >= 0) & (x < width)


@triton.jit
def _epilogue(
    sums: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    pixels: tl.tensor,
    filters: tl.tensor,
    slope: tl.tensor,
    ceiling: tl.tensor,
    CURVE: tl.constexpr,
    ADDS: tl.constexpr,
) -> None:
    sums = _activate(sums + tl.load(bias + column % filters)[None, :], slope, ceiling, CURVE)
    place = (row.to(tl.int64) * filters)[:, None] + column[None, :]
    is_real = (row < pixels)[:, None] & (column < filters)[None, :]
    if ADDS:
        sums += tl.load(residual + place, is_real, 0.0).to(tl.float32)
    tl.store(out + place, sums.to(tl.float16), is_real)


@triton.jit
def _activate(x: tl.tensor, slope: tl.tensor, ceiling: tl.tensor, CURVE: tl.constexpr) -> tl.tensor:
    """Linear and the ReLUs are all a `ramp`, and so share one compiled kernel."""
    if CURVE == "ramp":
        y = tl.maximum(x, x * slope, propagate_nan=tl.PropagateNan.ALL)
        y = tl.minimum(y, ceiling, propagate_nan=tl.PropagateNan.ALL)
    elif CURVE == "logistic":
        y = tl.sigmoid(x)
    elif CURVE == "tanh":
        y = 2 * tl.sigmoid(2 * x) - 1
    elif CURVE == "swish":
        y = x * tl.sigmoid(x)
    elif CURVE == "hard_sigmoid":
        y = _unit_ramp(x * (1 / 6) + 0.5)
    elif CURVE == "hard_swish":
        y = x * _unit_ramp(x * (1 / 6) + 0.5)
    elif CURVE == "hard_mish":
        y = x * _unit_ramp(x * 0.5 + 1)
    else:
        tl.static_assert(CURVE == "mish")
        power = tl.exp(tl.minimum(x, 20.0))
        ratio = power * (power + 2)
        y = x * (ratio / (ratio + 2))  # tanh(softplus(x))
    return y


@triton.jit
def _unit_ramp(x: tl.tensor) -> tl.tensor:
    return tl.where(x < 0, 0.0, tl.where(x > 1, 1.0, x))  # NaN stays NaN

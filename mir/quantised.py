"""Quantised layers that several frameworks have, built from MIR's ops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nn2code.mir import layers, ops
from nn2code.mir.builder import Builder
from nn2code.mir.dims import Dim, ceil_div
from nn2code.mir.errors import require
from nn2code.mir.graph import Value
from nn2code.mir.kernels import fixed_point
from nn2code.mir.kernels.elementwise import round_away
from nn2code.mir.types import FLOAT32, INT32

Bounds = tuple[int, int]


@dataclass(frozen=True)
class Grid:
    """The real values that an integer tensor can hold: `scale * (stored - zero)`."""

    dtype: np.dtype
    scale: float
    zero: int

    def __post_init__(self) -> None:
        require(self.dtype.kind in "iu", f"needs quantised integers, not {self.dtype.name}")
        require(0 < self.scale < math.inf, f"a scale is {self.scale}")
        require(self.low <= self.zero <= self.high, f"a zero point of {self.zero} does not fit {self.dtype.name}")

    @property
    def low(self) -> int:
        return int(np.iinfo(self.dtype).min)

    @property
    def high(self) -> int:
        return int(np.iinfo(self.dtype).max)

    @property
    def bounds(self) -> Bounds:
        return self.low, self.high

    def steps(self) -> np.ndarray:
        """Every stored value, less the zero point."""
        require(self.dtype.itemsize <= 2, f"needs 8 or 16 bits, not {self.dtype.name}")
        return np.arange(self.low, self.high + 1, dtype=np.int64) - self.zero

    def reals(self) -> np.ndarray:
        return self.steps().astype(FLOAT32) * np.float32(self.scale)

    def between(self, low: float, high: float) -> Bounds:
        """The stored values nearest to two real ones."""
        with np.errstate(all="ignore"):
            steps = round_away(np.array([low, high], FLOAT32) / np.float32(self.scale))
        first, last = np.clip(steps.astype(np.float64) + self.zero, *self.bounds)
        return int(first), int(last)


@dataclass(frozen=True, eq=False)
class Weights:
    """Quantised weights, with one scale and zero point, or one of each for every output channel."""

    stored: Value
    scales: np.ndarray
    zeros: np.ndarray


@dataclass(frozen=True)
class Rescaling:
    """How a layer's sums become its output."""

    output: Grid
    rounding: str
    bounds: Bounds


def _edge_operands(b: Builder, x: Value, grid: Grid) -> tuple[Value, Value]:
    ones = (1,) * x.rank
    return b.constant(np.full(ones, grid.scale, FLOAT32)), b.constant(np.full(ones, grid.zero, grid.dtype))


def quantize(b: Builder, x: Value, grid: Grid, ties: str) -> Value:
    return b.add(ops.Quantize(ties, grid.bounds), x, *_edge_operands(b, x, grid))


def dequantize(b: Builder, x: Value, grid: Grid) -> Value:
    return b.add(ops.Dequantize(), x, *_edge_operands(b, x, grid))


def lookup(b: Builder, x: Value, results: np.ndarray, grid: Grid, bounds: Bounds | None = None) -> Value:
    """A function whose `results`, in order of rising input, are yet to be clamped."""
    table = np.clip(np.nan_to_num(results), *(bounds or grid.bounds)).astype(grid.dtype)
    if x.dtype == grid.dtype and np.array_equal(table, grid.steps() + grid.zero):
        return x
    return b.add(ops.Lookup(), x, b.constant(table))


def _vector(b: Builder, values: ArrayLike, dtype: np.dtype) -> Value:
    """One value where all are the same."""
    flat = np.ravel(values)
    return b.constant((flat[:1] if (flat == flat[0]).all() else flat).astype(dtype))


def requantize(
    b: Builder, sums: Value, bias: Value | None, input_scale: float, weight_scales: ArrayLike, to: Rescaling
) -> Value:
    scales = np.asarray(weight_scales, FLOAT32)
    require(np.isfinite(scales).all() and (scales >= 0).all(), "a scale of the weights is negative or not finite")
    require(scales.max() * input_scale < 2**14 * to.output.scale, "the output's scale is too small for the input's")
    op = ops.Requantize(input_scale, to.output.scale, to.rounding, to.output.zero, to.bounds, to.output.dtype)
    require(bias is None or bias.dtype.kind == "i", "the bias must hold signed integers")
    offsets = b.constant([0], sums.dtype) if bias is None else b.cast(b.reshape(bias, [-1]), sums.dtype)
    y = b.add(op, b.with_rank(sums, max(sums.rank, 1)), offsets, _vector(b, scales, FLOAT32))
    return b.reshape(y, sums.shape)


def conv_sums(b: Builder, x: Value, zero: int, weights: Weights, op: ops.IntegerConv) -> Value:
    stored = weights.stored
    return b.add(op, x, stored, b.constant(zero, x.dtype), _vector(b, weights.zeros, stored.dtype))


def conv(
    b: Builder, x: Value, grid: Grid, weights: Weights, bias: Value | None, op: ops.IntegerConv, to: Rescaling
) -> Value:
    return requantize(b, conv_sums(b, x, grid.zero, weights, op), bias, grid.scale, weights.scales, to)


def integer_matmul(b: Builder, left: Value, right: Value, left_zero: Value, right_zeros: Value) -> Value:
    """NumPy's `matmul` of two tensors less their zero points."""
    require(left.rank and right.rank, "a matrix product needs at least vectors")
    if right.rank == 1:
        return b.squeeze(integer_matmul(b, left, b.unsqueeze(right, [1]), left_zero, right_zeros), [-1])
    if left.rank == 1:
        return b.squeeze(integer_matmul(b, b.unsqueeze(left, [0]), right, left_zero, right_zeros), [-2])
    rank = max(left.rank, right.rank)
    shared = all(size == 1 for size in right.shape[:-2])
    right = b.reshape(right, right.shape[-2:]) if shared else b.with_rank(right, rank)
    zeros = b.reshape(left_zero, ()), b.reshape(right_zeros, [-1])
    return b.add(ops.IntegerMatMul(), b.with_rank(left, rank), right, *zeros)


def matmul(b: Builder, x: Value, grid: Grid, weights: Weights, bias: Value | None, to: Rescaling) -> Value:
    zeros = b.constant(grid.zero, x.dtype), _vector(b, weights.zeros, weights.stored.dtype)
    return requantize(b, integer_matmul(b, x, weights.stored, *zeros), bias, grid.scale, weights.scales, to)


def conv_transpose(
    b: Builder,
    x: Value,
    grid: Grid,
    weights: Weights,
    bias: Value | None,
    to: Rescaling,
    *,
    strides: Sequence[int],
    before: Sequence[Dim],
    size: Sequence[Dim],
) -> Value:
    """A transposed convolution of images, whose result has `size` after `before` pixels are cropped.

    The outputs at one offset within the stride share their taps, so it is one convolution with a set of filters
    for each offset, whose results are then interleaved.
    """
    stored, (down, across) = weights.stored, strides
    require(x.rank == stored.rank == 4 and min(strides) > 0, f"weights {stored.type} do not fit {x.type}")
    require(np.ptp(weights.zeros) == 0, "the filters must share one zero point")
    channels, height, width, depth = stored.shape
    taps = ceil_div(height, down), ceil_div(width, across)
    missing = (0, taps[0] * down - height, taps[1] * across - width, 0)
    whole = b.pad(stored, (0,) * 4, missing, int(weights.zeros[0]))
    split = b.reverse(b.reverse(b.reshape(whole, (channels, taps[0], down, taps[1], across, depth)), 1), 3)
    filters = b.reshape(b.transpose(split, (2, 4, 0, 1, 3, 5)), (-1, *taps, depth))

    skipped = [crop // stride for crop, stride in zip(before, strides, strict=True)]
    counts = [ceil_div(before[i] % strides[i] + size[i], strides[i]) for i in range(2)]
    padding_before = [taps[i] - 1 - skipped[i] for i in range(2)]
    padding_after = [counts[i] + skipped[i] - x.shape[i + 1] for i in range(2)]
    op = ops.IntegerConv(*layers.geometry(x, None, None, padding_before, padding_after))
    scales = np.tile(weights.scales, down * across)
    biases = None if bias is None else b.tile(b.reshape(bias, [-1]), [down * across])
    y = conv(b, x, grid, Weights(filters, scales, weights.zeros), biases, op, to)

    y = b.transpose(b.reshape(y, (x.shape[0], *counts, down, across, channels)), (0, 1, 3, 2, 4, 5))
    y = b.reshape(y, (x.shape[0], counts[0] * down, counts[1] * across, channels))
    return b.narrow(b.narrow(y, 1, before[0] % down, size[0]), 2, before[1] % across, size[1])


def binary(b: Builder, fn: str, first: Value, second: Value, grids: tuple[Grid, Grid], to: Rescaling) -> Value:
    """`fn` is "add", "sub" or "mul". The operands broadcast as in NumPy."""
    require(first.dtype == to.output.dtype, f"cannot turn {first.dtype.name} into {to.output.dtype.name}")
    scales = grids[0].scale, grids[1].scale, to.output.scale
    zeros = grids[0].zero, grids[1].zero, to.output.zero
    fields = scales, zeros, to.bounds, to.rounding
    op = ops.QuantisedMultiply(*fields) if fn == "mul" else ops.QuantisedAdd(*fields, fn == "sub")
    rank = max(first.rank, second.rank)
    return b.add(op, b.with_rank(first, rank), b.with_rank(second, rank))


def softmax(b: Builder, x: Value, scale: float, dtype: np.dtype, log: bool) -> Value:
    """Over the last axis of bytes, as TFLite computes it."""
    q, e = fixed_point.split_multiplier(min(scale * 2**26, 2**31 - 1))
    gaps = np.arange(256)
    counts = gaps <= 31 * 2.0 ** (26 - int(e))
    exponents = fixed_point.scale_twice(-gaps * counts, q, e)
    table = np.where(counts, [fixed_point.fixed_exp(exponents, 5), exponents], [[0], [-(2**31)]])
    return b.add(ops.QuantisedSoftmax(dtype, log), x, b.constant(table, INT32))

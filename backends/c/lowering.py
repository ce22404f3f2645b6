"""Rewrites the float and moving ops that the C library lacks into those that it has."""

import math
from dataclasses import replace

import numpy as np

from nn2code.backends.c.filters import IntegerFilters
from nn2code.backends.c.layers import has_float_kernel, is_padded
from nn2code.backends.c.own_ops import CopyBits
from nn2code.backends.c.windows import MOST_AXES, fixed
from nn2code.backends.cpp import lowering as shared
from nn2code.mir import Builder, Value, layers, ops
from nn2code.mir.dims import at_most, product
from nn2code.mir.kernels.resize import resize_taps
from nn2code.mir.layers import spelled_out
from nn2code.mir.passes.rewriting import Rules
from nn2code.mir.types import HALVES, INT64

rule = Rules()
rule(ops.Conv)(shared.repeat_channels_for_depthwise)
rule(ops.Cumulate)(spelled_out.cumulate_forwards)
rule(ops.Determinant)(spelled_out.determinant_by_elimination)
rule(ops.OverlapAdd)(spelled_out.overlap_add_by_scatter)
rule(ops.LocalResponseNorm)(shared.response_norm_on_last_axis)


@rule(ops.ConvTranspose)
def tiling_conv_transpose_as_pointwise(b: Builder, op: ops.ConvTranspose, x: Value, weights: Value) -> Value | None:
    """Windows that tile the result are one pointwise convolution, which fills the vectors that few outputs do not."""
    outputs, window = weights.shape[0], weights.shape[1:-1]
    is_plain = op.groups == 1 and {*op.dilations} == {1} and {*op.padding_before, *op.padding_after} == {0}
    if not is_plain or window != op.strides or x.rank != 4 or not at_most(outputs, 4):
        return None
    taps = b.reshape(b.transpose(weights, (1, 2, 0, 3)), (-1, 1, 1, weights.shape[-1]))
    y = b.reshape(layers.conv(b, x, taps), (*x.shape[:3], *window, outputs))
    return b.reshape(
        b.transpose(y, (0, 1, 3, 2, 4, 5)), (x.shape[0], x.shape[1] * window[0], x.shape[2] * window[1], outputs)
    )


rule(ops.ConvTranspose)(shared.spread_and_convolve)


@rule(ops.Conv, ops.IntegerConv)
def conv_for_a_loop(
    b: Builder, op: ops.Conv | ops.IntegerConv, x: Value, weights: Value, *zeros: Value
) -> Value | None:
    """See `products.Product`."""
    has_kernel = IntegerFilters.of(op, (x, weights, *zeros)) if zeros else has_float_kernel(op, x, weights)
    if has_kernel or x.dtype in HALVES:
        return None
    if is_padded(op):
        padded = b.pad(x, (0, *op.padding_before, 0), (0, *op.padding_after, 0), zeros[0] if zeros else 0)
        none = (0,) * len(op.strides)
        return b.add(replace(op, padding_before=none, padding_after=none), padded, weights, *zeros)
    if op.groups in (1, weights.shape[0]):
        return None

    def parts(value: Value, axis: int) -> list[Value]:
        is_shared = value.type.size == 1
        return [value] * op.groups if is_shared else b.split(value, axis, [value.shape[axis] // op.groups] * op.groups)

    groups = zip(parts(x, -1), parts(weights, 0), *(parts(zero, 0) for zero in zeros), strict=True)
    return b.concat([b.add(replace(op, groups=1), *group) for group in groups], -1)


@rule(ops.PoolOp)
def pool_axis_by_axis(b: Builder, op: ops.PoolOp, x: Value) -> Value | None:
    return shared.pooled_axis_by_axis(b, op, x) if x.rank - 2 > MOST_AXES else None


@rule(ops.PoolIndices)
def pool_indices_tap_by_tap(b: Builder, op: ops.PoolIndices, x: Value) -> Value:
    """The least place among the taps that hold the maximum."""
    peaks = b.add(ops.PoolOp(kind="max", **op.attributes()), x)
    plane = b.constant(np.arange(math.prod(fixed(x.shape[1:-1])), dtype=INT64).reshape(1, *fixed(x.shape[1:-1]), 1))
    amounts, nowhere = ((0, *op.padding_before, 0), (0, *op.padding_after, 0)), np.iinfo(np.int32).max
    padded, found = (b.pad(x, *amounts), b.pad(plane, *amounts, nowhere)), b.constant(nowhere, INT64)
    for tap in np.ndindex(*op.window):
        starts = (0, *(t * d for t, d in zip(tap, op.dilations, strict=True)), 0)
        pixels, places = (
            b.add(ops.Slice(starts, (each.shape[0], *peaks.shape[1:-1], each.shape[-1]), (1, *op.strides, 1)), each)
            for each in padded
        )
        found = b.apply("min", found, b.apply("where", b.apply("equal", pixels, peaks), places, nowhere))
    return b.apply("where", b.apply("equal", found, nowhere), -1, found)


@rule(ops.LocalResponseNorm)
def response_norm_as_pooling(b: Builder, op: ops.LocalResponseNorm, x: Value) -> Value | None:
    if op.axis != x.rank - 1:
        return None
    squares = b.reshape(b.apply("mul", x, x), (product(x.shape[:-1]), x.shape[-1], 1))
    sums = b.add(ops.PoolOp((1,), (1,), (op.before,), (op.after,), "sum", (op.before + op.after + 1,)), squares)
    base = b.apply("add", b.apply("mul", b.reshape(sums, x.shape), op.alpha), op.bias)
    return b.apply("mul", x, b.apply("pow", base, -op.beta))


def weighted_taps(b: Builder, x: Value, axis: int, places: np.ndarray, weights: np.ndarray) -> Value:
    """Both arrays are [taps][new size]."""
    column = b.constant(weights.reshape(*weights.shape, *[1] * (x.rank - axis - 1)), x.dtype)
    return b.reduce("sum", b.apply("mul", b.gather(x, b.constant(places), axis), column), [axis])


@rule(ops.Resize)
def resize_as_gathers(b: Builder, op: ops.Resize, x: Value) -> Value:
    if 0 in op.shape:
        return b.full(op.shape, 0, x.dtype)
    settings = {name: item for name, item in op.attributes().items() if name not in ("shape", "scales")}
    for axis in op.resized_axes(x.type):
        old, new = fixed((x.shape[axis], op.shape[axis]))
        places, weights = resize_taps(old, new, op.scales[axis] if op.scales else None, **settings)
        is_nearest = op.mode == "nearest"
        x = b.gather(x, b.constant(places[0]), axis) if is_nearest else weighted_taps(b, x, axis, places, weights)
    return x


@rule(ops.ScatterElements)
def scatter_by_whole_indices(b: Builder, op: ops.ScatterElements, x: Value, indices: Value, updates: Value) -> Value:
    def counted(axis: int) -> Value:
        along = b.reshape(b.iota(indices.shape[axis]), (indices.shape[axis], *[1] * (x.rank - axis - 1)))
        return b.broadcast(along, indices.shape)

    whole = b.stack([indices if axis == op.axis else counted(axis) for axis in range(x.rank)], -1)
    return b.add(ops.ScatterND(op.combine), x, whole, updates)


@rule(ops.Bitcast)
def bitcast_as_copy(b: Builder, op: ops.Bitcast, x: Value) -> Value:
    return b.add(CopyBits(op.dtype), x)


@rule(ops.Fourier)
def whole_complex_fourier(b: Builder, op: ops.Fourier, x: Value) -> Value | None:
    if x.shape[-1] == 2 and not op.onesided:
        return None
    y = b.add(ops.Fourier(), b.pad(x, [0] * x.rank, [0] * (x.rank - 1) + [2 - x.shape[-1]]))
    return b.narrow(y, -2, 0, x.shape[-2] // 2 + 1) if op.onesided else y

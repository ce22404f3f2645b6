"""Rewrites the forms of ops that the C++ kernels lack into those that they have."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nn2code.backends.loops.indexing import split_axes
from nn2code.mir import Builder, Value, ops
from nn2code.mir.dims import product
from nn2code.mir.layers.attention import spelled_out
from nn2code.mir.layers.spelled_out import overlap_add_by_scatter
from nn2code.mir.op import moved
from nn2code.mir.ops.reductions import OverAxes
from nn2code.mir.passes.matching import made_by
from nn2code.mir.passes.rewriting import Rewriter, Rules
from nn2code.mir.types import FLOAT32, HALVES, is_float

rule = Rules()

MOST_SPATIAL_AXES = 3
_FEWEST_DEPTHWISE_CHANNELS = 8


def has_fast_kernel(x: Value) -> bool:
    return x.dtype == FLOAT32 and x.rank - 2 <= MOST_SPATIAL_AXES


def has_depthwise_transpose(op: ops.ConvTranspose, x: Value, weights: Value) -> bool:
    is_depthwise = weights.shape[-1] == 1 and weights.shape[0] == op.groups >= _FEWEST_DEPTHWISE_CHANNELS
    return is_depthwise and has_fast_kernel(x) and weights.data is not None


@rule(ops.Conv)
def conv_as_matmul(b: Builder, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    if has_fast_kernel(x) or x.dtype in HALVES:
        return None
    window, depth = weights.shape[1:-1], weights.shape[-1]
    padded = b.pad(x, (0, *op.padding_before, 0), (0, *op.padding_after, 0))
    axes = list(zip(padded.shape[1:-1], op.spans(x.type, window), op.strides, op.dilations, strict=True))
    taps = []
    for tap in np.ndindex(*window):  # type: ignore[arg-type]
        y = padded
        for axis, (size, span, stride, dilation) in enumerate(axes):
            y = b.narrow(y, axis + 1, tap[axis] * dilation, (size - span) // stride + 1, stride)
        taps.append(b.reshape(y, (product(y.shape[:-1]), op.groups, depth)))
    patches = b.transpose(b.concat(taps, 2), (1, 0, 2))
    filters = b.reshape(b.cast(weights, x.dtype), (op.groups, weights.shape[0] // op.groups, -1))
    sums = b.transpose(b.matmul(patches, b.transpose(filters, (0, 2, 1))), (1, 0, 2))
    return b.reshape(sums, (*y.shape[:-1], weights.shape[0]))


@rule(ops.Conv)
def repeat_channels_for_depthwise(b: Builder, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    """Several filters for each channel become one filter for each copy of it."""
    outputs = weights.shape[0]
    assert isinstance(outputs, int)
    if weights.shape[-1] != 1 or not 1 < op.groups < outputs or outputs // op.groups >= 8:
        return None
    copies = b.broadcast(b.unsqueeze(x, [-1]), (*x.shape, outputs // op.groups))
    return b.add(replace(op, groups=outputs), b.reshape(copies, (*x.shape[:-1], outputs)), weights)


@rule(ops.ConvTranspose)
def conv_transpose_as_conv(b: Builder, op: ops.ConvTranspose, x: Value, weights: Value) -> Value | None:
    is_depthwise = op.groups > 1 and weights.shape[-1] == 1
    if x.dtype in HALVES or (has_fast_kernel(x) and weights.data is not None and not is_depthwise):
        return None
    return None if has_depthwise_transpose(op, x, weights) else spread_and_convolve(b, op, x, weights)


without_depthwise_transpose = Rules()
"""For a target that has only a depthwise convolution."""


@without_depthwise_transpose(ops.ConvTranspose)
def spread_depthwise(b: Builder, op: ops.ConvTranspose, x: Value, weights: Value) -> Value | None:
    return spread_and_convolve(b, op, x, weights) if has_depthwise_transpose(op, x, weights) else None


def spread_and_convolve(b: Builder, op: ops.ConvTranspose, x: Value, weights: Value) -> Value:
    """Zeros between the pixels, then the mirrored filter."""
    before, after = [], []
    for axis, (span, stride) in enumerate(zip(op.spans(x.type, weights.shape[1:-1]), op.strides, strict=True), 1):
        shape = x.shape
        split = b.reshape(x, (product(shape[: axis + 1]), 1, product(shape[axis + 1 :])))
        spaced = b.pad(split, (0, 0, 0), (0, stride - 1, 0))
        x = b.reshape(spaced, x.type.with_dim(axis, shape[axis] * stride).shape)
        weights = b.reverse(weights, axis)
        before.append(span - 1 - op.padding_before[axis - 1])
        after.append(span - stride - op.padding_after[axis - 1])
    return b.add(ops.Conv((1,) * len(before), op.dilations, tuple(before), tuple(after), op.groups), x, weights)


@rule(ops.MatMul)
def widen_batched_weights(b: Builder, op: ops.MatMul, x: Value, weights: Value) -> Value | None:
    is_packed = weights.data is not None and weights.rank == 2
    return None if is_packed or weights.dtype == x.dtype else b.add(op, x, b.cast(weights, x.dtype))


@rule(ops.Attention)
def wide_attention_in_steps(b: Builder, op: ops.Attention, *inputs: Value) -> Value | None:
    return None if inputs[0].dtype == FLOAT32 else spelled_out(b, op, *inputs)[-1]


@rule(ops.PoolOp)
def pool_axis_by_axis(b: Builder, op: ops.PoolOp, x: Value) -> Value | None:
    return pooled_axis_by_axis(b, op, x) if x.rank - 2 > MOST_SPATIAL_AXES else None


def pooled_axis_by_axis(b: Builder, op: ops.PoolOp, x: Value) -> Value:
    for axis in range(1, x.rank - 1):
        one = {name: item[axis - 1 : axis] for name, item in op.attributes().items() if isinstance(item, tuple)}
        line = b.reshape(x, (product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])))
        pooled = b.add(ops.PoolOp(kind=op.kind, **one), line)
        x = b.reshape(pooled, x.type.with_dim(axis, pooled.shape[1]).shape)
    return x


def _with_axes_moved(b: Builder, x: Value, order: list[int], apply: Callable[[Value], Value]) -> Value:
    return b.transpose(apply(b.transpose(x, order)), moved(range(x.rank), order))


adjacent_axes = Rules()
"""For kernels that take a tensor as (outer, length, inner). Generated loops take any axes."""


@adjacent_axes(OverAxes)
@rule(ops.QuantisedMean)
def bring_axes_together(b: Builder, op: OverAxes, x: Value, *others: Value) -> Value | None:
    axes = op.axes
    if others or not axes or all(x.shape[i] == 1 for i in range(axes[0], axes[-1]) if i not in axes):
        return None
    if isinstance(op, ops.Reduce) and is_float(x.dtype):
        return b.add(replace(op, axes=axes[-1:]), b.add(replace(op, axes=axes[:-1]), x))
    order = [axis for axis in range(x.rank) if axis not in axes] + list(axes)
    last = tuple(range(x.rank - len(axes), x.rank))
    return _with_axes_moved(b, x, order, lambda y: b.add(replace(op, axes=last), y))


@rule(ops.LocalResponseNorm)
def response_norm_on_last_axis(b: Builder, op: ops.LocalResponseNorm, x: Value) -> Value | None:
    if op.axis == x.rank - 1:
        return None
    return b.move_axis(b.add(replace(op, axis=x.rank - 1), b.move_axis(x, op.axis, -1)), -1, op.axis)


@rule(ops.Resize)
def resize_two_axes_at_most(b: Builder, op: ops.Resize, x: Value) -> Value | None:
    axes = op.resized_axes(x.type)
    if len(axes) < 2 or axes[-1] - axes[0] == 1:
        return None
    first = axes[0]
    scales = op.scales or (None,) * x.rank
    only = tuple(scale if axis == first else None for axis, scale in enumerate(scales))
    x = b.add(replace(op, shape=x.type.with_dim(first, op.shape[first]).shape, scales=only), x)
    return b.add(replace(op, scales=(*scales[:first], None, *scales[first + 1 :])), x)


@rule(ops.Transpose)
def transpose_once(b: Rewriter, op: ops.Transpose, x: Value) -> Value | None:
    """Axes that a reshape merges between two transposes can be merged after them instead."""
    merged = made_by(x, ops.Reshape)
    if not merged or not (first := made_by(split := merged[1][0], ops.Transpose)):
        return None
    groups = split_axes(x.shape, split.shape)
    if groups is None or not b.has_one_reader(x) or not b.has_one_reader(split):
        return None
    order = [first[0].perm[axis] for outer in op.perm for axis in groups[outer]]
    order += [axis for axis in range(split.rank) if axis not in order]  # these have size 1
    return b.reshape(b.transpose(first[1][0], order), [x.shape[axis] for axis in op.perm])


@rule(ops.TopK)
def top_one_as_reduction(b: Builder, op: ops.TopK, x: Value) -> tuple[Value, Value] | None:
    """Both count a NaN as the largest, but a reduction also counts it as the smallest."""
    if op.k != 1 or x.dtype in HALVES or (is_float(x.dtype) and not op.largest):
        return None
    kind = "max" if op.largest else "min"
    return b.reduce(kind, x, [op.axis], keep=True), b.add(ops.ArgReduce(op.axis, kind), x)


@rule(ops.OverlapAdd)
def rare_overlap_add(b: Builder, op: ops.OverlapAdd, x: Value) -> Value | None:
    has_kernel = x.dtype in (FLOAT32, *HALVES) and len(op.image) <= MOST_SPATIAL_AXES
    return None if has_kernel else overlap_add_by_scatter(b, op, x)

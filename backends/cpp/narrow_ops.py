"""Reshapes the float ops whose few channels or results would leave most of a vector empty."""

import functools
import math
from dataclasses import replace

from nn2code.backends import reshaping
from nn2code.backends.cpp.lowering import MOST_SPATIAL_AXES
from nn2code.backends.cpp.tuning.sizes import PANEL
from nn2code.backends.loops.arrangement import typical
from nn2code.mir import Builder, Value, ops
from nn2code.mir.passes.rewriting import Rewriter, Rules
from nn2code.mir.types import FLOAT32

rule = Rules()
rule(ops.Elementwise)(reshaping.finish_before_moving)

_FEW = PANEL // 2
_PIXEL_CYCLES = 24
"""What it costs to find a window and store its results, in products of one vector."""
_FEWEST_PRODUCTS = 1 << 14
"""Less work is not worth a further copy."""


def _has_kernel(x: Value) -> bool:
    return x.dtype == FLOAT32 and x.rank - 2 <= MOST_SPATIAL_AXES and 0 not in x.shape


@rule(ops.ConvTranspose)
def conv_transpose_by_phases(b: Rewriter, op: ops.ConvTranspose, x: Value, weights: Value) -> Value | None:
    """The kernel runs each place within the stride by itself, which suits only many outputs and packed weights."""
    outputs = weights.shape[0]
    if not _has_kernel(x) or not isinstance(outputs, int) or (weights.data is not None and outputs > op.groups * _FEW):
        return None
    is_depthwise = weights.data is not None and weights.shape[-1] == 1 and outputs == op.groups > 1
    return reshaping.by_phases(b, op, x, weights, is_depthwise=is_depthwise)


@rule(ops.Conv)
def drop_taps_in_the_padding(b: Rewriter, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    """A widely dilated window on a small image has taps that no result ever finds a pixel under."""
    if weights.data is None or not _has_kernel(x) or {*op.dilations} == {1}:
        return None
    shape, before, after = b.result_type(op, x, weights).shape, list(op.padding_before), list(op.padding_after)
    kept = weights
    for axis, (size, results, taps) in enumerate(
        zip(x.shape[1:-1], shape[1:-1], weights.data.shape[1:-1], strict=True)
    ):
        padding, step = before[axis], op.dilations[axis]
        if isinstance(size, int) and isinstance(results, int) and isinstance(padding, int):
            first = max(-(((results - 1) * op.strides[axis] - padding) // step), 0)
            end = min((size - 1 + padding) // step + 1, taps)
            if 0 < end - first < taps:
                kept = b.narrow(kept, axis + 1, first, end - first)
                before[axis], after[axis] = padding - first * step, after[axis] - (taps - end) * step
    trimmed = replace(op, padding_before=tuple(before), padding_after=tuple(after))
    return None if kept is weights else b.add(trimmed, x, kept)


@rule(ops.Conv)
def merge_narrow_groups(b: Builder, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    if weights.data is None or not _has_kernel(x) or weights.data.shape[-1] < 2 or not weights.data.size:
        return None
    most = PANEL // (len(weights.data) // op.groups)
    count = next((count for count in range(most, 2, -1) if op.groups % count == 0), None)
    return reshaping.with_wider_groups(b, op, x, weights.data, count) if count else None


@rule(ops.Conv)
def filter_planes_apart(b: Builder, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    """Each of an image's few colours can then be vectorised along its width."""
    if weights.data is None or not _has_kernel(x) or not 1 < op.groups <= 4:
        return None
    is_depthwise = op.groups == len(weights.data) == x.shape[-1]
    if not is_depthwise or op.dilations[-1] > 1 or weights.data[0].size < 25 or typical(x.shape[-2]) < 4 * PANEL:
        return None
    planes = zip(b.split(x, -1, [1] * op.groups), b.split(weights, 0, [1] * op.groups), strict=True)
    return b.concat([b.add(replace(op, groups=1), *pair) for pair in planes], -1)


@rule(ops.Conv)
def vectorise_along_the_width(b: Rewriter, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    if weights.data is None or not _has_kernel(x) or op.groups > 1 or op.dilations[-1] > 1 or not weights.data.size:
        return None
    outputs, *lines, width, depth = weights.data.shape
    y, overhead = b.result_type(op, x, weights), _PIXEL_CYCLES / (math.prod(lines) * depth)
    is_open = not isinstance(y.shape[-2], int)
    if outputs >= _FEW or (not is_open and typical(y.size) * weights.data[0].size < _FEWEST_PRODUCTS):
        return None

    def cost(count: int, lanes: int = PANEL) -> float:
        return ((width + (count - 1) * op.strides[-1]) * -(-count * outputs // lanes) + overhead) / count

    counts = [vectors * PANEL // outputs for vectors in (1, 2)]
    count = min(counts, key=cost)
    pays = cost(count) * 1.5 <= cost(1) and cost(count, _FEW) <= cost(1, _FEW)
    is_wide = is_open or typical(y.shape[-2]) >= 4 * count
    return reshaping.with_pixels_as_channels(b, op, x, weights, count) if pays and is_wide else None


@rule(ops.MatMul)
def narrow_product_as_loop(b: Builder, op: ops.MatMul, x: Value, other: Value) -> Value | None:
    """A matrix times a vector is its rows' sums, and many tiny products are no tiles."""
    rows, depth, columns = *x.shape[-2:], other.shape[-1]
    if x.dtype != FLOAT32 or other.dtype != FLOAT32 or typical(x.type.size) < _FEWEST_PRODUCTS or depth == 0:
        return None
    if columns == 1 and rows != 1 and typical(depth) >= 2 * PANEL:
        return b.reduce("sum", b.apply("mul", x, b.with_rank(b.move_axis(other, -1, -2), x.rank)), [-1], keep=True)
    if other.rank > 2 and all(isinstance(size, int) and size <= 4 for size in (rows, depth, columns)):
        assert isinstance(depth, int)
        terms = [b.apply("mul", b.narrow(x, -1, k, 1), b.narrow(other, -2, k, 1)) for k in range(depth)]
        return functools.reduce(functools.partial(b.apply, "add"), terms)
    return None


@rule(ops.TopK)
def top_one_as_reduction(b: Builder, op: ops.TopK, x: Value) -> tuple[Value, Value] | None:
    """Both count a NaN as the largest."""
    if op.k != 1 or not op.largest or x.dtype != FLOAT32:
        return None
    return b.reduce("max", x, [op.axis], keep=True), b.add(ops.ArgReduce(op.axis, "max"), x)

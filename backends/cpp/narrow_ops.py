"""Reshapes the float ops whose few channels or results would leave most of a vector empty."""

import functools
import itertools
import math
from dataclasses import replace

from nn2code.backends import reshaping
from nn2code.backends.cpp.lowering import has_depthwise_transpose, has_fast_kernel
from nn2code.backends.cpp.own_ops import FilterPlanes, TinyProduct
from nn2code.backends.cpp.tuning.sizes import PANEL
from nn2code.backends.loops.arrangement import typical
from nn2code.mir import Builder, Value, ops
from nn2code.mir.dims import at_most, product
from nn2code.mir.passes import transposes
from nn2code.mir.passes.matching import made_by
from nn2code.mir.passes.rewriting import Rewriter, Rules
from nn2code.mir.types import FLOAT32, HALVES

rule = Rules()
rule(ops.Transpose)(transposes.merge_transposes)
rule(ops.Elementwise)(reshaping.finish_before_moving)

_FEW = PANEL // 2
_PIXEL_CYCLES = 24
"""What it costs to find a window and store its results, in products of one vector."""
_FEWEST_PRODUCTS = 1 << 14
"""Less work is not worth a further copy."""
_WORTH_BANDS, _MOST_BANDS, _LONGEST_BANDED = 1 << 22, 3, 1024


@rule(ops.ConvTranspose)
def conv_transpose_of_planes(b: Rewriter, op: ops.ConvTranspose, x: Value, weights: Value) -> Value | None:
    """With a few outputs from planes, a product that gives each tap's plane needs no transpose and wastes no lanes."""
    first, (outputs, *window, depth) = made_by(x, ops.Transpose), weights.shape
    if not first or first[0].perm != (0, *range(2, x.rank), 1) or not has_fast_kernel(x) or not b.has_one_reader(x):
        return None
    is_cropped = all(at_most(0, amount) for amount in (*op.padding_before, *op.padding_after))
    is_narrow = op.groups == 1 and at_most(outputs * math.prod(op.strides), PANEL - 1) and at_most(PANEL, depth)
    if not is_cropped or not is_narrow or 0 in (shape := b.result_type(op, x, weights).shape):
        return None
    planes = b.reshape(first[1][0], (x.shape[0], depth, product(x.shape[1:-1])))
    taps = b.matmul(b.reshape(b.cast(weights, FLOAT32), (1, -1, depth)), planes)
    adding = ops.OverlapAdd(op.strides, op.dilations, op.padding_before, op.padding_after, tuple(window), shape[1:-1])
    y = b.add(adding, b.reshape(taps, (shape[0] * outputs, product(window), planes.shape[-1])))
    return b.channels_last(b.reshape(y, (shape[0], outputs, *shape[1:-1])))


@rule(ops.ConvTranspose)
def conv_transpose_by_phases(b: Rewriter, op: ops.ConvTranspose, x: Value, weights: Value) -> Value | None:
    """The kernel runs each place within the stride by itself, which suits only many outputs and packed weights."""
    outputs = weights.shape[0]
    if (
        not has_fast_kernel(x)
        or 0 in x.shape
        or not isinstance(outputs, int)
        or (weights.data is not None and outputs > op.groups * _FEW)
    ):
        return None
    if has_depthwise_transpose(op, x, weights):
        return None
    is_depthwise = weights.data is not None and weights.shape[-1] == 1 and outputs == op.groups > 1
    return reshaping.by_phases(b, op, x, weights, is_depthwise=is_depthwise)


@rule(ops.Conv)
def drop_taps_in_the_padding(b: Rewriter, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    """A widely dilated window on a small image has taps that no result ever finds a pixel under."""
    if weights.data is None or not has_fast_kernel(x) or 0 in x.shape or {*op.dilations} == {1}:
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
def split_into_bands(b: Rewriter, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    """Where many of a dilated window's taps lie in the padding, each band of the result takes only the others."""
    if weights.data is None or not has_fast_kernel(x) or {*op.dilations} == {1}:
        return None
    y = b.result_type(op, x, weights)
    for axis, taps in enumerate(
        weights.data.shape[1:-1] if typical(y.size) * weights.data[0].size > _WORTH_BANDS else ()
    ):
        size, results, padding = x.shape[axis + 1], y.shape[axis + 1], op.padding_before[axis]
        if (
            not (isinstance(size, int) and isinstance(results, int) and isinstance(padding, int))
            or results > _LONGEST_BANDED
        ):
            continue
        step, stride = op.dilations[axis], op.strides[axis]
        used = [[t for t in range(taps) if 0 <= at * stride - padding + t * step < size] for at in range(results)]
        bands = [(kept, len(list(run))) for kept, run in itertools.groupby(used)]
        if not all(used) or not 1 < len(bands) <= _MOST_BANDS or sum(map(len, used)) > 0.7 * results * taps:
            continue
        parts, before, after = [], list(op.padding_before), list(op.padding_after)
        for kept, count in bands:
            before[axis] = padding - kept[0] * step
            after[axis] = (count - 1) * stride + kept[-1] * step + 1 - padding - size
            cropped = replace(op, padding_before=tuple(before), padding_after=tuple(after))
            parts.append(b.add(cropped, x, b.narrow(weights, axis + 1, kept[0], len(kept))))
            padding -= count * stride
        return b.concat(parts, axis + 1)
    return None


@rule(ops.Conv)
def merge_narrow_groups(b: Builder, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    if (
        weights.data is None
        or not has_fast_kernel(x)
        or 0 in x.shape
        or weights.data.shape[-1] < 2
        or not weights.data.size
    ):
        return None
    most = PANEL // (len(weights.data) // op.groups)
    count = next((count for count in range(most, 2, -1) if op.groups % count == 0), None)
    return reshaping.with_wider_groups(b, op, x, weights.data, count) if count else None


@rule(ops.Conv)
def filter_planes_apart(b: Builder, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    """Each of an image's few colours can then be vectorised along its width."""
    if weights.data is None or not has_fast_kernel(x) or 0 in x.shape or not 1 < op.groups <= 4:
        return None
    is_depthwise = op.groups == len(weights.data) == x.shape[-1]
    if not is_depthwise or weights.data[0].size < 25 or typical(x.shape[-2]) < 4 * PANEL:
        return None
    planes = zip(b.split(x, -1, [1] * op.groups), b.split(weights, 0, [1] * op.groups), strict=True)
    return b.concat([b.add(replace(op, groups=1), *pair) for pair in planes], -1)


@rule(ops.Conv)
def filter_one_plane(b: Rewriter, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    """A long filter does better in a product, which loads each pixel less often."""
    if not has_fast_kernel(x) or (x.shape[-1], weights.shape[0], op.strides[-1]) != (1, 1, 1):
        return None
    is_long = weights.data is not None and op.dilations[-1] == 1 and typical(weights.shape[-2]) > 2 * PANEL
    if is_long or typical(b.result_type(op, x, weights).shape[-2]) < PANEL:
        return None
    none = (0,) * (x.rank - 2)
    padded = b.pad(x, (0, *op.padding_before, 0), (0, *op.padding_after, 0))
    return b.add(FilterPlanes(op.strides, op.dilations, none, none), padded, b.cast(weights, FLOAT32))


@rule(ops.Conv)
def vectorise_along_the_width(b: Rewriter, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    if (
        weights.data is None
        or not has_fast_kernel(x)
        or 0 in x.shape
        or op.groups > 1
        or op.dilations[-1] > 1
        or not weights.data.size
    ):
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


@rule(ops.Transpose)
def pool_planes(b: Rewriter, op: ops.Transpose, x: Value) -> Value | None:
    """A pooling between two transposes needs neither, if its lines are long enough for vectors."""
    pooled, last = made_by(x, ops.PoolOp), (0, *range(2, x.rank), 1)
    if not pooled or not (first := made_by(image := pooled[1][0], ops.Transpose)) or not has_fast_kernel(x):
        return None
    if first[0].perm != last or op.perm != (0, x.rank - 1, *range(1, x.rank - 1)) or x.shape[-1] == 1:
        return None
    stride, (*lines, across) = pooled[0].strides[-1], map(typical, pooled[0].window)
    shortest = PANEL * across // 2 if stride == 1 else PANEL * 3 // 2
    is_wide = typical(image.shape[-2]) >= shortest and (stride <= 2 or math.prod(lines) > 2)
    if not is_wide or not b.has_one_reader(x) or not b.has_one_reader(image):
        return None
    planes = b.reshape(first[1][0], (image.shape[0] * image.shape[-1], *image.shape[1:-1], 1))
    return b.reshape(b.add(pooled[0], planes), [x.shape[axis] for axis in op.perm])


@rule(ops.MatMul)
def narrow_product_as_loop(b: Builder, op: ops.MatMul, x: Value, other: Value) -> Value | None:
    """A matrix times a vector is its rows' sums, and many tiny products are no tiles."""
    rows, depth, columns = *x.shape[-2:], other.shape[-1]
    if x.dtype in HALVES or other.dtype != x.dtype or typical(x.type.size) < _FEWEST_PRODUCTS or depth == 0:
        return None
    if columns == 1 and rows != 1 and typical(depth) >= (PANEL // 2 if other.rank > 2 else 2 * PANEL):
        return b.reduce("sum", b.apply("mul", x, b.with_rank(b.move_axis(other, -1, -2), x.rank)), [-1], keep=True)
    if other.rank == 2 and x.dtype == FLOAT32 and depth in (2, 3, 4) and columns in (2, 3, 4):
        return b.add(TinyProduct(), x, other)
    if other.rank > 2 and all(isinstance(size, int) and size <= 4 for size in (rows, depth, columns)):
        assert isinstance(depth, int)
        terms = [b.apply("mul", b.narrow(x, -1, k, 1), b.narrow(other, -2, k, 1)) for k in range(depth)]
        return functools.reduce(functools.partial(b.apply, "add"), terms)
    return None

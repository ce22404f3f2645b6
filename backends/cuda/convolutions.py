"""Rewrites convolutions into the forms that the GPU's kernels run best."""

import numpy as np

from nn2code.backends import reshaping
from nn2code.backends.cpp.lowering import has_fast_kernel
from nn2code.mir import Builder, Op, Value, ops
from nn2code.mir.passes.matching import made_by, typical_size
from nn2code.mir.passes.rewriting import Rewriter, Rules
from nn2code.mir.types import FLOAT32, HALVES

rule = Rules()

_PACK = 8
"""Tensor cores need rows of a multiple of so many 16-bit elements."""
_GROUP_WIDTH = 32
_FEWEST_ROWS_TO_PAD = 64


def _is_unpadded(op: ops.Conv) -> bool:
    return all(amount == 0 for amount in (*op.padding_before, *op.padding_after))


def is_pointwise(op: ops.Conv, weights: Value) -> bool:
    return op.groups == 1 and {*weights.shape[1:-1], *op.strides} == {1} and _is_unpadded(op)


@rule(ops.ConvTranspose)
def conv_transpose_by_phases(b: Rewriter, op: ops.ConvTranspose, x: Value, weights: Value) -> Value | None:
    return reshaping.by_phases(b, op, x, weights) if has_fast_kernel(x) else None


@rule(ops.Conv)
def patches_as_product(b: Builder, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    """Windows that tile an image of few channels, as a vision transformer's first do, are the rows of a matrix."""
    window = weights.shape[1:-1]
    tiles = op.groups == 1 and window == op.strides and {*op.dilations} == {1} and _is_unpadded(op)
    if (
        not has_fast_kernel(x)
        or not tiles
        or {*window} == {1}
        or weights.data is None
        or weights.shape[-1] % _PACK == 0
    ):
        return None
    axes, counts = range(x.rank - 2), [size // side for size, side in zip(x.shape[1:-1], window, strict=True)]
    # The elements of a patch keep the order that they have in memory.
    found = made_by(x, ops.Transpose)
    is_planar = bool(found and found[0].perm == (0, *range(2, x.rank), 1))
    x, first = (found[1][0], 2) if found and is_planar else (x, 1)
    for axis in axes:
        x = b.narrow(x, first + axis, 0, counts[axis] * window[axis])
    x = b.reshape(x, (*x.shape[:first], *reshaping.interleaved(counts, window), *x.shape[first + len(axes) :]))
    outer = [0, *(first + 2 * axis for axis in axes)]
    x = b.transpose(x, outer + [axis for axis in range(x.rank) if axis not in outer])
    matrix = b.reshape(b.channels_first(weights) if is_planar else weights, (weights.shape[0], -1))
    return b.matmul(b.reshape(x, (x.shape[0], *counts, matrix.shape[1])), b.transpose(matrix, (1, 0)))


@rule(ops.Conv)
def merge_narrow_groups(b: Builder, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    """Tensor cores multiply by the zeros between the groups faster than other kernels skip them."""
    outputs, *window, width = weights.shape
    if weights.data is None or weights.dtype not in HALVES or not has_fast_kernel(x) or window != [3, 3]:
        return None
    assert isinstance(width, int) and isinstance(outputs, int)
    fits = 1 < width < _GROUP_WIDTH and _GROUP_WIDTH % width == 0 and outputs == op.groups * width
    if not fits or outputs % _GROUP_WIDTH:
        return None
    return reshaping.with_wider_groups(b, op, x, weights.data, _GROUP_WIDTH // width)


@rule(ops.Conv, ops.MatMul)
def pad_outputs(b: Builder, op: Op, x: Value, weights: Value) -> Value | None:
    """Further outputs, which are dropped, bring a large layer onto tensor cores."""
    axis = 0 if isinstance(op, ops.Conv) else 1
    is_plain = weights.rank == 2 or (isinstance(op, ops.Conv) and op.groups == 1 and has_fast_kernel(x))
    if weights.data is None or weights.dtype not in HALVES or x.dtype != FLOAT32 or not is_plain:
        return None
    outputs, depth = weights.data.shape[axis], weights.data.shape[-1 if axis == 0 else 0]
    if not outputs % _PACK or not depth or depth % _PACK or typical_size(x) < _FEWEST_ROWS_TO_PAD * depth:
        return None
    padded = np.pad(weights.data.view(np.uint16), [(0, -outputs % _PACK * (i == axis)) for i in range(weights.rank)])
    return b.narrow(b.add(op, x, b.constant(padded.view(weights.dtype))), -1, 0, outputs)


rule(ops.Elementwise)(reshaping.finish_before_moving)

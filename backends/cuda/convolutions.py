"""Rewrites convolutions into the forms that the GPU's kernels run best."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nn2code.backends.cpp.lowering import MOST_SPATIAL_AXES
from nn2code.mir import Builder, Node, Op, Value, ops
from nn2code.mir.dims import ceil_div, product
from nn2code.mir.passes.matching import is_per_channel, made_by, typical_size
from nn2code.mir.passes.rewriting import Rewriter, Rules
from nn2code.mir.types import FLOAT32, HALVES

rule = Rules()

_PACK = 8
"""Tensor cores need rows of a multiple of so many 16-bit elements."""
_GROUP_WIDTH = 32
_FEWEST_ROWS_TO_PAD = 64
_LONGEST_SEARCH = 12


def _has_kernel(x: Value) -> bool:
    return x.dtype == FLOAT32 and x.rank - 2 <= MOST_SPATIAL_AXES


def _is_unpadded(op: ops.Conv) -> bool:
    return all(amount == 0 for amount in (*op.padding_before, *op.padding_after))


def is_pointwise(op: ops.Conv, weights: Value) -> bool:
    return op.groups == 1 and {*weights.shape[1:-1], *op.strides} == {1} and _is_unpadded(op)


@rule(ops.ConvTranspose)
def conv_transpose_by_phases(b: Rewriter, op: ops.ConvTranspose, x: Value, weights: Value) -> Value | None:
    """The outputs at one place within the stride see the same taps, and so are further channels of a convolution."""
    if not _has_kernel(x):
        return None
    axes, depth, shape = range(x.rank - 2), weights.shape[-1], b.result_type(op, x, weights).shape
    if 0 in shape:
        return None
    # What a dilation shares with its stride only spreads the outputs, which is rare enough to leave to zero taps.
    dilations = [d if s == 1 else 1 for s, d in zip(op.strides, op.dilations, strict=True)]
    for axis in axes:
        weights = _spaced(b, weights, axis + 1, op.dilations[axis] // dilations[axis])
    taps = [ceil_div(size, stride) for size, stride in zip(weights.shape[1:-1], op.strides, strict=True)]
    spare = [taps[axis] * op.strides[axis] - weights.shape[axis + 1] for axis in axes]
    weights = b.pad(weights, (0,) * x.rank, (0, *spare, 0))
    weights = b.reshape(weights, (op.groups, -1, *_interleaved(taps, op.strides), depth))
    for axis in axes:
        weights = b.reverse(weights, 2 + 2 * axis)
    order = (0, *(3 + 2 * axis for axis in axes), 1, *(2 + 2 * axis for axis in axes), weights.rank - 1)
    weights = b.reshape(b.transpose(weights, order), (-1, *taps, depth))

    # Only the strides that hold some of the result are computed.
    skipped = [op.padding_before[axis] // op.strides[axis] for axis in axes]
    starts = [op.padding_before[axis] - skipped[axis] * op.strides[axis] for axis in axes]
    counts = [ceil_div(starts[axis] + shape[axis + 1], op.strides[axis]) for axis in axes]
    before = tuple((taps[axis] - 1) * dilations[axis] - skipped[axis] for axis in axes)
    after = tuple(counts[axis] + skipped[axis] - x.shape[axis + 1] for axis in axes)
    y = b.add(ops.Conv((1,) * len(axes), tuple(dilations), before, after, op.groups), x, weights)
    y = b.reshape(y, (shape[0], *counts, op.groups, *op.strides, shape[-1] // op.groups))
    order = (0, *_interleaved([1 + axis for axis in axes], [x.rank + axis for axis in axes]), x.rank - 1, y.rank - 1)
    y = b.reshape(
        b.transpose(y, order), (shape[0], *(n * s for n, s in zip(counts, op.strides, strict=True)), shape[-1])
    )
    for axis in axes:
        y = b.narrow(y, axis + 1, starts[axis], shape[axis + 1])
    return y


def _interleaved(firsts: Sequence[Any], seconds: Sequence[Any]) -> list[Any]:
    return [item for pair in zip(firsts, seconds, strict=True) for item in pair]


def _spaced(b: Builder, x: Value, axis: int, step: int) -> Value:
    """With zeros between the elements of an axis."""
    if step == 1:
        return x
    split = b.reshape(x, (product(x.shape[: axis + 1]), 1, product(x.shape[axis + 1 :])))
    spaced = b.reshape(b.pad(split, (0, 0, 0), (0, step - 1, 0)), x.type.with_dim(axis, x.shape[axis] * step).shape)
    return b.narrow(spaced, axis, 0, (x.shape[axis] - 1) * step + 1)


@rule(ops.Conv)
def patches_as_product(b: Builder, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    """Windows that tile an image of few channels, as a vision transformer's first do, are the rows of a matrix."""
    window = weights.shape[1:-1]
    tiles = op.groups == 1 and window == op.strides and {*op.dilations} == {1} and _is_unpadded(op)
    if not _has_kernel(x) or not tiles or {*window} == {1} or weights.data is None or weights.shape[-1] % _PACK == 0:
        return None
    axes, counts = range(x.rank - 2), [size // side for size, side in zip(x.shape[1:-1], window, strict=True)]
    # The elements of a patch keep the order that they have in memory.
    found = made_by(x, ops.Transpose)
    is_planar = bool(found and found[0].perm == (0, *range(2, x.rank), 1))
    x, first = (found[1][0], 2) if found and is_planar else (x, 1)
    for axis in axes:
        x = b.narrow(x, first + axis, 0, counts[axis] * window[axis])
    x = b.reshape(x, (*x.shape[:first], *_interleaved(counts, window), *x.shape[first + len(axes) :]))
    outer = [0, *(first + 2 * axis for axis in axes)]
    x = b.transpose(x, outer + [axis for axis in range(x.rank) if axis not in outer])
    matrix = b.reshape(b.channels_first(weights) if is_planar else weights, (weights.shape[0], -1))
    return b.matmul(b.reshape(x, (x.shape[0], *counts, matrix.shape[1])), b.transpose(matrix, (1, 0)))


@rule(ops.Conv)
def merge_narrow_groups(b: Builder, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    """Tensor cores multiply by the zeros between the groups faster than other kernels skip them."""
    outputs, *window, width = weights.shape
    if weights.data is None or weights.dtype not in HALVES or not _has_kernel(x) or window != [3, 3]:
        return None
    assert isinstance(width, int) and isinstance(outputs, int)
    fits = 1 < width < _GROUP_WIDTH and _GROUP_WIDTH % width == 0 and outputs == op.groups * width
    if not fits or outputs % _GROUP_WIDTH:
        return None
    merged = np.zeros((outputs, 3, 3, _GROUP_WIDTH // width, width), weights.dtype)
    merged[np.arange(outputs), :, :, np.arange(outputs) % _GROUP_WIDTH // width] = weights.data
    return b.add(replace(op, groups=outputs // _GROUP_WIDTH), x, b.constant(merged.reshape(outputs, 3, 3, -1)))


@rule(ops.Conv, ops.MatMul)
def pad_outputs(b: Builder, op: Op, x: Value, weights: Value) -> Value | None:
    """Further outputs, which are dropped, bring a large layer onto tensor cores."""
    axis = 0 if isinstance(op, ops.Conv) else 1
    is_plain = weights.rank == 2 or (isinstance(op, ops.Conv) and op.groups == 1 and _has_kernel(x))
    if weights.data is None or weights.dtype not in HALVES or x.dtype != FLOAT32 or not is_plain:
        return None
    outputs, depth = weights.data.shape[axis], weights.data.shape[-1 if axis == 0 else 0]
    if not outputs % _PACK or not depth or depth % _PACK or typical_size(x) < _FEWEST_ROWS_TO_PAD * depth:
        return None
    padded = np.pad(weights.data.view(np.uint16), [(0, -outputs % _PACK * (i == axis)) for i in range(weights.rank)])
    return b.narrow(b.add(op, x, b.constant(padded.view(weights.dtype))), -1, 0, outputs)


@rule(ops.Elementwise)
def finish_before_moving(b: Rewriter, op: ops.Elementwise, x: Value, *others: Value) -> Value | None:
    """A bias or an activation goes ahead of what the rules above put after a layer, and so into its epilogue."""
    move = x.producer
    if not move or not _keeps_channels(move) or not all(is_per_channel(other, x) for other in others):
        return None
    source = move.inputs[0]
    if not comes_from_layer(b, x) or b.result_type(op, x, *others) != x.type:
        return None
    # A slice keeps the first channels and a reshape splits them, so repeating the constants suits both.
    channels = [1 if other.type.size == 1 else source.shape[-1] for other in others]
    vectors = [np.resize(np.asarray(other.data), count) for other, count in zip(others, channels, strict=True)]  # type: ignore[arg-type]
    y = b.apply(op.fn, source, *vectors)
    b.sources = move.sources
    return b.add(move.op, y)


def _keeps_channels(node: Node) -> bool:
    if not isinstance(node.op, ops.Slice | ops.Reshape | ops.Transpose) or not node.output.rank:
        return False
    x, channels = node.inputs[0], node.output.shape[-1]
    if not x.rank or not isinstance(x.shape[-1], int) or not isinstance(channels, int) or not channels:
        return False
    if isinstance(node.op, ops.Slice):
        return (node.op.starts[-1], node.op.steps[-1]) == (0, 1)
    return node.op.perm[-1] == x.rank - 1 if isinstance(node.op, ops.Transpose) else x.shape[-1] % channels == 0


def comes_from_layer(b: Rewriter, x: Value) -> bool:
    for _ in range(_LONGEST_SEARCH):
        if not (node := x.producer) or not b.has_one_reader(x):
            return False
        if isinstance(node.op, ops.Conv | ops.MatMul):
            return True
        is_map = isinstance(node.op, ops.Elementwise) and all(other.data is not None for other in node.inputs[1:])
        if not is_map and not _keeps_channels(node):
            return False
        x = node.inputs[0]
    return False

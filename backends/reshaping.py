"""Rewrites that give a convolution a shape which kernels run better. Each target says when they pay."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nn2code.mir import Builder, Node, Value, ops
from nn2code.mir.dims import ceil_div, product
from nn2code.mir.passes.matching import is_per_channel
from nn2code.mir.passes.rewriting import Rewriter

_LONGEST_SEARCH = 12


def by_phases(
    b: Rewriter, op: ops.ConvTranspose, x: Value, weights: Value, *, is_depthwise: bool = False
) -> Value | None:
    """The outputs at one place within the stride see the same taps, and so are further channels of a convolution.

    With `is_depthwise` that one is depthwise too, on a copy of the channels for each place.
    """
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
    weights = b.reshape(weights, (op.groups, -1, *interleaved(taps, op.strides), depth))
    for axis in axes:
        weights = b.reverse(weights, 2 + 2 * axis)
    order = (0, *(3 + 2 * axis for axis in axes), 1, *(2 + 2 * axis for axis in axes), weights.rank - 1)
    groups = op.groups
    if is_depthwise:
        order, x = (
            (*order[1 : x.rank - 1], 0, *order[x.rank - 1 :]),
            b.tile(x, (*[1] * (x.rank - 1), math.prod(op.strides))),
        )
        groups *= math.prod(op.strides)
    weights = b.reshape(b.transpose(weights, order), (-1, *taps, depth))

    # Only the strides that hold some of the result are computed.
    skipped = [op.padding_before[axis] // op.strides[axis] for axis in axes]
    starts = [op.padding_before[axis] - skipped[axis] * op.strides[axis] for axis in axes]
    counts = [ceil_div(starts[axis] + shape[axis + 1], op.strides[axis]) for axis in axes]
    before = tuple((taps[axis] - 1) * dilations[axis] - skipped[axis] for axis in axes)
    after = tuple(counts[axis] + skipped[axis] - x.shape[axis + 1] for axis in axes)
    y = b.add(ops.Conv((1,) * len(axes), tuple(dilations), before, after, groups), x, weights)
    outer = 1 if is_depthwise else op.groups
    y = b.reshape(y, (shape[0], *counts, outer, *op.strides, shape[-1] // outer))
    order = (0, *interleaved([1 + axis for axis in axes], [x.rank + axis for axis in axes]), x.rank - 1, y.rank - 1)
    y = b.reshape(
        b.transpose(y, order), (shape[0], *(n * s for n, s in zip(counts, op.strides, strict=True)), shape[-1])
    )
    for axis in axes:
        y = b.narrow(y, axis + 1, starts[axis], shape[axis + 1])
    return y


def interleaved(firsts: Sequence[Any], seconds: Sequence[Any]) -> list[Any]:
    return [item for pair in zip(firsts, seconds, strict=True) for item in pair]


def _spaced(b: Builder, x: Value, axis: int, step: int) -> Value:
    """With zeros between the elements of an axis."""
    if step == 1:
        return x
    split = b.reshape(x, (product(x.shape[: axis + 1]), 1, product(x.shape[axis + 1 :])))
    spaced = b.reshape(b.pad(split, (0, 0, 0), (0, step - 1, 0)), x.type.with_dim(axis, x.shape[axis] * step).shape)
    return b.narrow(spaced, axis, 0, (x.shape[axis] - 1) * step + 1)


def with_wider_groups(b: Builder, op: ops.Conv, x: Value, weights: np.ndarray, count: int) -> Value:
    """So many groups become one, with zeros between them."""
    outputs, *window, depth = weights.shape
    merged, numbers = np.zeros((outputs, *window, count, depth), weights.dtype), np.arange(outputs)
    merged[numbers, ..., numbers // (outputs // op.groups) % count, :] = weights
    return b.add(replace(op, groups=op.groups // count), x, b.constant(merged.reshape(outputs, *window, -1)))


def with_pixels_as_channels(b: Rewriter, op: ops.Conv, x: Value, weights: Value, count: int) -> Value:
    """So many neighbouring results become one, through a longer window that holds the filter at each one's place."""
    assert weights.data is not None and op.groups == 1 and op.dilations[-1] == 1
    shape, stride, (*outer, width, depth) = b.result_type(op, x, weights).shape, op.strides[-1], weights.data.shape
    b.check_positive(shape[-2], "the window is larger than the padded input")
    bands = np.zeros((count, *outer, width + (count - 1) * stride, depth), weights.dtype)
    for place, band in enumerate(bands):
        band[..., place * stride : place * stride + width, :] = weights.data
    covered = ceil_div(shape[-2], count) * count
    after = (covered - 1) * stride + width - op.padding_before[-1] - x.shape[-2]
    wide = replace(op, strides=(*op.strides[:-1], stride * count), padding_after=(*op.padding_after[:-1], after))
    y = b.add(wide, x, b.constant(bands.reshape(-1, *bands.shape[2:])))
    return b.narrow(b.reshape(y, (*shape[:-2], covered, shape[-1])), -2, 0, shape[-2])


def finish_before_moving(b: Rewriter, op: ops.Elementwise, x: Value, *others: Value) -> Value | None:
    """A bias or an activation goes ahead of what the rewrites above put after a layer, and so into its epilogue."""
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

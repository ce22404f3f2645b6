"""Splits reductions with few results and many terms. With a block of threads for each result, most of a GPU idles."""

import math

import numpy as np

from nn2code.backends.loops.arrangement import typical
from nn2code.mir import Builder, Value, ops
from nn2code.mir.dims import product
from nn2code.mir.passes.matching import is_per_channel, made_by, operands_of, split_constant
from nn2code.mir.passes.rewriting import Rewriter, Rules
from nn2code.mir.types import FLOAT32

before_layout, rule = Rules(), Rules()

_BLOCKS_TO_FILL, _MOST_IN_A_BLOCK = 256, 1 << 15
_COLUMNS_IN_A_BLOCK = 16
_SHORTEST_ROW = 32
"""A block that reads fewer neighbouring elements wastes what memory moves with them."""
_FEWEST_TO_WASTE = 1 << 20


@before_layout(ops.Reshape)
def keep_the_axes_of_groups(b: Builder, op: ops.Reshape, y: Value) -> Value | None:
    """PyTorch exports a group norm with a group's channels and pixels as one axis, which forces channels first."""
    for fn, neutral in (("add", 0), ("mul", 1)):
        if (
            (found := split_constant(operands_of(y, fn)))
            and np.all(found[1].data == neutral)
            and found[0].type == y.type
        ):
            y = found[0]
    if not (norm := made_by(y, ops.Normalize)) or y.rank != 3 or norm[0].axes != (2,):
        return None
    if not (flattened := made_by(norm[1][0], ops.Reshape)) or (x := flattened[1][0]).shape != op.shape or x.rank < 3:
        return None
    channels, groups = x.shape[1], y.shape[1]
    if not isinstance(channels, int) or not isinstance(groups, int) or not groups or channels % groups:
        return None
    if x.shape[0] != y.shape[0]:
        return None
    grouped = b.reshape(x, (x.shape[0], groups, channels // groups, *x.shape[2:]))
    axes = tuple(range(2, grouped.rank))
    return b.reshape(b.add(ops.Normalize(axes, norm[0].epsilon, norm[0].center), grouped), x.shape)


def _long_axes(x: Value, axes: tuple[int, ...]) -> list[int]:
    """The reduced axes that a first step should choose among; none if one step serves."""
    long = [axis for axis in axes if x.shape[axis] != 1]
    if x.dtype != FLOAT32 or not long or 0 in x.shape:
        return []
    total, results = typical(x.type.size), typical(product(n for axis, n in enumerate(x.shape) if axis not in axes))
    last_kept = max((axis for axis, size in enumerate(x.shape) if axis not in axes and size != 1), default=-1)
    if last_kept > long[-1]:
        results = max(results // _COLUMNS_IN_A_BLOCK, 1)
    elif last_kept > long[0] and typical(product(x.shape[last_kept + 1 :])) < _SHORTEST_ROW:
        return [axis for axis in long if axis < last_kept] if total >= _FEWEST_TO_WASTE else []
    return long if results < _BLOCKS_TO_FILL and total > results * _MOST_IN_A_BLOCK else []


@rule(ops.Reduce)
def reduce_in_two_steps(b: Builder, op: ops.Reduce, x: Value) -> Value | None:
    if op.kind == "prod" or not (long := _long_axes(x, op.axes)):
        return None
    if len(long) > 1:
        return b.add(op, b.add(ops.Reduce(tuple(long[1:]), op.kind), x))
    axis, size = long[0], x.shape[long[0]]
    terms = product(x.shape[each] for each in op.axes)
    if not isinstance(size, int) or not isinstance(terms, int) or size < _BLOCKS_TO_FILL:
        return None

    def of_pieces(start: int, count: int, length: int) -> Value:
        shape = (*x.shape[:axis], count, length, *x.shape[axis + 1 :])
        return b.reduce(kind, b.reshape(b.narrow(x, axis, start, count * length), shape), [axis + 1])

    kind, length = "sum" if op.kind == "mean" else op.kind, math.isqrt(size)
    length = next((each for each in range(length, 4 * length) if size % each == 0), length)
    count, rest = divmod(size, length)
    pieces = [of_pieces(0, count, length), *([of_pieces(size - rest, 1, rest)] if rest else [])]
    y = b.add(ops.Reduce(op.axes, kind), b.concat(pieces, axis))
    return b.apply("div", y, terms) if op.kind == "mean" else y


@rule(ops.Normalize)
def normalise_in_steps(b: Builder, op: ops.Normalize, x: Value) -> Value | None:
    if not _long_axes(x, op.axes):
        return None
    mean = b.reduce("mean", x, op.axes, keep=True) if op.center else None
    # These subtract the other way round, so that they are not the result's own deviations, and are not stored.
    deviation = b.apply("sub", mean, x) if mean else x
    variance = b.reduce("mean", b.apply("mul", deviation, deviation), op.axes, keep=True)
    centred = b.apply("sub", x, mean) if mean else x
    return b.apply("mul", centred, b.apply("rsqrt", b.apply("add", variance, op.epsilon)))


@rule(ops.Elementwise)
def finish_before_joining_groups(b: Rewriter, op: ops.Elementwise, x: Value, *others: Value) -> Value | None:
    """A loop can take in the step before a reshape only if that joins no axes."""
    if not (found := made_by(x, ops.Reshape)) or not b.has_one_reader(x) or not x.rank:
        return None
    (grouped,) = found[1]
    is_loop = grouped.producer and isinstance(grouped.producer.op, ops.Normalize | ops.Elementwise)
    if (
        not is_loop
        or not isinstance(x.shape[-1], int)
        or grouped.rank != x.rank + 1
        or grouped.shape[:-2] != x.shape[:-1]
        or not b.has_one_reader(grouped)
    ):
        return None
    if not all(is_per_channel(other, x) for other in others) or b.result_type(op, x, *others) != x.type:
        return None
    constants = [np.asarray(other.data) for other in others]
    vectors = [each.reshape(() if each.size == 1 else (grouped.shape[-2], -1)) for each in constants]  # type: ignore[arg-type]
    return b.reshape(b.apply(op.fn, grouped, *vectors), x.shape)

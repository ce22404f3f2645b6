"""Rewrites the forms of ops that the GPU's kernels lack, or that would cost them further launches."""

from dataclasses import replace

import numpy as np

from nn2code.backends.reshaping import comes_from_layer
from nn2code.mir import Builder, Value, ops
from nn2code.mir.dims import at_most, product
from nn2code.mir.layers.attention import spelled_out
from nn2code.mir.layers.spelled_out import cumulate_forwards
from nn2code.mir.passes import blocks
from nn2code.mir.passes.matching import made_by, operands_of
from nn2code.mir.passes.rewriting import Rewriter, Rules
from nn2code.mir.types import FLOAT32

rule = Rules()
rule(ops.Cumulate)(cumulate_forwards)
rule(ops.BlockRows)(blocks.expand_rows)

_MOST_DEPTH, _MOST_AXES = 256, 6


@rule(ops.Attention)
def deep_attention_in_steps(b: Builder, op: ops.Attention, *inputs: Value) -> Value | None:
    fits = inputs[0].rank <= _MOST_AXES and all(at_most(x.shape[-1], _MOST_DEPTH) for x in inputs[:3])
    return None if fits else spelled_out(b, op, *inputs)[-1]


@rule(ops.BlockMatMul)
def multiply_floats(b: Builder, op: ops.BlockMatMul, x: Value, *weights: Value) -> Value:
    return b.add(op, b.cast(x, FLOAT32), *weights)


@rule(ops.Resize)
def resize_one_axis_at_a_time(b: Builder, op: ops.Resize, x: Value) -> Value | None:
    axes = op.resized_axes(x.type)
    if len(axes) < 2:
        return None
    for axis in axes:
        scales = tuple(scale if i == axis else None for i, scale in enumerate(op.scales))
        x = b.add(replace(op, shape=x.type.with_dim(axis, op.shape[axis]).shape, scales=scales), x)
    return x


@rule(ops.Reshape)
def split_before_slicing(b: Builder, op: ops.Reshape, x: Value) -> Value | None:
    """A reshape of some columns needs a copy of them, but one of all the columns needs none."""
    if not (found := made_by(x, ops.Slice)) or {*found[0].steps} != {1} or len(op.shape) <= x.rank:
        return None
    (part, (whole,)), last = found, x.rank - 1
    inner = product(op.shape[x.rank :])
    if not whole.shape[:last] == x.shape[:last] == op.shape[:last] or not isinstance(inner, int) or not inner:
        return None
    if whole.shape[last] % inner != 0 or part.starts[last] % inner != 0:
        return None
    split = b.reshape(whole, (*op.shape[:last], whole.shape[last] // inner, *op.shape[x.rank :]))
    return b.narrow(split, last, part.starts[last] // inner, op.shape[last])


@rule(ops.Elementwise)
def add_before_reshaping(b: Rewriter, op: ops.Elementwise, *operands: Value) -> Value | None:
    """A residual then lands in the epilogue of a product that took its rows as one axis."""
    for x, other in (operands, operands[::-1]) if op.fn == "add" else ():
        if (found := made_by(x, ops.Reshape)) and other.shape == x.shape and other.data is None and other is not x:
            (rows,) = found[1]
            if b.has_one_reader(x) and rows.shape[-1:] == x.shape[-1:] and comes_from_layer(b, rows):
                return b.reshape(b.apply("add", rows, b.reshape(other, rows.shape)), x.shape)
    return None


@rule(ops.Elementwise)
def swap_halves_by_address(b: Rewriter, op: ops.Elementwise, *operands: Value) -> Value | None:
    """In `x * cos + concat(-second, first) * sin`, the halves of `x` swap by an axis of two that runs backwards."""
    for plain, turned in (operands, operands[::-1]) if op.fn == "add" else ():
        for swapped, sine in _both_ways(operands_of(turned, "mul")):
            x = _with_halves_swapped(swapped)
            cosine = next((other for one, other in _both_ways(operands_of(plain, "mul")) if one is x), None)
            if x and cosine and x.shape == plain.shape == turned.shape and sine.shape[-1] == cosine.shape[-1] != 1:
                halves, cosine, sine = (b.reshape(y, (*y.shape[:-1], 2, y.shape[-1] // 2)) for y in (x, cosine, sine))
                other = b.apply("mul", b.reverse(halves, -2), np.array([[-1], [1]]))
                return b.reshape(b.apply("add", b.apply("mul", halves, cosine), b.apply("mul", other, sine)), x.shape)
    return None


def _both_ways(operands: tuple[Value, ...]) -> list[tuple[Value, ...]]:
    return [operands, operands[::-1]] if operands else []


def _with_halves_swapped(y: Value) -> Value | None:
    """The `x` of which this is `concat(-second, first)`."""
    found = made_by(y, ops.Concat)
    if (
        not found
        or found[0].axis != y.rank - 1
        or len(found[1]) != 2
        or not (negated := operands_of(found[1][0], "neg"))
    ):
        return None
    second, first = made_by(negated[0], ops.Slice), made_by(found[1][1], ops.Slice)
    if not first or not second or first[1] != second[1] or (x := first[1][0]).shape != y.shape:
        return None
    half, zeros, ones = y.shape[-1] // 2, (0,) * (y.rank - 1), (1,) * y.rank
    wanted = [ops.Slice((*zeros, start), (*y.shape[:-1], half), ones) for start in (0, half)]
    return x if [first[0], second[0]] == wanted and y.dtype == FLOAT32 else None

"""Folds scales, shifts and padding into the weights and windows beside them."""

from dataclasses import replace

import numpy as np

from nn2code.mir import ops
from nn2code.mir.dims import at_most
from nn2code.mir.graph import Node, Value
from nn2code.mir.op import moved
from nn2code.mir.passes.matching import is_per_channel, made_by, operands_of, scalar, split_constant
from nn2code.mir.passes.rewriting import Rewriter, Rules
from nn2code.mir.types import FLOAT32, FLOAT64

rule = Rules()


def _weighted_layer(b: Rewriter, x: Value) -> Node | None:
    """The convolution or matrix product with constant weights that gives `x` to no one else."""
    node = x.producer
    if node and isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.MatMul) and b.has_one_reader(x):
        weights = node.inputs[1]
        if weights.data is not None and weights.dtype in (FLOAT32, FLOAT64):
            return node
    return None


def _layer_and_bias(b: Rewriter, x: Value) -> tuple[Node, Value | None] | None:
    if layer := _weighted_layer(b, x):
        return layer, None
    found = split_constant(operands_of(x, "add"))
    if found and b.has_one_reader(x) and is_per_channel(found[1], found[0]) and (layer := _weighted_layer(b, found[0])):
        return layer, found[1]
    return None


@rule(ops.Elementwise)
def fold_scale_or_shift(b: Rewriter, op: ops.Elementwise, *operands: Value) -> Value | None:
    if op.fn not in ("add", "sub", "mul", "div") or not (found := split_constant(operands)):
        return None
    x, constant = found
    if (op.fn in ("sub", "div") and x is not operands[0]) or not (behind := _layer_and_bias(b, x)):
        return None
    layer, bias = behind
    if not is_per_channel(constant, x) or (op.fn == "add" and bias is None):
        return None
    assert x.producer is not None
    b.absorb(layer, x.producer)
    if op.fn in ("add", "sub"):
        shift = b.apply("neg", constant) if bias is None else b.apply(op.fn, bias, constant)
        return b.apply("add", layer.output, shift)
    source, weights = layer.inputs
    along_outputs = (-1,) if isinstance(layer.op, ops.MatMul) else (-1, *[1] * (weights.rank - 1))
    weights = b.apply(op.fn, weights, b.reshape(constant, along_outputs))
    bias = bias and b.apply(op.fn, bias, constant)
    if not all(np.isfinite(part.data).all() for part in (weights, bias) if part and part.data is not None):
        return None
    y = b.add(layer.op, source, weights)
    return b.apply("add", y, bias) if bias else y


@rule(ops.Conv)
def single_tap_as_scale(b: Rewriter, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    """TFLite writes a lone batch norm as a depthwise convolution."""
    is_plain = {*op.strides} == {1} and {*op.padding_before, *op.padding_after} == {0} and weights.dtype == x.dtype
    if is_plain and weights.data is not None and weights.data.size == op.groups == x.shape[-1]:
        return b.apply("mul", x, b.reshape(weights, (-1,)))
    return None


@rule(ops.Elementwise)
def drop_identity(b: Rewriter, op: ops.Elementwise, *operands: Value) -> Value | None:
    neutral = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}.get(op.fn)
    if neutral is None or not (found := split_constant(operands)):
        return None
    x, constant = found
    commutes = op.fn in ("add", "mul")
    return x if (commutes or x is operands[0]) and np.all(constant.data == neutral) else None


def _zero_padding(b: Rewriter, x: Value) -> tuple[ops.Pad, Value] | None:
    """The op and its input, if `x` is an image with zeros added around it."""
    transposed = made_by(x, ops.Transpose)
    if not (found := made_by(transposed[1][0] if transposed else x, ops.Pad)):
        return None
    pad, (source, fill) = found
    if transposed:
        perm = transposed[0].perm
        pad, source = pad.renumbered(moved(range(x.rank), perm)), b.transpose(source, perm)
    edges = (pad.before[0], pad.after[0], pad.before[-1], pad.after[-1])
    if pad.mode != "constant" or scalar(fill) != 0 or any(amount != 0 for amount in edges):
        return None
    return (pad, source) if all(at_most(0, amount) for amount in pad.before + pad.after) else None


@rule(ops.Conv, ops.PoolOp)
def fold_padding(b: Rewriter, op: ops.Conv | ops.PoolOp, x: Value, *weights: Value) -> Value | None:
    if not (found := _zero_padding(b, x)) or not all(at_most(0, p) for p in op.padding_before + op.padding_after):
        return None
    pad, source = found
    before = tuple(own + added for own, added in zip(op.padding_before, pad.before[1:-1], strict=True))
    after = tuple(own + added for own, added in zip(op.padding_after, pad.after[1:-1], strict=True))
    if isinstance(op, ops.PoolOp):
        if op.kind != "average":
            return None
        own = op.counted_padding or ((0, 0),) * len(op.window)
        sides = zip(own, pad.before[1:-1], pad.after[1:-1], strict=True)
        op = replace(op, counted_padding=tuple((first + m, last + n) for (first, last), m, n in sides))
    return b.add(replace(op, padding_before=before, padding_after=after), source, *weights)


@rule(ops.PoolOp)
def global_pool_as_reduction(b: Rewriter, op: ops.PoolOp, x: Value) -> Value | None:
    unpadded = all(amount == 0 for amount in op.padding_before + op.padding_after)
    if op.kind == "average" and op.window == x.shape[1:-1] and unpadded:
        return b.reduce("mean", x, range(1, x.rank - 1), keep=True)
    return None

"""Rewrites the forms of quantised ops that the C++ kernels lack, or have a faster way for."""

import itertools
from dataclasses import replace

import numpy as np

from nn2code.mir import Builder, Value, ops, quantised
from nn2code.mir.kernels.quantised import add_multipliers
from nn2code.mir.ops.quantised import BYTES, QuantisedBinary
from nn2code.mir.passes.matching import made_by
from nn2code.mir.passes.rewriting import Rewriter, Rules
from nn2code.mir.types import FLOAT32, INT8, INT16, INT32, INT64, UINT8

rule = Rules()


def _bytes_of(b: Builder, x: Value, zero: Value) -> list[tuple[int, Value, Value]]:
    """An operand as a weighted sum of bytes, each with its zero point."""
    if x.dtype != INT16:
        return [(1, x, zero)]
    high, high_zero = (b.cast(b.apply("shift_right", value, 8), INT8) for value in (x, zero))
    return [(256, high, high_zero), (1, b.cast(x, UINT8), b.cast(zero, UINT8))]


@rule(ops.IntegerConv, ops.IntegerMatMul)
def int16_byte_by_byte(
    b: Builder, op: ops.IntegerConv, x: Value, weights: Value, x_zero: Value, weight_zero: Value
) -> Value | None:
    if x.dtype != INT16:
        return None
    total = None
    for factor, part, part_zero in _bytes_of(b, x, x_zero):
        for weight_factor, filters, filter_zero in _bytes_of(b, weights, weight_zero):
            sums = b.cast(b.add(op, part, filters, part_zero, filter_zero), INT64)
            sums = sums if factor * weight_factor == 1 else b.apply("mul", sums, factor * weight_factor)
            total = sums if total is None else b.apply("add", total, sums)
    return total


@rule(ops.IntegerConv)
def repeat_channels_for_depthwise(
    b: Builder, op: ops.IntegerConv, x: Value, weights: Value, *zeros: Value
) -> Value | None:
    """Several filters for each channel become one filter for each copy of it."""
    outputs = weights.shape[0]
    assert isinstance(outputs, int)
    if weights.shape[-1] != 1 or not 1 < op.groups < outputs or outputs // op.groups >= 8:
        return None
    copies = b.broadcast(b.unsqueeze(x, [-1]), (*x.shape, outputs // op.groups))
    return b.add(replace(op, groups=outputs), b.reshape(copies, (*x.shape[:-1], outputs)), weights, *zeros)


@rule(ops.Quantize)
def quantize_spelled_out(b: Builder, op: ops.Quantize, x: Value, scale: Value, zero: Value) -> Value | None:
    by_row = (*x.shape[:-1], 1)
    if zero.dtype in BYTES and all(p.type.size == 1 or p.shape == by_row for p in (scale, zero)):
        return None
    steps = b.apply("round" if op.ties == "even" else "round_away", b.apply("div", x, scale))
    return b.cast(b.apply("clamp", b.apply("add", steps, b.cast(zero, FLOAT32)), *op.bounds), zero.dtype)


@rule(ops.Dequantize)
def dequantize_spelled_out(b: Builder, op: ops.Dequantize, x: Value, scale: Value, zero: Value) -> Value | None:
    if x.dtype in BYTES and scale.type.size == zero.type.size == 1:
        return None
    return dequantized_by_maps(b, op, x, scale, zero)


def dequantized_by_maps(b: Builder, op: ops.Dequantize, x: Value, scale: Value, zero: Value) -> Value:
    return b.apply("mul", b.cast(b.apply("sub", b.cast(x, INT32), b.cast(zero, INT32)), FLOAT32), scale)


@rule(QuantisedBinary)
def int16_arithmetic_in_words(b: Builder, op: QuantisedBinary, first: Value, second: Value) -> Value | None:
    if first.dtype != INT16 or op.rounding != "twice":
        return None
    x, y = (b.apply("sub", b.cast(value, INT32), zero) for value, zero in zip((first, second), op.zeros, strict=False))
    to = quantised.Rescaling(quantised.Grid(INT16, op.scales[2], op.zeros[2]), "twice", op.bounds)
    if not isinstance(op, ops.QuantisedAdd):
        return quantised.requantize(b, b.apply("mul", x, y), None, op.scales[0], op.scales[1], to)
    (shift, _), common = add_multipliers(op.scales, INT16.itemsize), quantised.Grid(INT32, 2 * max(op.scales[:2]), 0)
    x, y = (
        quantised.requantize(
            b, b.apply("mul", value, 2**shift), None, scale, 1, quantised.Rescaling(common, "twice", common.bounds)
        )
        for value, scale in zip((x, y), op.scales, strict=False)
    )
    return quantised.requantize(b, b.apply("sub" if op.subtract else "add", x, y), None, common.scale, 2.0**-shift, to)


def _every(dtype: np.dtype) -> np.ndarray:
    return (np.arange(256) + np.iinfo(dtype).min).astype(dtype)


@rule(QuantisedBinary)
def arithmetic_with_one_number(b: Builder, op: QuantisedBinary, *operands: Value) -> Value | None:
    numbers = [x.data.reshape(()) if x.data is not None and x.data.size == 1 else None for x in operands]
    if operands[0].dtype not in BYTES or (numbers[0] is None) == (numbers[1] is None):
        return None
    x = operands[0] if numbers[0] is None else operands[1]
    table = op.function()(*(_every(x.dtype) if number is None else number for number in numbers), **op.arguments())
    return b.add(ops.Lookup(), x, b.constant(table))


def _as_function(x: Value) -> tuple[Value, np.ndarray]:
    """The bytes that `x` is looked up by, or `x` itself, and its value for each of them."""
    found = made_by(x, ops.Lookup)
    if found and found[1][0].dtype in BYTES and found[1][1].data is not None:
        return found[1][0], found[1][1].data
    return x, _every(x.dtype)


@rule(QuantisedBinary)
def arithmetic_of_one_tensor(b: Rewriter, op: QuantisedBinary, *operands: Value) -> Value | None:
    """Such as SiLU, where the sigmoid was quantised too."""
    if operands[0].dtype not in BYTES:
        return None
    first, second = ([(x, _every(x.dtype)), _as_function(x)] for x in operands)
    for (source, left), (other, right) in itertools.product(first, second):
        if source is other:
            for x in operands:
                if x is not source and x.producer:
                    b.absorb(x.producer)
            return b.add(ops.Lookup(), source, b.constant(op.function()(left, right, **op.arguments())))
    return None


@rule(ops.Lookup)
def merge_tables(b: Rewriter, op: ops.Lookup, x: Value, table: Value) -> Value | None:
    if not (first := made_by(x, ops.Lookup)) or not b.has_one_reader(x) or x.producer is None:
        return None
    b.absorb(x.producer)
    return b.add(op, first[1][0], b.add(op, first[1][1], table))


@rule(ops.QuantisedMean)
def mean_of_no_axes(b: Builder, op: ops.QuantisedMean, x: Value) -> Value | None:
    return None if op.axes else b.reshape(b.add(replace(op, axes=(0,)), b.unsqueeze(x, [0])), x.shape)

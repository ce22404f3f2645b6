"""The quantised ops other than convolutions and matrix products."""

import numpy as np

from nn2code.backends.cpp.emitters import loops  # noqa: F401
from nn2code.backends.cpp.emitters.along_axes import span
from nn2code.backends.cpp.emitters.windows import window_text
from nn2code.backends.cpp.integer_packing import linear_words
from nn2code.backends.cpp.literals import c_type
from nn2code.backends.cpp.registry import all_inputs, emits, first_input, takes
from nn2code.backends.cpp.writer import Writer
from nn2code.backends.schedule.steps import Fuser, Step
from nn2code.mir import Node, Value, ops
from nn2code.mir.dims import product
from nn2code.mir.kernels.fixed_point import split_multiplier
from nn2code.mir.kernels.quantised import add_multipliers, real_multipliers
from nn2code.mir.ops.quantised import BYTES, QuantisedBinary
from nn2code.mir.types import INT8, INT32, UINT8

_LONGEST_ARG_MAX = 1 << 21


def _words(multiplier: float) -> list[int]:
    return [int(word) for word in split_multiplier(multiplier)]


def _constant(value: Value) -> np.ndarray:
    assert value.data is not None, "frontends make tables and scales constant"
    return value.data


@emits(ops.Quantize)
def quantize(out: Writer, op: ops.Quantize, x: Value, scale: Value, zero: Value, y: Value) -> None:
    out.call("quantised", "quantize", x, scale, zero, op.ties == "even", *op.bounds, y)


@emits(ops.Dequantize)
def dequantize(out: Writer, op: ops.Dequantize, x: Value, scale: Value, zero: Value, y: Value) -> None:
    out.call("quantised", "dequantize", x, scale, zero, y)


@emits(ops.Lookup, overwrites=first_input)
def lookup(out: Writer, op: ops.Lookup, x: Value, table: Value, y: Value) -> None:
    function = f"look_up<{c_type(x.dtype)}, {c_type(y.dtype)}>"
    out.call("quantised_wide", function, x, out.array(_constant(table), "table"), y)


def _is_of_bytes(step: Step) -> bool:
    return all(x.dtype in BYTES for x in step.inputs)


@emits(ops.Lookup, when=_is_of_bytes, pitched=first_input, overwrites=first_input)
def lookup_bytes(out: Writer, op: ops.Lookup, x: Value, table: Value, y: Value) -> None:
    by_bits = np.roll(_constant(table), 128 if x.dtype == INT8 else 0)
    out.call("quantised", "look_up_bytes", x, out.array(by_bits.view(UINT8), "table"), y)


@emits(ops.Requantize)
def requantize(out: Writer, op: ops.Requantize, sums: Value, bias: Value, scales: Value, y: Value) -> None:
    reals = real_multipliers(_constant(scales), op.input_scale, op.output_scale, op.rounding)
    rule = {"twice_single": "twice", "short": "short_"}.get(op.rounding, op.rounding)
    words = (
        reals.astype(np.float64).view(INT32)
        if rule in ("once", "even")
        else np.stack(split_multiplier(reals), 1).astype(INT32)
    )
    function, bounds = f"requantize<{c_type(sums.dtype)}, {c_type(y.dtype)}>", (op.zero, *op.bounds)
    out.call(
        "quantised_wide",
        function,
        sums,
        bias,
        out.array(words, "multipliers"),
        len(reals) > 1,
        f"nn::Rule::{rule}",
        bounds,
        y,
    )


@emits(ops.QuantisedAdd, when=takes(*BYTES), overwrites=all_inputs)
@emits(ops.QuantisedMultiply, when=takes(*BYTES), overwrites=all_inputs)
def binary(out: Writer, op: QuantisedBinary, a: Value, b: Value, y: Value) -> None:
    sign = -1 if isinstance(op, ops.QuantisedAdd) and op.subtract else 1
    name = "add" if isinstance(op, ops.QuantisedAdd) else "multiply"
    fields: list[object]
    if isinstance(op, ops.QuantisedAdd) and (words := linear_words(op, a.dtype)):
        kind, fields = "linear", [words]
    elif op.rounding == "even":
        kind, fields = f"{name}_even", [[], [op.scales[0], sign * op.scales[1], op.scales[2]]]
    elif name == "add":
        kind, fields = "add_twice", [[*(word for m in add_multipliers(op.scales, 1)[1] for word in _words(m)), sign]]
    else:
        kind, fields = "multiply_twice", [_words(op.scales[0] * op.scales[1] / op.scales[2])]
    arithmetic = [f"nn::Arithmetic::{kind}", op.zeros[:2], (op.zeros[2], *op.bounds), *fields]
    out.call("quantised", "quantised_binary", a, b, arithmetic, y)


def _is_arg_max_of_byte_rows(step: Step) -> bool:
    op, x = step.plan, step.inputs[0]
    assert isinstance(op, ops.ArgReduce)
    is_short = isinstance(x.shape[-1], int) and x.shape[-1] <= _LONGEST_ARG_MAX
    return x.dtype in BYTES and op == ops.ArgReduce(x.rank - 1, "max") and is_short


def _interleaves_colours(step: Step) -> bool:
    x = step.inputs[0]
    return x.dtype in BYTES and x.rank > 2 and x.shape[1] == 3 and step.plan == ops.Transpose((0, *range(2, x.rank), 1))


def plan_byte_kernel(fuser: Fuser, node: Node) -> Step | None:
    """Keeps from the generated loops an ArgMax, for which they need two sweeps, and pixels that they move bytewise."""
    step = Step([node], node.op)
    if isinstance(node.op, ops.ArgReduce):
        return step if _is_arg_max_of_byte_rows(step) else None
    return step if isinstance(node.op, ops.Transpose) and _interleaves_colours(step) else None


@emits(ops.Transpose, when=_interleaves_colours)
def interleave_colours(out: Writer, op: ops.Transpose, x: Value, y: Value) -> None:
    out.call("quantised", "interleave_colours", x, y)


@emits(ops.ArgReduce, when=_is_arg_max_of_byte_rows)
def arg_max(out: Writer, op: ops.ArgReduce, x: Value, y: Value) -> None:
    out.call("quantised", "arg_max_bytes", x, y)


def _is_max_of_byte_images(step: Step) -> bool:
    assert isinstance(step.plan, ops.PoolOp)
    return step.inputs[0].dtype in BYTES and step.plan.kind == "max" and step.inputs[0].rank <= 4


@emits(ops.PoolOp, when=_is_max_of_byte_images, pitched=first_input)
def max_pool(out: Writer, op: ops.PoolOp, x: Value, y: Value) -> None:
    out.call("quantised_images", "max_pool_bytes", x, window_text(out, op, op.window), y)


@emits(ops.QuantisedAveragePool)
def average_pool(out: Writer, op: ops.QuantisedAveragePool, x: Value, y: Value) -> None:
    out.call("quantised_images", "quantised_average_pool", x, window_text(out, op, op.window), y)


@emits(ops.QuantisedMean)
def mean(out: Writer, op: ops.QuantisedMean, x: Value, y: Value) -> None:
    bounds = op.zeros[1], np.iinfo(y.dtype).min, np.iinfo(y.dtype).max
    out.call(
        "quantised_images",
        "quantised_mean",
        x,
        span(op.axes),
        op.zeros[0],
        _words(op.scales[0] / op.scales[1]),
        bounds,
        y,
    )


@emits(ops.QuantisedResize)
def resize(out: Writer, op: ops.QuantisedResize, x: Value, y: Value) -> None:
    out.workspace(y.shape[2] * 20, (2 * product(x.shape[2:]) + product(y.shape[2:]) + 256) * 4)
    out.call("quantised_resize", "quantised_resize", x, f"nn::Sampling::{op.coordinates}", y)


@emits(ops.QuantisedSoftmax, overwrites=first_input)
def softmax(out: Writer, op: ops.QuantisedSoftmax, x: Value, table: Value, y: Value) -> None:
    out.call("quantised_rows", "quantised_softmax", x, out.array(_constant(table), "table"), op.log, y)


@emits(ops.QuantisedSoftmax16, overwrites=first_input)
def softmax16(out: Writer, op: ops.QuantisedSoftmax16, x: Value, knots: Value, y: Value) -> None:
    out.call("quantised_rows", "quantised_softmax16", x, out.array(_constant(knots), "table"), _words(op.multiplier), y)


@emits(ops.QuantisedL2Normalize, overwrites=first_input)
def l2_normalize(out: Writer, op: ops.QuantisedL2Normalize, x: Value, y: Value) -> None:
    out.call("quantised_rows", "quantised_l2_normalize", x, op.zero, y)

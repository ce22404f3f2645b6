"""Functions of one value, softmax, and changes of type."""

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from nn2code.frontends.tflite import tables
from nn2code.frontends.tflite.layer import Complex, Layer, grid_of
from nn2code.frontends.tflite.model import Scales
from nn2code.frontends.tflite.registry import converts, converts_quantised
from nn2code.frontends.tflite.tables import single
from nn2code.mir import InvalidModel, Unsupported, Value, layers, ops, quantised, require
from nn2code.mir.kernels.elementwise import round_away
from nn2code.mir.quantised import Grid
from nn2code.mir.types import FLOAT32, HALVES, INT8, INT16, INT32, is_float

_ROWS = {
    **{name.upper(): name for name in ("abs", "neg", "sign", "floor", "ceil", "round", "sqrt", "rsqrt", "exp", "log")},
    **{name.upper(): name for name in ("sin", "cos", "tanh", "relu", "hard_swish")},
    "LOGISTIC": "sigmoid",
    "LOGICAL_NOT": "bit_not",
}
_CLAMPS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


@converts(*_ROWS)
def unary(op: Layer, x: Value) -> Value:
    return op.b.apply(_ROWS[op.name], x)


@converts("RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
def clamp(op: Layer, x: Value) -> Value:
    return op.b.apply("clamp", x, *_CLAMPS[op.name])


@converts("SQUARE")
def square(op: Layer, x: Value) -> Value:
    return op.b.apply("mul", x, x)


@converts("ELU")
def elu(op: Layer, x: Value) -> Value:
    return layers.elu(op.b, x)


@converts("GELU")
def gelu(op: Layer, x: Value, *, approximate: bool = False) -> Value:
    return op.b.apply("gelu_tanh" if approximate else "gelu", x)


@converts("LEAKY_RELU")
def leaky_relu(op: Layer, x: Value, *, alpha: float = 0.0) -> Value:
    return op.b.apply("prelu", x, alpha)


@converts_quantised(*_CLAMPS)
def quantised_clamp(op: Layer, x: Value) -> Value:
    before, after = op.grid(), op.output_grid
    if op.is_micro and op.name == "RELU6":
        return quantised.lookup(op.b, x, before.steps() + before.zero, after, before.between(0, 6))
    results = tables.scaled(before.steps(), before.scale / after.scale) + after.zero
    return quantised.lookup(op.b, x, results, after, after.between(*_CLAMPS[op.name]))


@converts_quantised("LEAKY_RELU")
def quantised_leaky_relu(op: Layer, x: Value, *, alpha: float = 0.0) -> Value:
    before, after = op.grid(), op.output_grid
    below, above = (tables.scaled(before.steps(), before.scale * slope / after.scale) for slope in (alpha, 1))
    return quantised.lookup(op.b, x, np.where(before.steps() < 0, below, above) + after.zero, after)


@converts_quantised("LOGISTIC", "TANH")
def quantised_sigmoid(op: Layer, x: Value) -> Value:
    before, after, tanh = op.grid(), op.output_grid, op.name == "TANH"
    if x.dtype == INT16:
        results = tables.sigmoid16(before, tanh=tanh)
    elif op.is_micro and x.dtype == INT8:
        results = tables.micro_sigmoid8(before, tanh=tanh)
    else:
        results = tables.sampled(np.tanh if tanh else tables.logistic, before, after)
    return quantised.lookup(op.b, x, results, after)


@converts_quantised("GELU")
def quantised_gelu(op: Layer, x: Value, *, approximate: bool = False) -> Value:
    results = tables.sampled(tables.gelu_tanh if approximate else tables.gelu, op.grid(), op.output_grid)
    return quantised.lookup(op.b, x, results, op.output_grid)


_TABLES: dict[str, Callable[[Grid, Grid], np.ndarray]] = {
    "ABS": lambda x, y: tables.scaled(np.abs(x.steps()), x.scale / y.scale) + y.zero,
    "NEG": lambda x, y: (-x.steps() - x.zero).astype(x.dtype),
    "EXP": lambda x, y: tables.sampled(np.exp, x, y),
    "ELU": lambda x, y: tables.sampled(lambda v: np.where(v < 0, np.expm1(v), v), x, y),
    "LOG": lambda x, y: tables.sampled(lambda v: np.where(v > 0, np.log(v), y.reals()[0]), x, y),
    "SQRT": lambda x, y: np.trunc(np.sqrt(np.maximum(x.reals(), 0)) / single(y.scale)) + y.zero,
    "RSQRT": tables.inverse_sqrt,
    "HARD_SWISH": tables.hard_swish,
}


@converts_quantised(*_TABLES)
def quantised_unary(op: Layer, x: Value) -> Value:
    return quantised.lookup(op.b, x, _TABLES[op.name](op.grid(), op.output_grid), op.output_grid)


@converts("SOFTMAX", "LOG_SOFTMAX")
def softmax(op: Layer, x: Value, *, beta: float = 0.0) -> Value:
    beta = 1 if op.name == "LOG_SOFTMAX" else beta
    return op.b.softmax(x if beta == 1 else op.b.apply("mul", x, beta), [-1], log=op.name == "LOG_SOFTMAX")


@converts_quantised("SOFTMAX", "LOG_SOFTMAX")
def quantised_softmax(op: Layer, x: Value, *, beta: float = 0.0) -> Value:
    b, scale, beta = op.b, op.grid().scale, 1 if op.name == "LOG_SOFTMAX" else beta
    require(0 <= beta < math.inf, f"beta is {beta}")
    if x.dtype == INT16 and op.name == "SOFTMAX":
        output, real = Grid(INT16, 2 / 65535, 0), single if op.is_micro else np.float64
        powers = tables.knots(np.exp, Grid(INT16, 10 / 65535, 32767), output, real)
        inverses = tables.knots(lambda v: 1 / (1 + v), Grid(INT16, 1 / 65535, -32768), output, real)
        multiplier = scale * beta / (10 / 65535)
        return b.add(ops.QuantisedSoftmax16(multiplier), x, b.constant(np.stack([powers, inverses])))
    return quantised.softmax(b, x, beta * scale, op.output().dtype, op.name == "LOG_SOFTMAX")


@converts("L2_NORMALIZATION")
def l2_normalization(op: Layer, x: Value) -> Value:
    length = op.b.apply("sqrt", op.b.reduce("sum", op.b.apply("mul", x, x), [-1], keep=True))
    return op.b.apply("div", x, op.b.apply("max", length, 1e-6))


@converts_quantised("L2_NORMALIZATION")
def quantised_l2_normalization(op: Layer, x: Value) -> Value:
    return op.b.add(ops.QuantisedL2Normalize(op.grid().zero), x)


@converts("QUANTIZE")
@converts_quantised("QUANTIZE")
def quantize(op: Layer, x: Value) -> Value:
    b, scales = op.b, op.output().scales
    if is_float(x.dtype) and isinstance(scales, Scales) and scales.scale.size > 1:
        shape = [-1 if axis == scales.axis else 1 for axis in range(x.rank)]
        scale, zero = scales.scale.reshape(shape), scales.zero_point.astype(op.output().dtype).reshape(shape)
        return b.add(ops.Quantize("away", Grid(zero.dtype, 1, 0).bounds), x, b.constant(scale), b.constant(zero))
    after = op.output_grid
    if is_float(x.dtype):
        return quantised.quantize(b, x, after, "away")
    before = op.grid()
    if x.dtype.itemsize == 1:
        return quantised.lookup(b, x, tables.scaled(before.steps(), before.scale / after.scale) + after.zero, after)
    offset = b.constant([-before.zero], INT32)
    return quantised.requantize(b, b.cast(x, INT32), offset, before.scale, 1, op.rescaling("twice"))


@converts("DEQUANTIZE")
def dequantize(op: Layer, x: Value) -> Value:
    tensor = op.input(0)
    if is_float(x.dtype):
        return op.b.cast(x, FLOAT32)
    if x.data is None and isinstance(tensor.scales, Scales) and tensor.scales.scale.size == 1:
        return quantised.dequantize(op.b, x, grid_of(tensor))
    return op.dequantised(tensor, x, may_stay=x.rank == 2 and x.dtype == INT8)


@converts("FAKE_QUANT")
def fake_quant(op: Layer, x: Value, *, min: float, max: float, num_bits: int) -> Value:
    if not (2 <= num_bits <= 16 and min < max):
        raise InvalidModel(f"cannot round [{min}, {max}] to {num_bits} bits")
    b, top = op.b, single(2**num_bits - 1)
    scale = (single(max) - single(min)) / top
    zero = np.clip(round_away(np.asarray(-single(min) / scale)), 0, top)
    shifted = b.apply("sub", b.apply("clamp", x, -zero * scale, (top - zero) * scale), -zero * scale)
    steps = b.apply("round_away", b.apply("mul", shifted, single(1) / scale))
    return b.apply("add", b.apply("mul", steps, scale), -zero * scale)


@converts("DENSIFY", only_moves=True)
def densify(op: Layer, x: Value) -> Value:
    return x  # the reader has expanded it


@converts("CAST")
@converts_quantised("CAST")
def cast(op: Layer, x: Value | Complex) -> Value | Complex:
    b, dtype = op.b, op.output().dtype
    if dtype.kind == "c":
        return x if isinstance(x, Complex) else Complex(b.cast(x, FLOAT32), b.full(x.shape, 0, FLOAT32))
    x = x.real if isinstance(x, Complex) else x
    if not is_float(x.dtype) or dtype.kind not in "iu":
        return b.cast(x, dtype)
    # It saturates, and NaN gives the largest value, which a float may be unable to hold.
    limits = ml_dtypes.iinfo(getattr(ml_dtypes, op.output().type, dtype))
    x, low, high = b.cast(x, FLOAT32) if x.dtype in HALVES else x, int(limits.min), int(limits.max)
    cut = b.cast(b.apply("max", x, float(low)), dtype)
    return cut if _holds_sizes(cut) else b.apply("where", b.apply("less", x, float(high + 1)), cut, high)


def _holds_sizes(x: Value) -> bool:
    return x.producer is not None and isinstance(x.producer.op, ops.Sizes)


@converts("BITCAST")
def bitcast(op: Layer, x: Value) -> Value:
    """Between widths, the last axis lists the narrow parts of a wide value, lowest first."""
    b, dtype = op.b, op.output().dtype
    if dtype.kind not in "iuf":
        raise Unsupported(f"cannot read bits as {dtype.name}")
    before, after = (np.dtype(f"uint{8 * kind.itemsize}") for kind in (x.dtype, dtype))
    bits = b.add(ops.Bitcast(before), x)
    if before.itemsize > after.itemsize:
        shifts = np.arange(0, 8 * before.itemsize, 8 * after.itemsize)
        bits = b.cast(b.apply("shift_right", b.unsqueeze(bits, [-1]), shifts), after)
    elif before.itemsize < after.itemsize:
        shifts = np.arange(0, 8 * after.itemsize, 8 * before.itemsize)
        require(x.shape[-1:] == shifts.shape, f"{x.type} does not make up {dtype.name}")
        bits = b.reduce("sum", b.apply("shift_left", b.cast(bits, after), shifts), [-1])
    return b.add(ops.Bitcast(dtype), bits)

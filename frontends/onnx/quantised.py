"""Quantised ops. Most become their float op between Dequantize and Quantize, which a pass then makes integer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from nn2code.frontends.onnx.arguments import Ints, scalar
from nn2code.frontends.onnx.elementwise import round_to_narrow_float
from nn2code.frontends.onnx.items import Narrow, carrier, typed
from nn2code.frontends.onnx.recurrent import Products, recurrent
from nn2code.frontends.onnx.registry import MICROSOFT, Site, converts
from nn2code.frontends.onnx.tensors import element_type
from nn2code.frontends.onnx.windows import Geometry, geometry
from nn2code.mir import Builder, InvalidModel, Shape, Unsupported, Value, layers, ops, quantised, require
from nn2code.mir.dims import at_most
from nn2code.mir.layers import widened
from nn2code.mir.quantised import Grid, Rescaling
from nn2code.mir.types import BOOL, FLOAT32, HALVES, INT32, UINT8, is_float

_FEWEST_INTEGER_WEIGHTS = 1 << 15


def _spread(b: Builder, x: Value, parameters: Sequence[Value], axis: int, block: int) -> list[Value]:
    """`x` and its scales and zero points with one rank. Blocks that divide their axis get an axis of their own."""
    if all(p.type.size == 1 for p in parameters):
        return [x, *(b.reshape(p, (1,) * x.rank) for p in parameters)]
    axis = x.axis(axis)
    if not block:
        return [x, *(b.with_rank(layers.along(b, p, x, axis), x.rank) for p in parameters)]
    require(block > 0, f"the block size is {block}")
    parameters = [b.broadcast(p, parameters[0].shape) for p in parameters]
    if x.shape[axis] % block == 0:
        blocks = b.reshape(x, (*x.shape[:axis], x.shape[axis] // block, block, *x.shape[axis + 1 :]))
        return [blocks, *(b.unsqueeze(p, [axis + 1]) for p in parameters)]
    places = b.apply("div", b.iota(x.shape[axis]), block)
    return [x, *(b.gather(p, places, axis) for p in parameters)]


def _quantize(b: Builder, x: Value, scale: Value, zero: Value, dtype: np.dtype, saturate: bool = True) -> Value:
    """The operands have one rank, and `x` and `scale` the type in which they are divided."""
    fits = zero.dtype == carrier(dtype) != BOOL
    require(fits, f"cannot quantise to {dtype.name} with a zero point of {zero.dtype.name}")
    if x.dtype != FLOAT32 or is_float(zero.dtype):
        x, scale = b.cast(b.apply("div", x, scale), FLOAT32), b.full((1,) * x.rank, 1, FLOAT32)
    if is_float(zero.dtype):
        return round_to_narrow_float(b, b.apply("add", x, zero), dtype, saturate)
    limits = ml_dtypes.iinfo(dtype)
    return b.add(ops.Quantize("even", (int(limits.min), int(limits.max))), x, scale, zero)


@converts("QuantizeLinear")
@converts("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    site: Site,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value | Narrow:
    dtype = np.dtype(site.input_types[2]) if zero else element_type(output_dtype) if output_dtype else UINT8
    exact = element_type(precision) if precision else scale.dtype if scale.dtype in HALVES else FLOAT32
    parameters = b.cast(scale, exact), zero or b.constant(0, carrier(dtype))
    spread, scale, zero = _spread(b, b.cast(x, exact), parameters, axis, block_size)
    return typed(b.reshape(_quantize(b, spread, scale, zero, dtype, bool(saturate)), x.shape), dtype)


@converts("DequantizeLinear")
@converts("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    parameters = b.cast(scale, FLOAT32), zero or b.constant(0, x.dtype)
    spread, wide, zero = _spread(b, x, parameters, axis, block_size)
    if is_float(x.dtype) or x.dtype == INT32:
        y = b.apply("mul", b.cast(b.apply("sub", spread, zero), FLOAT32), wide)
    else:
        y = b.add(ops.Dequantize(), spread, wide, zero)
    return b.cast(b.reshape(y, x.shape), element_type(output_dtype) if output_dtype else scale.dtype)


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(b: Builder, x: Value) -> list[Value]:
    low, high = (b.apply(kind, b.reduce(kind, x, range(x.rank)), 0) for kind in ("min", "max"))
    scale = b.apply("where", b.apply("equal", low, high), 1, b.apply("div", b.apply("sub", high, low), 255))
    zero = _quantize(b, b.apply("neg", low), scale, b.constant(0, UINT8), UINT8)
    return [_quantize(b, x, b.with_rank(scale, x.rank), b.with_rank(zero, x.rank), UINT8), scale, zero]


def _real(b: Builder, x: Value, scale: Value, zero: Value | None) -> Value:
    return dequantize_linear(b, x, scalar(b, b.cast(scale, FLOAT32)), zero)


def _stored(b: Builder, y: Value, scale: Value, zero: Value | None, dtype: np.dtype) -> Value:
    ones = (1,) * y.rank
    zero = zero or b.constant(0, dtype)
    return _quantize(b, y, b.reshape(b.cast(scale, FLOAT32), ones), b.reshape(zero, ones), dtype)


def _rescale(b: Builder, sums: Value, bias: Value | None, scales: tuple[Value, Value, Value], zero: Value) -> Value:
    """Sums with their channels last. `scales` are the two operands' and the result's."""
    first, second, last = (b.cast(scale, FLOAT32) for scale in scales)
    is_simple = first.type.size == last.type.size == zero.type.size == 1 and second.type.size in (1, *second.shape[-1:])
    if (
        is_simple
        and first.data is not None
        and second.data is not None
        and last.data is not None
        and zero.data is not None
    ):
        grid = Grid(zero.dtype, last.data.item(), zero.data.item())
        return quantised.requantize(b, sums, bias, first.data.item(), second.data, Rescaling(grid, "even", grid.bounds))
    multiplier = b.apply("div", b.apply("mul", first, second), last)
    steps = b.apply("mul", b.cast(b.apply("add", sums, bias) if bias else sums, FLOAT32), multiplier)
    return _stored(b, steps, b.constant(1, FLOAT32), zero, zero.dtype)


def _by_row(b: Builder, parameter: Value) -> Value:
    """A left operand's scale or zero point, so that it broadcasts."""
    return b.unsqueeze(parameter, [1]) if parameter.rank == 1 and parameter.type.size != 1 else parameter


@converts("MatMulInteger")
def matmul_integer(
    b: Builder, left: Value, right: Value, left_zero: Value | None = None, right_zero: Value | None = None
) -> Value:
    left_zero, right_zero = left_zero or b.constant(0, left.dtype), right_zero or b.constant(0, right.dtype)
    if left_zero.type.size == 1 and right_zero.rank <= 1:
        return quantised.integer_matmul(b, left, right, left_zero, right_zero)
    pairs = (left, _by_row(b, left_zero)), (right, right_zero)
    return b.matmul(*(b.apply("sub", b.cast(x, INT32), b.cast(zero, INT32)) for x, zero in pairs))


@converts("QLinearMatMul")
def qlinear_matmul(
    b: Builder,
    left: Value,
    left_scale: Value,
    left_zero: Value,
    right: Value,
    right_scale: Value,
    right_zero: Value,
    scale: Value,
    zero: Value,
    *,
    site: Site,
) -> Value | Narrow:
    if any(is_float(x.dtype) for x in (left, right, zero)):
        dtype = np.dtype(site.input_types[7])
        y = b.matmul(_real(b, left, left_scale, left_zero), _real(b, right, right_scale, right_zero))
        return typed(_stored(b, y, scale, zero, dtype), dtype)
    sums = matmul_integer(b, left, right, left_zero, right_zero)
    return _rescale(b, sums, None, (_by_row(b, left_scale), right_scale, scale), zero)


def _conv_sums(
    b: Builder, x: Value, weights: Value, x_zero: Value | None, weight_zero: Value | None, g: Geometry, group: int
) -> Value:
    """The image and the sums have their channels last."""
    zeros = scalar(b, x_zero or b.constant(0, x.dtype)), b.reshape(weight_zero or b.constant(0, weights.dtype), [-1])
    op = ops.IntegerConv(*layers.geometry(x, g.strides, g.dilations, g.before, g.after), group)
    return b.add(op, x, b.channels_last(weights), *zeros)


def _window(weights: Value, kernel_shape: Ints) -> Shape:
    window = weights.shape[2:]
    require(not kernel_shape or tuple(kernel_shape) == window, f"kernel_shape does not fit weights {weights.type}")
    return window


@converts("ConvInteger")
def conv_integer(
    b: Builder,
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    g = geometry(x.shape[2:], _window(weights, kernel_shape), strides, dilations, pads, auto_pad)
    return b.channels_first(_conv_sums(b, b.channels_last(x), weights, x_zero, weight_zero, g, group))


@converts("QLinearConv")
@converts("QLinearConv", domain=MICROSOFT)
def qlinear_conv(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weights: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    *,
    channels_last: int = 0,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    pixels = x if channels_last else b.channels_last(x)
    g = geometry(pixels.shape[1:-1], _window(weights, kernel_shape), strides, dilations, pads, auto_pad)
    y = _rescale(
        b, _conv_sums(b, pixels, weights, x_zero, weight_zero, g, group), bias, (x_scale, weight_scale, scale), zero
    )
    return y if channels_last else b.channels_first(y)


@converts("QGemm", domain=MICROSOFT)
def qgemm(
    b: Builder,
    left: Value,
    left_scale: Value,
    left_zero: Value,
    right: Value,
    right_scale: Value,
    right_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if scale and not zero:
        raise Unsupported("a result with a scale but no zero point is not supported")
    left, right = (b.transpose(x, (1, 0)) if flip else x for x, flip in ((left, transA), (right, transB)))
    sums, left_scale = matmul_integer(b, left, right, left_zero, right_zero), b.apply("mul", left_scale, alpha)
    if scale and zero and (bias is None or bias.rank == 1):
        return _rescale(b, sums, bias, (left_scale, right_scale, scale), zero)
    y = _to_float(b, b.apply("add", sums, bias) if bias else sums, left_scale, right_scale, None)
    return _stored(b, y, scale, zero, left.dtype) if scale else y


def _to_float(b: Builder, sums: Value, left_scale: Value, right_scale: Value, bias: Value | None) -> Value:
    """The scales simply broadcast, as in the product that was fused, so they may come in either order."""
    factor = b.apply("mul", widened(b, left_scale), widened(b, right_scale))
    y = b.apply("mul", b.cast(sums, factor.dtype), factor)
    return b.cast(b.apply("add", y, widened(b, bias)) if bias else y, left_scale.dtype)


@converts("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    b: Builder,
    left: Value,
    right: Value,
    left_scale: Value,
    right_scale: Value,
    left_zero: Value | None = None,
    right_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    return _to_float(b, matmul_integer(b, left, right, left_zero, right_zero), left_scale, right_scale, bias)


@converts("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    b: Builder, x: Value, right: Value, right_scale: Value, right_zero: Value | None = None, bias: Value | None = None
) -> Value:
    left, scale, zero = dynamic_quantize_linear(b, x)
    return matmul_integer_to_float(b, left, right, scale, right_scale, zero, right_zero, bias)


@converts("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    y: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    site: Site,
) -> Value:
    if not (y and y_scale and scale):
        raise InvalidModel("an operand or a scale is missing")
    result = b.apply(site.op[-3:].lower(), _real(b, x, x_scale, x_zero), _real(b, y, y_scale, y_zero))
    return _stored(b, result, scale, zero, x.dtype)


def _through(b: Builder, function: Callable[[Value], Value], x: Value, parameters: Sequence[Value | None]) -> Value:
    """A float function of `x`. `parameters` are its scale and zero point, and then the result's."""
    x_scale, x_zero, scale, zero = [*parameters, *[None] * 4][:4]
    if x_scale is None or scale is None or len(parameters) > 4:
        raise InvalidModel("a scale is missing, or there are too many inputs")
    return _stored(b, function(_real(b, x, x_scale, x_zero)), scale, zero, x.dtype)


@converts("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(b: Builder, x: Value, *parameters: Value | None) -> Value:
    return _through(b, lambda real: b.apply("sigmoid", real), x, parameters)


@converts("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(b: Builder, x: Value, *parameters: Value | None, alpha: float = 0.01) -> Value:
    return _through(b, lambda real: b.apply("prelu", real, alpha), x, parameters)


@converts("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(b: Builder, x: Value, *parameters: Value | None, opset: int, axis: int = -1) -> Value:
    axes = range(x.axis(axis), x.rank) if opset < 13 else [axis]
    return _through(b, lambda real: b.softmax(real, axes), x, parameters)


@converts("QLinearReduceMean", domain=MICROSOFT)
def qlinear_mean(b: Builder, x: Value, *parameters: Value | None, axes: Ints = None, keepdims: int = 1) -> Value:
    return _through(b, lambda real: b.reduce("mean", real, axes or range(x.rank), keep=bool(keepdims)), x, parameters)


@converts("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(b: Builder, x: Value, *parameters: Value | None, channels_last: int = 0) -> Value:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    return _through(b, lambda real: b.reduce("mean", real, axes, keep=True), x, parameters)


@converts("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    b: Builder,
    x: Value,
    *parameters: Value | None,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    """Unlike AveragePool, it counts the overhang of `ceil_mode` as padding."""
    image = x.shape[1:-1] if channels_last else x.shape[2:]
    g = geometry(image, kernel_shape, strides, None, pads, auto_pad, ceil_mode)
    counted = list(zip(g.before, g.after, strict=True)) if count_include_pad else []

    def pool(real: Value) -> Value:
        pixels = real if channels_last else b.channels_last(real)
        y = layers.pool(b, "average", pixels, kernel_shape, counted_padding=counted, **g.keywords)
        return y if channels_last else b.channels_first(y)

    return _through(b, pool, x, parameters)


@converts("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(b: Builder, scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    require(len(triples) % 3 == 0 and all(triples), "each part needs a scale and a zero point")
    parts = [_real(b, *triples[i : i + 3]) for i in range(0, len(triples), 3)]
    return _stored(b, b.concat(parts, axis), scale, zero, zero.dtype)


@converts("QLinearWhere", domain=MICROSOFT)
def qlinear_where(b: Builder, condition: Value, *rest: Value) -> Value:
    require(len(rest) == 8 and all(rest), "each operand and the result need a scale and a zero point")
    *operands, scale, zero = rest
    chosen = b.apply("where", condition, _real(b, *operands[:3]), _real(b, *operands[3:]))
    return _stored(b, chosen, scale, zero, zero.dtype)


@dataclass(frozen=True)
class _IntegerProducts(Products):
    """Each operand is the stored weights, then their scales and zero points, all by direction.

    Small matrices stay in floats: they fit the cache, and rounding would cost more than it saves.
    """

    weights: Sequence[Value]
    recurrence: Sequence[Value]

    def of_input(self, b: Builder, x: Value, matrix: Value, direction: int) -> Value:
        if not self._pays(x, matrix):
            return b.matmul(x, matrix)
        return dynamic_quantize_matmul(b, x, *self._part(b, self.weights, direction))

    def of_state(self, b: Builder, h: Value, matrix: Value, direction: int) -> Value:
        """Rounds the state to two bytes, not to one as ONNX Runtime does, so that no flipped step is fed back.

        The second row costs little, since the time goes into reading the weights.
        """
        if not self._pays(h, matrix):
            return b.matmul(h, matrix)
        stored, scales, zeros = self._part(b, self.recurrence, direction)
        peak = b.apply("max", b.reduce("max", b.apply("abs", h), [1], keep=True), 1e-30)
        steps = b.apply("mul", b.broadcast(h, (2, *h.shape)), b.apply("div", 127, peak))
        # The first row gets the whole steps, and the second 254 times what is left.
        whole, (own, left) = b.apply("round", steps), np.array([[1, 0], [0, 254]], FLOAT32).reshape(2, 2, 1, 1)
        rest = b.apply("round", b.apply("mul", b.apply("sub", steps, whole), left))
        rows = b.cast(b.apply("add", b.apply("add", b.apply("mul", whole, own), rest), 128), UINT8)
        sums = b.cast(quantised.integer_matmul(b, rows, stored, b.constant(128, UINT8), zeros), FLOAT32)
        coarse, fine = (b.squeeze(part, [0]) for part in b.split(sums, 0, [1, 1]))
        total = b.apply("add", coarse, b.apply("mul", fine, 1 / 254))
        return b.apply("mul", b.apply("mul", total, peak), b.apply("div", scales, 127))

    def _pays(self, x: Value, matrix: Value) -> bool:
        is_constant = all(part.data is not None for part in (*self.weights, *self.recurrence))
        return is_constant and x.dtype == FLOAT32 and at_most(_FEWEST_INTEGER_WEIGHTS, matrix.type.size)

    @staticmethod
    def _part(b: Builder, operand: Sequence[Value], direction: int) -> list[Value]:
        count = operand[0].shape[0]
        wholes = [operand[0], *(b.reshape(parameter, (count, -1)) for parameter in operand[1:])]
        return [b.squeeze(b.narrow(whole, 0, direction, 1), [0]) for whole in wholes]


@converts("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    b: Builder,
    x: Value,
    weights: Value,
    recurrence: Value,
    *rest: Any,
    site: Site,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Value]:
    """Its weights are stored transposed."""
    require(len(rest) == 9 and all(rest[5:]), "a scale or a zero point is missing")

    def expanded(stored: Value, *parameters: Value) -> Value:
        scale, zero = (b.cast(b.reshape(p, (stored.shape[0], 1, -1)), FLOAT32) for p in parameters)
        return b.transpose(b.apply("mul", b.apply("sub", b.cast(stored, FLOAT32), zero), scale), (0, 2, 1))

    require(weights.rank == recurrence.rank == 3, "the weights must have three axes")
    matrices = expanded(weights, *rest[5:7]), expanded(recurrence, *rest[7:])
    return recurrent(
        _IntegerProducts((weights, *rest[5:7]), (recurrence, *rest[7:])),
        b,
        x,
        *matrices,
        *rest[:5],
        site=replace(site, op="LSTM"),
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activations=activations,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
    )

"""Turns float ops between Dequantize and Quantize into integer ones.

Dequantize sinks and Quantize rises past ops that only move or select values, until they stand around a layer.
"""

from dataclasses import replace

import numpy as np

from nn2code.mir import ops, quantised
from nn2code.mir.dims import at_most
from nn2code.mir.graph import Module, Node, Value
from nn2code.mir.kernels import quantised as kernels
from nn2code.mir.op import Op
from nn2code.mir.ops.quantised import BYTES
from nn2code.mir.passes import blocks
from nn2code.mir.passes.matching import is_per_channel, made_by, operands_of, scalar, split_constant
from nn2code.mir.passes.rewriting import Rewriter, Rules
from nn2code.mir.quantised import Grid, Rescaling, Weights
from nn2code.mir.types import FLOAT32, INT32

rule = Rules()
late_rule = Rules()
"""For what is left in floats once every pair has been tried."""
constant_rule = Rules()
"""For the weights that no integer layer has taken."""
padding_rule = Rules()
"""Runs once transposes have cancelled."""

_LONGEST_CHAIN = 12


def run(module: Module) -> Module:
    kinds = (ops.Quantize, ops.Dequantize)
    if not any(isinstance(node.op, kinds) for signature in module.signatures for node in signature.graph.walk()):
        return module
    for rules in (blocks.embedding_rule, rule, late_rule, blocks.product_rule, constant_rule):
        module = rules.run(module)
    return module


def _grid(scale: Value, zero: Value) -> Grid | None:
    step, offset = scalar(scale), scalar(zero)
    return Grid(zero.dtype, step, int(offset)) if step and 0 < step < np.inf and offset is not None else None


def _dequantised(x: Value) -> tuple[Value, Grid] | None:
    """The integers behind `x`, if they have one fixed scale."""
    found = made_by(x, ops.Dequantize)
    return (found[1][0], grid) if found and (grid := _grid(*found[1][1:])) else None


def _bytes(x: Value) -> tuple[Value, Grid] | None:
    found = _dequantised(x)
    return found if found and found[0].dtype in BYTES else None


def only_selects(op: Op) -> bool:
    """Whether every result is one of the first input's values, so that the op commutes with a rising function."""
    if isinstance(op, ops.PoolOp):
        sides = zip(op.window * 2, op.padding_before + op.padding_after, strict=True)
        return op.kind == "max" and set(op.dilations) == {1} and all(at_most(pad, size - 1) for size, pad in sides)
    if isinstance(op, ops.Resize):
        return op.mode == "nearest"
    return isinstance(op, ops.Reshape | ops.Transpose | ops.Slice | ops.Gather)


def _without_repeats(array: np.ndarray) -> np.ndarray:
    """The smallest array that broadcasts to this one."""
    for axis in range(array.ndim if array.size else 0):
        if (array == (first := array.take([0], axis))).all():
            array = first
    return array


@rule(ops.Reshape, ops.Transpose, ops.Slice, ops.Gather, ops.PoolOp, ops.Resize)
def sink_dequantize(b: Rewriter, op: Op, x: Value, *rest: Value) -> Value | None:
    if (found := _dequantised(x)) and only_selects(op):
        return quantised.dequantize(b, b.add(op, found[0], *rest), found[1])
    if not (parts := made_by(x, ops.Dequantize)):
        return None
    if isinstance(op, ops.Transpose):
        return b.add(parts[0], *(b.add(op, part) for part in parts[1]))
    if isinstance(op, ops.Reshape) and all(part.data is not None for part in parts[1]) and not op.symbols():
        stored, *parameters = parts[1]
        if all(p.type.size in p.shape for p in parameters):
            spread = (np.broadcast_to(np.asarray(p.data), stored.shape).reshape(op.shape) for p in parameters)  # type: ignore[arg-type]
            return b.add(parts[0], b.add(op, stored), *(b.constant(_without_repeats(p)) for p in spread))
    if isinstance(op, ops.Gather):
        kept = [(*p.shape[: op.axis], *[1] * rest[0].rank, *p.shape[op.axis + 1 :]) for p in parts[1]]
        picked = [
            b.reshape(p, shape) if p.shape[op.axis] == 1 and i else b.add(op, p, *rest)
            for i, (p, shape) in enumerate(zip(parts[1], kept, strict=True))
        ]
        return b.add(parts[0], *picked)
    return None


@rule(ops.Pad)
def sink_dequantize_past_padding(b: Rewriter, op: ops.Pad, x: Value, fill: Value) -> Value | None:
    if not (found := _dequantised(x)) or scalar(fill) != 0:
        return None
    stored, grid = found
    return quantised.dequantize(b, b.add(op, stored, b.constant(grid.zero, grid.dtype)), grid)


def _quantize(b: Rewriter, op: ops.Quantize, x: Value, grid: Grid) -> Value:
    ones = (1,) * x.rank
    return b.add(op, x, b.full(ones, grid.scale, FLOAT32), b.full(ones, grid.zero, grid.dtype))


@rule(ops.Quantize)
def raise_quantize(b: Rewriter, op: ops.Quantize, x: Value, scale: Value, zero: Value) -> Value | None:
    node, grid = x.producer, _grid(scale, zero)
    if node is None or grid is None or not b.has_one_reader(x):
        return None
    if isinstance(node.op, ops.Reshape | ops.Transpose | ops.PoolOp) and only_selects(node.op):
        b.absorb(node)
        return b.add(node.op, _quantize(b, op, node.inputs[0], grid))
    if isinstance(node.op, ops.Concat):
        b.absorb(node)
        return b.add(node.op, *(_quantize(b, op, part, grid) for part in node.inputs))
    return None


@rule(ops.Quantize)
def clamp_as_bounds(b: Rewriter, op: ops.Quantize, x: Value, scale: Value, zero: Value) -> Value | None:
    operands = operands_of(x, "relu") or operands_of(x, "clamp")
    ends = [scalar(end) for end in operands[1:]] or [0, np.inf]
    if not operands or None in ends or x.producer is None or not (grid := _grid(scale, zero)):
        return None
    with np.errstate(over="ignore"):  # a clamp that is open on one side ends at the largest float
        stored = kernels.quantize(
            np.array(ends, FLOAT32), np.array(grid.scale, FLOAT32), np.array(grid.zero), **op.arguments()
        )
    low, high = stored.tolist()
    b.absorb(x.producer)
    return b.add(replace(op, bounds=(min(low, high), high)), operands[0], scale, zero)


def _tabulate(x: Value, sources: set[Value], budget: list[int]) -> np.ndarray | None:
    """`x` for every value of the bytes in `sources`, if it is a scalar function of them."""
    if x.data is not None:
        return x.data.reshape(()) if x.data.size == 1 else None
    if found := _bytes(x):
        sources.add(found[0])
        return found[1].reals()
    if (cast := made_by(x, ops.Cast)) and cast[1][0].dtype in BYTES:
        sources.add(cast[1][0])
        return Grid(cast[1][0].dtype, 1, 0).steps().astype(x.dtype)
    budget[0] -= 1
    if x.producer is None or not isinstance(x.producer.op, ops.Elementwise) or budget[0] < 0:
        return None
    operands = [_tabulate(operand, sources, budget) for operand in x.producer.inputs]
    return None if any(operand is None for operand in operands) else x.producer.op.function()(*operands)


@rule(ops.Quantize)
def function_as_table(b: Rewriter, op: ops.Quantize, x: Value, scale: Value, zero: Value) -> Value | None:
    sources: set[Value] = set()
    with np.errstate(all="ignore"):
        grid, reals = _grid(scale, zero), _tabulate(x, sources, [_LONGEST_CHAIN])
        if grid is None or reals is None or len(sources) != 1 or x.producer is None:
            return None
        table = kernels.quantize(reals, np.array(grid.scale, FLOAT32), np.array(grid.zero), **op.arguments())
    b.absorb(x.producer)
    return quantised.lookup(b, sources.pop(), table, grid)


@rule(ops.Quantize)
def integer_binary(b: Rewriter, op: ops.Quantize, x: Value, scale: Value, zero: Value) -> Value | None:
    found, grid = made_by(x, ops.Elementwise), _grid(scale, zero)
    if not found or found[0].fn not in ("add", "sub", "mul") or not grid or op.ties != "even" or x.producer is None:
        return None
    first, second = map(_bytes, found[1])
    if not (first and second and first[0].dtype == second[0].dtype == grid.dtype):
        return None
    b.absorb(x.producer)
    return quantised.binary(
        b, found[0].fn, first[0], second[0], (first[1], second[1]), Rescaling(grid, "even", op.bounds)
    )


def _layer_operands(op: Op, x: Value, weights: Value) -> tuple[Value, Grid, Weights] | None:
    """The integers that a convolution or a matrix product reads."""
    source, found = _bytes(x), made_by(weights, ops.Dequantize)
    if not (source and found) or found[1][0].dtype not in BYTES:
        return None
    stored, scale, zero = found[1]
    channel_axis = -1 if isinstance(op, ops.MatMul) else 0
    if scale.data is None or zero.data is None or any(p.type.size != p.shape[channel_axis] for p in (scale, zero)):
        return None
    is_sound = scale.data.size and np.isfinite(scale.data).all() and (scale.data > 0).all()
    return (*source, Weights(stored, scale.data.ravel(), zero.data.ravel())) if is_sound else None


def _layer_and_bias(b: Rewriter, x: Value) -> tuple[Node, np.ndarray] | None:
    bias = np.zeros(1)
    found = split_constant(operands_of(x, "add"))
    if found and x.rank and is_per_channel(found[1], found[0]) and b.has_one_reader(x):
        x, bias = found[0], np.ravel(np.asarray(found[1].data))
    is_layer = x.producer and isinstance(x.producer.op, ops.Conv | ops.ConvTranspose | ops.MatMul)
    return (x.producer, bias) if x.producer and is_layer and b.has_one_reader(x) else None


@rule(ops.Quantize)
def integer_layer(b: Rewriter, op: ops.Quantize, y: Value, scale: Value, zero: Value) -> Value | None:
    found, output = _layer_and_bias(b, y), _grid(scale, zero)
    if not found or not output or output.dtype not in BYTES or op.ties != "even":
        return None
    node, bias = found
    if not (operands := _layer_operands(node.op, *node.inputs)):
        return None
    x, grid, weights = operands
    steps = np.rint(bias.astype(np.float64) / (np.float32(grid.scale) * weights.scales))
    if not (np.abs(steps) < 2**30).all() or weights.scales.max() * grid.scale > output.scale:
        return None
    layer, to = node.op, Rescaling(output, "even", op.bounds)
    offsets = b.constant(np.broadcast_to(steps, y.shape[-1]) if steps.size > 1 else steps, INT32)  # type: ignore[arg-type]
    b.absorb(node)
    if isinstance(layer, ops.Conv):
        return quantised.conv(b, x, grid, weights, offsets, ops.IntegerConv(**layer.attributes()), to)
    if not isinstance(layer, ops.ConvTranspose):
        return quantised.matmul(b, x, grid, weights, offsets, to)
    if layer.groups > 1 or layer.dilations != (1, 1) or np.ptp(weights.zeros):
        return None
    offsets = b.broadcast(offsets, y.shape[-1:])
    geometry = {"strides": layer.strides, "before": layer.padding_before, "size": y.shape[1:-1]}
    return quantised.conv_transpose(b, x, grid, weights, offsets, to, **geometry)  # type: ignore[arg-type]


@padding_rule(ops.IntegerConv)
def fold_padding(b: Rewriter, op: ops.IntegerConv, x: Value, weights: Value, zero: Value, *rest: Value) -> Value | None:
    if not (found := made_by(x, ops.Pad)):
        return None
    pad, (source, fill) = found
    if (
        pad.mode != "constant"
        or fill is not zero
        or any(n != 0 for n in (*pad.before[:: x.rank - 1], *pad.after[:: x.rank - 1]))
    ):
        return None
    if not all(at_most(0, amount) for amount in pad.before + pad.after + op.padding_before + op.padding_after):
        return None
    before = tuple(own + added for own, added in zip(op.padding_before, pad.before[1:-1], strict=True))
    after = tuple(own + added for own, added in zip(op.padding_after, pad.after[1:-1], strict=True))
    return b.add(replace(op, padding_before=before, padding_after=after), source, weights, zero, *rest)


@late_rule(ops.Conv, ops.MatMul)
def integer_layer_with_float_result(b: Rewriter, op: Op, x: Value, weights: Value) -> Value | None:
    if not (operands := _layer_operands(op, x, weights)):
        return None
    stored, grid, filters = operands
    if isinstance(op, ops.Conv):
        sums = quantised.conv_sums(b, stored, grid.zero, filters, ops.IntegerConv(**op.attributes()))
    else:
        sums = quantised.integer_matmul(
            b, stored, filters.stored, b.constant(grid.zero, grid.dtype), b.constant(filters.zeros)
        )
    return b.apply("mul", b.cast(sums, FLOAT32), filters.scales * np.float32(grid.scale))


@constant_rule(ops.Dequantize)
def expand_weights(b: Rewriter, op: ops.Dequantize, *inputs: Value) -> Value | None:
    arrays = [value.data for value in inputs if value.data is not None]
    return b.constant(kernels.dequantize(*arrays)) if len(arrays) == len(inputs) else None

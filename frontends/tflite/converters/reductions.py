"""Ops that combine elements along axes."""

from nn2code.frontends.tflite.layer import Layer, number, numbers
from nn2code.frontends.tflite.registry import converts, converts_quantised
from nn2code.mir import Value, ops, quantised, require
from nn2code.mir.dims import product
from nn2code.mir.types import INT32

_KINDS = {"SUM": "sum", "MEAN": "mean", "REDUCE_PROD": "prod", "REDUCE_MAX": "max", "REDUCE_MIN": "min"}
_KINDS |= {"REDUCE_ANY": "max", "REDUCE_ALL": "min"}


def _axes(x: Value, axes: Value) -> list[int]:
    return sorted({x.axis(axis) for axis in numbers(axes, "the axes")}) if x.rank else []


@converts(*_KINDS)
@converts_quantised("REDUCE_MAX", "REDUCE_MIN")
def reduce(op: Layer, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return op.b.reduce(_KINDS[op.name], x, _axes(x, axes), keep=keep_dims)


@converts_quantised("SUM")
def quantised_sum(op: Layer, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    b, grid, reduced = op.b, op.grid(), _axes(x, axes)
    offset = b.sizes([-grid.zero * product(x.shape[axis] for axis in reduced)], INT32)
    sums = b.reduce("sum", b.cast(x, INT32), reduced, keep=keep_dims)
    return quantised.requantize(b, sums, offset, grid.scale, 1, op.rescaling("twice"))


@converts_quantised("MEAN")
def quantised_mean(op: Layer, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    before, after, reduced = op.grid(), op.output_grid, tuple(_axes(x, axes))
    y = op.b.add(ops.QuantisedMean(reduced, (before.scale, after.scale), (before.zero, after.zero)), x)
    return y if keep_dims else op.b.squeeze(y, reduced)


@converts("ARG_MAX", "ARG_MIN")
def arg_reduce(op: Layer, x: Value, axis: Value) -> Value:
    along = x.axis(number(axis, "the axis"))
    found = op.b.add(ops.ArgReduce(along, "max" if op.name == "ARG_MAX" else "min"), x)
    return op.b.cast(op.b.squeeze(found, [along]), op.output().dtype)


@converts("TOPK_V2", only_moves=True)
def top_k(op: Layer, x: Value, k: Value) -> tuple[Value, Value]:
    require(k.type.size == 1, f"k must be one number, not {k.type}")
    values, indices = op.b.add_all(ops.TopK(x.axis(-1), *op.b.dims(k, low=0)), x)  # type: ignore[arg-type]
    return values, op.b.cast(indices, op.output(1).dtype)


@converts("CUMSUM")
def cumsum(op: Layer, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return op.b.add(ops.Cumulate(x.axis(number(axis, "the axis")), "sum", bool(reverse), bool(exclusive)), x)

"""Ops that combine elements along axes."""

from nn2code.frontends.onnx.arguments import Ints, integer, integers
from nn2code.frontends.onnx.registry import Site, converts
from nn2code.mir import Builder, Value, layers, ops
from nn2code.mir.dims import product
from nn2code.mir.layers import widened
from nn2code.mir.types import FLOAT64, is_float

_PLAIN = {"ReduceMax": "max", "ReduceMean": "mean", "ReduceMin": "min", "ReduceProd": "prod", "ReduceSum": "sum"}


@converts(*_PLAIN, "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
def reduce(
    b: Builder,
    x: Value,
    given: Value | None = None,
    *,
    site: Site,
    axes: Ints = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = integers(given or axes, "axes") or ([] if noop_with_empty_axes else list(range(x.rank)))
    chosen = chosen if x.rank else []  # ONNX Runtime reduces a scalar along any axis
    y = b.cast(_reduced(b, site.op, x, chosen), x.dtype)
    return y if keepdims else b.squeeze(y, chosen)


def _reduced(b: Builder, op: str, x: Value, axes: list[int]) -> Value:
    def total(terms: Value) -> Value:
        return b.reduce("sum", terms, axes, keep=True)

    if op in _PLAIN:
        return b.reduce(_PLAIN[op], x, axes, keep=True)
    x = widened(b, x)
    if op == "ReduceL1":
        return total(b.apply("abs", x))
    if op == "ReduceSumSquare":
        return total(b.apply("mul", x, x))
    x = x if is_float(x.dtype) else b.cast(x, FLOAT64)
    if op == "ReduceL2":
        return b.apply("sqrt", total(b.apply("mul", x, x)))
    if op == "ReduceLogSum":
        return b.apply("log", total(x))
    peak = b.reduce("max", x, axes, keep=True)
    peak = b.apply("where", b.apply("is_inf", peak), 0, peak)
    return b.apply("add", b.apply("log", total(b.apply("exp", b.apply("sub", x, peak)))), peak)


@converts("ArgMax", "ArgMin")
def arg_reduce(
    b: Builder, x: Value, *, site: Site, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    y = b.add(ops.ArgReduce(x.axis(axis), site.op[3:].lower(), bool(select_last_index)), x)
    return y if keepdims else b.squeeze(y, [axis])


@converts("CumSum", "CumProd")
def cumulate(b: Builder, x: Value, along: Value, *, site: Site, exclusive: int = 0, reverse: int = 0) -> Value:
    axis = x.axis(integer(along, "axis"))
    return b.add(ops.Cumulate(axis, site.op[3:].lower(), bool(reverse), bool(exclusive)), x)


@converts("Softmax", "LogSoftmax")
def softmax_1(b: Builder, x: Value, *, site: Site, axis: int = 1) -> Value:
    return b.softmax(x, range(x.axis(axis), x.rank), log=site.op == "LogSoftmax")


@converts("Softmax", "LogSoftmax", since=13)
def softmax(b: Builder, x: Value, *, site: Site, axis: int = -1) -> Value:
    return b.softmax(x, [axis], log=site.op == "LogSoftmax")


@converts("Hardmax")
def hardmax_1(b: Builder, x: Value, *, axis: int = 1) -> Value:
    rows = b.reshape(x, [product(x.shape[: x.axis(axis)]), product(x.shape[x.axis(axis) :])])
    return b.reshape(hardmax(b, rows), x.shape)


@converts("Hardmax", since=13)
def hardmax(b: Builder, x: Value, *, axis: int = -1) -> Value:
    places = layers.along(b, b.iota(x.shape[x.axis(axis)]), x, axis)
    return b.cast(b.apply("equal", b.add(ops.ArgReduce(x.axis(axis), "max"), x), places), x.dtype)

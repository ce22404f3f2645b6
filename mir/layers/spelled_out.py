"""Rare ops in terms of common ones, for the targets and the types that have no kernel for them."""

from nn2code.mir import control, ops
from nn2code.mir.builder import Builder
from nn2code.mir.dims import product
from nn2code.mir.graph import Value
from nn2code.mir.types import FLOAT64, INT64


def cumulate_forwards(b: Builder, op: ops.Cumulate, x: Value) -> Value | None:
    if not op.reverse and not op.exclusive:
        return None
    y = b.add(ops.Cumulate(op.axis, op.kind), b.reverse(x, op.axis) if op.reverse else x)
    if op.exclusive:
        before = [int(axis == op.axis) for axis in range(x.rank)]
        y = b.narrow(b.pad(y, before, [0] * x.rank, int(op.kind == "prod")), op.axis, 0, x.shape[op.axis])
    return b.reverse(y, op.axis) if op.reverse else y


def overlap_add_by_scatter(b: Builder, op: ops.OverlapAdd, x: Value) -> Value:
    rank, planes = len(op.image), x.shape[0]
    padded = [size + op.padding_before[axis] + op.padding_after[axis] for axis, size in enumerate(op.image)]
    places = b.constant(0, INT64)  # in the padded image, for each tap and each block
    for axis, count in enumerate(op.counts):
        taps = b.reshape(
            b.apply("mul", b.iota(op.window[axis]), op.dilations[axis]), [-1] + [1] * (2 * rank - axis - 1)
        )
        starts = b.reshape(b.apply("mul", b.iota(count), op.strides[axis]), [-1] + [1] * (rank - axis - 1))
        places = b.apply("add", b.apply("mul", places, b.sizes(padded[axis])), b.apply("add", taps, starts))
    # With the planes last, each place takes a whole row.
    rows = b.transpose(b.reshape(x, (planes, places.type.size)), (1, 0))
    y = b.add(ops.ScatterND("add"), b.full((product(padded), planes), 0, x.dtype), b.reshape(places, [-1, 1]), rows)
    y = b.reshape(b.transpose(y, (1, 0)), (planes, *padded))
    for axis, size in enumerate(op.image):
        y = b.narrow(y, 1 + axis, op.padding_before[axis], size)
    return y


def determinant_by_elimination(b: Builder, op: ops.Determinant, x: Value) -> Value:
    """Gaussian elimination with partial pivoting, on the whole batch at once."""
    order = x.shape[x.axis(-2)]
    matrices = b.reshape(b.cast(x, FLOAT64), (product(x.shape[:-2]), order, order))
    count, rows = matrices.shape[0], b.reshape(b.iota(order), (1, order, 1))
    below_diagonal = b.apply("less", b.iota(order), b.unsqueeze(b.iota(order), [1]))

    def eliminate(step: Value, carried: list[Value]) -> tuple[None, list[Value], list[Value]]:
        m, result = carried
        at = b.reshape(step, [1])
        candidates = b.apply("where", b.apply("less", rows, step), -1, b.apply("abs", b.gather(m, at, 2)))
        best = b.add(ops.ArgReduce(1, "max"), candidates)
        sources = b.apply("where", b.apply("equal", rows, best), step, rows)
        sources = b.apply("where", b.apply("equal", rows, step), best, sources)
        m = b.add(ops.GatherElements(1), m, b.broadcast(sources, m.shape))
        row = b.gather(m, at, 1)
        pivot = b.gather(row, at, 2)
        factors = b.apply("div", b.gather(m, at, 2), b.apply("where", b.apply("equal", pivot, 0), 1, pivot))
        factors = b.apply("where", b.gather(below_diagonal, at, 1), factors, 0)
        signed = b.apply("where", b.apply("equal", best, step), pivot, b.apply("neg", pivot))
        return None, [b.apply("sub", m, b.apply("mul", factors, row)), b.apply("mul", result, signed)], []

    (_, result), _ = control.loop(b, [matrices, b.full((count, 1, 1), 1, FLOAT64)], eliminate, trips=order)
    return b.cast(b.reshape(result, x.shape[:-2]), x.dtype)

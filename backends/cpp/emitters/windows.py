"""Pooling and resizing."""

import math

from nn2code.backends.cpp.literals import c_type
from nn2code.backends.cpp.lowering import MOST_SPATIAL_AXES
from nn2code.backends.cpp.own_ops import FilterPlanes
from nn2code.backends.cpp.registry import emits, first_input, takes
from nn2code.backends.cpp.tuning.floats import pools_by_axes
from nn2code.backends.cpp.writer import Writer
from nn2code.backends.loops.arrangement import typical
from nn2code.backends.schedule.steps import Step
from nn2code.mir import Dim, Shape, Value, ops
from nn2code.mir.dims import at_most, maximum, minimum, product
from nn2code.mir.ops.windows import Windowed
from nn2code.mir.types import FLOAT32

_LONG_LINE = 128
"""From here on, `pool_by_axes` repays its calls for each line."""


def window_text(out: Writer, op: Windowed, window: Shape) -> str:
    settings = (("strides", op.strides, 1), ("dilations", op.dilations, 1), ("padding", op.padding_before, 0))
    changed = [f".{name}({out.text(sizes)})" for name, sizes, usual in settings if any(size != usual for size in sizes)]
    return f"nn::Window({out.text(window)}){''.join(changed)}"


def pooling_text(out: Writer, op: ops.PoolOp) -> str:
    text = f"nn::Pooling(nn::Pooling::{op.kind}, {window_text(out, op, op.window)})"
    before, after = zip(*op.counted_padding, strict=True) if op.counted_padding else ((), ())
    return f"{text}.counting({out.text(before)}, {out.text(after)})" if before else text


@emits(ops.PoolOp)
def pool_of_any_type(out: Writer, op: ops.PoolOp, x: Value, y: Value) -> None:
    out.call("pool", f"pool_of<{c_type(x.dtype)}>", x, pooling_text(out, op), y)


@emits(ops.PoolOp, when=takes(FLOAT32), pitched=first_input)
def pool(out: Writer, op: ops.PoolOp, x: Value, y: Value) -> None:
    if x.shape[-1] == 1 and (op.strides[-1] > 1 or typical(y.shape[-2]) < _LONG_LINE):
        pitch = (y.shape[-2] + 16) * op.strides[-1] + (op.window[-1] - 1) * op.dilations[-1] + 48
        out.workspace(y.shape[-2] * 4, minimum(product(y.shape[:-2]), 12) * pitch * 4)
        return out.call("pool_planes", "pool_planes", x, pooling_text(out, op), y)
    is_by_axes = pools_by_axes(op, x)
    if is_by_axes:
        width = (y.shape[-2] - 1) * op.strides[-1] + (op.window[-1] - 1) * op.dilations[-1] + 1
        out.workspace(own=2 * maximum(width, 0) * x.shape[-1] * 4)
    out.call("pool", "pool_by_axes" if is_by_axes else "pool", x, pooling_text(out, op), y)


@emits(ops.PoolIndices, when=lambda step: step.inputs[0].rank - 2 <= MOST_SPATIAL_AXES)
def pool_indices(out: Writer, op: ops.PoolIndices, x: Value, y: Value) -> None:
    out.call("pool", f"pool_indices<{c_type(x.dtype)}>", x, window_text(out, op, op.window), y)


@emits(FilterPlanes)
def filter_planes(out: Writer, op: FilterPlanes, x: Value, weights: Value, y: Value) -> None:
    out.call("filter_planes", "filter_planes", x, weights, window_text(out, op, weights.shape[1:-1]), y)


@emits(ops.OverlapAdd)
def overlap_add(out: Writer, op: ops.OverlapAdd, x: Value, y: Value) -> None:
    out.call("overlap_add", "overlap_add", x, window_text(out, op, op.window), op.counts, y)


def _can_resize(step: Step) -> bool:
    return step.inputs[0].dtype == FLOAT32 or (isinstance(step.plan, ops.Resize) and step.plan.mode == "nearest")


@emits(ops.Resize, when=_can_resize)
def resize(out: Writer, op: ops.Resize, x: Value, y: Value) -> None:
    axes = op.resized_axes(x.type)
    scales = [float((op.scales[axis] if op.scales else None) or 0) for axis in axes]
    tables = sum(
        _taps(op, x.shape[axis], op.shape[axis], scale) * op.shape[axis] * 8 + 64
        for axis, scale in zip(axes, scales, strict=True)
    )
    # With few channels, the kernel holds a row for each lane of a vector.
    is_few = not at_most(5, product(x.shape[axes[-1] + 1 :]))
    row = product(x.shape[axes[-1] + (len(axes) == 1 and not is_few) :]) if op.mode != "nearest" else 0
    is_in_lanes = is_few and not at_most(product(y.shape[: axes[-1]]), 3)
    out.workspace(tables + 64, row * (16 if is_in_lanes else 1) * 4)
    out.call("resize", "resize", x, axes[0], scales, resampling(op), y)


def resampling(op: ops.Resize) -> tuple[object, ...]:
    how = [f"nn::Filter::{op.mode}", f"nn::Coordinates::{op.coordinates}", f"nn::Rounding::{op.rounding}"]
    return (*how, op.by_step, float(op.cubic_a), op.exclude_outside, op.antialias)


def _taps(op: ops.Resize, old: Dim, new: Dim, scale: float) -> Dim:
    """How many inputs make one output, at most."""
    widening = (math.ceil(1 / scale) if scale else old // new) + 1 if op.antialias and new != 0 else 1
    return {"nearest": 1, "linear": 2, "cubic": 4}[op.mode] * widening

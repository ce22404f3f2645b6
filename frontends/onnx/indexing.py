"""Ops that read or write at indices, and those whose results' sizes depend on the data."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nn2code.frontends.onnx.arguments import choice, scalar, size
from nn2code.frontends.onnx.registry import MICROSOFT, converts
from nn2code.mir import Builder, Op, Value, layers, ops, require
from nn2code.mir.dims import maximum, product
from nn2code.mir.layers import widened
from nn2code.mir.types import FLOAT32, FLOAT64, INT64, UINT64, is_float

_COMBINATIONS = {"none": "replace", "add": "add", "mul": "mul", "min": "min", "max": "max"}


@converts("Gather")
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    length = x.shape[x.axis(axis)]
    if x.data is None and indices.data is not None and indices.rank == 0:  # a slice, which passes can see through
        index = int(indices.data)
        return b.squeeze(b.narrow(x, axis, index + length if index < 0 else index, 1), [axis])
    return b.gather(x, indices, axis)


@converts("GatherElements")
def gather_elements(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return b.add(ops.GatherElements(x.axis(axis)), x, b.cast(indices, INT64))


@converts("GatherND")
@converts("GatherND", domain=MICROSOFT)
def gather_nd(b: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return b.add(ops.GatherND(batch_dims), x, b.cast(indices, INT64))


@converts("Scatter", "ScatterElements")
def scatter_elements(
    b: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scatter(b, partial(ops.ScatterElements, x.axis(axis)), x, indices, updates, reduction)


@converts("ScatterND")
def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return _scatter(b, ops.ScatterND, x, indices, updates, reduction)


def _scatter(b: Builder, op: Callable[[str], Op], x: Value, indices: Value, updates: Value, reduction: str) -> Value:
    indices = b.cast(indices, INT64)
    if reduction != "mean":
        return b.add(op(choice(reduction, _COMBINATIONS, "reduction")), x, indices, updates)
    wide = FLOAT64 if is_float(x.dtype) else UINT64 if x.dtype == UINT64 else INT64
    totals = b.add(op("add"), b.cast(x, wide), indices, b.cast(updates, wide))
    counts = b.add(op("add"), b.full(x.shape, 1, wide), indices, b.full(updates.shape, 1, wide))
    return b.cast(b.apply("div" if is_float(wide) else "floor_div", totals, counts), x.dtype)


@converts("TensorScatter")
def tensor_scatter(
    b: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    require(update.rank == cache.rank, f"the update {update.type} does not fit {cache.type}")
    axis = cache.axis(axis)
    places = layers.along(b, b.iota(update.shape[axis]), update, axis)
    if starts:
        places = b.apply("add", places, layers.along(b, starts, update, 0))
    if choice(mode, {"linear": False, "circular": True}, "mode"):
        places = b.apply("mod", places, b.sizes(cache.shape[axis]))
    return b.add(ops.ScatterElements(axis), cache, b.broadcast(places, update.shape), update)


@converts("OneHot")
def one_hot(b: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    classes = size(b, depth, low=0)
    hot = b.unsqueeze(b.cast(indices, INT64), [axis])
    hot = b.apply("where", b.apply("less", hot, 0), b.apply("add", hot, b.sizes(classes)), hot)
    off, on = b.split(b.reshape(values, [2]), 0, [1, 1])
    return b.apply("where", b.apply("equal", hot, layers.along(b, b.iota(classes), hot, axis)), on, off)


@converts("ReverseSequence")
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    times = layers.along(b, b.iota(x.shape[x.axis(time_axis)]), x, time_axis)
    mirrored = b.apply("sub", b.apply("sub", layers.along(b, b.cast(lengths, INT64), x, batch_axis), 1), times)
    sources = b.apply("where", b.apply("less", mirrored, 0), times, mirrored)
    if (axes := (x.axis(time_axis), x.axis(batch_axis))) not in ((0, 1), (1, 0)):
        return b.add(ops.GatherElements(axes[0]), x, b.broadcast(sources, x.shape))
    # Whole rows move at once.
    batches = layers.along(b, b.iota(x.shape[axes[1]]), x, batch_axis)
    pairs = [
        b.broadcast(b.squeeze(b.with_rank(each, x.rank), range(2, x.rank)), x.shape[:2]) for each in (sources, batches)
    ]
    return b.add(ops.GatherND(), x, b.stack([pairs[axis] for axis in axes], -1))


def _positions(b: Builder, x: Value) -> Value:
    if x.data is not None:  # exporters spell `arange` as the NonZero of ones
        return b.constant(np.argwhere(x.data), INT64)
    if x.rank == 1 and (source := _repeated_number(x)) is not None and source != 0:
        return b.unsqueeze(b.iota(x.shape[0]), [1])
    return b.add(ops.NonZero(), x)


def _repeated_number(x: Value) -> np.ndarray | None:
    source = x.producer.inputs[0].data if x.producer and isinstance(x.producer.op, ops.Broadcast) else None
    return source if source is not None and source.size == 1 else None


@converts("NonZero")
def non_zero(b: Builder, x: Value) -> Value:
    return b.transpose(_positions(b, b.with_rank(x, max(x.rank, 1))), (1, 0))


@converts("Compress")
def compress(b: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    if axis is None:
        x, axis = b.reshape(x, [-1]), 0
    condition = b.slice(b.reshape(condition, [-1]), 0, 0, x.shape[x.axis(axis)])
    return b.gather(x, b.squeeze(_positions(b, condition), [1]), axis)


@converts("Unique")
def unique(b: Builder, x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    items = b.reshape(x, [-1]) if axis is None else b.move_axis(x, axis, 0)
    rows, *places = b.add_all(ops.Unique(bool(sorted)), b.reshape(items, (items.shape[0], product(items.shape[1:]))))
    return [b.move_axis(b.reshape(rows, (rows.shape[0], *items.shape[1:])), 0, axis or 0), *places]


@converts("TopK")
def top_k_1(b: Builder, x: Value, *, k: int, axis: int = -1) -> tuple[Value, ...]:
    return top_k(b, x, b.sizes(k), axis=axis)


@converts("TopK", since=10)
def top_k(b: Builder, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Value, ...]:
    return b.add_all(ops.TopK(x.axis(axis), size(b, k, low=0), bool(largest)), x)


@converts("NonMaxSuppression")
def non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    max_overlap: Value | None = None,
    min_score: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    require(boxes.rank == 3, f"boxes {boxes.type} need three axes")
    boxes = widened(b, boxes)
    if center_point_box:
        centres, extents = b.split(boxes, 2, [2, 2])
        half = b.apply("mul", extents, 0.5)
        boxes = b.concat([b.apply("sub", centres, half), b.apply("add", centres, half)], 2)
    most = maximum(size(b, b.apply("min", limit, 2**31 - 1), low=0), 0) if limit else 0
    overlap = b.cast(scalar(b, max_overlap), FLOAT32) if max_overlap else b.constant(0, FLOAT32)
    score = b.cast(scalar(b, min_score), FLOAT32) if min_score else b.constant(-np.inf, FLOAT32)
    return b.add(ops.NonMaxSuppression(most), boxes, widened(b, scores), overlap, score)

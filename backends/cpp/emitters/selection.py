"""Ops whose results' sizes depend on the data, and those that crop regions."""

from nn2code.backends.cpp.literals import c_type
from nn2code.backends.cpp.registry import emits, takes
from nn2code.backends.cpp.writer import Writer
from nn2code.mir import Value, ops
from nn2code.mir.types import DTYPES, FLOAT32, HALVES


def _count(out: Writer, function: str, *arguments: object) -> None:
    (symbol,) = out.step.nodes[0].defines
    texts = [f"cx.at({out.program.label(out.label)})", *map(out.text, arguments)]
    out.bind(symbol, f"nn::{function}({', '.join(texts)})")


@emits(ops.NonZero)
def non_zero(out: Writer, op: ops.NonZero, x: Value, y: Value) -> None:
    _count(out, f"count_non_zero<{c_type(x.dtype)}>", x)
    out.call("selection", f"store_non_zero<{c_type(x.dtype)}>", x, y)


@emits(ops.NonMaxSuppression)
def non_max_suppression(
    out: Writer, op: ops.NonMaxSuppression, boxes: Value, scores: Value, overlap: Value, score: Value, y: Value
) -> None:
    out.workspace(shared=(scores.type.size + scores.shape[2]) * 24)
    _count(out, "count_kept_boxes", boxes, scores, overlap, score, op.limit)
    out.call("selection", "store_kept_boxes", y)


@emits(ops.Unique, when=takes(*(dtype for dtype in DTYPES if dtype not in HALVES)))
def unique(out: Writer, op: ops.Unique, rows: Value, *results: Value) -> None:
    out.workspace(shared=rows.shape[0] * 44)
    _count(out, f"count_distinct<{c_type(rows.dtype)}>", rows, op.ascending)
    out.call("selection", "store_distinct", rows, *results)


@emits(ops.RoiAlign, when=takes(FLOAT32))
def roi_align(out: Writer, op: ops.RoiAlign, x: Value, boxes: Value, batches: Value, y: Value) -> None:
    out.call("regions", "roi_align", x, boxes, batches, float(op.scale), op.samples, op.aligned, op.kind == "max", y)


@emits(ops.RoiPool, when=takes(FLOAT32))
def roi_pool(out: Writer, op: ops.RoiPool, x: Value, boxes: Value, batches: Value, y: Value) -> None:
    out.call("regions", "roi_pool", x, boxes, batches, float(op.scale), y)

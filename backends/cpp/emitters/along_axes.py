"""Ops that need an algorithm along an axis."""

from collections.abc import Sequence

import numpy as np

from nn2code.backends.cpp.literals import c_type
from nn2code.backends.cpp.registry import emits, first_input, takes
from nn2code.backends.cpp.writer import Writer
from nn2code.backends.schedule.steps import Step
from nn2code.mir import Value, ops
from nn2code.mir.types import FLOAT32, FLOAT64


def scalar_function(out: Writer, fn: str, dtype: np.dtype) -> str:
    out.include("scalar")
    return f"nn::scalar::{fn}<{c_type(dtype)}>"


def span(axes: tuple[int, ...]) -> tuple[int, int]:
    """The first and last axis. Lowering has made sure that any others between them have size 1."""
    return axes[0], axes[-1]


def _unless_exclusive(step: Step) -> Sequence[Value]:
    return () if isinstance(step.plan, ops.Cumulate) and step.plan.exclusive else first_input(step)


@emits(ops.Cumulate, overwrites=_unless_exclusive)
def cumulate(out: Writer, op: ops.Cumulate, x: Value, y: Value) -> None:
    function = scalar_function(out, "add" if op.kind == "sum" else "mul", x.dtype)
    start = int(op.kind == "prod") if op.exclusive else "nn::kInclusive"
    out.call("along_axes", f"cumulate<{c_type(x.dtype)}, {function}>", x, op.axis, op.reverse, start, y)


@emits(ops.TopK)
def top_k(out: Writer, op: ops.TopK, x: Value, values: Value, indices: Value) -> None:
    out.workspace(own=x.shape[op.axis] * 16)
    out.call("along_axes", f"top_k<{c_type(x.dtype)}, {out.text(op.largest)}>", x, op.axis, values, indices)


@emits(ops.MatMul, when=lambda step: step.outputs[0].dtype == FLOAT64 or step.outputs[0].dtype.kind in "iu")
def matmul(out: Writer, op: ops.MatMul, a: Value, b: Value, y: Value) -> None:
    out.call("plain_matmul", "plain_matmul", a, b, y)


@emits(ops.Determinant)
def determinant(out: Writer, op: ops.Determinant, x: Value, y: Value) -> None:
    out.workspace(own=x.shape[-1] * (x.shape[-1] + 8) * 8)
    out.call("determinant", "determinant", x, y)


@emits(ops.LocalResponseNorm, when=takes(FLOAT32), overwrites=first_input)
def local_response_norm(out: Writer, op: ops.LocalResponseNorm, x: Value, y: Value) -> None:
    out.workspace(own=(3 * x.shape[-1] + 32) * 4)
    out.call(
        "response_norm", "local_response_norm", x, op.before, op.after, *map(float, (op.alpha, op.beta, op.bias)), y
    )

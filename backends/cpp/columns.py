"""Lays down images of one column, as Keras and TFLite write signals: the kernels run along lines.

It runs before the `layout` pass, which cancels the transposes between such layers.
"""

from dataclasses import replace
from typing import Any

from nn2code.mir import Builder, Value, ops
from nn2code.mir.passes.rewriting import Rules

rule = Rules()

_TURN = (0, 2, 1, 3)


@rule(ops.Conv, ops.IntegerConv, ops.PoolOp)
def column_as_line(b: Builder, op: ops.Conv | ops.IntegerConv | ops.PoolOp, x: Value, *others: Value) -> Value | None:
    window = op.window if isinstance(op, ops.PoolOp) else others[0].shape[1:-1]
    if x.rank != 4 or x.shape[1] == 1:
        return None
    if (x.shape[2], window[1], op.padding_before[1], op.padding_after[1]) != (1, 1, 0, 0):
        return None
    turned: dict[str, Any] = {name: item[::-1] for name, item in op.attributes().items() if isinstance(item, tuple)}
    weights = [b.transpose(filters, _TURN) for filters in others[:1]]
    return b.transpose(b.add(replace(op, **turned), b.transpose(x, _TURN), *weights, *others[1:]), _TURN)

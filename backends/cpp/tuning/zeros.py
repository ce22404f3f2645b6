"""Which products are likely to read enough zeros to skip them; see `kernels/sparse_conv.h`."""

import numpy as np

from nn2code.backends.machines import Machine
from nn2code.mir import Node, Value, ops
from nn2code.mir.dims import bounds, product
from nn2code.mir.passes.matching import scalar

_FEWEST_CHANNELS, _FEWEST_ROWS = 32, 8
_FEWEST_VECTORS = 4
_NARROWEST_VECTOR = 8
_DEEPEST_SEARCH = 6


def skips_zeros(node: Node, machine: Machine) -> bool:
    op, (x, weights) = node.op, node.inputs
    is_plain = isinstance(op, ops.MatMul) or (isinstance(op, ops.Conv) and op.groups == 1)
    widths = [each.lanes for each in machine.instruction_sets if each.lanes >= _NARROWEST_VECTOR]
    if not is_plain or not widths or weights.data is None:
        return False
    channels, columns, rows = x.shape[-1], node.output.shape[-1], product(node.output.shape[:-1])
    is_large = (
        bounds(channels)[0] >= _FEWEST_CHANNELS
        and bounds(columns)[0] >= _FEWEST_VECTORS * min(widths)
        and bounds(rows)[1] >= _FEWEST_ROWS
    )
    return is_large and _is_rectified(x, _DEEPEST_SEARCH) and bool(np.isfinite(weights.data).all())


def _is_rectified(x: Value, depth: int) -> bool:
    if not (node := x.producer) or not depth:
        return False
    op = node.op
    if isinstance(op, ops.Elementwise):
        if op.fn == "mul":  # a gate or a scale keeps the zeros
            return any(_is_rectified(factor, depth - 1) for factor in node.inputs)
        return op.fn == "relu" or (op.fn == "clamp" and scalar(node.inputs[1]) == 0)
    if isinstance(op, ops.Concat):
        return any(_is_rectified(part, depth - 1) for part in node.inputs[:4])
    return (op.only_moves or isinstance(op, ops.PoolOp)) and _is_rectified(node.inputs[0], depth - 1)

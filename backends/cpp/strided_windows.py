"""Opens tall windows of stride 2, as in many networks' first layer, to Winograd's method along one axis."""

import numpy as np

from nn2code.backends.cpp.lowering import has_fast_kernel
from nn2code.backends.loops.arrangement import typical
from nn2code.mir import Value, ops
from nn2code.mir.dims import ceil_div
from nn2code.mir.passes.rewriting import Rewriter, Rules

rule = Rules()

_FEWEST_TAPS, _FEWEST_OUTPUTS, _FEWEST_IN_A_LINE, _FEWEST_PIXELS = 5, 32, 16, 1024


@rule(ops.Conv)
def lines_in_pairs(b: Rewriter, op: ops.Conv, x: Value, weights: Value) -> Value | None:
    """An image is a stack of planes of two lines each, through which the window moves one at a time."""
    padding = op.padding_before[0]
    if x.rank != 4 or weights.data is None or not has_fast_kernel(x) or not isinstance(padding, int) or padding < 0:
        return None
    (outputs, taps, width, channels), y = weights.data.shape, b.result_type(op, x, weights)
    is_large = taps >= _FEWEST_TAPS and outputs >= _FEWEST_OUTPUTS and width * channels >= _FEWEST_IN_A_LINE
    if (op.groups, op.strides[0], op.dilations[0]) != (1, 2, 1) or not is_large or 0 in x.shape:
        return None
    if typical(y.size) < _FEWEST_PIXELS * outputs or not np.isfinite(weights.data).all():
        return None
    filters = np.pad(weights.data, ((0, 0), (padding % 2, (padding + taps) % 2), (0, 0), (0, 0)))
    planes, before, depth = ceil_div(x.shape[1], 2), -(-padding // 2), filters.shape[1] // 2
    even = b.pad(x, (0, 0, 0, 0), (0, 2 * planes - x.shape[1], 0, 0))
    stacked = ops.Conv(
        (1, 1, op.strides[1]),
        (1, 1, op.dilations[1]),
        (before, 0, op.padding_before[1]),
        (y.shape[1] + depth - 1 - before - planes, 0, op.padding_after[1]),
    )
    pairs = b.reshape(even, (x.shape[0], planes, 2, *x.shape[2:]))
    return b.reshape(b.add(stacked, pairs, b.constant(filters.reshape(outputs, depth, 2, width, channels))), y.shape)

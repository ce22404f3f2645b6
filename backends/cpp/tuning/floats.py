"""How a float32 convolution or matrix product runs, and the memory that each thread needs for it."""

import math
from dataclasses import dataclass

from nn2code.backends.cpp.lowering import MOST_SPATIAL_AXES
from nn2code.backends.cpp.tuning.sizes import PANEL, tuning_for
from nn2code.backends.cpp.tuning.winograd import Squares, best_form
from nn2code.backends.cpp.tuning.zeros import skips_zeros
from nn2code.backends.machines import Machine
from nn2code.backends.schedule.arena import aligned
from nn2code.mir import Dim, Node, Value, ops
from nn2code.mir.dims import bounds, ceil_div, maximum, minimum, product
from nn2code.mir.ops.windows import Filtered
from nn2code.mir.types import FLOAT32

_GUESSED_SIZE = 32
_PIXELS_AT_A_TIME = 48
_WINDOW_OVERHEAD = 20


@dataclass(frozen=True)
class Choice:
    method: str
    """The kernel's function. "matmul_or_matvec" is for an open number of rows."""
    workspace: Dim = 0
    shared: Dim = 0
    """The further memory that all threads use together."""
    arguments: tuple[int, ...] = ()
    """Those of a convolution's kernel that follow the window."""


def choose(node: Node, machine: Machine, *, has_plain_rows: bool = True) -> Choice:
    """Without `has_plain_rows`, a matrix product reads its left side through a transpose."""
    op, (x, weights) = node.op, node.inputs
    if not isinstance(op, Filtered):
        is_packed, rows = weights.data is not None and weights.rank == 2, product(x.shape[:-1])
        may_be_row = has_plain_rows and weights.rank == 2 and bounds(rows)[0] <= 1
        if may_be_row and rows == 1:
            return Choice("matvec")
        locator = tuning_for(machine).max_tile_rows * 8
        workspace = _product_workspace(machine, weights, weights.shape[-2], weights.shape[-1], locator, is_packed)
        if has_plain_rows and weights.rank == 2 and skips_zeros(node, machine):
            return _sparse(
                "sparse_matmul", node, machine, workspace + aligned(_line_locator_bytes(machine, weights.shape[0]))
            )
        return Choice("matmul_or_matvec" if may_be_row and not isinstance(rows, int) else "matmul", workspace)
    if _has_a_filter_a_channel(node):
        return Choice("depthwise", _depthwise_workspace(weights))
    form = best_form(node, machine)
    if isinstance(form, Squares):
        return Choice("winograd", form.own, form.shared, (form.side, form.block, bool(form.shared)))
    depth, columns = product(weights.shape[1:]), weights.shape[0] // op.groups
    workspace = _product_workspace(
        machine, weights, depth, columns, _locator_bytes(machine, weights), weights.data is not None
    )
    if form:
        return Choice("winograd_line", workspace + form.own, form.shared, (MOST_SPATIAL_AXES + 2 - x.rank + form.axis,))
    if skips_zeros(node, machine):
        return _sparse("sparse_conv", node, machine, workspace)
    return Choice("conv_transpose" if isinstance(op, ops.ConvTranspose) else "conv", workspace, 0, (op.groups,))


def _sparse(method: str, node: Node, machine: Machine, dense_workspace: Dim) -> Choice:
    tuning, widened = tuning_for(machine), 64 * (node.inputs[1].dtype != FLOAT32)
    rows = tuning.sparse_rows + 12
    own = (rows + widened) * tuning.sparse_columns * 4 + rows * 8
    return Choice(method, maximum(own, dense_workspace))


def block_workspace(node: Node, machine: Machine) -> Dim:
    """Of a BlockMatMul that widens its weights."""
    (x, codes, *_), locator = node.inputs, tuning_for(machine).max_tile_rows * 8
    return _product_workspace(machine, codes, x.shape[-1], codes.shape[0], locator, False)


def is_depthwise(node: Node) -> bool:
    """With constant weights."""
    return _has_a_filter_a_channel(node) and node.inputs[1].data is not None


def _has_a_filter_a_channel(node: Node) -> bool:
    op, weights = node.op, node.inputs[1]
    return isinstance(op, ops.Conv) and weights.shape[-1] == 1 and op.groups == weights.shape[0]


def pools_by_axes(op: ops.PoolOp, x: Value) -> bool:
    """Whether whole lines take fewer operations on vectors than each window by itself."""
    *lines, width, channels = (size if isinstance(size, int) else _GUESSED_SIZE for size in (*op.window, x.shape[-1]))
    height, stride = math.prod(lines), op.strides[-1]
    by_windows = -(-channels // PANEL) * height * width + _WINDOW_OVERHEAD
    across = width * (stride if channels < PANEL // 2 else 1)
    by_axes = channels / PANEL * ((height + 2) * stride + across) + (stride > 1) * min(2 * channels, _WINDOW_OVERHEAD)
    return 1.5 * by_axes < by_windows


def _product_workspace(
    machine: Machine, weights: Value, depth: Dim, columns: Dim, locator: int, is_packed: bool
) -> Dim:
    tuning = tuning_for(machine)
    everything = ceil_div(columns, PANEL) * PANEL * depth * 4
    block = minimum(everything, maximum(tuning.largest_block_bytes, tuning.max_tile_columns * depth * 4))
    return 64 + aligned(locator) + (0 if is_packed and weights.dtype == FLOAT32 else block)


def _locator_bytes(machine: Machine, weights: Value) -> int:
    tuning = tuning_for(machine)
    *window, channels = (size if isinstance(size, int) else 1 for size in weights.shape[1:])
    taps, rows = math.prod(window), tuning.max_tile_rows
    edges = rows * taps * channels * 4 if channels <= tuning.most_channels_in_runs else 0
    return taps * rows * 8 + window[-1] * channels * 4 + edges


def _line_locator_bytes(machine: Machine, depth: Dim) -> int:
    assert isinstance(depth, int)
    return tuning_for(machine).max_tile_rows * 8 + depth * 4


def _depthwise_workspace(weights: Value) -> Dim:
    taps = product(weights.shape[1:])
    vectors = 1 if weights.dtype == FLOAT32 else 1 + taps
    return ceil_div(weights.shape[0], PANEL) * PANEL * 4 * vectors + taps * 72


def is_worth_pipelining(x: Value, machine: Machine) -> bool:
    """Whether an image between two layers would fall out of the L2 cache."""
    size = product(x.shape[1:])
    return not isinstance(size, int) or size * 4 >= machine.l2_bytes * 3 // 4


def can_pipeline(node: Node, machine: Machine) -> bool:
    """A dense convolution in a pipeline reads its weights again for every few lines."""
    weights = node.inputs[1].data
    is_small = weights is not None and weights.size * 4 <= machine.l2_bytes * 5 // 16
    return is_small and not best_form(node, machine)


def pipeline_lines(width: Dim) -> int:
    return -(-_PIXELS_AT_A_TIME // max(width, 1)) if isinstance(width, int) else 2


def pipeline_stage_workspace(node: Node, machine: Machine) -> Dim:
    if isinstance(node.op, ops.PoolOp):
        return 0
    weights = node.inputs[1]
    widened = 0 if weights.dtype == FLOAT32 else (weights.shape[0] + PANEL) * product(weights.shape[1:]) * 4
    dense = 64 + aligned(_locator_bytes(machine, weights)) + widened
    return dense + (_depthwise_workspace(weights) if is_depthwise(node) else 0)

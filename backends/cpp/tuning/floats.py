"""How a float32 convolution or matrix product runs, and the memory that each thread needs for it."""

import math
from dataclasses import dataclass

import numpy as np

from nn2code.backends.cpp.tuning.sizes import PANEL, tuning_for
from nn2code.backends.cpp.tuning.zeros import skips_zeros
from nn2code.backends.machines import Machine
from nn2code.backends.schedule.arena import aligned
from nn2code.mir import Dim, Node, Value, ops
from nn2code.mir.dims import bounds, ceil_div, maximum, minimum, product
from nn2code.mir.ops.windows import Filtered
from nn2code.mir.types import FLOAT16, FLOAT32

_PATCH_SIDES = {3: (6, 4), 5: (6,)}
# A rough processor, to choose by: multiply-adds and bytes of weights a cycle, and cycles to transform one value and
# one weight.
_MULTIPLY_ADDS, _WEIGHT_BYTES, _TRANSFORM, _WEIGHT_TRANSFORM = 16, 6, 0.5, 0.2
_MOST_SHARED_BYTES = 10 << 20
_GUESSED_SIZE = 32
_WORTHWHILE = 0.85
_AFTER_SKIPPING = 0.75
_PIXELS_AT_A_TIME = 48
_WINDOW_OVERHEAD = 20


@dataclass(frozen=True)
class Choice:
    method: str
    """The kernel: "conv", "conv_transpose", "depthwise", "winograd", "matmul", "matvec", "matmul_or_matvec" where
    the number of rows is open, "sparse_conv" or "sparse_matmul"."""
    workspace: Dim = 0
    side: int = 0
    """Of Winograd's patches."""
    block: int = 0
    """How many of those are transformed together."""
    shared: int = 0
    """The bytes of its weights, if they are all transformed before the first patch."""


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
    if side := _patch_side(node, machine):
        return _winograd(node, side, machine)
    depth, columns, locator = (
        product(weights.shape[1:]),
        weights.shape[0] // op.groups,
        _locator_bytes(machine, weights),
    )
    workspace = _product_workspace(machine, weights, depth, columns, locator, weights.data is not None)
    if skips_zeros(node, machine):
        return _sparse("sparse_conv", node, machine, workspace)
    return Choice("conv_transpose" if isinstance(op, ops.ConvTranspose) else "conv", workspace)


def _sparse(method: str, node: Node, machine: Machine, dense_workspace: Dim) -> Choice:
    tuning, widened = tuning_for(machine), 64 * (node.inputs[1].dtype != FLOAT32)
    own = (tuning.sparse_rows + widened) * tuning.sparse_columns * 4 + (tuning.sparse_rows + 6) * 8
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
    return taps * (rows + 1) * 8 + window[-1] * channels * 4 + edges


def _line_locator_bytes(machine: Machine, depth: Dim) -> int:
    assert isinstance(depth, int)
    return (tuning_for(machine).max_tile_rows + 1) * 8 + depth * 4


def _depthwise_workspace(weights: Value) -> Dim:
    taps = product(weights.shape[1:])
    vectors = 1 if weights.dtype == FLOAT32 else 1 + taps
    return ceil_div(weights.shape[0], PANEL) * PANEL * 4 * vectors + taps * 72


def _patch_side(node: Node, machine: Machine) -> int | None:
    """The best side of a patch, or None where a direct convolution is about as fast as Winograd's method."""
    op, (x, weights) = node.op, node.inputs
    if not isinstance(op, ops.Conv) or weights.data is None or x.rank != 4:
        return None
    if machine.computes_halves and not machine.dispatches and weights.dtype == FLOAT16:
        return None
    outputs, height, width, channels = weights.data.shape
    is_plain = op.groups == 1 and {*op.strides, *op.dilations} == {1}
    if not is_plain or height != width or width not in _PATCH_SIDES or channels < 8:
        return None
    matrix = channels * (outputs + -outputs % PANEL)
    fetching = width * width * matrix * weights.dtype.itemsize / _WEIGHT_BYTES

    def winograd_cycles(side: int) -> float:
        patches = _patches(node, side)
        products = side * side * matrix * max(patches, 6) / _MULTIPLY_ADDS + fetching / 2
        return products + side * side * (matrix * _WEIGHT_TRANSFORM + patches * (channels + outputs) * _TRANSFORM)

    side = min(_PATCH_SIDES[width], key=winograd_cycles)
    pixels = math.prod(_guessed_shape(node.output)[:3])
    direct = width * width * matrix * pixels / _MULTIPLY_ADDS * (_AFTER_SKIPPING if skips_zeros(node, machine) else 1)
    is_faster = winograd_cycles(side) < _WORTHWHILE * max(direct, fetching)
    return side if is_faster and np.isfinite(weights.data).all() else None


def _winograd(node: Node, side: int, machine: Machine) -> Choice:
    data, tuning = node.inputs[1].data, tuning_for(machine)
    assert data is not None
    outputs, width, _, channels = data.shape
    points, columns, depth = side * side, tuning.winograd_columns, channels + -channels % PANEL
    patches = _patches(node, side)
    shared = 4 * points * ((outputs + -outputs % PANEL) * channels + PANEL)
    # Small weights stay in a cache, so the patches should too. Large ones should be read as seldom as possible.
    block = 54 if shared > 2 << 20 else 24
    if shared > _MOST_SHARED_BYTES or patches <= 2 * 54:
        block, shared = 54, 0
    if all(isinstance(size, int) for size in node.output.shape):
        block = max(min(block, patches), 1)
    piece = -(-channels // -(-channels // tuning.winograd_channels))
    weights = 2 * side * (piece * columns + PANEL) + (data.dtype != FLOAT32) * piece * width * width * PANEL
    workspace = 64 + 4 * (points * (block * (depth + columns) + 2 * PANEL) + depth + columns + weights)
    return Choice("winograd", workspace, side, block, shared)


def _guessed_shape(image: Value) -> list[int]:
    return [size if isinstance(size, int) else _GUESSED_SIZE if axis else 1 for axis, size in enumerate(image.shape)]


def _patches(node: Node, side: int) -> int:
    batch, *sizes, _ = _guessed_shape(node.output)
    outputs = side + 1 - _guessed_shape(node.inputs[1])[1]
    return batch * math.prod(-(-size // outputs) for size in sizes)


def is_worth_pipelining(x: Value, machine: Machine) -> bool:
    """Whether an image between two layers would fall out of the L2 cache."""
    size = product(x.shape[1:])
    return not isinstance(size, int) or size * 4 >= machine.l2_bytes * 3 // 4


def can_pipeline(node: Node, machine: Machine) -> bool:
    """A dense convolution in a pipeline reads its weights again for every few lines."""
    weights = node.inputs[1].data
    is_small = weights is not None and weights.size * 4 <= machine.l2_bytes * 5 // 16
    return is_small and not _patch_side(node, machine)


def pipeline_lines(width: Dim) -> int:
    return -(-_PIXELS_AT_A_TIME // max(width, 1)) if isinstance(width, int) else 2


def pipeline_stage_workspace(node: Node, machine: Machine) -> Dim:
    if isinstance(node.op, ops.PoolOp):
        return 0
    weights = node.inputs[1]
    widened = 0 if weights.dtype == FLOAT32 else (weights.shape[0] + PANEL) * product(weights.shape[1:]) * 4
    dense = 64 + aligned(_locator_bytes(machine, weights)) + widened
    return dense + (_depthwise_workspace(weights) if is_depthwise(node) else 0)

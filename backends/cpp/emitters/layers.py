"""Convolutions and matrix products in float32, with their epilogues."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from nn2code.backends.cpp import packing
from nn2code.backends.cpp.emitters.movement import transposed
from nn2code.backends.cpp.emitters.windows import window_text
from nn2code.backends.cpp.registry import emits
from nn2code.backends.cpp.writer import Writer
from nn2code.backends.schedule.arena import aligned
from nn2code.backends.schedule.layers import Epilogue, Layer
from nn2code.backends.schedule.steps import Step
from nn2code.mir import Dim, Value, ops
from nn2code.mir.dims import ceil_div, maximum, minimum, product
from nn2code.mir.ops.windows import Filtered
from nn2code.mir.types import FLOAT32

# These mirror kernels/product.cpp and kernels/conv.cpp, which fail rather than overrun if they ever ask for more.
_LARGEST_BLOCK_BYTES = 256 << 10
_TILE_ROWS, _TILE_COLUMNS = 6, 64
_MOST_CHANNELS_IN_RUNS = 32


def epilogue_text(out: Writer, e: Epilogue, namespace: str = "nn") -> str:
    def vector(values: np.ndarray) -> str:
        return out.array(packing.pack_vector(values))

    calls = []
    if e.bias is not None:
        calls.append(f"bias({vector(e.bias)})")
    if e.residual:
        calls.append(f"residual({out.tensor(e.residual)})")
    if e.slopes is not None:
        calls.append(f"prelu({vector(e.slopes)})")
    elif e.activation == "clamp":
        calls.append("relu()" if e.bounds == (0, math.inf) else f"clamp({', '.join(map(out.text, e.bounds))})")
    elif e.activation:
        calls.append(f"then(nn::Activation::{e.activation})")
    if e.scale is not None:
        shift = np.zeros_like(e.scale) if e.shift is None else e.shift
        calls.append(f"scale_shift({vector(e.scale)}, {vector(shift)})")
    if e.late_residual:
        calls.append(f"late_residual({out.tensor(e.late_residual)})")
    return ".".join([f"{namespace}::Epilogue()", *calls])


def packed_text(out: Writer, weights: Value, form: object, pack: Callable[[np.ndarray], Iterable[np.ndarray]]) -> str:
    data = weights.data
    assert data is not None
    return f"nn::Packed{{{out.packed((weights, form), weights.dtype, lambda: pack(data))}, {out.text(weights.dtype)}}}"


def product_workspace(weights: Value, depth: Dim, columns: Dim, locator_bytes: int, is_packed: bool) -> Dim:
    everything = ceil_div(columns, packing.PANEL) * packing.PANEL * depth * 4
    block = minimum(everything, maximum(_LARGEST_BLOCK_BYTES, _TILE_COLUMNS * depth * 4))
    return 64 + aligned(locator_bytes) + (0 if is_packed and weights.dtype == FLOAT32 else block)


def conv_locator_bytes(weights: Value) -> int:
    *window, channels = (size for size in weights.shape[1:] if isinstance(size, int))
    taps = math.prod(window)
    edges = _TILE_ROWS * taps * channels * 4 if channels <= _MOST_CHANNELS_IN_RUNS else 0
    return taps * (_TILE_ROWS + 1) * 8 + window[-1] * channels * 4 + edges


def conv_workspace(op: Filtered, weights: Value) -> Dim:
    depth, columns = product(weights.shape[1:]), weights.shape[0] // op.groups
    return product_workspace(weights, depth, columns, conv_locator_bytes(weights), weights.data is not None)


def depthwise_workspace(weights: Value) -> Dim:
    taps = product(weights.shape[1:])
    vectors = 1 if weights.dtype == FLOAT32 else 1 + taps
    return ceil_div(weights.shape[0], packing.PANEL) * packing.PANEL * 4 * vectors + taps * 72


def is_depthwise(layer: Layer) -> bool:
    op, weights = layer.node.op, layer.node.inputs[1]
    return (
        isinstance(op, ops.Conv)
        and weights.data is not None
        and weights.shape[-1] == 1
        and op.groups == weights.shape[0]
    )


def pitched_inputs(step: Step) -> list[Value]:
    assert isinstance(layer := step.plan, Layer)
    weights = layer.node.inputs[1]
    return [x for x in step.inputs if x is not weights or isinstance(layer.node.op, ops.MatMul)]


def residual_input(step: Step) -> list[Value]:
    assert isinstance(layer := step.plan, Layer)
    residual = layer.epilogue.residual
    others = [x for node in (layer.node, *layer.transposes.values()) for x in node.inputs]
    return [residual] if residual and residual not in others else []


@emits(Layer, pitched=pitched_inputs, overwrites=residual_input)
def layer(out: Writer, plan: Layer, step: Step) -> None:
    op, (x, weights), (y,) = plan.node.op, plan.node.inputs, step.outputs
    if not isinstance(op, Filtered):
        return _matmul(out, plan, y)
    window = window_text(out, op, weights.shape[1:-1])
    if is_depthwise(plan):
        out.workspace(own=depthwise_workspace(weights))
        packed = packed_text(out, weights, 1, packing.pack_matrix)
        return out.call("depthwise", "depthwise", x, packed, window, epilogue_text(out, plan.epilogue), y)
    out.workspace(own=conv_workspace(op, weights))
    if isinstance(op, ops.ConvTranspose):
        function, right = "conv_transpose", packed_text(out, weights, op, lambda data: packing.pack_phases(data, op))
    elif weights.data is None:
        function, right = "conv", out.tensor(weights)
    else:
        function, right = (
            "conv",
            packed_text(out, weights, op.groups, lambda data: packing.pack_groups(data, op.groups)),
        )
    out.call("conv", function, x, right, window, op.groups, epilogue_text(out, plan.epilogue), y)


def _matmul(out: Writer, plan: Layer, y: Value) -> None:
    def operand(index: int) -> str:
        node = plan.transposes.get(index)
        if node and isinstance(node.op, ops.Transpose):
            return transposed(out, node.inputs[0], node.op.perm)
        return out.tensor(plan.node.inputs[index])

    weights = plan.node.inputs[1]
    is_packed = weights.data is not None and weights.rank == 2
    out.workspace(own=product_workspace(weights, weights.shape[-2], weights.shape[-1], _TILE_ROWS * 8, is_packed))
    right = packed_text(out, weights, "columns", lambda data: packing.pack_matrix(data.T)) if is_packed else operand(1)
    out.call("matmul", "matmul", operand(0), right, epilogue_text(out, plan.epilogue), y)

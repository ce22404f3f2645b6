"""Convolutions and matrix products in float32, with their epilogues."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from nn2code.backends.cpp import packing
from nn2code.backends.cpp.emitters.windows import window_text
from nn2code.backends.cpp.registry import emits
from nn2code.backends.cpp.tuning.floats import Choice, choose
from nn2code.backends.cpp.tuning.sizes import PANEL
from nn2code.backends.cpp.writer import Writer
from nn2code.backends.schedule.layers import Epilogue, Layer
from nn2code.backends.schedule.steps import Step
from nn2code.mir import Value, ops
from nn2code.mir.dims import ceil_div, product
from nn2code.mir.ops.windows import Filtered


def transposed(out: Writer, x: Value, perm: tuple[int, ...]) -> str:
    return f"nn::Strided({out.tensor(x)}).transposed({out.text(perm)})"


def epilogue_text(out: Writer, e: Epilogue, namespace: str = "nn") -> str:
    def vector(values: np.ndarray, role: str) -> str:
        return out.array(packing.pack_vector(values), role)

    calls = []
    if e.bias is not None:
        calls.append(f"bias({vector(e.bias, 'bias')})")
    if e.residual:
        calls.append(f"residual({out.tensor(e.residual)})")
    if e.slopes is not None:
        calls.append(f"prelu({vector(e.slopes, 'slopes')})")
    elif e.activation == "clamp":
        calls.append("relu()" if e.bounds == (0, math.inf) else f"clamp({', '.join(map(out.text, e.bounds))})")
    elif e.activation:
        calls.append(f"then(nn::Activation::{e.activation})")
    if e.scale is not None:
        shift = np.zeros_like(e.scale) if e.shift is None else e.shift
        calls.append(f"scale_shift({vector(e.scale, 'scale')}, {vector(shift, 'shift')})")
    if e.late_residual:
        calls.append(f"late_residual({out.tensor(e.late_residual)})")
    return ".".join([f"{namespace}::Epilogue()", *calls])


def packed_text(out: Writer, weights: Value, form: object, pack: Callable[[np.ndarray], Iterable[np.ndarray]]) -> str:
    data = weights.data
    assert data is not None
    return "nn::Packed" + out.text([out.packed((weights, form), weights.dtype, lambda: pack(data)), weights.dtype])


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
    choice = choose(plan.node, out.program.machine, has_plain_rows=0 not in plan.transposes)
    out.workspace(choice.shared, choice.workspace)
    if not isinstance(op, Filtered):
        return _matmul(out, plan, choice, y)
    window = window_text(out, op, weights.shape[1:-1])
    if choice.method == "depthwise" and weights.data is None:
        out.workspace(ceil_div(weights.shape[0], PANEL) * PANEL * product(weights.shape[1:]) * 4, choice.workspace)
        filters = out.tensor(weights)
    elif choice.method == "depthwise":
        filters = packed_text(out, weights, 1, packing.pack_matrix)
    elif choice.method == "winograd":
        filters = packed_text(out, weights, "taps last", lambda data: packing.pack_matrix(np.moveaxis(data, -1, 1)))
    elif isinstance(op, ops.ConvTranspose):
        filters = packed_text(out, weights, op, lambda data: packing.pack_phases(data, op))
    elif weights.data is None:
        filters = out.tensor(weights)
    else:
        filters = packed_text(out, weights, op.groups, lambda data: packing.pack_groups(data, op.groups))
    out.call(
        choice.method.removesuffix("_transpose"),
        choice.method,
        x,
        filters,
        window,
        *choice.arguments,
        epilogue_text(out, plan.epilogue),
        y,
    )


def _matmul(out: Writer, plan: Layer, choice: Choice, y: Value) -> None:
    def operand(index: int) -> str:
        node = plan.transposes.get(index)
        if node and isinstance(node.op, ops.Transpose):
            return transposed(out, node.inputs[0], node.op.perm)
        return out.tensor(plan.node.inputs[index])

    weights = plan.node.inputs[1]
    is_packed = weights.data is not None and weights.rank == 2
    right = packed_text(out, weights, "columns", lambda data: packing.pack_matrix(data.T)) if is_packed else operand(1)
    out.call(choice.method, choice.method, operand(0), right, epilogue_text(out, plan.epilogue), y)

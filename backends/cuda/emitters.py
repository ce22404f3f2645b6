"""The steps that run on the GPU."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from nn2code.backends.cpp.emitters.attention import scoring_text
from nn2code.backends.cpp.emitters.layers import epilogue_text
from nn2code.backends.cpp.emitters.windows import pooling_text, resampling, window_text
from nn2code.backends.cpp.literals import c_type
from nn2code.backends.cpp.loops.function import loop_name
from nn2code.backends.cpp.registry import Emitters, all_inputs, first_input
from nn2code.backends.cpp.tuning.floats import is_depthwise
from nn2code.backends.cuda.convolutions import is_pointwise
from nn2code.backends.cuda.loops import print_kernel
from nn2code.backends.cuda.ops import Transfer, View
from nn2code.backends.cuda.plans import Attention, Lone, folded_side
from nn2code.backends.cuda.precision import stored
from nn2code.backends.cuda.spread import spread_of
from nn2code.backends.cuda.writer import DeviceWriter
from nn2code.backends.loops.copies import concatenation, padding, strided_copy
from nn2code.backends.loops.describe import all_but_indices, describe, overwritable
from nn2code.backends.loops.fusion import Fusion
from nn2code.backends.loops.nest import Nest
from nn2code.backends.names import c_string
from nn2code.backends.schedule.layers import Layer
from nn2code.backends.schedule.steps import Step
from nn2code.mir import TensorType, Value, ops

emits = Emitters()


@emits(Transfer)
def transfer(out: DeviceWriter, op: Transfer, x: Value, y: Value) -> None:
    out.launch("transfers", "upload" if op.to_device else "download", x, y)


@emits(ops.Sizes)
def sizes(out: DeviceWriter, op: ops.Sizes, y: Value) -> None:
    out.launch("transfers", f"store_sizes<{c_type(y.dtype)}>", op.values, y)


@emits(ops.Check)
def check(out: DeviceWriter, op: ops.Check, holds: Value) -> None:
    out.launch("transfers", "require_all", out.program.label(out.label), holds, c_string(op.message))


@emits(Fusion, pitched=all_but_indices, overwrites=lambda step: overwritable(step, spills=False))
@emits(ops.Slice, pitched=first_input)
def loop(out: DeviceWriter, *_: object) -> None:
    _write(out, [describe(out.step, out.storage.strides, spills=False)])


@emits(View)
def view(out: DeviceWriter, op: View, x: Value, y: Value) -> None:
    _write(out, [strided_copy(x, op.offset, op.strides, y, out.storage.strides)])


@emits(ops.Concat, pitched=all_inputs)
def concat(out: DeviceWriter, *_: object) -> None:
    (node,) = out.step.nodes
    if (part := out.storage.parts.get(node.output)) and part.carried:
        out.tensor(node.output)  # it grows, even if nothing is added
    _write(out, concatenation(node, out.storage.strides, out.storage.placed.get(node, ())))


@emits(ops.Pad, pitched=first_input)
def pad(out: DeviceWriter, *_: object) -> None:
    _write(out, padding(out.step.nodes[0], out.storage.strides))


def _write(out: DeviceWriter, nests: Iterable[Nest]) -> None:
    is_idle = True
    for nest in nests:
        for each in nest.checks:
            some = [each.first, each.step] * (each.step > 1)
            out.launch("transfers", "require_indices", out.program.label(out.label), each.indices, each.size, *some)
        is_empty = any(size == 0 for axis, size in enumerate(nest.sizes) if axis not in nest.reduced)
        is_idle &= is_empty and not nest.checks
        if not is_empty:
            _launch(out, nest)
    if is_idle:
        del out.program.steps[out.label]


def _launch(out: DeviceWriter, nest: Nest) -> None:
    spread, loops = spread_of(nest, out.alignment), out.device.loops
    function, arguments = print_kernel(nest, spread, out.alignment)
    if function not in loops:
        shape = ", ".join(str(size) if isinstance(size, int) else "?" for size in nest.sizes)
        telling = [node for node in out.step.nodes if not isinstance(node.op, ops.Cast)] or out.step.nodes
        name = out.program.new_name("kernel", loop_name(replace(out.step, nodes=telling)))
        loops[function] = name, f"{out.step.kind}, over [{shape}]"
    grid = (spread.points, spread.points_in_a_block, spread.threads)
    out.launch("launch", "run_loop", f"kernels::{loops[function][0]}", grid, *arguments)


def _operand(out: DeviceWriter, step: Step, x: Value) -> str:
    """As the step finds it in memory, through a view or a transpose of its own."""
    node = x.producer
    if not node or node not in step.nodes or not isinstance(node.op, View | ops.Transpose):
        return out.tensor(stored(step, x))
    source = stored(step, node.inputs[0])
    if isinstance(node.op, View):
        return "gpu::Operand" + out.text([source, node.op.offset, node.op.shape, node.op.strides])
    return _transposed(out, source, node.op.perm)


def _transposed(out: DeviceWriter, x: Value, perm: Sequence[int]) -> str:
    return out.text([f"nn::Strided({out.tensor(x)}).transposed({out.text(perm)})", x.dtype])


def _constant(data: np.ndarray) -> Value:
    return Value(TensorType(data.dtype, data.shape), data=data)


def _fold_weights(weights: np.ndarray, side: int) -> np.ndarray:
    outputs, height, width, channels = weights.shape
    whole = np.pad(weights.view(np.uint16), ((0, 0), (0, -height % side), (0, -width % side), (0, 0)))
    squares = whole.reshape(outputs, -1, side, whole.shape[2] // side, side, channels).transpose(0, 1, 3, 2, 4, 5)
    folded = squares.reshape(*squares.shape[:3], -1)
    return np.pad(folded, ((0, 0), (0, 0), (0, 0), (0, -folded.shape[-1] % 8))).view(weights.dtype)


@emits(Layer)
def layer(out: DeviceWriter, plan: Layer, step: Step) -> None:
    op, (y,), e = plan.node.op, step.outputs, plan.epilogue
    x, (weights, *parameters) = _operand(out, step, plan.node.inputs[0]), plan.node.inputs[1:]
    early, late = (other and stored(step, other) for other in (e.residual, e.late_residual))
    epilogue, data = epilogue_text(out, replace(e, residual=early, late_residual=late), "gpu"), weights.data
    if isinstance(op, ops.BlockMatMul):
        return out.launch("blocks", "block_matmul", x, [op.bits, weights, *parameters], epilogue, y)
    if not isinstance(op, ops.Conv):
        if data is not None and data.ndim == 2:
            return out.launch("matmul", "linear", x, _constant(data.T), epilogue, y)
        return out.launch("matmul", "matmul", x, _operand(out, step, weights), epilogue, y)
    window = window_text(out, op, weights.shape[1:-1])
    if data is not None and (side := folded_side(plan.node)):
        out.launch("conv", "first_conv", x, _constant(_fold_weights(data, side)), side, op.padding_before, epilogue, y)
    elif data is not None and is_depthwise(plan.node):
        out.launch("depthwise", "depthwise", x, _constant(data.reshape(op.groups, -1).T), window, epilogue, y)
    elif data is not None and is_pointwise(op, weights):
        out.launch("matmul", "linear", x, _constant(data.reshape(len(data), -1)), epilogue, y)
    else:
        out.launch("conv", "conv", x, stored(step, weights), window, op.groups, epilogue, y)


@emits(Attention)
def attention(out: DeviceWriter, plan: Attention, step: Step) -> None:
    assert isinstance(op := plan.node.op, ops.Attention)
    operands, (y,) = [_operand(out, step, x) for x in plan.node.inputs[:3]], step.outputs
    scoring = scoring_text(out, op, op.named(plan.node.inputs), "gpu")
    out.launch(
        "attention", "attention", *operands, scoring, _transposed(out, y, plan.result_axes) if plan.result_axes else y
    )


@emits(Lone)
def lone(out: DeviceWriter, plan: Lone, step: Step) -> None:
    op, (x,), (y,) = plan.node.op, step.inputs, step.outputs
    if isinstance(op, ops.PoolOp):
        out.launch("pool", "pool", x, pooling_text(out, op), y)
    elif isinstance(op, ops.Resize):
        (axis,) = op.resized_axes(x.type)
        out.launch("resize", "resize", x, axis, float((op.scales[axis] if op.scales else None) or 0), resampling(op), y)
    else:
        assert isinstance(op, ops.LocalResponseNorm)
        numbers = map(float, (op.alpha, op.beta, op.bias))
        out.launch("along_axes", "local_response_norm", x, op.before, op.after, *numbers, y)


@emits(ops.Cumulate, overwrites=first_input)
def cumulate(out: DeviceWriter, op: ops.Cumulate, x: Value, y: Value) -> None:
    out.launch("along_axes", "cumulate", x, op.axis, y)

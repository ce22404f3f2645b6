"""Convolutions and matrix products of bytes."""

from nn2code.backends.cpp import integer_packing as packing
from nn2code.backends.cpp.emitters.windows import window_text
from nn2code.backends.cpp.literals import c_type
from nn2code.backends.cpp.lowering import MOST_SPATIAL_AXES
from nn2code.backends.cpp.registry import emits, first_input
from nn2code.backends.cpp.tuning.integers import choose
from nn2code.backends.cpp.writer import Writer
from nn2code.backends.schedule.integer_layers import IntegerLayer
from nn2code.backends.schedule.steps import Step
from nn2code.mir import ops
from nn2code.mir.types import INT8


def _rescale_text(out: Writer, plan: IntegerLayer, groups: int) -> str:
    if plan.then is None:
        out.program.parts.add("none")
        return "nn::Rescale()"
    (rule, table), op = packing.rescale_table(plan.then, groups), plan.then.op
    out.program.parts.add(rule)
    words = out.array(table, "rescale")
    return "nn::Rescale" + out.text([f"nn::Rule::{rule}", words, table.shape[1], (op.zero, *op.bounds)])


def _has_kernel(step: Step) -> bool:
    node = step.nodes[0]
    return isinstance(node.op, ops.IntegerMatMul) or node.output.rank - 2 <= MOST_SPATIAL_AXES


@emits(
    IntegerLayer,
    when=_has_kernel,
    pitched=lambda step: [x for x in first_input(step) if x not in step.nodes[0].inputs[1:]],
)
def integer_layer(out: Writer, plan: IntegerLayer, step: Step) -> None:
    op, (x, weights, x_zero, zeros), (y,) = plan.node.op, plan.node.inputs, step.outputs
    zero = f"*{out.tensor(x_zero)}.as<{c_type(x.dtype)}>()" if x_zero.data is None else int(x_zero.data)
    if isinstance(op, ops.IntegerConv):
        function, groups = "integer_conv", op.groups
        geometry: list[object] = [window_text(out, op, weights.shape[1:-1]), groups]
    else:
        function, groups, geometry = "integer_matmul", 1, []
    filters, zero_points = None, zeros.data
    if weights.data is not None and zero_points is not None and (geometry or weights.rank == 2):
        filters = weights.data.reshape(len(weights.data), -1) if geometry else weights.data.T
    choice = choose(plan.node, filters, out.program.machine)
    out.workspace(own=choice.workspace)
    out.program.parts |= {x.dtype.name, "run_time_weights" if filters is None else choice.method} - {"words", "bytes"}
    out.program.parts |= {"winograd"} if choice.method == "wide_winograd" else set()

    if filters is None or zero_points is None:
        operands: list[object] = [weights, zeros]
        out.program.parts.add("zero_points")
    elif choice.method == "depthwise":
        operands = [
            out.packed((weights, zeros, choice.method), INT8, lambda: packing.pack_depthwise(filters, zero_points))
        ]
        function, groups, geometry = "integer_depthwise", 1, geometry[:1]
    else:
        key = (weights, zeros, function, groups)
        packed = out.packed(key, INT8, lambda: packing.pack_filters(filters, zero_points, groups))
        has_zero_points = packing.signed(zero_points).any()
        out.program.parts |= {"zero_points"} if has_zero_points else set()
        fields = [packed, has_zero_points, f"nn::IntegerMethod::{choice.method}"]
        operands = ["nn::PackedBytes" + out.text(fields)]
    out.call("integer_conv", function, x, zero, *operands, *geometry, _rescale_text(out, plan, groups), y)

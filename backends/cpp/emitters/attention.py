"""Attention."""

from nn2code.backends.cpp.emitters.layers import transposed
from nn2code.backends.cpp.registry import emits
from nn2code.backends.cpp.tuning.attention import attention_workspace
from nn2code.backends.cpp.writer import Writer
from nn2code.backends.schedule.attention import Attention, Operand
from nn2code.backends.schedule.steps import Step
from nn2code.mir import Value, ops


def operand_text(out: Writer, x: Operand) -> str:
    return transposed(out, x.value, x.perm) if x.perm else out.tensor(x.value)


def scoring_text(out: Writer, op: ops.Attention, extras: dict[str, Value], namespace: str = "nn") -> str:
    numbers = [("scale", float(op.scale), 1), ("softcap", float(op.softcap), 0), ("group", op.group, 1)]
    calls = [f"{name}({out.text(number)})" for name, number, default in numbers if number != default]
    calls += [f"{name}({out.tensor(x)})" for name, x in extras.items()]
    calls += [f"{name}()" for name in ("mask_replaces", "zeroes_nan") if getattr(op, name)]
    return ".".join([f"{namespace}::Scoring()", *calls])


def _float_inputs(step: Step) -> list[Value]:
    return [x for x in step.inputs if x.dtype.kind == "f"]


@emits(Attention, pitched=_float_inputs)
def attention(out: Writer, plan: Attention, step: Step) -> None:
    for shared, own in attention_workspace(plan, out.program.machine):
        out.workspace(shared, own)
    *operands, result = (operand_text(out, x) for x in (plan.queries, plan.keys, plan.values, plan.result))
    out.call("attention", "attention", *operands, scoring_text(out, plan.op, plan.extras), result)

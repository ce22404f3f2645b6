"""Decides which steps ACL runs, and gathers those into as few subgraphs as the C++ steps between them allow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nn2code.backends.acl.calls import (
    MOST_AXES,
    NO_FUNCTION,
    TRANSLATIONS,
    Call,
    Constant,
    Flavour,
    Quantisation,
    Unfit,
    need,
)
from nn2code.backends.acl.functions import elementwise, layers
from nn2code.backends.cpp.target import HOST_PLANS
from nn2code.backends.schedule.images import plan_image
from nn2code.backends.schedule.integer_layers import IntegerLayer, plan_integer_layer
from nn2code.backends.schedule.partition import in_stages
from nn2code.backends.schedule.steps import Fuser, Plan, Schedule, Step, schedule
from nn2code.mir import Graph, Node, Value, ops
from nn2code.mir.types import BFLOAT16, FLOAT32

_LAYERS = (ops.Conv, ops.ConvTranspose, ops.MatMul)


@dataclass(eq=False)
class Subgraph(Step):
    """Steps that ACL runs one after another. To the C++ around it, it is one step."""

    steps: Sequence[Step] = ()


class Placement:
    def __init__(self, flavour: Flavour, fuse: bool) -> None:
        self.reasons: dict[Node, str] = {}
        """Why ACL does not run a node."""
        self._flavour = flavour
        self._fuse = fuse
        self._quantisations: dict[Value, Quantisation] = {}

    def schedule(self, graph: Graph) -> Schedule:
        plans = [self._unless_unfit(plan) for plan in (self._layer, self._integer_layer, self._batch_norm, self._lone)]
        return _gathered(schedule(graph, [plan_image, *plans, *HOST_PLANS], fuse=self._fuse))

    def _unless_unfit(self, plan: Callable[[Fuser, Node], Step | None]) -> Plan:
        def attempt(fuser: Fuser, node: Node) -> Step | None:
            try:
                need(not node.symbols() and not node.defines, "its sizes are open")
                need(all(x.type.size for x in node.inputs + node.outputs), "a tensor is empty")
                if step := plan(fuser, node):
                    self._check(step)
                return step
            except Unfit as unfit:
                self.reasons.setdefault(node, str(unfit))
                return None

        return attempt

    def _check(self, step: Step) -> None:
        assert isinstance(call := step.plan, Call)
        for x in (*step.inputs, *step.outputs):
            need(x.rank <= MOST_AXES, f"it has more than {MOST_AXES} axes")
        for x, quantisation in call.quantisations.items():
            need(self._quantisations.setdefault(x, quantisation) == quantisation, "a tensor has two scales")
        if self._flavour.is_float16 and call.function != "PadLayer":  # whose fill is clamped
            constants = [item.data for item in (*step.inputs, *call.arguments) if isinstance(item, Value | Constant)]
            need(all(data is None or _fits_float16(data) for data in constants), "a constant does not fit float16")

    def _layer(self, fuser: Fuser, node: Node) -> Step | None:
        if not isinstance(node.op, _LAYERS) or node.output.dtype != FLOAT32:
            return None
        nodes, bias, info = [node], None, None
        if layers.takes_bias(node.op, node.inputs[1]):
            follower = fuser.follower(node.output)
            if follower and (found := elementwise.channel_operand(follower, "add")):
                nodes.append(follower)
                bias = found[1]
            if not isinstance(node.op, ops.ConvTranspose):
                info = _take_activation(fuser, nodes, isinstance(node.op, ops.MatMul) or self._flavour.is_float16)
        return Step(nodes, layers.layer(self._flavour, node, bias, info, nodes[-1].output))

    def _integer_layer(self, fuser: Fuser, node: Node) -> Step | None:
        if not (step := plan_integer_layer(fuser, node)):
            return None
        assert isinstance(step.plan, IntegerLayer)
        return Step(step.nodes, layers.integer_layer(self._flavour, step.plan, step.outputs[0]))

    def _batch_norm(self, fuser: Fuser, node: Node) -> Step | None:
        if not (scale := elementwise.channel_operand(node, "mul")) or (node.output.dtype, node.output.rank) != (
            FLOAT32,
            4,
        ):
            return None
        follower = fuser.follower(node.output)
        if not follower or not (shift := elementwise.channel_operand(follower, "add")):
            return None
        nodes = [node, follower]
        info = _take_activation(fuser, nodes, only_rectifiers=True)
        return Step(nodes, elementwise.batch_norm(*scale, shift[1], nodes[-1].output, info))

    def _lone(self, fuser: Fuser, node: Node) -> Step:
        tensors = node.inputs + node.outputs
        need(type(node.op) in TRANSLATIONS, NO_FUNCTION)
        for x in tensors:
            need(x.dtype == FLOAT32, f"it works on {x.dtype.name}")
        return Step([node], TRANSLATIONS[type(node.op)](self._flavour, node.op, *tensors))


def _fits_float16(data: np.ndarray) -> bool:
    if data.dtype != FLOAT32:
        return data.dtype != BFLOAT16
    return np.abs(data).max(initial=0, where=np.isfinite(data)) <= np.finfo(np.float16).max


def _take_activation(fuser: Fuser, nodes: list[Node], only_rectifiers: bool) -> str | None:
    y = nodes[-1].output
    node = fuser.follower(y)
    if not node or not isinstance(node.op, ops.Elementwise) or node.inputs[0] is not y or node.op.fn == "gelu":
        return None
    info = elementwise.activation_of(node.op.fn, *node.inputs[1:])
    if not info or (only_rectifiers and not elementwise.is_rectifier(info)):
        return None
    nodes.append(node)
    return info


def _is_reshape_for_acl(step: Step, readers: dict[Value, list[Step | None]]) -> bool:
    if not isinstance(step.plan, ops.Reshape) or step.inputs[0].dtype != FLOAT32:
        return False
    return any(reader and isinstance(reader.plan, Call) for reader in readers.get(step.outputs[0], ()))


def _gathered(plain: Schedule) -> Schedule:
    readers: dict[Value, list[Step | None]] = {value: [None] for value in plain.graph.outputs}
    for step in plain.steps:
        for value in step.inputs:
            readers.setdefault(value, []).append(step)

    def is_for_acl(step: Step, follows_acl: bool) -> bool:
        # ACL's reshape is a copy, so one at the edge of a subgraph stays outside, as a view.
        if follows_acl and _is_reshape_for_acl(step, readers):
            step.plan = Call("ReshapeLayer", [*step.inputs, *step.outputs])
        return isinstance(step.plan, Call)

    for step in plain.steps:
        step.inner = [_gathered(inner) for inner in step.inner]
    steps: list[Step] = []
    for is_acl, members in in_stages(plain.steps, is_for_acl):
        inside = set(members)
        results = tuple(y for step in members for y in step.outputs if not inside.issuperset(readers.get(y, ())))
        nodes = [node for step in members for node in step.nodes]
        steps += [Subgraph(nodes, None, steps=members, results=results)] if is_acl else members
    return Schedule(plain.graph, steps)

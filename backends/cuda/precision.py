"""Stores in 16 bits the tensors that lie between layers with 16-bit weights.

A step's arithmetic stays float32: it gains a Cast before its nodes for each narrow input, and one after them for each
narrow result. A step that only moves elements moves narrow ones. So the graph stays valid MIR, and is verified.
"""

from collections.abc import Sequence

import numpy as np

from nn2code.backends.cuda.placement import Placement
from nn2code.backends.cuda.plans import Attention, Lone, folded_side
from nn2code.backends.loops.fusion import Fusion
from nn2code.backends.schedule.layers import Layer
from nn2code.backends.schedule.steps import Schedule, Step
from nn2code.mir import Node, Value, ops
from nn2code.mir.types import FLOAT32, HALVES

_VIEWS = (ops.Reshape, ops.Slice)
_MOVES = (*_VIEWS, ops.Concat, ops.Pad)


def narrow_tensors(schedule: Schedule, placement: Placement, dtype: np.dtype | None) -> None:
    """Edits the placement's own graph. Without `dtype`, the model's own 16-bit weights name one."""
    layers = [step.plan.node for step in schedule.steps if isinstance(step.plan, Layer)]
    own = next((node.inputs[1].dtype for node in layers if node.inputs[1].dtype in HALVES), None)
    if (chosen := dtype or own) is not None:
        _Narrowing(schedule, placement, chosen).run()
    for inner in (inner for step in schedule.steps for inner in step.inner):
        narrow_tensors(inner, placement, dtype)


def stored(step: Step, x: Value) -> Value:
    """The tensor that a step reads for an operand of one of its nodes."""
    return (
        x.producer.inputs[0] if x.producer in step.nodes and x.producer and isinstance(x.producer.op, ops.Cast) else x
    )


def _is_statistic(step: Step, y: Value) -> bool:
    """A sum or a variance may leave the range of 16 bits, and is too small to be worth it."""
    return any(isinstance(node.op, ops.Reduce) and node.inputs[0].shape != y.shape for node in step.nodes)


class _Narrowing:
    def __init__(self, schedule: Schedule, placement: Placement, dtype: np.dtype) -> None:
        self._schedule, self._placement, self._dtype = schedule, placement, dtype
        self._narrow: dict[Value, Value] = {}
        """What holds each tensor in 16 bits."""
        self._steps: list[Step] = []

    def run(self) -> None:
        chosen = self._choose()
        for step in self._schedule.steps:
            if isinstance(step.plan, _MOVES):
                if step.outputs[0] in chosen:
                    self._move_narrow(step)
            else:
                operand = self._operand_of_narrow_layer(step)
                if (
                    operand
                    and operand.data is None
                    and not (isinstance(step.plan, Layer) and folded_side(step.plan.node))
                ):
                    self._widen_input(step, operand, self._narrowed(operand), only=step.nodes[0])
                for x in step.inputs:
                    if x in chosen:
                        self._widen_input(step, x, self._narrow[x])
                step.results = tuple(self._cast_result(step, y) if y in chosen else y for y in step.outputs)
            self._steps.append(step)
        self._schedule.steps = self._steps
        self._schedule.graph.nodes = [node for step in self._steps for node in step.nodes]

    def _operand_of_narrow_layer(self, step: Step) -> Value | None:
        if not isinstance(step.plan, Layer):
            return None
        node = step.plan.node
        is_narrow = node.inputs[1].dtype == self._dtype or isinstance(node.op, ops.BlockMatMul)
        return step.nodes[0].inputs[0] if is_narrow else None

    def _can_narrow(self, step: Step) -> bool:
        if isinstance(step.plan, _MOVES):
            constants = [x.data for x in step.inputs if x.data is not None and x.dtype == FLOAT32]
            can = all(np.array_equal(np.isfinite(self._rounded(data)), np.isfinite(data)) for data in constants)
        else:
            can = isinstance(step.plan, Layer | Attention | Lone | Fusion)
        return can and step.nodes[0] in self._placement.on_device

    def _choose(self) -> set[Value]:
        """Those that come from a narrow layer and only lead to others, and those that only such layers read."""
        steps = [step for step in self._schedule.steps if self._can_narrow(step)]
        after: set[Value] = set()
        for step in steps:
            if self._operand_of_narrow_layer(step) or any(x in after or x.dtype == self._dtype for x in step.inputs):
                after.update(y for y in step.outputs if not _is_statistic(step, y))

        able = set(steps)
        wide = set(self._schedule.graph.outputs)
        read_otherwise = set(wide)
        chosen: set[Value] = set()
        for step in reversed(self._schedule.steps):
            results = [y for y in step.outputs if y.dtype == FLOAT32 and step in able and y not in wide]
            chosen.update(y for y in results if y in after or y not in read_otherwise)
            operand = self._operand_of_narrow_layer(step)
            leads_on = step in able and all(y in results or y.dtype == self._dtype for y in step.outputs)
            # A network's last normalisation reads what all its others do.
            normalises = step in able and len(step.outputs) == 1 and isinstance(step.working_nodes[0].op, ops.Normalize)
            if not operand and not normalises and not (leads_on and step.outputs):
                wide.update(step.inputs)
            if isinstance(step.plan, Attention):
                wide.update(step.plan.node.inputs[3:])
            if not isinstance(step.plan, _VIEWS) or step.outputs[0] in read_otherwise:
                read_otherwise.update(x for x in step.inputs if x is not operand)
        for step in steps:  # a view has the type of what it views
            if isinstance(step.plan, _VIEWS) and step.inputs[0] not in chosen:
                chosen.discard(step.outputs[0])
        return chosen

    def _rounded(self, data: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return data.astype(self._dtype)

    def _cast(self, x: Value, dtype: np.dtype, sources: Sequence[str]) -> Node:
        node = Node(ops.Cast(dtype), (x,), (), tuple(sources))
        node.outputs = (Value(x.type.with_dtype(dtype), node, graph=x.graph),)
        self._placement.on_device.add(node)
        self._placement.sides[node.output] = True
        return node

    def _narrowed(self, x: Value) -> Value:
        """By a step of its own, if nothing holds it so."""
        if x not in self._narrow and x.data is not None:
            self._narrow[x] = Value(x.type.with_dtype(self._dtype), data=self._rounded(x.data))
        elif x not in self._narrow:
            node = self._cast(x, self._dtype, x.producer.sources if x.producer else [x.name or "input"])
            self._steps.append(Step([node], Fusion()))
            self._narrow[x] = node.output
        return self._narrow[x]

    def _move_narrow(self, step: Step) -> None:
        (node,), (y,) = step.nodes, step.outputs
        node.inputs = tuple(map(self._narrowed, node.inputs))
        self._narrow[y] = Value(y.type.with_dtype(self._dtype), node, graph=y.graph, name=y.name)
        self._placement.sides[self._narrow[y]] = True
        node.outputs = (self._narrow[y],)

    def _widen_input(self, step: Step, x: Value, narrow: Value, only: Node | None = None) -> None:
        readers = [node for node in ([only] if only else step.nodes) if x in node.inputs]
        cast = self._cast(narrow, FLOAT32, readers[0].sources)
        for node in readers:
            node.inputs = tuple(cast.output if each is x else each for each in node.inputs)
        step.nodes.insert(0, cast)
        if isinstance(step.plan, Layer) and not only:
            e = step.plan.epilogue
            e.residual, e.late_residual = (cast.output if each is x else each for each in (e.residual, e.late_residual))

    def _cast_result(self, step: Step, y: Value) -> Value:
        step.nodes.append(cast := self._cast(y, self._dtype, y.producer.sources if y.producer else ()))
        self._narrow[y] = cast.output
        return cast.output

"""Writes the graph that a plan and its encodings stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nn2code.mir import control
from nn2code.mir.builder import Builder
from nn2code.mir.graph import Graph, Module, Node, Port, Value
from nn2code.mir.passes.dead_code import remove_dead_code
from nn2code.mir.quantising.encoding import Encoding
from nn2code.mir.quantising.planning import Plan
from nn2code.mir.quantising.statistics import Statistics
from nn2code.mir.quantising.units import Context, Embedding, Operand, Product, Unit
from nn2code.mir.types import BOOL, FLOAT32, INT8

Encodings = Mapping[Value, Encoding]


def integer_module(module: Module, plan: Plan, encodings: Encodings, statistics: dict[Value, Statistics]) -> Module:
    (signature,), copy = module.signatures, _Copy(plan, encodings, statistics)
    old, is_stored = signature.graph, plan.policy.integer_only
    for x in old.inputs:
        is_byte = is_stored and x.dtype == FLOAT32
        (copy.stored if is_byte else copy.values)[x] = copy.b.input(x.name, INT8 if is_byte else x.dtype, x.shape)
    inside, last = {node for unit in plan.units for node in unit.nodes}, {u.nodes[-1]: u for u in plan.units}
    for node in old.nodes:
        if node in last:
            copy.add_integer(last[node])
        elif node not in inside:
            copy.add_float(node)
    if not is_stored:
        return replace(module, signatures=[replace(signature, graph=copy.finish(list(map(copy.floats, old.outputs))))])

    def ports(given: Sequence[Port], values: Sequence[Value]) -> list[Port]:
        grids = [encodings[x].grid if x.dtype == FLOAT32 else None for x in values]
        return [replace(p, scale=g.scale, zero_point=g.zero) if g else p for p, g in zip(given, grids, strict=False)]

    # A state's new value goes onto the grid of its old one.
    results, states = [copy.bytes(y) if y.dtype == FLOAT32 else copy.floats(y) for y in old.outputs], []
    for place, state in enumerate(module.states, -len(module.states)):
        if old.inputs[place].dtype == FLOAT32:
            grid = encodings[old.inputs[place]].grid
            results[place] = encodings[old.outputs[place]].regridded(copy.b, results[place], grid)
            stored = (np.rint(state.initial / grid.scale) + grid.zero).clip(*grid.bounds)
            state = replace(state, initial=stored.astype(INT8))
        states.append(state)
    edges = {"inputs": ports(signature.inputs, old.inputs), "outputs": ports(signature.outputs, old.outputs)}
    return replace(module, signatures=[replace(signature, graph=copy.finish(results), **edges)], states=states)  # type: ignore[arg-type]


def switched_module(
    module: Module, plan: Plan, encodings: Encodings, statistics: dict[Value, Statistics], units: Sequence[Unit]
) -> Module:
    """The float model with one more input, first: for each of `units`, whether to round its inputs and weights."""
    (signature,), copy = module.signatures, _Copy(plan, encodings, statistics)
    b, old, name = copy.b, signature.graph, "switches"
    while any(name in (port.name, port.alias) for port in signature.inputs):
        name += "_"
    switches = b.input(name, BOOL, [len(units)])
    copy.values |= {x: b.input(x.name, x.dtype, x.shape) for x in old.inputs}
    inside, last = {node for unit in units for node in unit.nodes}, {u.nodes[-1]: i for i, u in enumerate(units)}
    for node in old.nodes:
        if node in last:
            unit, b.sources = units[last[node]], node.sources
            sides = (partial(copy.one_side, unit, is_rounded) for is_rounded in (True, False))
            (copy.values[unit.output],) = control.branch(b, b.narrow(switches, 0, last[node], 1), *sides)
        elif node not in inside:
            copy.add_float(node)
    graph = copy.finish(list(map(copy.floats, old.outputs)))
    return replace(module, signatures=[replace(signature, graph=graph, inputs=[Port(name), *signature.inputs])])


class _Copy:
    """Each value of the old graph gets a form in floats, in bytes or in both, as its readers ask."""

    def __init__(self, plan: Plan, encodings: Encodings, statistics: dict[Value, Statistics]) -> None:
        self.b, self._plan, self._encodings = Builder(plan.graph.symbols()), plan, encodings
        self.b.graph.defines = list(plan.graph.defines)
        self.values: dict[Value, Value] = {}
        self.stored: dict[Value, Value] = {}
        self._context = Context(self.b, plan.policy.avoids_floats, statistics, self.values)

    def floats(self, x: Value) -> Value:
        if x not in self.values and x in self.stored:
            self.values[x] = self._encodings[x].dequantize(self.b, self.stored[x])
        return self.values.get(x, x)

    def bytes(self, x: Value) -> Value:
        if x not in self.stored:
            self.stored[x] = self._encodings[x].quantize(self.b, self.floats(x))
        return self.stored[x]

    def add_float(self, node: Node) -> None:
        self.b.sources = node.sources
        results = self.b.add_all(node.op, *map(self.floats, node.inputs), defines=node.defines)
        for old, new in zip(node.outputs, results, strict=True):
            self.values[old] = new
            new.name = new.name or (old.name if new.data is None else "")

    def add_integer(self, unit: Unit) -> None:
        self.b.sources, y = tuple(unit.names), unit.output
        operands = [Operand(self.bytes(x), self._encodings[x]) for x in unit.inputs]
        if self._plan.gives_floats(unit):
            self.values[y] = self._as_floats(unit, operands)
        else:
            (self.stored if y.dtype == FLOAT32 else self.values)[y] = unit.emit(
                self._context, operands, self._encodings[y]
            )

    def one_side(self, unit: Unit, is_rounded: bool) -> list[Value]:
        b, given = self.b, {x: self.floats(x) for node in unit.nodes for x in node.inputs if x in self.values}
        if is_rounded:
            operands = [Operand(self._encodings[x].quantize(b, given[x]), self._encodings[x]) for x in unit.inputs]
            if isinstance(unit, Embedding) or (isinstance(unit, Product) and unit.gives_floats):
                return [self._as_floats(unit, operands)]
            given |= {
                x: each.encoding.dequantize(b, each.stored) for x, each in zip(unit.inputs, operands, strict=True)
            }
        return b.inline(Graph(nodes=unit.nodes, outputs=[unit.output]), given)

    def finish(self, results: Sequence[Value]) -> Graph:
        return remove_dead_code(self.b.finish(results))

    def _as_floats(self, unit: Unit, operands: Sequence[Operand]) -> Value:
        assert isinstance(unit, Product | Embedding)
        return unit.emit_floats(self._context, *operands)

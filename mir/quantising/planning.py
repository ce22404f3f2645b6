"""Chooses the units that run in integers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nn2code.mir import ops
from nn2code.mir.errors import Problems, Unsupported
from nn2code.mir.graph import Graph, Node, Value
from nn2code.mir.quantising.units import Embedding, Product, Unit
from nn2code.mir.types import FLOAT32, is_float


@dataclass(frozen=True)
class Policy:
    integer_only: bool = False
    """Floats are refused, and float inputs and outputs become bytes."""
    floats_are_dear: bool = False
    """As on a microcontroller, where they also take memory. Sums are then rescaled in fixed point."""

    @property
    def avoids_floats(self) -> bool:
        return self.integer_only or self.floats_are_dear


class Plan:
    """Every product and embedding that is not kept runs in integers, and so does what joins one product to another."""

    def __init__(self, graph: Graph, found: Sequence[Unit], policy: Policy, kept: Collection[Unit] = ()) -> None:
        self.graph, self.policy = graph, policy
        self._readers = graph.readers()
        self._units = {node: unit for unit in found for node in unit.nodes}
        self.units = list(found) if policy.integer_only else self._chosen(found, set(kept))
        self._is_integer = set(self.units)
        self.makers = {unit.output: unit for unit in self.units}

    def readers(self, value: Value) -> list[Unit | None]:
        """None stands for a reader of floats."""
        return [unit if unit in self._is_integer else None for unit in self._reading(value)]

    def gives_floats(self, unit: Unit) -> bool:
        """Whether it scales its result to floats, and rounds nothing."""
        if self.policy.integer_only or not isinstance(unit, Product | Embedding):
            return False
        return isinstance(unit, Embedding) or (None in self.readers(unit.output) and unit.gives_floats)

    def stored(self) -> list[Value]:
        """The float tensors that have a form in bytes, in running order."""
        values = [x for unit in self.units for x in (*unit.inputs, *([] if self.gives_floats(unit) else [unit.output]))]
        edges = [*self.graph.inputs, *self.graph.outputs] if self.policy.integer_only else []
        return [x for x in dict.fromkeys(values + edges) if x.dtype == FLOAT32]

    def require_no_floats(self) -> None:
        problems = Problems()
        hint = "cut the graph before it with --output, or leave out --integer-only"
        for node in self.graph.nodes:
            inside = [node, *(inner for graph in node.op.graphs for inner in graph.walk())]
            if node not in self._units and any(is_float(x.dtype) for n in inside for x in (*n.inputs, *n.outputs)):
                problems.add(_kind(node), node.source, Unsupported("it has no form in integers", hint=hint))
        problems.raise_any()

    def _reading(self, value: Value) -> list[Unit | None]:
        return [self._units.get(node) if node else None for node in self._readers.get(value, ())]

    def _chosen(self, found: Sequence[Unit], kept: set[Unit]) -> list[Unit]:
        """A unit other than those needs bytes before it and a use for them after it.

        What lies between matrix products is cheap beside them, and in transformers has outliers that bytes cannot hold.
        """
        fed: dict[Value, bool] = {}
        """The results that can be bytes, and whether they come straight from a matrix product."""
        possible = []
        for unit in found:
            if unit in kept or unit.is_last_resort:
                continue
            sources = [fed[x] for x in unit.inputs if x in fed]
            if isinstance(unit, Product):
                fed[unit.output] = isinstance(unit.nodes[0].op, ops.MatMul) and not self.policy.floats_are_dear
            elif sources and (unit.keeps_grid or not all(sources)):
                fed[unit.output] = all(sources)
            elif not isinstance(unit, Embedding):
                continue
            possible.append(unit)
        chosen: set[Unit] = set()
        for unit in reversed(possible):
            readers = set(self._reading(unit.output))
            if isinstance(unit, Product | Embedding) or (readers & chosen and not readers & kept):
                chosen.add(unit)
        return [unit for unit in found if unit in chosen]


def _kind(node: Node) -> str:
    return node.op.fn if isinstance(node.op, ops.Elementwise) else node.op.name

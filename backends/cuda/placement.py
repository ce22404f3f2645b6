"""Puts each node on the host or on the device, with a `Transfer` wherever one side needs what the other made.

Inputs, outputs, states and what If and Loop hand on lie on the device. Conditions and a trip's number lie on the host.
A constant lies on both.
"""

from collections.abc import Sequence

from nn2code.backends.cuda.ops import Transfer
from nn2code.backends.cuda.plans import is_heavy, is_light
from nn2code.mir import Graph, Node, Value, ops

Side = bool | None
"""True for the device, False for the host and None for both."""


class Placement:
    def __init__(self, graph: Graph) -> None:
        self.on_device: set[Node] = set()
        self.sides: dict[Value, Side] = {}
        self.graph = self._placed(graph, [True] * len(graph.inputs), [True] * len(graph.outputs))
        """A copy that shares no node with the given one."""

    def _placed(self, graph: Graph, inputs: Sequence[Side], outputs: Sequence[bool]) -> Graph:
        chosen = _choose(graph, inputs, outputs)
        copy = Graph(defines=graph.defines)
        copy.inputs = [Value(x.type, graph=copy, name=x.name) for x in graph.inputs]
        new = dict(zip(graph.inputs, copy.inputs, strict=True))
        self.sides.update(zip(copy.inputs, inputs, strict=True))
        transferred: dict[Value, Value] = {}

        def add(node: Node, like: Sequence[Value], is_on_device: bool) -> tuple[Value, ...]:
            node.outputs = tuple(Value(y.type, node, graph=copy, name=y.name) for y in like)
            copy.nodes.append(node)
            self.sides.update(dict.fromkeys(node.outputs, is_on_device))
            self.on_device.update([node] * is_on_device)
            return node.outputs

        def on(side: Side, old: Value) -> Value:
            x = new.get(old, old)
            if side is None or self.sides.get(x) in (side, None):
                return x
            if x not in transferred:
                sources = x.producer.sources if x.producer else (x.name or "input",)
                (transferred[x],) = add(Node(Transfer(side), (x,), (), sources), [x], side)
            return transferred[x]

        for node in graph.nodes:
            operands = tuple(map(on, _needs(node, chosen[node]), node.inputs))
            op = node.op.with_graphs(self._inner(node, [self.sides.get(x) for x in operands]))
            placed = Node(op, operands, (), node.sources, node.defines, node.conditions)
            new.update(zip(node.outputs, add(placed, node.outputs, chosen[node]), strict=True))
        copy.outputs = list(map(on, outputs, graph.outputs))
        return copy

    def _inner(self, node: Node, sides: Sequence[Side]) -> list[Graph]:
        if isinstance(op := node.op, ops.If):
            count, results = 1 + len(op.then.inputs), [True] * len(node.outputs)
            return [self._placed(op.then, sides[1:count], results), self._placed(op.otherwise, sides[count:], results)]
        if isinstance(op, ops.Loop):
            inputs = [False, *[True] * op.carried, *sides[1 + op.carried :]]
            return [self._placed(op.body, inputs, [False, *[True] * len(node.outputs)])]
        return []


def _needs(node: Node, is_on_device: bool) -> list[Side]:
    """Where it reads each input."""
    if not node.op.graphs:
        return [is_on_device] * len(node.inputs)
    carried = node.op.carried if isinstance(node.op, ops.Loop) else 0
    return [False, *[True] * carried, *[None] * (len(node.inputs) - 1 - carried)]


def _choose(graph: Graph, inputs: Sequence[Side], outputs: Sequence[bool]) -> dict[Node, bool]:
    """Light work that needs nothing from the device stays on the host if the host needs its result."""
    from_device = {x for x, side in zip(graph.inputs, inputs, strict=True) if side}
    chosen: dict[Node, bool] = {}
    for node in graph.nodes:
        if not is_light(node):
            chosen[node] = is_heavy(node) or bool(node.op.graphs)
        elif not from_device.isdisjoint(node.inputs):
            chosen[node] = True
        from_device.update(node.outputs if chosen.get(node) else ())

    for_host = {y for y, side in zip(graph.outputs, outputs, strict=True) if not side}
    for node in reversed(graph.nodes):
        chosen.setdefault(node, bool(node.outputs) and for_host.isdisjoint(node.outputs))
        for_host.update(x for x, side in zip(node.inputs, _needs(node, chosen[node]), strict=True) if side is False)
    return chosen

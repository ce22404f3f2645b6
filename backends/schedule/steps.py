"""Groups a graph's nodes into steps, each of which one kernel runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nn2code.mir import Graph, Node, Value
from nn2code.mir.dims import Dim


@dataclass(eq=False)
class Step:
    nodes: list[Node]
    """In running order."""
    plan: object
    """What a target dispatches on: a fusion's description, or a lone node's op."""
    note: str = ""
    """Why the fusion ended where it did, if it nearly went on."""
    inner: list["Schedule"] = field(default_factory=list)
    results: tuple[Value, ...] | None = None
    """What is seen outside, if that is not the last node's results."""

    @property
    def inputs(self) -> list[Value]:
        own = set(self.nodes)
        return list(dict.fromkeys(x for node in self.nodes for x in node.inputs if x.producer not in own))

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.nodes[-1].outputs if self.results is None else self.results

    @property
    def working_nodes(self) -> list[Node]:
        return [node for node in self.nodes if not node.op.only_moves] or self.nodes

    @property
    def source(self) -> str:
        """The layer that it is named after."""
        return self.working_nodes[0].source

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(name for node in self.nodes for name in node.sources))

    @property
    def kind(self) -> str:
        return " + ".join(node.op.name for node in self.nodes)

    @property
    def multiply_adds(self) -> Dim:
        nodes = [node for node in self.nodes if node.outputs]
        return sum(node.op.multiply_adds([x.type for x in node.inputs], node.output.type) for node in nodes)

    @property
    def bytes_moved(self) -> Dim:
        return sum(x.type.size * x.dtype.itemsize for x in (*self.inputs, *self.outputs))


@dataclass
class Schedule:
    graph: Graph
    steps: list[Step]


class Fuser:
    """What a plan may ask about the graph."""

    def __init__(self, graph: Graph, fuse: bool) -> None:
        self.fuse = fuse
        self.readers = graph.readers()
        self.position = {node: index for index, node in enumerate(graph.nodes)}
        self.step_of: dict[Node, Step] = {}

    def only_reader(self, value: Value) -> Node | None:
        """The one node that reads a value that is no output, whether or not it has a step yet."""
        readers = self.readers.get(value, [None])
        return readers[0] if self.fuse and all(reader is readers[0] for reader in readers) else None

    def follower(self, value: Value) -> Node | None:
        """The node that may join the step that gives `value`."""
        reader = self.only_reader(value)
        return None if reader in self.step_of else reader

    def feeder(self, value: Value) -> Node | None:
        """The node that may join the step that reads `value`."""
        return value.producer if self.only_reader(value) and value.producer not in self.step_of else None

    def obstacle(self, value: Value) -> str:
        """Why `value` has to be stored."""
        readers = self.readers.get(value, [])
        if None in readers:
            return "its result is an output"
        return f"{len(set(readers))} layers read its result" if len(set(readers)) > 1 else ""


Plan = Callable[[Fuser, Node], Step | None]
"""Tests whether it applies at a node, and if so gives the step. That may swallow whole earlier steps."""


def schedule(graph: Graph, plans: Sequence[Plan], *, fuse: bool = True) -> Schedule:
    """Offers every free node to each plan in turn, last node first."""
    fuser = Fuser(graph, fuse)
    for plan in plans:
        for node in reversed(graph.nodes):
            if node not in fuser.step_of and (step := plan(fuser, node)):
                step.nodes.sort(key=fuser.position.__getitem__)
                fuser.step_of.update(dict.fromkeys(step.nodes, step))
    steps = []
    for node in graph.nodes:
        step = fuser.step_of.get(node) or Step([node], node.op)
        if step.nodes[-1] is node:
            step.inner = [schedule(inner, plans, fuse=fuse) for inner in node.op.graphs]
            steps.append(step)
    return Schedule(graph, steps)

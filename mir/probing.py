"""Looks inside a model as it runs, to find where a wrong result starts."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nn2code.mir.graph import Graph, Module, Node, Port, Signature, Value
from nn2code.mir.interpreter import Interpreter


def layer_results(graph: Graph) -> list[Value]:
    """The values that pass from one source layer to another, or out of the graph, in running order."""
    readers = graph.readers()
    return [
        value
        for node in graph.nodes
        for value in node.outputs
        if any(reader is None or reader.sources != node.sources for reader in readers.get(value, ()))
    ]


def trace(
    module: Module, signature: Signature, inputs: Mapping[str, np.ndarray], wanted: Collection[Value]
) -> dict[Value, np.ndarray]:
    """What the interpreter computes for each of the `wanted` results of nodes."""
    arrays, kept = {}, set(wanted)

    def observe(node: Node, operands: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
        arrays.update({value: array for value, array in zip(node.outputs, results, strict=True) if value in kept})

    Interpreter(module, observe)(inputs, signature.name)
    return arrays


def with_probes(module: Module, signature: Signature, values: Sequence[Value]) -> tuple[Module, list[str]]:
    """The module with `values` as further outputs, and their names. All else still runs, so a fault that needs its
    neighbours, such as a buffer reused too early, still shows."""
    stem, ports = "probe", signature.outputs
    while any(name.startswith(stem) for port in (*signature.inputs, *ports) for name in (port.name, port.alias)):
        stem += "_"
    names, old = [f"{stem}{i}" for i in range(len(values))], signature.graph
    graph = replace(old, outputs=[*old.outputs[: len(ports)], *values, *old.outputs[len(ports) :]])
    return replace(module, signatures=[replace(signature, graph=graph, outputs=[*ports, *map(Port, names)])]), names


def first_wrong(wrong: Value, candidates: Sequence[Value], is_wrong: Callable[[Value], bool]) -> Value:
    """Bisects for a wrong value among `wrong` and its ancestors, whose own ancestors are right."""
    suspects = list(candidates)
    while True:
        before = _ancestors(wrong)
        suspects = [value for value in suspects if value in before]
        if not suspects:
            return wrong
        middle = suspects[len(suspects) // 2]
        if is_wrong(middle):
            wrong = middle
        else:
            cleared = _ancestors(middle) | {middle}
            suspects = [value for value in suspects if value not in cleared]


def _ancestors(value: Value) -> set[Value]:
    found: set[Value] = set()
    pending = [value]
    while pending:
        producer = pending.pop().producer
        new = set(producer.inputs if producer else ()) - found
        found |= new
        pending += new
    return found

"""Joins the products that read one tensor, as a layer's queries, keys and values do, into one wider product."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nn2code.backends.schedule.layers import channel_vector
from nn2code.mir import Builder, Graph, Node, Value, ops
from nn2code.mir.passes.dead_code import remove_dead_code
from nn2code.mir.types import FLOAT32

_ALIGNED_COLUMNS = 8


@dataclass
class _Projection:
    node: Node
    result: Value
    """After the bias."""
    bias: np.ndarray | None


def joined(graph: Graph) -> Graph:
    readers = graph.readers()
    groups: dict[object, list[_Projection]] = {}
    for node in graph.nodes:
        if (kind := _kind(node)) and (found := _projection(node, readers)):
            groups.setdefault(kind, []).append(found)
    by_first = {members[0].node: members for members in groups.values() if len(members) > 1}
    if not by_first and not any(node.op.graphs for node in graph.nodes):
        return graph

    b = Builder()
    b.graph.defines = list(graph.defines)
    new = {x: b.input(x.name, x.dtype, x.shape) for x in graph.inputs}
    for node in graph.nodes:
        b.sources, inputs = node.sources, [new.get(x, x) for x in node.inputs]
        if members := by_first.get(node):
            b.sources = tuple(dict.fromkeys(name for each in members for name in each.node.sources))
            new.update(zip((each.result for each in members), _product(b, inputs[0], members), strict=True))
        if not any(y in new for y in node.outputs):
            op = node.op.with_graphs(list(map(joined, node.op.graphs)))
            new.update(zip(node.outputs, b.add_all(op, *inputs, defines=node.defines), strict=True))
    return remove_dead_code(b.finish([new.get(y, y) for y in graph.outputs]))


def _kind(node: Node) -> object:
    """Equal for the products that can be joined."""
    is_product = isinstance(node.op, ops.MatMul | ops.BlockMatMul) and node.output.dtype == FLOAT32
    if not is_product or node.conditions or node.output.shape[-1] % _ALIGNED_COLUMNS != 0:
        return None
    x, weights, *parameters = node.inputs
    if weights.data is None or x.data is not None:
        return None
    if isinstance(node.op, ops.MatMul):
        return (x, weights.dtype) if weights.rank == 2 else None
    scales, zeros = parameters
    return x, node.op, weights.shape[1:], scales.dtype, zeros.dtype if zeros.rank else zeros


def _projection(node: Node, readers: dict[Value, list[Node | None]]) -> _Projection | None:
    """None where its own epilogue would do more for it, or its result would have to be copied out."""
    found = _Projection(node, node.output, None)
    match readers[node.output]:
        case [Node(op=ops.Elementwise("add")) as adder] if adder.output.type == node.output.type:
            if (bias := channel_vector(adder.inputs[adder.inputs[0] is node.output], node.output)) is not None:
                found = _Projection(node, adder.output, bias)
    for reader in readers.get(found.result, ()):
        is_gate = reader and isinstance(reader.op, ops.Elementwise) and _is_gate(reader, readers)
        if not reader or not (is_gate or isinstance(reader.op, ops.Reshape | ops.Slice)):
            return None
    return found


def _is_gate(node: Node, readers: dict[Value, list[Node | None]]) -> bool:
    """A product of two tensors, or a function that only feeds one."""
    ends = [node] if len(node.inputs) > 1 else readers[node.output]
    return all(end and end.op == ops.Elementwise("mul") for end in ends)


def _product(b: Builder, x: Value, members: Sequence[_Projection]) -> list[Value]:
    op, widths = members[0].node.op, [each.result.shape[-1] for each in members]
    constants = []
    for parts in zip(*(each.node.inputs[1:] for each in members), strict=True):
        arrays = [np.asarray(part.data) for part in parts]
        if isinstance(op, ops.MatMul):  # laid out as it will be stored
            constants.append(b.constant(np.concatenate([array.T for array in arrays]).T))
        else:
            constants.append(b.constant(np.concatenate(arrays)) if parts[0].rank else parts[0])
    y = b.add(op, x, *constants)
    if any(each.bias is not None for each in members):
        pairs = zip(members, widths, strict=True)
        y = b.apply("add", y, np.concatenate([np.zeros(n) if p.bias is None else p.bias for p, n in pairs]))  # type: ignore[arg-type]
    return b.split(y, -1, widths)

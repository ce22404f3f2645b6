"""Takes out of a loop the products of one step's input with weights, so that the weights are read once for all steps.

Keras and TensorFlow write their recurrent layers with those inside.
"""

from collections.abc import Sequence
from dataclasses import replace

from nn2code.mir import ops
from nn2code.mir.dims import Expr
from nn2code.mir.graph import Graph, Module, Node, Value
from nn2code.mir.op import Op
from nn2code.mir.passes.dead_code import remove_dead_code
from nn2code.mir.passes.matching import made_by, operands_of, split_constant
from nn2code.mir.passes.rewriting import Rewriter, Rules, map_graphs
from nn2code.mir.types import is_float


def run(module: Module) -> Module:
    return map_graphs(module, _hoisted)


def _hoisted(graph: Graph) -> Graph:
    has_work = any(isinstance(node.op, ops.Loop) and _products(node.op) for node in graph.walk())
    return remove_dead_code(_Hoister(Rules()).copy(graph)) if has_work else graph


class _Hoister(Rewriter):
    """Not a rule, since those are not offered a loop that defines sizes."""

    def add_all(self, op: Op, *inputs: Value, defines: Sequence[Expr] = ()) -> tuple[Value, ...]:
        op = op.with_graphs([_hoisted(graph) for graph in op.graphs])
        if isinstance(op, ops.Loop) and _products(op):
            sources, (body, fixed) = self.sources, _without_products(self, op, inputs[1 + op.carried :])
            self.sources, op, inputs = sources, replace(op, body=body), (*inputs[: 1 + op.carried], *fixed)
        return super().add_all(op, *inputs, defines=defines)


def _products(loop: ops.Loop) -> list[Node]:
    return [node for node in loop.body.nodes if any(_step_of(x, loop) for x in _left_parts(node))]


def _without_products(b: Rewriter, op: ops.Loop, fixed: Sequence[Value]) -> tuple[Graph, list[Value]]:
    """The new body, and what it reads from outside."""
    body, own, products = op.body, 1 + op.carried, _products(op)
    sequences = dict(zip(body.inputs[own:], fixed, strict=True))
    projected: dict[tuple[Node, int], Value] = {}
    for node in products:
        b.sources = node.sources
        for i, (x, weights) in enumerate(_factors(b, node)):
            if step := _step_of(x, op):
                projected[node, i] = b.matmul(sequences[step.inputs[0]], weights)

    with b.nested() as scope:
        scope.graph.defines = body.defines
        values = {x: b.input(x.name, x.dtype, x.shape) for x in body.inputs[:own]} | sequences
        for node in body.nodes:
            b.sources, operands = node.sources, [values.get(x, x) for x in node.inputs]
            if node not in products:
                values.update(zip(node.outputs, b.add_all(node.op, *operands, defines=node.defines), strict=True))
                continue
            terms = [
                b.gather(projected[node, i], values[step.inputs[1]])
                if (step := _step_of(x, op))
                else b.matmul(values.get(x, x), weights)
                for i, (x, weights) in enumerate(_factors(b, node))
            ]
            values[node.output] = terms[0] if len(terms) == 1 else b.apply("add", *terms)
        hoisted = remove_dead_code(b.finish([values.get(y, y) for y in body.outputs]))
    return hoisted, list(scope.captured)


def _left_parts(node: Node) -> tuple[Value, ...]:
    """Of a product with weights: its left side, or the two tensors that are joined to make it."""
    if not isinstance(node.op, ops.MatMul):
        return ()
    x, weights = node.inputs
    if weights.data is None or weights.rank != 2 or not is_float(x.dtype):
        return ()
    joined = made_by(x, ops.Concat)
    if joined and joined[0].axis == x.rank - 1 and len(joined[1]) == 2 and isinstance(joined[1][0].shape[-1], int):
        return joined[1]
    return (x,)


def _factors(b: Rewriter, node: Node) -> list[tuple[Value, Value]]:
    parts, weights = _left_parts(node), node.inputs[1]
    return list(zip(parts, b.split(weights, 0, [x.shape[-1] for x in parts]), strict=True))


def _step_of(x: Value, loop: ops.Loop) -> Node | None:
    """The node that takes `x` from a sequence outside the loop, if the trips go through that one by one."""
    if not (found := made_by(x, ops.Gather)):
        return None
    gather, (sequence, index) = found
    is_outside = sequence in loop.body.inputs[1 + loop.carried :]
    return (
        x.producer
        if is_outside and gather.axis == index.rank == 0 and _counts(index, loop.body, loop.carried)
        else None
    )


def _counts(index: Value, body: Graph, carried: int) -> bool:
    """Whether it follows from the trip's number, sizes and counters alone."""
    seen, waiting = set(), [index]
    while waiting:
        if (x := waiting.pop()).data is not None or x in seen:
            continue
        seen.add(x)
        if x.producer:
            waiting += x.producer.inputs
        elif 0 < (place := body.inputs.index(x)) <= carried:
            step = split_constant(operands_of(body.outputs[place], "add"))
            if not step or step[0] is not x:
                return False
        elif x.rank:
            return False
    return body.inputs[0] in seen or any(x in seen for x in body.inputs[1 : 1 + carried])

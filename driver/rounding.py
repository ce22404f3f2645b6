"""Tells rounding from a fault in a quantised model.

A float that lies next to a half may be quantised either way, and one such step then spreads through all later layers.
So another engine's run is followed on the interpreter, which takes over that engine's choice wherever it is a fair one.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from nn2code.arrays import Arrays
from nn2code.comparison import Tolerance
from nn2code.mir import Graph, Module, Node, Value, ops
from nn2code.mir.interpreter import Interpreter


def rounded_values(graph: Graph) -> list[Value]:
    return [node.output for node in graph.nodes if isinstance(node.op, ops.Quantize)]


def follow(
    module: Module, signature: str, inputs: Arrays, chosen: Mapping[Value, np.ndarray], tolerance: Tolerance
) -> Arrays:
    """The interpreter's outputs. An integer of `chosen` replaces its own if a float within the tolerance gives it."""

    def take_over(node: Node, operands: Sequence[np.ndarray], results: list[np.ndarray]) -> None:
        theirs = chosen.get(node.output) if isinstance(node.op, ops.Quantize) else None
        if theirs is None or (theirs.dtype, theirs.shape) != (results[0].dtype, results[0].shape):
            return
        x, *parameters = operands
        slack = tolerance.allowed(x).astype(x.dtype)
        ends = [node.op.function()(end, *parameters, **node.op.arguments()) for end in (x - slack, x + slack)]
        results[0] = np.where((np.minimum(*ends) <= theirs) & (theirs <= np.maximum(*ends)), theirs, results[0])

    return Interpreter(module, take_over)(inputs, signature)

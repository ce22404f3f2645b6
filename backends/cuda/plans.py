"""Which nodes have a kernel on the GPU, and the plans that group them into steps."""

from dataclasses import dataclass

from nn2code.backends.cuda.ops import View
from nn2code.backends.loops.fusion import LOOP_OPS
from nn2code.backends.schedule.layers import Epilogue, Layer, grow_epilogue
from nn2code.backends.schedule.steps import Fuser, Step
from nn2code.mir import Node, Value, ops
from nn2code.mir.op import moved
from nn2code.mir.types import FLOAT32, HALVES, INT32, INT64

_LAYERS = (ops.Conv, ops.MatMul, ops.BlockMatMul)
_ON_FLOATS = (ops.PoolOp, ops.Resize, ops.LocalResponseNorm)


@dataclass
class Lone:
    """A node whose kernel reads and writes floats of any width."""

    node: Node


@dataclass
class Attention:
    node: Node
    result_axes: tuple[int, ...] = ()
    """The transpose of the step's result that has its axes as the op has them."""


def is_heavy(node: Node) -> bool:
    """Whether it has a kernel that is worth an upload."""
    return isinstance(node.op, (*_LAYERS, *_ON_FLOATS, ops.Attention)) and node.output.dtype == FLOAT32


def is_light(node: Node) -> bool:
    """Whether it runs on either side."""
    if isinstance(node.op, ops.Cumulate):
        return node.op.kind == "sum" and node.output.dtype in (FLOAT32, INT32, INT64)
    return isinstance(node.op, (*LOOP_OPS, ops.Concat, ops.Pad, ops.Bitcast, ops.Sizes, ops.Check, View))


def folded_side(node: Node) -> int | None:
    """The side of the squares of pixels that a first layer folds into channels."""
    op, weights = node.op, node.inputs[1]
    if not isinstance(op, ops.Conv) or weights.data is None or weights.dtype not in HALVES or weights.rank != 4:
        return None
    fits = op.groups == 1 and op.dilations == (1, 1) and op.strides in ((1, 1), (2, 2)) and weights.data.shape[-1] <= 4
    return op.strides[0] if fits else None


def plan_layer(fuser: Fuser, node: Node) -> Step | None:
    """A first layer also reads through the transpose before it."""
    if not isinstance(node.op, _LAYERS) or not is_heavy(node):
        return None
    before = _views(fuser, node.inputs)
    if folded_side(node) and (feeder := fuser.feeder(node.inputs[0])) and isinstance(feeder.op, ops.Transpose):
        before.append(feeder)
    epilogue = Epilogue()
    followers, note = grow_epilogue(fuser, node.output, epilogue)
    return Step([*before, node, *followers], Layer(node, epilogue), note)


def plan_attention(fuser: Fuser, node: Node) -> Step | None:
    if not isinstance(node.op, ops.Attention):
        return None
    nodes, after = [*_views(fuser, node.inputs[:3]), node], fuser.follower(node.output)
    if after and isinstance(after.op, ops.Transpose) and after.op.perm[-1] == node.output.rank - 1:
        return Step([*nodes, after], Attention(node, moved(range(node.output.rank), after.op.perm)))
    return Step(nodes, Attention(node))


def plan_lone(fuser: Fuser, node: Node) -> Step | None:
    return Step([node], Lone(node)) if isinstance(node.op, _ON_FLOATS) and is_heavy(node) else None


def _views(fuser: Fuser, operands: tuple[Value, ...]) -> list[Node]:
    feeders = (fuser.feeder(x) for x in dict.fromkeys(operands))
    return [node for node in feeders if node and isinstance(node.op, View)]

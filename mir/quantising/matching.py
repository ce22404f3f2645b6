"""Cuts a float graph into units."""

import math
from collections.abc import Callable

import numpy as np

from nn2code.mir import ops
from nn2code.mir.dims import at_most
from nn2code.mir.graph import Graph, Node, Value
from nn2code.mir.ops.quantised import BYTES
from nn2code.mir.passes.matching import is_per_channel, scalar, split_constant
from nn2code.mir.passes.quantised import only_selects
from nn2code.mir.quantising import units
from nn2code.mir.quantising.units import UNBOUNDED, Unit
from nn2code.mir.quantising.weights import is_embedding, is_weights
from nn2code.mir.types import FLOAT32

_DEEPEST = 30_000  # so many products of bytes, and a bias, stay within 32 bits
_LONGEST_FUNCTION, _MOST_BOX_TAPS = 16, 25
_SAMPLINGS = {"half_pixel": "half_pixel", "align_corners": "align_corners", "asymmetric": "asymmetric"}
_SAMPLINGS |= {"pytorch_half_pixel": "half_pixel", "exact_half_pixel": "half_pixel"}


def find_units(graph: Graph) -> list[Unit]:
    """In the order of their last nodes."""
    matcher, found = _Matcher(graph), []
    for node in graph.nodes:
        if node not in matcher.taken and (unit := matcher.unit_from(node)):
            matcher.taken.update(unit.nodes)
            found.append(unit)
    return sorted(found, key=lambda unit: matcher.places[unit.nodes[-1]])


def _fn(node: Node | None) -> str:
    return node.op.fn if node and isinstance(node.op, ops.Elementwise) else ""


def _is_activation(x: Value) -> bool:
    return x.dtype == FLOAT32 and x.data is None and x.type.size != 0


class _Matcher:
    def __init__(self, graph: Graph) -> None:
        self.taken: set[Node] = set()
        self.places = {node: i for i, node in enumerate(graph.nodes)}
        self._readers = graph.readers()

    def unit_from(self, node: Node) -> Unit | None:
        if len(node.outputs) != 1 or not node.inputs or node.output.type.size == 0:
            return None
        op, x = node.op, node.inputs[0]
        if isinstance(op, ops.Cast) and x.dtype in BYTES and op.dtype == FLOAT32:
            return units.Pixels([node], [])
        if isinstance(op, ops.Gather) and is_embedding(op, x):
            return units.Embedding([node], [])
        tensors = [value for value in node.inputs if value.data is None]
        if isinstance(op, ops.Concat) and all(map(_is_activation, tensors)) and x.dtype == FLOAT32:
            return units.Joining([node], tensors)
        if isinstance(op, ops.Elementwise) and tensors and all(map(_is_activation, tensors)):
            return self._elementwise(node, list(dict.fromkeys(tensors)))
        if not _is_activation(x):
            return None
        is_product = isinstance(op, ops.Conv | ops.ConvTranspose | ops.MatMul)
        return self._product(node) if is_product else _single(node)

    def _follower(self, nodes: list[Node]) -> Node | None:
        readers = self._readers.get(nodes[-1].output, [])
        return readers[0] if len(readers) == 1 and readers[0] not in self.taken else None

    def _take_clamp(self, nodes: list[Node]) -> tuple[float, float]:
        node = self._follower(nodes)
        if not node or _fn(node) not in ("relu", "clamp") or node.inputs[0] is not nodes[-1].output:
            return UNBOUNDED
        low, high = [scalar(end) for end in node.inputs[1:]] or (0, np.inf)
        if low is None or high is None or not low <= 0 < high:
            return UNBOUNDED
        nodes.append(node)
        return low, high

    def _product(self, node: Node) -> Unit | None:
        op, (x, weights), nodes = node.op, node.inputs, [node]
        if isinstance(op, ops.MatMul) and _is_activation(weights):
            return units.TwoTensorProduct(nodes, [x, weights])
        outputs = node.output.shape[-1]
        if not is_weights(weights) or not isinstance(x.shape[-1], int) or not isinstance(outputs, int):
            return None
        if np.asarray(weights.data).size > _DEEPEST * outputs or x.rank > 5 and not isinstance(op, ops.MatMul):
            return None
        if isinstance(op, ops.MatMul) and weights.rank != 2:
            return None
        if isinstance(op, ops.ConvTranspose) and (op.groups > 1 or op.dilations != (1, 1)):
            return None
        bias, follower = np.zeros(outputs), self._follower(nodes)
        found = split_constant(follower.inputs) if follower and _fn(follower) == "add" else None
        if follower and found and is_weights(found[1]) and is_per_channel(found[1], found[0]):
            bias = bias + np.ravel(np.asarray(found[1].data))
            nodes.append(follower)
        return units.Product(nodes, [x], bias, bounds=self._take_clamp(nodes))

    def _elementwise(self, node: Node, tensors: list[Value]) -> Unit | None:
        if len(tensors) == 1:
            found = [self._function(node, tensors[0]), self._affine(node, tensors[0])]
            return max(found, key=lambda unit: len(unit.nodes) if unit else 0)
        nodes, is_binary = [node], _fn(node) in ("add", "sub", "mul")
        return units.Arithmetic(nodes, tensors, _fn(node), bounds=self._take_clamp(nodes)) if is_binary else None

    def _function(self, first: Node, x: Value) -> Unit | None:
        """The most nodes that read only `x`, numbers and each other, and of whose results only the last is wanted."""
        nodes: list[Node] = []
        known, best, candidates = {x}, None, [first]
        while len(nodes) < _LONGEST_FUNCTION:
            ready = [
                node
                for node in candidates
                if _fn(node) and node not in nodes and node not in self.taken
                if all(value in known or scalar(value) is not None for value in node.inputs)
            ]
            if not ready:
                break
            nodes.append(min(ready, key=self.places.__getitem__))
            y = nodes[-1].output
            known.add(y)
            readers = [reader for node in nodes for reader in self._readers.get(node.output, ()) if reader]
            # A node that reads only `x` belongs here if it feeds one that does.
            feeders = [value.producer for reader in readers for value in reader.inputs if value is not x]
            candidates = readers + [node for node in feeders if node]
            if y.dtype == FLOAT32 and all(r in nodes for node in nodes[:-1] for r in self._readers[node.output]):
                best = units.Function(list(nodes), [x])
        return best

    def _affine(self, first: Node, x: Value) -> Unit | None:
        gain, shift, slope = np.ones(1), np.zeros(1), None
        nodes: list[Node] = []
        node: Node | None = first
        while node and slope is None and (found := split_constant(node.inputs)) and node.output.shape == x.shape:
            fn, is_first, number = _fn(node), found[0] is node.inputs[0], np.asarray(found[1].data, np.float64)
            if not np.isfinite(number).all() or not x.rank:
                break
            if fn == "mul" or (fn == "div" and is_first and number.all()):
                gain, shift = (part * (number if fn == "mul" else 1 / number) for part in (gain, shift))
            elif fn == "add" or (fn == "sub" and is_first):
                shift = shift + (number if fn == "add" else -number)
            elif fn == "sub":
                gain, shift = -gain, number - shift
            elif fn == "prelu" and is_first:
                slope = number
            else:
                break
            nodes.append(node)
            node = self._follower(nodes)
        return units.Affine(nodes, [x], gain, shift, slope, bounds=self._take_clamp(nodes)) if nodes else None


def _single(node: Node) -> Unit | None:
    op, x, y = node.op, node.inputs[0], node.output
    make: Callable[..., Unit] | None = None
    fields: tuple[object, ...] = ()
    is_zero_padding = isinstance(op, ops.Pad) and (op.mode != "constant" or scalar(node.inputs[1]) == 0)
    is_extreme = isinstance(op, ops.Reduce) and op.kind in ("max", "min")
    if only_selects(op) or is_zero_padding or is_extreme or isinstance(op, ops.Broadcast):
        make = units.Selection
    elif isinstance(op, ops.Reduce) and op.kind in ("mean", "sum"):
        count = 1 if op.kind == "mean" else math.prod(x.shape[axis] for axis in op.axes)
        make, fields = units.Mean if isinstance(count, int) else None, (op.axes, count)
    elif isinstance(op, ops.PoolOp) and op.kind == "average":
        return _average(node, op, x)
    elif isinstance(op, ops.Resize) and _is_bilinear(op, x, y):
        make, fields = units.Bilinear, (_SAMPLINGS[op.coordinates],)
    elif isinstance(op, ops.Softmax) and len(op.axes) == 1:
        make, fields = units.Softmax, (op.axes[0], op.log)
    elif isinstance(op, ops.ArgReduce):
        make = units.Choice
    return make([node], [x], *fields) if make else None


def _average(node: Node, op: ops.PoolOp, x: Value) -> Unit | None:
    """An average spans less than its input does, so it gets a grid of its own wherever its divisor is constant."""
    padding = (*op.padding_before, *op.padding_after)
    counted = [n for side in zip(*op.counted_padding, strict=True) for n in side] or [0] * len(padding)
    if set(op.dilations) != {1} or not all(isinstance(n, int) and n >= 0 for n in (*padding, *counted)):
        return None
    if op.window == x.shape[1:-1] and not any(padding):
        return units.Mean([node], [x], tuple(range(1, x.rank - 1)), 1)
    is_small = isinstance(x.shape[-1], int) and x.rank <= 4 and math.prod(op.window) <= _MOST_BOX_TAPS
    if is_small and all(map(at_most, padding, counted)):
        return units.BoxFilter([node], [x])
    return units.AveragePool([node], [x]) if x.rank == 4 else None


def _is_bilinear(op: ops.Resize, x: Value, y: Value) -> bool:
    if op.mode != "linear" or op.antialias or x.rank != 4 or not set(op.resized_axes(x.type)) <= {1, 2}:
        return False
    sizes = zip(op.scales or (None,) * 4, x.shape, y.shape, strict=True)
    is_whole = all(scale is None or (isinstance(old, int) and old * scale == new) for scale, old, new in sizes)
    return is_whole and op.coordinates in _SAMPLINGS and 1 not in y.shape[1:3]

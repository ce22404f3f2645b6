"""Lets attention and products read their operands where they lie, through whatever only moves them."""

from nn2code.backends.cuda.ops import View
from nn2code.backends.loops.indexing import dense_strides
from nn2code.mir import Builder, Dim, Op, Shape, Value, ops
from nn2code.mir.dims import product
from nn2code.mir.passes.rewriting import Rules

rule = Rules()


@rule(ops.Attention)
def attend_in_place(b: Builder, op: ops.Attention, *inputs: Value) -> Value:
    return b.add(op, *(_viewed(b, x, 1) for x in inputs[:3]), *inputs[3:])


@rule(ops.MatMul)
def multiply_in_place(b: Builder, op: Op, x: Value, other: Value) -> Value | None:
    return b.add(op, _viewed(b, x, 2), _viewed(b, other, 2)) if other.data is None else None


def _viewed(b: Builder, x: Value, last_axes: int) -> Value:
    """Only a view in which one of so many last axes is contiguous is worth having."""
    source, view = _traced(x)
    is_dense = all(size == 1 or m == n for size, m, n in zip(x.shape, view.strides, dense_strides(x), strict=True))
    if is_dense or source.data is not None or 1 not in view.strides[-last_axes:]:
        return x
    return b.add(view, source)


def _traced(x: Value) -> tuple[Value, View]:
    """The earliest tensor of which this one is a view."""
    node = x.producer
    is_move = node and isinstance(node.op, ops.Transpose | ops.Slice | ops.Broadcast | ops.Reshape)
    # A node with conditions must stay, to be checked.
    if node and is_move and not node.conditions:
        source, before = _traced(node.inputs[0])
        if view := _moved(node.op, before):
            return source, view
    return x, View(0, x.shape, dense_strides(x))


def _moved(op: Op, x: View) -> View | None:
    match op:
        case ops.Transpose(perm):
            return View(x.offset, tuple(x.shape[axis] for axis in perm), tuple(x.strides[axis] for axis in perm))
        case ops.Slice(starts, shape, steps):
            offset = x.offset + sum(start * stride for start, stride in zip(starts, x.strides, strict=True))
            return View(offset, shape, tuple(step * stride for step, stride in zip(steps, x.strides, strict=True)))
        case ops.Broadcast(shape) if all(old in (1, new) for old, new in zip(x.shape, shape, strict=True)):
            strides = (0 if size == 1 else stride for size, stride in zip(x.shape, x.strides, strict=True))
            return View(x.offset, shape, tuple(strides))
        case ops.Reshape(shape) if (found := _reshaped(x, shape)) is not None:
            return View(x.offset, shape, found)
    return None


def _reshaped(x: View, shape: Shape) -> Shape | None:
    """The strides, if each new axis lies within a run of old ones that memory treats as one."""
    runs: list[tuple[Dim, Dim]] = []
    for size, stride in zip(x.shape, x.strides, strict=True):
        if size != 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = runs[-1][0] * size, stride
        elif size != 1:
            runs.append((size, stride))
    strides: list[Dim] = []
    for size, stride in runs:
        first = len(strides)
        end = next((end for end in range(first + 1, len(shape) + 1) if product(shape[first:end]) == size), None)
        if end is None:
            return None
        strides += [stride * product(shape[axis + 1 : end]) for axis in range(first, end)]
    return (*strides, *[1] * (len(shape) - len(strides))) if product(shape[len(strides) :]) == 1 else None

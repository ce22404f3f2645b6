"""Moves transposes toward the outputs until they meet and cancel."""

from collections.abc import Sequence

from nn2code.mir import ops
from nn2code.mir.dims import Dim, Shape
from nn2code.mir.graph import Value
from nn2code.mir.op import Op, moved
from nn2code.mir.ops.windows import Windowed
from nn2code.mir.passes.matching import keeps_order, made_by, typical_size
from nn2code.mir.passes.rewriting import Rewriter, Rules

rule, merging = Rules(), Rules()


@rule(ops.Transpose)
@merging(ops.Transpose)
def merge_transposes(b: Rewriter, op: ops.Transpose, x: Value) -> Value | None:
    if first := made_by(x, ops.Transpose):
        return b.transpose(first[1][0], [first[0].perm[axis] for axis in op.perm])
    return x if op.perm == tuple(range(x.rank)) else None


@rule(Op)
def sink_transpose(b: Rewriter, op: Op, *inputs: Value) -> Sequence[Value] | None:
    transposed = {i: found[0].perm for i, x in enumerate(inputs) if (found := made_by(x, ops.Transpose))}
    operands = op.operands([x.type for x in inputs]) if transposed else ()
    lead = max((i for i in operands if i in transposed), key=lambda i: typical_size(inputs[i]), default=None)
    if lead is None or (renumbered := op.renumbered(perm := transposed[lead])) is None:
        return None
    back = moved(range(len(perm)), perm)
    is_image = back == (0, *range(2, len(perm)), 1) and not keeps_order(back, inputs[lead].shape)
    is_image = is_image and (len(perm) > 3 or _follows_a_window(inputs[lead]))
    is_image = is_image and not any(_holds_scores(x) for x in inputs)
    if not is_image and not all(_is_cheap(b, inputs[i], back, typical_size(inputs[lead])) for i in operands):
        return None
    arguments = [b.transpose(x, back) if i in operands else x for i, x in enumerate(inputs)]
    return [b.transpose(result, perm) for result in b.add_all(renumbered, *arguments)]


def _follows_a_window(x: Value, depth: int = 4) -> bool:
    """Tells a sequence that is convolved from a transposed matrix, which has the same three axes."""
    node = x.producer
    return bool(
        node and depth and (isinstance(node.op, Windowed) or any(_follows_a_window(y, depth - 1) for y in node.inputs))
    )


def _holds_scores(x: Value, depth: int = 4) -> bool:
    """Attention's bias can look like an image, with heads for channels. The scores must not follow its layout."""
    if found := made_by(x, ops.MatMul):
        return found[1][1].data is None
    mapped = made_by(x, ops.Elementwise)
    return bool(mapped and depth and any(_holds_scores(y, depth - 1) for y in mapped[1]))


def _is_cheap(b: Rewriter, x: Value, perm: tuple[int, ...], saved: int) -> bool:
    """Whether transposing `x` costs little beside the `saved` elements."""
    if first := made_by(x, ops.Transpose):
        x, perm = first[1][0], tuple(first[0].perm[axis] for axis in perm)
    # A transpose that is `x`'s only reader is the one being sunk past; counting it would sink it back and forth.
    shared = b.exists(ops.Transpose(perm), x) and not b.has_one_reader(x)
    free = x.data is not None or keeps_order(perm, x.shape) or shared
    return free or typical_size(x) * 4 <= saved


@rule(ops.Reshape)
def sink_past_reshape(b: Rewriter, op: ops.Reshape, x: Value) -> Value | None:
    """Possible when the axes that the reshape merges were neighbours before the transpose."""
    if not (found := made_by(x, ops.Transpose)):
        return None
    perm, source = found[0].perm, found[1][0]
    if keeps_order(perm, source.shape):
        return b.reshape(source, op.shape)
    groups = _axis_groups(x.shape, op.shape)
    if groups is None:
        return None
    placed = sorted((([perm[axis] for axis in old], new) for old, new in groups), key=lambda group: min(group[0]))
    inner = [axis for old, _ in placed for axis in old]
    if placed == [([perm[axis] for axis in old], new) for old, new in groups]:
        return None
    if [axis for old, _ in placed for axis in sorted(old)] != sorted(inner):
        return None
    slots = iter(inner)
    source = b.transpose(source, [axis if size == 1 else next(slots) for axis, size in enumerate(source.shape)])
    order = _with_unit_axes([axis for _, new in placed for axis in new], op.shape)
    return b.transpose(b.reshape(source, [op.shape[axis] for axis in order]), moved(range(len(order)), order))


def _axis_groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]] | None:
    """The shortest runs of old and new axes that hold the same elements. Axes of size 1 are in none."""
    old_axes, new_axes = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    groups = []
    while old_axes or new_axes:
        old_sizes, new_sizes = _running_products(old, old_axes), _running_products(new, new_axes)
        size = next((size for size in old_sizes if size in new_sizes and size != 0), None)
        if size is None:
            return None
        i, j = old_sizes.index(size) + 1, new_sizes.index(size) + 1
        groups.append((old_axes[:i], new_axes[:j]))
        old_axes, new_axes = old_axes[i:], new_axes[j:]
    return groups


def _running_products(shape: Shape, axes: list[int]) -> list[Dim]:
    products: list[Dim] = [1]
    for axis in axes:
        products.append(products[-1] * shape[axis])
    return products[1:]


def _with_unit_axes(order: list[int], shape: Shape) -> list[int]:
    """Puts the axes of size 1 where a channels-last image would have them."""
    for axis in reversed(range(len(shape))):
        if axis not in order:
            later = axis + 1 if axis + 1 in order else None
            earlier = next((other for other in reversed(range(axis)) if other in order), None)
            if earlier is None or later is not None:
                order.insert(0 if earlier is None else order.index(axis + 1), axis)
            else:
                order.insert(order.index(earlier) + 1, axis)
    return order


@rule(ops.MatMul)
def transpose_weights_instead(b: Rewriter, op: ops.MatMul, x: Value, weights: Value) -> Value | None:
    """A flattened image can stay channels-last if the weights' rows change places."""
    if not (flattened := made_by(x, ops.Reshape)):
        return None
    found = made_by(image := flattened[1][0], ops.Transpose)
    if not found or weights.data is None or x.rank != 2 or weights.rank != 2:
        return None
    perm, source = found[0].perm, found[1][0]
    if perm[0] != 0 or x.shape[0] != image.shape[0] or not image.type.with_dim(0, 1).is_static:
        return None
    rows = b.reshape(weights, (1, *image.shape[1:], weights.shape[1]))
    rows = b.transpose(rows, (*moved(range(len(perm)), perm), len(perm)))
    return b.add(op, b.reshape(source, x.shape), b.reshape(rows, weights.shape))

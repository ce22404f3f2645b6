"""Concatenation and padding, as one nest for each box of the result."""

from collections.abc import Collection, Iterator

from nn2code.backends.loops.describe import Strides, address, affine
from nn2code.backends.loops.indexing import Index, home
from nn2code.backends.loops.nest import Load, Nest, Position, Store, Term, apply, constant
from nn2code.mir import Dim, Node, Shape, Value, ops
from nn2code.mir.dims import maximum, minimum, symbol
from nn2code.mir.types import INT64

_SOURCE = symbol("#source")


def concatenation(node: Node, strides: Strides, placed: Collection[int]) -> Iterator[Nest]:
    """`placed` are the numbers of the parts that already lie in the result."""
    assert isinstance(op := node.op, ops.Concat)
    y = node.output
    corner: list[Dim] = [0] * y.rank
    for number, x in enumerate(node.inputs):
        if number not in placed:
            yield _fill(y, tuple(corner), x.shape, _load(x, home(x.shape), strides), strides)
        corner[op.axis] += x.shape[op.axis]


def padding(node: Node, strides: Strides) -> Iterator[Nest]:
    """What stays of the input, and then that box grown to the result's size, one axis after another."""
    assert isinstance(op := node.op, ops.Pad)
    (x, fill), y = node.inputs, node.output
    corner = [maximum(amount, 0) for amount in op.before]
    box = [size + minimum(a, 0) + minimum(b, 0) for size, a, b in zip(x.shape, op.before, op.after, strict=True)]
    cropped = tuple(maximum(-amount, 0) for amount in op.before)
    yield _fill(y, tuple(corner), tuple(box), _load(x, _shifted(home(tuple(box)), cropped), strides), strides)
    for axis in reversed(range(y.rank)):
        first, count = corner[axis], box[axis]
        for side in ((0, first), (first + count, y.shape[axis] - first - count)):
            corner[axis], box[axis] = side
            if op.mode == "constant":
                term: Term = Load(y.dtype, affine(0, y.rank, {}), fill)
                term = term if fill.data is None else constant(fill.data, y.dtype)
            else:
                index = list(_shifted(home(tuple(box)), tuple(corner)))
                source = _border_source(op.mode, index[axis] - first, count, y.rank)
                index[axis] = first + _SOURCE
                term = Load(y.dtype, affine(address(tuple(index), strides(y)), y.rank, {_SOURCE: source}), y)
            yield _fill(y, tuple(corner), tuple(box), term, strides)
        corner[axis], box[axis] = 0, y.shape[axis]


def strided_copy(x: Value, offset: Dim, steps: Shape, y: Value, strides: Strides) -> Nest:
    """The elements of a dense `x` that lie `steps` apart along the result's axes."""
    source = affine(offset + address(home(y.shape), steps), y.rank, {})
    return _fill(y, (0,) * y.rank, y.shape, Load(x.dtype, source, x), strides)


def _border_source(mode: str, at: Dim, size: Dim, rank: int) -> Term:
    """Which of `size` elements stands at a position outside them."""

    def number(value: Dim) -> Term:
        return constant(value, INT64) if isinstance(value, int) else Position(INT64, affine(value, rank, {}))

    if mode == "edge":
        return apply("clamp", number(at), 0, number(size - 1))
    if mode == "wrap":
        return apply("mod", number(at), number(size))
    period = 2 * size - 2 if mode == "reflect" else 2 * size
    turn = apply("mod", number(at), number(period))
    return apply("min", turn, apply("sub", number(period - (mode == "symmetric")), turn))


def _shifted(index: Index, corner: Index) -> Index:
    return tuple(at + first for at, first in zip(index, corner, strict=True))


def _load(x: Value, index: Index, strides: Strides) -> Term:
    if x.data is not None and x.data.size == 1:
        return constant(x.data, x.dtype)
    return Load(x.dtype, affine(address(index, strides(x)), x.rank, {}), x)


def _fill(y: Value, corner: Index, box: Shape, term: Term, strides: Strides) -> Nest:
    return Nest(box, (Store(y, affine(address(_shifted(home(box), corner), strides(y)), y.rank, {}), term),))

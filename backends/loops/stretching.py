"""An open size may turn out to be 1 and stretch. That seldom happens, and a nest is simpler where it does not."""

from dataclasses import replace
from functools import cache

from nn2code.backends.loops.indexing import dense_strides
from nn2code.backends.loops.nest import Affine, Apply, Load, Nest, Term
from nn2code.mir import Dim
from nn2code.mir.dims import minimum, product


def unstretched(nest: Nest) -> tuple[Nest, list[tuple[Dim, Dim]]] | None:
    """The nest for when each pair of sizes is equal. None unless its last axis may stretch."""
    equal: dict[tuple[Dim, Dim], None] = {}
    axes: set[int] = set()

    @cache
    def rewritten(term: Term) -> Term:
        if isinstance(term, Apply):
            return replace(term, operands=tuple(map(rewritten, term.operands)))
        if not isinstance(term, Load) or len(shape := term.tensor.shape) != len(nest.sizes):
            return term
        stretching = [axis for axis, size in enumerate(shape) if size not in (1, nest.sizes[axis])]
        factors = [minimum(size - 1, 1) if axis in stretching else int(size != 1) for axis, size in enumerate(shape)]
        strides = tuple(stride * factor for stride, factor in zip(dense_strides(term.tensor), factors, strict=True))
        if term.at != Affine(0, strides):
            return term
        equal.update(((shape[axis], nest.sizes[axis]), None) for axis in stretching)
        axes.update(axis for axis in stretching if not isinstance(shape[axis], int))
        full = [1 if size == 1 else to for size, to in zip(shape, nest.sizes, strict=True)]
        return replace(term, at=Affine(0, tuple(product(full[a + 1 :]) * int(n != 1) for a, n in enumerate(full))))

    if nest.reductions or nest.checks:
        return None
    stores = tuple(replace(store, term=rewritten(store.term)) for store in nest.stores)
    last = max((axis for axis, size in enumerate(nest.sizes) if size != 1), default=0)
    return (replace(nest, stores=stores), list(equal)) if last in axes else None

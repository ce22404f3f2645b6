"""The description of a loop nest: its axes, and what it stores at each point. It knows no language."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nn2code.mir import Dim, Shape, Value
from nn2code.mir.types import FLOAT32, HALVES


@dataclass(frozen=True)
class Affine:
    """`offset`, plus each axis's index times its stride, plus each looked-up index times its stride."""

    offset: Dim
    strides: Shape
    lookups: tuple[tuple[Term, Dim], ...] = ()

    @cached_property
    def axes(self) -> frozenset[int]:
        strided = frozenset(axis for axis, stride in enumerate(self.strides) if stride != 0)
        return strided.union(*(index.axes for index, _ in self.lookups))

    def step(self, axis: int) -> Dim | None:
        """How far it moves with each index of an axis. None where that depends on the data."""
        return None if any(axis in index.axes for index, _ in self.lookups) else self.strides[axis]


@dataclass(frozen=True, eq=False)
class Term:
    """One number for each point of the nest. Terms are compared by identity, and may be shared."""

    dtype: np.dtype

    @property
    def parts(self) -> tuple[Term, ...]:
        return ()

    @cached_property
    def axes(self) -> frozenset[int]:
        """The axes along which it varies."""
        return frozenset().union(*(part.axes for part in self.parts))


@dataclass(frozen=True, eq=False)
class Constant(Term):
    number: np.ndarray


@dataclass(frozen=True, eq=False)
class Position(Term):
    """An index or a size, as int64, or as float32 where that is exact."""

    at: Affine

    @cached_property
    def axes(self) -> frozenset[int]:
        return self.at.axes

    @property
    def parts(self) -> tuple[Term, ...]:
        return tuple(index for index, _ in self.at.lookups)


@dataclass(frozen=True, eq=False)
class Load(Position):
    """The element at that position of a tensor."""

    tensor: Value


@dataclass(frozen=True, eq=False)
class Apply(Term):
    """A row of MIR's `FUNCTIONS`, "cast", "exp_of_negative", "fma" or "from_end".

    The last adds a size to a negative index.
    """

    fn: str
    operands: tuple[Term, ...]

    @property
    def parts(self) -> tuple[Term, ...]:
        return self.operands


@dataclass(frozen=True)
class Store:
    tensor: Value
    at: Affine
    term: Term


@dataclass(frozen=True, eq=False)
class Reduction(Term):
    """`body` folded over the nest's reduced axes, in one sweep. It has no `parts`: what follows sees only a number."""

    fold: str  # "add", "mul", "min" or "max"
    body: Term
    parallel_axes: frozenset[int]
    spill: Store | None = None
    """What the sweep leaves in a result's memory, so that a later one need not compute it again."""

    @cached_property
    def axes(self) -> frozenset[int]:
        return self.parallel_axes

    @property
    def roots(self) -> list[Term]:
        return [self.body, *([self.spill.term] if self.spill else [])]


@dataclass(frozen=True)
class IndexCheck:
    """Every `step`-th of the indices, from `first` on, must address an axis of this size."""

    indices: Value
    size: Dim
    first: int = 0
    step: int = 1


@dataclass(frozen=True)
class Nest:
    """For each point of the axes that are not reduced: the reductions in order, and then the stores.

    At each point, all loads come before any store. The checks come before everything.
    """

    sizes: Shape
    stores: tuple[Store, ...]
    reduced: frozenset[int] = frozenset()
    reductions: tuple[Reduction, ...] = ()
    checks: tuple[IndexCheck, ...] = ()

    @cached_property
    def sweeps(self) -> list[tuple[list[Term], list[Store]]]:
        """The terms that each reduction computes and what it stores, and then those of the last stores."""
        earlier = [(list(walk(each.roots)), [each.spill] if each.spill else []) for each in self.reductions]
        return [*earlier, (list(walk(store.term for store in self.stores)), list(self.stores))]

    @cached_property
    def affines(self) -> list[Affine]:
        read = [term.at for terms, _ in self.sweeps for term in terms if isinstance(term, Position)]
        return read + [store.at for _, stores in self.sweeps for store in stores]

    def may_overwrite(self, x: Value, y: Value) -> bool:
        """Whether `y` may take the memory of `x`: each element is read only where it is written, and before."""
        (place,) = {store.at for store in self.stores if store.tensor is y}
        is_written = False
        for terms, stores in self.sweeps:
            if any(isinstance(t, Load) and t.tensor is x and (is_written or t.at != place) for t in terms):
                return False
            is_written |= any(store.tensor is y for store in stores)
        is_whole = all(size == 1 or axis in place.axes for axis, size in enumerate(self.sizes))
        return is_whole and all(check.indices is not x for check in self.checks)


def walk(roots: Iterable[Term]) -> Iterator[Term]:
    """Each term once, after its parts."""
    seen: set[Term] = set()

    def visit(term: Term) -> Iterator[Term]:
        if term not in seen:
            seen.add(term)
            for part in term.parts:
                yield from visit(part)
            yield term

    for root in roots:
        yield from visit(root)


def constant(number: object, dtype: np.dtype) -> Constant:
    return Constant(dtype, np.asarray(number).astype(dtype).reshape(()))


def apply(fn: str, *operands: Term | float) -> Apply:
    """A function whose result has its operands' type. Numbers take that type."""
    dtype = next(operand.dtype for operand in reversed(operands) if isinstance(operand, Term))
    return Apply(dtype, fn, tuple(x if isinstance(x, Term) else constant(x, dtype) for x in operands))


def test(fn: str, *operands: Term | float) -> Apply:
    return Apply(np.dtype(bool), fn, apply(fn, *operands).operands)


def cast(x: Term, dtype: np.dtype) -> Term:
    if x.dtype in HALVES and dtype not in (x.dtype, FLOAT32):
        x = cast(x, FLOAT32)
    return x if x.dtype == dtype else Apply(dtype, "cast", (x,))

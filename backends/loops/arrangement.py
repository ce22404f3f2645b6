"""Orders a nest's loops for a machine: which axes merge, which is the vector's, and what one task takes."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from nn2code.backends.loops.nest import Apply, Load, Nest, Position, Store, Term
from nn2code.backends.machines import Machine
from nn2code.mir import Dim
from nn2code.mir.dims import product, substitute, symbols_of
from nn2code.mir.types import FLOAT32, FLOAT64, HALVES

# Rough cycles for one element, and for one vector of float32. They only choose between right answers.
_CHEAP, _DIVISION, _SERIES, _LONG_SERIES = (0.7, 0.7), (4, 5), (25, 10), (40, 40)
_CYCLES = {
    **dict.fromkeys("div sqrt rsqrt round_away floor ceil trunc round".split(), _DIVISION),
    **dict.fromkeys(
        """exp exp_of_negative expm1 log log1p sin cos asin acos atan sinh cosh tanh erf sigmoid silu gelu gelu_tanh
        mod rem floor_div""".split(),
        _SERIES,
    ),
    **dict.fromkeys("pow tan asinh acosh atanh atan2 softplus".split(), _LONG_SERIES),
}
_ACCESS, _LOOP, _HORIZONTAL, _FOLD_LATENCY, _MEMCPY = 0.7, 2, 15, 3, 12
_TRANSPOSE, _INTERLEAVING, _MOST_INTERLEAVED = 0.2, 0.15, 4
_OPEN_SIZE = 64
_TASK_CYCLES = 2000
_TILE, _WIDEST_STRIP, _LONGEST_RUN = 32, 128, 4096
# Vector code takes far longer to build, the more so for several instruction sets, so little work stays plain.
_WORTH_VECTORS, _WORTH_DISPATCH, _CAUTION = 60, 1500, 1.4

OF_DOUBLES = frozenset("sqrt round floor ceil exp exp_of_negative sigmoid tanh sin cos".split())
"""The functions that have vector code for float64 too."""


@dataclass(frozen=True)
class Loop:
    size: Dim
    axis: int
    """The nest's axis whose strides it has. Axes before that one may have merged into it."""
    chunk: int = 1
    """How many of its indices one task takes."""

    @property
    def is_cut(self) -> bool:
        """Whether several tasks may share it."""
        return not isinstance(self.size, int) or self.size > self.chunk


@dataclass(frozen=True)
class Arrangement:
    parallel: tuple[Loop, ...]
    """Outermost first."""
    reduced: tuple[Loop, ...]
    inner: Loop | None
    """The innermost loop, which is the last of `parallel` or of `reduced`."""
    style: str
    """How that loop runs: "plain", "vector", "independent" where a compiler finds the vectors, "interleaved" where it
    does so with the short loop before this one unrolled inside it, "copy" for one `memcpy`, or "transpose" where it
    and the loop before it swap a tile."""
    cycles: float
    """For each point of the nest, roughly."""

    @property
    def has_tasks(self) -> bool:
        return any(loop.is_cut for loop in self.parallel)


def arrange(nest: Nest, machine: Machine, *, is_repeated: bool = False) -> Arrangement:
    """`is_repeated` is for the body of a Loop, where even little work adds up."""
    loops = merged(nest)
    parallel = [loop for loop in loops if loop.axis not in nest.reduced]
    reduced = [loop for loop in loops if loop.axis in nest.reduced]
    if not loops:
        return Arrangement((), (), None, "plain", 1)

    costs = _Costs(nest, machine.lanes)
    options = [(costs.plain(loop), "plain", loop) for loop in (reduced[-1:] or reversed(parallel))]
    options += [(costs.copy(loop), "copy", loop) for loop in parallel[-1:] if costs.copies(loop)]
    work = min(cycles for cycles, *_ in options) * math.prod(typical(loop.size) for loop in loops)
    is_open = not all(isinstance(loop.size, int) for loop in loops)
    is_worth = work > (_WORTH_VECTORS if is_repeated or not machine.dispatches else _WORTH_DISPATCH)
    if is_worth or (is_open and (costs.has_floats or len(loops) == 1)):
        options += [
            (costs.vector(loop) * _CAUTION, "vector", loop) for loop in reversed(loops) if not costs.copies(loop)
        ]
        options += [
            (_TRANSPOSE, "transpose", a) for a, b in itertools.permutations(parallel, 2) if costs.transposes(a, b)
        ]
        options += [
            (_INTERLEAVING, "interleaved", a) for a, b in itertools.permutations(parallel, 2) if costs.interleaves(a, b)
        ]
    cycles, style, inner = min(options, key=lambda option: option[0])
    if style == "vector" and not nest.reductions and is_left_to_the_compiler(nest.sweeps[0][0], inner.axis):
        style = "independent"

    longest = _WIDEST_STRIP if nest.reductions else _LONGEST_RUN
    if inner in reduced:
        reduced = [loop for loop in reduced if loop is not inner] + [inner]
    elif style == "interleaved":
        short = next(loop for loop in parallel if loop is not inner and costs.interleaves(inner, loop))
        outer = [loop for loop in parallel if loop not in (inner, short)]
        *outer, inner = _chunked([*outer, inner], cycles * typical(short.size), longest, inner)
        return Arrangement((*outer, replace(short, chunk=typical(short.size)), inner), (), inner, style, cycles)
    else:
        # Where the innermost loop strides, the axis along which that memory is contiguous comes next: a tile.
        partners = [loop for loop in parallel if loop is not inner and costs.crosses(inner, loop)]
        partners.sort(key=lambda loop: costs.transposes(inner, loop))
        parallel = [loop for loop in parallel if loop is not inner and loop not in partners] + partners + [inner]
        if partners and not nest.reductions:
            longest = _WIDEST_STRIP if typical(partners[-1].size) < _TILE // 4 else _TILE
        if style == "transpose" and longest == _TILE:
            # Few rows are best read a square at a time. With many, the result's lines need longer runs.
            rows = _TILE // 2 if inner.size in (32, 48, 64) else 2 * _TILE
            longest = rows * 4 // nest.stores[0].term.dtype.itemsize
    parallel = _chunked(parallel, cycles * typical(product(loop.size for loop in reduced)), longest, inner)
    return Arrangement(tuple(parallel), tuple(reduced), (reduced if inner in reduced else parallel)[-1], style, cycles)


def is_left_to_the_compiler(terms: Iterable[Term], axis: int) -> bool:
    """Compilers find better vectors than ours for other types than float32, but none for most functions of floats."""
    varying = [term for term in terms if axis in term.axes]
    if any(map(_needs_our_vectors, varying)):
        return False
    if all(term.dtype != FLOAT32 for term in varying):
        return True
    is_dense = all(term.at.step(axis) in (1, None) for term in varying if isinstance(term, Load))
    return is_dense and any(term.dtype != FLOAT32 and term.dtype.itemsize > 1 for term in varying)


def _needs_our_vectors(term: Term) -> bool:
    if not isinstance(term, Apply):
        return False
    source = term.operands[-1].dtype
    if term.fn == "cast":
        return source in HALVES or (source == FLOAT32 and term.dtype != FLOAT64)
    if source != FLOAT32:
        return source == FLOAT64 and term.fn in OF_DOUBLES
    is_fusable = any(isinstance(operand, Apply) and operand.fn == "mul" for operand in term.operands)
    return term.fn not in ("mul", "div", "fma", "where", "equal") and (term.fn not in ("add", "sub") or is_fusable)


def typical(size: Dim) -> int:
    return max(size, 1) if isinstance(size, int) else max(_guessed(size), 8)


def _guessed(size: Dim) -> int:
    return substitute(size, dict.fromkeys(symbols_of(size), _OPEN_SIZE))


def merged(nest: Nest) -> list[Loop]:
    """One loop for each run of axes that every address treats as one."""
    loops: list[Loop] = []
    for axis, size in enumerate(nest.sizes):
        if size == 1:
            continue
        outer = loops[-1] if loops and (loops[-1].axis in nest.reduced) == (axis in nest.reduced) else None
        if outer and all(at.strides[outer.axis] == at.strides[axis] * size for at in nest.affines):
            loops[-1] = Loop(outer.size * size, axis)
        else:
            loops.append(Loop(size, axis))
    return loops


def _chunked(loops: list[Loop], cycles: float, longest: int, inner: Loop) -> list[Loop]:
    """From the inside out, a task takes as much as repays finding its place."""
    chunked = []
    for loop in reversed(loops):
        wanted = longest if loop is inner else 1 << max(math.floor(math.log2(_TASK_CYCLES / max(cycles, 0.01))), 0)
        chunk = max(min(wanted, loop.size), 1) if isinstance(loop.size, int) else wanted
        cycles *= min(chunk, typical(loop.size))
        chunked.append(replace(loop, chunk=chunk))
    return chunked[::-1]


class _Costs:
    """Cycles for each point of a nest, with a given loop as the innermost."""

    def __init__(self, nest: Nest, lanes: int) -> None:
        self._nest, self._lanes = nest, lanes
        self._terms = [term for terms, _ in nest.sweeps for term in terms]
        self._stores = [store for _, stores in nest.sweeps for store in stores]

    def crosses(self, inner: Loop, other: Loop) -> bool:
        return any(at.step(other.axis) == 1 and at.step(inner.axis) not in (0, 1) for at in self._nest.affines)

    def plain(self, loop: Loop) -> float:
        varying = [term for term in self._terms if loop.axis in term.axes]
        functions = sum(_CYCLES.get(term.fn, _CHEAP)[0] for term in varying if isinstance(term, Apply))
        loads = sum(isinstance(term, Load) for term in varying)
        stores = sum(1 if store.at.step(loop.axis) in (0, 1) else 2 for store in self._stores)
        folds = len(self._nest.reductions) * _FOLD_LATENCY
        return functions + (loads + stores) * _ACCESS + folds + _LOOP / typical(loop.size)

    @property
    def has_floats(self) -> bool:
        return any(term.dtype == FLOAT32 for term in self._terms)

    def copies(self, loop: Loop) -> bool:
        match self._nest.stores:
            case [Store(at=to, term=Load(at=source))] if not self._nest.reductions:
                return to.step(loop.axis) == source.step(loop.axis) == 1
        return False

    def copy(self, loop: Loop) -> float:
        """A fixed length is copied in line."""
        call = _LOOP if isinstance(loop.size, int) else _MEMCPY
        return self._nest.stores[0].term.dtype.itemsize / 64 + call / typical(loop.size)

    def transposes(self, inner: Loop, other: Loop) -> bool:
        match self._nest.stores:
            case [Store(at=to, term=Load(at=source) as x)] if x.dtype.itemsize <= 4 and not self._nest.reductions:
                is_crossed = to.step(inner.axis) == source.step(other.axis) == 1 and source.step(inner.axis) != 0
                is_large = min(typical(inner.size), typical(other.size)) >= self._lanes
                return is_crossed and not source.lookups and (typical(other.size) >= 4 if self.has_floats else is_large)
        return False

    def interleaves(self, inner: Loop, short: Loop) -> bool:
        """Whether each access runs along `inner`, or through whole groups, and `short` spans some of those."""
        if not isinstance(short.size, int) or short.size > _MOST_INTERLEAVED or typical(inner.size) < _TILE:
            return False
        if self._nest.reductions or any(map(_needs_our_vectors, self._terms)):
            return False
        groups: dict[tuple[Dim | None, Dim | None], set[Dim]] = {}
        for at in self._nest.affines:
            if at.step(inner.axis) not in (0, 1):
                groups.setdefault((at.step(inner.axis), at.step(short.axis)), set()).add(at.offset)
        spanned = [(short.size, 1), (short.size, -1)]
        rest = [(steps, offsets) for steps, offsets in groups.items() if steps not in spanned]
        return len(rest) < len(groups) and all(steps == (len(offsets), 0) for steps, offsets in rest)

    def vector(self, loop: Loop) -> float:
        nest, axis, size = self._nest, loop.axis, typical(loop.size)
        rows = math.prod(typical(nest.sizes[each]) for each in nest.reduced)
        items = [(term.axes, self._of_vector(term, axis)) for term in self._terms]
        items += [(store.at.axes, self._of_access(store.at.step(axis), 2)) for store in self._stores]
        # What is the same along the reduced axes is done once for them all.
        cycles = sum(cost if axes & nest.reduced else cost / rows for axes, cost in items if axis in axes)
        cycles += len(nest.reductions) * _ACCESS * (1 if axis in nest.reduced else 3)
        ends = _LOOP * len(nest.sweeps) + (_HORIZONTAL * len(nest.reductions) if axis in nest.reduced else 0)
        ends += 2 * len(nest.affines) if size % self._lanes else 0
        return (cycles * -(-size // self._lanes) + ends) / size

    def _of_vector(self, term: Term, axis: int) -> float:
        if isinstance(term, Position):
            return self._of_access(term.at.step(axis), 1)
        if not isinstance(term, Apply):
            return 0
        plain, vector = _CYCLES.get(term.fn, _CHEAP)
        if (dtype := term.operands[-1].dtype) == FLOAT32:
            return vector
        if term.fn not in _CYCLES:
            return 2 * plain
        is_division = term.fn == "div" and (dtype == FLOAT64 or dtype.itemsize <= 4)
        return 3 * vector if is_division or _needs_our_vectors(term) else plain * self._lanes

    def _of_access(self, step: Dim | None, weight: int) -> float:
        # An open stride that is at most 1 is that of a size which may broadcast.
        is_contiguous = step is not None and _guessed(step) == 1
        return _ACCESS if is_contiguous else self._lanes * _ACCESS * weight + 1

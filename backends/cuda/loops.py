"""Prints a nest as a CUDA kernel.

A thread takes one point of the axes that are not reduced, or a pack of neighbouring ones. With reductions, the `lanes`
threads of a point share its sweeps, and then fold what they found.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nn2code.backends.cpp.loops.function import SUM_NAMES, LoopFunction, block, tensor_names
from nn2code.backends.cpp.loops.terms import Names, Scope, element_type, grouped, literal
from nn2code.backends.cuda.spread import Spread, is_packed
from nn2code.backends.loops.nest import Apply, Load, Nest, Reduction, Store, Term, walk
from nn2code.mir import Dim, Expr, Value
from nn2code.mir.dims import product
from nn2code.mir.types import BOOL, FLOAT32, FLOAT64, HALVES

_QUICK = ("exp_of_negative", "sigmoid", "silu", "gelu", "gelu_tanh")
_MOST_KEPT_BYTES = 256
"""Of a thread's registers, for what several sweeps read."""


def print_kernel(
    nest: Nest, spread: Spread, alignment: Callable[[Value], int]
) -> tuple[LoopFunction, list[Value | Dim]]:
    """Also gives the arguments of a call."""
    read, _, names = tensor_names(nest)
    body = _Printer(nest, spread, names, alignment).body()
    parameters = [f"{'const ' * (x in read)}{element_type(x.dtype)}* {name}" for x, name in names.tensors.items()]
    parameters += [f"int64_t {name}" for name in names.sizes.values()]
    sizes = [Expr((((atom,), 1),)) for atom in names.sizes]
    function = LoopFunction(
        ", ".join(["unsigned points", *parameters]), tuple(body), False, f"__launch_bounds__({spread.threads}) "
    )
    return function, [*names.tensors, *sizes]


class _Scope(Scope):
    def _scalar_call(self, term: Apply) -> str:
        operands = ", ".join(map(self.text, term.operands))
        if term.fn == "from_end":
            return f"safe_index({operands})"
        if term.fn == "mul" and term.dtype in (FLOAT32, FLOAT64):
            return f"times({operands})"
        return super()._scalar_call(term)

    def _infix(self, term: Apply, operands: list[str]) -> str:
        return super()._infix(replace(term, operands=()), operands)  # `times` has kept the products apart


class _QuickScope(_Scope):
    """For results that are all rounded to 16 bits."""

    def _scalar_call(self, term: Apply) -> str:
        if term.fn in _QUICK and term.dtype == FLOAT32:
            return f"quick::{term.fn}({self.text(term.operands[0])})"
        return super()._scalar_call(term)


@dataclass(frozen=True)
class _Digit:
    name: str
    size: Dim
    scale: int = 1


class _Printer:
    """The parallel loops count `i0` and so on, the reduced ones `r0`, a lane's turns `turn`, a pack's places `k`."""

    def __init__(self, nest: Nest, spread: Spread, names: Names, alignment: Callable[[Value], int]) -> None:
        self._nest, self._spread, self._names, self._alignment = nest, spread, names, alignment
        tensors = [*names.tensors]
        is_small = all(isinstance(x.type.size, int) and x.type.size < 1 << 30 for x in tensors)
        is_small &= all(
            isinstance(stride, int) and abs(stride) < 1 << 30 for at in nest.affines for stride in at.strides
        )
        self._index = (
            "int" if is_small and all(_reach(nest, at.strides) < 1 << 30 for at in nest.affines) else "int64_t"
        )
        self._kept: dict[Term, str] = {}

    def body(self) -> list[str]:
        spread, nest = self._spread, self._nest
        is_quick = all(store.term.dtype in HALVES for store in nest.stores)
        counters = {loop.axis: f"i{number}" for number, loop in enumerate(spread.parallel)}
        scope = (_QuickScope if is_quick else _Scope)(self._names, counters)
        lines = scope.lines
        lines.append("await_inputs();")
        if spread.lanes == 1:
            lines += ["const unsigned point = thread_index();", "if (point >= points) return;"]
        else:
            lane, own = f"threadIdx.x % {spread.lanes}", f"threadIdx.x / {spread.lanes}"
            if spread.lanes_apart > 1:
                lane, own = f"threadIdx.x / {spread.lanes_apart}", f"threadIdx.x % {spread.lanes_apart}"
            lines.append(f"const unsigned lane = {lane}, wanted = blockIdx.x * {spread.points_in_a_block} + {own};")
            if spread.parallel:
                lines.append(
                    "const unsigned point = min(wanted, points - 1);  // a spare thread must still reach the folds"
                )
        lines += self._parallel_counters()

        self._keep_shared_loads(scope)
        for reduction in nest.reductions:
            self._reduce(scope, reduction)
        whole = [store for store in nest.stores if store.at.axes & nest.reduced]
        rest = [store for store in nest.stores if store not in whole]
        if spread.lanes > 1:
            lines.append("if (wanted >= points) return;")
        if whole:
            lines += self._sweep(scope, lambda inner: self._store(inner, whole, True))
        if rest:
            lines += ["if (lane) return;"] * (spread.lanes > 1)
            lines += self._store(scope, rest, not spread.packs_reduced)
        return lines

    def _parallel_counters(self) -> list[str]:
        spread = self._spread
        digits = [
            _Digit(f"i{number}", spread.count_of(loop), spread.pack if loop.axis == spread.axis else 1)
            for number, loop in enumerate(spread.parallel)
        ]
        if spread.run == 1:
            return self._counters("point", digits)
        # A warp takes a tile, so that it reads and writes whole sectors.
        *outer, across, inner = digits
        runs = _Digit("run", -(-inner.size // spread.run), spread.run)
        lines = self._counters("point", [*outer, runs, across, _Digit("in_run", spread.run)])
        lines.append(f"if (run + in_run >= {self._names.size(inner.size)}) return;")
        return [*lines, f"const {self._index} {inner.name} = {_scaled('(run + in_run)', inner.scale)};"]

    def _counters(self, number: str, digits: Sequence[_Digit]) -> list[str]:
        lines = []
        for place, digit in enumerate(digits):
            after = product(each.size for each in digits[place + 1 :])
            text = number if after == 1 else f"{number} / {self._divisor(after)}"
            text += f" % {self._divisor(digit.size)}" if place else ""
            wide = f"{self._index}({text})" if digit.scale > 1 else text
            lines.append(f"[[maybe_unused]] const {self._index} {digit.name} = {_scaled(wide, digit.scale)};")
        return lines

    def _divisor(self, size: Dim) -> str:
        # A loop that never runs must still compile.
        return str(max(size, 1)) if isinstance(size, int) else f"unsigned({self._names.size(size)})"

    def _sweep(self, scope: Scope, fill: Callable[[Scope], list[str]]) -> list[str]:
        """A loop over a lane's part of the reduced axes."""
        spread = self._spread
        digits = [
            _Digit(f"r{number}", spread.count_of(loop), spread.pack if loop.axis == spread.axis else 1)
            for number, loop in enumerate(spread.reduced)
        ]
        inner = scope.inner({loop.axis: digit.name for loop, digit in zip(spread.reduced, digits, strict=True)})
        lines, length, lane = (
            [*self._counters("r", digits), *fill(inner)],
            spread.length,
            "lane" if spread.lanes > 1 else "0",
        )
        if spread.turns is None:
            head = f"for (unsigned r = {lane}; r < {self._names.size(length)}; r += {spread.lanes})"
            return ["#pragma unroll 4", *block(head, lines)]
        start = [f"const unsigned r = turn * {spread.lanes} + {lane};"]
        start += [f"if (r >= {length}) break;"] * (length % spread.lanes != 0)
        return _unrolled("turn", spread.turns, start + lines)

    def _keep_shared_loads(self, scope: Scope) -> None:
        """What several sweeps read is loaded once, ahead of them all."""
        spread, room = self._spread, _MOST_KEPT_BYTES
        uses = Counter(term for terms, _ in self._nest.sweeps for term in terms if isinstance(term, Load))
        loads = []
        for term, count in uses.items() if spread.turns else ():
            fits = count > 1 and bool(term.axes & self._nest.reduced) and self._is_packed(term) and not term.at.lookups
            if fits and (room := room - (spread.turns or 0) * spread.pack * max(term.dtype.itemsize, 2)) >= 0:
                loads.append(term)
        names = {term: self._names.new("kept") for term in loads}
        scope.lines += [f"{self._pack_type(term.dtype)} {name}[{spread.turns}];" for term, name in names.items()]
        if loads:
            scope.lines += self._sweep(
                scope, lambda inner: [f"{names[x]}[turn] = {self._load(inner, x)};" for x in loads]
            )
        self._kept = {term: f"{name}[turn][k]" for term, name in names.items()}

    def _reduce(self, scope: Scope, reduction: Reduction) -> None:
        spread, element = self._spread, element_type(reduction.dtype)
        name, fold = self._names.new(SUM_NAMES[reduction.fold]), f"scalar::{reduction.fold}<{element}>"
        count = 1 if spread.packs_reduced else spread.pack
        total = f"{name}[{'k' if count > 1 else 0}]"
        start = ", ".join([literal(_start_of(reduction))] * count)

        def accumulate(inner: Scope) -> list[str]:
            def add(place: Scope) -> None:
                place.compute([reduction.body])
                place.lines.append(f"{total} = {fold}({total}, {place.text(reduction.body)});")

            return self._each_place(inner, [reduction.body], add, True)

        scope.lines += [f"{element} {name}[] = {{{start}}};", *self._sweep(scope, accumulate)]
        if spread.lanes > 1:
            sizes = f"{spread.lanes}, {spread.lanes_apart}, {spread.threads}"
            scope.lines.append(f"fold_lanes<{element}, {fold}, {sizes}>({name});")
        scope.known[reduction] = total

    def _store(self, scope: Scope, stores: list[Store], has_packs: bool) -> list[str]:
        """A result may take an operand's memory, so nothing is stored before all is loaded."""
        has_packs &= self._spread.pack > 1
        if not has_packs:
            return self._each_place(scope, [store.term for store in stores], lambda at: at.store_all(stores), False)
        packs = [self._names.new("out") for _ in stores]

        def fill(place: Scope) -> None:
            place.compute(store.term for store in stores)
            place.lines += [f"{pack}[k] = {place.text(store.term)};" for pack, store in zip(packs, stores, strict=True)]

        lines = [f"{self._pack_type(store.term.dtype)} {pack};" for pack, store in zip(packs, stores, strict=True)]
        lines += self._each_place(scope, [store.term for store in stores], fill, True)
        for pack, store in zip(packs, stores, strict=True):
            if is_packed(store.tensor, store.at, self._spread.axis, self._spread.pack, self._alignment):
                lines.append(f"store({scope.pointer(store.tensor, store.at)}, {pack});")
            else:
                place = f"{self._names.tensors[store.tensor]}[{self._at_place(scope).address(store.at)}]"
                lines += _unrolled("k", self._spread.pack, [f"{place} = {pack}[k];"])
        return lines

    def _each_place(self, scope: Scope, roots: list[Term], fill: Callable[[Scope], None], has_packs: bool) -> list[str]:
        """Loads the packs that `roots` need, and then lets `fill` write what happens at each place in them."""
        scope, pack = scope.inner({}), self._spread.pack if has_packs else 1
        loads = [term for term in walk(roots) if isinstance(term, Load)]
        known: dict[Term, str] = {term: self._kept[term] for term in loads if term in self._kept}
        for term in loads if pack > 1 else ():
            if term not in known and self._is_packed(term):
                text, name = self._load(scope, term), self._names.new("in")
                scope.lines.append(f"const auto {name} = {text};")
                known[term] = f"{name}[k]"
        place = self._at_place(scope) if pack > 1 else scope.inner({})
        place.known |= known if pack > 1 else {term: text.replace("[k]", "[0]") for term, text in known.items()}
        fill(place)
        return scope.lines + (_unrolled("k", pack, place.lines) if pack > 1 else place.lines)

    def _at_place(self, scope: Scope) -> Scope:
        assert (axis := self._spread.axis) is not None
        return scope.inner({axis: f"{scope.counters[axis]} + k"})

    def _is_packed(self, term: Load) -> bool:
        return is_packed(term.tensor, term.at, self._spread.axis, self._spread.pack, self._alignment)

    def _load(self, scope: Scope, term: Load) -> str:
        return f"load<{self._spread.pack}>({scope.pointer(term.tensor, term.at)})"

    def _pack_type(self, dtype: np.dtype) -> str:
        return f"Pack<{element_type(dtype)}, {self._spread.pack}>"


def _unrolled(counter: str, count: int, lines: Sequence[str]) -> list[str]:
    return ["#pragma unroll", *block(f"for (int {counter} = 0; {counter} < {count}; ++{counter})", lines)]


def _scaled(text: str, scale: int) -> str:
    return text if scale == 1 else f"{grouped(text)} * {scale}"


def _reach(nest: Nest, strides: Sequence[Dim]) -> float:
    """How far an address moves at most."""
    steps = [size * stride for size, stride in zip(nest.sizes, strides, strict=True)]
    return sum(abs(step) if isinstance(step, int) else math.inf for step in steps)


def _start_of(reduction: Reduction) -> np.ndarray:
    """The fold of no elements."""
    dtype, fold = reduction.dtype, reduction.fold
    if fold in ("add", "mul") or dtype == BOOL:
        return np.array(fold in ("mul", "min"), dtype)
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array(high if fold == "min" else low, dtype)

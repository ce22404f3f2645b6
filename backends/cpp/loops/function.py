"""Prints an arranged nest as the parameters and body of a C++ function."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from nn2code.backends.cpp.loops.terms import Names, Scope, element_type, grouped
from nn2code.backends.loops.arrangement import Arrangement, Loop, is_left_to_the_compiler
from nn2code.backends.loops.nest import Apply, Constant, Load, Nest, Reduction, Store, Term, walk
from nn2code.backends.schedule.steps import Step
from nn2code.mir import Dim, Expr, Value
from nn2code.mir.dims import product
from nn2code.mir.types import FLOAT32

SUM_NAMES = {"add": "sum", "mul": "product", "min": "lowest", "max": "peak"}
_LONGEST_NAME, _LONGEST_COPY_IN_LINE = 32, 256


@dataclass(frozen=True)
class LoopFunction:
    """Equal ones are written once."""

    parameters: str
    body: tuple[str, ...]
    has_vectors: bool
    attributes: str = ""


def print_nest(nest: Nest, arrangement: Arrangement, widest: int) -> tuple[LoopFunction, list[Value | Dim]]:
    """Also gives the arguments of a call. `widest` is the most lanes that a vector may have."""
    read, _, names = tensor_names(nest)
    body = _Printer(nest, arrangement, names, widest).body()
    parameters = ["int64_t begin", "int64_t end"] * arrangement.has_tasks
    parameters += [f"{'const ' * (x in read)}{element_type(x.dtype)}* {name}" for x, name in names.tensors.items()]
    parameters += [f"int64_t {name}" for name in names.sizes.values()]
    sizes = [Expr((((atom,), 1),)) for atom in names.sizes]
    return LoopFunction(", ".join(parameters), tuple(body), arrangement.style not in ("plain", "copy")), [
        *names.tensors,
        *sizes,
    ]


def tensor_names(nest: Nest) -> tuple[list[Value], list[Value], Names]:
    """Those that a nest only reads, those that it writes, and their names as parameters."""
    written = list(dict.fromkeys(store.tensor for store in nest.stores))
    loads = (term.tensor for terms, _ in nest.sweeps for term in terms if isinstance(term, Load))
    read = [x for x in dict.fromkeys(loads) if x not in written]
    names = {x: stem + str(i) * (len(xs) > 1) for stem, xs in (("x", read), ("y", written)) for i, x in enumerate(xs)}
    return read, written, Names(names)


def loop_name(step: Step) -> str:
    names = "_".join(dict.fromkeys(node.op.name for node in step.working_nodes))
    return f"{names if len(names) <= _LONGEST_NAME else names[:_LONGEST_NAME].rpartition('_')[0]}_loop"


def task_count(loops: Sequence[Loop], size: Callable[[Dim], str], namespace: str = "") -> str:
    """How many tasks these loops make."""
    fixed = math.prod(-(-loop.size // loop.chunk) for loop in loops if isinstance(loop.size, int))
    factors = [
        grouped(size(loop.size)) if loop.chunk == 1 else f"{namespace}ceil_div({size(loop.size)}, {loop.chunk})"
        for loop in loops
        if not isinstance(loop.size, int)
    ]
    return " * ".join(factors + [str(fixed)] * (fixed != 1 or not factors))


def block(opening: str, lines: Sequence[str], closing: str = "}") -> list[str]:
    return [f"{opening} {{", *(f"  {line}" for line in lines), closing]


def _for(counter: str, first: str, end: str, lines: Sequence[str], step: str = "") -> list[str]:
    advance = f"{counter} += {step}" if step else f"++{counter}"
    return block(f"for (int64_t {counter} = {first}; {counter} < {end}; {advance})", lines)


class _Printer:
    """The innermost loop counts `j` from 0, the other parallel ones `i0` and so on, and the other reduced ones `r`."""

    def __init__(self, nest: Nest, arrangement: Arrangement, names: Names, widest: int) -> None:
        self._nest, self._names, self._arrangement = nest, names, arrangement
        self._inner = inner = arrangement.inner
        self._is_vector = arrangement.style == "vector"
        self._has_columns = self._is_vector and inner in arrangement.parallel
        self._rows = [loop for loop in arrangement.reduced if loop is not inner]
        self._sweeping = nest.reduced.union([inner.axis] if inner else [])
        """The axes that change inside one turn of the outer loops."""
        self._start, self._length = "", names.size(inner.size) if inner else "1"
        """Of the innermost loop's part in this task."""
        self._tile_length, self._unrolled = "", ("", "", "")
        if arrangement.style == "interleaved":
            self._sweeping |= {arrangement.parallel[-2].axis}
        sizes = [inner.size, inner.chunk if inner in arrangement.parallel else 0] if inner else []
        self._is_whole = all(isinstance(size, int) and size % widest == 0 for size in sizes)
        self._room = inner.chunk + -inner.chunk % widest if inner else 0

    def body(self) -> list[str]:
        start: list[str] = []
        counters, ranges = {}, []
        loops = self._arrangement.parallel
        for number, loop in enumerate(loops):
            first, length = self._part(loop, number, start)
            counters[loop.axis] = name = f"i{number}"
            if loop is self._inner:
                self._start, self._length = first, length
            elif self._arrangement.style == "transpose" and loop is loops[-2]:
                counters[loop.axis], self._tile_length = first or "0", length
            elif self._arrangement.style == "interleaved" and loop is loops[-2]:
                self._unrolled = name, "0", length
            elif loop.chunk == 1:
                counters[loop.axis] = first
            else:
                ranges.append((name, first or "0", f"{first} + {length}" if first else length))
        if self._inner:
            counters.pop(self._inner.axis, None)
        lines = self._turn(Scope(self._names, counters))
        for counter_range in reversed(ranges):
            lines = _for(*counter_range, lines)
        return _for("task", "begin", "end", start + lines) if self._arrangement.has_tasks else lines

    def _part(self, loop: Loop, number: int, lines: list[str]) -> tuple[str, str]:
        """Where a task's part of a loop starts, if not at 0, and its length."""
        size, loops = self._names.size, self._arrangement.parallel
        if not loop.is_cut:
            return "", size(loop.size)
        after = task_count(loops[number + 1 :], size)
        place = "task" if after == "1" else f"task / {grouped(after)}"
        if any(each.is_cut for each in loops[:number]):
            place += f" % {grouped(task_count([loop], size))}"
        first = f"{'i' if loop.chunk == 1 else 'first'}{number}"
        lines.append(f"const int64_t {first} = {place}{f' * {loop.chunk}' * (loop.chunk != 1)};")
        if loop.chunk == 1 or (isinstance(loop.size, int) and loop.size % loop.chunk == 0):
            return first, str(loop.chunk)
        lines.append(f"const int64_t count{number} = least({size(loop.size)} - {first}, {loop.chunk});")
        return first, f"count{number}"

    def _turn(self, scope: Scope) -> list[str]:
        """What runs for each index of the outer loops."""
        stores = list(self._nest.stores)
        if self._arrangement.style in ("copy", "transpose"):
            return [self._move(scope, *stores)]
        for reduction in self._nest.reductions:
            self._hoist(scope, reduction.roots)
            self._reduce(scope, reduction)
        self._hoist(scope, [store.term for store in stores])
        whole = [store for store in stores if store.at.axes & self._nest.reduced]
        rest = [store for store in stores if store not in whole]
        if whole:
            scope.lines += self._sweep(scope, lambda inner: inner.store_all(whole), [store.term for store in whole])
        if rest and self._inner in self._arrangement.parallel:
            scope.lines += self._along_inner(scope, {}, lambda inner: inner.store_all(rest))
        elif rest:
            scope.store_all(rest)
        return scope.lines

    def _move(self, scope: Scope, store: Store) -> str:
        assert isinstance(source := store.term, Load) and self._inner
        scope = scope.inner({self._inner.axis: self._start} if self._start else {})
        x, y = scope.pointer(source.tensor, source.at), scope.pointer(store.tensor, store.at)
        if self._arrangement.style == "copy":
            is_long = self._length.isdigit() and int(self._length) * source.dtype.itemsize > _LONGEST_COPY_IN_LINE
            return f"{'copy_long' if is_long else 'std::memcpy'}({y}, {x}, {grouped(self._length)} * sizeof *y);"
        strides = source.at.strides[self._inner.axis], store.at.strides[self._arrangement.parallel[-2].axis]
        x_stride, y_stride = map(self._names.size, strides)
        return f"transpose({x}, {x_stride}, {y}, {y_stride}, {self._length}, {self._tile_length});"

    def _hoist(self, scope: Scope, roots: list[Term]) -> None:
        """Computes ahead of a sweep what stays the same in it: numbers, and with columns an array for each."""
        for term in largest(roots, scope, lambda term: not term.axes & self._sweeping):
            scope.compute([term])
            scope.name(term)
        if not self._has_columns or not any(root.axes & self._nest.reduced for root in roots):
            return
        for term in largest(roots, scope, lambda term: isinstance(term, Apply) and not term.axes & self._nest.reduced):
            name = self._names.new()

            def fill(inner: Scope, term: Term = term, name: str = name) -> None:
                inner.compute([term])
                inner.lines.append(f"store({name} + j, {inner.vector(term)});")

            scope.lines.append(f"{element_type(term.dtype)} {name}[{self._room}];")
            scope.lines += self._along_inner(scope, {}, fill)
            scope.known[term] = scope.array(f"{name} + j", term.dtype)

    def _reduce(self, scope: Scope, reduction: Reduction) -> None:
        name, element = self._names.new(SUM_NAMES[reduction.fold]), element_type(reduction.dtype)
        kind = f"Fold::{reduction.fold}, {element}"

        def compute(inner: Scope) -> None:
            inner.compute(reduction.roots)
            if reduction.spill:
                inner.name(reduction.body)
                inner.lines.append(inner.store(reduction.spill))

        def accumulate(inner: Scope) -> None:
            compute(inner)
            total = f"Fold::{reduction.fold}, decltype({name})"
            inner.lines.append(f"{name} = scalar::fold<{total}>({name}, {inner.text(reduction.body)});")

        if not self._is_vector:
            scope.lines += [f"TotalOf<{kind}> {name} = kStartOf<{kind}>;", *self._sweep(scope, accumulate)]
            scope.known[reduction] = f"static_cast<{element}>({name})"
            return
        assert self._inner
        sizes = f"{self._names.size(product(loop.size for loop in self._rows))}, {self._length}"
        if not reduction.spill and reduction.dtype != FLOAT32 and self._is_by_elements(reduction.roots):
            compute(body := scope.inner({**self._row_counters(), **self._inner_counter()}))
            lines, scope.known[reduction] = [*body.lines, f"return {body.text(reduction.body)};"], name
            call = f"const {element} {name} = reduce_elements<{kind}>({sizes}, {_lambda(lines, 'r', 'j')}"
            scope.lines += block(f"{call} NN2CODE_INLINE_LAMBDA", lines, "});")
            return
        body = scope.inner({**self._row_counters(), **self._inner_counter()}, self._inner.axis, ", lanes")
        compute(body)
        lines = [*body.lines, f"return {body.vector(reduction.body)};"]
        if self._has_columns:
            scope.lines.append(f"{element} {name}[{self._room}];")
            call, scope.known[reduction] = (
                f"reduce_columns<{kind}>({name}, ",
                scope.array(f"{name} + j", reduction.dtype),
            )
        else:
            call, scope.known[reduction] = f"const {element} {name} = reduce_rows<{kind}>(", name
        scope.lines += block(f"{call}{sizes}, {_lambda(lines, 'r', 'j', 'lanes')}", lines, "});")

    def _is_by_elements(self, roots: Sequence[Term]) -> bool:
        """Whether one sweep of a nest with vectors does without them."""
        if not self._is_vector or self._has_columns or not self._inner:
            return False
        return is_left_to_the_compiler(walk(roots), self._inner.axis)

    def _sweep(self, scope: Scope, fill: Callable[[Scope], None], roots: Sequence[Term] = ()) -> list[str]:
        """A loop over all reduced axes, and with columns over those."""
        counters = {loop.axis: f"r{number}" for number, loop in enumerate(self._rows)}
        lines = self._along_inner(scope, counters, fill, is_independent=self._is_by_elements(roots))
        for loop in reversed(self._rows):
            lines = _for(counters[loop.axis], "0", self._names.size(loop.size), lines)
        return lines

    def _along_inner(
        self, scope: Scope, counters: dict[int, str], fill: Callable[[Scope], None], *, is_independent: bool = False
    ) -> list[str]:
        if not self._inner:
            fill(inner := scope.inner(counters))
            return inner.lines
        if is_independent or self._arrangement.style in ("independent", "interleaved"):
            fill(inner := scope.inner({**counters, **self._inner_counter()}))
            lines = ["NN2CODE_UNROLL", *_for(*self._unrolled, inner.lines)] if self._unrolled[0] else inner.lines
            return block(f"each_element({self._length}, {_lambda(lines, 'j')} NN2CODE_INLINE_LAMBDA", lines, "});")
        lanes = ", lanes" if self._is_vector and not self._is_whole else ""
        inner = scope.inner({**counters, **self._inner_counter()}, self._inner.axis if self._is_vector else None, lanes)
        fill(inner)
        if lanes:
            return block(f"each_vector({self._length}, {_lambda(inner.lines, 'j', 'lanes')}", inner.lines, "});")
        return _for("j", "0", self._length, inner.lines, "kLanes" if self._is_vector else "")

    def _inner_counter(self) -> dict[int, str]:
        assert self._inner
        return {self._inner.axis: f"{self._start} + j" if self._start else "j"}

    def _row_counters(self) -> dict[int, str]:
        """Each reduced axis's index, from one count over them all."""
        counters = {}
        for number, loop in enumerate(self._rows):
            after = product(each.size for each in self._rows[number + 1 :])
            counters[loop.axis] = "r" if after == 1 else f"r / {self._divisor(after)}"
            counters[loop.axis] += f" % {self._divisor(loop.size)}" if number else ""
        return counters

    def _divisor(self, size: Dim) -> str:
        return "1" if size == 0 else self._names.factor(size)  # a loop that never runs must still compile


def largest(roots: list[Term], scope: Scope, fits: Callable[[Term], bool]) -> Iterator[Term]:
    """The terms that fit and have no name yet, without those inside them."""
    seen: set[Term] = set()
    waiting = roots[::-1]
    while waiting:
        term = waiting.pop()
        if term not in seen and term not in scope.known and not isinstance(term, Constant):
            seen.add(term)
            if fits(term):
                yield term
            else:
                waiting += term.parts[::-1]


def _lambda(lines: Sequence[str], *parameters: str) -> str:
    """Its head. A parameter that the lines do not use has no name, so that no compiler warns."""
    words = set("".join(c if c.isalnum() else " " for c in " ".join(lines)).split())
    typed = [("auto" if name == "lanes" else "int64_t") + f" {name}" * (name in words) for name in parameters]
    return f"[&]({', '.join(typed)})"

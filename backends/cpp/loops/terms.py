"""Spells a nest's terms in C++, as single numbers or as vectors along one axis."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nn2code.backends.cpp.literals import c_type, float_literal
from nn2code.backends.loops.arrangement import OF_DOUBLES
from nn2code.backends.loops.nest import Affine, Apply, Constant, Load, Position, Store, Term
from nn2code.mir import Dim, Value
from nn2code.mir.dims import Atom, spell
from nn2code.mir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, HALVES, INT8, INT64, UINT8

OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_LONGEST_UNNAMED = 70


def element_type(dtype: np.dtype) -> str:
    return c_type(dtype).removeprefix("nn::")


def literal(number: np.ndarray) -> str:
    if number.dtype in HALVES:
        return f"{element_type(number.dtype)}{{{int(number.view(np.uint16)):#x}}}"
    if number.dtype == FLOAT64 and math.isfinite(number):
        return repr(float(number))
    if number.dtype.kind == "f":
        return float_literal(float(number))
    if number.dtype == BOOL:
        return str(bool(number)).lower()
    return "INT64_MIN" if int(number) == -(2**63) else f"{number}{'u' if int(number) >= 2**63 else ''}"


@dataclass
class Names:
    """What all the scopes of one function share."""

    tensors: Mapping[Value, str]
    sizes: dict[Atom, str] = field(default_factory=dict)
    temporaries: int = 0

    def size(self, size: Dim) -> str:
        return spell(size, lambda atom: self.sizes.setdefault(atom, f"n{len(self.sizes)}"))

    def factor(self, size: Dim) -> str:
        return grouped(self.size(size))

    def new(self, stem: str = "t") -> str:
        self.temporaries += 1
        return f"{stem}{self.temporaries - 1}"


def grouped(text: str) -> str:
    """In brackets, unless it is one term."""
    depth = 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == " " and not depth:
            return f"({text})"
    return text


@dataclass
class Scope:
    """One block of statements. Terms that vary along `vector_axis` are vectors in it."""

    names: Names
    counters: Mapping[int, str]
    vector_axis: int | None = None
    lanes: str = ""
    """The last argument of loads and stores, where a vector may be cut short."""
    known: dict[Term, str] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)

    def inner(self, counters: Mapping[int, str], vector_axis: int | None = None, lanes: str = "") -> "Scope":
        return type(self)(self.names, {**self.counters, **counters}, vector_axis, lanes, dict(self.known))

    def compute(self, roots: Iterable[Term]) -> None:
        """Names the terms that are shared or long."""
        uses: Counter[Term] = Counter()
        order: list[Term] = []

        def visit(term: Term) -> None:
            uses[term] += 1
            if uses[term] == 1 and term not in self.known and not isinstance(term, Constant):
                for part in () if isinstance(term, Position) and self._is_vector(term) else term.parts:
                    visit(part)
                order.append(term)

        for root in (roots := list(roots)):
            visit(root)
        for term in order:
            if uses[term] > 1 or (term not in roots and len(self.text(term)) > _LONGEST_UNNAMED):
                self.name(term)

    def name(self, term: Term) -> None:
        if not isinstance(term, Constant) and not self.known.get(term, "-").isidentifier():
            text, name = self.text(term), self.names.new()
            self.lines.append(f"const {self.declared_type(term)} {name} = {text};")
            self.known[term] = name

    def declared_type(self, term: Term) -> str:
        element = element_type(term.dtype)
        return element if not self._is_vector(term) else "Vec" if term.dtype == FLOAT32 else f"Pack<{element}>"

    def store_all(self, stores: list[Store]) -> None:
        """A result may take an operand's memory, so nothing is stored before all is loaded."""
        self.compute(store.term for store in stores)
        for store in stores if len(stores) > 1 else ():
            self.name(store.term)
        self.lines += map(self.store, stores)

    def store(self, store: Store) -> str:
        if self.vector_axis is None:
            return f"{self.names.tensors[store.tensor]}[{self.address(store.at)}] = {self.text(store.term)};"
        pointer, step = self.pointer(store.tensor, store.at), store.at.strides[self.vector_axis]
        match store.term:
            case Apply(fn="cast", operands=[x]) if step == 1 and (x.dtype, store.term.dtype) == (FLOAT32, FLOAT16):
                if store.term not in self.known:
                    return f"store_halves({pointer}, {self.vector(x)}{self.lanes});"
        if step == 1:
            return f"store({pointer}, {self.vector(store.term)}{self.lanes});"
        return f"store_strided({pointer}, {self.names.size(step)}, {self.vector(store.term)}{self.lanes});"

    def address(self, at: Affine) -> str:
        pairs = [
            (self.counters[axis], stride)
            for axis, stride in enumerate(at.strides)
            if self.counters.get(axis, "0") != "0"
        ]
        pairs += [(self.text(index), stride) for index, stride in at.lookups]
        terms = [
            name if stride == 1 else f"{grouped(name)} * {self.names.factor(stride)}"
            for name, stride in pairs
            if stride != 0
        ]
        return " + ".join(terms + ([self.names.size(at.offset)] if at.offset != 0 or not terms else []))

    def pointer(self, tensor: Value, at: Affine) -> str:
        name, address = self.names.tensors[tensor], self.address(at)
        # Only the whole sum is known to stay inside the tensor.
        return name if address == "0" else f"{name} + {grouped(address) if '-' in address else address}"

    def vector(self, term: Term) -> str:
        if self._is_vector(term):
            return self.text(term)
        return f"{'splat' if term.dtype == FLOAT32 else f'repeated<{element_type(term.dtype)}>'}({self.text(term)})"

    def text(self, term: Term) -> str:
        if term in self.known:
            return self.known[term]
        match term:
            case Constant():
                return literal(term.number)
            case Position() if self._is_vector(term):
                return self._vector_at(term)
            case Load():
                return f"{self.names.tensors[term.tensor]}[{self.address(term.at)}]"
            case Position() if term.dtype == FLOAT32:
                return self._scalar_call(Apply(FLOAT32, "cast", (Position(INT64, term.at),)))
            case Position():
                return self.address(term.at)
        assert isinstance(term, Apply)
        return self._vector_call(term) if self._is_vector(term) else self._scalar_call(term)

    def array(self, name: str, dtype: np.dtype) -> str:
        return f"{'load' if dtype == FLOAT32 else 'load_vector'}({name}{self.lanes})"

    def _is_vector(self, term: Term) -> bool:
        return self.vector_axis in term.axes

    def _vector_at(self, term: Position) -> str:
        assert (axis := self.vector_axis) is not None
        step, element = term.at.step(axis), element_type(term.dtype)
        if step is None:
            known = {each: name for each, name in self.known.items() if axis not in each.axes}
            lane = replace(self.inner({axis: f"{self.counters[axis]} + k"}), known=known)
            lanes = self.lanes.removeprefix(", ") or "AllLanes()"
            return f"gather<{element}>({lanes}, [&](int k) {{ return {lane.text(term)}; }})"
        if not isinstance(term, Load):
            return f"ramp<{element}>({self.address(term.at)}, {self.names.size(step)})"
        pointer = self.pointer(term.tensor, term.at)
        return (
            self.array(pointer, term.dtype)
            if step == 1
            else f"load_strided({pointer}, {self.names.size(step)}{self.lanes})"
        )

    def _scalar_call(self, term: Apply) -> str:
        operands = [self.text(operand) for operand in term.operands]
        if term.dtype in (FLOAT32, FLOAT64) and term.fn in OPERATORS:
            return self._infix(term, operands)
        return f"{_scalar_function(term)}({', '.join(operands)})"

    def _vector_call(self, term: Apply) -> str:
        first, last = term.operands[0], term.operands[-1]
        if term.fn == "where" and last.dtype == FLOAT32 and first not in self.known and isinstance(first, Apply):
            select = {"less": "if_less", "greater": "if_less", "equal": "if_equal"}.get(first.fn)
            if select and first.operands[0].dtype == FLOAT32:
                compared = first.operands[:: -1 if first.fn == "greater" else 1]
                return f"{select}({', '.join(map(self.vector, (*compared, *term.operands[1:])))})"
        if term.fn == "cast" and isinstance(first, Load) and first.dtype in HALVES and first not in self.known:
            assert self.vector_axis is not None
            if first.at.step(self.vector_axis) == 1:
                return f"load_halves({self.pointer(first.tensor, first.at)}{self.lanes})"
        operands = [self.vector(operand) for operand in term.operands]
        if term.fn == "cast":
            is_safe = term.dtype in (INT8, UINT8) and _is_clamped(first)
            return f"cast{'_clamped' * is_safe}<{element_type(term.dtype)}>({operands[0]})"
        if last.dtype != FLOAT32 and not (last.dtype == FLOAT64 and term.fn in OF_DOUBLES):
            return f"each<{_scalar_function(term)}>({', '.join(operands)})"
        if term.fn in OPERATORS:
            return self._infix(term, operands)
        return f"-({operands[0]})" if term.fn == "neg" else f"{term.fn}({', '.join(operands)})"

    def _infix(self, term: Apply, operands: list[str]) -> str:
        """A product that feeds a sum is rounded first, as the framework's is."""
        for i, operand in enumerate(term.operands):
            if term.fn in ("add", "sub") and isinstance(operand, Apply) and operand.fn == "mul":
                operands[i] = f"unfused({operands[i]})"
        return f" {OPERATORS[term.fn]} ".join(map(grouped, operands))


def _scalar_function(term: Apply) -> str:
    types = [term.dtype] * (term.fn == "cast") + [term.operands[-1].dtype]
    return f"scalar::{term.fn}<{', '.join(map(element_type, types))}>"


def _is_clamped(x: Term) -> bool:
    if not isinstance(x, Apply) or x.fn != "clamp" or x.dtype != FLOAT32:
        return False
    return all(isinstance(bound, Constant) and abs(bound.number) < 256 for bound in x.operands[1:])

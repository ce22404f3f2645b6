"""Turns a step of maps, moves, gathers and reductions into a nest."""

from collections.abc import Callable, Mapping

import numpy as np

from nn2code.backends.loops.indexing import (
    GATHERS,
    REDUCING,
    Index,
    counter,
    dense_strides,
    home,
    operand_indices,
    reduced_axes,
)
from nn2code.backends.loops.nest import (
    Affine,
    Apply,
    Constant,
    IndexCheck,
    Load,
    Nest,
    Position,
    Reduction,
    Store,
    Term,
    apply,
    cast,
    constant,
    test,
    walk,
)
from nn2code.backends.schedule.steps import Step
from nn2code.mir import Dim, Expr, Node, Shape, TensorType, Value, ops
from nn2code.mir.dims import at_most, product, split_linear, symbol
from nn2code.mir.types import FLOAT32, INT32, INT64, UINT64, is_float

Strides = Callable[[Value], Shape]

_FOLDS = {"sum": "add", "mean": "add", "prod": "mul", "max": "max", "min": "min"}
_EXACT_IN_FLOAT32 = 1 << 24
_FEW_CHANNELS, _WIDTHS = 8, range(32, 2049)


def describe(step: Step, strides: Strides = dense_strides, *, spills: bool = True) -> Nest:
    """Without `spills`, a later sweep computes again what an earlier one had."""
    return Describer(step, strides, spills).nest()


def all_but_indices(step: Step) -> list[Value]:
    """The inputs that a loop can read with any strides."""
    indices = [node.inputs[1] for node in step.nodes if isinstance(node.op, GATHERS)]
    return [x for x in step.inputs if x not in indices]


def overwritable(step: Step, *, spills: bool = True) -> list[Value]:
    nest = describe(step, spills=spills)
    return [x for x in step.inputs if nest.may_overwrite(x, step.outputs[0])]


def affine(address: Dim, rank: int, lookups: Mapping[Expr, Term]) -> Affine:
    offset, factors = split_linear(address, [*map(counter, range(rank)), *lookups])
    found = zip(lookups.values(), factors[rank:], strict=True)
    return Affine(offset, factors[:rank], tuple((index, stride) for index, stride in found if stride != 0))


def address(index: Index, strides: Shape) -> Dim:
    return sum(at * stride for at, stride in zip(index, strides, strict=True))


def _is_number(term: Term) -> bool:
    return isinstance(term, Constant) and bool(term.number == term.number)


class Describer:
    def __init__(self, step: Step, strides: Strides, spills: bool = True) -> None:
        self._step, self._spills = step, spills
        self._nodes = set(step.nodes)
        self._strides = strides
        reducing = next((node for node in step.nodes if isinstance(node.op, REDUCING)), None)
        self._sizes = reducing.inputs[0].shape if reducing else step.outputs[0].shape
        self._reduced = [axis for axis in (reduced_axes(reducing) if reducing else ()) if self._sizes[axis] != 1]
        self._terms: dict[tuple[Value, Index], Term] = {}
        self._symbols: dict[tuple[Term, Dim], Expr] = {}
        self._lookups: dict[Expr, Term] = {}
        self._reductions: list[Reduction] = []
        self._checks: dict[IndexCheck, None] = {}

    def nest(self) -> Nest:
        stores = tuple(self._store(y, self._element(y, home(y.shape))) for y in self._step.outputs)
        return Nest(self._sizes, stores, frozenset(self._reduced), tuple(self._reductions), tuple(self._checks))

    def _store(self, y: Value, term: Term) -> Store:
        return Store(y, self._affine(address(home(y.shape), self._strides(y))), term)

    def _affine(self, position: Dim) -> Affine:
        return affine(position, len(self._sizes), self._lookups)

    def _size(self, size: Dim) -> Term:
        return constant(size, INT64) if isinstance(size, int) else Position(INT64, self._affine(size))

    def _element(self, x: Value, index: Index) -> Term:
        if (x, index) not in self._terms:
            if x.producer and x.producer in self._nodes:
                self._terms[x, index] = self._compute(x.producer, index)
            elif x.data is not None and x.data.size == 1:
                self._terms[x, index] = constant(x.data, x.dtype)
            else:
                stored, at = self._along_the_width(x, index) or (x, index)
                self._terms[x, index] = Load(x.dtype, self._affine(address(at, self._strides(stored))), stored)
        return self._terms[x, index]

    def _along_the_width(self, x: Value, index: Index) -> tuple[Value, Index] | None:
        """A constant for each of a few channels, repeated for a line of pixels, so that the two axes can merge."""
        if x.data is None or self._reduced or len(self._sizes) < 2 or x.data.size >= _FEW_CHANNELS:
            return None
        width, channels = self._sizes[-2:]
        is_per_channel = x.data.size == channels == x.shape[-1] and index[-1] == counter(len(self._sizes) - 1)
        if not is_per_channel or not isinstance(width, int) or width not in _WIDTHS:
            return None
        line = np.broadcast_to(x.data.reshape(-1), (width, x.data.size))
        return Value(TensorType(x.dtype, line.shape), data=line), home(self._sizes)[-2:]

    def _look_up(self, node: Node, index: Index, axis: int) -> Dim:
        indices, size = node.inputs[1], node.inputs[0].shape[axis]
        check = IndexCheck(indices, size)
        if isinstance(node.op, ops.GatherND) and isinstance(depth := indices.shape[-1], int):
            check = IndexCheck(indices, size, axis - node.op.batch_dims, depth)
        known = None if indices.data is None else indices.data.reshape(-1)[check.first :: check.step]
        is_safe = known is not None and known.min(initial=0) >= 0 and at_most(int(known.max(initial=-1)) + 1, size)
        given = self._element(indices, index)
        if not is_safe:
            self._checks[check] = None
        elif isinstance(given, Constant):
            return int(given.number)
        if (given, size) not in self._symbols:
            self._symbols[given, size] = found = symbol(f"#found{len(self._symbols)}")
            self._lookups[found] = given if is_safe else apply("from_end", given, self._size(size))
        return self._symbols[given, size]

    def _compute(self, node: Node, index: Index) -> Term:
        op, dtype = node.op, node.output.dtype
        operands = list(map(self._element, node.inputs, operand_indices(node, index, self._look_up)))
        match op:
            case ops.Elementwise("pow") if isinstance(operands[1], Constant) and operands[1].number in (1, 2, 3):
                square = apply("mul", operands[0], operands[0])
                return (operands[0], square, apply("mul", square, operands[0]))[int(operands[1].number) - 1]
            case ops.Elementwise("clamp") if not all(map(_is_number, operands[1:])):
                return apply("min", apply("max", *operands[:2]), operands[2])  # which pass on a bound that is NaN
            case ops.Elementwise(fn):
                return Apply(dtype, fn, tuple(operands))
            case ops.Cast():
                return cast(operands[0], dtype)
            case ops.Iota():
                return Position(INT64, self._affine(index[0]))
            case ops.Reduce(kind="mean"):
                return self._mean(operands[0])
            case ops.Reduce(kind=kind):
                return self._reduce(_FOLDS[kind], operands[0])
            case ops.ArgReduce():
                return self._arg_reduce(op, operands[0])
            case ops.Softmax():
                return self._softmax(op, operands[0])
            case ops.Normalize():
                return self._normalize(op, operands[0])
        assert op.only_moves or isinstance(op, GATHERS)
        return operands[0]

    def _reduce(self, fold: str, body: Term, spill: Store | None = None) -> Term:
        if not self._reduced:
            return body
        parallel = frozenset(range(len(self._sizes))).difference(self._reduced)
        self._reductions.append(Reduction(body.dtype, fold, body, parallel, spill))
        return self._reductions[-1]

    def _spilled(self, x: Term) -> tuple[Store | None, Term]:
        """A store that keeps `x` in a result's memory, if that saves work, and the term that stands for it then."""
        room = next((y for y in self._step.outputs if y.dtype == x.dtype and y.shape == self._sizes), None)
        if room is None or not self._reduced or not self._spills:
            return None, x
        store = self._store(room, x)
        if isinstance(x, Load) and x.at.strides == store.at.strides and len(list(walk([x]))) == 1:
            return None, x
        return store, Load(x.dtype, store.at, room)

    def _mean(self, x: Term, spill: Store | None = None) -> Term:
        wide = x.dtype if is_float(x.dtype) or x.dtype == UINT64 else INT64
        count = product(self._sizes[axis] for axis in self._reduced)
        divisor = constant(count, wide) if isinstance(count, int) else cast(self._size(count), wide)
        return cast(apply("div", self._reduce("add", cast(x, wide), spill), divisor), x.dtype)

    def _arg_reduce(self, op: ops.ArgReduce, x: Term) -> Term:
        """The first or last place that holds the extreme, or a NaN."""
        size, best = self._sizes[op.axis], self._reduce(op.kind, x)
        dtype = FLOAT32 if x.dtype == FLOAT32 and at_most(size, _EXACT_IN_FLOAT32) else INT32
        at = self._affine(home(self._sizes)[op.axis])
        place = Position(dtype, at) if dtype == FLOAT32 and at.axes else cast(Position(INT64, at), dtype)
        nowhere = constant(-1 if op.last else np.iinfo(np.int32).max, dtype)
        otherwise = apply("where", test("equal", x, x), nowhere, place) if is_float(x.dtype) else nowhere
        found = apply("where", test("equal", x, best), place, otherwise)
        return cast(self._reduce("max" if op.last else "min", found), INT64)

    def _softmax(self, op: ops.Softmax, given: Term) -> Term:
        spill, x = self._spilled(given)
        shifted = apply("sub", x, self._reduce("max", given, spill))
        power = apply("exp_of_negative", shifted)
        if not op.log:
            spill, kept = self._spilled(power)
            return apply("mul", kept, apply("div", 1, self._reduce("add", power, spill)))
        # The largest terms are exactly 1. Summing the others apart keeps logarithms near 0 accurate.
        is_peak = test("equal", shifted, 0)
        others = self._reduce("add", apply("where", is_peak, 0, power))
        peaks = self._reduce("add", apply("where", is_peak, constant(1, x.dtype), constant(0, x.dtype)))
        return apply("sub", shifted, apply("log1p", apply("add", others, apply("sub", peaks, 1))))

    def _normalize(self, op: ops.Normalize, given: Term) -> Term:
        spill, x = self._spilled(given)
        if op.center:
            x = apply("sub", x, self._mean(given, spill))
            variance = self._mean(apply("mul", x, x))
        else:
            variance = self._mean(apply("mul", given, given), spill)
        return apply("mul", x, apply("rsqrt", apply("add", variance, op.epsilon)))

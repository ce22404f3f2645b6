"""The pieces of a float graph that have an integer form: a few nodes, with one result."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nn2code.mir import ops, quantised
from nn2code.mir.builder import Builder
from nn2code.mir.graph import Graph, Node, Value
from nn2code.mir.quantised import Grid, Rescaling, Weights
from nn2code.mir.quantising import rounding
from nn2code.mir.quantising.encoding import Encoding, FixedPoint
from nn2code.mir.quantising.statistics import Statistics, channels_of
from nn2code.mir.quantising.weights import in_blocks
from nn2code.mir.types import FLOAT32, INT8, INT32

UNBOUNDED = (-np.inf, np.inf)


class Operand(NamedTuple):
    stored: Value
    encoding: Encoding


@dataclass(frozen=True)
class Context:
    b: Builder
    avoids_floats: bool
    statistics: dict[Value, Statistics]
    values: dict[Value, Value]
    """The new graph's, for those of the old one that are no floats."""

    def rescaling(self, to: Encoding, bounds: tuple[float, float]) -> Rescaling:
        """An equalised channel saturates no later than the bounds, so they need no factors."""
        return Rescaling(to.grid, "twice" if self.avoids_floats else "even", to.grid.between(*bounds))


@dataclass(eq=False)
class Unit:
    nodes: list[Node]
    inputs: list[Value]
    """The float tensors that it reads as bytes."""
    bounds: tuple[float, float] = field(default=UNBOUNDED, kw_only=True)
    """Of a clamp at its end. They include 0."""

    keeps_grid = False
    """Whether the result is stored as the input is."""
    equalises_dearly = False
    """Whether it loses its kernel to a slower loop if a tensor beside it is equalised."""
    is_last_resort = False
    """Whether floats serve better wherever there are any."""

    @property
    def output(self) -> Value:
        return self.nodes[-1].output

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for node in self.nodes for name in node.sources or [node.source]))

    @property
    def factors(self) -> str:
        """Whether it "absorbs" equalisation on each side, "passes" it through unchanged, or "blocks" it."""
        return "blocks"

    @property
    def own_grid(self) -> Grid | None:
        return None

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        raise NotImplementedError

    def _passes_channels(self, holds: bool = True) -> str:
        same = all(x.rank and x.shape[-1:] == self.output.shape[-1:] for x in self.inputs)
        return "passes" if same and holds else "blocks"


@dataclass(eq=False)
class Product(Unit):
    """A convolution or a matrix product with constant weights, its bias and its clamp."""

    bias: np.ndarray
    _roundings: dict[bytes, tuple[np.ndarray, ...]] = field(default_factory=dict, init=False)
    """By the input's scales. Ranking the layers and each trial of `--max-error` ask for the same again."""

    @property
    def factors(self) -> str:
        return "absorbs"

    @cached_property
    def filters(self) -> np.ndarray:
        """As (groups, outputs, taps, inputs)."""
        op, weights = self.nodes[0].op, np.asarray(self.nodes[0].inputs[1].data)
        weights = weights.T if isinstance(op, ops.MatMul) else weights
        groups = getattr(op, "groups", 1)
        return weights.reshape(groups, len(weights) // groups, -1, weights.shape[-1])

    @cached_property
    def importance(self) -> np.ndarray:
        """How much of the result's squared error one of each input channel makes."""
        return np.einsum("gotc,gotc->gc", self.filters, self.filters).ravel().astype(np.float64)

    @cached_property
    def peaks(self) -> np.ndarray:
        """The largest of the taps, as (groups, outputs, inputs)."""
        return np.abs(self.filters).max(2)

    def by_input(self, vector: np.ndarray) -> np.ndarray:
        groups, _, _, depth = self.filters.shape
        return np.broadcast_to(vector, groups * depth).reshape(groups, 1, 1, depth).astype(FLOAT32)

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        b, op, (x, given) = c.b, self.nodes[0].op, xs[0]
        weights, bias = self._integers(c, given)
        offsets = b.constant(np.rint(bias / (given.grid.scale * weights.scales.astype(np.float64))), INT32)
        weights, then = replace(weights, scales=weights.scales / to.stretch), c.rescaling(to, self.bounds)
        if isinstance(op, ops.ConvTranspose):
            size = self.output.shape[1:-1]
            return quantised.conv_transpose(
                b, x, given.grid, weights, offsets, then, strides=op.strides, before=op.padding_before, size=size
            )
        return quantised.requantize(b, self._sums(b, xs[0], weights), offsets, given.grid.scale, weights.scales, then)

    @property
    def gives_floats(self) -> bool:
        return not isinstance(self.nodes[0].op, ops.ConvTranspose)

    def emit_floats(self, c: Context, x: Operand) -> Value:
        """Its sums scaled to floats, with no rounding."""
        b, (weights, bias) = c.b, self._integers(c, x.encoding)
        y = b.apply("mul", b.cast(self._sums(b, x, weights), FLOAT32), weights.scales * x.encoding.grid.scale)
        y = b.apply("add", y, bias)
        if self.bounds == (0, np.inf):
            return b.apply("relu", y)
        return y if self.bounds == UNBOUNDED else b.apply("clamp", y, *self.bounds)

    def _sums(self, b: Builder, x: Operand, weights: Weights) -> Value:
        op, zero = self.nodes[0].op, x.encoding.grid.zero
        if isinstance(op, ops.MatMul):
            return quantised.integer_matmul(b, x.stored, weights.stored, b.constant(zero, INT8), b.constant([0], INT8))
        return quantised.conv_sums(b, x.stored, zero, weights, ops.IntegerConv(**op.attributes()))

    def _integers(self, c: Context, given: Encoding) -> tuple[Weights, np.ndarray]:
        if (key := given.stretch.tobytes() + given.scales.tobytes()) not in self._roundings:
            self._roundings[key] = self._rounded(c.statistics[self.inputs[0]], given)
        stored, scales, bias = self._roundings[key]
        return Weights(c.b.constant(stored), scales, np.zeros(1, INT8)), bias

    def _rounded(self, seen: Statistics, given: Encoding) -> tuple[np.ndarray, ...]:
        """The weights, their scales, and the bias that makes up for what their rounding adds on average."""
        (_, original), op = self.nodes[0].inputs, self.nodes[0].op
        filters = self.filters * self.by_input(given.stretch)
        # A scale is large enough for the bias to fit 32 bits.
        least = np.maximum(np.abs(self.bias) / given.grid.scale / 2**28, 1e-20)
        scales = np.maximum(np.abs(filters).max((2, 3)).ravel() / 127, least).astype(FLOAT32)
        steps = scales.reshape(*filters.shape[:2], 1, 1)
        window = np.asarray(original.data).shape[1:-1] if isinstance(op, ops.Conv) else ()
        stored = rounding.round_filters(filters / steps, window, seen.rows / given.stretch)
        errors = stored * steps - filters
        drift = (errors * self.by_input(seen.means / given.stretch)).sum((2, 3), np.float64).ravel()
        drift /= np.prod(op.strides) if isinstance(op, ops.ConvTranspose) else 1
        stored = stored[0, :, 0].T if isinstance(op, ops.MatMul) else stored.reshape(np.asarray(original.data).shape)
        return stored, scales, self.bias - drift


@dataclass(eq=False)
class Arithmetic(Unit):
    """The sum, difference or product of two tensors."""

    fn: str
    equalises_dearly = True

    @property
    def factors(self) -> str:
        return "absorbs"

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        b, ((x, first), (y, second)) = c.b, xs
        if first.factors is second.factors is to.factors is None:
            return quantised.binary(b, self.fn, x, y, (first.grid, second.grid), c.rescaling(to, self.bounds))
        x, y = (b.apply("sub", b.cast(stored, INT32), encoding.grid.zero) for stored, encoding in xs)
        if self.fn == "mul":
            point = FixedPoint.holding(255**2 * (gain := first.scales * second.scales / to.scales))
            return point.stored(b, b.apply("mul", b.apply("mul", x, y), point.of(gain)), to.grid, self.bounds)
        m, n = first.scales / to.scales, second.scales / to.scales
        point = FixedPoint.holding(255 * (m + n))
        total = b.apply(self.fn, b.apply("mul", x, point.of(m)), b.apply("mul", y, point.of(n)))
        return point.stored(b, total, to.grid, self.bounds)


@dataclass(eq=False)
class Function(Unit):
    """Any scalar function of one tensor, as a table."""

    equalises_dearly = True

    def __call__(self, x: np.ndarray) -> np.ndarray:
        known = {self.inputs[0]: x.astype(FLOAT32)}
        with np.errstate(all="ignore"):
            for node in self.nodes:
                operands = (known[v] if v.data is None else v.data.reshape(()) for v in node.inputs)
                known[node.output] = node.op.function()(*operands)
        return np.nan_to_num(known[self.output], posinf=1e18, neginf=-1e18).astype(np.float64)

    @property
    def factors(self) -> str:
        return "absorbs"

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        b, (x, given) = c.b, xs[0]
        is_plain = given.factors is None and to.factors is None
        if not is_plain and not c.avoids_floats:
            (y,) = b.inline(Graph(nodes=self.nodes, outputs=[self.output]), {self.inputs[0]: given.dequantize(b, x)})
            return to.quantize(b, y)
        tables = np.rint(self(given.stretch[:, None] * given.grid.reals()) / to.scales[:, None]) + to.grid.zero
        if is_plain:
            return quantised.lookup(b, x, tables[0], to.grid)
        places = b.apply("add", b.cast(x, INT32), 256 * np.arange(len(tables)) + 128)
        return b.gather(b.constant(tables.clip(*to.grid.bounds).ravel(), INT8), places)


@dataclass(eq=False)
class Affine(Unit):
    """`gain * x + shift` by constant tensors, times `slope` where that is negative. It runs in fixed point."""

    gain: np.ndarray
    shift: np.ndarray
    slope: np.ndarray | None

    @property
    def factors(self) -> str:
        return "absorbs"

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        b, (x, given) = c.b, xs[0]
        gain = self.gain * given.scales / to.scales
        shift = self.shift / to.scales - gain * given.grid.zero
        lines = [(gain, shift), *([] if self.slope is None else [(gain * self.slope, shift * self.slope)])]
        point, wide = FixedPoint.holding(*(np.abs(m) * 128 + np.abs(n) for m, n in lines)), b.cast(x, INT32)
        y, *below = (b.apply("add", b.apply("mul", wide, point.of(m)), point.of(n)) for m, n in lines)
        y = b.apply("where", b.apply("less", y, 0), below[0], y) if below else y
        return point.stored(b, y, to.grid, self.bounds)


@dataclass(eq=False)
class Selection(Unit):
    """An op whose every result is one of its input's values, or zero."""

    keeps_grid = True

    @property
    def factors(self) -> str:
        op = self.nodes[0].op
        last = self.output.rank - 1
        stays = isinstance(op, ops.Transpose) and op.perm[-1:] == (last,)
        return self._passes_channels(stays or isinstance(op, ops.Reshape | ops.PoolOp | ops.Broadcast))

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        node = self.nodes[0]
        if isinstance(node.op, ops.Pad):
            return c.b.add(node.op, xs[0].stored, c.b.constant(to.grid.zero, INT8))
        return c.b.add(node.op, xs[0].stored, *(c.values.get(x, x) for x in node.inputs[1:]))


@dataclass(eq=False)
class Joining(Unit):
    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        b, grid, given = c.b, to.grid, iter(xs)

        def part(x: Value) -> Value:
            if x.data is not None:
                return b.constant((np.rint(x.data / grid.scale) + grid.zero).clip(*grid.bounds), INT8)
            stored, encoding = next(given)
            return encoding.regridded(b, stored, grid)

        return b.add(self.nodes[0].op, *map(part, self.nodes[0].inputs))


@dataclass(eq=False)
class Mean(Unit):
    axes: tuple[int, ...]
    count: int
    """What the mean is multiplied by, for a sum."""

    @property
    def factors(self) -> str:
        return self._passes_channels()

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        x, grid = xs[0].stored, xs[0].encoding.grid
        scales = grid.scale * self.count, to.grid.scale
        return c.b.add(ops.QuantisedMean(self.axes, scales, (grid.zero, to.grid.zero)), x)


@dataclass(eq=False)
class BoxFilter(Unit):
    """An average pool with a constant divisor, as a depthwise convolution of ones."""

    @property
    def factors(self) -> str:
        return "absorbs"

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        op, (x, given), channels = self.nodes[0].op, xs[0], channels_of(self.output)
        assert isinstance(op, ops.PoolOp)
        ones = c.b.constant(np.ones((channels, *op.window, 1), INT8))
        weights = Weights(ones, given.stretch / to.stretch / np.prod(op.window), np.zeros(1, INT8))
        conv = ops.IntegerConv(op.strides, op.dilations, op.padding_before, op.padding_after, channels)
        return quantised.conv(c.b, x, given.grid, weights, None, conv, c.rescaling(to, self.bounds))


@dataclass(eq=False)
class AveragePool(Unit):
    keeps_grid = True

    @property
    def factors(self) -> str:
        return "passes"

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        op = self.nodes[0].op
        assert isinstance(op, ops.PoolOp)
        # The padding that counts becomes part of the image.
        before, after = zip(*(op.counted_padding or ((0, 0), (0, 0))), strict=True)
        before, after = tuple(map(min, before, op.padding_before)), tuple(map(min, after, op.padding_after))
        x = c.b.pad(xs[0].stored, (0, *before, 0), (0, *after, 0), to.grid.zero)
        sides = ((op.padding_before, before), (op.padding_after, after))
        first, last = (tuple(own - taken for own, taken in zip(*side, strict=True)) for side in sides)
        return c.b.add(ops.QuantisedAveragePool(op.strides, op.dilations, first, last, (op.window[0], op.window[1])), x)


@dataclass(eq=False)
class Bilinear(Unit):
    coordinates: str
    keeps_grid = is_last_resort = True

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        return c.b.add(
            ops.QuantisedResize((self.output.shape[1], self.output.shape[2]), self.coordinates), xs[0].stored
        )


@dataclass(eq=False)
class Softmax(Unit):
    axis: int
    log: bool
    is_last_resort = True

    @property
    def own_grid(self) -> Grid:
        return Grid(INT8, 1 / 16, 127) if self.log else Grid(INT8, 1 / 256, -128)

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        x = c.b.move_axis(xs[0].stored, self.axis, -1)
        return c.b.move_axis(quantised.softmax(c.b, x, xs[0].encoding.grid.scale, INT8, self.log), -1, self.axis)


@dataclass(eq=False)
class TwoTensorProduct(Unit):
    is_last_resort = True

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        (x, first), (y, second) = xs
        right = Weights(y, second.scales, np.array([second.grid.zero]))
        return quantised.matmul(c.b, x, first.grid, right, None, c.rescaling(to, self.bounds))


@dataclass(eq=False)
class Choice(Unit):
    """The place of the largest or smallest value, which is no float."""

    keeps_grid = is_last_resort = True

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        return c.b.add(self.nodes[0].op, xs[0].stored)


@dataclass(eq=False)
class Pixels(Unit):
    """Bytes that the model casts to floats."""

    is_last_resort = True

    @property
    def own_grid(self) -> Grid:
        return Grid(INT8, 1, 0 if self.nodes[0].inputs[0].dtype == INT8 else -128)

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        wide = c.b.cast(c.values[self.nodes[0].inputs[0]], INT32)
        return c.b.cast(c.b.apply("add", wide, to.grid.zero), INT8)


@dataclass(eq=False)
class Embedding(Unit):
    """Rows of a constant table. Floats come from a scale for each row; bytes from one scale for all."""

    def emit(self, c: Context, xs: Sequence[Operand], to: Encoding) -> Value:
        table, indices = self.nodes[0].inputs
        stored = (np.rint(np.asarray(table.data) / to.grid.scale) + to.grid.zero).clip(*to.grid.bounds)
        return c.b.add(self.nodes[0].op, c.b.constant(stored, INT8), c.values.get(indices, indices))

    @property
    def own_grid(self) -> Grid:
        table = np.asarray(self.nodes[0].inputs[0].data)
        return Grid(INT8, float(np.abs(table).max() / 127) or 1, 0)

    def emit_floats(self, c: Context) -> Value:
        table, indices = self.nodes[0].inputs
        return in_blocks(c.b, np.asarray(table.data), 8).rows(c.b, c.values.get(indices, indices))

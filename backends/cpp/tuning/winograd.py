"""Whether Winograd's method repays its transforms, on square patches or along one axis, and the memory for it."""

import math
from dataclasses import dataclass

import numpy as np

from nn2code.backends.cpp.packing import round_up
from nn2code.backends.cpp.tuning.sizes import PANEL, tuning_for
from nn2code.backends.cpp.tuning.zeros import skips_zeros
from nn2code.backends.machines import Machine
from nn2code.mir import Dim, Node, Value, ops
from nn2code.mir.dims import ceil_div, product
from nn2code.mir.types import FLOAT16, FLOAT32

_PATCH_SIDES = {3: (6, 4), 5: (6,)}
_LINE_POINTS = 8
# A rough processor, to choose by: multiply-adds and bytes of weights a cycle, and cycles to transform one value and
# one weight.
_MULTIPLY_ADDS, _WEIGHT_BYTES, _TRANSFORM, _WEIGHT_TRANSFORM = 16, 6, 0.5, 0.2
_LINE_TRANSFORM, _PATCH_OVERHEAD = 0.3, 60
_AFTER_SKIPPING = 0.75
_WORTHWHILE = 0.85
_FEWEST_CHANNELS = 8
_MOST_SHARED_BYTES = 10 << 20
_GUESSED_SIZE, _GUESSED_LENGTH = 32, 1024
_SHORT_BLOCK, _LONG_BLOCK = 24, 54


@dataclass(frozen=True)
class Squares:
    """The arguments of `winograd`, and its workspace."""

    side: int
    block: int
    shared: int
    own: int


@dataclass(frozen=True)
class Line:
    """The axis of `winograd_line`, among the window's, and its workspace without that of finding windows."""

    axis: int
    shared: Dim
    own: int


def best_form(node: Node, machine: Machine) -> Squares | Line | None:
    """None where a direct convolution is about as fast."""
    op, weights = node.op, node.inputs[1]
    if not isinstance(op, ops.Conv) or op.groups != 1 or weights.data is None:
        return None
    has_half_products = machine.computes_halves and not machine.dispatches and weights.dtype == FLOAT16
    if has_half_products or not weights.data.size:
        return None
    costs = _Costs(node)
    direct = costs.direct * (_AFTER_SKIPPING if skips_zeros(node, machine) else 1)
    forms: list[tuple[float, Squares | Line]] = [
        (costs.of_line(axis), _line(node, axis, machine)) for axis in costs.line_axes(op)
    ]
    is_square = len(costs.window) == 2 and len({*costs.window}) == 1 and {*op.strides, *op.dilations} == {1}
    if is_square and costs.channels >= _FEWEST_CHANNELS:
        sides = _PATCH_SIDES.get(costs.window[0], ())
        forms += [(costs.of_squares(side), _squares(node, side, costs.patches(side), machine)) for side in sides]
    cycles, form = min(forms, key=lambda pair: pair[0], default=(math.inf, None))
    return form if cycles < _WORTHWHILE * max(direct, costs.fetching) and np.isfinite(weights.data).all() else None


class _Costs:
    """In cycles."""

    def __init__(self, node: Node) -> None:
        weights = node.inputs[1]
        self.outputs, *self.window, self.channels = _fixed_shape(weights)
        guess = _GUESSED_LENGTH if len(self.window) == 1 else _GUESSED_SIZE
        self.batch, *self.sizes, _ = (
            size if isinstance(size, int) else guess if axis else 1 for axis, size in enumerate(node.output.shape)
        )
        self.dilations = node.op.dilations if isinstance(node.op, ops.Conv) else ()
        self.matrix, self.taps = self.channels * round_up(self.outputs), math.prod(self.window)
        self.fetching = self.taps * self.matrix * weights.dtype.itemsize / _WEIGHT_BYTES
        self.direct = self.taps * self.matrix * self.batch * math.prod(self.sizes) / _MULTIPLY_ADDS

    def patches(self, side: int) -> int:
        return self.batch * math.prod(-(-size // (side + 1 - self.window[0])) for size in self.sizes)

    def of_squares(self, side: int) -> float:
        patches = self.patches(side)
        products = self.matrix * (max(patches, 6) / _MULTIPLY_ADDS + _WEIGHT_TRANSFORM)
        return side * side * (products + patches * (self.channels + self.outputs) * _TRANSFORM) + self.fetching / 2

    def line_axes(self, op: ops.Conv) -> list[int]:
        axes = [axis for axis, taps in enumerate(self.window) if taps >= 3 and op.strides[axis] == 1]
        if self.channels < _FEWEST_CHANNELS:  # whole lines must fill the vectors, and the other taps a tile's loop
            run = self.channels * self.window[-1]
            axes = [axis for axis in axes if axis < len(self.window) - 1 and run >= 2 * _FEWEST_CHANNELS]
        return [axis for axis in axes if 4 * _LINE_POINTS * self._line_matrix(axis) <= _MOST_SHARED_BYTES]

    def of_line(self, axis: int) -> float:
        dilation, others = self.dilations[axis], self.batch * math.prod(self.sizes[:axis] + self.sizes[axis + 1 :])
        patches = others * dilation * -(-self.sizes[axis] // (_line_outputs(self.window[axis]) * dilation))
        products = self._line_matrix(axis) * (patches / _MULTIPLY_ADDS + 2 * _WEIGHT_TRANSFORM)
        transforms = patches * (round_up(self.channels) + round_up(self.outputs)) * _LINE_TRANSFORM
        by_pixels = patches * _PATCH_OVERHEAD * (axis == len(self.window) - 1)
        return _LINE_POINTS * (products + transforms) + by_pixels + self.fetching

    def _line_matrix(self, axis: int) -> int:
        return self.matrix * self.taps // self.window[axis] * _line_pieces(self.window[axis])


def _squares(node: Node, side: int, patches: int, machine: Machine) -> Squares:
    weights, tuning = node.inputs[1], tuning_for(machine)
    outputs, width, _, channels = _fixed_shape(weights)
    points, columns, depth = side * side, tuning.winograd_columns, round_up(channels)
    shared = 4 * points * (round_up(outputs) * channels + PANEL)
    # Small weights stay in a cache, so the patches should too. Large ones should be read as seldom as possible.
    block = _LONG_BLOCK if shared > 2 << 20 else _SHORT_BLOCK
    if shared > _MOST_SHARED_BYTES or patches <= 2 * _LONG_BLOCK:
        block, shared = _LONG_BLOCK, 0
    if node.output.type.is_static:
        block = max(min(block, patches), 1)
    piece = -(-channels // -(-channels // tuning.winograd_channels))
    transformed = 2 * side * (piece * columns + PANEL) + (weights.dtype != FLOAT32) * piece * width * width * PANEL
    own = 64 + 4 * (points * (block * (depth + columns) + 2 * PANEL) + depth + columns + transformed)
    return Squares(side, block, shared, own)


def _line(node: Node, axis: int, machine: Machine) -> Line:
    op, (x, weights), tuning = node.op, node.inputs, tuning_for(machine)
    assert isinstance(op, ops.Conv)
    outputs, *window, channels = _fixed_shape(weights)
    pieces, dilation = _line_pieces(window[axis]), op.dilations[axis]
    patches = ceil_div(node.output.shape[axis + 1], _line_outputs(window[axis]) * dilation) + pieces - 1
    inputs = product(x.type.with_dim(axis + 1, patches * dilation).shape)
    matrix = round_up(outputs) * channels * math.prod(window) // window[axis] * pieces
    sums = _LINE_POINTS * (tuning.winograd_rows * tuning.winograd_columns + PANEL)
    return Line(axis, 4 * _LINE_POINTS * (matrix + inputs + 3 * PANEL), 4 * max(sums, 5 * channels * PANEL))


def _line_outputs(taps: int) -> int:
    return max(_LINE_POINTS + 1 - taps, 4)


def _line_pieces(taps: int) -> int:
    return -(-(taps - 1) // 4)


def _fixed_shape(weights: Value) -> tuple[int, ...]:
    assert weights.data is not None
    return weights.data.shape

"""How a convolution or matrix product of bytes runs, and the memory that each thread needs for it."""

from dataclasses import dataclass

import numpy as np

from nn2code.backends.cpp.integer_packing import signed
from nn2code.backends.cpp.tuning.floats import Choice
from nn2code.backends.cpp.tuning.sizes import PANEL, tuning_for
from nn2code.backends.machines import Machine
from nn2code.mir import Dim, Node, ops
from nn2code.mir.dims import at_most, ceil_div, maximum, minimum, product

_SAMPLED_FILTERS, _LEAST_DEPTH, _MOST_EXTRA_STEPS = 128, 32, 0.3
_WIDE_SUMS = 1 << 25


def choose(node: Node, filters: np.ndarray | None, machine: Machine) -> Choice:
    """The method is "depthwise", or an `IntegerMethod` of `kernels/integer_conv.h`.

    `filters` has a row for each output, unless the weights arrive at run time.
    """
    op, (x, weights, *_) = node.op, node.inputs
    direct = _product_workspace(node, filters is None, machine)
    if filters is None:
        return Choice("words", direct)
    if isinstance(op, ops.IntegerConv) and 1 < op.groups == len(filters) and weights.shape[-1] == 1 and x.rank <= 4:
        return Choice("depthwise", _depthwise_workspace(node, op, machine))
    if _suits_winograd(node, machine):
        narrow = direct if machine.dot_product else maximum(direct, _winograd_workspace(node, machine))
        if _suits_wide_winograd(node, filters, machine):
            return Choice("wide_winograd", maximum(narrow, _wide_winograd_workspace(node, machine)))
        if not machine.dot_product:
            return Choice("winograd", narrow)
    if machine.dot_product:
        return Choice("words", direct)
    return Choice("bytes" if _seldom_saturates(filters) else "words", direct)


def _seldom_saturates(filters: np.ndarray) -> bool:
    """Whether x86's saturating product of bytes pays, given the extra steps that keep it exact."""
    sample = signed(filters[:_SAMPLED_FILTERS])
    padded = np.pad(sample, ((0, -len(sample) % PANEL), (0, -sample.shape[1] % 4)))
    pairs = padded.reshape(len(padded) // PANEL, PANEL, padded.shape[1] // 4, 2, 2).sum(-1, np.int16)
    is_deep = sample.shape[1] >= _LEAST_DEPTH and pairs.size > 0
    return is_deep and (np.abs(pairs) > 128).any((1, 3)).mean() < _MOST_EXTRA_STEPS


def _product_workspace(node: Node, packs: bool, machine: Machine) -> Dim:
    tuning, op, weights, y = tuning_for(machine), node.op, node.inputs[1], node.output
    is_conv = isinstance(op, ops.IntegerConv)
    depth, columns = (
        product(weights.shape[1:]) if is_conv else weights.shape[-2],
        y.shape[-1] // getattr(op, "groups", 1),
    )
    items, padded = ceil_div(maximum(depth, 1), 4) * 4, ceil_div(columns, PANEL) * PANEL
    lines = _Lines.of(node)
    rows = tuning.block_items // (items + 16 if lines.joins_runs else lines.new_items)
    is_wide = at_most(tuning.widest_strip + 1, columns)
    rows = maximum(
        minimum(rows, tuning.usual_block_rows if is_wide else tuning.most_block_rows), tuning.fewest_block_rows
    )
    is_usual = at_most(tuning.small_integer_weights + 1, depth * columns)
    is_usual = is_usual and at_most(depth * columns, tuning.large_integer_weights - 1)
    rows = minimum(rows if is_usual else tuning.most_block_rows, product(y.shape[:-1]))
    tables = (tuning.finished_rows * tuning.widest_strip + 3 * tuning.most_block_rows) * 4 + 2 * items + 64
    strip = 2 * items * minimum(padded, tuning.widest_strip) + 64
    packed = padded * (items + 5) + 64 if packs else 0
    copied, joined = lines.copied_items(rows) + tuning.spare_items + 64, rows * (items + 16)
    # Items have up to two bytes. With Arm's i8mm they have one, and are always joined and then paired.
    has_i8mm = any(each.name == "neon" for each in machine.instruction_sets)
    block = maximum(2 * (copied + joined * lines.joins_runs), (copied + 2 * joined) * has_i8mm)
    return tables + strip + packed + block


@dataclass(frozen=True)
class _Lines:
    """How `kernels/integer_rows.inl` copies a layer's input. `IntegerProduct` has the same sums."""

    channels: Dim
    runs: Dim = 1
    shared_runs: Dim = 0
    run_pixels: Dim = 1
    step: Dim = 1
    outputs: tuple[Dim, Dim, Dim] = (1, 1, 1)
    """Images, lines and pixels."""

    @classmethod
    def of(cls, node: Node) -> "_Lines":
        op, weights, y = node.op, node.inputs[1], node.output
        if not isinstance(op, ops.IntegerConv):
            return cls(weights.shape[-2], outputs=(1, 1, product(y.shape[:-1])))
        window, strides, dilations = ((1, 1, *each) for each in (weights.shape[1:-1], op.strides, op.dilations))
        joins_taps = dilations[-1] == 1 and at_most(strides[-1], window[-1])
        run_pixels, step = (window[-1], strides[-1]) if joins_taps else (1, 1)
        runs_a_line = 1 if joins_taps else window[-1]
        shared = maximum(window[-2] - strides[-2], 0) if product(window[:-2]) == dilations[-2] == 1 else 0
        *images, height, width = (y.shape[0], 1, *y.shape[1:-1])
        runs = product(window[:-1]) * runs_a_line
        return cls(weights.shape[-1], runs, shared * runs_a_line, run_pixels, step, (product(images), height, width))

    @property
    def joins_runs(self) -> bool:
        return self.runs != 1 and (self.run_pixels * self.channels % 4 != 0 or self.channels == 0)

    @property
    def new_items(self) -> Dim:
        return (self.runs - self.shared_runs) * self.step * self.channels + 16

    def copied_items(self, rows: Dim) -> Dim:
        images, height, width = self.outputs
        lines = minimum(ceil_div(rows - 1, maximum(width, 1)) + 1, images * height)
        images = minimum(ceil_div(lines - 1, maximum(height, 1)) + 1, images)
        copies = lines * (self.runs - self.shared_runs) + images * self.shared_runs
        pixels = (minimum(rows, width) - 1) * self.step + self.run_pixels
        return maximum(copies, minimum(lines, 2) * self.runs) * pixels * self.channels


def _tiles(node: Node, side: int = 2) -> Dim:
    batch, height, width, _ = node.output.shape
    return batch * ceil_div(height, side) * ceil_div(width, side)


def _suits_winograd(node: Node, machine: Machine) -> bool:
    op = node.op
    if not isinstance(op, ops.IntegerConv) or (op.groups, *op.strides, *op.dilations) != (1,) * 5:
        return False
    columns, *window, channels = node.inputs[1].shape
    tuning = tuning_for(machine)
    fits = window == [3, 3] and channels in range(16, tuning.most_winograd_channels + 1, 8)
    return fits and not at_most(columns, 8) and not at_most(_tiles(node) + 1, tuning.winograd_tiles)


def _winograd_workspace(node: Node, machine: Machine) -> Dim:
    tuning, channels = tuning_for(machine), node.inputs[1].shape[-1]
    strip = minimum(channels, 2 * machine.widest)
    fixed = 32 * channels + 20 * tuning.winograd_tiles * strip * 4 + 16 * (2 * channels * strip + 64)
    return fixed + minimum(_tiles(node), tuning.most_winograd_tiles) * (16 * channels + 32) * 2


def _suits_wide_winograd(node: Node, filters: np.ndarray, machine: Machine) -> bool:
    """Whether it is exact, and may pay on one of the machine's processors. The kernel looks at the one that runs."""
    tuning, tiles, (columns, depth), zeros = tuning_for(machine), _tiles(node, 4), filters.shape, node.inputs[3].data
    fewest = tuning.fewest_dot_tiles if machine.dot_product else tuning.fewest_wide_tiles
    if machine.dot_product and depth // 9 * columns < tuning.wide_repayment * (depth // 9 + columns):
        return False
    if machine.widest < 8 or columns < 16 or at_most(tiles + 1, fewest) or at_most(_tiles(node) + 1, 3 * tiles):
        return False
    # Whatever the input's zero point, no sum passes 255 times the weights of one sign.
    steps = filters.astype(np.int16) - np.asarray(zeros, np.int16).reshape(-1, 1)
    return all(255 * int(np.maximum(sign * steps, 0).sum(1).max()) < _WIDE_SUMS for sign in (1, -1))


def _wide_winograd_workspace(node: Node, machine: Machine) -> Dim:
    tuning, channels, strip = tuning_for(machine), node.inputs[1].shape[-1], 2 * machine.widest
    fixed = 16 * tuning.finished_rows * strip + 24 * channels * strip + (12 + 36 * 4) * 64
    return fixed + minimum(_tiles(node, 4), tuning.most_wide_tiles) * 36 * (4 * strip + 2 * channels)


def _depthwise_workspace(node: Node, op: ops.IntegerConv, machine: Machine) -> Dim:
    tuning, (height, width) = tuning_for(machine), (1, *node.inputs[1].shape[1:-1])[-2:]
    taps, lines = height * ceil_div(width, 2), (height - 1) * op.dilations[0] + 1
    pixels = minimum(node.output.shape[-2], tuning.widest_tile) + 2
    entries = pixels * op.strides[-1] + (width - 1) * op.dilations[-1] + 1
    return (tuning.finished_pixels + taps + lines * entries) * 2 * machine.widest * 4 + taps * 8

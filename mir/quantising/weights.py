"""Stores the weights of float products and embeddings in the blocks that the kernels read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from nn2code.mir import ops
from nn2code.mir.builder import Builder
from nn2code.mir.graph import Module, Value
from nn2code.mir.layers.blocks import BLOCK_UNIT, BlockWeights
from nn2code.mir.passes.rewriting import Rewriter, Rules
from nn2code.mir.types import FLOAT16, FLOAT32, HALVES, INT8, UINT8

BLOCK = 2 * BLOCK_UNIT
_FEWEST_WEIGHTS = 1024
"""A smaller matrix saves nothing."""
_STEPS_TO_PEAK = {8: (127,), 4: (8, 7, 7.5, 8.5, 9)}
"""The scales that are tried put a block's largest weight this many steps from zero."""
_MOST_AT_ONCE = 1 << 16


def is_weights(x: Value, dtypes: Sequence[np.dtype] = (FLOAT32,)) -> bool:
    return x.data is not None and x.dtype in dtypes and x.data.size > 0 and bool(np.isfinite(x.data).all())


def is_embedding(op: ops.Gather, table: Value) -> bool:
    return op.axis == 0 and _is_matrix(table, table.shape[-1], (FLOAT32,))


def _is_matrix(x: Value, depth: object, dtypes: Sequence[np.dtype] = (FLOAT32, *HALVES)) -> bool:
    is_large = x.rank == 2 and isinstance(depth, int) and depth >= BLOCK_UNIT and np.size(x.data) >= _FEWEST_WEIGHTS  # type: ignore[arg-type]
    return is_large and is_weights(x, dtypes)


def _rounded(rows: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's integers and scale, with the least squared error among a few scales.

    Four bits run from -8 to 7, so their scale takes the sign that makes the largest weight negative.
    """
    stored, scales = np.empty(rows.shape, INT8), np.empty(len(rows), FLOAT32)
    count = max(_MOST_AT_ONCE // rows.shape[1], 1)
    for some in (slice(first, first + count) for first in range(0, len(rows), count)):
        part = rows[some].astype(FLOAT32, order="C")
        peaks = np.take_along_axis(part, np.abs(part).argmax(1)[:, None], 1)
        trials = (-peaks if bits == 4 else np.abs(peaks)) / np.array(_STEPS_TO_PEAK[bits], FLOAT32)[:, None, None]
        if bits == 4:  # such scales are stored in 16 bits
            fits = (np.abs(trials) < 6e4) & (np.abs(trials) > 2e-6)
            trials = np.where(fits, np.where(fits, trials, 0).astype(FLOAT16), trials)
        trials[np.abs(trials) < 1e-30] = 2.0**-24
        exact = part / trials
        steps = np.rint(exact).clip(*((-8, 7) if bits == 4 else (-127, 127)))
        exact -= steps
        best = (np.einsum("trk,trk->tr", exact, exact) * trials[..., 0].astype(np.float64) ** 2).argmin(0)
        stored[some], scales[some] = steps[best, np.arange(len(part))], trials[best, np.arange(len(part)), 0]
    return stored, scales


def in_blocks(b: Builder, rows: np.ndarray, bits: int) -> BlockWeights:
    """Eight bits with a scale for each row, or four with one for each block."""
    count, depth = rows.shape
    padded = np.pad(rows, ((0, 0), (0, -depth % BLOCK))) if depth % BLOCK else rows
    stored, scales = _rounded(padded.reshape(-1, BLOCK) if bits == 4 else padded, bits)
    zero = np.array(1 << bits - 1, UINT8)
    codes = stored.view(UINT8) + zero
    codes = codes[:, ::2] | codes[:, 1::2] << 4 if bits == 4 else codes
    return BlockWeights.of_packed(
        b, codes.reshape(count, -1, codes.shape[1]), scales.reshape(count, -1), zero, bits, depth
    )


@dataclass
class WeightRounding:
    """The pass of `--weights`."""

    bits: int
    may_round: bool
    is_kept: Callable[[Sequence[str]], bool]
    """Whether the layers of these names stay in float."""
    layers: set[str] = field(default_factory=set)
    """Those that it has changed."""
    _done: list[tuple[np.ndarray, BlockWeights]] = field(default_factory=list)

    def run(self, module: Module) -> Module:
        rule = Rules()
        rule(ops.MatMul)(self._product)
        rule(ops.Gather)(self._embedding)
        return rule.run(module)

    def _product(self, b: Rewriter, op: ops.MatMul, x: Value, matrix: Value) -> Value | None:
        if not _is_matrix(matrix, matrix.shape[0]) or self.is_kept(b.sources):
            return None
        return self._blocks(b, np.asarray(matrix.data).T).multiply(b, x, may_round=self.may_round)

    def _embedding(self, b: Rewriter, op: ops.Gather, table: Value, indices: Value) -> Value | None:
        if op.axis or not _is_matrix(table, table.shape[-1]) or self.is_kept(b.sources):
            return None
        return b.cast(self._blocks(b, np.asarray(table.data)).rows(b, indices), table.dtype)

    def _blocks(self, b: Rewriter, rows: np.ndarray) -> BlockWeights:
        """Equal matrices, as a tied embedding and its product have, share their blocks."""
        self.layers.update(b.sources[:1])
        for known, blocks in self._done:
            if known.shape == rows.shape and np.array_equal(known[0], rows[0]) and np.array_equal(known, rows):
                return blocks
        self._done.append((rows, in_blocks(b, rows, self.bits)))
        return self._done[-1][1]

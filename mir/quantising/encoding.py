"""How a float tensor is stored in bytes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nn2code.mir import ops, quantised
from nn2code.mir.builder import Builder
from nn2code.mir.errors import require
from nn2code.mir.graph import Value
from nn2code.mir.quantised import Grid
from nn2code.mir.types import FLOAT32, INT8

_SMALLEST_RANGE = 1e-12
_MOST_FRACTION_BITS = 24


def grid_over(low: float, high: float) -> Grid:
    """Holds 0 exactly, and reaches no further than either end by more than half a step."""
    low, high = min(low, 0), max(high, 0)
    scale = float(np.float32((high - low if high - low > _SMALLEST_RANGE else 1) / 255))
    return Grid(INT8, scale, min(round(-low / scale), 255) - 128)


@dataclass(frozen=True, eq=False)
class Encoding:
    grid: Grid
    factors: np.ndarray | None = None
    """Equalisation: what each channel, on the last axis, is multiplied by besides the grid's scale. At most 1."""

    @property
    def stretch(self) -> np.ndarray:
        return np.ones(1, FLOAT32) if self.factors is None else self.factors

    @property
    def scales(self) -> np.ndarray:
        return self.stretch * np.float32(self.grid.scale)

    def quantize(self, b: Builder, x: Value) -> Value:
        return b.add(ops.Quantize("even", self.grid.bounds), x, *self._operands(b, x))

    def dequantize(self, b: Builder, x: Value) -> Value:
        return b.add(ops.Dequantize(), x, *self._operands(b, x))

    def regridded(self, b: Builder, x: Value, to: Grid) -> Value:
        return quantised.lookup(b, x, np.rint(self.grid.reals() / to.scale) + to.zero, to)

    def _operands(self, b: Builder, x: Value) -> tuple[Value, Value]:
        ones = (1,) * x.rank
        scales = self.scales.reshape((*ones[1:], -1) if ones else ())
        return b.constant(scales, FLOAT32), b.constant(np.full(ones, self.grid.zero, INT8))


@dataclass(frozen=True)
class FixedPoint:
    """Steps of a result in int32, with so many bits after the point."""

    bits: int

    @classmethod
    def holding(cls, *sizes: np.ndarray) -> Self:
        largest = max(1, *(float(size.max()) for size in sizes))
        require(largest < 2**30, "the output's scale is too small for the input's")
        return cls(min(int(np.log2(2**30 / largest)), _MOST_FRACTION_BITS))

    def of(self, real: np.ndarray) -> np.ndarray:
        return np.rint(real.astype(np.float64) * 2**self.bits)

    def stored(self, b: Builder, x: Value, grid: Grid, bounds: tuple[float, float]) -> Value:
        steps = b.apply("shift_right", b.apply("add", x, (1 << self.bits) // 2), self.bits)
        return b.cast(b.apply("clamp", b.apply("add", steps, grid.zero), *grid.between(*bounds)), INT8)

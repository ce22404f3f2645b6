"""Ops that combine elements along axes. Reduced axes stay, with size 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from nn2code.mir.dims import Dim, Shape
from nn2code.mir.errors import require
from nn2code.mir.kernels import reductions as kernels
from nn2code.mir.op import Inference, Op, require_axes
from nn2code.mir.ops.windows import require_weights
from nn2code.mir.types import BOOL, INT64, TensorType, is_float


def matmul_shape(sizes: Inference, a: TensorType, b: TensorType) -> Shape:
    require(a.rank >= 2 and b.rank in (2, a.rank), f"cannot multiply {a} by {b}")
    sizes.same(a.shape[-1], b.shape[-2], "the inner sizes of a matrix product")
    batch = a.shape[:-2] if b.rank == 2 else sizes.broadcast(a.shape[:-2], b.shape[:-2])
    return (*batch, a.shape[-2], b.shape[-1])


@dataclass(frozen=True)
class MatMul(Op):
    """(..., m, k) times (k, n), or times (..., k, n) of the same rank, whose batches broadcast."""

    kernel = kernels.matmul

    def infer(self, sizes: Inference, a: TensorType, b: TensorType) -> TensorType:
        require(a.dtype != BOOL, "cannot multiply booleans")
        require_weights(a, b)
        return a.with_shape(matmul_shape(sizes, a, b))

    def multiply_adds(self, inputs: Sequence[TensorType], result: TensorType) -> Dim:
        return result.size * inputs[0].shape[-1]


@dataclass(frozen=True)
class Determinant(Op):
    """Of the matrices on the last two axes, which it drops. It is computed in float64."""

    kernel = kernels.determinant

    def infer(self, sizes: Inference, x: TensorType) -> TensorType:
        require(is_float(x.dtype) and x.rank >= 2, f"{x} is no matrix of floats")
        sizes.same(x.shape[-2], x.shape[-1], "the sides of a square matrix")
        return x.with_shape(x.shape[:-2])


@dataclass(frozen=True)
class OverAxes(Op):
    axes: tuple[int, ...]

    def renumbered(self, new_axis: Sequence[int]) -> Self:
        return replace(self, axes=tuple(sorted(new_axis[axis] for axis in self.axes)))


@dataclass(frozen=True)
class AlongAxis(Op):
    axis: int

    def renumbered(self, new_axis: Sequence[int]) -> Self:
        return replace(self, axis=new_axis[self.axis])


@dataclass(frozen=True)
class Reduce(OverAxes):
    """An integer mean is cut toward zero. On booleans, "max" is any and "min" is all."""

    kind: str  # "sum", "mean", "prod", "max" or "min"
    kernel = kernels.reduce

    def infer(self, sizes: Inference, x: TensorType) -> TensorType:
        require_axes(self.axes, x.rank)
        kinds = ("max", "min") if x.dtype == BOOL else ("sum", "mean", "prod", "max", "min")
        require(self.kind in kinds, f"cannot take the {self.kind} of {x.dtype.name}")
        return x.with_shape(tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape)))


@dataclass(frozen=True)
class ArgReduce(AlongAxis):
    kind: str  # "max" or "min"
    last: bool = False
    """Whether the last of equal values wins."""
    kernel = kernels.arg_reduce

    def infer(self, sizes: Inference, x: TensorType) -> TensorType:
        require_axes([self.axis], x.rank)
        sizes.at_least(x.shape[self.axis], 1, f"an empty axis has no {self.kind}imum")
        return x.with_dim(self.axis, 1).with_dtype(INT64)


@dataclass(frozen=True)
class Cumulate(AlongAxis):
    """Running sums or products, each with its own element unless `exclusive`."""

    kind: str = "sum"  # or "prod"
    reverse: bool = False
    exclusive: bool = False
    kernel = kernels.cumulate

    def infer(self, sizes: Inference, x: TensorType) -> TensorType:
        require_axes([self.axis], x.rank)
        require(x.dtype != BOOL, "cannot add booleans")
        return x


@dataclass(frozen=True)
class TopK(AlongAxis):
    """Gives sorted values and their indices. Of equal values the earlier comes first."""

    k: Dim
    largest: bool = True
    kernel = kernels.top_k

    def infer(self, sizes: Inference, x: TensorType) -> tuple[TensorType, TensorType]:
        require_axes([self.axis], x.rank)
        sizes.at_least(x.shape[self.axis], self.k, "k is larger than the axis")
        values = x.with_dim(self.axis, self.k)
        return values, values.with_dtype(INT64)


@dataclass(frozen=True)
class Softmax(OverAxes):
    """Exponentials scaled to sum to one over `axes`, or their logarithms."""

    log: bool = False
    kernel = kernels.softmax

    def infer(self, sizes: Inference, x: TensorType) -> TensorType:
        require_axes(self.axes, x.rank)
        require(is_float(x.dtype), f"needs floats, not {x.dtype.name}")
        return x


@dataclass(frozen=True)
class Normalize(OverAxes):
    """`y / sqrt(mean(y * y) + epsilon)` over `axes`, where `y` is the input, less its mean if `center`."""

    epsilon: float
    center: bool = True
    kernel = kernels.normalize

    def infer(self, sizes: Inference, x: TensorType) -> TensorType:
        require_axes(self.axes, x.rank)
        require(is_float(x.dtype), f"needs floats, not {x.dtype.name}")
        return x

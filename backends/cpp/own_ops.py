"""The ops that only this target's lowering makes."""

from collections.abc import Sequence
from dataclasses import dataclass

from nn2code.mir import Dim, TensorType
from nn2code.mir.kernels import reductions, windows
from nn2code.mir.op import Inference, Op
from nn2code.mir.ops.windows import Windowed


@dataclass(frozen=True)
class FilterPlanes(Windowed):
    """A convolution from one channel to one, with no padding and a stride across of 1. It takes no epilogue."""

    kernel = windows.conv

    def infer(self, sizes: Inference, x: TensorType, weights: TensorType) -> TensorType:
        return x.with_shape((*self.slid(sizes, x, weights.shape[1:-1]), 1))

    def multiply_adds(self, inputs: Sequence[TensorType], result: TensorType) -> Dim:
        return result.size * inputs[1].size


@dataclass(frozen=True)
class TinyProduct(Op):
    """Many rows times one matrix of a few rows and columns, as a generated loop. It takes no epilogue."""

    kernel = reductions.matmul

    def infer(self, sizes: Inference, x: TensorType, weights: TensorType) -> TensorType:
        return x.with_dim(x.rank - 1, weights.shape[1])

    def multiply_adds(self, inputs: Sequence[TensorType], result: TensorType) -> Dim:
        return result.size * inputs[0].shape[-1]

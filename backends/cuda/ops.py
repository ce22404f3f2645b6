"""The ops that only this target's passes add."""

from dataclasses import dataclass

import numpy as np

from nn2code.mir import Dim, Op, Shape, TensorType
from nn2code.mir.op import Inference


def _view(x: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    places = sum((index * stride for index, stride in zip(np.indices(shape), strides, strict=True)), offset)
    return x.reshape(-1)[places]


def _transfer(x: np.ndarray, to_device: bool) -> np.ndarray:
    return x


@dataclass(frozen=True)
class View(Op):
    """Some of a tensor's elements, by their places in its memory: any chain of slices, transposes and reshapes."""

    offset: Dim
    shape: Shape
    strides: Shape
    kernel = _view
    only_moves = True

    def infer(self, sizes: Inference, x: TensorType) -> TensorType:
        return x.with_shape(self.shape)


@dataclass(frozen=True)
class Transfer(Op):
    """The same tensor in the other memory space."""

    to_device: bool
    kernel = _transfer
    foldable = False

    @property
    def name(self) -> str:
        return "Upload" if self.to_device else "Download"

    def infer(self, sizes: Inference, x: TensorType) -> TensorType:
        return x

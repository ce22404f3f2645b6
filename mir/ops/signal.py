"""Ops of signal processing."""

from dataclasses import dataclass

from nn2code.mir.errors import require
from nn2code.mir.kernels import signal as kernels
from nn2code.mir.op import Inference, Op
from nn2code.mir.types import FLOAT32, FLOAT64, TensorType


@dataclass(frozen=True)
class Fourier(Op):
    """The forward, unscaled discrete Fourier transform of (..., n, [real] or [real, imaginary]). It is complex."""

    onesided: bool = False
    """Whether it gives only the frequencies up to n / 2."""
    kernel = kernels.fourier

    def infer(self, sizes: Inference, x: TensorType) -> TensorType:
        require(x.dtype in (FLOAT32, FLOAT64) and x.rank >= 2 and x.shape[-1] in (1, 2), f"{x} is no signal")
        if self.onesided:
            sizes.at_least(x.shape[-2], 1, "the signal is empty")
        return TensorType(x.dtype, (*x.shape[:-2], x.shape[-2] // 2 + 1 if self.onesided else x.shape[-2], 2))

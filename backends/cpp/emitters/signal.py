"""Ops of signal processing."""

from nn2code.backends.cpp.registry import emits
from nn2code.backends.cpp.writer import Writer
from nn2code.mir import Value, ops
from nn2code.mir.dims import maximum, minimum, product

_LONGEST_IN_LANES, _MOST_LANES = 4096, 16  # as in fourier.cpp


@emits(ops.Fourier)
def fourier(out: Writer, op: ops.Fourier, x: Value, y: Value) -> None:
    # A length with a large prime factor is padded to a power of two, below four times itself.
    length, item = 4 * x.shape[-2], 2 * x.dtype.itemsize
    in_lanes = _MOST_LANES * (minimum(length, _LONGEST_IN_LANES) + 1) if product(x.shape[:-2]) != 1 else 0
    out.workspace(shared=3 * length * item, own=2 * maximum(length + 1, in_lanes) * item)
    out.call("fourier", "fourier", x, y)

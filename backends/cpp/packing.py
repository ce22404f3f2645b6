"""Puts weights into the order in which the kernels read them; see `kernels/packed.h`."""

import itertools
from collections.abc import Iterator

import numpy as np

from nn2code.backends.cpp.tuning.sizes import PANEL
from nn2code.backends.weights import CHUNK_BYTES
from nn2code.mir import ops
from nn2code.mir.types import FLOAT16, FLOAT32


def round_up(count: int, unit: int = PANEL) -> int:
    return count + -count % unit


def flush_subnormals(array: np.ndarray) -> np.ndarray:
    """Changes and gives back the array. Many processors are far slower on subnormal numbers."""
    if array.dtype != FLOAT16:  # whose subnormals are normal once widened
        array[np.abs(array.astype(FLOAT32, copy=False)) < np.finfo(FLOAT32).tiny] = 0
    return array


def pack_matrix(columns: np.ndarray) -> Iterator[np.ndarray]:
    """(columns, ...) as [columns / PANEL][depth][PANEL], in pieces."""
    depth = int(np.prod(columns.shape[1:]))
    at_once = round_up(max(CHUNK_BYTES // max(depth * columns.itemsize, 1), 1))
    for first in range(0, len(columns), at_once):
        piece = columns[first : first + at_once]
        padded = np.zeros((round_up(len(piece)), depth), columns.dtype)
        padded[: len(piece)].reshape(piece.shape)[...] = piece
        yield flush_subnormals(padded).reshape(len(padded) // PANEL, PANEL, depth).transpose(0, 2, 1)


def pack_groups(weights: np.ndarray, groups: int) -> Iterator[np.ndarray]:
    for group in np.split(weights, groups):
        yield from pack_matrix(group)


def pack_phases(weights: np.ndarray, op: ops.ConvTranspose) -> Iterator[np.ndarray]:
    """For each output position modulo the strides, the taps that reach it, last first."""
    for phases in itertools.product(*map(range, op.strides)):
        taps = weights
        for axis, (phase, stride, dilation) in enumerate(zip(phases, op.strides, op.dilations, strict=True), 1):
            reaching = np.flatnonzero(np.arange(weights.shape[axis]) * dilation % stride == phase)
            taps = taps.take(reaching[::-1], axis)
        yield from pack_groups(taps, op.groups)


def pack_vector(values: np.ndarray) -> np.ndarray:
    """With room for the kernels to read a whole vector from any channel on."""
    return flush_subnormals(np.pad(values.astype(FLOAT32), (0, PANEL)))

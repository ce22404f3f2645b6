"""Rounds a layer's weights so that their errors cancel on inputs that move together.

Each weight's error is handed on to those not yet rounded, as in GPTQ (Frantar et al., 2022). Channels move together as
the samples show; the pixels of a window are taken to, the more the nearer they are.
"""

import numpy as np

from nn2code.mir.types import FLOAT32, INT8

_NEIGHBOURS = 0.8
"""The correlation of two pixels side by side."""
_DAMPING = 0.02
_DEEPEST, _MOST_TAPS, _BLOCK = 2048, 128, 64


def round_filters(filters: np.ndarray, window: tuple[int, ...], rows: np.ndarray) -> np.ndarray:
    """`filters` is (groups, outputs, taps, inputs), in steps. `rows` are samples of the input's channels."""
    groups, outputs, taps, inputs = filters.shape
    spatial = np.eye(1)
    if 1 < taps <= _MOST_TAPS and window:
        places = np.indices(window).reshape(len(window), -1)
        spatial = _NEIGHBOURS ** np.linalg.norm(places[:, :, None] - places[:, None], axis=0)
    if groups == 1 and len(spatial) == taps and taps * inputs <= _DEEPEST:
        together = np.kron(spatial, _covariance(rows))
        return _with_feedback(filters.reshape(outputs, -1), together).reshape(filters.shape)
    by_window = np.moveaxis(filters, 2, 3)
    stored = _with_feedback(by_window.reshape(-1, len(spatial)), spatial)
    return np.ascontiguousarray(np.moveaxis(stored.reshape(by_window.shape), 3, 2))


def _covariance(rows: np.ndarray) -> np.ndarray:
    """Few rows for many channels show correlations that are not there, so those are shrunk."""
    centred = rows.astype(np.float64) - rows.mean(0, np.float64)
    found, trust = centred.T @ centred, len(rows) / sum(rows.shape)
    found = trust * found + (1 - trust) * np.diag(np.diag(found))
    return found / (np.diag(found).mean() or 1)


def _with_feedback(rows: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    depth = len(covariance)
    shares = np.linalg.cholesky(np.linalg.inv(covariance + _DAMPING * np.eye(depth))).T
    shares = (shares / np.diag(shares)[:, None]).astype(FLOAT32)
    wanted = np.array(rows.T, FLOAT32, order="C")
    stored, errors = np.empty(wanted.shape, INT8), np.empty_like(wanted[:_BLOCK])
    for first in range(0, depth, _BLOCK):
        end = min(first + _BLOCK, depth)
        for i in range(first, end):
            column = wanted[i] - shares[first:i, i] @ errors[: i - first]
            stored[i] = np.rint(column).clip(-127, 127)
            errors[i - first] = column - stored[i]
        wanted[end:] -= shares[first:end, end:].T @ errors[: end - first]
    return stored.T

"""Kernels that combine elements along axes."""

import numpy as np

from nn2code.mir.kernels.elementwise import widened


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.matmul(widened(a), widened(b)).astype(a.dtype, copy=False)


def reduce(x: np.ndarray, *, kind: str, axes: tuple[int, ...]) -> np.ndarray:
    if kind in ("max", "min"):
        ends = {"b": (False, True), "f": (-np.inf, np.inf)}.get(widened(x).dtype.kind)
        low, high = ends or (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        pick, start = (np.maximum, low) if kind == "max" else (np.minimum, high)
        return np.asarray(pick.reduce(widened(x), axes, keepdims=True, initial=start)).astype(x.dtype)
    whole = x.dtype.kind in "iu"
    total = (np.prod if kind == "prod" else np.sum)(x, axes, None if whole else np.float64, keepdims=True)
    if kind == "mean":
        count = int(np.prod([x.shape[axis] for axis in axes]))
        total = (total - np.fmod(total, count)) // count if whole else total / count
    return np.asarray(total).astype(x.dtype)


def arg_reduce(x: np.ndarray, *, kind: str, axis: int, last: bool = False) -> np.ndarray:
    pick = np.argmax if kind == "max" else np.argmin
    if last:
        return x.shape[axis] - 1 - pick(np.flip(x, axis), axis, keepdims=True).astype(np.int64)
    return pick(x, axis, keepdims=True).astype(np.int64)


def cumulate(
    x: np.ndarray, *, axis: int, kind: str = "sum", reverse: bool = False, exclusive: bool = False
) -> np.ndarray:
    y = (np.cumsum if kind == "sum" else np.cumprod)(widened(np.flip(x, axis) if reverse else x), axis).astype(x.dtype)
    if exclusive:
        y = np.roll(y, 1, axis)
        np.moveaxis(y, axis, 0)[:1] = kind == "prod"
    return np.flip(y, axis) if reverse else y


def determinant(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.det(x.astype(np.float64))).astype(x.dtype)


def softmax(x: np.ndarray, *, axes: tuple[int, ...], log: bool = False) -> np.ndarray:
    shifted = widened(x) - widened(x).max(axes, keepdims=True, initial=-np.inf)
    powers = np.exp(shifted)
    if not log:
        return (powers / powers.sum(axes, keepdims=True)).astype(x.dtype, copy=False)
    # The largest term is exactly 1. Summing the others apart keeps logarithms near 0 accurate.
    others = np.where(shifted == 0, 0, powers).sum(axes, keepdims=True)
    ties = (shifted == 0).sum(axes, keepdims=True) - 1
    return (shifted - np.log1p(others + ties.astype(others.dtype))).astype(x.dtype, copy=False)


def normalize(x: np.ndarray, *, axes: tuple[int, ...], epsilon: float, center: bool = True) -> np.ndarray:
    y = widened(x)
    if center:
        y = y - reduce(y, kind="mean", axes=axes)
    return (y / np.sqrt(reduce(y * y, kind="mean", axes=axes) + epsilon)).astype(x.dtype, copy=False)


def top_k(x: np.ndarray, *, axis: int, k: int, largest: bool = True) -> tuple[np.ndarray, np.ndarray]:
    if largest:  # a stable sort of the reversed axis, reversed, keeps equal values in their order
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(widened(x), axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(widened(x), axis, kind="stable")
    order = order[(slice(None),) * axis + (slice(k),)].astype(np.int64)
    return np.take_along_axis(x, order, axis), order

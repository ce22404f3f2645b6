"""Convolution and pooling: channels last, with any number of spatial axes."""

import numpy as np

from nn2code.mir.kernels.elementwise import widened
from nn2code.mir.kernels.movement import pad

Sizes = tuple[int, ...]


def window_taps(
    x: np.ndarray, fill: float, window: Sizes, strides: Sizes, dilations: Sizes, before: Sizes, after: Sizes
) -> list[tuple[Sizes, np.ndarray]]:
    """For each position in the window, the pixel that it covers for every output."""
    x = pad(x, np.array(fill, x.dtype), before=(0, *before, 0), after=(0, *after, 0))
    axes = list(zip(x.shape[1:-1], window, strides, dilations, strict=True))
    counts = [(n - (k - 1) * d - 1) // s + 1 for n, k, s, d in axes]
    taps = []
    for tap in np.ndindex(*window):
        spans = [slice(t * d, t * d + m * s, s) for t, m, (_, _, s, d) in zip(tap, counts, axes, strict=True)]
        taps.append((tap, x[tuple([slice(None), *spans])]))
    return taps


def mix_channels(pixels: np.ndarray, weights: np.ndarray, groups: int) -> np.ndarray:
    """Pixels (..., channels) times weights (outputs, channels / groups)."""
    outputs, depth = weights.shape
    if depth == 1 and outputs == groups:
        return pixels * weights[:, 0]
    rows = pixels.reshape(-1, groups, depth).transpose(1, 0, 2)
    mixed = rows @ weights.reshape(groups, outputs // groups, depth).transpose(0, 2, 1)
    return mixed.transpose(1, 0, 2).reshape(*pixels.shape[:-1], outputs)


def conv(
    x: np.ndarray,
    weights: np.ndarray,
    *,
    strides: Sizes,
    dilations: Sizes,
    padding_before: Sizes,
    padding_after: Sizes,
    groups: int = 1,
) -> np.ndarray:
    w = widened(weights)
    taps = window_taps(widened(x), 0, w.shape[1:-1], strides, dilations, padding_before, padding_after)
    y = np.zeros((*taps[0][1].shape[:-1], len(w)), w.dtype)
    for tap, pixels in taps:
        y += mix_channels(pixels, np.ascontiguousarray(np.moveaxis(w, 0, -2)[tap]), groups)
    return y.astype(x.dtype, copy=False)


def conv_transpose(
    x: np.ndarray,
    weights: np.ndarray,
    *,
    strides: Sizes,
    dilations: Sizes,
    padding_before: Sizes,
    padding_after: Sizes,
    groups: int = 1,
) -> np.ndarray:
    w = widened(weights)
    axes = list(zip(x.shape[1:-1], w.shape[1:-1], strides, dilations, strict=True))
    full = [(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in axes]
    y = np.zeros((len(x), *full, len(w)), w.dtype)
    for tap in np.ndindex(*w.shape[1:-1]):
        spans = [slice(t * d, t * d + n * s, s) for t, (n, _, s, d) in zip(tap, axes, strict=True)]
        y[(slice(None), *spans)] += mix_channels(widened(x), np.ascontiguousarray(np.moveaxis(w, 0, -2)[tap]), groups)
    before, after = (0, *(-p for p in padding_before), 0), (0, *(-p for p in padding_after), 0)
    return pad(y, np.zeros((), y.dtype), before=before, after=after).astype(x.dtype, copy=False)


def overlap_add(
    x: np.ndarray,
    *,
    window: Sizes,
    image: Sizes,
    strides: Sizes,
    dilations: Sizes,
    padding_before: Sizes,
    padding_after: Sizes,
) -> np.ndarray:
    padded = [size + a + b for size, a, b in zip(image, padding_before, padding_after, strict=True)]
    counts = [(n - (k - 1) * d - 1) // s + 1 for n, k, s, d in zip(padded, window, strides, dilations, strict=True)]
    y = np.zeros((len(x), *padded), widened(x).dtype)
    for number, tap in enumerate(np.ndindex(*window)):
        spans = [slice(t * d, t * d + n * s, s) for t, n, s, d in zip(tap, counts, strides, dilations, strict=True)]
        y[(slice(None), *spans)] += widened(x[:, number]).reshape(len(x), *counts)
    inside = [slice(first, first + size) for first, size in zip(padding_before, image, strict=True)]
    return y[(slice(None), *inside)].astype(x.dtype)


def lowest(dtype: np.dtype) -> float:
    return np.iinfo(dtype).min if dtype.kind in "iu" else float(np.finfo(dtype).min)


def pool(
    x: np.ndarray,
    *,
    kind: str,
    window: Sizes,
    strides: Sizes,
    dilations: Sizes,
    padding_before: Sizes,
    padding_after: Sizes,
    counted_padding: tuple[tuple[int, int], ...] = (),
) -> np.ndarray:
    wide = widened(x)
    start = lowest(wide.dtype) if kind == "max" else 0
    taps = window_taps(wide, start, window, strides, dilations, padding_before, padding_after)
    y = np.full(taps[0][1].shape, start, wide.dtype)
    for _, pixels in taps:
        (np.fmax if kind == "max" else np.add)(y, pixels, out=y)
    if kind == "average":
        counts = np.ones((), np.int64)
        for axis, (k, s, d, before) in enumerate(zip(window, strides, dilations, padding_before, strict=True)):
            counted = counted_padding[axis] if counted_padding else (0, 0)
            first = np.arange(y.shape[axis + 1]) * s - before
            low = np.maximum(first, -counted[0])
            high = np.minimum(first + (k - 1) * d + 1, x.shape[axis + 1] + counted[1])
            counts = np.multiply.outer(counts, (first - low) // d - (first - high) // d)
        y = y / counts[..., None].astype(y.dtype)
    return y.astype(x.dtype, copy=False)


def pool_indices(
    x: np.ndarray, *, window: Sizes, strides: Sizes, dilations: Sizes, padding_before: Sizes, padding_after: Sizes
) -> np.ndarray:
    x = widened(x)
    geometry = (window, strides, dilations, padding_before, padding_after)
    plane = np.arange(np.prod(x.shape[1:-1], dtype=np.int64)).reshape(1, *x.shape[1:-1], 1)
    taps = window_taps(x, lowest(x.dtype), *geometry)
    best = np.full(taps[0][1].shape, lowest(x.dtype), x.dtype)
    found = np.full(best.shape, -1, np.int64)
    for (_, pixels), (_, places) in zip(taps, window_taps(plane, -1, *geometry), strict=True):
        found = np.where((pixels > best) | ((found < 0) & (pixels == best)), places, found)
        best = np.fmax(best, pixels)
    return found


def local_response_norm(
    x: np.ndarray, *, axis: int, before: int, after: int, alpha: float, beta: float, bias: float
) -> np.ndarray:
    wide = np.moveaxis(widened(x), axis, -1)
    squares = np.pad(wide * wide, [(0, 0)] * (x.ndim - 1) + [(before, after)])
    total = sum(squares[..., i : i + wide.shape[-1]] for i in range(before + after + 1))
    return np.moveaxis(wide * (bias + alpha * total) ** -beta, -1, axis).astype(x.dtype)

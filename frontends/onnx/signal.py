"""Fourier transforms and filter banks. A complex number is a last axis of size 2."""

from nn2code.frontends.onnx.arguments import integer, scalar, size
from nn2code.frontends.onnx.registry import converts
from nn2code.frontends.onnx.tensors import element_type
from nn2code.mir import Builder, Dim, InvalidModel, Value, ops, require
from nn2code.mir.dims import minimum
from nn2code.mir.layers import widened
from nn2code.mir.types import FLOAT64


def _fitted(b: Builder, x: Value, length: Dim, parts: int = 2) -> Value:
    """A real or complex signal with so many parts, cut or filled up with zeros."""
    x = b.narrow(x, -2, 0, minimum(x.shape[-2], length))
    return b.pad(x, [0] * x.rank, [0] * (x.rank - 2) + [length - x.shape[-2], parts - x.shape[-1]])


def _transform(b: Builder, x: Value, length: Dim, *, inverse: bool, onesided: bool) -> Value:
    if not inverse:
        return b.add(ops.Fourier(onesided), _fitted(b, x, length, 1 if x.shape[-1] == 1 else 2))
    if onesided:
        half = _fitted(b, x, length // 2 + 1)
        mirrored = b.reverse(b.narrow(half, -2, 1, length - half.shape[-2]), -2)
        x = b.concat([half, b.apply("mul", mirrored, b.constant([1, -1], x.dtype))], -2)
    x = _fitted(b, x, length)
    # Swapping the real and imaginary parts before and after turns the transform around.
    y = b.apply("div", b.reverse(b.add(ops.Fourier(), b.reverse(x, -1)), -1), b.sizes(length, x.dtype))
    return b.narrow(y, -1, 0, 1) if onesided else y


@converts("DFT", since=17)
def dft_17(
    b: Builder, x: Value, length: Value | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Value:
    require(x.axis(axis) < x.rank - 1, "the last axis holds the real and imaginary parts")
    signal = b.move_axis(widened(b, x), axis, -2)
    natural = 2 * (signal.shape[-2] - 1) if inverse and onesided else signal.shape[-2]
    count = size(b, length, low=1) if length else natural
    y = _transform(b, signal, count, inverse=bool(inverse), onesided=bool(onesided))
    return b.cast(b.move_axis(y, -2, axis), x.dtype)


@converts("DFT", since=20)
def dft(
    b: Builder, x: Value, length: Value | None = None, axis: Value | None = None, *, inverse: int = 0, onesided: int = 0
) -> Value:
    chosen = integer(axis, "axis") if axis else -2
    return dft_17(b, x, length, axis=chosen, inverse=inverse, onesided=onesided)


@converts("STFT")
def stft(
    b: Builder, x: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Value:
    signal, hop = widened(b, b.unsqueeze(x, [2]) if x.rank == 2 else x), size(b, step, low=1)
    if window:
        count = window.shape[0]
    elif length:
        count = size(b, length, low=1)
    else:
        raise InvalidModel("it needs a window or a frame length")
    starts = b.apply("mul", b.iota((signal.shape[1] - count) // hop + 1), b.sizes(hop))
    frames = b.gather(signal, b.apply("add", b.unsqueeze(starts, [1]), b.iota(count)), 1)
    if window:
        frames = b.apply("mul", frames, b.unsqueeze(widened(b, window), [1]))
    return b.cast(_transform(b, frames, count, inverse=False, onesided=bool(onesided)), x.dtype)


@converts("MelWeightMatrix")
def mel_weights(
    b: Builder, bands: Value, length: Value, rate: Value, low: Value, high: Value, *, output_datatype: int = 1
) -> Value:
    count, bins = size(b, bands, low=0), size(b, length, low=0) // 2 + 1
    length, rate, low, high = (b.cast(scalar(b, x), FLOAT64) for x in (length, rate, low, high))
    # The mel scale is log(1 + hertz / 700) times a factor that cancels here.
    low, high = (b.apply("log1p", b.apply("div", hertz, 700)) for hertz in (low, high))
    step = b.apply("div", b.apply("sub", high, low), b.sizes(count + 2, FLOAT64))
    mels = b.apply("add", b.apply("mul", b.cast(b.iota(count + 2), FLOAT64), step), low)
    hertz = b.apply("mul", b.apply("expm1", mels), 700)
    edges = b.apply("floor", b.apply("div", b.apply("mul", hertz, b.apply("add", length, 1)), rate))
    left, centre, right = (b.narrow(edges, 0, first, count) for first in range(3))
    at = b.unsqueeze(b.cast(b.iota(bins), FLOAT64), [1])
    foot = b.apply("where", b.apply("less", at, centre), left, right)
    slope = b.apply("div", b.apply("sub", at, foot), b.apply("sub", centre, foot))
    inside = b.apply("bit_and", b.apply("greater", at, left), b.apply("less", at, right))
    weights = b.apply("where", b.apply("equal", at, centre), 1, b.apply("where", inside, slope, 0))
    return b.cast(weights, element_type(output_datatype))

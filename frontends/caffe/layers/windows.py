"""Convolution and pooling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nn2code.frontends.caffe.registry import Call, converts
from nn2code.frontends.caffe_shared.schema import Message
from nn2code.frontends.caffe_shared.tensors import as_matrix, fixed, require_rank
from nn2code.mir import Builder, Dim, Unsupported, Value, layers, ops, require
from nn2code.mir.dims import product

_MOST_TAPS = 4096
_MOST_PYRAMID_LEVELS = 16


def _per_axis(p: Message, name: str, axes: int, default: int | None) -> list[int]:
    """A setting that is given once, once for each axis, or as `_h` and `_w`."""
    stem = name.removesuffix("_size")
    value = getattr(p, name)
    values = ([value] if p.HasField(name) else []) if isinstance(value, int) else list(value)
    if name != "dilation" and (p.HasField(f"{stem}_h") or p.HasField(f"{stem}_w")):
        require(not values, f"has both {name} and {stem}_h or {stem}_w")
        require(axes == 2, f"{stem}_h and {stem}_w need two spatial axes, not {axes}")
        return [getattr(p, f"{stem}_h"), getattr(p, f"{stem}_w")]
    values = values or ([] if default is None else [default])
    require(values, f"needs {name}")
    require(len(values) in (1, axes), f"has {len(values)} values of {name} for {axes} spatial axes")
    return values * (axes // len(values))


@dataclass(frozen=True)
class _Window:
    """A convolution's settings."""

    axis: int
    size: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]

    @staticmethod
    def of(p: Message, x: Value) -> "_Window":
        axis = x.axis(p.axis)
        axes = x.rank - axis - 1
        require(axes > 0, f"{x.type} has no spatial axis after axis {axis}")
        settings = (("kernel_size", None), ("stride", 1), ("dilation", 1), ("pad", 0))
        window = _Window(axis, *(_per_axis(p, name, axes, default) for name, default in settings))
        require(all(window.size + window.strides + window.dilations), "windows, strides and dilations must be positive")
        return window

    def images(self, b: Builder, x: Value) -> Value:
        """`x` with one batch axis, and its channels last."""
        return b.channels_last(b.reshape(x, (product(x.shape[: self.axis]), *x.shape[self.axis :])))

    def restore(self, b: Builder, images: Value, x: Value) -> Value:
        y = b.channels_first(images)
        return b.reshape(y, x.shape[: self.axis] + y.shape[1:])

    def after(self, sizes: Sequence[Dim]) -> list[int]:
        """Caffe's size rounds toward zero, so a window that sticks out by less than a stride gives one result."""
        pads = []
        for size, k, stride, dilation, pad in zip(
            sizes, self.size, self.strides, self.dilations, self.pads, strict=True
        ):
            excess = (k - 1) * dilation + 1 - size - 2 * pad
            pads.append(pad + excess if isinstance(excess, int) and 0 < excess < stride else pad)
        return pads


def _convolve(c: Call, bottoms: Sequence[Value], outputs: int, groups: int, transposed: bool = False) -> list[Value]:
    b, window = c.b, _Window.of(c.param, bottoms[0])
    channels = bottoms[0].shape[window.axis]
    require(outputs > 0, "needs num_output")
    divides = groups > 0 and outputs % groups == 0 and (not isinstance(channels, int) or channels % groups == 0)
    require(divides, f"{groups} groups do not divide {channels} channels and {outputs} outputs")
    shape = (channels, outputs // groups) if transposed else (outputs, channels // groups)
    weights = b.channels_last(c.next_weight((*shape, *window.size), "weight_filler"))
    if transposed:
        weights = layers.swap_filter_channels(b, weights, groups)
    bias = c.next_weight([outputs], "bias_filler") if c.param.bias_term else None
    tops = []
    for x in bottoms:
        require_rank(x, bottoms[0].rank)
        y = layers.conv(
            b,
            window.images(b, x),
            weights,
            bias,
            strides=window.strides,
            dilations=window.dilations,
            before=window.pads,
            after=window.pads if transposed else window.after(x.shape[window.axis + 1 :]),
            groups=groups,
            transposed=transposed,
        )
        tops.append(window.restore(b, y, x))
    return tops


@converts("Convolution", param="convolution_param")
def convolution(c: Call, x: Value, *more: Value) -> list[Value]:
    return _convolve(c, [x, *more], c.param.num_output, c.param.group)


@converts("Deconvolution", param="convolution_param")
def deconvolution(c: Call, x: Value, *more: Value) -> list[Value]:
    return _convolve(c, [x, *more], c.param.num_output, c.param.group, transposed=True)


@converts("ConvolutionDepthwise", "DepthwiseConvolution", param="convolution_param", origin="MobileNet forks")
def depthwise_convolution(c: Call, x: Value) -> list[Value]:
    [channels] = fixed((x.shape[x.axis(c.param.axis)],), "the number of channels")
    return _convolve(c, [x], c.param.num_output or channels, c.param.group if c.param.group > 1 else channels)


@converts("Im2col", param="convolution_param")
def im2col(c: Call, x: Value) -> Value:
    b, window = c.b, _Window.of(c.param, x)
    if np.prod(window.size, dtype=float) > _MOST_TAPS:
        raise Unsupported(f"the window has more than {_MOST_TAPS} taps, which is the limit")
    padded = b.pad(window.images(b, x), (0, *window.pads, 0), (0, *window.after(x.shape[window.axis + 1 :]), 0))
    taps = []
    for tap in np.ndindex(*window.size):
        pixels = padded
        for axis, (t, k, stride, d) in enumerate(
            zip(tap, window.size, window.strides, window.dilations, strict=True), 1
        ):
            pixels = b.narrow(pixels, axis, t * d, (padded.shape[axis] - (k - 1) * d - 1) // stride + 1, stride)
        taps.append(pixels)
    y = b.stack(taps, -1)
    return window.restore(b, b.reshape(y, (*y.shape[:-2], product(y.shape[-2:]))), x)


def _pool_kind(p: Message) -> str:
    if p.pool == p.STOCHASTIC:
        raise Unsupported("stochastic pooling is not supported")
    return "max" if p.pool == p.MAX else "average"


def _pool(
    b: Builder,
    kind: str,
    x: Value,
    size: Sequence[int],
    strides: list[int],
    pads: list[int],
    rounds_up: bool = True,
    with_mask: bool = False,
) -> list[Value]:
    """The pooled image, and if asked the place in its plane that each maximum came from."""
    require(all(pad < k for pad, k in zip(pads, size, strict=True)), "the padding must be smaller than the window")
    after: Sequence[Dim] = pads
    if rounds_up:
        axes = zip(x.shape[2:], size, strides, pads, strict=True)
        after = [layers.round_up_padding(n, k, s, pad, pad, drop_last=any(pads)) for n, k, s, pad in axes]
    images, counted = b.channels_last(x), [(pad, pad) for pad in pads]
    y = layers.pool(b, kind, images, size, strides=strides, before=pads, after=after, counted_padding=counted)
    if not with_mask:
        return [b.channels_first(y)]
    places = b.add(ops.PoolIndices(*layers.geometry(images, strides, None, pads, after), tuple(size)), images)
    return [b.channels_first(y), b.channels_first(b.cast(places, x.dtype))]


@converts("Pooling", param="pooling_param")
def pooling(c: Call, x: Value) -> list[Value]:
    b, p, kind = c.b, c.param, _pool_kind(c.param)
    require_rank(x, 4)
    for stem in ("kernel", "stride", "pad"):
        require(p.HasField(f"{stem}_h") == p.HasField(f"{stem}_w"), f"needs both {stem}_h and {stem}_w, or neither")
    strides, pads = _per_axis(p, "stride", 2, 1), _per_axis(p, "pad", 2, 0)
    if p.global_pooling:
        require(not p.HasField("kernel_size") and not p.HasField("kernel_h"), "global pooling takes no window")
        require((strides, pads) == ([1, 1], [0, 0]), "global pooling takes no stride or padding")
        if c.tops == 1 and kind == "average":
            return [b.reduce("mean", x, (2, 3), keep=True)]
        if c.tops == 1 and not all(isinstance(size, int) for size in x.shape[2:]):
            lowest = float(np.finfo(np.float32).min)  # in place of NaN, which a reduction would pass on
            return [b.reduce("max", b.apply("where", b.apply("greater", x, lowest), x, lowest), (2, 3), keep=True)]
    size = fixed(x.shape[2:], "the size of a global mask") if p.global_pooling else _per_axis(p, "kernel_size", 2, None)
    rounds_up = p.ceil_mode and p.round_mode == p.CEIL
    return _pool(b, kind, x, size, strides, pads, rounds_up, with_mask=c.tops > 1 and kind == "max")


@converts("SPP", param="spp_param")
def spatial_pyramid_pooling(c: Call, x: Value) -> Value:
    b, height = c.b, c.param.pyramid_height
    require_rank(x, 4)
    require(0 < height <= _MOST_PYRAMID_LEVELS, f"pyramid_height must be from 1 to {_MOST_PYRAMID_LEVELS}")
    sizes, levels = fixed(x.shape[2:], "the height and width"), []
    for bins in (2**level for level in range(height)):
        window = [-(-size // bins) for size in sizes]
        pads = [(k * bins - size + 1) // 2 for k, size in zip(window, sizes, strict=True)]
        levels += _pool(b, _pool_kind(c.param), x, window, window, pads)
    return levels[0] if height == 1 else b.concat([as_matrix(b, level, 1) for level in levels], 1)

"""Convolution and pooling."""

from collections.abc import Sequence
from dataclasses import dataclass

from nn2code.frontends.onnx.arguments import Ints, choice, sizes
from nn2code.frontends.onnx.registry import Site, converts
from nn2code.mir import Builder, Dim, Value, layers, ops, require
from nn2code.mir.dims import at_most, differ, maximum, product
from nn2code.mir.layers import widened
from nn2code.mir.types import INT64

_ODD_PIXEL_FIRST = {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": False, "SAME_LOWER": True}


@dataclass(frozen=True)
class Geometry:
    """How a window moves over the spatial axes."""

    strides: list[int]
    dilations: list[int]
    before: list[Dim]
    after: list[Dim]
    spans: list[Dim]
    """The window's sizes with its dilation."""

    @property
    def keywords(self) -> dict:
        """As `layers.conv` and `layers.pool` take it."""
        return {"strides": self.strides, "dilations": self.dilations, "before": self.before, "after": self.after}


def geometry(
    image: Sequence[Dim],
    window: Sequence[Dim],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Geometry:
    """ONNX's attributes as plain padding, for an image with these spatial sizes."""
    rank = len(image)
    strides, dilations = list(strides or [1] * rank), list(dilations or [1] * rank)
    odd_first = choice(auto_pad, _ODD_PIXEL_FIRST, "auto_pad")
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
    fits = rank > 0 and len(window) == len(strides) == len(dilations) == rank and len(pads) == 2 * rank
    require(fits, f"a window of {list(window)} with its strides, dilations and pads does not fit {rank} spatial axes")
    positive = min(*strides, *dilations) > 0 and not any(at_most(k, 0) for k in window)
    require(positive, "windows, strides and dilations must be positive")
    spans = [(k - 1) * d + 1 for k, d in zip(window, dilations, strict=True)]
    before: list[Dim] = list(pads[:rank])
    after: list[Dim] = list(pads[rank:])
    for axis, (size, span, stride) in enumerate(zip(image, spans, strides, strict=True)):
        if odd_first is not None:
            before[axis], after[axis] = layers.same_padding(size, span, stride, odd_first=odd_first)
        elif ceil_mode:
            assert isinstance(span, int)  # only pooling rounds up
            after[axis] = layers.round_up_padding(size, span, stride, pads[axis], pads[rank + axis], drop_last=True)
    return Geometry(strides, dilations, before, after, spans)


@converts("Conv")
def conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    g = geometry(x.shape[2:], _window(weights, kernel_shape), strides, dilations, pads, auto_pad)
    return b.channels_first(
        layers.conv(b, b.channels_last(x), b.channels_last(weights), bias, groups=group, **g.keywords)
    )


def _window(weights: Value, kernel_shape: Ints) -> Sequence[Dim]:
    window = weights.shape[2:]
    fits = not kernel_shape or (len(kernel_shape) == len(window) and not any(map(differ, kernel_shape, window)))
    require(fits, f"kernel_shape {kernel_shape} does not fit weights {weights.type}")
    return window


@converts("ConvTranspose")
def conv_transpose(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    image = x.shape[2:]
    is_same = choice(auto_pad, _ODD_PIXEL_FIRST, "auto_pad") is not None
    g = geometry(image, _window(weights, kernel_shape), strides, dilations, None if auto_pad == "VALID" else pads)
    require(
        len(output_padding or image) == len(image) <= len(output_shape or image),
        f"its output sizes do not fit {x.type}",
    )
    for axis, (size, extra) in enumerate(zip(image, output_padding or [0] * len(image), strict=True)):
        full = (size - 1) * g.strides[axis] + g.spans[axis]
        g.after[axis] -= extra
        if output_shape or is_same:
            wanted = output_shape[axis - len(image)] if output_shape else size * g.strides[axis]
            cut = maximum(full + extra - wanted, 0)
            g.before[axis] = cut // 2 if auto_pad == "SAME_UPPER" else cut - cut // 2
            g.after[axis] = (full - wanted if output_shape else cut - extra) - g.before[axis]
    filters = layers.swap_filter_channels(b, b.channels_last(weights), group)
    y = layers.conv(b, b.channels_last(x), filters, bias, groups=group, transposed=True, **g.keywords)
    return b.channels_first(y)


@converts("MaxPool")
def max_pool(
    b: Builder,
    x: Value,
    *,
    site: Site,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> list[Value]:
    g, pixels = geometry(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode), b.channels_last(x)
    y = b.channels_first(layers.pool(b, "max", pixels, kernel_shape, **g.keywords))
    if not site.wants(1):
        return [y]
    places = b.channels_first(
        b.add(ops.PoolIndices(*layers.geometry(pixels, **g.keywords), tuple(kernel_shape)), pixels)
    )
    plane = product(x.shape[2:])
    if storage_order:
        column_major = b.transpose(b.reshape(b.iota(plane), x.shape[:1:-1]), reversed(range(x.rank - 2)))
        places = b.gather(b.reshape(column_major, [plane]), places)
    planes = b.reshape(b.iota(x.shape[0] * x.shape[1]), x.shape[:2] + (1,) * (x.rank - 2))
    return [y, b.apply("add", places, b.apply("mul", planes, b.sizes(plane)))]


@converts("AveragePool")
def average_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    g = geometry(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    declared = geometry(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)  # without the overhang
    counted = list(zip(declared.before, declared.after, strict=True)) if count_include_pad else []
    y = layers.pool(b, "average", b.channels_last(x), kernel_shape, counted_padding=counted, **g.keywords)
    return b.channels_first(y)


def _magnitudes(b: Builder, x: Value, p: float) -> Value:
    x = widened(b, x)
    return b.apply("mul", x, x) if p == 2 else b.apply("pow", b.apply("abs", x), p)


def _root(b: Builder, x: Value, p: float) -> Value:
    return b.apply("sqrt", x) if p == 2 else b.apply("pow", x, 1 / p)


@converts("LpPool")
def lp_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: float = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    g = geometry(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    total = layers.pool(b, "sum", _magnitudes(b, b.channels_last(x), p), kernel_shape, **g.keywords)
    return b.channels_first(b.cast(_root(b, total, p), x.dtype))


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, x: Value, *, site: Site) -> Value:
    return b.reduce("max" if site.op == "GlobalMaxPool" else "mean", x, range(2, x.rank), keep=True)


@converts("GlobalLpPool")
def global_lp_pool(b: Builder, x: Value, *, p: float = 2) -> Value:
    return b.cast(_root(b, b.reduce("sum", _magnitudes(b, x, p), range(2, x.rank), keep=True), p), x.dtype)


@converts("MaxUnpool")
def max_unpool(
    b: Builder,
    x: Value,
    places: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    g = geometry(x.shape[2:], kernel_shape, strides, None, pads)
    image = [(n - 1) * g.strides[i] + g.spans[i] - g.before[i] - g.after[i] for i, n in enumerate(x.shape[2:])]
    shape = sizes(b, output_shape, low=0, count=x.rank) if output_shape else (*x.shape[:2], *image)
    zeros = b.full([product(shape)], 0, x.dtype)
    return b.reshape(b.add(ops.ScatterElements(0), zeros, b.reshape(places, [-1]), b.reshape(x, [-1])), shape)


@converts("Col2Im")
def column_to_image(
    b: Builder,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    image, block = sizes(b, image_shape, low=0), sizes(b, block_shape, low=1)
    g = geometry(image, [1] * len(block), strides, dilations, pads)
    require(x.rank == 3, f"its input must have three axes, not {x.type}")
    op = ops.OverlapAdd(
        tuple(g.strides), tuple(g.dilations), tuple(g.before), tuple(g.after), tuple(block), tuple(image)
    )
    planes = (x.shape[0], x.shape[1] // product(block))
    taps = b.reshape(x, (product(planes), product(block), product(op.counts)))
    return b.reshape(b.add(op, taps), (*planes, *image))


@converts("RoiAlign")
def roi_align(
    b: Builder,
    x: Value,
    boxes: Value,
    batches: Value,
    *,
    site: Site,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    coordinates = coordinate_transformation_mode or ("half_pixel" if site.opset >= 16 else "output_half_pixel")
    aligned = choice(coordinates, {"half_pixel": True, "output_half_pixel": False}, "coordinate mode")
    kind = choice(mode.lower(), {"avg": "average", "max": "max"}, "mode")
    op = ops.RoiAlign((output_height, output_width), spatial_scale, max(sampling_ratio, 0), aligned, kind)
    return b.channels_first(b.add(op, b.channels_last(x), boxes, b.cast(batches, INT64)))


@converts("MaxRoiPool")
def max_roi_pool(
    b: Builder, x: Value, regions: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    batches, boxes = b.split(regions, 1, [1, 4])
    require(len(pooled_shape) == 2, f"pooled_shape {pooled_shape} is no height and width")
    height, width = pooled_shape
    op = ops.RoiPool((height, width), spatial_scale)
    return b.channels_first(b.add(op, b.channels_last(x), boxes, b.cast(b.squeeze(batches, [1]), INT64)))

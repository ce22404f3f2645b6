"""Windowed ops. Images are (batch, *spatial, channels), and weights (outputs, *window, channels / groups)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from nn2code.mir.dims import Dim, Shape, product
from nn2code.mir.errors import InvalidModel, Unsupported, require
from nn2code.mir.kernels import resize, windows
from nn2code.mir.op import Inference, Op, moved, require_axes
from nn2code.mir.types import BOOL, FLOAT32, HALVES, INT64, TensorType, is_float


def require_weights(x: TensorType, weights: TensorType) -> None:
    """Weights have the input's type, or are 16-bit floats beside float32."""
    fits = weights.dtype == x.dtype or (x.dtype == FLOAT32 and weights.dtype in HALVES)
    require(fits, f"weights of {weights} do not fit an input of {x}")


@dataclass(frozen=True)
class Windowed(Op):
    """Sizes round down, always. Padding may be negative, which crops."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding_before: Shape
    padding_after: Shape

    def spans(self, x: TensorType, window: Shape) -> Shape:
        """The window's sizes with its dilation."""
        lengths = {
            len(part) for part in (window, self.strides, self.dilations, self.padding_before, self.padding_after)
        }
        require(lengths == {x.rank - 2} and x.rank > 2, f"a window of {list(window)} does not fit {x}")
        positive = all(isinstance(n, int) and n > 0 for n in (*window, *self.strides, *self.dilations))
        require(positive, "windows, strides and dilations must be fixed and positive")
        return tuple((k - 1) * d + 1 for k, d in zip(window, self.dilations, strict=True))

    def slid(self, sizes: Inference, x: TensorType, window: Shape) -> Shape:
        """The result's batch and spatial sizes."""
        shape = [x.shape[0]]
        for axis, span in enumerate(self.spans(x, window)):
            padded = x.shape[axis + 1] + self.padding_before[axis] + self.padding_after[axis]
            sizes.at_least(padded, span, "the padded input is smaller than the window")
            shape.append((padded - span) // self.strides[axis] + 1)
        return tuple(shape)


@dataclass(frozen=True)
class OverlapAdd(Windowed):
    """Takes (planes, taps, blocks), and adds each value to the pixel of (planes, *image) that its tap covers."""

    window: Shape
    image: Shape
    kernel = windows.overlap_add

    @property
    def counts(self) -> Shape:
        """Of the blocks on each axis."""
        axes = zip(
            self.image, self.padding_before, self.padding_after, self.window, self.dilations, self.strides, strict=True
        )
        return tuple((size + before + after - (k - 1) * d - 1) // s + 1 for size, before, after, k, d, s in axes)

    def infer(self, sizes: Inference, x: TensorType) -> TensorType:
        require(
            x.rank == 3 and len(self.window) == len(self.image), f"a window of {list(self.window)} does not fit {x}"
        )
        for amount in (*self.padding_before, *self.padding_after, *self.counts):
            sizes.at_least(amount, 0, "the padding or the number of blocks is negative")
        sizes.same(x.shape[1], product(self.window), "the numbers of taps")
        sizes.same(x.shape[2], product(self.counts), "the numbers of blocks")
        return x.with_shape((x.shape[0], *self.image))


@dataclass(frozen=True)
class Filtered(Windowed):
    groups: int = 1

    def output_channels(self, sizes: Inference, x: TensorType, weights: TensorType) -> Dim:
        if not weights.is_static:
            raise Unsupported(f"its weights must have a fixed shape, not {weights}", hint="try --input-dim")
        if weights.rank != x.rank or x.rank < 3 or weights.size == 0:
            raise InvalidModel(f"weights {weights} do not fit {x}")
        outputs = weights.shape[0]
        require(self.groups > 0 and outputs % self.groups == 0, f"{self.groups} groups do not divide {outputs} outputs")
        sizes.same(x.shape[-1], weights.shape[-1] * self.groups, "the channels of the input and the weights")
        return outputs


@dataclass(frozen=True)
class Conv(Filtered):
    """Takes an image and weights. A bias is an `add` after it."""

    kernel = windows.conv

    def infer(self, sizes: Inference, x: TensorType, weights: TensorType) -> TensorType:
        require(is_float(x.dtype), f"a convolution takes floats, not {x}")
        require_weights(x, weights)
        channels = self.output_channels(sizes, x, weights)
        return x.with_shape((*self.slid(sizes, x, weights.shape[1:-1]), channels))

    def multiply_adds(self, inputs: Sequence[TensorType], result: TensorType) -> Dim:
        return result.size * product(inputs[1].shape[1:])


@dataclass(frozen=True)
class ConvTranspose(Filtered):
    """Pixel `i` adds tap `t` to output `i * stride + t * dilation - padding_before`.

    Padding crops the result, so output padding is negative `padding_after`.
    """

    kernel = windows.conv_transpose

    def spread(self, sizes: Inference, x: TensorType, window: Shape) -> Shape:
        """The result's batch and spatial sizes."""
        shape = [x.shape[0]]
        for axis, span in enumerate(self.spans(x, window)):
            sizes.at_least(x.shape[axis + 1], 1, "the input is empty")
            full = (x.shape[axis + 1] - 1) * self.strides[axis] + span
            shape.append(full - self.padding_before[axis] - self.padding_after[axis])
            sizes.at_least(shape[-1], 0, "the padding is larger than the result")
        return tuple(shape)

    def infer(self, sizes: Inference, x: TensorType, weights: TensorType) -> TensorType:
        require(is_float(x.dtype), f"a convolution takes floats, not {x}")
        require_weights(x, weights)
        channels = self.output_channels(sizes, x, weights)
        return x.with_shape((*self.spread(sizes, x, weights.shape[1:-1]), channels))

    def multiply_adds(self, inputs: Sequence[TensorType], result: TensorType) -> Dim:
        return product(inputs[0].shape[:-1]) * inputs[1].size


@dataclass(frozen=True)
class PoolOp(Windowed):
    """A maximum skips NaN, and that of an empty window is the lowest finite value."""

    kind: str  # "max", "average" or "sum"
    window: tuple[int, ...]
    counted_padding: tuple[tuple[Dim, Dim], ...] = ()
    """For each axis, how many pixels before and after the image an average counts. Empty counts none."""
    kernel = windows.pool

    def infer(self, sizes: Inference, x: TensorType) -> TensorType:
        require(self.kind in ("max", "average", "sum"), f"no pooling is called {self.kind}")
        require(is_float(x.dtype) or (self.kind != "average" and x.dtype != BOOL), f"cannot pool {x.dtype.name}")
        require(len(self.counted_padding) in (0, len(self.window)), "the counted padding does not fit the window")
        return x.with_shape((*self.slid(sizes, x, self.window), x.shape[-1]))


@dataclass(frozen=True)
class PoolIndices(Windowed):
    """Where in its image's plane, counted row by row, each window's first maximum lies; -1 if it is empty."""

    window: tuple[int, ...]
    kernel = windows.pool_indices

    def infer(self, sizes: Inference, x: TensorType) -> TensorType:
        require(x.dtype != BOOL, "cannot pool booleans")
        return TensorType(INT64, (*self.slid(sizes, x, self.window), x.shape[-1]))


@dataclass(frozen=True)
class LocalResponseNorm(Op):
    """`x * (bias + alpha * s) ** -beta`, where `s` sums the squares of a neighbourhood along `axis`."""

    axis: int
    before: int
    after: int
    alpha: float
    beta: float
    bias: float
    kernel = windows.local_response_norm

    def infer(self, sizes: Inference, x: TensorType) -> TensorType:
        require(is_float(x.dtype), f"needs floats, not {x.dtype.name}")
        require(self.before >= 0 and self.after >= 0, "the neighbourhood is empty")
        require_axes([self.axis], x.rank)
        return x

    def renumbered(self, new_axis: Sequence[int]) -> Self:
        return replace(self, axis=new_axis[self.axis])


COORDINATES = (
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "align_corners",
    "asymmetric",
    "pixel_centres",
    "exact_half_pixel",
)


@dataclass(frozen=True)
class Resize(Op):
    """Resizes any axes to `shape`. The fields mean what ONNX's do; pixels beyond the edge repeat it."""

    shape: Shape
    mode: str  # "nearest", "linear" or "cubic"
    coordinates: str = "half_pixel"
    """One of `COORDINATES`; "pixel_centres" is half-pixel without the final `- 0.5`, and "exact_half_pixel" is
    half-pixel in float64, from the sizes alone."""
    scales: tuple[float | None, ...] = ()
    """For each axis, the factor that positions are divided by. None, or no tuple, means new size / old size."""
    rounding: str = "floor"  # of "nearest": "floor", "ceil", "half_up" or "half_down"
    by_step: bool = False
    """Multiply positions by old size / new size instead of dividing by the factor, which can round otherwise."""
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    kernel = resize.resize

    def infer(self, sizes: Inference, x: TensorType) -> TensorType:
        require(len(self.shape) == x.rank and len(self.scales) in (0, x.rank), f"the new sizes do not fit {x}")
        require(self.mode in ("nearest", "linear", "cubic"), f"no resize is called {self.mode}")
        require(self.coordinates in COORDINATES, f"no coordinates are called {self.coordinates}")
        require(self.rounding in ("floor", "ceil", "half_up", "half_down"), f"no rounding is called {self.rounding}")
        require(self.mode == "nearest" or is_float(x.dtype), f"cannot interpolate {x.dtype.name}")
        require(all(scale is None or scale > 0 for scale in self.scales), "scales must be positive")
        for axis in self.resized_axes(x):
            sizes.at_least(x.shape[axis], 1, "cannot resize an empty axis")
        return x.with_shape(self.shape)

    def resized_axes(self, x: TensorType) -> list[int]:
        scales = self.scales or (None,) * x.rank
        return [axis for axis in range(x.rank) if x.shape[axis] != self.shape[axis] or scales[axis] not in (None, 1)]

    def renumbered(self, new_axis: Sequence[int]) -> Self:
        return replace(self, shape=moved(self.shape, new_axis), scales=self.scales and moved(self.scales, new_axis))

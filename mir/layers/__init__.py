"""Layers that several frameworks have, built from MIR's ops and written once. Images are channels-last.

`attention`, `blocks`, `einsum`, `recurrent` and `spelled_out` are modules of their own.
"""

from nn2code.mir.layers.activations import elu, hard_sigmoid, widened
from nn2code.mir.layers.normalization import along, batch_norm, group_norm, normalize, scale_shift
from nn2code.mir.layers.windows import (
    Dims,
    Ints,
    conv,
    geometry,
    pool,
    round_up_padding,
    same_padding,
    swap_filter_channels,
)

__all__ = [
    "Dims",
    "Ints",
    "along",
    "batch_norm",
    "conv",
    "elu",
    "geometry",
    "group_norm",
    "hard_sigmoid",
    "normalize",
    "pool",
    "round_up_padding",
    "same_padding",
    "scale_shift",
    "swap_filter_channels",
    "widened",
]

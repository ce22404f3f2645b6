"""Seeded, awkward problems for every target, with sizes on both sides of each vector width.

Each function adds one problem to a `Net` and gives its result. ONNX Runtime gives the expected values.
"""

import numpy as np
from language_problems import block_product, spelled_attention
from nets import Net

CHANNELS = (1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 24, 33, 40, 65)
ACTIVATIONS = {
    "none": lambda net, y, per_channel: y,
    "relu": lambda net, y, per_channel: net("Relu", y),
    "relu6": lambda net, y, per_channel: net("Clip", y, 0.0, 6.0),
    "clamp": lambda net, y, per_channel: net("Clip", y, -0.5, 0.25),
    "leaky": lambda net, y, per_channel: net("LeakyRelu", y, alpha=0.2),
    "prelu": lambda net, y, per_channel: net("PRelu", y, net.random(*per_channel)),
    "sigmoid": lambda net, y, per_channel: net("Sigmoid", y),
    "tanh": lambda net, y, per_channel: net("Tanh", y),
    "hard_swish": lambda net, y, per_channel: net("HardSwish", y),
    "silu": lambda net, y, per_channel: net("Mul", y, net("Sigmoid", y)),
    "gelu": lambda net, y, per_channel: net("Gelu", y),
    "gelu_tanh": lambda net, y, per_channel: net("Gelu", y, approximate="tanh"),
}


def pick(net, *options):
    return options[net.rng.integers(len(options))]


def ints(net, low, high, count):
    return net.rng.integers(low, high + 1, count).tolist()


def image(net, batch, channels, sizes):
    """Channels-first, from an input that is either that or channels-last."""
    if pick(net, True, False):
        return net.input(batch, channels, *sizes)
    return net("Transpose", net.input(batch, *sizes, channels), perm=[0, len(sizes) + 1, *range(1, len(sizes) + 1)])


def epilogue(net, y, per_channel, residual):
    """`residual` makes a tensor of the shape of `y`."""
    place = pick(net, "none", "early", "late")
    y = net("Add", y, residual()) if place == "early" else y
    activation = pick(net, *ACTIVATIONS)
    y = ACTIVATIONS[activation](net, y, per_channel)
    if activation != "none" and pick(net, False, False, True):
        y = net("Add", net("Mul", y, net.random(*per_channel)), net.random(*per_channel))
    return net("Add", residual(), y) if place == "late" else y


def convolve(net, x, shape, outputs, window, strides, dilations, pads, group=1):
    """A convolution with a random epilogue, and its result's shape."""
    rank = len(window)
    axes = zip(shape[2:], window, strides, dilations, pads[:rank], pads[rank:], strict=True)
    sizes = [(n + p + q - (k - 1) * d - 1) // s + 1 for n, k, s, d, p, q in axes]
    bias = [net.random(outputs)] * pick(net, 0, 1, 1)
    weights = net.filter(outputs, shape[1] // group, *window)
    y = net("Conv", x, weights, *bias, strides=strides, dilations=dilations, pads=pads, group=group)
    y = epilogue(net, y, (outputs, *[1] * rank), lambda: image(net, shape[0], outputs, sizes))
    return y, (shape[0], outputs, *sizes)


def _windows(net, rank, largest=4):
    window, strides, dilations = ints(net, 1, largest, rank), ints(net, 1, 3, rank), ints(net, 1, 2, rank)
    sizes = [(k - 1) * d + 1 + int(net.rng.integers(20 // rank)) for k, d in zip(window, dilations, strict=True)]
    return sizes, window, strides, dilations


def conv(net):
    rank, group = pick(net, 1, 2, 2, 2, 3), pick(net, 1, 1, 1, 2, 3)
    sizes, *geometry = _windows(net, rank)
    shape = (pick(net, 1, 2), group * pick(net, *CHANNELS), *sizes)
    x = image(net, *shape[:2], sizes)
    return convolve(net, x, shape, group * pick(net, *CHANNELS), *geometry, ints(net, 0, 3, 2 * rank), group)[0]


def depthwise(net):
    rank, channels = pick(net, 1, 2, 2, 2, 3), pick(net, *CHANNELS)
    sizes, window, strides, dilations = _windows(net, rank)
    if pick(net, True, True, False):
        window[-1], strides[-1], dilations[-1], sizes[-1] = pick(net, 3, 5, 7), pick(net, 1, 2), 1, pick(net, 7, 14, 23)
    shape, outputs = (pick(net, 1, 2), channels, *sizes), channels * pick(net, 1, 1, 1, 2)
    x = image(net, *shape[:2], sizes)
    return convolve(net, x, shape, outputs, window, strides, dilations, ints(net, 0, 3, 2 * rank), channels)[0]


def winograd_line(net):
    rank = pick(net, 1, 2, 2, 3)
    sizes, window, strides, dilations = _windows(net, rank, largest=2)
    axis, channels = int(net.rng.integers(rank)), pick(net, 24, 33, 40)
    window[axis], strides[axis], dilations[axis] = pick(net, 3, 4, 5, 7, 9, 10), 1, pick(net, 1, 1, 2, 5)
    sizes[axis] = (window[axis] - 1) * dilations[axis] + int(net.rng.integers(120, 150)) * (4 if rank == 1 else 1)
    shape = (pick(net, 1, 2), channels, *sizes)
    x = image(net, *shape[:2], sizes)
    return convolve(net, x, shape, pick(net, 30, 48, 70), window, strides, dilations, ints(net, 0, 3, 2 * rank))[0]


def strided_stem(net):
    k, shape = pick(net, 6, 7, 9), (1, pick(net, 3, 4), *ints(net, 72, 75, 2))
    x = image(net, *shape[:2], shape[2:])
    return convolve(net, x, shape, pick(net, 32, 40), [k, k], [2, pick(net, 1, 2)], [1, 1], ints(net, 0, 3, 4))[0]


def winograd(net):
    if other := pick(net, None, None, None, winograd_line, winograd_line, strided_stem):
        return other(net)
    k, sizes = pick(net, 3, 3, 5), ints(net, 9, pick(net, 16, 32), 2)
    shape = (pick(net, 1, 2), pick(net, 16, 23, 40, 71), *sizes)
    x = image(net, *shape[:2], sizes)
    return convolve(net, x, shape, pick(net, 16, 37, 70, 130), [k, k], [1, 1], [1, 1], ints(net, 0, 2, 4))[0]


def pipeline(net):
    """Large enough to run a few lines at a time."""
    shape = (pick(net, 1, 2), pick(net, 3, 10), *ints(net, 50, 60, 2))
    x, k, wide = image(net, *shape[:2], shape[2:]), pick(net, 1, 3), pick(net, 44, 48)
    x, shape = convolve(net, x, shape, wide, [k, k], [1, 1], [1, 1], [k // 2] * 4)
    k, strides = pick(net, 2, 3, 5), ints(net, 1, pick(net, 1, 3), 2)
    if pick(net, True, True, False):
        x, shape = convolve(net, x, shape, wide, [k, k], strides, ints(net, 1, 2, 2), ints(net, 0, 4, 4), wide)
    else:
        x = net("MaxPool", x, kernel_shape=[k, k], strides=strides, pads=[1, 0, 0, 1])
        shape = (*shape[:2], *((n + 1 - k) // s + 1 for n, s in zip(shape[2:], strides, strict=True)))
    return convolve(net, x, shape, pick(net, 5, 24), [1, 1], [1, 1], [1, 1], [0] * 4)[0]


def conv_transpose(net):
    rank, group = pick(net, 1, 2, 2, 3), pick(net, 1, 1, 2)
    _, window, strides, dilations = _windows(net, rank)
    sizes, inputs, outputs = ints(net, 3, 5, rank), pick(net, 1, 3, 17), pick(net, 1, 5, 18)
    pads, extra = ints(net, 0, 1, 2 * rank), [int(net.rng.integers(s)) for s in strides]
    settings = {"strides": strides, "dilations": dilations, "pads": pads, "output_padding": extra, "group": group}
    weights = net.filter(group * inputs, outputs, *window)
    y = net("ConvTranspose", image(net, 2, group * inputs, sizes), weights, net.random(group * outputs), **settings)
    axes = zip(sizes, window, strides, dilations, pads[:rank], pads[rank:], extra, strict=True)
    sizes = [(n - 1) * s + (k - 1) * d + 1 - p - q + e for n, k, s, d, p, q, e in axes]
    return epilogue(net, y, (group * outputs, *[1] * rank), lambda: image(net, 2, group * outputs, sizes))


def matmul(net):
    batch, rows, depth, columns = ints(net, 1, 3, pick(net, 0, 1, 2)), *(pick(net, *CHANNELS) for _ in range(3))
    form = pick(net, "constant", "constant", "input", "transposed")
    if form == "constant":
        right = net.filter(columns, depth).T
    elif form == "input":
        right = net.input(data=net.random(*(pick(net, 1, n) for n in batch), depth, columns, scale=depth**-0.5))
    else:
        right = net("Transpose", net.input(data=net.filter(columns, depth)))
    y = net("Add", net("MatMul", net.input(*batch, rows, depth), right), net.random(columns))
    return epilogue(net, y, (columns,), lambda: net.input(*batch, rows, columns))


def attention(net):
    batch, heads, rows, positions, depth = pick(net, 1, 2), pick(net, 1, 3), *(pick(net, *CHANNELS) for _ in range(3))
    q = net("Transpose", net.input(batch, rows, heads, depth), perm=[0, 2, 1, 3])
    k = net("Transpose", net.input(batch, positions, heads, depth), perm=[0, 2, 3, 1])
    scores = net("Div", net("MatMul", q, k), depth**0.5)
    if pick(net, True, True, False):
        scores = net("Add", scores, net.input(batch, 1, pick(net, 1, rows), pick(net, 1, positions, positions)))
    y = net("MatMul", net("Softmax", scores), net.input(batch, pick(net, 1, heads), positions, pick(net, *CHANNELS)))
    return net("Transpose", y, perm=[0, 2, 1, 3]) if pick(net, True, False) else y


def pool(net):
    rank = pick(net, 1, 2, 2, 3)
    sizes, window, strides, _ = _windows(net, rank, largest=5)
    pads = [int(net.rng.integers(k)) for k in window * 2]
    x = image(net, pick(net, 1, 2), pick(net, *CHANNELS), sizes)
    kind, more = pick(net, ("MaxPool", {}), *(("AveragePool", {"count_include_pad": flag}) for flag in (0, 1)))
    return net(kind, x, kernel_shape=window, strides=strides, pads=pads, **more)


def _tensor(net, rank=None):
    shape = [pick(net, 1, 2, 3, 4) for _ in range(rank or pick(net, 1, 2, 3, 4))]
    for _ in range(2):
        shape[net.rng.integers(len(shape))] = pick(net, *CHANNELS, 150)
    return shape


def along_axes(net):
    shape = _tensor(net)
    x, axis = net.input(*shape), int(net.rng.integers(len(shape)))
    kind = pick(net, "ReduceMean", "ReduceMax", "ReduceMin", "Softmax", "LogSoftmax", "ArgMax", "LayerNormalization")
    if kind == "LayerNormalization":
        return net(kind, x, net.random(*shape[axis:]), net.random(*shape[axis:]), axis=axis, epsilon=0.01)
    if kind.startswith("Reduce"):
        return net(kind, x, sorted({axis, int(net.rng.integers(len(shape)))}), keepdims=pick(net, 0, 1))
    return net(kind, x, axis=axis)


def normalisation(net):
    channels = pick(net, *CHANNELS)
    x = net("Conv", image(net, 2, 3, ints(net, 2, 19, 2)), net.filter(channels, 3, 1, 1))
    if pick(net, True, False):
        return net("LRN", x, size=pick(net, 3, 5), alpha=0.3, beta=pick(net, 0.5, 0.75, 0.6), bias=2.0)
    return net("InstanceNormalization", x, net.random(channels), net.random(channels), epsilon=0.01)


def elementwise(net):
    shape = _tensor(net)
    y = net.input(*shape)
    for _ in range(pick(net, 1, 3, 6)):
        other = net.input(*(pick(net, 1, size) for size in shape[net.rng.integers(len(shape)) :]))
        y = net(pick(net, "Add", "Sub", "Mul", "Min", "Max"), *pick(net, (y, other), (other, y)))
        y = net(pick(net, "Tanh", "Erf", "Abs", "Neg", "Sigmoid", "Softplus", "Sin", "Elu"), y)
    return y


def movement(net):
    shape = _tensor(net)
    x, rank = net.input(*shape), len(shape)
    kind, axis = pick(net, "Transpose", "Slice", "Pad", "Concat", "Tile", "Gather"), int(net.rng.integers(rank))
    if kind == "Transpose":
        return net(kind, x, perm=net.rng.permutation(rank).tolist())
    if kind == "Slice":
        return net(kind, x, ints(net, -5, 5, 1), ints(net, -40, 40, 1), [axis], [pick(net, 1, 1, 2, -1, -3)])
    if kind == "Pad":
        pads = [int(net.rng.integers(min(size, 4))) for size in shape * 2]
        return net(kind, x, pads, 1.5, mode=pick(net, "constant", "edge", "reflect"))
    if kind == "Concat":
        return net(kind, net("Relu", x), x, net("Neg", x), axis=axis)
    if kind == "Tile":
        return net(kind, x, ints(net, 1, 2, rank))
    return net(kind, x, net.input(data=net.rng.integers(-shape[axis], shape[axis], (2, 3))), axis=axis)


def _stage(net, x, shape):
    """One op on `x`. Gives its result and shape."""
    rank, axis = len(shape), int(net.rng.integers(len(shape)))
    axes = sorted({axis, int(net.rng.integers(rank))})
    folded = [1 if i in axes else size for i, size in enumerate(shape)]
    other = [pick(net, 1, size, size) for size in shape]
    kind = pick(
        net, *"map map broadcast transpose slice split gather elements reduce centre norm arg select int".split()
    )
    if kind == "map":
        return net(pick(net, "Tanh", "Sin", "Cos", "Atan", "Softsign", "Elu", "Neg", "Asinh"), x), shape
    if kind == "broadcast":
        return net(pick(net, "Add", "Mul", "Sub", "Max"), x, net.input(*other, open_axes=net.open_axes(other))), shape
    if kind == "transpose":
        perm = net.rng.permutation(rank).tolist()
        return net("Transpose", x, perm=perm), [shape[i] for i in perm]
    if kind == "slice":
        start, step = int(net.rng.integers(min(shape[axis], 3))), pick(net, 1, 1, 2, 3, -1)
        first, end = (start, 999) if step > 0 else (-1 - start, -999)
        size = len(range(shape[axis])[first:end:step])
        return net("Slice", x, [first], [end], [axis], [step]), [*shape[:axis], size, *shape[axis + 1 :]]
    if kind == "split" and shape[axis] % 2 == 0:
        halves = net("Split", x, axis=axis, num_outputs=2, results=2)
        return net("Mul", net("Sigmoid", halves[0]), halves[1]), [*shape[:axis], shape[axis] // 2, *shape[axis + 1 :]]
    if kind == "gather":
        indices = net.rng.integers(-shape[axis], shape[axis], pick(net, 1, 5, 19))
        y = net("Gather", x, pick(net, lambda: indices, lambda: net.input(data=indices))(), axis=axis)
        return y, [*shape[:axis], len(indices), *shape[axis + 1 :]]
    if kind == "elements":
        return net("GatherElements", x, net.input(data=net.rng.integers(0, shape[axis], shape)), axis=axis), shape
    if kind == "reduce":
        return net(pick(net, "ReduceMean", "ReduceMax", "ReduceMin"), x, axes), folded
    if kind == "centre":
        return net("Sub", x, net("Tanh", net(pick(net, "ReduceMean", "ReduceMax"), x, axes))), shape
    if kind == "norm":
        return net(pick(net, "Softmax", "LogSoftmax"), x, axis=axis), shape
    # Whatever rounds or compares gets fresh inputs, so that it cannot tip over a difference in rounding.
    fresh = net.input(data=np.round(net.random(*shape) * 3) + np.float32(0.5))
    if kind == "arg":
        found = net(pick(net, "ArgMax", "ArgMin"), fresh, axis=axis, select_last_index=pick(net, 0, 1))
        return net("Add", x, net("Sin", net("Cast", found, to=1))), shape
    if kind == "select":
        chosen = net(
            "Xor", net(pick(net, "Less", "GreaterOrEqual"), fresh, 0.5), net.input(data=net.random(*other) > 0)
        )
        return net("Where", chosen, x, net.input(*other)), shape
    whole = net("Cast", net("Abs", fresh), to=pick(net, 2, 3, 5, 6, 7, 11))
    whole = net("Mul", whole, whole)
    return net("Add", x, net("Cos", net("Cast", whole, to=1))), shape


def fusion(net):
    """A run of maps, moves, gathers and reductions, of which some are outputs too."""
    shape = _tensor(net)
    x = net.input(*shape, open_axes=net.open_axes(shape))
    for _ in range(pick(net, 2, 4, 6)):
        if pick(net, True, False, False, False, False):
            net.output(x := net("Identity", x))
        x, shape = _stage(net, x, shape)
    return x


def resize(net):
    channels = pick(net, 1, 3, 17)
    x = image(net, 1, channels, ints(net, 2, 9, 2))
    settings = {
        "mode": pick(net, "nearest", "linear", "cubic"),
        "coordinate_transformation_mode": pick(net, "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
    }
    if pick(net, True, False):
        return net("Resize", x, "", np.float32([1, 1, pick(net, 0.5, 2, 3), pick(net, 1.5, 2, 4)]), **settings)
    return net("Resize", x, "", "", [1, channels, pick(net, 1, 4, 8, 16), pick(net, 2, 8, 32)], **settings)


KINDS = (conv, depthwise, winograd, pipeline, conv_transpose, matmul, attention, pool, along_axes, normalisation)
KINDS += (elementwise, movement, resize, fusion, spelled_attention, block_product)


def many(kind, seed, count=12):
    """One model with several independent problems, so that one build serves them all."""
    net = Net([seed, KINDS.index(kind)])
    return net.output(*(kind(net) for _ in range(count // 3 if kind in (pipeline, fusion) else count)))

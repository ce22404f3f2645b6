"""The single ops of `ops.py`. Each draws its shapes from the net's seed, at sizes that real models have."""

from collections.abc import Callable
from functools import partial

import numpy as np
from nets import Net
from onnx import helper

Problem = Callable[[Net], str | list[str]]
PROBLEMS: dict[str, Problem] = {}


def family(make: Callable[..., str | list[str]], cases: dict[str, tuple[object, ...]]) -> None:
    for name, arguments in cases.items():
        PROBLEMS[name] = partial(lambda arguments, net: make(net, *arguments), arguments)


def pick(net: Net, *choices):
    return choices[net.rng.integers(len(choices))]


def about(net: Net, size: int) -> int:
    return int(size * net.rng.uniform(0.8, 1.25))


def some_shape(net: Net) -> tuple[int, ...]:
    """About a million elements."""
    return pick(net, (1, 64, about(net, 128), 128), (about(net, 1300), 768), (4, about(net, 250), 1000))


def values(net: Net, shape: tuple[int, ...], dtype: str = "float32", low: float = -3, high: float = 3) -> np.ndarray:
    if dtype == "bool":
        return net.rng.random(shape) < 0.5
    if "int" in dtype:
        low, high = 1 if low > 0 or "u" in dtype else -100, 100
    return net.rng.uniform(low, high, shape).astype(dtype)


def tensor(net: Net, shape: tuple[int, ...], *how) -> str:
    return net.input(data=values(net, shape, *how))


def unary(net: Net, op: str, *how) -> str:
    return net(op, tensor(net, some_shape(net), *how))


def binary(net: Net, op: str, dtype: str, form: str = "same") -> str:
    shape = some_shape(net)
    other = {"same": shape, "row": shape[-1:], "column": (*shape[:-1], 1)}[form]
    return net(op, tensor(net, shape, dtype, 0.5), tensor(net, other, dtype, 0.5))


def cast(net: Net, source: str, to: str) -> str:
    return net("Cast", tensor(net, some_shape(net), source, 0.5, 100), to=helper.np_dtype_to_tensor_dtype(np.dtype(to)))


family(unary, {op: (op,) for op in "Relu Elu Sigmoid Tanh Erf Exp Sin Atan Softplus HardSwish Mish Round Sign".split()})
family(unary, {"Log": ("Log", "float32", 0.1), "Sqrt": ("Sqrt", "float32", 0.1), "Not": ("Not", "bool")})
family(
    binary,
    {
        " ".join(case): case
        for case in [
            *(("Add", "float32"), ("Mul", "float32", "row"), ("Div", "float32", "column"), ("Pow", "float32")),
            *(("Greater", "float32"), ("Equal", "int64"), ("Add", "int32"), ("Mul", "int64"), ("Div", "int32")),
            *(("Mod", "int64"), ("And", "bool"), ("Max", "float32"), ("Add", "float64"), ("Add", "float16")),
        ]
    },
)
family(
    cast,
    {
        f"Cast {source} to {to}": (source, to)
        for other in ("uint8", "float16", "int64", "bool")
        for source, to in (("float32", other), (other, "float32"))
    },
)
PROBLEMS["Pow 3"] = lambda net: net("Pow", tensor(net, some_shape(net)), 3.0)
PROBLEMS["Where"] = lambda net: net("Where", *(tensor(net, (1000, 1024), t) for t in ("bool", "float32", "float32")))


def along(net: Net, op: str, shape: tuple[int, ...], axis: int) -> str | list[str]:
    x = tensor(net, tuple(about(net, size) if size > 100 else size for size in shape))
    if op.startswith("TopK"):
        return net("TopK", x, [int(op[5:])], axis=axis, results=2)
    if op in ("CumSum", "LayerNormalization"):
        return net(op, x, axis if op == "CumSum" else net.random(net.inputs[x].shape[-1]))
    return net(op, x, [axis]) if op.startswith("Reduce") else net(op, x, axis=axis)


_LAYOUTS = {"rows": ((1000, 1000), 1), "columns": ((1000, 1000), 0), "channels": ((1, 21, 220, 220), 1)}
_LAYOUTS["threes"] = (330000, 3), 1
family(
    along,
    {
        f"{op} over {name}": (op, *layout)
        for op in ("ReduceMean", "ReduceMax", "ArgMax", "Softmax", "CumSum", "TopK 1")
        for name, layout in _LAYOUTS.items()
    },
)
family(along, {"TopK 100": ("TopK 100", (8, 100000), 1), "TopK 5": ("TopK 5", (1000, 1000), 1)})
family(along, {"LayerNormalization": ("LayerNormalization", (1300, 768), -1)})


def windowed(net: Net, op: str, channels: int, sizes: tuple[int, ...], side: int, stride: int, **more) -> str:
    rank, outputs, groups = len(sizes), more.pop("outputs", channels), more.get("group", 1)
    x = net.input(1, channels, *(about(net, size) for size in sizes))
    padding = (side - stride + (op != "ConvTranspose")) // 2 * more.get("dilations", [1])[0]
    more |= {"kernel_shape": [side] * rank, "strides": [stride] * rank, "pads": [padding] * 2 * rank}
    if "Pool" in op:
        return net(op, x, **more)
    filters = (outputs, channels // groups) if op == "Conv" else (channels, outputs // groups)
    weights = net.filter(*filters, *[side] * rank)
    weights = net.input(data=weights) if more.pop("arrives", False) else weights
    return net(op, x, weights, **more)


def window(name: str, *arguments, **more) -> None:
    PROBLEMS[name] = lambda net: windowed(net, name.split()[0], *arguments, **more)


window("MaxPool 3x3 of 64 channels", 64, (112, 112), 3, 2)
window("MaxPool 9x9 of 1 channel", 1, (480, 640), 9, 1)
window("MaxPool 13x13 of 256 channels", 256, (20, 20), 13, 1)
window("MaxPool 2x2 of 3 channels", 3, (480, 640), 2, 2)
window("AveragePool 11x11 of 3 channels", 3, (256, 256), 11, 1)
window("AveragePool 25 of a signal", 1, (100000,), 25, 1)
window("Conv 3x3 of 64 channels", 64, (56, 56), 3, 1)
window("Conv 1x1 of 256 channels", 256, (28, 28), 1, 1)
window("Conv 7x7 of 3 to 64", 3, (224, 224), 7, 2, outputs=64)
window("Conv 5x5 of 1 to 1", 1, (480, 640), 5, 1)
window("Conv 3x3 of 1 to 2", 1, (480, 640), 3, 1, outputs=2)
window("Conv 3x3 of 3 to 3", 3, (360, 480), 3, 1)
window("Conv 3x3 of 64 to 3", 64, (128, 128), 3, 1, outputs=3)
window("Conv 7 of 32 to 1", 32, (24000,), 7, 1, outputs=1)
window("Conv FIR of 255 taps", 1, (48000,), 255, 1)
window("Conv resampling by 3", 1, (96000,), 41, 3)
window("Conv 400 of 1 to 514", 1, (48000,), 400, 160, outputs=514)
window("Conv 3x3 of dilation 36", 256, (33, 33), 3, 1, dilations=[36, 36], outputs=64)
window("Conv in groups of 2", 128, (56, 56), 3, 1, group=64)
window("Conv in groups of 4", 128, (56, 56), 3, 1, group=32)
window("Conv depthwise 3x3", 96, (56, 56), 3, 1, group=96)
window("Conv depthwise 11x11 of 3 channels", 3, (256, 256), 11, 1, group=3)
window("Conv depthwise 31 of a sequence", 256, (500,), 31, 1, group=256)
window("Conv depthwise that arrives", 256, (29, 29), 5, 1, group=256, arrives=True)
window("Conv 3x3 that arrives", 64, (56, 56), 3, 1, arrives=True)
window("ConvTranspose 4x4 of 64 to 32", 64, (64, 64), 4, 2, outputs=32)
window("ConvTranspose 4x4 of 64 to 3", 64, (64, 64), 4, 2, outputs=3)
window("ConvTranspose 9x9 of 56 to 1", 56, (100, 100), 9, 4, outputs=1)
window("ConvTranspose 1024 of 1026 to 1", 1026, (100,), 1024, 256, outputs=1)
window("ConvTranspose 16 of 256 to 128", 256, (200,), 16, 8, outputs=128)
window("ConvTranspose depthwise 4x4", 64, (64, 64), 4, 2, group=64)
window("ConvTranspose depthwise 64x64", 21, (8, 8), 64, 32, group=21)
window("ConvTranspose 4x4 that arrives", 64, (32, 32), 4, 2, outputs=32, arrives=True)


def product(net: Net, left: tuple[int, ...], right: tuple[int, ...], dtype: str, is_constant: bool = False) -> str:
    rows = (*left[:-2], about(net, left[-2]) if left[-2] > 1 else 1, left[-1])
    weights = values(net, right, dtype, -0.1, 0.1)
    return net("MatMul", tensor(net, rows, dtype), weights if is_constant else net.input(data=weights))


family(
    product,
    {
        "MatMul by weights": ((128, 768), (768, 768), "float32", True),
        "MatMul of a row by weights": ((1, 1024), (1024, 1024), "float32", True),
        "MatMul of tensors": ((256, 256), (256, 256), "float32"),
        "MatMul of batches": ((12, 128, 64), (12, 64, 128), "float32"),
        "MatMul of 3x3 batches": ((20000, 3, 3), (20000, 3, 3), "float32"),
        "MatMul by a vector": ((1000, 1024), (1024,), "float32"),
        "MatMul by 3 columns": ((100000, 4), (4, 3), "float32", True),
        "MatMul in float64": ((256, 256), (256, 256), "float64"),
        "MatMul in int32": ((256, 256), (256, 256), "int32"),
    },
)


def resize(net: Net, channels: int, side: int, mode: str, scale: float) -> str:
    return net("Resize", net.input(1, channels, about(net, side), side), "", [1.0, 1.0, scale, scale], mode=mode)


def sample_grid(net: Net, channels: int, side: int) -> str:
    return net(
        "GridSample", net.input(1, channels, side, side), tensor(net, (1, about(net, side), side, 2), "float32", -1, 1)
    )


def fourier(net: Net, rows: int, length: int) -> str:
    return net("DFT", net.input(about(net, rows), length, 1), "", 1, onesided=1)


def short_time_fourier(net: Net, length: int, step: int) -> str:
    return net("STFT", net.input(1, about(net, 80000), 1), step, np.hanning(length).astype(np.float32))


def transpose(net: Net, shape: tuple[int, ...], perm: tuple[int, ...], dtype: str = "float32") -> str:
    return net("Transpose", tensor(net, tuple(about(net, n) if n > 100 else n for n in shape), dtype), perm=perm)


def pad(net: Net, mode: str) -> str:
    return net("Pad", net.input(1, 32, about(net, 180), 180), [0, 0, 2, 2] * 2, mode=mode)


family(
    resize,
    {
        f"Resize {mode} of {n}": (n, side, mode, 2.0)
        for mode in ("nearest", "linear")
        for n, side in ((3, 300), (64, 64))
    },
)
family(resize, {"Resize cubic of 1": (1, 600, "cubic", 1.5), "Resize down of 3": (3, 900, "linear", 0.4)})
family(sample_grid, {"GridSample of 3": (3, 300), "GridSample of 64": (64, 64)})
family(fourier, {"DFT of 512": (300, 512), "DFT of 400": (100, 400), "DFT of 1009": (30, 1009)})
family(short_time_fourier, {"STFT of 1024": (1024, 256), "STFT of 400": (400, 160)})
family(pad, {f"Pad {mode}": (mode,) for mode in ("constant", "reflect")})
family(
    transpose,
    {
        "Transpose of a matrix": ((1000, 1000), (1, 0)),
        "Transpose to channels first": ((1, 480, 640, 3), (0, 3, 1, 2)),
        "Transpose to channels last": ((1, 3, 480, 640), (0, 2, 3, 1)),
        "Transpose of bytes": ((1, 480, 640, 3), (0, 3, 1, 2), "uint8"),
        "Transpose of heads": ((4, 300, 12, 64), (0, 2, 1, 3)),
    },
)


def indices(net: Net, size: int, *shape: int) -> str:
    return net.input(data=net.rng.integers(size, size=shape))


PROBLEMS |= {
    "Gather of rows": lambda net: net("Gather", net.random(20000, 384), indices(net, 20000, about(net, 2000))),
    "Gather of columns": lambda net: net("Gather", net.input(1000, 1000), indices(net, 1000, about(net, 500)), axis=1),
    "GatherElements": lambda net: net("GatherElements", net.input(1000, 1000), indices(net, 1000, 1000, 500), axis=1),
    "ScatterElements": lambda net: net(
        "ScatterElements", net.input(2000, 64), indices(net, 2000, 8000, 64), net.input(8000, 64), reduction="add"
    ),
    "ScatterND": lambda net: net(
        "ScatterND", net.input(20000, 48), net.input(data=net.rng.permutation(20000)[:9000, None]), net.input(9000, 48)
    ),
    "Unique": lambda net: net("Unique", indices(net, about(net, 3000), 100000), results=4),
    "NonZero": lambda net: net("NonZero", tensor(net, (about(net, 500), 1000), "bool")),
    "Trilu": lambda net: net("Trilu", net.input(8, *[about(net, 350)] * 2)),
    "Concat": lambda net: net("Concat", net.input(1, 64, 90, 90), net.input(1, about(net, 64), 90, 90), axis=1),
    "Slice by steps": lambda net: net("Slice", net.input(1, 3, 640, 640), [0, 1], [640, 640], [2, 3], [2, 2]),
    "DepthToSpace": lambda net: net("DepthToSpace", net.input(1, 12, about(net, 270), 300), blocksize=2, mode="CRD"),
    "ReverseSequence": lambda net: net(
        "ReverseSequence", net.input(200, 16, 300), net.input(data=net.rng.integers(1, 200, 16))
    ),
    "Col2Im": lambda net: net("Col2Im", net.input(1, 16 * 9, 78 * 78), [80, 80], [3, 3]),
    "Det": lambda net: net("Det", net.input(about(net, 10000), 3, 3)),
    "OneHot": lambda net: net("OneHot", indices(net, 100, about(net, 10000)), 100, [0.0, 1.0]),
    "InstanceNormalization": lambda net: net(
        "InstanceNormalization", net.input(1, 64, about(net, 128), 128), net.random(64), net.random(64)
    ),
    "QuantizeLinear": lambda net: net("QuantizeLinear", tensor(net, some_shape(net)), 0.03, np.uint8(128)),
    "QuantizeLinear by channel": lambda net: net(
        "QuantizeLinear", net.input(1, 64, 128, 128), values(net, (64,), "float32", 0.02, 0.05), np.zeros(64, np.int8)
    ),
    "DequantizeLinear": lambda net: net("DequantizeLinear", tensor(net, some_shape(net), "int8"), 0.03),
}


def with_open_sizes(net: Net, op: str, dtype: str, count: int) -> str:
    shape = some_shape(net)
    return net(op, *(net.input(data=values(net, shape, dtype), open_axes=range(len(shape))) for _ in range(count)))


def reduce_rows(net: Net, op: str, dtype: str) -> str:
    x = tensor(net, (about(net, 1000), about(net, 1000)), dtype)
    return net(op, x, axis=1) if op.startswith("Arg") else net(op, x, [1])


family(
    with_open_sizes,
    {
        f"{op} of open sizes": (op, *how)
        for op, *how in (("Relu", "float32", 1), ("Add", "int64", 2), ("And", "bool", 2))
    },
)
family(
    reduce_rows,
    {" ".join(case): case for case in (("ReduceSum", "float64"), ("ReduceMax", "uint8"), ("ArgMin", "int32"))},
)
family(unary, {f"{op} float64": (op, "float64", 0.1) for op in ("Tanh", "Sqrt")})
family(along, {"LogSoftmax": ("LogSoftmax", (8000, 128), 1), "Hardmax": ("Hardmax", (1000, 1000), 1)})
family(transpose, {f"Transpose of a {dtype} matrix": ((1000, 1000), (1, 0), dtype) for dtype in ("uint8", "float16")})
family(resize, {"Resize nearest by 1.6": (3, 400, "nearest", 1.6)})
window("AveragePool 3x3 of 192 channels", 192, (35, 35), 3, 1)
window("Conv 3x3x3 of 1 to 1", 1, (48, 48, 48), 3, 1)
window("ConvTranspose 16 of 512 to 1", 512, (2000,), 16, 8, outputs=1)
PROBLEMS |= {
    "SpaceToDepth": lambda net: net("SpaceToDepth", net.input(1, about(net, 16), 256, 256), blocksize=2),
    "CumSum in reverse": lambda net: net("CumSum", net.input(about(net, 1000), 1000), 0, reverse=1, exclusive=1),
    "Det of 16x16": lambda net: net("Det", tensor(net, (about(net, 500), 16, 16), "float32", -1, 1)),
}

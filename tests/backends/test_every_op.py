"""Runs every op of MIR, and every scalar function on every type, on the targets."""

import inspect
from dataclasses import replace
from functools import partial

import c_machines
import corpus
import language_problems
import ml_dtypes
import nets
import numpy as np
import onnx
import onnx_models
import pytest
import tflite_models
from tflite_models import integers, options

import nn2code
from nn2code import backends, frontends
from nn2code.backends.cpp.emitters import loops
from nn2code.frontends.options import ReadOptions
from nn2code.mir import Builder, InvalidModel, Module, Port, Signature, ops
from nn2code.mir.interpreter import Interpreter
from nn2code.mir.ops.elementwise import FUNCTIONS
from nn2code.mir.types import DTYPES, HALVES, is_float

CONTROL = """g (bool c, int64 n, float[3] v) => (branched, looped) <bool yes = {1}> {
    branched = If (c) <
        then_branch = a () => (float[3] r) { r = Neg(v) }, else_branch = b () => (float[3] s) { s = Abs(v) }
    >
    looped = Loop (n, yes, v) <body = step (int64 i, bool go, float[3] h) => (bool on, float[3] h2) {
        on = Identity(go)  h2 = Add(h, v)
    }>
}"""


def float_ops(folder, is_fixed):
    net = nets.Net()
    image, rows, open_rows = net.input(1, 4, 6, 6), net.input(5, 8), net.input(5, 8, open_axes=[] if is_fixed else [0])
    places, pairs = net.input(data=np.int64([[1], [3]])), net.input(data=np.int64([[0, 1], [4, -1]]))
    boxes = net.input(data=np.float32([[0, 0, 3, 3], [1, 1, 3, 4], [4, 4, 5, 5]]))
    regions, count = net.input(data=np.float32([[0, 1, 0, 4, 3]])), net.input(data=np.int64([2]))
    net.output(
        net("Conv", image, net.filter(3, 4, 3, 3)),
        net("ConvTranspose", image, net.filter(4, 9, 3, 3), strides=[2, 2]),
        *net("MaxPool", image, kernel_shape=[2, 2], results=2),
        net("LRN", image, size=3),
        net("Resize", image, "", np.float32([1, 1, 1.5, 2]), mode="linear"),
        net("RoiAlign", image, boxes, [0, 0, 0], output_height=2, output_width=2),
        net("MaxRoiPool", image, regions, pooled_shape=[2, 2]),
        *net("TopK", rows, [2] if is_fixed else count, results=2),
        *(net(op, rows, places) for op in ("Gather", "GatherElements", "GatherND")),
        net("ScatterElements", rows, places, net.input(2, 1)),
        net("ScatterND", rows, pairs, net.input(2)),
        net("Concat", rows, net("Slice", open_rows, [1], [4]), axis=0),
        net("Pad", net("Expand", rows, [2, 5, 8]), [0, 1, 2, 0, 2, 1], mode="reflect"),
        net("MatMul", rows, net.filter(8, 3)),
        *(net(op, rows) for op in ("ReduceSum", "ArgMax", "Softmax")),
        net("CumSum", rows, 1),
        net("CumSum", rows, 0, reverse=1, exclusive=1),
        net("Det", image),
        net("Col2Im", net.input(1, 8, 12), [4, 5], [2, 2]),
        net("LayerNormalization", rows, net.random(8)),
        net("DFT", net("Unsqueeze", rows, [2])),
        net("Range", 0, net("Size", open_rows), 1),
        net("Shape", open_rows),
    )
    (codes, *parameters), settings, _ = language_problems.block_weights(net, 5, 8)
    tied, blocks = net.random(5, 8), {key: settings[key] for key in ("bits", "block_size")}
    net.output(
        net("MatMul", net("Softmax", net("MatMul", rows, net("Transpose", rows))), rows),
        net("com.microsoft.MatMulNBits", rows, codes, *parameters, **settings),
        net("com.microsoft.GatherBlockQuantized", codes.reshape(5, -1), places, *parameters, **blocks),
        net("MatMul", net("Gather", tied, places), tied.T),
    )
    if not is_fixed:
        net.output(
            net("NonMaxSuppression", net("Unsqueeze", boxes, [0]), net.input(1, 1, 3), [2], [0.3]),
            net("NonZero", net("Relu", rows)),
            net("Unique", net("Cast", rows, to=onnx.TensorProto.INT64)),
            net("Slice", rows, [0], [5], [0], count),
        )
    onnx.save(net.model, folder / "net.onnx")
    return folder / "net.onnx", net.inputs, onnx_models.theirs(net.model, net.inputs)


def control_flow(folder):
    model, inputs = onnx_models.parse(CONTROL), {"c": np.array(True), "n": np.array(3), "v": np.float32([1, -2, 3])}
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx", inputs, onnx_models.theirs(model, inputs)


def integer_ops(folder):
    rng, net = np.random.default_rng(0), tflite_models.Net()
    x, other = (net.input(integers(rng, np.int8, 1, 6, 6, 4), scale, zero) for scale, zero in ((0.1, 3), (0.07, -9)))
    wide = net.input(integers(rng, np.int16, 3, 9), 1 / 4096)
    steps = {"strideH": 1, "strideW": 1}

    def result(scale=0.1, zero=3):
        return net.output(np.int8, scale, zero)

    def weights(*shape):
        bias = net.constant(rng.integers(-99, 99, shape[0], np.int32), 0.0002)
        return net.constant(integers(rng, np.int8, *shape).clip(-127), 0.002), bias

    net.op("CONV_2D", [x, *weights(5, 3, 3, 4)], result(), options("Conv2D", **steps))
    net.op("FULLY_CONNECTED", [x, *weights(5, 144)], result(0.3), options("FullyConnected"))
    net.op("ADD", [x, other], result(0.2), options("Add"))
    net.op("MUL", [x, other], result(0.5), options("Mul"))
    net.op("MEAN", [x, [1, 2]], result(0.05), options("Reducer"))
    net.op("AVERAGE_POOL_2D", [x], result(), options("Pool2D", filterHeight=2, filterWidth=2, **steps))
    net.op("RESIZE_BILINEAR", [x, [9, 8]], result(), options("ResizeBilinear"))
    net.op("SOFTMAX", [x], result(1 / 256, -128), options("Softmax", beta=1.0))
    net.op("SOFTMAX", [wide], net.output(np.int16, 1 / 32768), options("Softmax", beta=1.0))
    net.op("L2_NORMALIZATION", [x], result(1 / 128, 0), options("L2Norm"))
    net.op("TANH", [x], result(1 / 128, 0))
    net.op("DEQUANTIZE", [x], net.output(np.float32))
    net.op("QUANTIZE", [floats := net.input(tflite_models.floats(rng, 7))], result())
    net.op("BITCAST", [floats], net.output(np.int32))
    return net.save(folder), net.feeds, net.reference()[0]


def kinds_in(graph):
    for node in graph.nodes:
        yield type(node.op)
        for inner in node.op.graphs:
            yield from kinds_in(inner)


@pytest.mark.parametrize("target", ["numpy", "cpp"])
def test_each_op_reaches_the_target_and_gives_its_frameworks_numbers(target, tmp_path):
    missing = {kind for _, kind in inspect.getmembers(ops, inspect.isclass)}
    for make in (partial(float_ops, is_fixed=False), control_flow, integer_ops):
        path, inputs, want = make(tmp_path)
        *_, (_, module) = backends.stages(frontends.read([path], ReadOptions()), backends.TargetOptions(target, "net"))
        missing -= set(kinds_in(module.signatures[0].graph))
        nn2code.convert(path, tmp_path / "out", target=target, name="net")
        corpus.assert_matches(nn2code.load(tmp_path / "out")(inputs), want, 1e-4, 1e-5)
    assert not missing


@pytest.mark.parametrize("make", [partial(float_ops, is_fixed=True), integer_ops], ids=["floats", "integers"])
def test_c_has_each_op_of_fixed_size(make, tmp_path):
    path, inputs, want = make(tmp_path)
    nn2code.convert(path, tmp_path / "out", target="c")
    corpus.assert_matches(c_machines.load(tmp_path / "out", flags=("-O0",))(inputs), want, 1e-4, 1e-5)


def edges_of(dtype):
    """With these come overflow, division by zero, long shifts, NaN and infinity."""
    if is_float(dtype):
        return np.array([0, 0.5, -0.5, 1, -1, 1.5, 2.5, -3, 7.25, -20, 100, np.inf, -np.inf, np.nan], dtype)
    ends = [0, 1] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.concatenate([np.array([0, 1, -1, 2, -3, 7, 64, 100]).astype(dtype), np.array(ends, dtype)])


def each_function(dtype):
    edges = edges_of(dtype)
    inputs = dict(zip("ab", (side.reshape(-1) for side in np.meshgrid(edges, edges)), strict=True))
    b = Builder()
    x, y = (b.input(name, dtype, array.shape) for name, array in inputs.items())
    results = {f"as {other}": b.cast(x, other) for other in ("bool", "uint8", "int32", "float16", "float64")}
    for fn, row in FUNCTIONS.items():
        # Frameworks disagree on x * gate(x) at minus infinity.
        is_gated = fn in ("gelu", "gelu_tanh", "silu", "hard_swish") and is_float(dtype)
        first = b.apply("max", x, -6e4) if is_gated else x
        operands = {"where": (b.apply("less", x, y), x, y), "clamp": (x, 1, 7)}.get(fn, (first, y)[: row.arity])
        try:
            results[fn] = b.apply(fn, *operands)
        except InvalidModel:
            assert row.domain != "anything"
    ports = [list(map(Port, names)) for names in ("ab", results)]
    return inputs, Module([Signature("main", b.finish(list(results.values())), *ports)])


def check_functions(dtype, model, inputs, module):
    last_place = float(ml_dtypes.finfo(dtype).eps) if dtype in HALVES else 1e-5
    corpus.assert_matches(model(inputs), Interpreter(module)(inputs), last_place, 1e-7)


each_type = pytest.mark.parametrize(
    "dtype",
    [pytest.param(x, id=x.name, marks=() if x.name in ("float32", "int8") else pytest.mark.slow) for x in DTYPES],
)


@pytest.mark.parametrize("style", ["plain", "vector"])
@each_type
def test_cpp_has_numpys_meaning_of_each_scalar_function(dtype, style, tmp_path, monkeypatch):
    inputs, module = each_function(dtype)
    arrange = loops.arrange
    monkeypatch.setattr(loops, "arrange", lambda *given, **more: replace(arrange(*given, **more), style=style))
    backends.generate(module, tmp_path, backends.TargetOptions("cpp", "net"))
    assert (tmp_path / "net_loops.inl").exists() == (style == "vector")
    check_functions(dtype, backends.load(tmp_path), inputs, module)


@each_type
def test_c_has_numpys_meaning_of_each_scalar_function(dtype, tmp_path):
    inputs, module = each_function(dtype)
    backends.generate(module, tmp_path, backends.TargetOptions("c", "net", machine="native", fuse=False))
    check_functions(dtype, c_machines.load(tmp_path, flags=(*c_machines.SANITIZERS, "-O0")), inputs, module)

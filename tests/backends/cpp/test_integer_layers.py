"""ONNX's integer layers in shapes that TFLite lacks, and the steps around them, against ONNX Runtime."""

import corpus
import instruction_sets
import nets
import numpy as np
import onnx_models
import pytest
from exact_programs import check_program
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import ints, pick

import nn2code
from nn2code.backends import TargetOptions
from nn2code.backends.cpp import build, target
from nn2code.backends.machines import INSTRUCTION_SETS
from nn2code.mir import ops
from nn2code.mir.interpreter import Interpreter


def stored(net, *shape):
    return net.rng.integers(0, 256, shape, np.uint8)


def grid(net, scale=0.05):
    return np.float32(scale * net.rng.uniform(0.5, 2)), stored(net)


def conv(net):
    """Lines that are shorter and longer than a block, and windows that do and do not overlap."""
    rank, groups, depth = pick(net, 1, 2, 2, 2, 3), pick(net, 1, 1, 2), pick(net, 1, 3, 4, 6, 16, 70)
    window, dilations = ints(net, 1, 4, rank), [pick(net, 1, 1, 2) for _ in range(rank)]
    sizes = [*ints(net, 7, 9, rank - 1), pick(net, 7, 12, 31, 290 if rank < 3 else 9)]
    x = net.input(data=stored(net, pick(net, 1, 3), groups * depth, *sizes))
    weights = stored(net, groups * pick(net, 5, 16, 40, 130), depth, *window)
    geometry = {"strides": ints(net, 1, 3, rank), "dilations": dilations, "pads": ints(net, 0, 3, 2 * rank)}
    return net("ConvInteger", x, weights, stored(net), pick(net, np.uint8(128), stored(net)), group=groups, **geometry)


def plain_3x3_conv(net):
    """Large enough for Winograd's method on tiles of 4x4, with and without VNNI."""
    depth, columns = pick(net, 16, 56, 64, 72), pick(net, 17, 48, 70, 130)
    x = net.input(data=stored(net, pick(net, 1, 2), depth, *ints(net, 15, 34, 2)))
    return net("ConvInteger", x, stored(net, columns, depth, 3, 3), stored(net), stored(net), pads=ints(net, 0, 2, 4))


def largest_sums(net, depth):
    """At a depth of 56 they are just below what those tiles can hold. Inputs lie at the ends of their range."""
    pixels = np.repeat(255 * (stored(net, 1, 1, 24, 24) > 127), depth, 1).astype(np.uint8)
    pixels[..., :8, :], pixels[..., 8:16, :] = 255, 0
    weights, zero = np.zeros((48, depth, 3, 3), np.uint8), pick(net, 0, 255)
    weights[::2] = 255
    return net("ConvInteger", net.input(data=pixels), weights, np.uint8(pick(net, 0, 255)), np.uint8(zero))


def few_rows(net):
    depth = pick(net, 5, 64, 301)
    x = net.input(data=stored(net, pick(net, 1, 2, 3, 5), depth))
    return net("MatMulInteger", x, stored(net, depth, pick(net, 20, 200)), stored(net), np.uint8(128))


def colours(net):
    shape = pick(net, 1, 2), 3, *ints(net, 1, 23, pick(net, 1, 2))
    return net("Transpose", net.input(data=stored(net, *shape)), perm=[0, *range(2, len(shape)), 1])


def joined_pools(net):
    """Pools and tables that write straight into a concatenation."""
    parts, window = [], ints(net, 2, 3, 2)
    geometry = {"kernel_shape": window, "strides": ints(net, 1, 2, 2), "pads": ints(net, 0, 1, 4)}
    for is_mapped in (False, True, False):
        pixels = net.input(data=stored(net, 2, 5, 15, pick(net, 3, 20, 64, 75)))
        y = net("Transpose", net("MaxPool", net("Transpose", pixels, perm=[0, 3, 1, 2]), **geometry), perm=[0, 2, 3, 1])
        parts.append(net("QuantizeLinear", net("DequantizeLinear", y, *grid(net)), *grid(net)) if is_mapped else y)
    return net("Concat", *parts, axis=3)


def gated(net):
    """A tensor combined with a function of itself, each between its own pair of quantising ops."""

    def rounded(y, scale):
        parameters = grid(net, scale)
        return net("DequantizeLinear", net("QuantizeLinear", y, *parameters), *parameters)

    x = net("DequantizeLinear", net.input(data=np.arange(256, dtype=np.uint8)), *grid(net))
    operands = [x, pick(net, x, rounded(net("Abs", x), 0.05), rounded(net("Relu", x), 0.02))][:: pick(net, 1, -1)]
    return net("QuantizeLinear", net(pick(net, "Add", "Sub", "Mul"), *operands), *grid(net, 0.1))


def lowered(model):
    *_, (_, module) = target.stages(onnx_models.read(model), TargetOptions("cpp", "net"))
    return module


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_arithmetic_on_one_tensor_is_one_table(seed):
    net = nets.Net(seed)
    module = lowered(net.output(gated(net)).model)
    assert [type(node.op) for node in module.signatures[0].graph.nodes] == [ops.Lookup]
    corpus.assert_matches(Interpreter(module)(net.inputs), onnx_models.theirs(net.model, net.inputs), 0, 0)


def dynamic_lstm(seed):
    """Gives it, its inputs, and the outputs of the float layer that its weights stand for."""
    net = nets.Net(seed)
    directions, units, features = pick(net, 1, 2), pick(net, 96, 131), pick(net, 20, 90)
    scales = np.float32(net.rng.uniform(0.001, 0.002, pick(net, (directions,), (directions, 4 * units))))
    zeros = np.full(scales.shape, pick(net, 128, 120), np.uint8)
    weights = [stored(net, directions, depth, 4 * units) for depth in (features, units)]
    reals = [((w - np.float32(zeros.flat[0])) * scales.reshape(directions, 1, -1)).transpose(0, 2, 1) for w in weights]
    x = np.float32(stored(net, 6, pick(net, 1, 3), features)) / 64 - 2  # rounds to itself
    x.flat[:2] = -2, 127 / 64
    state = net.random(directions, x.shape[1], units, scale=pick(net, 0, 0.5))
    fields = {"hidden_size": units, "direction": ("forward", "bidirectional")[directions - 1]}
    operands = [x, *weights, None, None, state, None, None, *[scales, zeros] * 2]
    model, inputs = onnx_models.single("com.microsoft.DynamicQuantizeLSTM", operands, constants=range(1, 12), **fields)
    exact, _ = onnx_models.single("LSTM", [x, *reals, None, None, state], constants=range(1, 6), **fields)
    return model, inputs, onnx_models.theirs(exact, inputs)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_a_dynamic_lstm_recalls_in_integers_and_as_finely_as_in_floats(seed):
    model, inputs, want = dynamic_lstm(seed)
    module = lowered(model)
    loops = [node.op for node in module.signatures[0].graph.nodes if isinstance(node.op, ops.Loop)]
    assert loops and all(any(isinstance(node.op, ops.IntegerMatMul) for node in loop.body.nodes) for loop in loops)
    corpus.assert_matches(Interpreter(module)(inputs), want, 0, 1e-4)


@pytest.mark.slow
def test_a_compiled_dynamic_lstm(tmp_path):
    model, inputs, want = dynamic_lstm(0)
    corpus.assert_matches(nets.load(model, tmp_path, machine="native")(inputs), want, 0, 1e-4)


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    net = nets.Net(1)
    net.output(*(kind(net) for kind in [conv] * 60 + [plain_3x3_conv, few_rows, colours, joined_pools] * 8))
    net.output(*(largest_sums(net, depth) for depth in (56, 64) * 4))
    return (
        nets.convert(net.model, tmp_path_factory.mktemp("layers"), name="model"),
        net.inputs,
        onnx_models.theirs(net.model, net.inputs),
    )


@pytest.mark.slow
@instruction_sets.each
def test_compiled(problem, isa, monkeypatch):
    folder, inputs, want = problem
    assert (folder / "model.cpp").read_text().count("wide_winograd") >= 10
    monkeypatch.setenv("NN2CODE_ISA", isa)
    for threads in (1, 2, 3):
        corpus.assert_matches(nn2code.load(folder, threads=threads)(inputs), want, 0, 0)


@pytest.mark.slow
def test_no_kernel_leaves_its_tensors_or_its_planned_memory(problem):
    isa = INSTRUCTION_SETS["avx2" if "avx2" in instruction_sets.NATIVE else "portable"]
    flags = ("-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-DNN2CODE_ONLY_{isa.name.upper()}")
    flags += tuple(f"-m{feature}" for feature in isa.features)
    check_program(problem, build.Toolchain(build.Toolchain.of_host().compiler, flags))

"""Quantised models against the float model in ONNX Runtime."""

import float_nets
import nets
import numpy as np
import onnx_models
import pytest
from float_nets import distance, real_outputs
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import need

import nn2code
from nn2code.conversion import Conversion
from nn2code.mir import ops
from nn2code.mir.interpreter import Interpreter
from nn2code.mir.quantising.ranges import best_range
from nn2code.mir.quantising.rounding import round_filters
from nn2code.mir.types import is_float
from nn2code.options import Options

chains = given(st.lists(st.sampled_from(float_nets.LAYERS), max_size=4), st.integers(0, 999), st.booleans())


def quantised(net, folder, target="numpy", stacked=None, **options):
    np.savez(folder / "samples.npz", **(stacked or float_nets.samples(net, 20)))
    return nets.load(net.model, folder, target, int8=True, calibrate=folder / "samples.npz", **options)


def error(net, model, stacked):
    inputs = [{name: x[i] for name, x in stacked.items()} for i in range(3)]
    want = [next(iter(onnx_models.theirs(net.model, x).values())) for x in inputs]
    return distance([real_outputs(model, x)[0] for x in inputs], want)


def check_chain(folder, kinds, seed, integer_only):
    net = float_nets.cnn(kinds, seed, open_axes=[0, 2] * (seed % 2))
    assert error(net, quantised(net, folder, integer_only=integer_only), float_nets.samples(net, 3)) < 0.06


@settings(max_examples=12, deadline=None, derandomize=True)
@chains
def test_random_chains(tmp_path_factory, kinds, seed, integer_only):
    check_chain(tmp_path_factory.mktemp("chain"), kinds, seed, integer_only)


@pytest.mark.slow
@settings(max_examples=200, deadline=None, derandomize=True)
@chains
def test_many_random_chains(tmp_path_factory, kinds, seed, integer_only):
    check_chain(tmp_path_factory.mktemp("chain"), kinds, seed, integer_only)


@pytest.mark.slow
@pytest.mark.parametrize("integer_only", [False, True])
@pytest.mark.parametrize("target", ["cpp", "c"])
@pytest.mark.parametrize("part", range(3))
def test_targets_compute_what_was_measured(target, integer_only, part, tmp_path):
    net = float_nets.cnn([layer for kind in float_nets.LAYERS[part::3] for layer in (kind, "conv")])
    model = quantised(net, tmp_path, target, integer_only=integer_only)
    options = Options(target=target, int8=True, calibrate=tmp_path / "samples.npz", integer_only=integer_only)
    interpreter = Interpreter(Conversion.of(tmp_path / "net.onnx", options).read())
    interpreter.manifest, inputs = model.manifest, {"x0": float_nets.samples(net, 1)["x0"][0]}
    assert distance(real_outputs(model, inputs), real_outputs(interpreter, inputs)) < (1e-9 if integer_only else 5e-3)


def test_an_integer_only_graph_has_no_floats(tmp_path):
    net = float_nets.cnn(["prelu", "gate", "swish"])
    scores = net("Softmax", net("MatMul", net("Flatten", net._outputs.pop()), net.filter(5, 252).T))
    net.output(scores, net("ArgMax", scores, axis=1))
    model = quantised(net, tmp_path, integer_only=True)
    assert error(net, model, float_nets.samples(net, 3)) < 0.05
    options = Options(int8=True, calibrate=tmp_path / "samples.npz", integer_only=True)
    graph = Conversion.of(tmp_path / "net.onnx", options).read().signatures[0].graph
    assert not any(is_float(x.dtype) for x in [*graph.inputs, *(y for node in graph.nodes for y in node.outputs)])


@pytest.mark.slow
def test_an_integer_only_model_calls_no_float_routine(tmp_path):
    from programs import call

    need("arm-none-eabi-gcc")
    np.savez(tmp_path / "samples.npz", **float_nets.samples(net := float_nets.cnn(float_nets.LAYERS), 8))
    for is_only in (False, True):
        options = {"int8": True, "calibrate": tmp_path / "samples.npz", "integer_only": is_only}
        folder = nets.convert(net.model, tmp_path, "c", machine="cortex-m0", **options)
        call("arm-none-eabi-gcc", "-mcpu=cortex-m0", "-mthumb", "-O1", "-c", "net.c", cwd=folder)
        needed = call("arm-none-eabi-nm", "-u", "net.o", cwd=folder)
        assert ("__aeabi_f" in needed or "__aeabi_d" in needed) != is_only, needed


def test_equalisation_saves_narrow_channels(tmp_path):
    """On one grid, the narrowest would get less than a step."""
    net, gains = nets.Net(), np.geomspace(1, 1 / 300, 8, dtype=np.float32).reshape(8, 1, 1, 1)
    x = net("Conv", net.input(1, 4, 9, 9), net.filter(8, 4, 1, 1) * gains)
    net.output(net("Conv", x, net.filter(8, 1, 3, 3) / gains, group=8))
    assert error(net, quantised(net, tmp_path), float_nets.samples(net, 3, seed=2)) < 0.04


def test_a_norm_after_a_concat_of_unequal_parts_stays_in_float(tmp_path):
    """As in a DenseNet. On the concat's grid, the narrow part would get less than a step."""
    net = nets.Net()
    x, gains = net.input(1, 4, 6, 6), np.float32([1, 1000]).repeat(4).reshape(8, 1, 1)
    x = net("Concat", net("Conv", x, net.filter(4, 4, 1, 1)), net("Conv", x, net.filter(4, 4, 1, 1) / 1000), axis=1)
    net.output(net("Conv", net("Relu", net("Mul", x, gains)), net.filter(4, 8, 1, 1)))
    assert error(net, quantised(net, tmp_path), float_nets.samples(net, 3, seed=2)) < 0.04


def test_biases_make_up_for_rounded_weights(tmp_path):
    """One large weight makes the others round to zero, though their inputs are far from it."""
    net, weights = nets.Net(), np.float32([[1], *[[0.003]] * 63])
    net.output(net("MatMul", net.input(8, 64), weights))
    stacked = {"x0": float_nets.samples(net, 20)["x0"] + 8}
    model = quantised(net, tmp_path, stacked=stacked)
    assert abs(np.mean([real_outputs(model, {"x0": x})[0] - x @ weights for x in stacked["x0"]])) < 0.01


def test_a_range_does_not_merely_cover_the_extremes():
    values = np.random.default_rng(0).laplace(size=400_000)
    _, low, high = best_range(values, np.ones(1))

    def squared_error(low, high):
        step = (high - low) / 255
        return np.square(np.rint(values.clip(low, high) / step) * step - values).mean()

    assert values.min() < low and high < values.max()
    assert squared_error(low, high) < 0.9 * squared_error(values.min(), values.max())


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(8, 150))
def test_rounding_errors_cancel_on_inputs_that_move_together(seed, depth):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((2000, 2)) @ rng.standard_normal((2, depth)) + rng.standard_normal((2000, depth)) / 10
    filters = rng.uniform(-127, 127, (1, 30, 1, depth)).astype(np.float32)
    ours, plain = (
        np.square(rows @ (x - filters)[0, :, 0].T).sum() for x in (round_filters(filters, (), rows), np.rint(filters))
    )
    assert ours < plain


def test_a_model_with_state_takes_a_sequence(tmp_path):
    net = nets.Net()
    x, h = net.input(1, 8), net.input(1, 8)
    y = net("Tanh", net("Add", net("MatMul", x, net.filter(8, 8)), net("MatMul", h, net.filter(8, 8) / 2)))
    steps = float_nets.samples(net.output(y), 60)[x]
    for integer_only in (False, True):
        model, want = (
            quantised(net, tmp_path, stacked={x: steps}, states={y: h}, integer_only=integer_only),
            0 * steps[0],
        )
        for step in steps[:3]:
            want = onnx_models.theirs(net.model, {x: step, h: want})[y]
            assert distance(real_outputs(model, {x: step})[0], want) < 0.04


def language_model(depth):
    net = nets.Net()
    tokens, table = net.input(data=np.array([[3, 70, 5, 99]]), open_axes=[1]), net._name(net.random(100, depth))
    x = net("Relu", net("MatMul", net("Gather", table, tokens), net.filter(depth, depth)))
    return net.output(net("MatMul", x, net("Transpose", table)))


@pytest.mark.parametrize(
    ("target", "depth"), [("numpy", 40), ("numpy", 128), pytest.param("cpp", 72, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(("weights", "bits", "allowed"), [("int8", 8, 0.02), ("int4", 4, 0.18)])
def test_weights_alone(weights, bits, allowed, target, depth, tmp_path):
    net = language_model(depth)
    (want,) = onnx_models.theirs(net.model, net.inputs).values()
    folder = nets.convert(net.model, tmp_path, target, weights=weights)
    assert distance(*nn2code.load(folder)(net.inputs).values(), want) < allowed
    graph = Conversion.of(tmp_path / "net.onnx", Options(weights=weights)).read().signatures[0].graph
    rows, _, product = (node for node in graph.nodes if isinstance(node.op, ops.BlockRows | ops.BlockMatMul))
    assert rows.op.bits == bits and rows.inputs[1] is product.inputs[1], "a tied embedding is stored once"
    if depth == 128:
        assert (folder / "net.weights").stat().st_size < 1.2 * (100 + depth) * depth * bits / 8


def test_embeddings_take_bytes_too(tmp_path):
    net, stacked = language_model(64), {"x0": np.random.default_rng(0).integers(0, 100, (20, 1, 9))}
    assert error(net, quantised(net, tmp_path, stacked=stacked), stacked) < 0.03
    assert (tmp_path / "net-numpy" / "net.weights").stat().st_size < 1.2 * (200 + 64) * 64

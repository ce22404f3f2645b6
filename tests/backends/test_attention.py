"""Attention in the forms that exporters spell, against ONNX Runtime."""

import corpus
import gpu
import language_problems
import nets
import numpy as np
import onnx_models
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nn2code.mir import ops, passes
from nn2code.mir.dims import substitute, symbols_of
from nn2code.mir.interpreter import Interpreter


def problem(form, seed, is_open=True, tokens=None):
    net = nets.Net([seed, language_problems.MASKS.index(form)])
    return net.output(language_problems.spelled_attention(net, form, is_open, tokens))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(language_problems.MASKS), st.integers(0, 10**6), st.booleans())
def test_every_form_becomes_one_op_with_the_same_results(form, seed, is_open):
    net = problem(form, seed, is_open)
    module = passes.optimise(onnx_models.read(net.model))
    nodes = module.signatures[0].graph.nodes
    (attention,) = (node for node in nodes if isinstance(node.op, ops.Attention | ops.MatMul | ops.Softmax))
    assert attention.inputs[1].shape[1] == net.inputs["x1"].shape[2], "the keys are not repeated"
    corpus.assert_matches(Interpreter(module)(net.inputs), onnx_models.theirs(net.model, net.inputs), 1e-4, 2e-5)


@pytest.mark.parametrize("form", [form for form in language_problems.MASKS if form != "whole"])
@pytest.mark.parametrize("seed", range(4))
def test_no_tensor_grows_with_the_square_of_the_length(form, seed):
    graph = passes.optimise(onnx_models.read(problem(form, seed).model)).signatures[0].graph
    lengths = symbols_of(tuple(x.shape[1:] for x in graph.inputs))
    sizes = dict.fromkeys(graph.symbols(), 1) | dict.fromkeys(lengths, 100_000)
    assert max(substitute(y.type.size, sizes) for node in graph.nodes for y in node.outputs) < 2000 * 100_000
    (attention,) = (node.op for node in graph.nodes if isinstance(node.op, ops.Attention))
    assert ("end" in attention.extras) == (form != "none") and ("first" in attention.extras) == (form == "window")


def test_open_sizes_on_cpp(tmp_path):
    net = nets.Net(3)
    net.output(*(language_problems.spelled_attention(net, form, True) for form in language_problems.MASKS))
    corpus.assert_matches(
        nets.load(net.model, tmp_path)(net.inputs), onnx_models.theirs(net.model, net.inputs), 1e-4, 2e-5
    )


@pytest.mark.parametrize("target", ["numpy", "cpp", pytest.param("cuda", marks=gpu.needed)])
def test_the_op_itself_with_blind_queries_and_no_keys(target, tmp_path):
    text = """g (float[2, 6, ?, 8] q, float[2, 2, ?, 8] k, float[2, 2, ?, 8] v, bool[2, 1, ?, ?] m) => (y) {
        y = Attention <is_causal = 1, softcap = 2.0> (q, k, v, m) }"""
    source = onnx_models.parse(text, opset=23)
    model = nets.load(source, tmp_path, target)
    for tokens, keys in ((1, 300), (2, 2), (40, 150)):
        feeds = {name: onnx_models.floats(2, 2, keys, 8, seed=seed) for seed, name in enumerate("kv")}
        feeds |= {"q": onnx_models.floats(2, 6, tokens, 8), "m": onnx_models.floats(2, 1, tokens, keys) > 0}
        feeds["m"][0, 0, 0] = False
        want = onnx_models.theirs(source, feeds)
        assert not want["y"][0, :, 0].any()
        corpus.assert_matches(model(feeds), want, 1e-4, 2e-5)
        empty = {name: x[..., :0] if name == "m" else x if name == "q" else x[:, :, :0] for name, x in feeds.items()}
        np.testing.assert_array_equal(model(empty)["y"], np.zeros_like(want["y"]))


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_bias_that_looks_like_an_image_leaves_attention_whole(is_masked):
    """T5 looks its bias up with the heads last."""
    net = nets.Net()
    q, k, v = net.input(2, 4, 9, 8), net.input(2, 4, 8, 9), net.input(2, 4, 9, 8)
    bias = net("Unsqueeze", net("Transpose", net.input(9, 9, 4), perm=[2, 0, 1]), [0])
    bias = net("Where", net.input(data=net.random(2, 1, 9, 9) > -1), bias, -1e9) if is_masked else bias
    net.output(net("MatMul", net("Softmax", net("Add", net("MatMul", q, k), bias)), v))
    module = passes.optimise(onnx_models.read(net.model))
    assert any(isinstance(node.op, ops.Attention) for node in module.signatures[0].graph.nodes)
    corpus.assert_matches(Interpreter(module)(net.inputs), onnx_models.theirs(net.model, net.inputs), 1e-4, 2e-5)

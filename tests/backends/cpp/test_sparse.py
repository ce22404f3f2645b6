"""Products that skip the zeros of a ReLU."""

import corpus
import instruction_sets
import nets
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx_models import theirs

import nn2code

CHANNELS = 83


def rectified_layers():
    net = nets.Net(3)

    def weights(*shape):
        return net.filter(*shape).astype(np.float16).astype(np.float32)

    pixels = net("Relu", net.input(1, 4, 4, CHANNELS, open_axes=(0, 1, 2)))
    x = net("Transpose", pixels, perm=[0, 3, 1, 2])
    for outputs in (33, 64, 70, 91, 112):
        net.output(net("Conv", x, weights(outputs, CHANNELS, 1, 1), net.random(outputs)))
    strided = net("Conv", x, weights(130, CHANNELS, 3, 2), strides=[2, 3], dilations=[1, 2], pads=[1, 2, 1, 0])
    wide = net("Conv", x, weights(263, CHANNELS, 1, 1))
    joined = net("Concat", net("Relu", wide), x, axis=1)
    residual = net("Add", net("Conv", joined, weights(263, 263 + CHANNELS, 1, 1)), wide)
    rows = net("Reshape", net("Concat", *[pixels] * 8, axis=0), [-1, CHANNELS])
    product = net("Tanh", net("MatMul", rows, weights(77, CHANNELS).T))
    return net.output(strided, net("Clip", residual, -0.5, 0.5), product)


@pytest.fixture(scope="module", params=[False, pytest.param(True, marks=pytest.mark.slow)], ids=["float32", "float16"])
def converted(request, tmp_path_factory):
    model = rectified_layers().model
    folder = nets.convert(model, tmp_path_factory.mktemp("sparse"), fp16=request.param)
    source = (folder / "net.cpp").read_text()
    assert source.count("nn::sparse_conv(") == 8 and "nn::sparse_matmul(" in source
    return model, folder


@instruction_sets.each
def test_any_share_of_zeros_matches(converted, isa, monkeypatch):
    monkeypatch.setenv("NN2CODE_ISA", isa)
    model, folder = converted
    loaded = [nn2code.load(folder, threads=threads) for threads in (1, 3)]

    @settings(max_examples=12, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(st.integers(1, 2), st.integers(1, 19), st.integers(1, 19), st.sampled_from([-9, -1.5, -0.5, 0, 1]))
    def check(batch, height, width, shift):
        inputs = {"x0": nets.Net(height).random(batch, height, width, CHANNELS) + np.float32(shift)}
        want = theirs(model, inputs)
        for instance in loaded:
            corpus.assert_matches(instance(inputs), want, 1e-4, 2e-5)

    check()


@instruction_sets.each
def test_a_result_does_not_depend_on_the_zeros_of_other_images(converted, isa, monkeypatch):
    monkeypatch.setenv("NN2CODE_ISA", isa)
    run, random = nn2code.load(converted[1]), nets.Net(4).random
    mostly_zero, others = random(1, 6, 7, CHANNELS) - 1, np.abs(random(9, 6, 7, CHANNELS))
    mostly_zero[0, 2, 3, 70] = np.nan
    alone, among_others = run({"x0": mostly_zero}), run({"x0": np.concatenate([mostly_zero, others])})
    for name in (name for name in alone if name.startswith("conv")):
        assert np.isnan(alone[name]).any()
        np.testing.assert_array_equal(alone[name], among_others[name][:1])


def test_an_infinite_weight_still_makes_nan_of_a_zero(tmp_path):
    net = nets.Net(5)
    weights = net.filter(64, 64, 1, 1)
    weights[3, 5] = np.inf
    net.output(net("Conv", net("Relu", net.input(data=net.random(1, 64, 5, 5) - 9)), weights))
    assert "sparse" not in (nets.convert(net.model, tmp_path) / "net.cpp").read_text()

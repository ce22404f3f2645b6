"""Images of one column run as lines, with the same results."""

import corpus
import nets
import numpy as np
import pytest
from onnx_models import theirs

import nn2code


@pytest.mark.parametrize("open_axes", [(), pytest.param((0, 2), marks=pytest.mark.slow)])
def test_each_kind_of_window_matches(open_axes, tmp_path):
    net = nets.Net(2)
    x = net.input(2, 5, 37, 1, open_axes=open_axes)
    y = net("Relu", net("Conv", x, net.filter(5, 1, 5, 1), group=5, pads=[3, 0, 1, 0]))
    y = net("Add", net("Conv", y, net.filter(5, 5, 1, 1)), x)
    y = net("Conv", y, net.filter(9, 5, 3, 1), strides=[2, 3], dilations=[2, 1])
    net.output(net("AveragePool", y, kernel_shape=[3, 1], pads=[1, 0, 2, 0], count_include_pad=1))
    codes = net.input(data=net.rng.integers(0, 256, (1, 4, 19, 1), np.uint8))
    weights = net.rng.integers(0, 256, (6, 4, 4, 1), np.uint8)
    net.output(net("ConvInteger", codes, weights, np.uint8(3), np.uint8(120), pads=[2, 0, 0, 0], strides=[3, 1]))
    folder = nets.convert(net.model, tmp_path)
    source = (folder / "net.cpp").read_text()
    assert all(f"Window({{1, {taps}}})" in source for taps in (3, 4, 5))
    corpus.assert_matches(nn2code.load(folder)(net.inputs), theirs(net.model, net.inputs), 1e-4, 2e-5)

"""Ops that become gathers and scatters of whole rows, against ONNX Runtime."""

import corpus
import nets
import numpy as np
import onnx_models
import pytest

from nn2code.mir.interpreter import Interpreter


def check(net, result):
    model = net.output(result).model
    corpus.assert_matches(
        Interpreter(onnx_models.read(model))(net.inputs), onnx_models.theirs(model, net.inputs), 0, 1e-6
    )


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("time_axis", [0, 1])
@pytest.mark.parametrize("shape", [(5, 4), (5, 4, 3), (4, 1, 2, 3), (1, 4, 2)])
def test_reverse_sequence(shape, time_axis, is_open):
    net = nets.Net()
    x = net.input(*shape, open_axes=(0, 1) * is_open)
    lengths = net.input(data=net.rng.integers(1, shape[time_axis] + 1, shape[1 - time_axis]), open_axes=(0,) * is_open)
    check(net, net("ReverseSequence", x, lengths, time_axis=time_axis, batch_axis=1 - time_axis))


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_column_to_image(stride, is_open):
    net, blocks = nets.Net(), np.prod([(size + 2 - side) // stride + 1 for size, side in ((7, 3), (9, 2))])
    x = net.input(2, 3 * 6, int(blocks), open_axes=(0,) * is_open)
    check(net, net("Col2Im", x, [7, 9], [3, 2], strides=[stride] * 2, pads=[1] * 4))

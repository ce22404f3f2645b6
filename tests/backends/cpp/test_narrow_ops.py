"""Ops with few channels or results, which `cpp` reshapes or has further kernels for, against ONNX Runtime."""

import corpus
import nets
import numpy as np
import onnx_models
import problems
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import image, ints, pick

from nn2code.backends import TargetOptions
from nn2code.backends.cpp import target
from nn2code.mir import Error, ops
from nn2code.mir.interpreter import Interpreter


def few_outputs(net):
    rank, channels = pick(net, 1, 2), pick(net, 1, 3, 9)
    window, strides = [*ints(net, 1, 3, rank - 1), pick(net, 3, 8, 41)], ints(net, 1, 2, rank)
    shape = (pick(net, 1, 2), channels, *[20] * (rank - 1), pick(net, 401, 640) * (8 if rank == 1 else 1))
    x = net.input(*shape, open_axes=pick(net, (), (0, rank + 1)))
    return problems.convolve(net, x, shape, pick(net, 1, 1, 2), window, strides, [1] * rank, ints(net, 0, 4, 2 * rank))[
        0
    ]


def blur(net):
    shape = (1, pick(net, 2, 3), 12, pick(net, 130, 141))
    geometry = ints(net, 5, 7, 2), [1, 1], [1, 1], ints(net, 0, 3, 4), shape[1]
    return problems.convolve(net, image(net, *shape[:2], shape[2:]), shape, shape[1], *geometry)[0]


def arriving_depthwise(net):
    channels = pick(net, 1, 5, 16, 37)
    weights = net.input(data=net.filter(channels, 1, *ints(net, 1, 5, 2)))
    return net(
        "Conv",
        image(net, 2, channels, [9, 11]),
        weights,
        group=channels,
        pads=ints(net, 0, 2, 4),
        strides=ints(net, 1, 2, 2),
    )


def top_few(net):
    x = net.input(data=np.round(net.random(3, 400, 2) * 9))
    values, places = net("TopK", x, [pick(net, 2, 9, 40)], axis=1, largest=pick(net, 0, 1), results=2)
    return net("Add", values, net("Cast", places, to=1))


def narrow_groups(net):
    groups, sizes = pick(net, 4, 6, 8, 24), ints(net, 5, 9, 2)
    shape = (1, groups * pick(net, 2, 3, 4), *sizes)
    geometry = ints(net, 1, 3, 2), ints(net, 1, 2, 2), ints(net, 1, 2, 2), ints(net, 0, 2, 4)
    return problems.convolve(
        net, image(net, 1, shape[1], sizes), shape, groups * pick(net, 1, 2, 4), *geometry, groups
    )[0]


def wide_dilation(net):
    dilations, shape = ints(net, 7, 12, 2), (1, 8, *ints(net, 3, 6, 2))
    pads = [each + more for each, more in zip(dilations * 2, ints(net, 0, 1, 4), strict=True)]
    geometry = [3, 3], ints(net, 1, 2, 2), dilations, pads, pick(net, 1, 8)
    return problems.convolve(net, image(net, 1, 8, shape[2:]), shape, 8, *geometry)[0]


def banded(net):
    dilations, shape = ints(net, 9, 12, 2), (1, 128, *ints(net, 13, 16, 2))
    geometry = [3, 3], [1, pick(net, 1, 1, 2)], dilations, dilations * 2
    return problems.convolve(net, net.input(*shape), shape, 48, *geometry)[0]


def one_plane(net):
    rank = pick(net, 1, 2, 2, 3)
    x = net.input(
        2,
        1,
        *ints(net, 7, 9, rank - 1),
        pick(net, 30, 61, 150) * (20 if rank == 1 else 1),
        open_axes=pick(net, (), (0, 2)),
    )
    weights = net.filter(1, 1, *ints(net, 1, 4, rank))
    how = {
        "strides": [*ints(net, 1, 2, rank - 1), 1],
        "dilations": ints(net, 1, 2, rank),
        "pads": ints(net, 0, 2, 2 * rank),
    }
    return net("Conv", x, net.input(data=weights) if pick(net, True, False) else weights, net.random(1), **how)


def planes(net):
    rank = pick(net, 1, 2, 2, 3)
    window, strides = ints(net, 1, 4, rank), ints(net, 1, 4 if rank == 2 else 2, rank)
    window[0] = max(window[0], 3 * (strides[-1] > 2))
    x = net.input(
        2, pick(net, 1, 3), *ints(net, 5, 11, rank - 1), pick(net, 37, 64, 71), open_axes=pick(net, (), (0, -1))
    )
    kind, more = pick(net, ("MaxPool", {}), *(("AveragePool", {"count_include_pad": flag}) for flag in (0, 1)))
    pads = [int(net.rng.integers(k)) for k in window * 2]
    return net(kind, x, kernel_shape=window, strides=strides, pads=pads, **more)


def transposed(net):
    rank, groups = pick(net, 1, 2), pick(net, 1, 1, 2, 5)
    strides, (depth, outputs) = (
        ints(net, 1, 5, rank),
        (1, 1) if groups == 5 else (pick(net, 1, 12, 17), pick(net, 1, 3)),
    )
    window = [stride * pick(net, 1, 2) + pick(net, 0, 1) for stride in strides]
    weights = net.filter(groups * depth, outputs, *window)
    x = net.input(2, groups * depth, *ints(net, 4, 7, rank), open_axes=pick(net, (), (0, 2)))
    settings = {"strides": strides, "pads": ints(net, 0, 1, 2 * rank), "dilations": ints(net, 1, 2, rank)}
    weights = net.input(data=weights) if pick(net, True, False, False) else weights
    return net("Relu", net("ConvTranspose", x, weights, net.random(groups * outputs), group=groups, **settings))


def narrow_product(net):
    left, right = pick(
        net,
        ((300, 70), (70, 1)),
        ((3, 90, 70), (3, 70, 1)),
        ((2000, 3, 4), (2000, 4, 2)),
        ((3, 2001, 4), (4, 3)),
        ((9001, 2), (2, 4)),
    )
    return net("MatMul", net.input(*left), pick(net, net.input, net.random)(*right))


def top_one(net):
    x = net.input(data=np.round(net.random(5, 40, 3)))
    values, places = net("TopK", x, [1], axis=pick(net, 0, 1, 2), results=2)
    return net("Add", values, net("Cast", places, to=1))


def pooling(net):
    rank, channels = pick(net, 1, 2, 2, 3), pick(net, 1, 2, 3, 20)
    window = [*ints(net, 1, 5 if channels < 9 else 2, rank - 1), pick(net, 2, 5, 9)] if channels < 9 else [7] * rank
    x, pads = image(net, 2, channels, ints(net, 9, 14, rank)), [int(net.rng.integers(k)) for k in window * 2]
    kind, more = pick(net, ("MaxPool", {}), *(("AveragePool", {"count_include_pad": flag}) for flag in (0, 1)))
    return net(kind, x, kernel_shape=window, strides=ints(net, 1, 3, rank), pads=pads, **more)


def plain_product(net):
    dtype, (rows, depth, columns) = (
        pick(net, np.float64, np.int32, np.int64),
        (pick(net, 1, 7, 37, 70) for _ in range(3)),
    )
    left, right = (
        net.input(data=(net.random(*s) * 9).astype(dtype))
        for s in ((2, rows, depth), (pick(net, 1, 2), depth, columns))
    )
    return net("MatMul", left, right)


def running_sum(net):
    shape, axis = pick(net, ((9, 1100), 0), ((3, 5, 19), 1), ((4, 30), 1), ((2, 1, 3), 1))
    return net("CumSum", net.input(*shape), axis)


REWRITTEN = [
    few_outputs,
    blur,
    narrow_groups,
    wide_dilation,
    banded,
    one_plane,
    planes,
    transposed,
    narrow_product,
    top_one,
]


def lowered(net):
    *_, (_, module) = target.stages(onnx_models.read(net.model), TargetOptions("cpp", "net"))
    return module


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(REWRITTEN), st.integers(0, 10**6))
def test_rewrites_keep_the_results_and_leave_no_slow_form(kind, seed):
    net = nets.Net(seed)
    module = lowered(net.output(kind(net)))
    corpus.assert_matches(Interpreter(module)(net.inputs), onnx_models.theirs(net.model, net.inputs), 1e-4, 2e-5)
    for node in module.signatures[0].graph.nodes:
        assert not isinstance(node.op, ops.ConvTranspose | ops.TopK) and (
            kind is transposed or not isinstance(node.op, ops.MatMul)
        )
        assert kind is not planes or not isinstance(node.op, ops.Transpose)
        if isinstance(node.op, ops.Conv) and kind is banded:
            assert node.inputs[1].shape[1] < 3
        elif isinstance(node.op, ops.Conv) and kind is wide_dilation:
            assert node.inputs[1].shape[1:3] == (1, 1)
        elif isinstance(node.op, ops.Conv) and kind is not transposed:
            assert node.inputs[1].shape[0] // node.op.groups >= (4 if kind is narrow_groups else 16)


def test_a_signal_that_is_shorter_than_its_filter_is_still_refused():
    net = nets.Net()
    run = Interpreter(lowered(net.output(net("Conv", net.input(1, 1, 90, open_axes=(2,)), net.filter(1, 1, 31)))))
    assert next(iter(run({"x0": net.random(1, 1, 31)}).values())).shape == (1, 1, 1)
    with pytest.raises(Error):
        run({"x0": net.random(1, 1, 30)})


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*REWRITTEN, arriving_depthwise, top_few, pooling, plain_product, running_sum])
def test_compiled(kind, tmp_path):
    net = nets.Net(1)
    net.output(*(kind(net) for _ in range(40 if kind is pooling else 10)))
    corpus.assert_matches(
        nets.load(net.model, tmp_path)(net.inputs), onnx_models.theirs(net.model, net.inputs), 1e-4, 2e-5
    )
    assert kind is not pooling or (tmp_path / "net-cpp" / "net.cpp").read_text().count("nn::pool_by_axes") > 20

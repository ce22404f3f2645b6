"""Each rewrite removes its ops, and keeps the numbers that ONNX Runtime gives."""

import math

import corpus
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nets import Net
from onnx import TensorProto
from onnx_models import read, theirs

from nn2code import frontends
from nn2code.mir import ops, passes
from nn2code.mir.interpreter import Interpreter
from nn2code.mir.passes import precision
from nn2code.mir.types import FLOAT16, FLOAT32


def left(net, y):
    """The ops that remain."""
    module = passes.optimise(read(net.output(y).model))
    corpus.assert_matches(Interpreter(module)(net.inputs), theirs(net.model, net.inputs), 1e-4, 1e-5)
    return [node.op.name for node in module.signatures[0].graph.nodes]


@pytest.fixture
def net():
    return Net()


def test_reshapes_and_transposes_that_do_nothing(net):
    y = net("Transpose", net("Reshape", net.input(2, 3, 4), [2, 3, 4]), perm=[0, 1, 2])
    assert left(net, net("Relu", y)) == ["relu"]


def test_chain_of_reshapes(net):
    assert left(net, net("Reshape", net("Flatten", net("Unsqueeze", net.input(2, 3, 4), [1])), [4, 6])) == ["Reshape"]


def test_chain_of_transposes(net):
    y = net("Transpose", net("Transpose", net.input(2, 3, 4, 5), perm=[1, 2, 0, 3]), perm=[3, 0, 2, 1])
    assert left(net, y) == ["Transpose"]


def test_chain_of_slices(net):
    y = net("Slice", net("Slice", net.input(20, 9), [17], [2], [0], [-2]), [1, 2], [6, 9], [0, 1], [2, 3])
    assert left(net, y) == ["Slice"]


def test_chain_of_concats(net):
    a, b, c = net.input(2, 3), net.input(2, 1), net.input(2, 4)
    assert left(net, net("Concat", net("Concat", a, b, axis=-1), c, axis=1)) == ["Concat"]


def test_concat_of_neighbouring_slices(net):
    assert left(net, net("Relu", net("Concat", *net("Split", net.input(5, 2), [2, 3], results=2), axis=0))) == ["relu"]


@pytest.mark.parametrize(
    ("source", "through", "remaining"),
    [
        (np.int8, TensorProto.INT32, 1),
        (np.uint8, TensorProto.FLOAT16, 1),
        (np.float32, TensorProto.DOUBLE, 1),
        (np.float32, TensorProto.FLOAT16, 2),
        (np.float32, TensorProto.INT32, 2),
        (np.int32, TensorProto.FLOAT, 2),
        (np.int8, TensorProto.UINT16, 2),
    ],
)
def test_casts_merge_only_where_no_value_changes(net, source, through, remaining):
    x = net.input(
        data=np.float32([1.337, -7.5, 100]).astype(np.int32 if source != np.float32 else source).astype(source)
    )
    last = TensorProto.INT64 if through == TensorProto.DOUBLE else TensorProto.DOUBLE
    assert left(net, net("Cast", net("Cast", x, to=through), to=last)) == ["Cast"] * remaining


def test_concat_of_transposes(net):
    parts = [net("Transpose", net.input(2, n, 4), perm=[2, 0, 1]) for n in (3, 5)]
    assert left(net, net("Concat", *parts, axis=-1)) == ["Concat", "Transpose"]


@pytest.mark.parametrize("axis", [-1, 2])
def test_concat_of_broadcasts(net, axis):
    parts = [net("Expand", net.input(1, 3, n), [4, 3, n]) for n in (2, 5)]
    assert left(net, net("Concat", *parts, axis=axis)) == ["Concat", "Broadcast"]


@pytest.mark.parametrize(
    ("op", "arguments", "name"), [("Slice", ([1], [3], [1]), "Slice"), ("Expand", ([4, 5, 3],), "Broadcast")]
)
def test_slice_or_broadcast_moves_past_a_transpose(net, op, arguments, name):
    y = net(op, net("Transpose", net.input(5, 3, 1), perm=[2, 0, 1]), *arguments)
    assert "Transpose" not in (found := left(net, net("Transpose", y, perm=[1, 2, 0]))) and name in found


@pytest.mark.parametrize("open_axes", [(), (2, 3)])
def test_nearest_resize_by_whole_factors(net, open_axes):
    y = net("Resize", net.input(1, 2, 3, 5, open_axes=open_axes), "", np.float32([1, 1, 2, 4]))
    assert left(net, y) == ["Reshape", "Broadcast", "Reshape"]


def test_nearest_resize_that_repeats_unevenly_stays(net):
    y = net(
        "Resize", net.input(1, 1, 4, 4), "", np.float32([1, 1, 3, 3]), coordinate_transformation_mode="align_corners"
    )
    assert left(net, y) == ["Resize"]


@pytest.mark.parametrize("mask", [[True] * 4, [False] * 4, [True, True, False, False]])
def test_where_on_a_constant_mask(net, mask):
    assert "where" not in left(net, net("Where", np.array(mask), net.input(3, 4), net.input(3, 4)))


def test_batch_norm_and_padding_fold_into_a_convolution(net):
    x = net("Pad", net.input(1, 3, 6, 7), [0, 0, 1, 2, 0, 0, 0, 1])
    y = net("Conv", x, net.filter(5, 3, 3, 2), net.random(5))
    y = net("BatchNormalization", y, net.random(5), net.random(5), net.random(5), np.abs(net.random(5)))
    assert left(net, y) == ["Transpose", "Conv", "add", "Transpose"]


def test_a_scale_does_not_fold_into_a_result_with_another_reader(net):
    y = net("Conv", net.input(1, 3, 4, 4), net.filter(5, 3, 1, 1))
    assert left(net, net("Max", net("Mul", y, net.random(5, 1, 1)), y)).count("Conv") == 1


def test_a_channel_shuffle_stays_channels_last(net):
    y = net("Conv", net.input(1, 3, 4, 5), net.filter(6, 3, 1, 1))
    y = net("Reshape", net("Transpose", net("Reshape", y, [1, 2, 3, 4, 5]), perm=[0, 2, 1, 3, 4]), [1, 6, 4, 5])
    y = net("Gemm", net("Flatten", net("Conv", y, net.filter(2, 6, 1, 1))), net.random(40, 3))
    assert left(net, y) == ["Transpose", "Conv", "Reshape", "Transpose", "Reshape", "Conv", "Reshape", "MatMul"]


def gelu(net, x, root=2**0.5):
    return net("Mul", net("Mul", x, net("Add", net("Erf", net("Div", x, root)), 1.0)), 0.5)


def gelu_tanh(net, x):
    inner = net("Mul", net("Add", x, net("Mul", net("Pow", x, 3.0), 0.044715)), math.sqrt(2 / math.pi))
    return net("Mul", net("Mul", x, 0.5), net("Add", net("Tanh", inner), 1.0))


def layer_norm(net, x):
    y = net("Sub", x, net("ReduceMean", x, [-1]))
    return net("Div", y, net("Sqrt", net("Add", net("ReduceMean", net("Pow", y, 2.0), [-1]), 1e-5)))


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("gelu", gelu),
        ("gelu_tanh", gelu_tanh),
        ("Normalize", layer_norm),
        ("silu", lambda net, x: net("Mul", net("Sigmoid", x), x)),
        ("hard_swish", lambda net, x: net("Div", net("Mul", x, net("Clip", net("Add", x, 3.0), 0.0, 6.0)), 6.0)),
        ("hard_swish", lambda net, x: net("Mul", x, net("HardSigmoid", x, alpha=1 / 6))),
        ("clamp", lambda net, x: net("Min", net("Relu", x), 1.0)),
    ],
)
def test_spelled_out_forms_are_recognised(net, name, spell):
    assert left(net, spell(net, net.input(data=net.random(4, 9, scale=3)))) == [name]


def test_a_look_alike_of_gelu_stays(net):
    assert "erf" in left(net, gelu(net, net.input(9), root=1.41))


def test_a_weight_that_would_overflow_stays_wide(net):
    x = net.input(1, 2)
    net.output(net("MatMul", x, np.float32([[1, 2], [3, 4]])), net("MatMul", x, np.float32([[1, 2], [3, 1e5]])))
    graph = precision.narrow_weights(read(net.model), FLOAT16).signatures[0].graph
    assert [node.inputs[1].dtype for node in graph.nodes] == [FLOAT16, FLOAT32]


@corpus.parametrize("caffe", "net_alexnet", "net_googlenet", "net_resnet", "net_squeezenet", "net_mobilenet")
def test_a_plain_cnn_keeps_no_transpose_inside(case):
    graph = passes.optimise(frontends.read(case.files)).signatures[0].graph
    transposes = [node for node in graph.nodes if isinstance(node.op, ops.Transpose)]
    assert all(node.inputs[0] in graph.inputs or node.output in graph.outputs for node in transposes)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.data())
def test_random_chains_of_reshaping_ops_keep_their_values(data):
    net = Net()
    want = net.random(*data.draw(st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=4)))
    y = net.input(data=want)
    for _ in range(data.draw(st.integers(1, 7))):
        kind = data.draw(st.sampled_from(["transpose", "transpose", "merge", "split", "slice", "concat", "grow"]))
        axis, shape = data.draw(st.integers(0, want.ndim - 1)), list(want.shape)
        if kind == "transpose":
            perm = data.draw(st.permutations(range(want.ndim)))
            y, want = net("Transpose", y, perm=perm), want.transpose(perm)
        elif kind in ("merge", "split") and want.ndim < 6:
            factor = data.draw(st.sampled_from([n for n in (1, 2, 3) if shape[axis] % n == 0]))
            merged, split = [math.prod(shape[axis : axis + 2])], [factor, shape[axis] // factor]
            shape[axis : axis + 1 + (kind == "merge")] = merged if kind == "merge" else split
            y, want = net("Reshape", y, shape), want.reshape(shape)
        elif kind == "slice":
            start, step = data.draw(st.integers(0, shape[axis] - 1)), data.draw(st.sampled_from([1, 2, -1]))
            y = net("Slice", y, [start], [step * 2**40], [axis - want.ndim], [step])
            want = want[(slice(None),) * axis + (slice(start, None, step),)]
        elif kind == "concat":
            y, want = net("Concat", y, net("Neg", y), axis=axis - want.ndim), np.concatenate([want, -want], axis)
        elif kind == "grow":
            shape = [2 if size == 1 else size for size in shape]
            y, want = net("Expand", y, shape), np.broadcast_to(want, shape)
    y = net("Identity", y)
    got = Interpreter(passes.optimise(read(net.output(y).model)))(net.inputs)
    corpus.assert_matches(got, {y: want}, 0, 0)


def test_a_depthwise_convolution_of_one_tap_is_a_scale(net):
    x = net("Conv", net.input(1, 3, 1, 9), net.filter(5, 3, 1, 3))
    assert left(net, net("Conv", x, net.random(5, 1, 1, 1), group=5)).count("Conv") == 1

"""What needs no emulator: the rewrites, the notes and the errors."""

import platform
import re

import arm
import corpus
import nets
import numpy as np
import onnx
import problems
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx_models import theirs

import nn2code
from nn2code import backends
from nn2code.backends.acl import lowering
from nn2code.conversion import Conversion
from nn2code.mir import Builder, Module, Port, Signature, ops
from nn2code.mir.interpreter import Interpreter
from nn2code.options import Options

each_target = pytest.mark.parametrize("target", arm.TARGETS)


def convert(net, folder, target="acl-neon", **options):
    """Gives the notes and the model's source."""
    onnx.save(net.model, folder / "net.onnx")
    notes = nn2code.convert(folder / "net.onnx", folder / "out", target, **options)
    return "\n".join(notes), (folder / "out" / "net.cpp").read_text()


@pytest.mark.parametrize("kind", problems.KINDS, ids=lambda kind: kind.__name__)
def test_rewrites_keep_the_meaning(kind, tmp_path):
    net = problems.many(kind, seed=3, count=18)
    onnx.save(net.model, tmp_path / "net.onnx")
    conversion = Conversion.of(tmp_path / "net.onnx", Options(target="acl-neon"))
    *_, (_, module) = backends.stages(conversion.read(), conversion.target_options())
    corpus.assert_matches(Interpreter(module)(net.inputs), theirs(net.model, net.inputs), 1e-4, 2e-5)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.sampled_from(["max", "average", "sum"]),
    pairs(3, 7),
    pairs(1, 4),
    pairs(1, 4),
    pairs(-1, 4),
    pairs(-1, 4),
    st.data(),
)
def test_a_pooling_keeps_its_meaning_and_counts_all_padding_or_none(kind, sizes, window, strides, before, after, data):
    assume(all(n + p + q >= k for n, p, q, k in zip(sizes, before, after, window, strict=True)))
    counted = tuple(
        tuple(data.draw(st.integers(0, max(n, 0))) for n in pads) for pads in zip(before, after, strict=True)
    )
    b = Builder()
    op = ops.PoolOp(strides, (1, 1), before, after, kind, window, counted if kind == "average" else ())
    graph = b.finish([b.add(op, b.input("x", np.dtype("float32"), (1, *sizes, 2)))])
    module = Module([Signature("main", graph, [Port("x")], [Port("y")])])
    lowered, inputs = lowering.rules.run(module), {"x": nets.Net().random(1, *sizes, 2)}
    with np.errstate(invalid="ignore"):
        corpus.assert_matches(Interpreter(lowered)(inputs), Interpreter(module)(inputs), 1e-5, 1e-6)
    for node in lowered.signatures[0].graph.nodes:
        if isinstance(pool := node.op, ops.PoolOp):
            assert pool.counted_padding in ((), tuple(zip(pool.padding_before, pool.padding_after, strict=True)))


def residual_block(open_axes=()):
    net = nets.Net()
    x = net.input(1, 4, 8, 8, open_axes=open_axes)
    y = net("Add", x, net("Relu", net("Conv", x, net.filter(4, 4, 3, 3), net.random(4), pads=[1] * 4)))
    return net, net("MaxPool", y, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)


@each_target
def test_pooling_rounds_down_with_explicit_padding_and_addition_has_a_policy(target, tmp_path):
    net, y = residual_block()
    notes, source = convert(net.output(y), tmp_path, target)
    assert not notes
    assert (
        "PadStrideInfo(2, 2, /*left=*/0, /*right=*/1, /*top=*/0, /*bottom=*/1, DimensionRoundingType::FLOOR)" in source
    )
    assert "ConvertPolicy::SATURATE" in source
    functions = re.findall(r"^  (?:acl::\w+<)?(?:NE|CL)(?!Tensor|Permute)(\w+)>? ", source, re.MULTILINE)
    assert functions == ["ConvolutionLayer", "ArithmeticAddition", "PoolingLayer"]


def test_a_note_names_each_layer_that_falls_back_and_why(tmp_path):
    net, y = residual_block()
    notes, _ = convert(net.output(net("Softplus", y), net("Log", y)), tmp_path)
    assert "softplus 'softplus4': ACL's function overflows" in notes
    assert "log 'log5': ACL's NEON function is wrong from zero down" in notes


def test_an_even_response_norm_falls_back(tmp_path):
    net = nets.Net()
    notes, _ = convert(net.output(net("LRN", net.input(1, 6, 3, 3), size=4)), tmp_path)
    assert "ACL's neighbourhoods have odd sizes" in notes


def test_in_float16_a_logistic_stays_outside_a_depthwise_layer(tmp_path):
    net = nets.Net()
    net.output(net("Sigmoid", net("Conv", net.input(1, 4, 5, 5), net.filter(4, 1, 3, 3), group=4)))
    assert "CLActivationLayer " not in convert(net, tmp_path, "acl-cl")[1]
    assert "CLActivationLayer " in convert(net, tmp_path, "acl-cl", fp16=True)[1]


def test_independent_fallbacks_share_one_break(tmp_path):
    net = nets.Net()
    net.output(*(net("Relu", net("Erf", net("Tanh", net.input(3)))) for _ in range(4)))
    assert convert(net, tmp_path)[1].count("\nclass Layers") == 2


def test_open_sizes_of_a_layer_ask_for_input_dim(tmp_path):
    net, y = residual_block(open_axes=(0,))
    with pytest.raises(nn2code.Error, match=r"(?s)conv0.*maxpool3.*--input-dim x0=N,4,8,8"):
        convert(net.output(y), tmp_path)
    assert not convert(net, tmp_path, input_dims={"x0": (2, 4, 8, 8)})[0]


def test_other_open_sizes_fall_back(tmp_path):
    net = nets.Net()
    x = net("Resize", net.input(1, 3, 5, 5, open_axes=(2, 3)), "", "", [1, 3, 8, 8], mode="linear")
    notes, source = convert(net.output(net("Conv", x, net.filter(4, 3, 3, 3))), tmp_path)
    assert "its sizes are open" in notes and "NEConvolutionLayer" in source


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only other processors need the emulator")
def test_without_the_emulator_the_error_gives_the_command(tmp_path, monkeypatch):
    net, y = residual_block()
    convert(net.output(y), tmp_path)
    monkeypatch.setenv("ACL_ROOT", str(tmp_path / "nothing"))
    with pytest.raises(nn2code.Error, match="nn2code setup-acl"):
        nn2code.load(tmp_path / "out")

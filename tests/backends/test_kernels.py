"""Every kind of layer against ONNX Runtime, on each target and instruction set."""

import os
from pathlib import Path

import corpus
import instruction_sets
import ml_dtypes
import nets
import numpy as np
import problems
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx_models import theirs

import nn2code

RTOL, ATOL = 1e-4, 2e-5
each_kind = pytest.mark.parametrize("kind", problems.KINDS, ids=lambda kind: kind.__name__)


def check(folder, net, threads=2):
    corpus.assert_matches(nn2code.load(folder, threads=threads)(net.inputs), theirs(net.model, net.inputs), RTOL, ATOL)


@each_kind
def test_numpy(kind, tmp_path):
    net = problems.many(kind, seed=0)
    check(nets.convert(net.model, tmp_path, "numpy"), net)


@instruction_sets.each
@each_kind
@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))])
def test_cpp_on_each_instruction_set_of_this_processor(kind, seed, isa, tmp_path, monkeypatch):
    net = problems.many(kind, seed, count=24)
    folder = nets.convert(net.model, tmp_path)
    monkeypatch.setenv("NN2CODE_ISA", isa)
    for threads in (1, 2, 3):
        check(folder, net, threads)


@pytest.mark.slow
@each_kind
def test_avx512_kernels_under_emulation(kind, tmp_path, monkeypatch):
    if not Path("/usr/include/simde/x86/avx512.h").exists():
        pytest.skip("SIMDe (libsimde-dev) is not installed")
    shim = Path(problems.__file__).with_name("emulated_avx512")
    monkeypatch.setenv("CXXFLAGS", f"-DNN2CODE_ONLY_AVX512 -I{shim} -O1 -Wno-psabi {os.environ.get('CXXFLAGS', '')}")
    net = problems.many(kind, seed=8, count=24)
    check(nets.convert(net.model, tmp_path), net)


@pytest.fixture(scope="module")
def open_network(tmp_path_factory):
    net = nets.Net()
    x = net("Relu", net("Conv", net.input(1, 3, 8, 8, open_axes=(0, 2, 3)), net.filter(19, 3, 3, 3), pads=[1] * 4))
    wide = net("Conv", x, net.filter(33, 19, 3, 3), net.random(33), pads=[1] * 4)
    net.output(net("Conv", x, net.filter(32, 19, 7, 2), strides=[2, 1], pads=[3, 1, 4, 0]))
    narrow = net("Conv", net("Conv", x, net.filter(19, 1, 3, 3), group=19, pads=[1] * 4), net.filter(7, 19, 1, 1))
    pooled = net("MaxPool", net("Concat", wide, narrow, axis=1), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    grown = net("ConvTranspose", pooled, net.filter(40, 5, 3, 3), strides=[2, 2])
    net.output(net("Softmax", grown, axis=1), net("GlobalAveragePool", pooled))
    folder = tmp_path_factory.mktemp("open")
    return net.model, [nets.load(net.model, folder, target) for target in ("cpp", "numpy")]


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(batch=st.integers(1, 3), height=st.integers(1, 40), width=st.integers(1, 40))
def test_one_instance_runs_any_sequence_of_sizes(open_network, batch, height, width):
    model, loaded = open_network
    inputs = {"x0": nets.Net(height).random(batch, 3, height, width)}
    for instance in loaded:
        corpus.assert_matches(instance(inputs), theirs(model, inputs), RTOL, ATOL)


@pytest.mark.parametrize("target", ["numpy", "cpp"])
@pytest.mark.parametrize(
    "kind", [problems.conv, problems.depthwise, problems.winograd, problems.pipeline, problems.matmul]
)
@pytest.mark.parametrize("flag", ["fp16", pytest.param("bf16", marks=pytest.mark.slow)])
def test_narrow_weights_equal_rounded_weights(target, kind, flag, tmp_path):
    dtype = np.float16 if flag == "fp16" else ml_dtypes.bfloat16
    net = nets.Net(5)
    exact_filter = net.filter
    net.filter = lambda *shape: exact_filter(*shape).astype(dtype).astype(np.float32)
    net.output(*(kind(net) for _ in range(4)))
    narrow = nets.convert(net.model, tmp_path, target, **{flag: True})
    got, want = nn2code.load(narrow)(net.inputs), theirs(net.model, net.inputs)
    corpus.assert_matches(got, want, RTOL, ATOL)


def test_both_of_winograd_s_forms_are_among_the_problems_and_add_no_weights(tmp_path):
    net = problems.many(problems.winograd, seed=1, count=24)
    folder = nets.convert(net.model, tmp_path)
    source = (folder / "net.cpp").read_text()
    assert source.count("nn::winograd(") >= 6 and source.count("nn::winograd_line(") >= 6
    assert (folder / "net.weights").stat().st_size < 1.3 * (tmp_path / "net.onnx").stat().st_size

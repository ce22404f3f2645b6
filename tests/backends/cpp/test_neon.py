"""The NEON kernels, under the emulator."""

import sys

import corpus
import manual
import nets
import numpy as np
import problems
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_models import theirs
from programs import call, need

import nn2code
from nn2code.comparison import Tolerance

pytestmark = [pytest.mark.slow, pytest.mark.arm]


@pytest.mark.parametrize("kind", problems.KINDS, ids=lambda kind: kind.__name__)
def test_neon_kernels_match_onnx_runtime(kind, tmp_path, monkeypatch):
    need("qemu-aarch64", "aarch64-linux-gnu-g++")
    monkeypatch.setenv("QEMU_CPU", "cortex-a72")
    net = problems.many(kind, seed=9, count=24)
    folder = nets.convert(net.model, tmp_path, machine="arm64")
    for threads in (1, 2):
        corpus.assert_matches(nn2code.load(folder, threads)(net.inputs), theirs(net.model, net.inputs), 1e-4, 2e-5)


def on_each_processor(folder, cpus=("cortex-a72", "cortex-a76", "max")):
    """One program, on processors with neither extension, with the dot product and float16, and with i8mm too."""
    need("qemu-aarch64", "aarch64-linux-gnu-g++")
    with pytest.MonkeyPatch.context() as patch:
        return [patch.setenv("QEMU_CPU", cpu) or nn2code.load(folder, 2) for cpu in cpus]


def with_half_weights(seed):
    net = nets.Net(seed)
    exact_filter = net.filter
    net.filter = lambda *shape: exact_filter(*shape).astype(np.float16).astype(np.float32)
    return net


def test_fp16_computes_in_halves_only_where_the_processor_can(tmp_path):
    net = with_half_weights(6)
    kinds = (problems.conv, problems.pipeline, problems.conv_transpose, problems.matmul)
    deep = net("MatMul", net.input(13, 2051), net.filter(300, 2051).T)
    net.output(deep, *(kind(net) for kind in kinds * 5))
    folder, want = nets.convert(net.model, tmp_path, machine="arm64", fp16=True), theirs(net.model, net.inputs)
    older, newer = (model(net.inputs) for model in on_each_processor(folder, ("cortex-a72", "cortex-a76")))
    corpus.assert_matches(older, want, 1e-4, 2e-5)
    found = {name: Tolerance(narrowest=np.dtype(np.float16)).compare(newer[name], y) for name, y in want.items()}
    assert not {name: each.summary for name, each in found.items() if not each.matches}
    assert 1e-4 < np.linalg.norm(newer[deep] - want[deep]) / np.linalg.norm(want[deep]) < 2e-3


def test_what_passes_the_range_of_float16_is_computed_in_float32(tmp_path):
    net = with_half_weights(7)
    x = net.random(7, 70) * np.float32([[1], [1e6], [1], [1e30], [1], [1], [0]])
    x[6] = 6e4  # these fit, and their sums do not
    weights = np.abs(net.filter(40, 70).T)
    y = net("Add", net("MatMul", net.input(data=x), weights), net.input(7, 40))
    folder = nets.convert(net.output(y).model, tmp_path, machine="arm64", fp16=True)
    (model,), want = on_each_processor(folder, ["cortex-a76"]), theirs(net.model, net.inputs)[y]
    assert (np.abs(model(net.inputs)[y] - want).max(1) < 3e-3 * np.abs(want).max(1)).all()


@pytest.fixture(scope="module")
def products_of_any_rows(tmp_path_factory):
    net, results = nets.Net(8), []
    for depth, columns, zero in ((3, 5, 0), (20, 16, 3), (44, 25, 0), (131, 49, -7)):
        x = net.input(data=np.zeros((1, depth), np.int8), open_axes=[0])
        weights = net.rng.integers(-128, 128, (depth, columns), np.int8)
        results.append(net("MatMulInteger", x, weights, np.int8(5), np.int8(zero)))
    folder = nets.convert(net.output(*results).model, tmp_path_factory.mktemp("rows"), machine="arm64")
    return net, on_each_processor(folder)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(rows=st.integers(1, 260))
def test_integer_products_are_exact_for_any_number_of_rows(products_of_any_rows, rows):
    (net, models), rng = products_of_any_rows, np.random.default_rng(rows)
    inputs = {name: rng.integers(-128, 128, (rows, x.shape[1]), np.int8) for name, x in net.inputs.items()}
    for model in models:
        corpus.assert_matches(model(inputs), theirs(net.model, inputs), 0, 0)


def test_the_commands_say_that_they_time_an_emulator(tmp_path):
    need("qemu-aarch64", "aarch64-linux-gnu-g++")
    net = nets.Net()
    folder = nets.convert(net.output(net("Neg", net.input(3))).model, tmp_path, machine="arm64")
    assert "an emulator's times" in call(sys.executable, "-m", "nn2code", "bench", folder, "--seconds=0", cwd=tmp_path)


def test_the_inner_loops_do_not_spill_and_stay_near_the_modelled_peak():
    need("aarch64-linux-gnu-g++", "llvm-mca-19", "llvm-objdump-19")
    table = call(sys.executable, "benchmarks/arm_model.py", cwd=manual.ROOT)
    shares = [float(word[:-1]) for word in table.split() if word.endswith("%")]
    assert len(shares) == 14 and min(shares) >= 80, table

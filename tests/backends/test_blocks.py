"""Weights of 4 and 8 bits: their size, and products that round their inputs."""

from pathlib import Path

import instruction_sets
import language_problems
import nets
import numpy as np
import onnx_models
import pytest
import sanitizers
from onnx import TensorProto, helper
from programs import need

import nn2code


def check_rounded(net, model):
    got = model(net.inputs)
    for name, want in language_problems.rounded_results(net).items():
        np.testing.assert_allclose(got[name], want, 1e-4, 1e-4, err_msg=name)


@instruction_sets.each
def test_rounded_products_on_each_instruction_set(isa, tmp_path, monkeypatch):
    net = language_problems.rounded_products(seed=0)
    folder = nets.convert(net.model, tmp_path)
    monkeypatch.setenv("NN2CODE_ISA", isa)
    for threads in (1, 3):
        check_rounded(net, nn2code.load(folder, threads))


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", ["AVX512 -DNN2CODE_HAS_DOT_PRODUCT", "AVX512", "AVX2 -DNN2CODE_HAS_DOT_PRODUCT", "AVX2"]
)
def test_avx512_and_vnni_under_emulation(flags, tmp_path, monkeypatch):
    if not Path("/usr/include/simde/x86/avx512.h").exists():
        pytest.skip("SIMDe (libsimde-dev) is not installed")
    shim = Path(nets.__file__).with_name("emulated_avx512")
    monkeypatch.setenv("CXXFLAGS", f"-DNN2CODE_ONLY_{flags} -I{shim} -O1 -Wno-psabi")
    net = language_problems.rounded_products(seed=1)
    check_rounded(net, nets.load(net.model, tmp_path))


@pytest.mark.slow
@pytest.mark.arm
@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a76", "max"])
def test_neon_with_and_without_the_dot_product_and_i8mm(cpu, tmp_path, monkeypatch):
    need("qemu-aarch64", "aarch64-linux-gnu-g++")
    monkeypatch.setenv("QEMU_CPU", cpu)
    net = language_problems.rounded_products(seed=2)
    check_rounded(net, nets.load(net.model, tmp_path, machine="arm64"))


@pytest.mark.slow
def test_language_kernels_under_the_sanitizers(tmp_path):
    net = language_problems.rounded_products(seed=3)
    kinds = (language_problems.block_product, language_problems.spelled_attention) * 16
    folder = nets.convert(net.output(*(kind(net) for kind in kinds)).model, tmp_path, machine="native")
    with sanitizers.load(folder, 2) as model:
        check_rounded(net, model)


@pytest.mark.slow
def test_exact_and_rounded_products_share_a_single_file(tmp_path):
    net = language_problems.rounded_products(seed=4)
    net.output(*(language_problems.block_product(net) for _ in range(4)))
    check_rounded(net, nets.load(net.model, tmp_path, single_file=True))


def test_rounding_is_no_worse_than_onnx_runtime_s(tmp_path):
    net = language_problems.rounded_products(seed=0)
    exact, theirs = nets.load(net.model, tmp_path, "numpy")(net.inputs), onnx_models.theirs(net.model, net.inputs)
    ours = nets.load(net.model, tmp_path)(net.inputs)
    errors = [np.hypot.reduce([np.linalg.norm(got[name] - x) for name, x in exact.items()]) for got in (ours, theirs)]
    assert 0 < errors[0] < 1.5 * errors[1]


def test_an_input_that_is_not_finite_spoils_only_its_row(tmp_path):
    net = language_problems.rounded_products(seed=0)
    for number, x in enumerate(net.inputs.values()):
        x[0, -1] = (np.nan, np.inf)[number % 2]
    for y in nets.load(net.model, tmp_path)(net.inputs).values():
        assert np.isnan(y[0]).all() and np.isfinite(y[1:]).all()


@pytest.mark.parametrize("target", ["numpy", "cpp"])
@pytest.mark.parametrize("form", ["MatMulNBits", "DequantizeLinear"])
def test_tied_weights_keep_their_size(form, target, tmp_path):
    net, (rows, depth) = nets.Net(opset=21), (640, 256)
    codes, scales = net.rng.integers(16, size=(rows, depth)), net.random(rows, depth // 32, scale=0.01)
    stored, ids = language_problems.packed(codes, 4), net.input(data=np.array([[3, 639, 0]]))
    if form == "MatMulNBits":
        x = net("com.microsoft.GatherBlockQuantized", stored, ids, scales, block_size=32)
        y = net("com.microsoft.MatMulNBits", x, stored.reshape(rows, -1, 16), scales, K=depth, N=rows, block_size=32)
    else:
        nibbles = helper.make_tensor("", TensorProto.INT4, (rows, depth), stored.tobytes(), raw=True)
        table = net("DequantizeLinear", net("Constant", value=nibbles), scales, axis=1, block_size=32)
        y = net("MatMul", net("Gather", table, ids), net("Transpose", table))
    folder = nets.convert(net.output(y).model, tmp_path, target)
    assert (folder / "net.weights").stat().st_size < 1.02 * (stored.nbytes + scales.nbytes)
    np.testing.assert_allclose(
        nn2code.load(folder)(net.inputs)[y], onnx_models.theirs(net.model, net.inputs)[y], 1e-4, 1e-5
    )

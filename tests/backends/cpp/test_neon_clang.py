"""The Arm kernels as Clang compiles them, as it does for Android and Apple's systems."""

import language_problems
import nets
import numpy as np
import problems
import pytest
from onnx_models import theirs
from programs import need

import nn2code
from nn2code.backends.cpp import build, emulated
from nn2code.comparison import Tolerance

pytestmark = pytest.mark.slow


@pytest.fixture(params=["cortex-a53", "cortex-a76", "max"], autouse=True)
def with_clang(request, monkeypatch):
    need("clang++", "aarch64-linux-gnu-g++", "qemu-aarch64")
    monkeypatch.setattr(emulated, "CROSS_TOOLCHAIN", build.Toolchain(("clang++",), ("--target=aarch64-linux-gnu",)))
    monkeypatch.setenv("QEMU_CPU", request.param)


@pytest.mark.parametrize("fp16", [False, True])
def test_float_and_integer_products(fp16, tmp_path):
    net = nets.Net(13)
    net.output(*(kind(net) for kind in (problems.conv, problems.matmul) * 3))
    net.output(net("MatMul", net.input(13, 300), net.filter(70, 300).T))
    x, weights = (net.rng.integers(-128, 128, shape, np.int8) for shape in ((37, 131), (131, 49)))
    net.output(net("MatMulInteger", net.input(data=x), weights, np.int8(5), np.int8(-7)))
    got = nets.load(net.model, tmp_path, machine="arm64", fp16=fp16)(net.inputs)
    tolerance = Tolerance(narrowest=np.dtype(np.float16) if fp16 else None)
    assert all(tolerance.compare(got[name], y).matches for name, y in theirs(net.model, net.inputs).items())


def test_products_of_nibbles(tmp_path):
    net = language_problems.rounded_products(seed=2)
    got = nn2code.load(nets.convert(net.model, tmp_path, machine="arm64"))(net.inputs)
    for name, want in language_problems.rounded_results(net).items():
        np.testing.assert_allclose(got[name], want, 1e-4, 1e-4, err_msg=name)

"""The SIMD128 kernels, in Node. With a recent Emscripten and Node on the PATH, these run the relaxed ones."""

import corpus
import language_problems
import nets
import numpy as np
import problems
import pytest
import tflite_models
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_models import parse, theirs
from programs import call, need
from tflite_scenarios import SCENARIOS

import nn2code
from nn2code.backends.cpp import web
from nn2code.backends.cpp.library import library_files
from nn2code.backends.machines import MACHINES

pytestmark = pytest.mark.slow
in_ci = pytest.mark.web


@pytest.fixture(autouse=True, scope="module")
def tools():
    need("em++", "node")


def check_floats(net, folder):
    folder, want = nets.convert(net.model, folder, machine="wasm"), theirs(net.model, net.inputs)
    for threads in (1, 3):
        corpus.assert_matches(nn2code.load(folder, threads)(net.inputs), want, 1e-4, 2e-5)


@pytest.mark.parametrize("kind", problems.KINDS, ids=lambda kind: kind.__name__)
def test_each_kind_of_layer_matches_onnx_runtime(kind, tmp_path):
    check_floats(problems.many(kind, seed=10, count=24), tmp_path)


@in_ci
def test_a_few_of_each_kind_match_onnx_runtime(tmp_path):
    # Some seeds give a query whose keys are all masked by -1e4. Float32 leaves its scores three digits, in any engine.
    net = nets.Net(13)
    check_floats(net.output(*(kind(net) for kind in problems.KINDS * 2)), tmp_path)


@in_ci
def test_winograd_does_not_enlarge_the_download(tmp_path):
    net = nets.Net(12)
    filters = [net.filter(*shape) for shape in ((48, 24, 3, 3), (32, 40, 5, 5), (256, 256, 3, 3))]
    for weights, size in zip(filters, (29, 22, 12), strict=True):
        net.output(net("Conv", net.input(2, weights.shape[1], size, size), weights, pads=[1] * 4))
    folder, want = nets.convert(net.model, tmp_path, machine="wasm"), theirs(net.model, net.inputs)
    assert (folder / "net.cpp").read_text().count("nn::winograd") == 3
    assert (folder / "net.weights").stat().st_size < 1.01 * sum(weights.nbytes for weights in filters)
    corpus.assert_matches(nn2code.load(folder, 2)(net.inputs), want, 1e-4, 2e-5)


@pytest.mark.parametrize("seed", [pytest.param(9, marks=in_ci), 10, 11])
def test_integer_layers_match_litert_to_the_bit(seed, tmp_path):
    net, rng = tflite_models.Net(), np.random.default_rng(seed)
    for scenario, dtype in SCENARIOS * 2:
        scenario(net, rng, dtype)
    nn2code.convert(net.save(tmp_path), tmp_path / "out", machine="wasm")
    for threads in (1, 3):
        corpus.assert_matches(nn2code.load(tmp_path / "out", threads)(net.feeds), net.reference()[0], 0, 0)


def test_products_of_nibbles(tmp_path):
    net = language_problems.rounded_products(seed=5)
    got = nets.load(net.model, tmp_path, machine="wasm")(net.inputs)
    for name, want in language_problems.rounded_results(net).items():
        np.testing.assert_allclose(got[name], want, 1e-4, 1e-4, err_msg=name)


def test_every_float16_is_widened(tmp_path):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    model = parse("g (float16[65536] x) => (y) { y = Cast<to=1>(x) }")
    np.testing.assert_array_equal(nets.load(model, tmp_path, machine="wasm")({"x": x})["y"], x.astype(np.float32))


@pytest.fixture(scope="module")
def open_network(tmp_path_factory):
    net = nets.Net()
    x = net("Relu", net("Conv", net.input(1, 3, 8, 8, open_axes=(0, 2, 3)), net.filter(19, 3, 3, 3), pads=[1] * 4))
    net.output(net("Softmax", net("Conv", x, net.filter(19, 1, 3, 3), group=19, pads=[1] * 4), axis=1))
    return net.model, nets.load(net.model, tmp_path_factory.mktemp("open"), machine="wasm")


@settings(max_examples=30, deadline=None, derandomize=True)
@given(batch=st.integers(1, 3), height=st.integers(1, 300), width=st.integers(1, 300))
def test_threads_follow_a_memory_that_grows(open_network, batch, height, width):
    (model, loaded), inputs = open_network, {"x0": nets.Net(height).random(batch, 3, height, width)}
    corpus.assert_matches(loaded(inputs), theirs(model, inputs), 1e-4, 2e-5)


def test_requantising_through_floats_is_exact_at_every_step(tmp_path):
    for path, text in library_files(["simd/vectors.h"], "net", MACHINES["wasm"], ()).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    source = nets.__file__.replace("nets.py", "requantise.cpp")
    flags = ("-std=c++17", "-O1", "-DSET=simd128", *web.COMPILE_FLAGS)
    call("em++", *flags, "-I.", source, "--no-entry", "-o", "a.wasm", cwd=tmp_path)
    script = "const { check } = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync('a.wasm'))).exports;"
    assert int(call("node", "-p", script + "check()", cwd=tmp_path)) > 1_000_000

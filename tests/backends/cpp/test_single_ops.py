"""The kernels and loops of single ops, on awkward sizes and types, against ONNX Runtime and NumPy."""

import corpus
import instruction_sets
import nets
import numpy as np
import onnx_models
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from problems import ints, pick

import nn2code
from nn2code import backends
from nn2code.mir import Builder, Module, Port, Signature, ops
from nn2code.mir.interpreter import Interpreter


def numbers(net, dtype, *shape, open_axes=()):
    """With ties."""
    data = net.rng.integers(0 if np.dtype(dtype).kind in "ub" else -60, 2 if dtype is bool else 60, shape)
    return net.input(data=data.astype(dtype), open_axes=open_axes)


def transposes(net):
    shape = (pick(net, 2, 3, 4, 17, 40, 70, 150), pick(net, 33, 64, 131))[:: pick(net, 1, -1)]
    dtype = pick(net, bool, np.uint8, np.int16, np.float16, np.int32, np.float32, np.int64)
    return [net("Transpose", numbers(net, dtype, 5, *shape, open_axes=pick(net, (), (), (1, 2))), perm=[0, 2, 1])]


def reductions(net):
    x = numbers(
        net, pick(net, np.int32, np.int64, np.float64), 70, pick(net, 31, 64, 201), open_axes=pick(net, (), (1,))
    )
    return [net(pick(net, "ReduceSum", "ReduceMax", "ReduceMin"), x, [1]), net("ArgMax", x, axis=1)]


def stretched(net):
    dtype, shape = pick(net, np.int32, np.float32), (pick(net, 1, 7), pick(net, 1, 90, 90))
    return [net("Add", *(numbers(net, dtype, *each, open_axes=(0, 1)) for each in ((7, 90), shape)))]


def selections(net):
    length, dtype = pick(net, 9, 70, 700), pick(net, np.float32, np.int32, np.int64, np.float64)
    x, k = numbers(net, dtype, 3, length, pick(net, 1, 1, 2)), min(pick(net, 1, 3, 32, 33, 200), length)
    best = net("TopK", x, [k], axis=1, largest=pick(net, 0, 1), results=2)
    distinct = net("Unique", numbers(net, np.int64, length), sorted=pick(net, 0, 1), results=4)
    return [*best, *distinct, net("NonZero", numbers(net, pick(net, bool, np.float32), 2, length, pick(net, 1, 5)))]


def running_sums(net):
    x = numbers(net, pick(net, np.float32, np.int64), pick(net, 1, 5), 4, pick(net, 1, 19))
    return [net("CumSum", net("Neg", x), pick(net, 0, 1, 2), reverse=pick(net, 0, 1), exclusive=pick(net, 0, 1))]


def determinants(net):
    order = pick(net, 1, 2, 3, 4, 7, 8, 9, 18)
    return [
        net("Det", net.input(data=net.random(5, order, order, scale=order**-0.5), open_axes=pick(net, (), (0, 1, 2))))
    ]


def overlaps(net):
    rank = pick(net, 2, 2, 3)
    sizes, window, pads = (
        [*ints(net, 5, 6, rank - 1), pick(net, 5, 19) if rank == 2 else 5],
        ints(net, 1, 3, rank),
        ints(net, 0, 2, 2 * rank),
    )
    strides, dilations = ints(net, 1, 3, rank), ints(net, 1, 2, rank)
    counts = (
        np.add(sizes, pads[:rank]) + pads[rank:] - np.multiply(np.subtract(window, 1), dilations) - 1
    ) // strides + 1
    x = net.input(1, 2 * int(np.prod(window)), int(counts.prod()))
    return [net("Col2Im", x, sizes, window, strides=strides, dilations=dilations, pads=pads)]


def depthwise_transposed(net):
    rank, channels = pick(net, 1, 2, 2, 3), pick(net, 8, 21, 32, 100)
    x, weights = net.input(2, channels, *ints(net, 3, 6, rank)), net.filter(channels, 1, *ints(net, 1, 5, rank))
    how = {"strides": ints(net, 1, 4, rank), "dilations": ints(net, 1, 3, rank), "pads": ints(net, 0, 1, 2 * rank)}
    return [
        net(pick(net, "Relu", "Tanh"), net("ConvTranspose", x, weights, net.random(channels), group=channels, **how))
    ]


def resizes(net):
    scales, shape = (
        [1.0, 1.0, pick(net, 0.6, 1.0, 1.7), pick(net, 0.13, 0.4, 2.5)],
        (2, pick(net, 1, 3, 9), *ints(net, 9, 40, 2)),
    )
    order = pick(net, (0, 1, 2, 3), (0, 2, 3, 1))
    x = net.input(*(shape[axis] for axis in order))
    return [net("Resize", x, "", [scales[axis] for axis in order], mode=pick(net, "nearest", "linear"))]


KINDS = [
    transposes,
    reductions,
    stretched,
    selections,
    running_sums,
    determinants,
    overlaps,
    depthwise_transposed,
    resizes,
]


def problem(seed, kinds):
    net = nets.Net(seed)
    net.output(*(result for kind in kinds for result in kind(net)))
    if overlaps in kinds:  # on three axes with padding, ONNX Runtime differs from the standard's reference
        reference = ReferenceEvaluator(net.model)
        return net, dict(zip(reference.output_names, reference.run(None, net.inputs), strict=True))
    return net, onnx_models.theirs(net.model, net.inputs)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.sampled_from([running_sums, determinants, overlaps]), st.integers(0, 10**6))
def test_interpreted(kind, seed):
    net, want = problem(seed, [kind])
    corpus.assert_matches(Interpreter(onnx_models.read(net.model))(net.inputs), want, 1e-4, 2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_compiled(kind, tmp_path, monkeypatch):
    net, want = problem(1, [kind] * 24)
    folder = nets.convert(net.model, tmp_path)
    for isa in instruction_sets.NATIVE:
        monkeypatch.setenv("NN2CODE_ISA", isa)
        corpus.assert_matches(nn2code.load(folder, threads=2)(net.inputs), want, 1e-4, 2e-5)


def compiled(folder, dtype, make):
    b = Builder()
    graph = b.finish(make(b, b.input("x", dtype, (None,))))
    outputs = [Port(f"y{i}") for i in range(len(graph.outputs))]
    module = Module([Signature("main", graph, [Port("x")], outputs)])
    backends.generate(module, folder, backends.TargetOptions("cpp", "net", fuse=False))
    return module


@pytest.mark.slow
def test_functions_of_doubles_are_good_to_a_few_units(tmp_path, monkeypatch):
    names = "sqrt round floor ceil exp sigmoid tanh sin cos".split()
    module, rng = (
        compiled(tmp_path, np.float64, lambda b, x: [b.apply(fn, x) for fn in names]),
        np.random.default_rng(0),
    )
    edges = [0, 0.5, 1.5, 2.5, 709.7, 709.8, 745, 746, 2.0**52 - 0.5, 2.0**52 + 1, 1e300, 5e-324, np.pi, np.inf, np.nan]
    x = np.concatenate([edges, np.exp(rng.uniform(-30, 16, 20000))])
    inputs = {"x": np.concatenate([x, -x])}
    want = Interpreter(module)(inputs)
    for isa in instruction_sets.NATIVE:
        monkeypatch.setenv("NN2CODE_ISA", isa)
        for name, got in backends.load(tmp_path)(inputs).items():
            np.testing.assert_allclose(got, want[name], 1e-15, 1e-323)
            assert (np.signbit(got) == np.signbit(want[name]))[got == 0].all()


@pytest.mark.slow
def test_nans_rank_highest_and_are_all_distinct(tmp_path):
    def make(b, x):
        ranked = [b.add_all(ops.TopK(0, k, largest), x)[1] for k in (5, 40) for largest in (False, True)]
        return [*ranked, *b.add_all(ops.Unique(True), b.unsqueeze(x, [1]))[1:]]

    module = compiled(tmp_path, np.float32, make)
    inputs = {"x": np.random.default_rng(0).choice(np.float32([np.nan, -np.nan, 0, -0.0, np.inf, -np.inf, 1]), 150)}
    corpus.assert_matches(backends.load(tmp_path)(inputs), Interpreter(module)(inputs), 0, 0)


@pytest.mark.slow
def test_one_wrong_index_among_many_fails_the_run(tmp_path):
    net = nets.Net()
    places = net.rng.integers(-50, 50, (9, 1000))
    model = nets.load(
        net.output(net("GatherElements", net.input(9, 50), net.input(data=places), axis=1)).model, tmp_path
    )
    corpus.assert_matches(model(net.inputs), onnx_models.theirs(net.model, net.inputs), 0, 0)
    for at, wrong in ((0, 50), (4000, -51), (8999, 50), (700, 2**63 - 1), (700, -(2**63))):
        broken = places.copy()
        broken.flat[at] = wrong
        with pytest.raises(nn2code.Error, match="out of range"):
            model(net.inputs | {"x1": broken})

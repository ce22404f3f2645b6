"""Large outputs are computed in the caller's memory, wherever that changes nothing else."""

import ctypes

import nets
import numpy as np
import pytest
from onnx_models import parse

import nn2code
from nn2code.backends.cpp.arguments import DTYPE_NUMBERS, CTensor


def described(x):
    sizes, strides = ((ctypes.c_int64 * x.ndim)(*each) for each in (x.shape, [s // x.itemsize for s in x.strides]))
    return CTensor(x.ctypes.data, DTYPE_NUMBERS[x.dtype.name], x.ndim, sizes, strides, 0)


def run(model, inputs, outputs):
    given, wanted = ((CTensor * len(arrays))(*map(described, arrays)) for arrays in (inputs, outputs))
    return model._call(model._handle, 0, given, wanted)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    text = """g (float[100, 100] x, int64[100] rows) => (float[100, 100] early, float[100, 100] y, float[100, 100] z) {
        early = Transpose(x)  y = Gather(early, rows)  z = Transpose(y)
    }"""
    return nets.convert(parse(text), tmp_path_factory.mktemp("direct"))


X, ROWS = np.arange(10000, dtype=np.float32).reshape(100, 100), np.arange(100)[::-1].copy()
WANT = [X.T, X.T[ROWS], X.T[ROWS].T]


def test_results_are_the_callers_to_keep(folder):
    assert (folder / "net.cpp").read_text().count("Instance::result(") == 3
    model = nn2code.load(folder)
    first, _ = model({"x": X, "rows": ROWS}), model({"x": -X, "rows": ROWS})
    np.testing.assert_array_equal(list(first.values()), WANT)


@pytest.mark.parametrize("place", ["apart", "on the input", "strided"])
def test_outputs_may_lie_anywhere(place, folder):
    x, outputs = X.copy(), [np.zeros_like(X) for _ in range(3)]
    outputs[1] = {"apart": outputs[1], "on the input": x, "strided": np.zeros((100, 200), np.float32)[:, ::2]}[place]
    assert run(nn2code.load(folder), [x, ROWS], outputs) == 0
    np.testing.assert_array_equal(outputs, WANT)


@pytest.mark.parametrize(("rows", "columns"), [(ROWS + 1, 100), (ROWS, 99)])
def test_a_run_that_fails_writes_nothing(rows, columns, folder):
    outputs = [np.zeros((100, n), np.float32) for n in (columns, 100, 100)]
    assert run(nn2code.load(folder), [X, rows], outputs) != 0
    assert not any(y.any() for y in outputs)


def test_results_of_open_size_are_not_copied_and_are_the_callers_to_keep(tmp_path):
    model = nets.load(parse("g (float[?] x) => (y, found) { y = Neg(x)  found = NonZero(x) }"), tmp_path)
    inputs = [np.arange(n, dtype=np.float32) % (i + 2) for i, n in enumerate([9000, 9000, 8500, 30000, 9000, 3, 3, 0])]
    results = [model({"x": x}) for x in inputs]
    for x, got in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(got["y"], -x)
        np.testing.assert_array_equal(got["found"], np.nonzero(x))
    assert [got["y"].flags.owndata for got in results[:5]] == [True, False, False, True, True]


def test_memory_is_used_again_only_when_no_view_of_it_is_left(folder):
    model = nn2code.load(folder)
    corner = model({"x": X, "rows": ROWS})["z"][:2, :2].T
    addresses = {model({"x": -X, "rows": ROWS})["z"].ctypes.data for _ in range(4)}
    assert len(addresses) == 1
    np.testing.assert_array_equal(corner, WANT[2][:2, :2].T)

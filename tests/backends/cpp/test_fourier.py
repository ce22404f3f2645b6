import instruction_sets
import numpy as np
import pytest

from nn2code import backends
from nn2code.mir import Builder, Module, Port, Signature, ops

FORMS = [(dtype, parts, onesided) for dtype in ("f4", "f8") for parts in (1, 2) for onesided in (False, True)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    signatures = []
    for number, (dtype, parts, onesided) in enumerate(FORMS):
        b = Builder()
        graph = b.finish([b.add(ops.Fourier(onesided), b.input("x", dtype, (None, None, parts)))])
        signatures.append(Signature(f"form{number}", graph, [Port("x")], [Port("y")]))
    folder = tmp_path_factory.mktemp("fourier")
    backends.generate(Module(signatures), folder, backends.TargetOptions("cpp", "spectrum"))
    return folder


@instruction_sets.each
def test_every_kind_of_length_matches_numpy(folder, isa, monkeypatch):
    monkeypatch.setenv("NN2CODE_ISA", isa)
    model, rng = backends.load(folder, threads=2), np.random.default_rng(0)
    for number, (dtype, parts, onesided) in enumerate(FORMS):
        for length in (*range(1, 41), 67, 122, 134, 400, 961, 1009, 4096, 8200):
            x = rng.standard_normal((rng.choice([1, 2, 5, 17, 35] if length < 2000 else [3]), length, parts))
            got = model({"x": x.astype(dtype)}, f"form{number}")["y"] @ [1, 1j]
            want = np.fft.fft(x @ [1, 1j][:parts])[:, : length // 2 + 1 if onesided else length]
            assert got.shape == want.shape and abs(got - want).max() < (3e-6 if dtype == "f4" else 1e-14) * length**0.5
    assert model({"x": np.zeros((3, 0, 2))}, "form6")["y"].shape == (3, 0, 2)


def test_a_row_keeps_its_nans_to_itself(folder):
    x = np.zeros((20, 400, 1), np.float32)
    x[3, 7] = np.nan
    assert not np.delete(backends.load(folder)({"x": x})["y"], 3, 0).any()

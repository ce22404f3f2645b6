"""Random graphs against ONNX Runtime.

For a long run: python tests/fuzz/test_random_graphs.py TARGET FIRST COUNT [MODE]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1] / "support"))

import arm
import corpus
import gpu
import onnx_models
import random_graphs

import nn2code
from nn2code import backends
from nn2code.mir import Module

GRAPHS_IN_A_BUILD = 25


def faults(seeds, target, folder, mode="plain"):
    """What is wrong with each graph that disagrees. They share one build, as its signatures."""
    graphs = {seed: random_graphs.generate(seed, mode) for seed in seeds}
    is_pinned, signatures = target in (*arm.TARGETS, "c"), []
    for seed, (graph, inputs) in graphs.items():
        pins = {name: x.shape for name, x in inputs.items() if is_pinned}
        signatures.append(replace(onnx_models.read(graph, input_dims=pins).signatures[0], name=f"seed{seed}"))
    backends.generate(Module(signatures), folder, backends.TargetOptions(target, "graphs"))
    models, found = [nn2code.load(folder, threads) for threads in (1, 2)], []
    for seed, (graph, inputs) in graphs.items():
        try:
            got, want = models[seed % 2](inputs, f"seed{seed}"), onnx_models.theirs(graph, inputs)
            assert list(got) == list(want)
            for name, array in want.items():
                # A sum's rounding error follows the size of its terms.
                corpus.assert_matches({name: got[name]}, {name: array}, 1e-3, 1e-4 * max(1, np.abs(array).max()))
        except (AssertionError, nn2code.Error) as fault:
            found.append(f"seed {seed}: {fault}")
    return found


@pytest.mark.parametrize(
    ("target", "first"),
    [
        *[("numpy", 0), ("numpy", 25), ("cpp", 50), ("c", 0)],
        pytest.param("cpp", 75, marks=pytest.mark.slow),
        pytest.param("cuda", 0, marks=[pytest.mark.slow, gpu.needed]),
    ],
)
def test_graphs_agree(target, first, tmp_path):
    assert not faults(range(first, first + GRAPHS_IN_A_BUILD), target, tmp_path)


@pytest.mark.parametrize(
    ("target", "firsts"),
    [
        ("numpy", [100]),
        pytest.param("numpy", range(125, 525, GRAPHS_IN_A_BUILD), marks=pytest.mark.slow),
        pytest.param("cpp", [100, 125], marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("mode", ["open", "scalars"])
def test_graphs_of_open_sizes_and_of_scalars_agree(mode, target, firsts, tmp_path_factory):
    for first in firsts:
        assert not faults(range(first, first + GRAPHS_IN_A_BUILD), target, tmp_path_factory.mktemp(mode), mode)


if __name__ == "__main__":
    target, first, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    failures = []
    for start in range(first, first + count, GRAPHS_IN_A_BUILD):
        seeds = range(start, min(start + GRAPHS_IN_A_BUILD, first + count))
        with tempfile.TemporaryDirectory() as folder:
            failures += (found := faults(seeds, target, Path(folder), *sys.argv[4:]))
        done = seeds.stop - first
        print(*found, f"{done - len(failures)} of {done} graphs agree", sep="\n", flush=True)
    sys.exit(bool(failures))

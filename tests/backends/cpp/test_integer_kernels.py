"""The integer kernels give LiteRT's reference results to the bit, on every instruction set."""

import shutil
import subprocess
from pathlib import Path

import corpus
import instruction_sets
import numpy as np
import pytest
import tflite_models
from exact_programs import SUPPORT, check_program
from tflite_scenarios import SCENARIOS

import nn2code
from nn2code.backends.cpp import build
from nn2code.backends.cpp.library import library_files
from nn2code.backends.machines import INSTRUCTION_SETS, MACHINES

WARNINGS = ("-Wall", "-Wextra", "-Werror")


def converted(folder, seed, repeats, target="cpp"):
    """One model with every scenario. Gives its folder, its inputs and LiteRT's outputs."""
    net, rng = tflite_models.Net(), np.random.default_rng(seed)
    for scenario, dtype in SCENARIOS * repeats:
        scenario(net, rng, dtype)
    nn2code.convert(net.save(folder), folder / "out", target)
    return folder / "out", net.feeds, net.reference()[0]


def test_numpy(tmp_path):
    folder, inputs, want = converted(tmp_path, 0, 1, "numpy")
    corpus.assert_matches(nn2code.load(folder)(inputs), want, 0, 0)


@instruction_sets.each
@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))])
def test_each_instruction_set_of_this_processor(seed, isa, tmp_path, monkeypatch):
    folder, inputs, want = converted(tmp_path, seed, 2)
    monkeypatch.setenv("NN2CODE_ISA", isa)
    for threads in (1, 2, 3):
        corpus.assert_matches(nn2code.load(folder, threads=threads)(inputs), want, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("isa", [isa for isa in instruction_sets.NATIVE if isa.startswith("avx")])
def test_requantising_through_floats_is_exact_at_every_step(isa, tmp_path):
    for path, text in library_files(["simd/vectors.h"], "net", MACHINES[isa], ()).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    flags = (f"-DSET={isa}", *(f"-m{feature}" for feature in INSTRUCTION_SETS[isa].features))
    toolchain = build.Toolchain(build.Toolchain.of_host().compiler, flags)
    source = Path(shutil.copy(SUPPORT / "requantise.cpp", tmp_path))
    subprocess.run([build.link(build.compile_all([source], toolchain), toolchain)], check=True)


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    return converted(tmp_path_factory.mktemp("integers"), 8, 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "only, feature", [("AVX512", "NN2CODE_HAS_DOT_PRODUCT"), ("AVX512", "PLAIN"), ("AVX2", "NN2CODE_HAS_DOT_PRODUCT")]
)
def test_avx512_and_vnni_under_emulation(only, feature, problem):
    if not Path("/usr/include/simde/x86/avx512.h").exists():
        pytest.skip("SIMDe (libsimde-dev) is not installed")
    flags = (f"-DNN2CODE_ONLY_{only}", f"-D{feature}", f"-I{SUPPORT / 'emulated_avx512'}", "-O1", "-Wno-psabi")
    check_program(problem, build.Toolchain(build.Toolchain.of_host().compiler, flags))


@pytest.mark.slow
@pytest.mark.arm
def test_neon_with_and_without_the_dot_product_and_i8mm_under_emulation(problem):
    if not all(map(shutil.which, ("aarch64-linux-gnu-g++", "qemu-aarch64"))):
        pytest.skip("aarch64-linux-gnu-g++ or qemu-aarch64 is not installed")
    cpus = ("cortex-a53", "cortex-a76", "max")
    launchers = [("env", "NN2CODE_ISA=neon", "qemu-aarch64", "-cpu", cpu) for cpu in cpus]
    flags = ("-march=armv8-a+crypto", "-static", *WARNINGS)
    check_program(problem, build.Toolchain(("aarch64-linux-gnu-g++",), flags), launchers)


@pytest.mark.slow
def test_no_kernel_leaves_its_tensors(problem):
    sanitisers = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    flags = ("-O0", "-DNN2CODE_ONLY_PORTABLE", *sanitisers)
    check_program(problem, build.Toolchain(build.Toolchain.of_host().compiler, flags))

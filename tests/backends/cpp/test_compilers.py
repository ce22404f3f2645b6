"""What `nn2code.load` asks of each kind of compiler, and how CMake finds the command."""

import ctypes
import shutil
import sys
from pathlib import Path

import corpus
import instruction_sets
import nets
import numpy as np
import pytest
from onnx_models import theirs
from programs import call, need

import nn2code
from nn2code.backends.cpp import build, dialects

CLANG_CL = "clang++ --driver-mode=cl"


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize("command", [r"C:\VS 2022\bin\CL.EXE", "cl", "/usr/bin/clang-cl-19", "sccache|cl.exe"])
def test_the_name_tells_the_options_of_msvc(command):
    assert dialects.dialect_of(command.split("|")) is dialects.MSVC
    assert dialects.dialect_of(["/opt/cl/clang++", "-fopencl"]) is dialects.GCC


def test_windows_paths_keep_their_backslashes(monkeypatch):
    monkeypatch.setattr(build, "IS_WINDOWS", True)
    monkeypatch.setenv("CXX", sys.executable)
    monkeypatch.setenv("CXXFLAGS", r'/I"C:\my code\inc" /fp:fast /IC:\other')
    assert build.Toolchain.of_host().flags == (r"/IC:\my code\inc", r"/IC:\other")


@pytest.mark.parametrize("target, refused", [("x86_64-windows-msvc", {"-fPIC"}), ("x86_64-linux-gnu", set())])
def test_a_flag_that_the_compiler_refuses_is_left_out(target, refused):
    need("clang++")
    toolchain = build.Toolchain(("clang++",), (f"--target={target}",), optional=("-fPIC", "-fvisibility=hidden"))
    assert {*toolchain.optional, *toolchain.flags} - set(toolchain.accepted_flags()) == refused


def test_msvc_is_told_apart_by_its_banner_and_its_errors_are_shown(tmp_path, monkeypatch):
    answers = 'echo "Compiler Version $RELEASE for x64" >&2; echo "a.cpp(1): error C2065"; exit 2'
    monkeypatch.setenv("CXX", script(tmp_path / "Visual Studio" / "cl", answers))
    toolchain, identities = build.Toolchain.of_host(), set()
    for release in ("19.39", "19.40"):
        monkeypatch.setenv("RELEASE", release)
        identities.add(build.identity.__wrapped__(toolchain.compiler))
    assert len(identities) == 2
    (tmp_path / "a.cpp").touch()
    with pytest.raises(nn2code.Error, match=r"(?s)-std:c\+\+17.* -Fo\S+\.obj.*error C2065"):
        build.compile_all([tmp_path / "a.cpp"], toolchain)


@pytest.mark.parametrize("language, source", [("cpp", "a.cpp"), ("c", "a.c")])
def test_clang_cl_knows_each_option_for_windows(language, source, tmp_path):
    need("clang++")
    (tmp_path / source).touch()
    flags = [*getattr(dialects.MSVC, language), *dialects.MSVC.shared, *dialects.MSVC.linking(Path("out.dll"))]
    plan = call(*CLANG_CL.split(), "--target=x86_64-windows-msvc", *flags, source, "-###", cwd=tmp_path)
    assert "warning:" not in plan and '"-dll"' in plan and '"-out:out.dll"' in plan


@pytest.mark.slow
@pytest.mark.systems
@pytest.mark.parametrize("target", ["cpp", "c"])
def test_clang_cl_builds_a_model_that_gives_the_right_results(target, tmp_path, monkeypatch):
    """Microsoft's headers and libraries are not here, so it builds for Linux."""
    need("clang++")
    for_linux = "-fgnuc-version=4.2.1 -fms-extensions -fPIC -shared" + " -std=c++17" * (target == "cpp")
    ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)  # clang-cl does not link it
    flags = ["--target=x86_64-linux-gnu", f"-FI{Path(__file__).with_name('as_clang_cl.h')}"]
    for variable, its_flags in (("CXX", "CXXFLAGS"), ("CC", "CFLAGS")):
        monkeypatch.setenv(variable, CLANG_CL)
        monkeypatch.setenv(its_flags, " ".join([*flags, *(f"-clang:{flag}" for flag in for_linux.split())]))
    net = nets.Net(5)
    net.output(net("Tanh", net("MatMul", net.input(9, 40), net.filter(24, 40).T)))
    net.output(
        net(
            "MatMulInteger",
            net.input(data=net.rng.integers(-128, 128, (9, 40), np.int8)),
            net.rng.integers(-128, 128, (40, 24), np.int8),
        )
    )
    folder = nets.convert(net.model, tmp_path, target, single_file=target == "cpp")
    monkeypatch.chdir(tmp_path)
    for isa in instruction_sets.NATIVE:
        monkeypatch.setenv("NN2CODE_ISA", isa)
        corpus.assert_matches(nn2code.load(folder, 2)(net.inputs), theirs(net.model, net.inputs), 1e-4, 2e-5)
    assert not list(tmp_path.glob("*.obj"))


@pytest.mark.parametrize(
    "packages, commands",
    [("lib/python3.12/site-packages", "bin"), ("Lib/site-packages", "Scripts"), ("site-packages", "Scripts")],
)
def test_cmake_finds_the_command_that_was_installed_with_it(packages, commands, tmp_path):
    need("cmake", "make")
    package = tmp_path / "env" / packages / "nn2code"
    package.mkdir(parents=True)
    shutil.copy(Path(nn2code.__file__).with_name("nn2code-config.cmake"), package)
    own, other = (script(tmp_path / place / "nn2code", "") for place in (f"env/{commands}", "other"))
    (tmp_path / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.16)
        project(app NONE)
        find_package(nn2code REQUIRED)
        message("found ${NN2CODE_EXECUTABLE}.")""")
    cross = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path / 'sysroot'}", "-DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=ONLY"]
    settings = [f"-Dnn2code_DIR={package}", f"-DCMAKE_MAKE_PROGRAM={shutil.which('make')}", *cross]
    printed = call(shutil.which("cmake"), "-B", "build", *settings, cwd=tmp_path, PATH=str(Path(other).parent))
    assert f"found {own}." in printed

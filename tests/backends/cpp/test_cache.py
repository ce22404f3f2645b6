"""The cache holds what its keys say, and does not grow for ever."""

import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import nets
import numpy as np
import pytest
from onnx_models import parse

import nn2code
from nn2code.backends.acl import build as acl
from nn2code.backends.cpp import build, cache
from nn2code.backends.cuda import build as cuda
from nn2code.backends.manifest import Manifest

HOUR, DAY = 3600, 24 * 3600


def converted(folder, number, target="cpp"):
    return nets.convert(parse("g (float[2] x) => (y) { y = Mul(x, w) }", w=np.float32([number, 1])), folder, target)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NN2CODE_CACHE", str(tmp_path / "cache"))
    cache.cache_folder().mkdir(parents=True)
    return cache.cache_folder()


@pytest.fixture
def echoing_compiler(own_cache, monkeypatch):
    """Stands in for every compiler: its output is its sources or objects. Gives a list of things to do first."""
    before = []

    def run(command):
        if "-o" in command:
            if any(word.endswith("net.cpp") for word in command) and before:
                before.pop()()
            inputs = [word for word in command[:-1] if word.endswith((".cpp", ".cu", ".o"))]
            with open(command[-1], "wb") as output:
                output.writelines(Path(path).read_bytes() for path in inputs)
        return ""

    monkeypatch.setattr(build, "run_compiler", run)
    monkeypatch.setattr(build, "identity", repr)
    monkeypatch.setattr(build, "accepts", lambda *_, **__: True)
    return before


def build_for(target, folder, monkeypatch):
    """Gives all that was compiled."""
    manifest, library = Manifest.read(folder), folder.parent / "lib" / "libarm_compute.so"
    if not library.exists():
        library.parent.mkdir()
        library.touch()
    if target == "cpp":
        return build.build_library(folder, manifest, build.Toolchain.of_host()).read_bytes()
    if target == "acl-neon":
        return b"".join(x.read_bytes() for x in acl._compile(folder, manifest, acl.CROSS_TOOLCHAIN, folder.parent))
    monkeypatch.setenv("CUDACXX", sys.executable)
    monkeypatch.setattr(cuda, "find_libraries", lambda roots, libraries: [(folder.parent, library)])
    return cuda.build_library(folder, manifest, "90").read_bytes()


@pytest.mark.parametrize("target", ["cpp", "acl-neon", "cuda"])
def test_a_conversion_during_a_build_does_not_poison_the_cache(target, echoing_compiler, tmp_path, monkeypatch):
    folder = converted(tmp_path, 2, target)
    first = (folder / "net.cpp").read_bytes()
    echoing_compiler.append(lambda: converted(tmp_path, 3, target))
    build_for(target, folder, monkeypatch)
    assert not echoing_compiler and (folder / "net.cpp").read_bytes() != first
    assert first in build_for(target, converted(tmp_path, 2, target), monkeypatch)


@pytest.mark.parametrize("target", ["acl-neon", "cuda"])
def test_another_release_of_a_library_in_the_same_place_is_built_for(target, echoing_compiler, tmp_path, monkeypatch):
    folder = converted(tmp_path, 2, target)
    build_for(target, folder, monkeypatch)
    echoing_compiler.append(lambda: None)
    build_for(target, folder, monkeypatch)
    assert echoing_compiler
    (tmp_path / "lib" / "libarm_compute.so").write_text("newer")
    build_for(target, folder, monkeypatch)
    assert not echoing_compiler


def test_sources_are_not_built_for_another_conversions_manifest(tmp_path):
    manifest = Manifest.read(folder := converted(tmp_path, 2))
    with pytest.raises(nn2code.Error, match="changed while it was read"):
        build.build_library(folder, replace(manifest, signatures=[]), build.Toolchain.of_host())


def test_an_edited_source_may_include_the_users_header(tmp_path):
    folder = converted(tmp_path, 2)
    (folder / "own.h").write_text("#define OWN 1\n")
    with open(folder / "net.cpp", "a") as source:
        source.write('#include "own.h"\nstatic_assert(OWN);\n')
    assert nn2code.load(folder)({"x": np.float32([3, 4])})["y"].tolist() == [6, 4]


def entry(name, megabytes, age):
    path = cache.cached([name], ".o", lambda to: to.write_bytes(bytes(megabytes * 10**6)))
    for file in (path, path.with_suffix(".lock")):
        file.touch()
        os.utime(file, (time.time() - age,) * 2)
    return path


def test_a_new_build_prunes_what_is_stale_or_beyond_the_limit(echoing_compiler, own_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("NN2CODE_CACHE_MB", "5")
    ages = {"used again": 9 * DAY, "recent": 2 * HOUR, "beyond": DAY}
    paths = {name: entry(name, 2, age) for name, age in ages.items()}
    cache.cached(["used again"], ".o", pytest.fail)
    (own := own_cache / "notes.txt").touch()
    os.utime(own, (0, 0))
    build_for("cpp", converted(tmp_path, 2), monkeypatch)
    assert [name for name, path in paths.items() if path.exists()] == ["used again", "recent"] and own.exists()

    monkeypatch.delenv("NN2CODE_CACHE_MB")
    stale, kept = entry("stale", 0, 31 * DAY), entry("kept", 0, 29 * DAY)
    cache.prune()
    assert not list(own_cache.glob(f"{stale.stem}*")) and kept.exists()


def test_what_another_build_may_be_using_is_never_pruned(own_cache, monkeypatch):
    monkeypatch.setenv("NN2CODE_CACHE_MB", "0")
    fresh, older = entry("fresh", 1, HOUR / 2), entry("older", 1, 2 * HOUR)
    cache.prune()
    assert fresh.exists() and not older.exists()
    monkeypatch.setenv("NN2CODE_CACHE_MB", "2G")
    with pytest.raises(nn2code.Error, match="whole number of megabytes"):
        cache.prune()

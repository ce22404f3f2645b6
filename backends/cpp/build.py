"""Compiles generated folders in the user's cache. Objects are kept by content, so all models share the kernels'."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nn2code.backends.cpp.cache import cached, prune
from nn2code.backends.cpp.snapshot import Snapshot
from nn2code.backends.cpp.sources import included
from nn2code.backends.manifest import Manifest
from nn2code.mir import Error

IS_WINDOWS = sys.platform == "win32"
EXPORT = "__declspec(dllexport)" if IS_WINDOWS else '__attribute__((visibility("default")))'
# The library's namespace is the same for every model, so its symbols are hidden.
_FLAGS = ("-std=c++17", "-O2", "-DNN2CODE_NAMESPACE=nn2code_library")
_COMPILERS = {"C++": ("CXX", "CXXFLAGS", ("c++", "g++", "clang++")), "C": ("CC", "CFLAGS", ("cc", "gcc", "clang"))}
# These give wrong results, and a library linked with some of them flushes subnormal numbers in all of Python.
_FAST_MATH = """-ffast-math -funsafe-math-optimizations -ffinite-math-only -fassociative-math -freciprocal-math
    -fno-signed-zeros -fno-honor-nans -fno-honor-infinities -fapprox-func -ffp-model=fast -ffp-model=aggressive
    -fsingle-precision-constant -mdaz-ftz""".split()


@dataclass(frozen=True)
class Toolchain:
    compiler: tuple[str, ...]
    flags: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    release: str = ""
    """Tells apart the releases of a library whose headers are in use, since those are not hashed."""
    optional: tuple[str, ...] = ("-fPIC", "-pthread", "-fvisibility=hidden")

    @classmethod
    def of_host(cls, language: str = "C++") -> "Toolchain":
        """The compiler and flags that the environment names, or the usual compilers."""
        variable, flags, usual = _COMPILERS[language]
        named = shlex.split(os.environ.get(variable, ""), posix=not IS_WINDOWS)
        for command in [named] if named else [[name] for name in usual]:
            if shutil.which(command[0]):
                return cls(_exact(command), _exact(shlex.split(os.environ.get(flags, ""))))
        missing = (
            f"the {language} compiler {named[0]!r}, which {variable} names," if named else f"a {language} compiler"
        )
        hint = f"install {usual[1]} or {usual[2]}, or use --target numpy"
        raise Error(f"cannot find {missing} to build the model", hint=hint)


def is_arm() -> bool:
    return platform.machine().lower().startswith(("aarch64", "arm"))


def _exact(flags: Sequence[str]) -> tuple[str, ...]:
    return tuple("-O3" if flag == "-Ofast" else flag for flag in flags if flag not in _FAST_MATH)


def release_of(libraries: Iterable[Path]) -> str:
    return repr([(facts.st_size, facts.st_mtime_ns) for facts in map(Path.stat, sorted(libraries))])


def model_sources(folder: Path, manifest: Manifest) -> list[Path]:
    return [folder / file for file in manifest.files if file.endswith(".cpp") and file != "example.cpp"]


def build_library(folder: Path, manifest: Manifest, toolchain: Toolchain) -> Path:
    """A folder that was built before is found by its contents alone, without starting the compiler."""
    snapshot = Snapshot(folder, manifest)
    # On Windows, Python does not look on the PATH for the compiler's own libraries.
    flags, suffix = (["-shared", "-static"], ".dll") if IS_WINDOWS else (["-shared"], ".so")
    compiler = Path(shutil.which(toolchain.compiler[0]) or toolchain.compiler[0]).resolve()

    def build(to: Path) -> None:
        with snapshot.written() as copy:
            objects = compile_all(model_sources(copy, manifest), toolchain)
        _link(_link_command(objects, toolchain, flags), to)

    return cached([repr((toolchain, _FLAGS, compiler, platform.machine())), snapshot.digest()], suffix, build)


def compile_all(sources: Sequence[Path], toolchain: Toolchain) -> list[Path]:
    """The sources must not change meanwhile; see `Snapshot`."""
    flags = [*_FLAGS, *toolchain.optional, f"-DNN2CODE_API={EXPORT}", *toolchain.flags]
    if IS_WINDOWS and "clang" not in identity(toolchain.compiler):
        flags.append("-Wa,-muse-unaligned-vector-move")  # GCC does not align the vector registers that it spills

    def compile_one(source: Path) -> Path:
        contents = [content for path, content in included([source]).items() if path.name != "namespace.h"]
        key: list[str | bytes] = [identity(toolchain.compiler), toolchain.release, *flags, *contents]
        return cached(
            key, ".o", lambda to: run_compiler([*toolchain.compiler, *flags, "-c", str(source), "-o", str(to)])
        )

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile_one, sources))


def link(objects: Sequence[Path], toolchain: Toolchain, flags: Sequence[str] = (), suffix: str = ".exe") -> Path:
    command = _link_command(objects, toolchain, flags)
    return cached(command, suffix, lambda to: _link(command, to))


def _link_command(objects: Sequence[Path], toolchain: Toolchain, flags: Sequence[str]) -> list[str]:
    return [
        *toolchain.compiler,
        *toolchain.optional,
        *toolchain.flags,
        *flags,
        *map(str, objects),
        *toolchain.libraries,
    ]


def _link(command: list[str], to: Path) -> None:
    prune()  # once for each new build
    run_compiler([*command, "-o", str(to)])


@cache
def accepts(compiler: tuple[str, ...], flags: tuple[str, ...], source: str = "int main() {}") -> bool:
    """Whether it compiles the source with these flags, and says nothing about them."""

    def ask(answer: Path) -> None:
        from tempfile import TemporaryDirectory

        with TemporaryDirectory(prefix="nn2code-") as scratch:
            Path(scratch, "probe.cpp").write_text(source + "\n", "utf-8")
            done = subprocess.run([*compiler, *flags, "-c", "probe.cpp"], cwd=scratch, capture_output=True)
        answer.write_bytes(b"" if done.returncode else b"yes")

    return bool(cached([identity(compiler), *flags, source], ".txt", ask).read_bytes())


@cache
def identity(compiler: tuple[str, ...]) -> str:
    return f"{compiler} on {platform.machine()}: {run_compiler([*compiler, '--version'])}"


def run_compiler(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Error(f"the build failed:\n{shlex.join(command)}\n{done.stderr[:4000]}")
    return done.stdout

"""Compiles generated folders in the user's cache. Objects are kept by content, so all models share the kernels'."""

import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nn2code.backends.cpp.cache import cached, prune
from nn2code.backends.cpp.dialects import GCC, IS_WINDOWS, Dialect, dialect_of
from nn2code.backends.cpp.snapshot import Snapshot
from nn2code.backends.cpp.sources import included
from nn2code.backends.manifest import Manifest
from nn2code.mir import Error

LIBRARY_SUFFIX = ".dll" if IS_WINDOWS else ".so"
# The library's namespace is the same for every model, so its symbols are hidden.
_NAMESPACE = "-DNN2CODE_NAMESPACE=nn2code_library"
_OF_WINDOWS = ("clang-cl", "cl") if IS_WINDOWS else ()
_COMPILERS = {
    "C++": ("CXX", "CXXFLAGS", ("c++", "g++", "clang++", *_OF_WINDOWS)),
    "C": ("CC", "CFLAGS", ("cc", "gcc", "clang", *_OF_WINDOWS)),
}
# These give wrong results, and a library linked with some of them flushes subnormal numbers in all of Python.
_FAST_MATH = """-ffast-math -funsafe-math-optimizations -ffinite-math-only -fassociative-math -freciprocal-math
    -fno-signed-zeros -fno-honor-nans -fno-honor-infinities -fapprox-func -ffp-model=fast -ffp-model=aggressive
    -fsingle-precision-constant -mdaz-ftz /fp:fast -fp:fast""".split()


@dataclass(frozen=True)
class Toolchain:
    compiler: tuple[str, ...]
    flags: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    release: str = ""
    """Tells apart the releases of a library whose headers are in use, since those are not hashed."""
    optional: tuple[str, ...] = GCC.optional
    """Flags that are left out if the compiler does not accept them."""

    @property
    def dialect(self) -> Dialect:
        return dialect_of(self.compiler)

    def accepted_flags(self) -> list[str]:
        def takes(*flags: str) -> bool:
            return accepts(self.compiler, flags, beside=self.flags)

        # A compiler that takes nothing is to say why in the build.
        is_settled = not self.optional or takes(*self.optional) or not takes()
        return [*(flag for flag in self.optional if is_settled or takes(flag)), *self.flags]

    @classmethod
    def of_host(cls, language: str = "C++") -> "Toolchain":
        """The compiler and flags that the environment names, or the usual compilers."""
        variable, flags, usual = _COMPILERS[language]
        text = os.environ.get(variable, "")
        named = [text] if shutil.which(text) else _words(text)
        for command in [named] if named else [[name] for name in usual]:
            if shutil.which(command[0]):
                return cls(
                    _exact(command), _exact(_words(os.environ.get(flags, ""))), optional=dialect_of(command).optional
                )
        missing = (
            f"the {language} compiler {named[0]!r}, which {variable} names," if named else f"a {language} compiler"
        )
        way = "work in Visual Studio's Native Tools prompt" if IS_WINDOWS else f"install {usual[1]} or {usual[2]}"
        hint = f"{way}, or use --target numpy"
        raise Error(f"cannot find {missing} to build the model", hint=hint)


def is_arm() -> bool:
    return platform.machine().lower().startswith(("aarch64", "arm"))


def _words(text: str) -> list[str]:
    return shlex.split(text.replace("\\", "\\\\") if IS_WINDOWS else text)  # there a backslash parts folders


def _exact(flags: Sequence[str]) -> tuple[str, ...]:
    return tuple("-O3" if flag == "-Ofast" else flag for flag in flags if flag not in _FAST_MATH)


def release_of(libraries: Iterable[Path]) -> str:
    return repr([(facts.st_size, facts.st_mtime_ns) for facts in map(Path.stat, sorted(libraries))])


def model_sources(folder: Path, manifest: Manifest) -> list[Path]:
    return [folder / file for file in manifest.files if file.endswith(".cpp") and file != "example.cpp"]


def build_library(folder: Path, manifest: Manifest, toolchain: Toolchain) -> Path:
    """A folder that was built before is found by its contents alone, without starting the compiler."""
    snapshot = Snapshot(folder, manifest)
    compiler = Path(shutil.which(toolchain.compiler[0]) or toolchain.compiler[0]).resolve()

    def build(to: Path) -> None:
        with snapshot.written() as copy:
            objects = compile_all(model_sources(copy, manifest), toolchain)
        _link(_link_command(objects, toolchain, toolchain.dialect.shared), toolchain, to)

    key = repr((toolchain, toolchain.dialect, _NAMESPACE, compiler, platform.machine()))
    return cached([key, snapshot.digest()], LIBRARY_SUFFIX, build)


def compile_all(sources: Sequence[Path], toolchain: Toolchain) -> list[Path]:
    """The sources must not change meanwhile; see `Snapshot`."""
    dialect = toolchain.dialect
    flags = [*dialect.cpp, _NAMESPACE, f"-DNN2CODE_API={dialect.export}", *toolchain.accepted_flags()]
    if IS_WINDOWS and not is_arm() and "Free Software Foundation" in identity(toolchain.compiler):
        flags.append("-Wa,-muse-unaligned-vector-move")  # GCC does not align the vector registers that it spills

    def compile_one(source: Path) -> Path:
        contents = [content for path, content in included([source]).items() if path.name != "namespace.h"]
        key: list[str | bytes] = [identity(toolchain.compiler), toolchain.release, *flags, *contents]
        command = [*toolchain.compiler, *flags]
        return cached(key, dialect.object_suffix, lambda to: run_compiler([*command, *dialect.compiling(source, to)]))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile_one, sources))


def link(objects: Sequence[Path], toolchain: Toolchain, flags: Sequence[str] = (), suffix: str = ".exe") -> Path:
    command = _link_command(objects, toolchain, flags)
    return cached(command, suffix, lambda to: _link(command, toolchain, to))


def _link_command(objects: Sequence[Path], toolchain: Toolchain, flags: Sequence[str]) -> list[str]:
    return [*toolchain.compiler, *toolchain.accepted_flags(), *flags, *map(str, objects), *toolchain.libraries]


def _link(command: list[str], toolchain: Toolchain, to: Path) -> None:
    prune()  # once for each new build
    run_compiler([*command, *toolchain.dialect.linking(to)])


@cache
def accepts(
    compiler: tuple[str, ...], flags: tuple[str, ...], source: str = "int main() {}", beside: tuple[str, ...] = ()
) -> bool:
    """Whether it compiles the source with these flags, and says nothing about them. Those `beside` are given."""

    def ask(answer: Path) -> None:
        from tempfile import TemporaryDirectory

        with TemporaryDirectory(prefix="nn2code-") as scratch:
            probe, dialect = Path(scratch, "probe.cpp"), dialect_of(compiler)
            probe.write_text(source + "\n", "utf-8")
            done = _run([*compiler, *beside, *flags, *dialect.compiling(probe, probe.with_suffix(".o"))])
        is_refused = done.returncode or any(flag in done.stdout + done.stderr for flag in flags)
        answer.write_bytes(b"" if is_refused else b"yes")

    return bool(cached([identity(compiler), repr((flags, beside)), source], ".txt", ask).read_bytes())


@cache
def identity(compiler: tuple[str, ...]) -> str:
    if dialect_of(compiler) is GCC:
        version = run_compiler([*compiler, "--version"])
    else:  # MSVC has no such option: it opens every answer with its release and its target
        done = _run([*compiler, "--version"])
        version = repr((done.stdout, done.stderr, *map(os.environ.get, ("CL", "_CL_", "INCLUDE"))))
    return f"{compiler} on {platform.machine()}: {version}"


def run_compiler(command: list[str]) -> str:
    done = _run(command)
    if done.returncode:  # MSVC writes its errors to the standard output
        raise Error(f"the build failed:\n{shlex.join(command)}\n{(done.stdout + done.stderr)[:4000]}")
    return done.stdout


def _run(command: list[str]) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(command, capture_output=True, text=True, errors="replace")

"""The two ways in which compilers spell their options: GCC's, which Clang shares, and MSVC's, which clang-cl shares."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

IS_WINDOWS = sys.platform == "win32"
_DLL_EXPORT = "__declspec(dllexport)"
EXPORT = _DLL_EXPORT if IS_WINDOWS else '__attribute__((visibility("default")))'


@dataclass(frozen=True)
class Dialect:
    cpp: tuple[str, ...]
    c: tuple[str, ...]
    optional: tuple[str, ...]
    """Each is passed only to a compiler that accepts it."""
    shared: tuple[str, ...]
    """Links a library to load."""
    export: str
    object_suffix: str
    object_name: tuple[str, ...]
    program_name: tuple[str, ...]

    def compiling(self, source: Path, to: Path) -> list[str]:
        return ["-c", str(source), *(word.format(to) for word in self.object_name)]

    def linking(self, to: Path) -> list[str]:
        return [word.format(to) for word in self.program_name]


GCC = Dialect(
    cpp=("-std=c++17", "-O2"),
    c=("-std=c99", "-O2"),
    optional=("-fPIC", "-pthread", "-fvisibility=hidden"),
    # On Windows, Python does not look on the PATH for the compiler's own libraries.
    shared=("-shared", "-static") if IS_WINDOWS else ("-shared",),
    export=EXPORT,
    object_suffix=".o",
    object_name=("-o", "{}"),
    program_name=("-o", "{}"),
)
MSVC = Dialect(
    # Without -permissive-, C++17 gets an older reading of templates and lambdas.
    cpp=("-nologo", "-std:c++17", "-permissive-", "-O2", "-fp:precise", "-EHsc", "-bigobj", "-MT"),
    c=("-nologo", "-std:c11", "-O2", "-fp:precise", "-MT"),
    optional=(),
    shared=("-LD",),
    export=_DLL_EXPORT,
    object_suffix=".obj",
    object_name=("-Fo{}",),
    program_name=("-Fe{}",),
)


def dialect_of(compiler: Sequence[str]) -> Dialect:
    """By the command's name, as Clang itself decides. A launcher such as sccache may come first."""
    names = (PureWindowsPath(word).name.lower() for word in compiler)
    return MSVC if any(re.fullmatch(r"(clang-|--driver-mode=)?cl(-\d+)?(\.exe)?", name) for name in names) else GCC

"""Finds the library's files that a model needs."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

LIBRARY = Path(__file__).parent
FOLDER = "nn2code"
"""Where they lie in a generated folder."""

_INCLUDE = re.compile(rb'^\s*#\s*(?:include|define NN2CODE_(?:KERNELS|ON_\w+))\s+"([^"]+)"', re.MULTILINE)


def included(paths: Iterable[Path], *, with_sources: bool = False) -> dict[Path, bytes]:
    """The contents of these files and of all that they include, and with `with_sources` of each header's .cpp."""
    found: dict[Path, bytes] = {}
    waiting = list(paths)
    while waiting:
        path = Path(os.path.normpath(waiting.pop()))
        if path not in found and path.is_file():
            found[path] = path.read_bytes()
            waiting += [path.parent / name.decode() for name in _INCLUDE.findall(found[path])]
            if with_sources and path.suffix == ".h":
                waiting.append(path.with_suffix(".cpp"))
    return dict(sorted(found.items()))


def copy_library(headers: Iterable[str], folder: Path) -> list[str]:
    """Copies what the headers need. Gives the files to compile, relative to `folder`."""
    to_compile = []
    for path, content in included((LIBRARY / header for header in headers), with_sources=True).items():
        copy = folder / FOLDER / path.relative_to(LIBRARY)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
        if path.suffix == ".cpp":
            to_compile.append(copy.relative_to(folder).as_posix())
    return to_compile

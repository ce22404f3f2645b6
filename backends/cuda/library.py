"""The files of `kernels/` that a model needs."""

import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from nn2code.backends.cpp.sources import digest, with_only

_KERNELS = Path(__file__).parent / "kernels"
_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)


def kernel_files(headers: Iterable[str], dtypes: Iterable[str]) -> tuple[dict[str, str], set[str]]:
    """The contents, by name, of these headers, their sources and all that those include; and the host's headers.

    Only the kernels for these types stay.
    """
    files: dict[str, str] = {}
    of_host: set[str] = set()
    waiting = list(headers)
    while waiting:
        name = waiting.pop()
        if name.startswith("../"):
            of_host.add(name.removeprefix("../"))
        elif name not in files and (_KERNELS / name).is_file():
            files[name] = with_only((_KERNELS / name).read_text("utf-8"), frozenset(dtypes))
            stem, suffix = os.path.splitext(name)
            waiting += _INCLUDE.findall(files[name]) + [f"{stem}.cpp", f"{stem}.cu"] * (suffix == ".h")
    return dict(sorted(files.items())), of_host


@cache
def kernels_digest() -> str:
    """A tuning file's choices hold only for the kernels that were timed."""
    return digest(path.read_text("utf-8") for path in sorted(_KERNELS.iterdir()))

"""Writes a single file whole or not at all, and never over one that nn2code did not write."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nn2code.mir import Error

MARK = b"<!-- written by nn2code -->"
"""What each such file ends with."""


def require_replaceable(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise Error(f"cannot write {path}: it is a directory or a device")
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(MARK), 0))
        if file.read() not in (MARK, b""):
            raise Error(f"{path} is a file that nn2code did not write", hint="choose another name, or delete it")


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which takes `path`'s place if the block ends without an exception."""
    temporary = path.resolve().with_name(f".nn2code-{os.getpid()}.tmp")
    try:
        try:
            require_replaceable(path)
            yield temporary
            temporary.replace(path.resolve())
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from error

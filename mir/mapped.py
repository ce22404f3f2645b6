"""Files of weights that are mapped into memory, so that a model never has to be held twice."""

import mmap
import sys
from pathlib import Path
from weakref import WeakSet

import numpy as np

_LARGE_BYTES = 1 << 20
_maps: WeakSet[mmap.mmap] = WeakSet()


def map_file(path: Path) -> np.ndarray:
    """Its bytes, read-only."""
    if not path.stat().st_size:
        return np.empty(0, np.uint8)
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _maps.add(mapping)
    return np.frombuffer(mapping, np.uint8)


def release_pages(copied_bytes: int) -> None:
    """After a large copy, gives back the mapped pages that were read for it. They return when read again."""
    if sys.platform != "win32" and copied_bytes >= _LARGE_BYTES:
        for mapping in list(_maps):
            mapping.madvise(mmap.MADV_DONTNEED)

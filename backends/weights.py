"""NAME.weights: a 64-byte header, then little-endian arrays at the offsets that the generated code names.

The header is "NN2CODEW", the format version and the file's size as uint64, and 32 hexadecimal digits of a hash of
the model's name and the arrays. Generated code holds the same digits, the size and a checksum, and refuses any other
file.
"""

import hashlib
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Self

import numpy as np

from nn2code.mir.mapped import release_pages

VERSION = 1
ALIGNMENT = 64
CHUNK_BYTES = 16 << 20
_HEADER = struct.Struct("<8sQQ32s8x")
_GIT_ATTRIBUTES = b"# Keeps git from changing line endings inside the weights.\n*.weights binary\n"


class Weights:
    """Numbers the arrays, and stores nothing. It serves to plan a model without packing its weights."""

    def __init__(self) -> None:
        self._offsets: dict[Hashable, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def add(self, array: np.ndarray) -> int:
        return self.add_parts(id(array), list)

    def add_parts(self, key: Hashable, parts: Callable[[], Iterable[np.ndarray]], alignment: int = ALIGNMENT) -> int:
        return self._offsets.setdefault(key, len(self._offsets))


class WeightsFile(Weights):
    """Writes arrays as they come, so that no second copy of a model is held in memory."""

    def __init__(self, path: Path, least_alignment: int = 8) -> None:
        super().__init__()
        self._least_alignment = least_alignment
        self.size = _HEADER.size
        self._path = path
        self._file = path.open("wb")
        self._file.write(bytes(self.size))
        self._hash = hashlib.sha256(path.stem.encode())

    def __exit__(self, *_: object) -> None:
        with self._file:
            self._file.seek(0)
            self._file.write(_HEADER.pack(b"NN2CODEW", VERSION, self.size, self.fingerprint.encode()))
        self._path.with_name(".gitattributes").write_bytes(_GIT_ATTRIBUTES)

    @property
    def fingerprint(self) -> str:
        return self._hash.hexdigest()[:32]

    def checksum(self) -> tuple[int, int]:
        """Fletcher's two sums of the finished file's 32-bit words, modulo 2**64: C++ needs a few lines for those."""
        total = weighted = 0
        with self._path.open("rb") as file:
            while data := file.read(1 << 20):
                sums = np.frombuffer(data + bytes(-len(data) % 4), "<u4").cumsum(dtype=np.uint64)
                weighted += total * len(sums) + int(sums.sum())
                total += int(sums[-1])
        return total % 2**64, weighted % 2**64

    def add(self, array: np.ndarray) -> int:
        """Gives the array's offset. Equal contents are stored once."""
        digest = hashlib.sha256()
        for chunk in _chunks(array):
            digest.update(_bytes(chunk))
        alignment = ALIGNMENT if array.nbytes >= ALIGNMENT else self._least_alignment
        return self.add_parts(digest.digest(), lambda: _chunks(array), alignment)

    def add_parts(self, key: Hashable, parts: Callable[[], Iterable[np.ndarray]], alignment: int = ALIGNMENT) -> int:
        """Stores arrays one after another, unless something with this key is stored already."""
        if key not in self._offsets:
            self._append(np.zeros(-self.size % alignment, np.uint8))
            self._offsets[key] = self.size
            for part in parts():
                self._append(part)
            release_pages(self.size - self._offsets[key])
        return self._offsets[key]

    def _append(self, array: np.ndarray) -> None:
        data = _bytes(array)
        self._file.write(data)
        self._hash.update(data)
        self.size += len(data)


def read_fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return _HEADER.unpack(file.read(_HEADER.size))[3].decode()


def _bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    if array.nbytes <= CHUNK_BYTES:
        yield array
    elif len(array) == 1:
        yield from _chunks(array[0])
    else:
        rows = max(CHUNK_BYTES // (array.nbytes // len(array)), 1)
        for first in range(0, len(array), rows):
            yield from _chunks(array[first : first + rows])

"""The samples of `--calibrate`. They are read one at a time, as often as they are needed."""

import hashlib
import math
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from nn2code.arrays import PICTURES, Arrays, Slot, read_arrays, read_inputs
from nn2code.frontends.options import listed
from nn2code.mir import Error
from nn2code.mir.types import is_float

FEWEST, ENOUGH = 4, 32
_HELD_OUT_ONE_IN, _MOST_HELD_OUT, _MOST_FAULTS = 5, 64, 10
SAVING = "save samples with numpy.savez(path, **{name: numpy.stack(inputs)})"
Stream = Iterator[tuple[str, Arrays]]
"""Each sample, after the words that say where it is."""


class Samples:
    """Checks them all, and sets some aside to measure the error on. A model with state takes them as one sequence."""

    def __init__(self, path: Path, slots: Sequence[Slot], is_sequence: bool, progress: Callable[[str], None]) -> None:
        self.path, self._slots = path, slots
        self._faults: list[str] = []
        first_places: dict[object, int] = {}
        count = 0
        for count, (where, sample) in enumerate(self._read(None), 1):
            progress(f"Checking sample {count:,}")
            self._faults += _bad_numbers(where, sample)
            first_places.setdefault(count if is_sequence else _digest(sample), count - 1)
            if len(self._faults) > _MOST_FAULTS:
                self._faults[_MOST_FAULTS:] = ["and more"]
                break
        if self._faults:
            raise Error("\n".join(self._faults))
        places = list(first_places.values())
        amount = f"{path} holds {len(places)} {'different ' * (len(places) < count)}sample{'s' * (len(places) != 1)}"
        if len(places) < FEWEST:
            raise Error(f"{amount}, too few to calibrate on", hint=f"give at least {FEWEST}; {ENOUGH} to 500 are best")
        self.notes = [f"{amount}, too few to trust the ranges or the error; give {ENOUGH} or more"] * (
            len(places) < ENOUGH
        )
        aside = min(max(len(places) // _HELD_OUT_ONE_IN, 1), _MOST_HELD_OUT)
        # Not every fifth, which might be all of one kind.
        shuffled = sorted(places, key=lambda place: hashlib.sha256(b"%d" % place).digest())
        self.held_out = places[-aside:] if is_sequence else sorted(shuffled[:aside])
        self.calibrating = sorted(set(places) - set(self.held_out))

    def read(self, places: Collection[int]) -> Stream:
        return self._read(set(places))

    def _read(self, places: set[int] | None) -> Stream:
        if not self.path.is_dir():
            stream = enumerate(_stacked(self.path, self._slots))
            yield from (item for place, item in stream if places is None or place in places)
            return
        for place, file in enumerate(self._files()):
            try:
                if places is None or place in places:
                    yield str(file), _one(file, self._slots)
            except Error as error:
                if places is not None or len(self._faults) > _MOST_FAULTS:
                    raise Error("\n".join([*self._faults, str(error)])) from error
                self._faults.append(str(error))

    def _files(self) -> list[Path]:
        relative = (file.relative_to(self.path) for file in self.path.rglob("*") if file.is_file())
        shown = sorted(file.as_posix() for file in relative if not any(part.startswith(".") for part in file.parts))
        arrays, pictures = ([n for n in shown if n.lower().endswith(ends)] for ends in ((".npz", ".npy"), PICTURES))
        if not arrays and not pictures:
            raise Error(f"{self.path} holds no .npz files and no pictures")
        if not arrays and (len(self._slots) != 1 or not self._slots[0].image and self._slots[0].dtype != np.uint8):
            hint = "convert with --image-input NAME, or give .npz files"
            raise Error(f"{self.path} holds pictures, but the model takes {_wanted(self._slots)}", hint=hint)
        return [self.path / name for name in arrays or pictures]


def _wanted(slots: Sequence[Slot]) -> str:
    return ", ".join(f"{slot.name!r} ({slot})" for slot in slots)


def _one(file: Path, slots: Sequence[Slot]) -> Arrays:
    return read_inputs(file, slots, resizes=True)


def _digest(sample: Arrays) -> bytes:
    digest = hashlib.sha256()
    for x in sample.values():
        digest.update(repr(x.shape).encode() + x.tobytes())
    return digest.digest()


def _bad_numbers(where: str, sample: Arrays) -> list[str]:
    return [
        f"{where}: input {name!r} holds {'NaN' if np.isnan(x).any() else 'an infinity'}"
        for name, x in sample.items()
        if is_float(x.dtype) and not np.isfinite(x).all()
    ]


def _stacked(path: Path, slots: Sequence[Slot]) -> Stream:
    """From one file, whose arrays have a leading axis of samples."""
    if path.suffix.lower() in PICTURES:
        raise Error(f"{path} is one picture, too few to calibrate on", hint="give a folder of them")
    try:
        with ExitStack() as files:
            file = files.enter_context(path.open("rb"))
            is_single = file.read(6) == b"\x93NUMPY" and len(slots) == 1
            file.seek(0)
            members: dict[str, IO[bytes]] = {slots[0].name: file}
            if not is_single:
                archive = files.enter_context(zipfile.ZipFile(file))
                members = {
                    name.removesuffix(".npy"): files.enter_context(archive.open(name)) for name in archive.namelist()
                }
            columns = _columns(path, slots, members)
            for place, arrays in enumerate(zip(*columns, strict=True)):
                yield f"{path}, sample {place}", {slot.name: x for slot, x in zip(slots, arrays, strict=True)}
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
        raise Error(f"{path} is not a whole .npz file of numeric arrays: {error}", hint=SAVING) from error


def _columns(path: Path, slots: Sequence[Slot], members: dict[str, IO[bytes]]) -> list[Iterator[np.ndarray]]:
    faults, columns, counts = [], [], {}
    for slot in slots:
        if not (file := members.get(slot.name, members.get(slot.alias))):
            faults.append(f"{path} lacks input {slot.name!r}, {slot}; it holds {listed(members)}")
            continue
        header = (
            np.lib.format.read_array_header_1_0
            if np.lib.format.read_magic(file)[0] == 1
            else np.lib.format.read_array_header_2_0
        )
        shape, is_fortran, dtype = header(file)
        if dtype.newbyteorder("=") != slot.dtype or not shape or not slot.fits(shape[1:]):
            wanted = str(Slot("", slot.dtype, slot.shape)).replace("[", "[samples, " if slot.shape else "[samples")
            faults.append(f"{path}: input {slot.name!r} must be {wanted}, not {dtype}{list(shape)}")
            continue
        counts[slot.name] = shape[0]
        columns.append(iter(read_arrays(path, [slot])[slot.name]) if is_fortran else _rows(file, shape, dtype))
    if len(set(counts.values())) > 1:
        faults.append(
            f"{path} holds unequal numbers of samples: {', '.join(f'{n} of {x!r}' for x, n in counts.items())}"
        )
    if faults:
        raise Error("\n".join(faults), hint=SAVING)
    return columns


def _rows(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> Iterator[np.ndarray]:
    for _ in range(shape[0]):
        row = np.frombuffer(file.read(math.prod(shape[1:]) * dtype.itemsize), dtype).reshape(shape[1:])
        yield row.astype(dtype.newbyteorder("="))

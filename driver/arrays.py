"""The arrays that commands read, write and make up."""

import math
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nn2code.backends.manifest import Manifest, SignatureInfo
from nn2code.files import MARK, replacing_file
from nn2code.frontends.options import listed
from nn2code.mir import Error, Port, Signature, Value
from nn2code.mir.types import BFLOAT16, is_float

Arrays = dict[str, np.ndarray]
PICTURES = (".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".bmp", ".tif", ".tiff", ".webp")
_Named = TypeVar("_Named", Signature, SignatureInfo)


@dataclass(frozen=True)
class Slot:
    """An input or output of a model. None is an open size."""

    name: str
    dtype: np.dtype
    shape: Sequence[int | None]
    alias: str = ""
    image: str = ""

    def __str__(self) -> str:
        return f"{self.dtype.name}[{', '.join('?' if size is None else str(size) for size in self.shape)}]"

    def fits(self, shape: Sequence[int]) -> bool:
        return len(shape) == len(self.shape) and all(n in (None, m) for n, m in zip(self.shape, shape, strict=True))


def choose_signature(signatures: Sequence[_Named], name: str | None) -> _Named:
    for signature in signatures:
        if name in (None, signature.name):
            return signature
    raise Error(f"the model has no signature {name!r}; it has {listed(s.name for s in signatures)}")


def input_slots(manifest: Manifest, signature: str | None) -> list[Slot]:
    ports = choose_signature(manifest.signatures, signature).inputs
    return [Slot(port.name, np.dtype(port.dtype), port.shape, port.alias, port.image) for port in ports]


def slots_of(ports: Sequence[Port], values: Sequence[Value]) -> list[Slot]:
    shapes = ([size if isinstance(size, int) else None for size in x.shape] for x in values)
    return [
        Slot(p.name, np.dtype(x.dtype), s, p.alias, p.image) for p, x, s in zip(ports, values, shapes, strict=False)
    ]


def describe(array: np.ndarray) -> dict[str, Any]:
    """Its type, its range, and its five largest finite values: a classifier's answer."""
    flat = array.ravel().astype(np.float64)
    finite = np.flatnonzero(np.isfinite(flat))
    top = finite[np.argsort(-flat[finite], kind="stable")[:5]]
    largest = [{"index": int(i), "value": flat[i].item() if is_float(array.dtype) else int(array.flat[i])} for i in top]
    values = flat[finite]
    spread = {"min": values.min(), "mean": (values / values.size).sum(), "max": values.max()} if values.size else {}
    counts = {"not_finite": flat.size - finite.size, "largest": largest}
    return {"dtype": array.dtype.name, "shape": list(array.shape), **spread, **counts}


def read_arrays(path: Path, slots: Sequence[Slot]) -> Arrays:
    """An .npz file's arrays, under the slots' names where it uses their aliases. An .npy file fills a single slot."""
    try:
        with path.open("rb") as file:
            if len(slots) == 1 and file.read(6) == b"\x93NUMPY":
                arrays = {slots[0].name: np.load(path)}
            else:
                with zipfile.ZipFile(file) as archive:
                    members = [(name.removesuffix(".npy"), archive.open(name)) for name in archive.namelist()]
                    arrays = {name: np.lib.format.read_array(member) for name, member in members}
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError, MemoryError) as error:
        hint = 'save it with numpy.savez(path, **{"name": array})'
        raise Error(f"{path} is not an .npz file of numeric arrays: {error}", hint=hint) from error
    names = {slot.name for slot in slots}
    for slot in slots:
        if slot.alias in arrays and slot.alias not in names and slot.name not in arrays:
            arrays[slot.name] = arrays.pop(slot.alias)
        # NumPy stores bfloat16 as two bytes of no type.
        if slot.dtype == BFLOAT16 and slot.name in arrays and arrays[slot.name].dtype == np.dtype("V2"):
            arrays[slot.name] = arrays[slot.name].view(BFLOAT16)
    return {name: x if x.dtype.isnative else x.astype(x.dtype.newbyteorder()) for name, x in arrays.items()}


def read_inputs(path: Path, slots: Sequence[Slot], *, resizes: bool = False) -> Arrays:
    """An array for each slot, from an .npz or .npy file, or a picture. Names every misfit at once.

    With `resizes`, a picture is stretched to the size of a slot that has one.
    """
    is_array = path.suffix.lower() in (".npz", ".npy") or zipfile.is_zipfile(path)
    takes_image = len(slots) == 1 and (slots[0].image or slots[0].dtype == np.uint8 and len(slots[0].shape) in (3, 4))
    if not is_array and not takes_image and path.suffix.lower() in PICTURES:
        wanted = ", ".join(f"{slot.name!r} ({slot})" for slot in slots)
        hint = "convert with --image-input NAME, and give any other input a value with --input-value"
        raise Error(f"{path} is a picture, but the model takes {wanted}", hint=hint)
    arrays = _read_image(path, slots[0], resizes) if takes_image and not is_array else read_arrays(path, slots)
    faults = []
    for slot in slots:
        if (x := arrays.get(slot.name)) is None:
            faults.append(f"{path} lacks input {slot.name!r}, {slot}; it holds {listed(arrays)}")
        elif x.dtype != slot.dtype or not slot.fits(x.shape):
            faults.append(f"{path}: input {slot.name!r} must be {slot}, not {x.dtype}{list(x.shape)}")
    if faults:
        raise Error("\n".join(faults))
    return {slot.name: arrays[slot.name] for slot in slots}


def _read_image(path: Path, slot: Slot, resizes: bool) -> Arrays:
    from nn2code import pictures

    channels = 3 if slot.image == "nv12" or slot.shape[-1] not in (1, 4) else slot.shape[-1]
    pixels = pictures.read(path, channels or 3, slot.dtype)
    height, width = slot.shape[-2:] if slot.image == "nv12" else slot.shape[-3:-1]
    if resizes and height and width:
        pixels = pictures.resized(pixels, height * 2 // 3 if slot.image == "nv12" else height, width)
    pixels = pictures.as_nv12(pixels) if slot.image == "nv12" else pixels
    return {slot.name: pixels[None] if len(slot.shape) > pixels.ndim else pixels}


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # Not numpy.savez, which takes the names as keywords and so cannot store one called "file".
    with replacing_file(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.comment = MARK
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array))


def random_inputs(slots: Sequence[Slot], run: Callable[[Arrays], object]) -> Arrays:
    """Seeded inputs that `run` accepts. A model may need its open sizes large, small or round, so several are tried."""
    failures = []
    for size in (64, 224, 512, 3, 1) if any(None in slot.shape for slot in slots) else (1,):
        shapes = [_filled_shape(slot, size) for slot in slots]
        if size > 1 and any(math.prod(shape) > 2**24 for shape in shapes):
            continue
        rng = np.random.default_rng(0)
        arrays = {slot.name: _random(rng, slot.dtype, shape) for slot, shape in zip(slots, shapes, strict=True)}
        try:
            run(arrays)
            return arrays
        except Error as error:
            failures.append(error)
    raise Error(f"the model does not run on random inputs: {failures[0]}", hint="give real ones with --inputs")


def _filled_shape(slot: Slot, size: int) -> list[int]:
    """An open first axis is a batch, except in an image that has none."""
    is_batched = not slot.image or len(slot.shape) == (3 if slot.image == "nv12" else 4)
    size = size * 3 // 2 if slot.image == "nv12" else size
    return [(size if axis or not is_batched else 1) if n is None else n for axis, n in enumerate(slot.shape)]


def _random(rng: np.random.Generator, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    if is_float(dtype):
        return np.asarray(rng.standard_normal(shape, np.float32)).astype(dtype)
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)).astype(dtype)
    # Wider integers are mostly indices, masks and lengths, for which 0 and 1 are safe.
    return np.asarray(rng.integers(0, 2, shape)).astype(dtype)

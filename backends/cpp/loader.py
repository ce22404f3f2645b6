"""Calls a built folder's C interface through ctypes."""

import ctypes
import math
import os
import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nn2code.backends.cpp.build import Toolchain, build_library, is_arm
from nn2code.backends.manifest import Manifest, PortInfo, SignatureInfo
from nn2code.backends.model import LARGE_OUTPUT_BYTES, Model
from nn2code.mir import Error

_NUMBERED = (
    """- float32 uint8 int8 uint16 int16 int32 int64 - bool float16 float64 uint32 uint64 - - bfloat16""".split()
)
DTYPE_NUMBERS = {name: number for number, name in enumerate(_NUMBERED) if name != "-"}
_Sizes = ctypes.POINTER(ctypes.c_int64)
_Observer = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)


_NOTHING, _CACHE_LINE = np.empty(0), 64


class CTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", _Sizes),
        ("strides", _Sizes),
        ("on_device", ctypes.c_int32),
    ]


class COptions(ctypes.Structure):
    _fields_ = [
        ("size", ctypes.c_size_t),
        ("threads", ctypes.c_int32),
        ("weights_path", ctypes.c_char_p),
        ("weights", ctypes.c_void_p),
        ("weights_bytes", ctypes.c_size_t),
        ("arena", ctypes.c_void_p),
        ("arena_bytes", ctypes.c_size_t),
        ("stream", ctypes.c_void_p),
    ]


class _Input:
    """ctypes is slow beside a small model, so this and `_Output` redo only what has changed since the last run."""

    def __init__(self, tensor: CTensor, port: PortInfo) -> None:
        self._tensor, self._sizes = tensor, (ctypes.c_int64 * len(port.shape))()
        self._shape: tuple[int, ...] | None = None
        tensor.dtype, tensor.rank, tensor.shape = DTYPE_NUMBERS[port.dtype], len(port.shape), self._sizes

    def point_at(self, array: np.ndarray) -> np.ndarray:
        """Gives the array that must outlive the run."""
        if not (array.flags.c_contiguous and array.flags.aligned):
            array = array.copy()
        if array.shape != self._shape:
            self._sizes[:], self._shape = list(array.shape), array.shape
        self._tensor.data = array.ctypes.data
        return array


class _Output:
    def __init__(self, tensor: CTensor, port: PortInfo) -> None:
        self._tensor, self._dtype, self._is_open = tensor, np.dtype(port.dtype), None in port.shape
        self._address, self._view = -1, _NOTHING
        self._shape = tuple(size or 0 for size in port.shape)
        self._bytes = math.prod(self._shape) * self._dtype.itemsize
        self.is_large = self._bytes >= LARGE_OUTPUT_BYTES
        if self.is_large:
            self._sizes = (ctypes.c_int64 * len(self._shape))(*self._shape)
            tensor.dtype, tensor.rank, tensor.shape = DTYPE_NUMBERS[port.dtype], len(self._shape), self._sizes

    def offer(self) -> None:
        """New memory for a large one, in which the model computes it."""
        memory = np.empty(self._bytes + _CACHE_LINE, np.uint8)
        skipped = -(address := memory.ctypes.data) % _CACHE_LINE
        self._view, self._tensor.data = np.ndarray(self._shape, self._dtype, memory, skipped), address + skipped

    def take(self) -> np.ndarray:
        if self.is_large:
            filled, self._view = self._view, _NOTHING
            return filled
        tensor = self._tensor
        if self._is_open or tensor.data != self._address:
            shape, self._address = tensor.shape[: tensor.rank], tensor.data
            memory = (ctypes.c_char * (math.prod(shape) * self._dtype.itemsize)).from_address(tensor.data or 0)
            self._view = np.ndarray(shape, self._dtype, memoryview(memory))
        tensor.data = None  # asks for a view again
        return self._view.copy()


class _Call:
    """One signature's arguments, kept from run to run."""

    def __init__(self, signature: SignatureInfo) -> None:
        self.input_tensors = (CTensor * len(signature.inputs))()
        self.output_tensors = (CTensor * len(signature.outputs))()
        self.inputs = list(map(_Input, self.input_tensors, signature.inputs))
        self.outputs = list(map(_Output, self.output_tensors, signature.outputs))
        self.large_outputs = [output for output in self.outputs if output.is_large]


class LibraryModel(Model):
    def __init__(self, library: Path, folder: Path, manifest: Manifest, threads: int | None, **more: int) -> None:
        """`more` are further fields of `nn2code_options`."""
        super().__init__(manifest)
        try:
            functions = ctypes.CDLL(str(library))
        except OSError as error:
            raise Error(f"cannot load the built model: {error}") from None
        self._create, self._call, self._reset, self._observe, destroy, self._error = (
            functions[f"{manifest.name}_{verb}"] for verb in ("create", "run", "reset", "observe", "destroy", "error")
        )
        self._error.restype = ctypes.c_char_p
        self._calls = list(map(_Call, manifest.signatures))
        self._handle = ctypes.c_void_p()
        weights = os.fsencode(folder / f"{manifest.name}.weights")
        options = COptions(ctypes.sizeof(COptions), threads or 0, weights, **more)
        self._check(self._create(ctypes.byref(options), ctypes.byref(self._handle)))
        weakref.finalize(self, _destroy, destroy, self._handle, os.getpid()).atexit = False

    def reset(self) -> None:
        with self._turn.next():
            self._reset(self._handle)

    def _check(self, status: int) -> None:
        if status:
            raise Error(self._error().decode(errors="replace"))

    def _run(self, signature: int, inputs: list[np.ndarray]) -> list[np.ndarray]:
        call = self._calls[signature]
        inputs = list(map(_Input.point_at, call.inputs, inputs))
        for output in call.large_outputs:
            output.offer()
        self._check(self._call(self._handle, signature, call.input_tensors, call.output_tensors))
        return list(map(_Output.take, call.outputs))

    def _profile(self, signature: int, inputs: list[np.ndarray]) -> dict[str, float]:
        marks: list[tuple[float, bytes | None, float]] = []
        observer = _Observer(lambda _, layer: marks.append((time.perf_counter(), layer, time.perf_counter())))
        self._observe(self._handle, observer, None)
        try:
            self._run(signature, inputs)
        finally:
            self._observe(self._handle, None, None)
        seconds: dict[str, float] = defaultdict(float)
        for (_, layer, start), (end, _, _) in zip(marks, marks[1:], strict=False):
            seconds[(layer or b"").decode(errors="replace")] += end - start
        return dict(seconds)


def _destroy(destroy: Callable[[ctypes.c_void_p], object], handle: ctypes.c_void_p, owner: int) -> None:
    # In a forked child, an older folder would wait for its parent's workers, and CUDA is not usable.
    if os.getpid() == owner:
        destroy(handle)


def load(folder: Path, manifest: Manifest, threads: int | None) -> Model:
    folder = Path(folder).resolve()
    if manifest.machine == "wasm":
        from nn2code.backends.cpp.web import node

        return node.load(folder, manifest, threads)
    if manifest.machine == "arm64" and not is_arm():
        from nn2code.backends.cpp import emulated

        return emulated.load(folder, manifest, threads)
    return LibraryModel(build_library(folder, manifest, Toolchain.of_host()), folder, manifest, threads)

"""The tensors of a call through ctypes. That is slow beside a small model, so they are kept from run to run."""

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nn2code.backends.manifest import PortInfo, SignatureInfo
from nn2code.backends.model import LARGE_OUTPUT_BYTES

_NUMBERED = (
    """- float32 uint8 int8 uint16 int16 int32 int64 - bool float16 float64 uint32 uint64 - - bfloat16""".split()
)
DTYPE_NUMBERS = {name: number for number, name in enumerate(_NUMBERED) if name != "-"}
_Sizes = ctypes.POINTER(ctypes.c_int64)
_NOTHING, _NO_BYTES, _CACHE_LINE = np.empty(0), memoryview(b""), 64
_SMALL_INPUT_BYTES = 1 << 14
"""Up to here, copying an array is quicker than asking for its address."""
_Function = Callable[..., int]


class CTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", _Sizes),
        ("strides", _Sizes),
        ("on_device", ctypes.c_int32),
    ]


class _Memory:
    """Bytes that start a cache line."""

    def __init__(self, size: int) -> None:
        self.size, self._bytes = size, np.empty(size + _CACHE_LINE, np.uint8)
        self._offset = -(start := self._bytes.ctypes.data) % _CACHE_LINE
        self.address = start + self._offset
        self.user: Callable[[], object] = lambda: None
        """Gives None once the last array in it is gone, with all its views."""

    def array(self, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
        lease = (ctypes.c_char * self.size).from_buffer(self._bytes.data, self._offset)
        self.user = weakref.ref(lease)
        return np.ndarray(shape, dtype, lease)  # type: ignore[arg-type]


class _Port:
    def __init__(self, tensor: CTensor, port: PortInfo) -> None:
        self._tensor, self.dtype = tensor, np.dtype(port.dtype)
        self._shape = tuple(size or 0 for size in port.shape)
        self._bytes = math.prod(self._shape) * self.dtype.itemsize
        self._sizes = (ctypes.c_int64 * len(port.shape))(*self._shape)
        self._array = _NOTHING
        tensor.dtype, tensor.rank, tensor.shape = DTYPE_NUMBERS[port.dtype], len(port.shape), self._sizes

    def _point_into(self, memory: _Memory) -> None:
        self._array, self._tensor.data = memory.array(self._shape, self.dtype), memory.address


class _Input(_Port):
    def __init__(self, tensor: CTensor, port: PortInfo) -> None:
        super().__init__(tensor, port)
        self.is_always_small = None not in port.shape and 0 < self._bytes <= _SMALL_INPUT_BYTES
        self._small = _Memory(self._bytes if self.is_always_small else _SMALL_INPUT_BYTES)
        self.name = port.name
        self.place = _NO_BYTES
        """Where the bytes of a small array go. For any other it is empty."""
        self.accepted: tuple[int, ...] | None = None
        """The shape that the tensor has now."""

    def resize(self, shape: tuple[int, ...]) -> None:
        self.accepted = None  # in case of an interruption
        self._sizes[:], size = list(shape), math.prod(shape) * self.dtype.itemsize
        self.place = self._small.array([size], np.dtype(np.uint8)).data if size <= _SMALL_INPUT_BYTES else _NO_BYTES
        self._tensor.data, self.accepted = self._small.address, shape

    def point_at(self, array: np.ndarray) -> None:
        flags = array.flags
        self._array = array if flags.c_contiguous and flags.aligned else array.copy()
        self._tensor.data = self._array.ctypes.data

    def let_go(self) -> None:
        self._array = _NOTHING


class _Output(_Port):
    prepare: Callable[[], None] | None = None
    take: Callable[[], np.ndarray]


class _SmallOutput(_Output):
    def __init__(self, tensor: CTensor, port: PortInfo) -> None:
        super().__init__(tensor, port)
        self._point_into(_Memory(self._bytes))
        self.take = self._array.copy


class _LargeOutput(_Output):
    def __init__(self, tensor: CTensor, port: PortInfo) -> None:
        super().__init__(tensor, port)
        self._recent: list[_Memory] = []

    def _free_memory(self) -> _Memory:
        """New pages are slow, so it is that of an earlier result if the caller has dropped that."""
        for memory in self._recent:
            if memory.size == self._bytes and memory.user() is None:
                return memory
        self._recent = [_Memory(self._bytes), *self._recent[:1]]
        return self._recent[0]


class _OfferedOutput(_LargeOutput):
    """One of fixed size, which the model puts where it is told to."""

    def __init__(self, tensor: CTensor, port: PortInfo) -> None:
        super().__init__(tensor, port)
        self.prepare, self.take = self._prepare, self._take

    def _prepare(self) -> None:
        self._point_into(self._free_memory())

    def _take(self) -> np.ndarray:
        filled, self._array = self._array, _NOTHING
        return filled


class _ViewedOutput(_LargeOutput):
    """The model says where it lies. After a large result, it is lent memory for the next."""

    def __init__(self, tensor: CTensor, port: PortInfo, lend: _Function | None) -> None:
        super().__init__(tensor, port)
        self.prepare, self.take = self._prepare, self._take
        self._lend = lend
        self._lent: _Memory | None = None
        self._viewed: list[int] = []
        self._address, self._rank = -1, len(port.shape)

    def _prepare(self) -> None:
        self._tensor.data = None  # asks for a view again
        if self._lend and self._bytes >= LARGE_OUTPUT_BYTES:
            self._lent = self._free_memory()
            self._lend(ctypes.c_void_p(self._lent.address), ctypes.c_size_t(self._bytes))

    def _take(self) -> np.ndarray:
        address, shape = self._tensor.data, self._tensor.shape[: self._rank]
        lent, self._lent = self._lent, None
        if lent and address == lent.address:
            result = lent.array(shape, self.dtype)
            if 2 * result.nbytes > self._bytes:
                return result
            self._bytes //= 2
            return result.copy()  # which keeps no spare memory alive
        if address != self._address or shape != self._viewed:
            size = math.prod(shape) * self.dtype.itemsize
            self._array = np.ndarray(shape, self.dtype, memoryview((ctypes.c_char * size).from_address(address or 0)))
            self._address, self._viewed = address, shape
        has_grown = lent is not None and self._array.nbytes > lent.size
        self._bytes = self._array.nbytes * (5 if has_grown else 4) // 4
        return self._array.copy()


class Arguments:
    """Those of one signature, for a folder's `NAME_run`, and for its `NAME_lend` if it has one."""

    def __init__(
        self, signature: SignatureInfo, number: int, run: _Function, model: ctypes.c_void_p, lend: _Function | None
    ) -> None:
        given, wanted = (CTensor * len(signature.inputs))(), (CTensor * len(signature.outputs))()
        self.inputs = list(map(_Input, given, signature.inputs))
        outputs = [
            _output(wanted[i], port, lend and partial(lend, model, i)) for i, port in enumerate(signature.outputs)
        ]
        preparations = [output.prepare for output in outputs if output.prepare]
        # These are converted once, and not in each call.
        first = ctypes.c_void_p.from_param(model.value), ctypes.c_int32.from_param(number)
        self.run = partial(run, *first, ctypes.byref(given), ctypes.byref(wanted))
        if preparations or not all(each.is_always_small for each in self.inputs):
            self.run = partial(_run_with_care, self.run, self.inputs, preparations)
        self.results = [(port.name, output.take) for port, output in zip(signature.outputs, outputs, strict=True)]

    def feed(self, arrays: list[np.ndarray]) -> None:
        """Takes checked arrays."""
        for array, each in zip(arrays, self.inputs, strict=True):
            if array.shape != each.accepted:
                each.resize(array.shape)
            if each.place:
                each.place[:] = array.tobytes()
            else:
                each.point_at(array)


def _run_with_care(run: _Function, inputs: list[_Input], preparations: list[Callable[[], None]]) -> int:
    for prepare in preparations:
        prepare()
    status = run()
    for each in inputs:
        each.let_go()
    return status


def _output(tensor: CTensor, port: PortInfo, lend: _Function | None) -> _Output:
    if None in port.shape:
        return _ViewedOutput(tensor, port, lend)
    if math.prod(size or 0 for size in port.shape) * np.dtype(port.dtype).itemsize < LARGE_OUTPUT_BYTES:
        return _SmallOutput(tensor, port)
    return _ViewedOutput(tensor, port, lend) if lend else _OfferedOutput(tensor, port)

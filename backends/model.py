"""A generated folder, loaded into Python."""

import importlib
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from nn2code.backends.manifest import Manifest, PortInfo
from nn2code.backends.turns import Turn
from nn2code.mir import Error

LARGE_OUTPUT_BYTES = 1 << 15
"""From here on, an output is worth computing in the caller's memory."""


class Model(ABC):
    """Call it with a dict of arrays. One instance runs one call at a time."""

    _is_emulated = False

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._turn = Turn()
        if any(port.dtype == "bfloat16" for s in manifest.signatures for port in s.inputs + s.outputs):
            importlib.import_module("ml_dtypes")  # teaches NumPy the type, but is slow to load
        self._inputs = [[_Input(port) for port in s.inputs] for s in manifest.signatures]
        self._input_names = [dict.fromkeys(port.name for port in s.inputs).keys() for s in manifest.signatures]
        self._output_names = [[port.name for port in s.outputs] for s in manifest.signatures]

    def __call__(self, inputs: Mapping[str, ArrayLike], signature: str | None = None) -> dict[str, np.ndarray]:
        index = self._signature(signature)
        arrays = self._arrays(index, inputs)
        with self._turn.next():
            return dict(zip(self._output_names[index], self._run(index, arrays), strict=True))

    def __copy__(self) -> Self:
        """A shallow copy would share the instance and its state, so it may as well be the model itself."""
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a loaded model cannot be pickled or deeply copied: call nn2code.load on its folder again")

    @abstractmethod
    def reset(self) -> None:
        """Puts recurrent state back to its start."""

    def profile(self, inputs: Mapping[str, ArrayLike], signature: str | None = None) -> dict[str, float]:
        """Runs once, and gives the seconds that each step took, by its label in the manifest."""
        index = self._signature(signature)
        arrays = self._arrays(index, inputs)
        with self._turn.next():
            return self._profile(index, arrays)

    def _timed(self, inputs: Mapping[str, ArrayLike], signature: str | None = None) -> float:
        """The seconds of one run, as its caller would see them."""
        start = time.perf_counter()
        self(inputs, signature)
        return time.perf_counter() - start

    @abstractmethod
    def _run(self, signature: int, inputs: list[np.ndarray]) -> list[np.ndarray]: ...

    def _profile(self, signature: int, inputs: list[np.ndarray]) -> dict[str, float]:
        if self.manifest.machine != "any":
            raise Error("an emulator's times make no profile", hint="convert with --machine any")
        raise Error(f"the {self.manifest.target} target has no profile", hint="convert with --target cpp")

    def _signature(self, name: str | None) -> int:
        if name is None:
            return 0
        names = [signature.name for signature in self.manifest.signatures]
        if name not in names:
            raise Error(f"the model has no signature {name!r}; its signatures are {', '.join(map(repr, names))}")
        return names.index(name)

    def _arrays(self, signature: int, inputs: Mapping[str, ArrayLike]) -> list[np.ndarray]:
        if inputs.keys() != self._input_names[signature]:
            inputs = _by_name(self.manifest.signatures[signature].inputs, inputs)
        return [each.checked(inputs[each.port.name]) for each in self._inputs[signature]]


def _by_name(ports: Sequence[PortInfo], inputs: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
    """The caller may use aliases."""
    keys = {port.name: port.name if port.name in inputs or not port.alias else port.alias for port in ports}
    faults = [f"input {name!r} is missing" for name, key in keys.items() if key not in inputs]
    faults += [f"{key!r} is no input" for key in inputs if key not in keys.values()]
    if faults:
        known = ", ".join(f"{port.name!r} ({port.type_text})" for port in ports) or "none"
        raise Error(f"{'; '.join(faults)}; the inputs are {known}")
    return {name: inputs[key] for name, key in keys.items()}


class _Input:
    def __init__(self, port: PortInfo) -> None:
        self.port, self._dtype = port, np.dtype(port.dtype)
        self._accepted: tuple[int, ...] | None = None

    def checked(self, given: ArrayLike) -> np.ndarray:
        port, dtype = self.port, self._dtype
        if type(given) is np.ndarray and given.shape == self._accepted and given.dtype == dtype:
            return given
        array = np.asarray(given) if isinstance(given, np.ndarray | np.generic) else np.asarray(given, dtype)
        if array.dtype != dtype and array.dtype.newbyteorder() == dtype:
            array = array.astype(dtype)
        sizes = zip(port.shape, array.shape, strict=False)
        if array.dtype != dtype or array.ndim != len(port.shape) or any(n not in (None, got) for n, got in sizes):
            raise Error(f"input {port.name!r} must be {port.type_text}, not {array.dtype}{list(array.shape)}")
        self._accepted = array.shape
        return array

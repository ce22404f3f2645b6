"""Calls a built folder's C interface through ctypes."""

import ctypes
import os
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from nn2code.backends import turns
from nn2code.backends.cpp.arguments import Arguments
from nn2code.backends.cpp.build import Toolchain, build_library, is_arm
from nn2code.backends.manifest import Manifest
from nn2code.backends.model import Model
from nn2code.mir import Error

_Observer = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)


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
        self._handle = ctypes.c_void_p()
        weights = os.fsencode(folder / f"{manifest.name}.weights")
        options = COptions(ctypes.sizeof(COptions), threads or 0, weights, **more)
        self._check(self._create(ctypes.byref(options), ctypes.byref(self._handle)))
        weakref.finalize(self, _destroy, destroy, self._handle, os.getpid()).atexit = False
        lend = getattr(functions, f"{manifest.name}_lend", None)  # older folders and other targets have none
        self._arguments = [
            Arguments(each, number, self._call, self._handle, lend) for number, each in enumerate(manifest.signatures)
        ]

    def __call__(self, inputs: Mapping[str, ArrayLike], signature: str | None = None) -> dict[str, np.ndarray]:
        """Arrays like the last run's need no further checks. For a small model, each line here counts."""
        arguments = self._arguments[0 if signature is None else self._signature(signature)]
        with self._turn.next() if turns.is_forking else self._turn.lock:
            for each in arguments.inputs:
                x = inputs.get(each.name)
                if type(x) is not ndarray or x.dtype is not each.dtype or x.shape != each.accepted:
                    break
                if place := each.place:
                    place[:] = x.tobytes()
                else:
                    each.point_at(x)
            else:
                if len(inputs) == len(arguments.inputs):
                    if arguments.run():
                        self._check(1)
                    results = {}
                    for name, take in arguments.results:
                        results[name] = take()
                    return results
        return super().__call__(inputs, signature)

    def reset(self) -> None:
        with self._turn.next():
            self._reset(self._handle)

    def _check(self, status: int) -> None:
        if status:
            raise Error(self._error().decode(errors="replace"))

    def _run(self, signature: int, inputs: list[np.ndarray]) -> list[np.ndarray]:
        arguments = self._arguments[signature]
        arguments.feed(inputs)
        self._check(arguments.run())
        return [take() for _, take in arguments.results]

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

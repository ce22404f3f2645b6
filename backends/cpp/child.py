"""Runs a model in a child process, for builds that Python cannot load. child_server.cpp describes the messages."""

import io
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from nn2code.backends.cpp.arguments import DTYPE_NUMBERS
from nn2code.backends.cpp.build import Toolchain, compile_all
from nn2code.backends.cpp.sources import LIBRARY
from nn2code.backends.manifest import Manifest
from nn2code.backends.model import Model
from nn2code.mir import Error

_RESET = -1
_MOST_LOG_BYTES = 8000


def compile_server(manifest: Manifest, toolchain: Toolchain) -> list[Path]:
    """The objects of the program around a model."""
    with tempfile.TemporaryDirectory(prefix="nn2code-") as scratch:
        for file in (LIBRARY / "child_server.cpp", LIBRARY / "runtime" / "interface.h"):
            shutil.copyfile(file, Path(scratch, file.name))
        named = replace(toolchain, flags=(*toolchain.flags, f"-DMODEL={manifest.name}"))
        return compile_all([Path(scratch, "child_server.cpp")], named)


class ChildModel(Model):
    _is_emulated = True

    def __init__(
        self, command: Sequence[str | Path], folder: Path | None, manifest: Manifest, threads: int | None
    ) -> None:
        """Without a `folder`, the program holds its weights and takes no arguments."""
        super().__init__(manifest)
        self._lock = threading.Lock()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        arguments = [*command, folder / f"{manifest.name}.weights", str(threads or 0)] if folder else command
        self._child = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        assert self._child.stdin and self._child.stdout
        self._requests, self._replies = self._child.stdin, self._child.stdout
        weakref.finalize(self, _stop, self._child, [self._requests, self._replies, self._log])
        self._check()

    def reset(self) -> None:
        self._request(_RESET)

    def close(self) -> None:
        """Ends the process, and raises `Error` unless it ends well."""
        self._requests.close()
        if self._child.wait():
            raise self._ending()

    def _run(self, signature: int, inputs: list[np.ndarray]) -> list[np.ndarray]:
        replies = zip(self.manifest.signatures[signature].outputs, self._exchange(signature, inputs), strict=True)
        return [np.frombuffer(data, port.dtype).reshape(shape).copy() for port, (shape, data) in replies]

    def _exchange(self, signature: int, inputs: list[np.ndarray]) -> list[tuple[list[int], bytes]]:
        ports = self.manifest.signatures[signature].outputs
        request = [_numbers(signature, len(inputs), len(ports))]
        for x in inputs:
            request += [_numbers(DTYPE_NUMBERS[x.dtype.name], x.ndim, *x.shape, x.nbytes), x.tobytes()]
        with self._lock:
            self._send(b"".join(request))
            results = []
            for port in ports:
                _, _, *shape, size = np.frombuffer(self._receive(8 * (len(port.shape) + 3)), np.int64).tolist()
                results.append((shape, self._receive(size)))
        return results

    def _request(self, code: int) -> None:
        with self._lock:
            self._send(_numbers(code))

    def _send(self, request: bytes) -> None:
        with suppress(BrokenPipeError):  # the missing reply reports it
            self._requests.write(request)
            self._requests.flush()
        self._check()

    def _check(self) -> None:
        if message := self._text():
            raise Error(message)

    def _text(self) -> str:
        return self._receive(int.from_bytes(self._receive(8), "little")).decode(errors="replace")

    def _receive(self, size: int) -> bytes:
        try:
            data = self._replies.read(size)
        except KeyboardInterrupt:
            self._child.kill()  # or the next call would get this one's reply
            raise
        if len(data) < size:
            raise self._ending()
        return data

    def _ending(self) -> Error:
        status = self._child.wait()
        self._log.seek(max(self._log.seek(0, io.SEEK_END) - _MOST_LOG_BYTES, 0))
        return Error(f"the model's process ended with status {status}:\n{self._log.read().decode(errors='replace')}")


def _numbers(*numbers: int) -> bytes:
    return np.array(numbers, "<i8").tobytes()


def _stop(child: "subprocess.Popen[bytes]", files: list[IO[bytes]]) -> None:
    for file in files:
        with suppress(BrokenPipeError):
            file.close()
    child.wait()

"""Builds a folder for the machine `wasm` with Emscripten, and runs it in Node."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nn2code.backends.cpp import web
from nn2code.backends.cpp.build import Toolchain, accepts, compile_all, link, model_sources
from nn2code.backends.cpp.child import ChildModel
from nn2code.backends.cpp.snapshot import Snapshot
from nn2code.backends.manifest import Manifest
from nn2code.mir import Error

_PROFILE_NEXT, _TIMES = -2, -3
# A function that applies a relaxed instruction.
_RELAXED_MODULE = "0061736d0100000001060160017b017b030201000a090107002000fd81020b"


class NodeModel(ChildModel):
    """Times are Node's own, without the pipe to it."""

    _is_emulated = False

    def _timed(self, inputs: Mapping[str, ArrayLike], signature: str | None = None) -> float:
        self(inputs, signature)
        return float(self._times()) / 1e3

    def _profile(self, signature: int, inputs: list[np.ndarray]) -> dict[str, float]:
        self._request(_PROFILE_NEXT)
        self._exchange(signature, inputs)
        return {layer: time / 1e3 for layer, time in self._times().items()}

    def _times(self) -> Any:
        self._request(_TIMES)
        return json.loads(self._text())


def build_wasm(folder: Path, manifest: Manifest, *, relaxed: bool = False) -> Path:
    flags = (*web.COMPILE_FLAGS, *[web.RELAXED_FLAG] * relaxed)
    compiler = Toolchain((_tool("em++", folder),), flags, optional=(), release=os.environ.get("EMCC_CFLAGS", ""))
    with Snapshot(folder, manifest).written() as copy:
        objects = compile_all(model_sources(copy, manifest), compiler)
    return link(objects, Toolchain(compiler.compiler, optional=()), web.link_flags(manifest.name), ".wasm")


def best_wasm(folder: Path, manifest: Manifest) -> Path:
    """What the ES module of a CMake build would take in this Node."""
    flags, compiler = ("-msimd128", web.RELAXED_FLAG), (_tool("em++", folder),)
    relaxed = _has_relaxed_simd(_tool("node", folder)) and accepts(compiler, flags, web.RELAXED_PROBE)
    return build_wasm(folder, manifest, relaxed=relaxed)


def load(folder: Path, manifest: Manifest, threads: int | None) -> NodeModel:
    command: list[str | Path] = [_tool("node", folder), web.FILES / "server.mjs", folder / f"{manifest.name}.mjs"]
    return NodeModel([*command, best_wasm(folder, manifest)], folder, manifest, threads)


@cache
def _has_relaxed_simd(node: str) -> bool:
    test = f"process.exitCode = !WebAssembly.validate(Buffer.from('{_RELAXED_MODULE}', 'hex')) | 0"
    return not subprocess.run([node, "-e", test], capture_output=True).returncode


def _tool(name: str, folder: Path) -> str:
    if missing := [tool for tool in ("em++", "node") if not shutil.which(tool)]:
        raise Error(
            f"{folder} is for WebAssembly, and to run it here takes {' and '.join(missing)}",
            hint="on Debian, run `apt-get install emscripten nodejs` as root",
        )
    return shutil.which(name) or name

"""Builds a `c` folder in the user's cache, and loads it: into this process, or under an emulator."""

import ctypes
import os
import platform
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nn2code.backends.cpp.build import LIBRARY_SUFFIX, Toolchain, identity, is_arm, run_compiler
from nn2code.backends.cpp.cache import cached, prune
from nn2code.backends.cpp.dialects import IS_WINDOWS, MSVC
from nn2code.backends.cpp.loader import LibraryModel
from nn2code.backends.cpp.snapshot import Snapshot
from nn2code.backends.machines import MACHINES
from nn2code.backends.manifest import Manifest
from nn2code.backends.model import Model


def build(folder: Path, manifest: Manifest, toolchain: Toolchain, suffix: str, more: Mapping[str, str] = {}) -> Path:
    """Compiles and links the model with `more` files, given as text. In the flags, `{}` is the folder of them all."""
    snapshot, dialect = Snapshot(folder, manifest), toolchain.dialect

    def make(to: Path) -> None:
        prune()
        with snapshot.written() as copy:
            for name, text in more.items():
                (copy / name).write_text(text, "utf-8")
            sources = [str(copy / name) for name in (f"{manifest.name}.c", *more) if name.endswith(".c")]
            flags = [flag.replace("{}", str(copy)) for flag in toolchain.accepted_flags()]
            if dialect is MSVC:  # or it leaves objects in the working folder
                flags.append(f"-Fo{copy}{os.sep}")
            run_compiler(
                [*toolchain.compiler, *dialect.c, *flags, *sources, *toolchain.libraries, *dialect.linking(to)]
            )

    key = repr((toolchain, dialect, more, platform.machine()))
    return cached([key, identity(toolchain.compiler), snapshot.digest()], suffix, make)


class _ArenaModel(LibraryModel):
    def __init__(self, library: Path, folder: Path, manifest: Manifest) -> None:
        self._arena = ctypes.create_string_buffer(manifest.arena_bytes or 0)
        super().__init__(
            library, folder, manifest, 1, arena=ctypes.addressof(self._arena), arena_bytes=len(self._arena)
        )


def load(folder: Path, manifest: Manifest, threads: int | None) -> Model:
    """The model runs on one thread, whatever is asked for."""
    folder, machine = Path(folder).resolve(), MACHINES.get(manifest.machine)
    if machine and (machine.is_microcontroller or (machine.name == "arm64" and not is_arm())):
        from nn2code.backends.c import emulated

        return emulated.load(folder, manifest)
    host = Toolchain.of_host("C")
    flags = (f"-DNN2CODE_API={host.dialect.export}", *host.flags)
    linking = (*host.dialect.shared, *(() if IS_WINDOWS or host.dialect is MSVC else ("-lm",)))
    toolchain = replace(host, flags=flags, libraries=linking)
    return _ArenaModel(build(folder, manifest, toolchain, LIBRARY_SUFFIX), folder, manifest)

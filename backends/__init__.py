"""Writes MIR as a folder of sources, and loads such folders.

A target's writer has `stages(module, options)` and `write(module, folder, options)`. Its loader has
`load(folder, manifest, threads)`, and may be another module, so that loading need not import the compiler.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from nn2code.backends.manifest import Manifest
from nn2code.backends.model import Model
from nn2code.backends.options import TargetOptions
from nn2code.mir import Error

if TYPE_CHECKING:
    from nn2code.mir import Module

_MODULES = {
    "cpp": {"writer": "cpp.target", "loader": "cpp.loader"},
    "c": {"writer": "c.target", "loader": "c.loader"},
    "numpy": {"writer": "numpy", "loader": "numpy"},
    "acl-neon": {"writer": "acl.target", "loader": "acl.build"},
    "acl-cl": {"writer": "acl.target", "loader": "acl.build"},
    "cuda": {"writer": "cuda", "loader": "cuda"},
}
TARGETS = tuple(_MODULES)


def _backend(target: str, role: str = "writer") -> ModuleType:
    if target not in _MODULES:
        raise Error(f"there is no target {target!r}; the targets are {', '.join(TARGETS)}")
    return importlib.import_module(f"{__name__}.{_MODULES[target][role]}")


def check_machine(target: str, name: str) -> None:
    from nn2code.backends.machines import machine_named

    machine = machine_named(name)
    sets = {each.name for each in machine.instruction_sets}
    if machine.is_microcontroller and target not in ("c", "cpp"):
        raise Error(f"the {target} target cannot be compiled for the machine {name!r}", hint="use --target c")
    if name == "wasm" and target != "cpp":
        raise Error(f"the {target} target cannot be compiled for the machine {name!r}", hint="use --target cpp")
    if name != "any" and (target == "numpy" or (target.startswith("acl") and "neon" not in sets)):
        raise Error(f"the {target} target cannot be compiled for the machine {name!r}", hint="leave out --machine")


def stages(module: Module, options: TargetOptions) -> Iterator[tuple[str, Module]]:
    """Each pass that the target runs, with the module after it."""
    return _backend(options.target).stages(module, options)


def generate(module: Module, folder: Path, options: TargetOptions) -> list[str]:
    """Optimises the module and writes it into an empty folder. Gives notes for the user."""
    for _, module in stages(module, options):  # noqa: B007, B020
        pass
    module = replace(module, notes=list(module.notes))  # the target adds its own
    manifest: Manifest = _backend(options.target).write(module, folder, options)
    manifest.write(folder)
    return module.notes


def load(folder: Path, threads: int | None = None) -> Model:
    manifest = Manifest.read(folder)
    return _backend(manifest.target, "loader").load(folder, manifest, threads)

"""Gathers the runtime, primitives and kernels of one folder. A few headers are written from the machine's rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nn2code.backends.cpp.layout import wrapped
from nn2code.backends.cpp.sources import FOLDER, LIBRARY, digest, included, with_only
from nn2code.backends.cpp.tuning.sizes import tuning_for
from nn2code.backends.machines import INSTRUCTION_SETS, InstructionSet, Machine
from nn2code.backends.templating import rendered

TEMPLATES = LIBRARY / "templates"


@dataclass(frozen=True)
class _Build:
    """What a folder is compiled to under one condition of the preprocessor."""

    condition: str
    sets: Sequence[InstructionSet]
    has_own_flags: bool = False

    @property
    def is_universal(self) -> bool:
        return self.condition == "1"


def library_files(headers: Iterable[str], name: str, machine: Machine, parts: Iterable[str]) -> dict[str, str]:
    """What the headers need, by its path in the folder. `parts` are the optional ones that the model uses.

    Each instruction set is a part too.
    """
    wanted = frozenset([*parts, *(each.name for each in machine.instruction_sets)])
    wanted |= {"halves"} if machine.computes_halves else set()

    def read(path: Path) -> bytes | None:
        relative = path.relative_to(LIBRARY).as_posix()
        if relative == "runtime/namespace.h":
            return rendered([TEMPLATES], f"library/{relative}.j2", name=name).encode()
        if (TEMPLATES / "library" / f"{relative}.j2").is_file():
            return _machine_header(relative, machine).encode()
        return with_only(path.read_text("utf-8"), wanted).encode() if path.is_file() else None

    found = included((LIBRARY / header for header in headers), with_sources=True, read=read)
    return {f"{FOLDER}/{path.relative_to(LIBRARY).as_posix()}": content.decode() for path, content in found.items()}


@cache
def library_digest(machine: Machine) -> str:
    """Equal for the folders whose kernels may stand in for each other."""
    folders = [LIBRARY / folder for folder in ("runtime", "simd", "kernels", "templates/library")]
    files = sorted(path for folder in folders for path in folder.rglob("*") if path.is_file())
    return digest(
        [
            repr((machine.instruction_sets, machine.dot_product, machine.computes_halves)),
            repr(tuning_for(machine)),
            *(path.read_text("utf-8") for path in files),
        ]
    )


@cache
def _machine_header(path: str, machine: Machine) -> str:
    values = {"tuning": tuning_for(machine), "builds": _builds(machine), "all_sets": list(INSTRUCTION_SETS)}
    return wrapped(rendered([TEMPLATES], f"library/{path}.j2", machine=machine, pick=_pick, **values))


def _builds(machine: Machine) -> list[_Build]:
    sets = machine.instruction_sets
    builds = [
        _Build(f"defined(NN2CODE_ONLY_{s.name.upper()})", [s], True) for s in sets if s.features or not s.architecture
    ]
    for architecture in dict.fromkeys(each.architecture for each in sets):
        usable = [each for each in sets if each.architecture in (architecture, "")]
        builds.append(_Build(f"defined({architecture})" if architecture else "1", usable))
    return builds


def _pick(sets: Sequence[InstructionSet], space: str) -> str:
    *better, last = (f"NN2CODE_NAMESPACE::{space}{each.name}::name" for each in sets)
    tests = [
        f"(isa) == NN2CODE_NAMESPACE::Isa::{each.name} ? {text} : " for each, text in zip(sets, better, strict=False)
    ]
    return f"({''.join(tests)}{last})" if tests else f"NN2CODE_NAMESPACE::only_choice(isa, {last})"

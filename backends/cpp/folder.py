"""Starts a program, and writes it out as a folder. Every target that writes C++ does so here."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nn2code.backends.cpp import web
from nn2code.backends.cpp.interface import header_signatures
from nn2code.backends.cpp.layout import wrapped
from nn2code.backends.cpp.library import TEMPLATES, library_digest, library_files
from nn2code.backends.cpp.literals import dtype_tag
from nn2code.backends.cpp.program import Program
from nn2code.backends.cpp.single_file import joined
from nn2code.backends.machines import Machine, machine_named
from nn2code.backends.manifest import Manifest
from nn2code.backends.names import short_name
from nn2code.backends.options import TargetOptions
from nn2code.backends.templating import render, rendered
from nn2code.backends.weights import Weights
from nn2code.mir import Module

_ALWAYS = ("runtime/embedded.h", "runtime/wrapper.h")


class Extras(NamedTuple):
    """What a target adds to a folder."""

    files: Mapping[str, str] = {}
    templates: Mapping[str, str] = {}
    """By the path that each is written to."""
    headers: Collection[str] = ()
    """Those of the library that its files include."""


_NO_EXTRAS = Extras()


@contextmanager
def new_program(module: Module, weights: Weights, options: TargetOptions, memory: str = "cx.") -> Iterator[Program]:
    """The states get the first slots, and start in `memory`. The weights file is finished when the block ends."""
    with weights:
        program, first = Program(weights, _machine_for(options), {"runtime/instance.h"}), module.signatures[0]
        program.decoding = module.decoding
        for state, value in zip(module.states, first.graph.inputs[len(first.inputs) :], strict=True):
            program.new_slots(value.type.size * value.dtype.itemsize, 2)
            shape = ", ".join(map(str, state.initial.shape))
            array = program.array_at(weights.add(state.initial), f"{short_name(state.name)}_initial")
            program.initial_states.append(f"{memory}constant({dtype_tag(value.dtype)}, {{{shape}}}, {array})")
        yield program


def _machine_for(options: TargetOptions) -> Machine:
    machine = machine_named(options.machine)
    is_arm = [each.name for each in machine.instruction_sets] == ["neon"]
    has_halves = options.weights_dtype is not None and options.weights_dtype.name == "float16"
    return replace(machine, computes_halves=is_arm and has_halves and options.target == "cpp")


def manifest_of(module: Module, options: TargetOptions, program: Program) -> Manifest:
    manifest = Manifest.of(module, options.target, options.name)
    return replace(manifest, steps=list(program.steps.values()), machine=program.machine.name)


def write_sources(
    folder: Path,
    manifest: Manifest,
    program: Program,
    templates: Sequence[Path] = (),
    extras: Extras = _NO_EXTRAS,
    *,
    single_file: bool = False,
    records: bool = False,
    **values: object,
) -> None:
    """A target's own `templates` come before those of `cpp`. With `records`, a build may write dumps."""
    name, places = manifest.name, [*templates, TEMPLATES, web.FILES]
    headers = [*program.headers, *extras.headers, *_ALWAYS, *["runtime/dump.h"] * records]
    is_web = program.machine.name == "wasm"
    files = library_files(headers, name, program.machine, [*program.parts, *["javascript"] * is_web])
    values |= {
        "name": name,
        "manifest": manifest,
        "signatures": header_signatures(manifest),
        "program": program,
        "records": records,
        "web": web if is_web else None,
        "single_file": single_file,
        "sources": [] if single_file else [path for path in files if path.endswith(".cpp")],
        "library_digest": library_digest(program.machine),
    }
    own = {f"{name}.h": "model.h", f"{name}.cpp": "model.cpp", **extras.templates}
    files |= extras.files
    if any(loop.has_vectors for loop in program.loops):
        own[f"{name}_loops.inl"] = "loops.inl"
    files |= {path: wrapped(rendered(places, f"{template}.j2", **values)) for path, template in own.items()}
    files = joined(files, name) if single_file else files
    files["example.cpp"] = wrapped(rendered(places, "example.cpp.j2", **values))
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, "utf-8", newline="\n")
    for path in ("CMakeLists.txt", "README.md"):
        render(places, f"{path}.j2", folder / path, **values)
    if is_web:
        web.write_module(folder, manifest)

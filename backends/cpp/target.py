"""The `cpp` target: a model file of calls into kernel sources, which are copied beside it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nn2code.backends.cpp import emitters, integer_lowering, lowering, sources  # noqa: F401
from nn2code.backends.cpp.emitters.pipeline import plan_pipeline
from nn2code.backends.cpp.function import FunctionBody
from nn2code.backends.cpp.interface import header_signatures
from nn2code.backends.cpp.registry import emits
from nn2code.backends.cpp.writer import Program, Writer, dtype_tag
from nn2code.backends.manifest import Manifest
from nn2code.backends.optimising import shared_stages
from nn2code.backends.options import TargetOptions
from nn2code.backends.schedule.arena import ALIGNMENT, aligned
from nn2code.backends.schedule.attention import plan_attention
from nn2code.backends.schedule.chains import plan_chain, plan_normalisation
from nn2code.backends.schedule.images import plan_image
from nn2code.backends.schedule.integer_layers import plan_integer_layer
from nn2code.backends.schedule.layers import plan_layer
from nn2code.backends.schedule.steps import Plan, schedule
from nn2code.backends.schedule.storage import Storage
from nn2code.backends.templating import render
from nn2code.backends.weights import WeightsFile
from nn2code.mir import Module, Problems
from nn2code.mir.passes import precision, reshapes
from nn2code.mir.passes.rewriting import Rules
from nn2code.mir.verifier import verify

TEMPLATES = [Path(__file__).parent / "templates"]
PLANS: list[Plan] = [
    plan_image,
    plan_attention,
    plan_pipeline,
    plan_layer,
    plan_integer_layer,
    plan_normalisation,
    plan_chain,
]


def stages(module: Module, options: TargetOptions) -> Iterator[tuple[str, Module]]:
    module = yield from shared_stages(module, options)
    module = Rules(precision.widening, lowering.rule, integer_lowering.rule, reshapes.rule, reshapes.late_rule).run(
        module
    )
    verify(module, "lowering")
    yield "lowering", module


def write(module: Module, folder: Path, options: TargetOptions) -> Manifest:
    problems = Problems()
    with WeightsFile(folder / f"{options.name}.weights") as weights:
        program = Program(weights, headers={"runtime/dump.h", "runtime/instance.h"})
        states = initial_states(module, program)
        bodies = []
        for signature in module.signatures:
            steps = schedule(signature.graph, PLANS, fuse=options.fuse)
            bodies.append(
                FunctionBody(Writer(program, Storage(steps, emits)), emits, problems, records=True).write(steps)
            )
    problems.raise_any()

    manifest = manifest_of(module, options, program)
    manifest = replace(manifest, arena_bytes=_arena_bytes(module, program), buffers=program.buffers[0])
    write_sources(folder, manifest, program, TEMPLATES, bodies=bodies, states=states)
    return manifest


def manifest_of(module: Module, options: TargetOptions, program: Program) -> Manifest:
    return replace(Manifest.of(module, options.target, options.name), steps=list(program.steps.values()))


def write_sources(folder: Path, manifest: Manifest, program: Program, templates: list[Path], **values: object) -> None:
    """Copies the library and fills the templates, each from the first of `templates` that has it."""
    values |= {
        "name": manifest.name,
        "manifest": manifest,
        "signatures": header_signatures(manifest),
        "program": program,
        "sources": sources.copy_library([*program.headers, "runtime/embedded.h", "runtime/wrapper.h"], folder),
    }
    for template, file in (
        ("model.h", f"{manifest.name}.h"),
        ("model.cpp", f"{manifest.name}.cpp"),
        ("namespace.h", f"{sources.FOLDER}/runtime/namespace.h"),
        *((file, file) for file in ("CMakeLists.txt", "example.cpp", "README.md")),
    ):
        render(templates, f"{template}.j2", folder / file, **values)


def initial_states(module: Module, program: Program) -> list[str]:
    """Takes the first slots for the states, and gives each one's first value."""
    first = module.signatures[0]
    initial = []
    for state, value in zip(module.states, first.graph.inputs[len(first.inputs) :], strict=True):
        program.new_slots(value, 2)
        shape = ", ".join(map(str, state.initial.shape))
        initial.append(f"cx.constant({dtype_tag(value.dtype)}, {{{shape}}}, {program.weights.add(state.initial)})")
    return initial


def _arena_bytes(module: Module, program: Program) -> int | None:
    """All that `Instance` reserves with one thread."""
    if not program.has_fixed_memory:
        return None
    blocks = [_bookkeeping_bytes(module, program), program.tensor_bytes, program.workspace_bytes, *program.slot_bytes]
    return ALIGNMENT + sum(aligned(max(size, 1)) for size in blocks)


def _bookkeeping_bytes(module: Module, program: Program) -> int:
    """The sizes are those of runtime/instance.cpp."""
    ports = max(max(len(s.inputs), len(s.outputs)) for s in module.signatures)
    return 512 + ports * 288 + len(program.slot_bytes) * 32 + len(module.states) * 216

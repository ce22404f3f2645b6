"""The `cpp` target: generated loops, and calls into kernel sources, which are copied beside them."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from nn2code.backends.cpp import columns, emitters, integer_lowering, lowering, narrow_ops, strided_windows  # noqa: F401
from nn2code.backends.cpp.emitters.pipeline import plan_pipeline
from nn2code.backends.cpp.emitters.quantised import plan_byte_kernel
from nn2code.backends.cpp.folder import manifest_of, new_program, write_sources
from nn2code.backends.cpp.function import FunctionBody
from nn2code.backends.cpp.program import Program
from nn2code.backends.cpp.registry import emits
from nn2code.backends.cpp.tuning.sizes import tuning_for
from nn2code.backends.cpp.writer import Writer
from nn2code.backends.loops.fusion import plan_loop
from nn2code.backends.machines import Machine
from nn2code.backends.manifest import Manifest
from nn2code.backends.optimising import shared_stages
from nn2code.backends.options import TargetOptions
from nn2code.backends.schedule.arena import ALIGNMENT, aligned
from nn2code.backends.schedule.attention import plan_attention
from nn2code.backends.schedule.images import plan_image
from nn2code.backends.schedule.integer_layers import plan_integer_layer
from nn2code.backends.schedule.layers import plan_layer
from nn2code.backends.schedule.results import direct_results
from nn2code.backends.schedule.steps import Plan, schedule
from nn2code.backends.schedule.storage import Storage
from nn2code.backends.weights import Weights, WeightsFile
from nn2code.mir import Module, Problems
from nn2code.mir.passes import appends, blocks, hoisting, precision, reshapes
from nn2code.mir.passes.rewriting import Rules
from nn2code.mir.verifier import verify

HOST_PLANS: list[Plan] = [plan_layer, plan_integer_layer, plan_byte_kernel, plan_loop]
"""For the steps that another target leaves to these kernels."""


def plans(machine: Machine) -> list[Plan]:
    return [plan_image, plan_attention, partial(plan_pipeline, machine), *HOST_PLANS]


def lowered(
    module: Module, options: TargetOptions, expansion: Rules | None = None, first: Rules | None = None
) -> Generator[tuple[str, Module], None, Module]:
    """Another target's own rules may come `first`."""
    module = yield from shared_stages(module, options, expansion=expansion)
    rules = Rules(
        precision.widening, first or Rules(), lowering.rule, integer_lowering.rule, reshapes.rule, reshapes.late_rule
    )
    module = rules.run(module)
    verify(module, "lowering")
    yield "lowering", module
    return module


def stages(module: Module, options: TargetOptions) -> Iterator[tuple[str, Module]]:
    module = appends.histories_first(module)
    yield "histories", module
    module = yield from lowered(module, options, columns.rule, first=Rules(narrow_ops.rule, strided_windows.rule))
    module = hoisting.run(module)
    yield "hoisting", module
    module = blocks.tie_embeddings(module)
    yield "ties", module
    module = appends.run(module)
    verify(module, "appends")
    yield "appends", module


def write(module: Module, folder: Path, options: TargetOptions) -> Manifest:
    manifest, program = plan(module, WeightsFile(folder / f"{options.name}.weights"), options)
    write_sources(folder, manifest, program, single_file=options.single_file, records=True)
    return manifest


def plan(module: Module, weights: Weights, options: TargetOptions) -> tuple[Manifest, Program]:
    problems, states = Problems(), len(module.states)
    with new_program(module, weights, options) as program:
        for signature in module.signatures:
            steps = schedule(signature.graph, plans(program.machine), fuse=options.fuse)
            storage = Storage(steps, emits, states, has_rings=len(module.signatures) == 1)
            out = Writer(program, storage)
            out.results = direct_results(steps, storage, len(signature.outputs))
            FunctionBody(out, emits, problems).write(steps, states)
    problems.raise_any()
    manifest = manifest_of(module, options, program)
    return replace(manifest, arena_bytes=_arena_bytes(module, program), buffers=program.buffers[0]), program


def _arena_bytes(module: Module, program: Program) -> int | None:
    """All that `Instance` reserves with one thread."""
    if not program.has_fixed_memory:
        return None
    sizes, ports = tuning_for(program.machine), max(max(len(s.inputs), len(s.outputs)) for s in module.signatures)
    tables = ports * sizes.bytes_per_port + len(program.slot_bytes) * sizes.bytes_per_slot
    tables += sizes.instance_bytes + len(module.states) * sizes.bytes_per_state
    blocks = [tables, program.tensor_bytes, program.workspace_bytes, *program.slot_bytes]
    return ALIGNMENT + sum(aligned(max(size, 1)) for size in blocks)

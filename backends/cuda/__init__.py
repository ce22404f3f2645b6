"""The `cuda` target: the `cpp` target's schedule and interfaces, with the steps that can on an NVIDIA GPU."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nn2code.backends.cpp import sources
from nn2code.backends.cpp import target as cpp
from nn2code.backends.cpp.folder import Extras, manifest_of, new_program, write_sources
from nn2code.backends.cpp.loader import LibraryModel
from nn2code.backends.cpp.registry import emits as host_emits
from nn2code.backends.cuda import build, convolutions, emitters, lowering, plans, projections, reductions, views
from nn2code.backends.cuda.library import kernel_files, kernels_digest
from nn2code.backends.cuda.ops import Transfer
from nn2code.backends.cuda.placement import Placement
from nn2code.backends.cuda.precision import narrow_tensors
from nn2code.backends.cuda.writer import WIDEST_ACCESS, DeviceProgram, DeviceWriter, Sides, TwoSidedBody
from nn2code.backends.loops.fusion import plan_loop
from nn2code.backends.manifest import Manifest
from nn2code.backends.model import Model
from nn2code.backends.options import TargetOptions
from nn2code.backends.schedule.partition import in_stages
from nn2code.backends.schedule.steps import Plan, Schedule, Step, schedule
from nn2code.backends.schedule.storage import Storage
from nn2code.backends.weights import WeightsFile
from nn2code.mir import Module, Problems, Value
from nn2code.mir.passes import appends, reshapes
from nn2code.mir.passes.rewriting import Rules, map_graphs
from nn2code.mir.verifier import verify, verify_graph

_TEMPLATES = Path(__file__).parent / "templates"
_MOST_NAMED_LAYERS = 6
_CHUNK = 2048
"""A decoder's tokens at once. Only so many rows keep the tensor cores busy."""


def stages(module: Module, options: TargetOptions) -> Iterator[tuple[str, Module]]:
    module = yield from cpp.lowered(module, options, reductions.before_layout, first=convolutions.rule)
    if module.decoding and module.decoding.chunk > 1:
        module = replace(module, decoding=replace(module.decoding, chunk=_CHUNK))
    for name, run in (
        ("appends", appends.run),
        ("projections", lambda module: map_graphs(module, projections.joined) if options.fuse else module),
        ("lowering for the GPU", Rules(lowering.rule, reductions.rule, reshapes.rule).run),
        ("views", lambda module: views.rule.run(module) if options.fuse else module),
    ):
        module = run(module)
        verify(module, name)
        yield name, module


def write(module: Module, folder: Path, options: TargetOptions) -> Manifest:
    problems, states, device = Problems(), len(module.states), DeviceProgram({"session.h"})
    weights = WeightsFile(folder / f"{options.name}.weights", WIDEST_ACCESS)
    on_host: list[Step] = []
    with new_program(module, weights, options, DeviceWriter.memory) as program:
        for signature in module.signatures:
            sides = Sides(host_emits, emitters.emits, placement := Placement(signature.graph))
            steps = _partitioned(schedule(placement.graph, _plans(placement), fuse=options.fuse), sides)
            narrow_tensors(steps, placement, options.weights_dtype)
            verify_graph(steps.graph)
            device.dtypes.update(x.dtype.name for node in steps.graph.walk() for x in node.inputs + node.outputs)
            storage = Storage(steps, sides, states, fills_appends=True)
            TwoSidedBody(DeviceWriter(program, storage, device, placement), sides, problems).write(steps, states)
            on_host += _after_downloads(steps, sides)
    problems.raise_any()
    module.notes += _host_notes(on_host)

    files, host_headers = kernel_files([*device.headers, *["loop.cuh"] * bool(device.loops)], device.dtypes)
    files = {f"{sources.FOLDER}/cuda/{name}": text for name, text in files.items()}
    own = {f"{options.name}_kernels.cu": "kernels.cu"} if device.loops else {}
    manifest = manifest_of(module, options, program)
    write_sources(
        folder,
        manifest,
        program,
        [_TEMPLATES],
        Extras(files, own, host_headers),
        device=device,
        gpu_sources=[path for path in (*own, *files) if path.endswith((".cpp", ".cu"))],
        libraries=build.libraries_of(files),
        kernels_digest=kernels_digest(),
        tf32=options.tf32,
    )
    return manifest


def _plans(placement: Placement) -> list[Plan]:
    def for_the_host(plan: Plan) -> Plan:
        return lambda fuser, node: None if node in placement.on_device else plan(fuser, node)

    return [plans.plan_attention, plans.plan_layer, plans.plan_lone, *map(for_the_host, cpp.HOST_PLANS), plan_loop]


def _partitioned(plain: Schedule, sides: Sides) -> Schedule:
    """In the order that changes sides least often."""
    for step in plain.steps:
        step.inner = [_partitioned(inner, sides) for inner in step.inner]
    gathered = in_stages(plain.steps, lambda step, _: sides.is_on_device(step))
    return Schedule(plain.graph, [step for _, members in gathered for step in members])


def _after_downloads(steps: Schedule, sides: Sides) -> Iterator[Step]:
    """The host's steps that the GPU has to wait for. The others only work on sizes."""
    downloaded: set[Value] = set()
    for step in steps.steps:
        for inner in step.inner:
            yield from _after_downloads(inner, sides)
        if not sides.is_on_device(step) and (isinstance(step.plan, Transfer) or downloaded.intersection(step.inputs)):
            downloaded.update(step.outputs)
            if not isinstance(step.plan, Transfer) and not step.nodes[0].op.only_moves:
                yield step


def _host_notes(steps: list[Step]) -> list[str]:
    by_kind: dict[str, list[str]] = {}
    for step in steps:
        by_kind.setdefault(step.nodes[0].op.name, []).append(repr(step.nodes[0].source))
    notes = [f"{len(steps)} steps run on the host, and the GPU waits for them:"] if steps else []
    for kind, names in by_kind.items():
        more = f" and {len(names) - _MOST_NAMED_LAYERS} more" if len(names) > _MOST_NAMED_LAYERS else ""
        notes[0] += f"\n  {kind}: {', '.join(names[:_MOST_NAMED_LAYERS])}{more}"
    return notes


def load(folder: Path, manifest: Manifest, threads: int | None) -> Model:
    folder = Path(folder).resolve()
    return LibraryModel(build.build_library(folder, manifest, build.gpu_architecture()), folder, manifest, threads)

"""The `acl-neon` and `acl-cl` targets: the Arm Compute Library's functions, and the C++ kernels for what it lacks."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from nn2code.backends.acl import functions, lowering  # noqa: F401
from nn2code.backends.acl.calls import NO_FUNCTION, Flavour
from nn2code.backends.acl.classes import LayersClass, header_of
from nn2code.backends.acl.function import MixedBody
from nn2code.backends.acl.placement import Placement
from nn2code.backends.cpp import integer_lowering, sources
from nn2code.backends.cpp import lowering as cpp_lowering
from nn2code.backends.cpp.folder import manifest_of, new_program, write_sources
from nn2code.backends.cpp.registry import emits
from nn2code.backends.cpp.writer import Writer
from nn2code.backends.manifest import Manifest
from nn2code.backends.optimising import PLAIN_OPS, shared_stages
from nn2code.backends.options import TargetOptions
from nn2code.backends.schedule.images import Preprocessing
from nn2code.backends.schedule.steps import Step
from nn2code.backends.schedule.storage import Storage
from nn2code.backends.weights import WeightsFile
from nn2code.mir import Module, Node, Problems, Signature, Unsupported, ops
from nn2code.mir.dims import symbols_of
from nn2code.mir.passes import precision, reshapes
from nn2code.mir.passes.rewriting import Rules
from nn2code.mir.verifier import verify

_HERE = Path(__file__).parent
_MOST_NAMED_LAYERS = 6
_ROUNDING_NOTE = (
    "ACL's 8-bit layers round in their own way, so a result may be a step from the framework's; "
    "--exact-integers runs the exact C++ kernels instead"
)


def stages(module: Module, options: TargetOptions) -> Iterator[tuple[str, Module]]:
    module = yield from shared_stages(module, options, ["attention", "resizes"], PLAIN_OPS)
    for_host = cpp_lowering.rule.without(cpp_lowering.repeat_channels_for_depthwise)
    module = Rules(
        precision.widening,
        for_host,
        cpp_lowering.without_depthwise_transpose,
        cpp_lowering.adjacent_axes,
        integer_lowering.rule,
        reshapes.rule,
        reshapes.late_rule,
    ).run(module)
    verify(module, "lowering")
    yield "lowering", module
    module = Rules(lowering.rules, *([] if Flavour.of(options).is_float16 else [lowering.float32_rules])).run(module)
    verify(module, "lowering for ACL")
    yield "lowering for ACL", module


def write(module: Module, folder: Path, options: TargetOptions) -> Manifest:
    flavour, problems = Flavour.of(options), own_problems(module)
    placement = Placement(flavour, options.fuse)
    classes: list[LayersClass] = []
    states, host_steps = len(module.states), []
    with new_program(module, WeightsFile(folder / f"{options.name}.weights"), options) as program:
        for signature in module.signatures:
            steps = placement.schedule(signature.graph)
            body = MixedBody(Writer(program, Storage(steps, emits, states)), problems, flavour, classes)
            body.write(steps, states)
            host_steps += body.host_steps
    problems.raise_any()

    calls = [call for layers in classes for call in layers.calls]
    module.notes += _fallback_notes(host_steps, placement.reasons)
    module.notes += [_ROUNDING_NOTE] if any(call.quantisations for call in calls) else []
    manifest = manifest_of(module, options, program)
    write_sources(
        folder,
        manifest,
        program,
        [_HERE / "templates"],
        records=True,
        flavour=flavour,
        classes=classes,
        calls=calls,
        acl_headers=sorted({header_of(call.function, flavour) for call in calls}),
        acl_sources=_copy_runtime(flavour, folder),
    )
    return manifest


def own_problems(module: Module) -> Problems:
    """What it refuses beyond what `cpp` does."""
    problems = Problems()
    for signature in module.signatures:
        _require_fixed_layers(signature, problems)
    return problems


def _require_fixed_layers(signature: Signature, problems: Problems) -> None:
    """Sizes that come from the data or from a state cannot be pinned, so such layers fall back."""
    ports = list(zip(signature.inputs, signature.graph.inputs, strict=False))
    pinnable = symbols_of(tuple(x.shape for _, x in ports))
    flags = " ".join(
        f"--input-dim {port.name}={','.join(str(size) if isinstance(size, int) else 'N' for size in x.shape)}"
        for port, x in ports
        if not x.type.is_static and not port.image
    )
    hints = [f"give a number for each N in {flags}"] if flags else []
    hints += [f"give --input-dim {port.name} the model's own shape, not the frame's" for port, _ in ports if port.image]
    for node in signature.graph.walk():
        is_layer = isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.PoolOp | ops.MatMul | ops.IntegerConv)
        if is_layer and node.symbols() and node.symbols() <= pinnable:
            error = Unsupported("ACL needs fixed sizes", hint="; ".join(hints))
            problems.add(node.op.name, node.source, error)


def _copy_runtime(flavour: Flavour, folder: Path) -> list[str]:
    """Gives the files to compile."""
    to = folder / sources.FOLDER / "acl"
    other = shutil.ignore_patterns(*(["neon.*", "max_pooling.*"] if flavour.is_opencl else ["opencl.*"]), "__pycache__")
    shutil.copytree(_HERE / "runtime", to, ignore=other, copy_function=shutil.copyfile)
    return [path.relative_to(folder).as_posix() for path in sorted(to.glob("*.cpp"))]


def _fallback_notes(steps: list[Step], reasons: dict[Node, str]) -> list[str]:
    layers: dict[tuple[str, str], list[str]] = {}
    for step in steps:
        if isinstance(step.plan, Preprocessing):  # it is no layer of the model
            continue
        node = step.nodes[0]
        layers.setdefault((node.op.name, reasons.get(node, NO_FUNCTION)), []).append(repr(node.source))
    lines = ["these layers run on the C++ kernels, not on ACL:"]
    for (kind, reason), found in layers.items():
        names = list(dict.fromkeys(found))
        more = f" and {len(names) - _MOST_NAMED_LAYERS} more" if len(names) > _MOST_NAMED_LAYERS else ""
        lines.append(f"  {kind} {', '.join(names[:_MOST_NAMED_LAYERS])}{more}: {reason}")
    return ["\n".join(lines)] if layers else []

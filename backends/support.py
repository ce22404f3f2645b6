"""Which targets can take a model, found without generating any of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from nn2code.backends import TARGETS
from nn2code.backends.acl import target as acl
from nn2code.backends.c import limits as c_limits
from nn2code.backends.c import target as c
from nn2code.backends.c.arena import lay_out
from nn2code.backends.c.tuning import tuning_for
from nn2code.backends.cpp import target as cpp
from nn2code.backends.machines import machine_named
from nn2code.backends.manifest import BufferInfo
from nn2code.backends.options import TargetOptions
from nn2code.backends.weights import Weights
from nn2code.mir import Error, Module
from nn2code.mir.passes import unrolling


@dataclass(frozen=True)
class Support:
    problem: str | None
    arena_bytes: int | None = None
    buffers: Sequence[BufferInfo] = ()


def support_of(module: Module, options: TargetOptions) -> dict[str, Support]:
    """`numpy` has every op. ACL and CUDA leave what they lack to `cpp`, so one plan answers for all three."""
    on_c = _support(partial(_c, module, options))
    for _, module in cpp.stages(module, options := replace(options, target="cpp")):  # noqa: B007, B020
        pass
    host = _support(partial(_cpp, module, options))
    own = _support(lambda: acl.own_problems(module).raise_any())
    on_acl = Support("\n".join(filter(None, (own.problem, host.problem))) or None)
    found = {"cpp": host, "c": on_c, "numpy": Support(None), "cuda": Support(host.problem)}
    return {target: found.get(target, on_acl) for target in TARGETS}


def require_fixed_sizes(module: Module, target: str) -> None:
    """Refuses at once the open sizes that the target would refuse later."""
    if target == "c":
        c_limits.require_fixed_inputs(module)
    elif target.startswith("acl"):
        acl.own_problems(module).raise_any()


def _support(plan: Callable[[], Support | None]) -> Support:
    try:
        return plan() or Support(None)
    except Error as error:
        return Support(str(error))


def _cpp(module: Module, options: TargetOptions) -> Support:
    manifest, _ = cpp.plan(module, Weights(), options)
    return Support(None, manifest.arena_bytes, manifest.buffers)


def _c(module: Module, options: TargetOptions) -> Support:
    """Only the target that was asked for is worth a second run of the passes."""
    if options.target != "c":
        c_limits.require_fixed_inputs(module)
        c_limits.require_fit(unrolling.run(module))
        return Support(None)
    for _, module in c.stages(module, options):  # noqa: B007, B020
        pass
    arena = lay_out(module, tuning_for(machine_named(options.machine)), options.fuse)
    return Support(None, arena.bytes, arena.buffers)

"""The steps that become generated loops."""

from collections.abc import Iterable

from nn2code.backends.cpp.loops.function import loop_name, print_nest, task_count
from nn2code.backends.cpp.own_ops import TinyProduct
from nn2code.backends.cpp.registry import all_inputs, emits, first_input
from nn2code.backends.cpp.writer import Writer
from nn2code.backends.loops.arrangement import arrange, merged, typical
from nn2code.backends.loops.copies import concatenation, padding
from nn2code.backends.loops.describe import all_but_indices, describe, overwritable
from nn2code.backends.loops.fusion import LOOP_OPS, Fusion
from nn2code.backends.loops.nest import Affine, IndexCheck, Load, Nest, Store, apply
from nn2code.backends.loops.stretching import unstretched
from nn2code.mir import Value, ops
from nn2code.mir.dims import product
from nn2code.mir.types import FLOAT32

_MANY_INDICES = 4096


def loop(out: Writer, *_: object) -> None:
    _write(out, [describe(out.step, out.storage.strides)])


def runs_as_loop(*kinds: type) -> None:
    """For plans whose steps hold only `LOOP_OPS`."""
    for kind in kinds:
        emits(kind, pitched=all_but_indices, overwrites=overwritable)(loop)


runs_as_loop(Fusion, *(kind for kind in LOOP_OPS if kind is not ops.Reshape))


@emits(ops.Concat, pitched=all_inputs)
def concat(out: Writer, *_: object) -> None:
    (node,) = out.step.nodes
    if (part := out.storage.parts.get(node.output)) and part.carried:
        out.tensor(node.output)  # it grows, even if nothing is added
    _write(out, concatenation(node, out.storage.strides, out.storage.placed.get(node, ())))


@emits(ops.Pad, pitched=first_input)
def pad(out: Writer, *_: object) -> None:
    _write(out, padding(out.step.nodes[0], out.storage.strides))


@emits(TinyProduct)
def tiny_product(out: Writer, op: TinyProduct, x: Value, weights: Value, y: Value) -> None:
    depth, columns = weights.shape
    assert isinstance(depth, int)
    pairs = [
        (Load(x.dtype, Affine(k, (depth, 0)), x), Load(x.dtype, Affine(k * columns, (0, 1)), weights))
        for k in range(depth)
    ]
    total = apply("mul", *pairs[0])
    for pair in pairs[1:]:
        total = apply("fma", *pair, total)
    _write(out, [Nest((product(x.shape[:-1]), columns), (Store(y, Affine(0, (columns, 1)), total),))])


def _write(out: Writer, nests: Iterable[Nest]) -> None:
    is_idle = True
    for nest in nests:
        for check in nest.checks:
            _check(out, check)
        is_empty = any(size == 0 for axis, size in enumerate(nest.sizes) if axis not in nest.reduced)
        is_idle &= is_empty and not nest.checks
        if not is_empty:
            _call_best(out, nest)
    if is_idle:
        del out.program.steps[out.label]


def _check(out: Writer, check: IndexCheck) -> None:
    rest: list[object] = [check.first, check.step] * (check.step > 1)
    if not rest and typical(check.indices.type.size) > _MANY_INDICES:
        out.program.headers.add("simd/loops.h")
        rest = [f"NN2CODE_PICK(cx.cpu.isa, count_valid_indices)({out.text(check.indices)}, {out.text(check.size)})"]
    out.call("loop", "require_indices", check.indices, check.size, *rest)


def _call_best(out: Writer, nest: Nest) -> None:
    """Vectors of floats test their strides as they run, so they gain a second loop only where it is flat."""
    usual, pairs = unstretched(nest) or (None, [])
    if not usual or (any(term.dtype == FLOAT32 for term in nest.sweeps[0][0]) and len(merged(usual)) > 1):
        return _call(out, nest)
    test = " && ".join(f"{out.size(a)} == {out.size(b)}" for a, b in pairs)
    _call(out, usual, f"({test}) * ")
    _call(out, nest, f"!({test}) * ")


def _call(out: Writer, nest: Nest, factor: str = "") -> None:
    """`factor` goes before the number of tasks."""
    program = out.program
    arrangement = arrange(nest, program.machine, is_repeated=out.loop_depth > 0)
    function, arguments = print_nest(nest, arrangement, program.machine.widest)
    if function not in program.loops:
        sizes = ", ".join(str(size) if isinstance(size, int) else "?" for size in nest.sizes)
        program.loops[function] = program.new_name("loop", loop_name(out.step)), f"{out.step.kind}, over [{sizes}]"
    name = program.loops[function][0]
    pointer = f"NN2CODE_PICK(cx.cpu.isa, {name})" if function.has_vectors else f"nn::{name}"
    if function.has_vectors:
        program.headers.add("simd/loops.h")
    if arrangement.has_tasks:
        tasks = (
            factor + task_count(arrangement.parallel, out.size, "nn::"),
            product(nest.sizes),
            float(f"{arrangement.cycles:.2}"),
        )
        out.call("loop", "run_tasks", pointer, tasks, *arguments)
    else:
        out.call("loop", "run_loop", pointer, *arguments)

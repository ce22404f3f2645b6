"""Writes a schedule as C++ functions: its steps in order, a block of them to each, with If and Loop as C++'s own."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from nn2code.backends.code import conditions_of
from nn2code.backends.cpp.dump import numbered
from nn2code.backends.cpp.registry import Emitter, Emitters
from nn2code.backends.cpp.writer import Writer
from nn2code.backends.manifest import StepInfo
from nn2code.backends.schedule.arena import aligned
from nn2code.backends.schedule.blocks import blocks_of
from nn2code.backends.schedule.steps import Schedule, Step
from nn2code.mir import Graph, Op, Problems, Unsupported, Value, ops
from nn2code.mir.dims import substitute, symbols_of

_LONGEST_LABEL = 200


def described(step: Step, steps: dict[str, StepInfo], sizes: Mapping[str, int], suffix: str = "") -> str:
    """Adds the step to `steps`, with its work counted at these sizes. Gives its label."""
    label = step.source[:_LONGEST_LABEL].replace("\0", "") + suffix
    if label in steps:
        label = f"{label} #{len(steps)}"
    amounts = substitute((step.multiply_adds, step.bytes_moved), sizes)
    counts = [count if isinstance(count, int) else None for count in amounts]
    steps[label] = StepInfo(label, step.kind, step.sources, counts[0], counts[1], step.note)
    return label


class FunctionBody:
    def __init__(self, out: Writer, emitters: Emitters, problems: Problems) -> None:
        self._out = out
        self._emitters = emitters
        self._problems = problems
        self._batch: dict[str, int] = {}

    def write(self, schedule: Schedule, states: int) -> None:
        """Adds the signature to the program. Its last `states` inputs are kept in the first slots."""
        out, graph = self._out, schedule.graph
        for index, value in enumerate(graph.inputs):
            out.put_input(value, index)
        out.carried_slots |= {x: 2 * i for i, x in enumerate(graph.inputs[len(graph.inputs) - states :])}
        for x, ring in out.storage.rings.items():
            slot = out.carried_slots[x]
            out.program.slot_bytes[slot : slot + 2] = aligned(ring.block + ring.period + ring.history), aligned(1)
        self._batch = {name: 1 for value in graph.inputs for name in symbols_of(value.shape[:1])}
        self._steps(schedule)
        self.write_outputs(graph)
        values = numbered(graph)
        first_output = len(values) - len(graph.outputs)
        numbers = {value: number for number, value in enumerate(values[:first_output])}
        out.finish([*(numbers[x] for x in (*graph.inputs, *out.recorded)), *range(first_output, len(values))])

    def write_outputs(self, graph: Graph) -> None:
        for index, result in enumerate(list(map(self._out.tensor, graph.outputs))):
            self._out.line(f"outputs[{index}] = {result};")

    def _steps(self, schedule: Schedule) -> None:
        out = self._out
        out.hints |= {y: step.source for step in schedule.steps for y in step.outputs[:1]}
        out.bind_shapes(schedule.graph.defines, schedule.graph.inputs)
        # A step may write into a later one's result, so no check can wait for its own step.
        waiting = out.check_bound(conditions_of(node for step in schedule.steps for node in step.nodes))
        blocks = blocks_of(schedule, out.storage.views)
        for block in blocks:
            with out.block(block[0].source) if len(blocks) > 1 else nullcontext():
                for step in block:
                    self.write_step(step)
                    if any(node.defines for node in step.nodes):
                        waiting = out.check_bound(waiting)
        assert not waiting, f"a symbol is never bound in {waiting[0]}"

    def write_step(self, step: Step) -> None:
        if isinstance(step.plan, ops.If):
            self._if(step, step.plan)
        elif isinstance(step.plan, ops.Loop):
            self._loop(step, step.plan)
        elif step not in self._out.storage.views:
            self._kernel(step)

    def emitter_for(self, step: Step) -> Emitter | None:
        return self._emitters.find(step)

    def _kernel(self, step: Step) -> None:
        out, node = self._out, step.nodes[-1]
        out.start(step, self._describe(step))
        with self._problems.at(step.kind, node.source):
            emitter = self.emitter_for(step)
            if emitter is None:
                types = ", ".join(str(value.type) for value in step.inputs)
                raise Unsupported(f"this target has no kernel for it on {types}", hint="try --target numpy")
            if isinstance(step.plan, Op):
                emitter.emit(out, step.plan, *node.inputs, *node.outputs)
            else:
                emitter.emit(out, step.plan, step)
            return
        # The code is thrown away, but later steps must still find their problems.
        for symbol in node.defines:
            out.bind(symbol, "0")

    def _describe(self, step: Step, suffix: str = "") -> str:
        return described(step, self._out.program.steps, self._batch, suffix)

    def _gives(self, results: Sequence[Value]) -> None:
        """For results that are finished, and that no call has named."""
        if names := self._out.record(results):
            self._out.line(f"cx{''.join(f'.gives({name})' for name in names)};")

    def _if(self, step: Step, op: ops.If) -> None:
        out, (node,) = self._out, step.nodes
        condition = out.flag(node.inputs[0])
        out.aliases |= zip(op.then.inputs + op.otherwise.inputs, node.inputs[1:], strict=True)
        slots = [out.program.new_slots(y.type.size * y.dtype.itemsize) for y in node.outputs]
        for y in node.outputs:
            out.declare(y, "{}")
        for header, inner in zip((f"if ({condition}) {{", "} else {"), step.inner, strict=True):
            out.line(header)
            with out.scope():
                self._steps(inner)
                for y, result, slot in zip(node.outputs, inner.graph.outputs, slots, strict=True):
                    out.line(f"{out.known[y]} = cx.copy_to_slot({out.tensor(result)}, {slot});")
        out.line("}")
        self._end(step, node.outputs)

    def _loop(self, step: Step, op: ops.Loop) -> None:
        out, (node,) = self._out, step.nodes
        (number, *inputs), (again, *results) = op.body.inputs, op.body.outputs
        carried, stacks = node.outputs[: op.carried], node.outputs[op.carried :]
        out.aliases |= zip(inputs[op.carried :], node.inputs[1 + op.carried :], strict=True)
        for y, x, initial in zip(carried, inputs, node.inputs[1:], strict=False):
            slot = out.carried_slots[x] = out.program.new_slots(y.type.size * y.dtype.itemsize, 2)
            out.declare(y, f"cx.copy_to_slot({out.tensor(initial)}, {slot})")
        for y in stacks:
            out.put_in_slot(y)
            out.tensor(y)
        go_on, trip = out.identifiers.new("go_on"), out.identifiers.new("trip")
        tests = [] if op.trips is None else [f"{trip} < {out.size(op.trips)}"]
        may_end_early = not tests or not all(x.data is not None and x.data for x in (node.inputs[0], again))
        if may_end_early:
            out.line(f"bool {go_on} = {out.flag(node.inputs[0])};")
        out.line(f"for (int64_t {trip} = 0; {' && '.join([go_on] * may_end_early + tests)}; ++{trip}) {{")
        out.loop_depth += 1
        with out.scope():
            out.hints[number] = f"{trip}_number"
            out.declare(number, f"cx.start_trip({trip})", "const nn::Tensor")
            out.known.update(zip(inputs, map(out.tensor, carried), strict=False))
            for x in (number, *inputs[: op.carried]):
                out.share(x, "nn::Tensor")
            self._steps(step.inner[0])
            if may_end_early:
                out.line(f"{go_on} = {out.flag(again)};")
            for y, row in zip(stacks, results[op.carried :], strict=True):
                out.line(f"cx.store_row({out.tensor(row)}, {trip}, {out.known[y]});")
            self._hand_on(carried, inputs, results)
        out.loop_depth -= 1
        out.line("}")
        self._end(step, carried)

    def _hand_on(self, carried: Sequence[Value], inputs: Sequence[Value], results: Sequence[Value]) -> None:
        """All are kept before any is replaced, since one may be another's old value."""
        out = self._out
        calls = [
            f"cx.keep({out.tensor(result)}, {out.known[y]}, {out.carried_slots[x]})"
            for y, x, result in zip(carried, inputs, results, strict=False)
        ]
        if len(calls) > 1:
            names = [out.identifiers.new("next") for _ in calls]
            for name, call in zip(names, calls, strict=True):
                out.line(f"const nn::Tensor {name} = {call};")
            calls = names
        for y, call in zip(carried, calls, strict=True):
            out.line(f"{out.known[y]} = {call};")

    def _end(self, step: Step, variables: Sequence[Value]) -> None:
        for y in variables:
            self._out.share(y, "nn::Tensor")
        self._out.bind_shapes(step.nodes[0].defines, step.outputs)
        self._gives(step.outputs)

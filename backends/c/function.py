"""Writes a schedule as C functions: its steps in order, a block of them to each, with If and Loop as C's own."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from nn2code.backends.c.emitters import emits
from nn2code.backends.c.program import Recorded
from nn2code.backends.c.windows import bytes_of, fixed
from nn2code.backends.c.writer import Writer
from nn2code.backends.cpp.arguments import DTYPE_NUMBERS
from nn2code.backends.cpp.dump import numbered
from nn2code.backends.cpp.function import described
from nn2code.backends.names import short_name
from nn2code.backends.schedule.blocks import blocks_of
from nn2code.backends.schedule.steps import Schedule, Step
from nn2code.backends.schedule.storage import Ring
from nn2code.mir import Op, Problems, Unsupported, Value, ops

_IN_ARENA, _IN_INPUT = -1, -2


class FunctionBody:
    def __init__(self, out: Writer, problems: Problems) -> None:
        schedule = out.memory.schedule
        self._out, self._schedule, self._problems = out, schedule, problems
        values = numbered(schedule.graph)
        self._first_output = len(values) - len(schedule.graph.outputs)
        self._numbers = {value: number for number, value in enumerate(values[: self._first_output])}

    def write(self, name: str, states: int) -> None:
        """The graph's last inputs and outputs are the states."""
        out, graph = self._out, self._schedule.graph
        ports, homes = graph.outputs[: len(graph.outputs) - states], graph.inputs[len(graph.inputs) - states :]
        with out.function(name, is_called=False):
            self._record(graph.inputs)
            self._steps(self._schedule)
            self._fill_spares(graph.outputs)
            for number, y in enumerate(ports, self._first_output):
                self._record([out.memory.spares.get(y, y)], number)
            out.mark(None)
            self._hand_on(homes, graph.outputs[len(ports) :], out.memory.storage.rings)

    def _record(self, values: Sequence[Value], number: int | None = None) -> None:
        """They go into a dump at the next mark."""
        memory, program = self._out.memory, self._out.program
        for x in values:
            words = (self._numbers[x] if number is None else number, DTYPE_NUMBERS[x.dtype.name], *x.shape)
            place, (*rows, row) = memory.place(x), fixed((1, *x.shape))
            pitch = fixed((row, *memory.storage.strides(x)[:-1]))[-1] * x.dtype.itemsize
            position = _IN_INPUT if place.is_input else _IN_ARENA if place.position is None else place.position
            numbers = (place.offset, position, math.prod(rows), row * x.dtype.itemsize, pitch)
            program.recorded.append(
                Recorded(len(program.marks), f"@nn2code tensor {' '.join(map(str, words))}\n", numbers)
            )

    def _steps(self, schedule: Schedule) -> None:
        out, views = self._out, self._out.memory.storage.views
        out.hints |= {y: step.source for step in schedule.steps for y in step.outputs[:1]}
        blocks = blocks_of(schedule, views)
        for block in blocks:
            name = out.program.identifiers.new(f"run_{short_name(block[0].source)}") if len(blocks) > 1 else ""
            with out.function(name, is_called=True) if name else nullcontext():
                for step in (step for step in block if step not in views):
                    self._step(step)
                    if schedule is self._schedule:
                        self._record(step.outputs)

    def _step(self, step: Step) -> None:
        out, node = self._out, step.nodes[-1]
        if step.outputs and not any(map(bytes_of, step.outputs)) and not step.inner:
            return
        out.step, out.label = step, described(step, out.program.steps, {})
        out.mark(out.label)
        if isinstance(step.plan, ops.If):
            return self._if(step)
        if isinstance(step.plan, ops.Loop):
            return self._loop(step, step.plan)
        with self._problems.at(step.kind, node.source):
            if (emitter := emits.find(step)) is None:
                types = ", ".join(str(value.type) for value in step.inputs)
                raise Unsupported(f"this target has no kernel for it on {types}", hint="try --target numpy")
            emitter.emit(out, step.plan, *((*node.inputs, *node.outputs) if isinstance(step.plan, Op) else (step,)))

    def _flag(self, value: Value) -> str:
        return f"*(const uint8_t*){self._out.tensor(value)}" if value.data is None else str(int(value.data))

    def _if(self, step: Step) -> None:
        out, (node,) = self._out, step.nodes
        for header, inner in zip((f"if ({self._flag(node.inputs[0])}) {{", "} else {"), step.inner, strict=True):
            out.line(header)
            with out.scope():
                self._steps(inner)
                for y, result in zip(node.outputs, inner.graph.outputs, strict=True):
                    out.copy(y, result)
        out.line("}")

    def _loop(self, step: Step, op: ops.Loop) -> None:
        out, (node,) = self._out, step.nodes
        (again, *results), carried, stacks = op.body.outputs, node.outputs[: op.carried], node.outputs[op.carried :]
        for y, initial in zip(carried, node.inputs[1:], strict=False):
            out.copy(y, initial)
        go_on, trip = map(out.program.identifiers.new, ("go_on", "trip"))
        tests = [] if op.trips is None else [f"{trip} < {op.trips}"]
        may_end_early = not tests or not all(x.data is not None and x.data for x in (node.inputs[0], again))
        if may_end_early:
            out.line(f"uint8_t {go_on} = {self._flag(node.inputs[0])};")
        out.line(f"for (int64_t {trip} = 0; {' && '.join([go_on] * may_end_early + tests)}; ++{trip}) {{")
        with out.scope():
            out.hints[op.body.inputs[0]] = f"{trip}_number"
            out.line(f"*(int64_t*){out.tensor(op.body.inputs[0])} = {trip};")
            self._steps(step.inner[0])
            if may_end_early:
                out.line(f"{go_on} = {self._flag(again)};")
            for y, row in zip(stacks, results[op.carried :], strict=True):
                out.call("copy_bytes", f"(char*){out.tensor(y)} + {trip} * {bytes_of(row)}", row, bytes_of(row))
            self._fill_spares(results[: op.carried])
            self._hand_on(carried, results, {})
        out.line("}")

    def _fill_spares(self, results: Sequence[Value]) -> None:
        for y in dict.fromkeys(results):
            if spare := self._out.memory.spares.get(y):
                self._out.hints[spare] = "kept"
                self._out.copy(spare, y)

    def _hand_on(self, homes: Sequence[Value], results: Sequence[Value], rings: Mapping[Value, Ring]) -> None:
        out = self._out
        for home, result in zip(homes, results, strict=False):
            if ring := rings.get(home):
                place = out.memory.place(home)
                position = f"(int32_t*)(arena + {place.position})"
                out.call("turn_ring", f"arena + {place.offset}", position, ring.history, ring.block, ring.period)
            else:
                out.copy(home, out.memory.spares.get(result, result))

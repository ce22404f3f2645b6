"""Writes a schedule whose tensors lie in two memory spaces."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from nn2code.backends.cpp.function import FunctionBody
from nn2code.backends.cpp.loops.function import LoopFunction
from nn2code.backends.cpp.program import Program
from nn2code.backends.cpp.registry import Emitter, Emitters
from nn2code.backends.cpp.writer import Writer
from nn2code.backends.cuda.ops import Transfer
from nn2code.backends.cuda.placement import Placement
from nn2code.backends.schedule.arena import place_in_arena, place_in_slots
from nn2code.backends.schedule.steps import Step
from nn2code.backends.schedule.storage import Buffer, Storage
from nn2code.mir import Problems, Value

WIDEST_ACCESS = 16
"""In bytes. Every tensor that is no part of another is aligned to that."""


@dataclass
class DeviceProgram:
    """What a `Program` has for the host."""

    headers: set[str] = field(default_factory=set)
    loops: dict[LoopFunction, tuple[str, str]] = field(default_factory=dict)
    dtypes: set[str] = field(default_factory=set)
    tensor_bytes: int = 0
    host_slots: set[int] = field(default_factory=set)


@dataclass
class Sides:
    """The emitters of both sides, and so what `Storage` may ask of each step."""

    host: Emitters
    device: Emitters
    placement: Placement

    def is_on_device(self, step: Step) -> bool:
        return step.nodes[0] in self.placement.on_device

    def of(self, step: Step) -> Emitters:
        return self.device if self.is_on_device(step) else self.host

    def reads_pitched(self, step: Step, x: Value) -> bool:
        return self.of(step).reads_pitched(step, x)

    def writes_pitched(self, step: Step) -> bool:
        return self.of(step).writes_pitched(step)

    def may_overwrite(self, step: Step) -> Sequence[Value]:
        return self.of(step).may_overwrite(step)


class DeviceWriter(Writer):
    """Constants and planned places are the device's, unless a step or a tensor lies on the host."""

    memory = "gpu::"

    def __init__(self, program: Program, storage: Storage, device: DeviceProgram, placement: Placement) -> None:
        self.device = device
        self._sides = placement.sides
        super().__init__(program, storage)

    def place_buffers(self, buffers: Sequence[Buffer]) -> None:
        first_slot = len(self.program.slot_bytes)
        super().place_buffers([buffer for buffer in buffers if not self._sides[buffer.owner]])
        self.device.host_slots.update(range(first_slot, len(self.program.slot_bytes)))
        on_device = [buffer for buffer in buffers if self._sides[buffer.owner]]
        offsets, arena_bytes = place_in_arena(on_device)
        self.device.tensor_bytes = max(self.device.tensor_bytes, arena_bytes)
        self.settle(offsets, *place_in_slots(on_device))

    def finish(self, numbers: list[int]) -> None:
        first_slot = len(self.program.slot_bytes)
        super().finish(numbers)
        self.device.host_slots.update(range(first_slot, len(self.program.slot_bytes)))  # the frame's

    @contextmanager
    def on_side(self, is_on_device: bool) -> Iterator[None]:
        outer, self.memory = self.memory, DeviceWriter.memory if is_on_device else Writer.memory
        try:
            yield
        finally:
            self.memory = outer

    def tensor(self, value: Value) -> str:
        side = self._sides.get(value)
        with self.on_side(self.memory == DeviceWriter.memory if side is None else side):
            return super().tensor(value)

    def flag(self, value: Value) -> str:
        with self.on_side(False):
            return super().flag(value)

    def record(self, values: object) -> list[str]:
        return []

    def launch(self, header: str, function: str, *arguments: object) -> None:
        """Calls a function of `cuda/`."""
        self.device.headers.add(f"{header}.h")
        texts = list(map(self.text, arguments))
        self.line(f"gpu::{function}({', '.join([self.context(), *texts])});")

    def alignment(self, value: Value) -> int:
        """In bytes: what is known to divide the address of its first element."""
        value = self.aliases.get(value, value)
        if not (part := self.storage.parts.get(value)):
            return self.alignment(value) if value in self.aliases else WIDEST_ACCESS
        alignment = self.alignment(part.whole)
        while part.offset * value.dtype.itemsize % alignment != 0:
            alignment //= 2
        return alignment


class TwoSidedBody(FunctionBody):
    def __init__(self, out: DeviceWriter, sides: Sides, problems: Problems) -> None:
        super().__init__(out, sides.host, problems)
        self._writer, self._sides = out, sides

    def emitter_for(self, step: Step) -> Emitter | None:
        return (self._sides.device if isinstance(step.plan, Transfer) else self._sides.of(step)).find(step)

    def write_step(self, step: Step) -> None:
        with self._writer.on_side(self._sides.is_on_device(step)):
            super().write_step(step)

"""Writes the statements of one signature's C++ functions: tensors, sizes, checks and kernel calls."""

import re
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from nn2code.backends.code import CodeWriter
from nn2code.backends.cpp.literals import c_type, dtype_tag, float_literal
from nn2code.backends.cpp.program import Entry, Function, Program
from nn2code.backends.cpp.tuning.sizes import tuning_for
from nn2code.backends.manifest import BufferInfo
from nn2code.backends.names import CPP_KEYWORDS, c_string, short_name
from nn2code.backends.schedule.arena import aligned, place_in_arena, place_in_slots
from nn2code.backends.schedule.steps import Step
from nn2code.backends.schedule.storage import Buffer, Storage
from nn2code.mir import Dim, Expr, Node, Op, Value
from nn2code.mir.dims import Atom, at_most
from nn2code.mir.op import Condition
from nn2code.mir.types import HALVES

_WORD = re.compile(r'"(?:[^"\\]|\\.)*"|(?<![:.])\b[a-z_]\w*')
_DEFINITION = re.compile(r"( *)((?:const )?(?:int64_t|nn::Tensor&?) (\w+) = .*)")


@dataclass
class _Shared:
    """A variable that a later block may need. Line `place` of `lines` is kept free to put it in the frame."""

    kind: str
    name: str
    lines: list[str]
    place: int


class Writer(CodeWriter):
    """In `call` and `text`, a `str` is C++ code: text from a model must go through `c_string`.

    A tensor with a planned place is declared anew by each block that mentions it. Only sizes, and the results of If and
    Loop, pass from block to block, in a struct that is not on the stack: the frame.
    """

    indentation = "  "
    memory = "cx."
    """What has the weights and the arena."""

    def __init__(self, program: Program, storage: Storage) -> None:
        super().__init__(CPP_KEYWORDS | {"nn", "gpu", "kernels", "cx", "inputs", "outputs", "states", "frame"})
        self.program = program
        self.storage = storage
        self.step = Step([Node(Op(), (), (), ())], None)
        self.label = ""
        """The step being written, and its name in errors and profiles."""
        self.loop_depth = 0
        self.hints: dict[Value, str] = {}
        self.aliases: dict[Value, Value] = {}
        """The inputs of nested graphs, and what they stand for."""
        self.carried_slots: dict[Value, int] = {}
        """The first of the two slots of each state, and of each value that a loop carries."""
        self.results: dict[Value, tuple[int, bool]] = {}
        """The tensors that may lie in the caller's memory; see `direct_results`."""
        self.recorded: list[Value] = []
        self._is_started = False
        self._names: dict[Value, str] = {}
        self._blocks: list[Function] = []
        self._frame: dict[str, str] = {}
        self._frame_type = f"Frame{len(program.buffers)}"
        self._homes: dict[Value, tuple[str, int]] = {}
        self.place_buffers(storage.buffers)
        self.lines.append("")  # for the frame
        self.known["inputs"] = "inputs"
        self.share("inputs", "const nn::Tensor*")

    def place_buffers(self, buffers: Sequence[Buffer]) -> None:
        offsets, arena_bytes = place_in_arena(buffers)
        self.program.tensor_bytes = max(self.program.tensor_bytes, arena_bytes)
        self.program.buffers.append([_describe(buffer, offset) for buffer, offset in offsets.items()])
        self.settle(offsets, *place_in_slots(buffers))

    def settle(self, offsets: dict[Buffer, int], slots: dict[Buffer, int], slot_count: int) -> None:
        first_slot = len(self.program.slot_bytes)
        self._homes |= {buffer.owner: ("arena", offset) for buffer, offset in offsets.items()}
        self._homes |= {buffer.owner: ("slot", first_slot + slot) for buffer, slot in slots.items()}
        self.program.slot_bytes += [0] * slot_count
        self.program.has_fixed_memory &= not slots

    @property
    def is_outermost(self) -> bool:
        return len(self.facts.maps) == 1

    @contextmanager
    def block(self, hint: str) -> Iterator[None]:
        """What is written inside goes to a function of its own."""
        name = f"Run_{self.program.new_name('block', short_name(hint))}"
        self.line(f"{name}(cx, frame);")
        outer, self.lines, self.known = (self.lines, self.known), [], ChainMap()
        yield
        self._blocks.append(
            Function(f"NN2CODE_NOINLINE void {name}(nn::Context& cx, {self._frame_type}& frame)", self.lines)
        )
        self.lines, self.known = outer

    def finish(self, numbers: list[int]) -> None:
        if self._blocks:
            tensor = tuning_for(self.program.machine).bytes_per_tensor
            slot = self.program.new_slots(sum(tensor if kind == "nn::Tensor" else 8 for kind in self._frame.values()))
            self.lines[0] = f"  {self._frame_type}& frame = cx.frame<{self._frame_type}>({slot});"
        parameters = "nn::Context& cx, const nn::Tensor* inputs, nn::Tensor* outputs"
        main = Function(f"void Signature{len(self.program.entries)}({parameters})", self.lines)
        members = [f"{kind} {name};" for name, kind in self._frame.items()]
        self.program.entries.append(Entry([_tidied(each) for each in (*self._blocks, main)], members, numbers))

    def share(self, key: Hashable, kind: str) -> None:
        """Lets other blocks have the variable that `key` has here, with the value that it has now."""
        self.facts["shared", key] = _Shared(kind, self.known[key], self.lines, len(self.lines))
        self.line("")

    def recall(self, key: Hashable) -> bool:
        if key not in self.known and isinstance(shared := self.facts.get(("shared", key)), _Shared):
            self._frame[shared.name] = shared.kind
            line = shared.lines[shared.place]
            shared.lines[shared.place] = line if line.strip() else f"{line}frame.{shared.name} = {shared.name};"
            self.line(f"{'const ' * (key != 'inputs')}{shared.kind} {shared.name} = frame.{shared.name};")
            self.known[key] = shared.name
        return key in self.known

    def start(self, step: Step, label: str) -> None:
        self.step, self.label, self._is_started = step, label, False

    def context(self) -> str:
        """A kernel's first argument. In the step's first call it marks the layer's start, and names its results."""
        if self._is_started:
            return "cx"
        self._is_started = True
        first, *others = self.record(self.step.outputs) or [""]
        return f"cx.at({self.program.label(self.label)}{first and ', '}{first})" + "".join(
            f".gives({y})" for y in others
        )

    def record(self, values: Iterable[Value]) -> list[str]:
        """Gives the names of those that go into a dump."""
        chosen = list(values)[: tuning_for(self.program.machine).most_recorded_results] if self.is_outermost else []
        self.recorded += chosen
        return list(map(self.tensor, chosen))

    def include(self, header: str) -> None:
        """Names a header of `kernels/`, which then ships with its sources."""
        self.program.headers.add(f"kernels/{header}.h")

    def call(self, header: str, function: str, *arguments: object) -> None:
        self.include(header)
        texts = list(map(self.text, arguments))
        self.line(f"nn::{function}({', '.join([self.context(), *texts])});")

    def workspace(self, shared: Dim = 0, own: Dim = 0) -> None:
        """States what the step's kernel asks of `Context::workspace`, at most."""
        if not isinstance(shared, int) or not isinstance(own, int):
            self.program.has_fixed_memory = False
            return
        self.program.workspace_bytes = max(self.program.workspace_bytes, aligned(shared) + aligned(own))
        self.program.thread_bytes = max(self.program.thread_bytes, aligned(own))

    def text(self, item: object) -> str:
        match item:
            case str():
                return item
            case None:
                return "nullptr"
            case Value():
                return self.tensor(item)
            case bool() | np.bool_():
                return str(bool(item)).lower()
            case int() | np.integer():
                return str(item) if item > -(2**63) else "INT64_MIN"
            case Expr():
                return self.size(item)
            case float() | np.floating():
                return float_literal(float(item))
            case np.dtype():
                return dtype_tag(item)
            case tuple() | list():
                return f"{{{', '.join(map(self.text, item))}}}"
        raise AssertionError(f"cannot write a {type(item)}")

    def array(self, data: np.ndarray, role: str) -> str:
        """A pointer to these elements in the weights."""
        return f"{self.memory}weights<{c_type(data.dtype)}>({self._array_at(self.program.weights.add(data), role)})"

    def packed(self, key: Hashable, dtype: np.dtype, parts: Callable[[], Iterable[np.ndarray]]) -> str:
        """A pointer to arrays that are made only if nothing with this key is in the weights yet."""
        element = "uint16_t" if dtype in HALVES else c_type(dtype)
        offset = self._array_at(self.program.weights.add_parts(key, parts), "weights")
        return f"{self.memory}weights<{element}>({offset})"

    def _array_at(self, offset: int, role: str) -> str:
        owner = self.name_of(self.step.outputs[0]) if self.step.outputs else ""
        return self.program.array_at(offset, f"{owner}_{role}")

    def name_of(self, value: Value) -> str:
        if value not in self._names:
            hint = self.hints.get(value) or (value.producer.source if value.producer else value.name)
            self._names[value] = self.identifiers.new(short_name(hint))
        return self._names[value]

    def tensor(self, value: Value) -> str:
        """A tensor is declared when a block first mentions it."""
        if value in self.aliases:
            return self.tensor(self.aliases[value])
        if value.data is not None:
            offset = self._array_at(self.program.weights.add(value.data), "constant")
            return f"{self.memory}constant({dtype_tag(value.dtype)}, {self.text(value.shape)}, {offset})"
        if not self.recall(value):
            self.declare(value, self._place(value), "const nn::Tensor")
        return self.known[value]

    def flag(self, value: Value) -> str:
        """The condition of an If or a Loop."""
        return f"*{self.tensor(value)}.as<bool>()"

    def variable(self, value: Value) -> str:
        return self.tensor(value)

    def declare(self, value: Value, expression: str, kind: str = "nn::Tensor") -> None:
        self.line(f"{kind} {self.name_of(value)} = {expression};")
        self.known[value] = self.name_of(value)

    def put_input(self, value: Value, index: int) -> None:
        self._homes[value] = ("inputs", index)

    def put_in_slot(self, value: Value) -> None:
        self._homes[value] = ("slot", self.program.new_slots(value.type.size * value.dtype.itemsize))

    def _place(self, value: Value) -> str:
        if not (part := self.storage.parts.get(value)):
            home, index = self._homes[value]
            if home == "inputs" and self.recall(home):
                if ring := self.storage.rings.get(value):
                    return f"cx.in_ring(inputs[{index}], {ring.block}, {ring.period}, {self.carried_slots[value]})"
                return f"inputs[{index}]"
            owner = self.memory if home == "arena" else "cx."
            own = f"{owner}{home}({dtype_tag(value.dtype)}, {self.text(value.shape)}, {index})"
            if value not in self.results:
                return own
            return f"nn::Instance::result(cx, {', '.join(map(self.text, self.results[value]))}, {own})"
        whole, shape = self.tensor(part.whole), self.text(value.shape)
        if part.carried:
            return f"cx.extend({whole}, {shape}, {self.carried_slots[part.carried]})"
        if part.is_pitched:
            return f"{whole}.columns({self.size(part.offset)}, {self.size(value.shape[-1])})"
        if value.dtype != part.whole.dtype:
            return f"{whole}.view({dtype_tag(value.dtype)}, {shape})"
        if value.shape == part.whole.shape and part.offset == 0:
            return whole
        return f"{whole}.view({shape}{'' if part.offset == 0 else ', ' + self.size(part.offset)})"

    def spell_atom(self, atom: Atom) -> str:
        first, *rest = atom.args
        if atom.kind == "quotient" and isinstance(rest[0], int) and at_most(0, first):
            return f"({self.operand(first)} / {rest[0]})"
        function = {"quotient": "floor_div", "min": "least", "max": "most", "broadcast": "broadcast_size"}[atom.kind]
        text = self.size(first)
        for other in rest:
            text = f"nn::{function}({text}, {self.size(other)})"
        return text

    def define_size(self, atom: Atom, expression: str) -> None:
        self.line(f"const int64_t {self.known[atom]} = {expression};")
        self.share(atom, "int64_t")

    def dim_of(self, variable: str, axis: int) -> str:
        return f"{variable}.dim({axis})"

    def write_check(self, condition: Condition, layer: str) -> None:
        relation = {"==": "equal", ">=": "at_least", "stretches": "stretches"}[condition.relation]
        sizes = f"{self.size(condition.left)}, {self.size(condition.right)}"
        self.line(f"cx.require_{relation}({sizes}, {self.program.label(layer)}, {c_string(condition.what)});")


def _tidied(function: Function) -> Function:
    """Without the lines that were kept free, and with nothing unused that a compiler would warn of."""
    lines = [line for line in function.lines if line.strip()]
    uses = Counter(_WORD.findall("\n".join(lines)))
    for number, line in enumerate(lines):
        if (found := _DEFINITION.fullmatch(line)) and uses[found[3]] == 1:
            lines[number] = f"{found[1]}[[maybe_unused]] {found[2]}"
    return Function(re.sub(r" ([a-z]+)(?=[,)])", lambda name: name[0] * bool(uses[name[1]]), function.head), lines)


def _describe(buffer: Buffer, offset: int) -> BufferInfo:
    assert buffer.owner.producer and isinstance(buffer.bytes, int)
    return BufferInfo(buffer.owner.producer.source, offset, buffer.bytes, buffer.first, buffer.last)

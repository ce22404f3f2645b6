"""Decides which tensors are views, which are written in place or into a concatenation, and how long each lives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from nn2code.backends.schedule.steps import Schedule, Step
from nn2code.mir import Dim, Node, Shape, Value, ops
from nn2code.mir.dims import product, symbols_of


class Abilities(Protocol):
    """What a target's kernels can do. A pitched tensor is some of the columns of a wider one."""

    def reads_pitched(self, step: Step, x: Value) -> bool: ...

    def writes_pitched(self, step: Step) -> bool: ...

    def may_overwrite(self, step: Step) -> Sequence[Value]:
        """The inputs whose memory the first result may take."""


@dataclass(frozen=True)
class Part:
    """A tensor that lies inside another: from element `offset` on, or, if pitched, from that column of each row."""

    whole: Value
    offset: Dim = 0
    is_pitched: bool = False
    carried: Value | None = None
    """Set where it is the larger one instead: this state or carried value, with more elements appended in place."""


@dataclass(frozen=True)
class Ring:
    """A state that is a window of history, in bytes. Each run adds a block after it, and the window moves on by that.

    Its memory is `block + period + history`. What is written past the period is copied one period earlier, so that
    the window can start over there and is always in one piece.
    """

    history: int
    block: int

    @property
    def period(self) -> int:
        return (-(-self.history // self.block) + 1) * self.block


@dataclass(eq=False)
class Buffer:
    """Memory that holds one tensor and its parts, from one step to another."""

    owner: Value
    first: int
    last: int

    @property
    def bytes(self) -> Dim:
        return _bytes(self.owner)


class Storage:
    """Graph inputs, constants and the results of If and Loop have no buffer: the target keeps those."""

    def __init__(
        self,
        schedule: Schedule,
        abilities: Abilities,
        states: int = 0,
        *,
        has_rings: bool = False,
        fills_appends: bool = False,
        owned: Sequence[Value] | None = None,
    ) -> None:
        """The last `states` inputs may grow in place, and with `fills_appends` steps write straight into their ends.

        With `owned`, those inputs and all results have buffers.
        """
        self.parts: dict[Value, Part] = {}
        self.views: set[Step] = set()
        """Steps that need no kernel."""
        self.placed: dict[Node, set[int]] = {}
        """For a concatenation, the numbers of the parts that need no copy."""
        self.rings: dict[Value, Ring] = {}
        self.buffers = [Buffer(x, 0, 0) for x in owned or ()]
        self.times: dict[Step, tuple[int, int]] = {}
        """When each step starts and ends, on the buffers' clock."""
        self._abilities = abilities
        self._buffer_of = {buffer.owner: buffer for buffer in self.buffers}
        self._owns_results = owned is not None
        self._fills_appends = fills_appends
        self._time = 0
        graph = schedule.graph
        self._plan(schedule, list(zip(graph.inputs[::-1][:states], graph.outputs[::-1], strict=False)), has_rings)
        self.end = self._time

    def buffer_of(self, value: Value) -> Buffer | None:
        return self._buffer_of.get(self._root(value))

    def strides(self, value: Value) -> Shape:
        """In elements."""
        rows = value
        while (part := self.parts.get(rows)) and part.is_pitched:
            rows = part.whole
        sizes = (*value.shape[:-1], *rows.shape[-1:])
        return tuple(product(sizes[axis + 1 :]) for axis in range(value.rank))

    def _plan(self, schedule: Schedule, carried: Sequence[tuple[Value, Value]], has_rings: bool = False) -> None:
        """`carried` pairs inputs with their next values."""
        readers: dict[Value, list[Step | None]] = {value: [None] for value in schedule.graph.outputs}
        for step in schedule.steps:
            for value in step.inputs:
                readers.setdefault(value, []).append(step)
        self._find_views(schedule.steps, readers)
        self._find_appends(schedule.steps, carried)
        self._find_rings(schedule.steps, carried if has_rings else ())
        self._place_in_concats(schedule, readers)

        last_reader: dict[Value, Step | None] = {}
        for step in schedule.steps:
            last_reader.update((self._root(value), step) for value in (*step.inputs, *step.outputs))
        last_reader.update((self._root(value), None) for value in schedule.graph.outputs)

        overwritten: dict[Value, Value] = {}
        for step in schedule.steps:
            start = self._time = self._time + 1
            for inner in step.inner:
                self._plan(inner, self._carried_by(step))
            if not step.inner:
                self._overwrite_dead_input(step, last_reader, overwritten)
            for root in map(self._root, step.outputs):
                if (
                    root not in self._buffer_of
                    and root.producer
                    and (self._owns_results or not root.producer.op.graphs)
                ):
                    self.buffers.append(Buffer(root, start, start))
                    self._buffer_of[root] = self.buffers[-1]
            self.times[step] = start, self._time
            self._touch([*step.inputs, *step.outputs])
        self._time += 1
        self._touch(schedule.graph.outputs)
        self.parts.update((y, Part(dead)) for y, dead in overwritten.items())

    def _carried_by(self, step: Step) -> list[tuple[Value, Value]]:
        """A loop owns the memory of what it carries, so its body may overwrite that."""
        if not isinstance(op := step.plan, ops.Loop):
            return []
        pairs = list(zip(op.body.inputs[1 : 1 + op.carried], op.body.outputs[1:], strict=False))
        self._buffer_of |= {x: Buffer(x, 0, 0) for x, _ in pairs}
        return pairs

    def _find_appends(self, steps: Sequence[Step], carried: Sequence[tuple[Value, Value]]) -> None:
        concats = {step.outputs[0]: step for step in steps if isinstance(step.plan, ops.Concat)}
        for old, new in carried:
            if (y := _before_reshapes(new)) in concats and y not in self.parts:
                (node,), op = concats[y].nodes, concats[y].plan
                assert isinstance(op, ops.Concat)
                if _before_reshapes(node.inputs[0]) is old and product(y.shape[: op.axis]) == 1:
                    self.parts[y], self.placed[node] = Part(node.inputs[0], carried=old), {0}

    def _find_rings(self, steps: Sequence[Step], carried: Sequence[tuple[Value, Value]]) -> None:
        """The next value is the end of a concatenation that starts with the end of the state."""
        concats = {step.outputs[0]: step.nodes[0] for step in steps if isinstance(step.plan, ops.Concat)}
        for old, new in carried:
            y = self._end_of(new)
            if y not in concats or y in self.parts or self._end_of((node := concats[y]).inputs[0]) is not old:
                continue
            assert isinstance(node.op, ops.Concat)
            history, block = _bytes(old), _bytes(y) - _bytes(node.inputs[0])
            is_fixed = isinstance(history, int) and isinstance(block, int) and new.type == old.type
            if is_fixed and 0 < block < history and product(y.shape[: node.op.axis]) == 1:  # type: ignore[operator]
                self.parts[y], self.placed[node] = Part(node.inputs[0]), {0}
                self.rings[old] = Ring(history, block)  # type: ignore[arg-type]

    def _end_of(self, value: Value) -> Value:
        """The largest tensor of which this one is a view of the last elements."""
        while (part := self.parts.get(value)) and not part.is_pitched and value.dtype == part.whole.dtype:
            if part.offset + value.type.size != part.whole.type.size:
                break
            value = part.whole
        return value

    def _touch(self, values: Sequence[Value]) -> None:
        for value in values:
            if buffer := self._buffer_of.get(self._root(value)):
                buffer.last = self._time

    def _wholes(self, value: Value) -> Iterator[Part]:
        while part := self.parts.get(value):
            yield part
            value = part.whole

    def _root(self, value: Value) -> Value:
        for part in self._wholes(value):
            value = part.whole
        return value

    def _all_read_pitched(self, value: Value, readers: dict[Value, list[Step | None]]) -> bool:
        def can(step: Step) -> bool:
            is_view = step in self.views
            return self.parts[step.outputs[0]].is_pitched if is_view else self._abilities.reads_pitched(step, value)

        return all(step and can(step) for step in readers.get(value, ()))

    def _find_views(self, steps: Sequence[Step], readers: dict[Value, list[Step | None]]) -> None:
        for step in reversed(steps):
            op, y = step.plan, step.outputs[0] if step.outputs else None
            if y and isinstance(op, ops.Reshape | ops.Bitcast):
                self.parts[y] = Part(step.inputs[0])
            elif y and isinstance(op, ops.Slice) and (part := _slice_as_part(op, step.inputs[0])):
                if part.is_pitched and not self._all_read_pitched(y, readers):
                    continue
                self.parts[y] = part
            else:
                continue
            self.views.add(step)

    def _place_in_concats(self, schedule: Schedule, readers: dict[Value, list[Step | None]]) -> None:
        producers = {value: step for step in schedule.steps if not step.inner for value in step.outputs}
        for step in reversed(schedule.steps):
            is_append = step.nodes[0] in self.placed
            if not isinstance(op := step.plan, ops.Concat) or (is_append and not self._fills_appends):
                continue
            (y,), inputs = step.outputs, step.nodes[0].inputs
            is_last_axis, is_contiguous = op.axis == y.rank - 1, product(y.shape[: op.axis]) == 1
            is_pitched = not is_contiguous or any(part.is_pitched for part in self._wholes(y))
            if is_pitched and not is_last_axis:
                continue
            position: Dim = 0
            for number, x in enumerate(inputs):
                producer = producers.get(x)
                # The whole is allocated when its first part is, so its size must be known by then.
                bound = symbols_of((x.shape, tuple(schedule.graph.defines) if is_append else ()))
                known = symbols_of((self._root(y).shape, y.shape if is_append else ())) <= bound
                known = known and not (producer and producer.nodes[-1].defines)
                fits = x.type.with_dim(op.axis, 0) == y.type.with_dim(op.axis, 0) and x not in self.parts
                can = producer and (
                    not is_pitched or self._abilities.writes_pitched(producer) and self._all_read_pitched(x, readers)
                )
                if known and fits and can:
                    self.parts[x] = Part(y, position * product(y.shape[op.axis + 1 :]), is_pitched)
                    self.placed.setdefault(step.nodes[0], set()).add(number)
                position += x.shape[op.axis]

    def _overwrite_dead_input(
        self, step: Step, last_reader: dict[Value, Step | None], overwritten: dict[Value, Value]
    ) -> None:
        if step in self.views or not step.outputs or (y := step.outputs[0]) in self.parts or y in self._buffer_of:
            return
        inputs = step.inputs
        roots = list(map(self._root, inputs))

        def is_free(x: Value, root: Value) -> bool:
            buffer = self._buffer_of.get(root)
            is_dead = buffer and last_reader[root] is step and roots.count(root) == 1
            return bool(buffer and is_dead and x.dtype == y.dtype and _bytes(x) == _bytes(y) == buffer.bytes)

        free = [x for x, root in zip(inputs, roots, strict=True) if is_free(x, root)]
        if free and (x := next((x for x in self._abilities.may_overwrite(step) if x in free), None)):
            self._buffer_of[y] = self._buffer_of[self._root(x)]
            overwritten[y] = self._buffer_of[y].owner


def _bytes(value: Value) -> Dim:
    return value.type.size * value.dtype.itemsize


def _before_reshapes(value: Value) -> Value:
    while value.producer and isinstance(value.producer.op, ops.Reshape):
        value = value.producer.inputs[0]
    return value


def _slice_as_part(op: ops.Slice, x: Value) -> Part | None:
    cut = [axis for axis in range(x.rank) if (op.starts[axis], op.shape[axis]) != (0, x.shape[axis])]
    if any(step != 1 and size != 1 for step, size in zip(op.steps, op.shape, strict=True)):
        return None
    if product(op.shape[: cut[-1] if cut else 0]) == 1:
        return Part(x, sum(start * product(x.shape[axis + 1 :]) for axis, start in enumerate(op.starts)))
    return Part(x, op.starts[-1], is_pitched=True) if cut == [x.rank - 1] else None

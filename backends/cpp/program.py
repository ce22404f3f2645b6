"""What all the functions of one model share: its weights, names, loops and needs."""

from dataclasses import dataclass, field

from nn2code.backends.cpp.loops.function import LoopFunction
from nn2code.backends.machines import Machine
from nn2code.backends.manifest import BufferInfo, StepInfo
from nn2code.backends.names import CPP_KEYWORDS, Identifiers, c_string, short_name
from nn2code.backends.schedule.arena import aligned
from nn2code.backends.weights import Weights
from nn2code.mir import Dim
from nn2code.mir.graph import Decoding

_LONGEST_INLINE_LABEL = 40


@dataclass
class Function:
    head: str
    lines: list[str]


@dataclass
class Entry:
    """The code of one signature."""

    functions: list[Function]
    """Its blocks, and last the function that calls them."""
    frame: list[str]
    """The members of the struct in which they hand values on."""
    recorded: list[int]
    """The numbers of the tensors in a dump, in order."""


@dataclass
class Program:
    weights: Weights
    machine: Machine
    headers: set[str] = field(default_factory=set)
    parts: set[str] = field(default_factory=set)
    """The kernels' optional parts that it uses; see `sources.with_only`."""
    steps: dict[str, StepInfo] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    initial_states: list[str] = field(default_factory=list)
    arrays: dict[int, str] = field(default_factory=dict)
    """The names of the weights, by offset."""
    labels: dict[str, str] = field(default_factory=dict)
    """The names of the constants that hold long labels."""
    loops: dict[LoopFunction, tuple[str, str]] = field(default_factory=dict)
    """Each one's name, and what its first caller computes."""
    slot_bytes: list[int] = field(default_factory=list)
    """0 where a slot's size is open."""
    tensor_bytes: int = 0
    workspace_bytes: int = 0
    thread_bytes: int = 0
    has_fixed_memory: bool = True
    buffers: list[list[BufferInfo]] = field(default_factory=list)
    """For each signature."""
    strided_axes: dict[tuple[int, int], int] = field(default_factory=dict)
    """By signature and input, how many leading axes its reader takes with the caller's strides."""
    decoding: Decoding | None = None
    _names: dict[str, Identifiers] = field(default_factory=dict)

    def new_slots(self, size: Dim, count: int = 1) -> int:
        """Slots that hold nothing but one thing of so many bytes. Gives the first."""
        self.has_fixed_memory &= isinstance(size, int)
        self.slot_bytes += [aligned(max(size, 1)) if isinstance(size, int) else 0] * count
        return len(self.slot_bytes) - count

    def new_name(self, space: str, hint: str) -> str:
        return self._names.setdefault(space, Identifiers(CPP_KEYWORDS)).new(hint)

    def array_at(self, offset: int, hint: str) -> str:
        if offset not in self.arrays:
            self.arrays[offset] = self.new_name("w", hint)
        return f"w::{self.arrays[offset]}"

    def label(self, text: str) -> str:
        """A layer's name as a C string."""
        if len(literal := c_string(text)) <= _LONGEST_INLINE_LABEL:
            return literal
        if text not in self.labels:
            self.labels[text] = self.new_name("layer", short_name(text))
        return f"layer::{self.labels[text]}"

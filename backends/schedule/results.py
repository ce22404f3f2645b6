"""Finds the outputs that may be computed in the caller's own memory, which saves copying them there."""

from nn2code.backends.loops.indexing import GATHERS
from nn2code.backends.model import LARGE_OUTPUT_BYTES
from nn2code.backends.schedule.steps import Schedule, Step
from nn2code.backends.schedule.storage import Storage
from nn2code.mir import Value, ops
from nn2code.mir.dims import at_most


def direct_results(schedule: Schedule, storage: Storage, outputs: int) -> dict[Value, tuple[int, bool]]:
    """The owners of their buffers, with each output's number, and whether the run is sure to succeed by then.

    A run that fails must have written to no output, but may have to memory that was only lent.
    """
    last_risk = max(
        (storage.times[step][1] - _fails_early(step) for step in schedule.steps if _may_fail(step)), default=0
    )
    found: dict[Value, tuple[int, bool]] = {}
    for number, y in enumerate(schedule.graph.outputs[:outputs]):
        buffer, size = storage.buffer_of(y), y.type.size * y.dtype.itemsize
        if buffer and buffer.bytes == size and not at_most(size, LARGE_OUTPUT_BYTES - 1):
            found.setdefault(buffer.owner, (number, buffer.first > last_risk))
    return found


def _may_fail(step: Step) -> bool:
    risky = (*GATHERS, ops.Check, ops.ScatterElements, ops.ScatterND, ops.RoiAlign, ops.RoiPool)
    is_fixed = all(x.type.is_static for node in step.nodes for x in (*node.inputs, *node.outputs))
    return bool(step.inner) or not is_fixed or any(isinstance(node.op, risky) for node in step.nodes)


def _fails_early(step: Step) -> bool:
    """A loop checks its indices before it starts."""
    return any(isinstance(node.op, GATHERS) for node in step.nodes)

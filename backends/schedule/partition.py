"""Orders the steps of a model that runs on two sides, so that it changes sides as seldom as it can."""

from collections.abc import Callable, Sequence

from nn2code.backends.schedule.steps import Step
from nn2code.mir import Value


def in_stages(steps: Sequence[Step], is_on_device: Callable[[Step, bool], bool]) -> list[tuple[bool, list[Step]]]:
    """Each step gets the earliest stage that it can have. Gives whether each stage is the device's, and its steps.

    `is_on_device` is also told whether the step's last input comes from there, for steps that can go either way.
    """
    stages: dict[int, list[Step]] = {}
    stage_of: dict[Value, int] = {}
    ordered = 0  # steps with open sizes keep their order, since one may define or check what the next uses
    for step in steps:
        stage = max((stage_of.get(value, 0) for value in step.inputs), default=0)
        side = is_on_device(step, stage % 2 == 1)
        is_ordered = not step.outputs or any(node.symbols() or node.defines for node in step.nodes)
        stage = max(stage, ordered) if is_ordered else stage
        stage += stage % 2 != side
        ordered = stage if is_ordered else ordered
        stages.setdefault(stage, []).append(step)
        stage_of.update(dict.fromkeys(step.outputs, stage))
    return [(stage % 2 == 1, members) for stage, members in sorted(stages.items())]

"""Decides which layers run, and which blobs are the model's inputs and outputs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nn2code.frontends.caffe.network import Layer
from nn2code.frontends.caffe.upgrade import V0_PADDING
from nn2code.frontends.caffe_shared.schema import Message
from nn2code.frontends.options import ReadOptions
from nn2code.mir import InvalidModel, Problems, Unsupported, require

# Layers that only training needs, with the number of their bottoms that are predictions. The others are labels.
TRAINING = {"Accuracy": 1, "ContrastiveLoss": 2, "MultiBoxLoss": 3, "DetectionEvaluate": 1, "HDF5Output": 1}


class Blob(NamedTuple):
    """One value of a blob: a name may be written many times."""

    name: str
    writer: int


@dataclass
class Step:
    layer: Layer
    bottoms: list[Blob]
    tops: list[Blob]


@dataclass
class Plan:
    sources: list[Step]
    """The layers that feed data in, each with only the tops that are inputs."""
    steps: list[Step]
    outputs: list[Blob]


def make_plan(layers: Sequence[Layer], options: ReadOptions, problems: Problems) -> Plan:
    steps, last = _connect([layer for layer in layers if not _is_spent_padding(layer, layers)], problems)
    sources = _sources(steps, options)
    inputs = Counter(top.name for step in sources for top in step.tops)
    for name, count in inputs.items():
        require(count == 1, f"the input {name!r} is declared twice")
    options.check_names(inputs, last)
    fed = {top for step in sources for top in step.tops}
    kept = [step for step in steps if _predictions(step.layer.spec) is None and fed.isdisjoint(step.tops)]
    if options.outputs:
        outputs = [last[name] for name in dict.fromkeys(options.outputs)]
    else:
        outputs = _outputs(steps, kept, sources, last)
    needed, run = set(outputs), []
    for step in reversed(kept):
        if not needed.isdisjoint(step.tops):
            needed.update(step.bottoms)
            run.append(step)
    for step in steps:
        spec = step.layer.spec
        if _predictions(spec) is not None and not needed.isdisjoint(step.tops):
            error = Unsupported("only training computes it", hint="name a blob before it with --output")
            problems.add(spec.type, spec.name, error)
    if not options.outputs:
        # An input that the model declares stays one, even if all that it feeds is silenced.
        declared = {top for step in sources if step.layer.spec.type == "Input" for top in step.tops}
        needed |= declared - _labels(steps)
    sources = [Step(step.layer, [], [top for top in step.tops if top in needed]) for step in sources]
    return Plan(sources, run[::-1], outputs)


def _is_spent_padding(layer: Layer, layers: Sequence[Layer]) -> bool:
    return layer.spec.type == V0_PADDING and not any(set(layer.spec.top) & set(other.spec.bottom) for other in layers)


def _connect(layers: Sequence[Layer], problems: Problems) -> tuple[list[Step], dict[str, Blob]]:
    steps: list[Step] = []
    last: dict[str, Blob] = {}
    for index, layer in enumerate(layers):
        for name in layer.spec.bottom:
            if name not in last:
                problems.add(
                    layer.spec.type, layer.spec.name, InvalidModel(f"no earlier layer writes its bottom {name!r}")
                )
        bottoms = [last.get(name, Blob(name, -1)) for name in layer.spec.bottom]
        steps.append(Step(layer, bottoms, [Blob(name, index) for name in layer.spec.top]))
        last |= {top.name: top for top in steps[-1].tops}
    return steps, last


def _sources(steps: Sequence[Step], options: ReadOptions) -> list[Step]:
    def feeds_data(layer: Message) -> bool:
        if layer.type == "DummyData":
            is_random = any(filler.type != "constant" for filler in layer.dummy_data_param.data_filler)
            return is_random or not {*options.input_dims, *options.input_values}.isdisjoint(layer.top)
        return layer.type in ("Input", "Python") or layer.type.endswith("Data")

    roots = [step for step in steps if not step.bottoms]
    # Before Caffe had Input layers, a DummyData layer often stood for the input.
    return [step for step in roots if feeds_data(step.layer.spec)] or [
        step for step in roots if step.layer.spec.type == "DummyData"
    ][:1]


def _predictions(layer: Message) -> int | None:
    """None unless only training needs the layer."""
    is_loss = layer.type.endswith("Loss") or (layer.type == "Python" and any(layer.loss_weight))
    return TRAINING.get(layer.type, 1 if is_loss else None)


def _labels(steps: Sequence[Step]) -> set[Blob]:
    """What loss and accuracy layers compare predictions with, and all that it is computed from."""
    labels: set[Blob] = set()
    for step in reversed(steps):
        if (count := _predictions(step.layer.spec)) is not None:
            labels.update(step.bottoms[count:])
        elif not labels.isdisjoint(step.tops):
            labels.update(step.bottoms)
    return labels


def _outputs(steps: Sequence[Step], kept: Sequence[Step], sources: Sequence[Step], last: dict[str, Blob]) -> list[Blob]:
    read = {bottom for step in kept for bottom in step.bottoms}
    predictions = {bottom for step in steps for bottom in step.bottoms[: _predictions(step.layer.spec) or 0]}
    excluded = read | (_labels(steps) - predictions)
    written = [step for step in sources if step.layer.spec.type == "Input"] + list(kept)
    tops = [top for step in written for top in step.tops]
    return sorted((top for top in tops if last[top.name] == top and top not in excluded), key=lambda top: top.writer)

"""`--int8`: watches the float model on samples, builds the integer one, and measures what that costs."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nn2code.arrays import Arrays, slots_of
from nn2code.frontends.options import listed
from nn2code.mir import Error, Module, Value, ops, probing
from nn2code.mir.quantising import building
from nn2code.mir.quantising.matching import find_units
from nn2code.mir.quantising.planning import Plan, Policy
from nn2code.mir.quantising.ranges import choose_encodings
from nn2code.mir.quantising.statistics import Statistics
from nn2code.mir.quantising.units import Embedding, Product, Unit
from nn2code.mir.quantising.weights import is_weights
from nn2code.mir.verifier import verify
from nn2code.quantising.report import Distance, Report, as_real, as_stored, percent
from nn2code.quantising.running import Run, running
from nn2code.quantising.samples import Samples

_RANKING_SAMPLES = 4
_HARMLESS = 0.01
_AIM = 0.9
"""Of the error that is allowed, since the layers' errors add up only roughly."""


class Calibration:
    def __init__(self, module: Module, path: Path, policy: Policy, progress: Callable[[str], None]) -> None:
        self.module, self._policy, self._progress = module, policy, progress
        (self._signature,), self.notes = module.signatures, list(module.notes)
        self._units = find_units(self._signature.graph)
        if not any(isinstance(unit, Product | Embedding) for unit in self._units):
            raise Error(
                "--int8 finds no convolution, product or embedding of float32 weights outside loops and branches",
                hint="--input-value may settle a branch, and --weights int8 reaches the products in loops",
            )
        if policy.integer_only:
            self._plan(()).require_no_floats()
        slots = slots_of(self._signature.inputs, self._signature.graph.inputs)
        if not slots:
            raise Error("--int8 needs a model with inputs to calibrate")
        self.samples = Samples(path, slots, bool(module.states), progress)
        self.notes += self.samples.notes
        self._statistics: dict[Value, Statistics] = {}

    def quantise(self, is_kept: Callable[[Sequence[str]], bool], allowed: float | None) -> tuple[Module, Report]:
        kept = [unit for unit in self._units if is_kept(unit.names)]
        self._observe(self._plan(()))
        kept += self._unbounded()
        ranking = self._rank(self._plan(kept))
        kept += [] if self._policy.avoids_floats else _not_worth_rounding(ranking)
        plan = self._plan(kept)
        ranking = {unit: error for unit, error in ranking.items() if unit in plan.units}
        with running(self.module, len(self.samples.held_out), self.notes) as (reference, reset):
            module, distances = self._build_and_measure(plan, reference)
            fewest = 1
            while allowed is not None and ranking and (error := _largest(distances)) > allowed:
                more = _worst(ranking, (_AIM * allowed / error) ** 2, fewest)
                kept, fewest = kept + more, fewest * 2
                plan = self._plan(kept)
                ranking = {unit: error for unit, error in ranking.items() if unit in plan.units}
                self._progress(f"The error is {percent(error)}: keeping {len(kept)} layers in float")
                reset()
                module, distances = self._build_and_measure(plan, reference)
        self._note_float_weights(module, kept)
        layers: dict[str, float] = {}
        for unit, error in ranking.items():
            layers[unit.names[0]] = float(np.hypot(layers.get(unit.names[0], 0), error))
        report = Report(
            len(self.samples.calibrating),
            len(self.samples.held_out),
            {name: distance.error for name, distance in distances.items()},
            {name: distance.worst for name, distance in distances.items()},
            dict(sorted(layers.items(), key=lambda item: -item[1])),
            list(dict.fromkeys(unit.names[0] for unit in kept)),
        )
        return replace(module, notes=[*dict.fromkeys(self.notes), *report.notes()]), report

    def _plan(self, kept: Collection[Unit]) -> Plan:
        return Plan(self._signature.graph, self._units, self._policy, kept)

    def _each(self, doing: str, places: Sequence[int]) -> Iterator[tuple[str, Arrays]]:
        for count, item in enumerate(self.samples.read(places), 1):
            self._progress(f"{doing}: sample {count:,} of {len(places):,}")
            yield item

    def _observe(self, plan: Plan) -> None:
        self._progress("Building the float model")
        values, places = plan.stored(), self.samples.calibrating
        self._statistics = {x: Statistics(x, len(places)) for x in values}
        probed, names = probing.with_probes(self.module, self._signature, values)
        rng = np.random.default_rng(0)
        with running(probed, len(places), self.notes) as (run, _):
            for where, sample in self._each("Calibrating", places):
                results = _run_on(run, where, sample)
                for name, seen in zip(names, self._statistics.values(), strict=True):
                    seen.add(results.pop(name), rng)

    def _unbounded(self) -> list[Unit]:
        """Those beside a tensor that no range covers."""
        bad = {x for x, seen in self._statistics.items() if not seen.is_finite}
        found = [unit for unit in self._units if not bad.isdisjoint([*unit.inputs, unit.output])]
        if found:
            message = f"on {self.samples.path}, {listed(u.names[0] for u in found)} meet NaN or values near infinity"
            if self._policy.integer_only:
                raise Error(f"{message}, which integers cannot hold")
            self.notes.append(message)
        return found

    def _rank(self, plan: Plan) -> dict[Unit, float]:
        """The outputs' error with each unit alone rounded, largest first."""
        units = [unit for unit in plan.units if not unit.keeps_grid and (unit.inputs or isinstance(unit, Embedding))]
        if not units:
            return {}
        self._progress("Building the model that ranks the layers")
        encodings = choose_encodings(plan, self._statistics)
        module = building.switched_module(self.module, plan, encodings, self._statistics, units)
        switches, places = module.signatures[0].inputs[0].name, self.samples.calibrating
        places = places[:_RANKING_SAMPLES] if module.states else places[:: -(-len(places) // _RANKING_SAMPLES)]
        samples, errors = list(self.samples.read(places)), {}
        with running(module, len(places) * len(units), self.notes) as (run, reset):

            def outputs(rounded: int) -> list[Arrays]:
                reset()
                return [_run_on(run, where, {switches: np.arange(len(units)) == rounded, **x}) for where, x in samples]

            exact = outputs(-1)
            for i, unit in enumerate(units):
                self._progress(f"Ranking the layers: {i + 1:,} of {len(units):,}")
                distances = {name: Distance() for name in exact[0]}
                for got, want in zip(outputs(i), exact, strict=True):
                    _compare(distances, got, want)
                errors[unit] = _largest(distances)
        return dict(sorted(errors.items(), key=lambda item: -item[1]))

    def _build_and_measure(self, plan: Plan, reference: Run) -> tuple[Module, dict[str, Distance]]:
        self._progress("Building the integer model")
        module = building.integer_module(self.module, plan, choose_encodings(plan, self._statistics), self._statistics)
        verify(module, "quantising")
        (signature,), distances = module.signatures, {port.name: Distance() for port in self._signature.outputs}
        with running(module, len(self.samples.held_out), self.notes) as (run, _):
            for where, sample in self._each("Measuring the error", self.samples.held_out):
                want, got = _run_on(reference, where, sample), _run_on(run, where, as_stored(sample, signature.inputs))
                _compare(distances, as_real(got, signature.outputs, want), want)
        return module, distances

    def _note_float_weights(self, module: Module, kept: Collection[Unit]) -> None:
        known = {name for unit in kept for name in unit.names}
        nodes = (node for node in module.signatures[0].graph.walk() if node.source not in known)
        products = (node for node in nodes if isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.MatMul))
        if left := dict.fromkeys(node.source for node in products if any(map(is_weights, node.inputs))):
            self.notes.append(
                f"{listed(left, most=5)} stay in float: they are in a loop or a branch, or have no integer form"
            )


def _run_on(run: Run, where: str, sample: Arrays) -> Arrays:
    try:
        return run(sample)
    except Error as error:
        raise Error(f"{where}: the model fails on it: {error.message}") from error


def _compare(distances: dict[str, Distance], got: Arrays, want: Arrays) -> None:
    for name, distance in distances.items():
        distance.add(got[name], want[name])


def _largest(distances: dict[str, Distance]) -> float:
    return max(distance.error for distance in distances.values())


def _not_worth_rounding(ranking: dict[Unit, float]) -> list[Unit]:
    """Those that save no weights, and yet do more harm than any layer that does."""
    worst = max((error for unit, error in ranking.items() if isinstance(unit, Product | Embedding)), default=0)
    return [unit for unit, error in ranking.items() if error > max(worst, _HARMLESS)]


def _worst(ranking: dict[Unit, float], share: float, fewest: int) -> list[Unit]:
    """The first units, without which the others' squared errors add up to `share` of all."""
    squares = np.array(list(ranking.values())) ** 2
    rest = squares.sum() - np.cumsum(squares)
    return list(ranking)[: max(int((rest > share * squares.sum()).sum()) + 1, fewest)]

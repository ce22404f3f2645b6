"""Chooses each tensor's range, and how far to equalise its channels, for the least squared error."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nn2code.mir.graph import Value
from nn2code.mir.quantising.encoding import Encoding, grid_over
from nn2code.mir.quantising.planning import Plan
from nn2code.mir.quantising.statistics import Statistics, channels_of
from nn2code.mir.quantising.units import UNBOUNDED, Affine, Function, Joining, Product, Unit
from nn2code.mir.types import FLOAT32

_BINS = 1024
_SHARES = np.geomspace(1, 1 / 64, 61)
"""Of the extreme on each side, that a range may end at."""
_CLIPPING_WEIGHT = 4
"""Clipping errs one way and in the largest values, so it does more harm than noise of the same size."""
_STRENGTHS = (0.25, 0.5, 0.75)
"""The powers of each channel's range that are tried as its factor. All of it would leave no room for other inputs."""
_NARROWEST_CHANNEL = 1 / 128
_HEADROOM, _DENSE, _WIDE, _RECTIFIED = 1.5, 0.5, 0.95, 0.5
_FLAT = 1e-3
"""Of a function's typical result."""
_LEAST_GAIN = 2
"""Equalising must halve the noise, since it clips inputs that use the channels otherwise than the samples did."""
_COSTLY_SAVING = 3e-4
"""A function of equalised channels is slower than one table, or needs a table for each."""
_MOST_TABLES = 128


def choose_encodings(plan: Plan, statistics: Mapping[Value, Statistics]) -> dict[Value, Encoding]:
    chooser = _Chooser(plan, statistics)
    found: dict[Value, Encoding] = {}
    for group in _groups(plan):
        found |= chooser.encodings(group)
    # What only a concatenation reads is written on its grid at once.
    for unit in reversed(plan.units):
        for x in unit.inputs if isinstance(unit, Joining) else ():
            while len(plan.readers(x)) == 1 and (maker := plan.makers.get(x)) and maker.keeps_grid:
                x = maker.inputs[0]
            if len(plan.readers(x)) == 1 and not (x in plan.makers and plan.makers[x].own_grid):
                found[x] = found[unit.output]
    for unit in plan.units:
        if unit.keeps_grid:
            found[unit.output] = found[unit.inputs[0]]
    return found


def _groups(plan: Plan) -> list[list[Value]]:
    """The tensors that must have the same factors."""
    groups = {x: [x] for x in plan.stored()}
    for unit in plan.units:
        for x in unit.inputs if unit.factors == "passes" else ():
            if (joined := groups[unit.output]) is not (other := groups[x]):
                other += joined
                groups |= dict.fromkeys(joined, other)
    return list({id(group): group for group in groups.values()}.values())


class _Chooser:
    def __init__(self, plan: Plan, statistics: Mapping[Value, Statistics]) -> None:
        self._plan, self._statistics = plan, statistics

    def encodings(self, group: Sequence[Value]) -> dict[Value, Encoding]:
        plan, fixed, tensors = self._plan, {}, []
        for x in group:
            maker = plan.makers.get(x)
            if maker and maker.own_grid and not plan.gives_floats(maker):
                fixed[x] = Encoding(maker.own_grid)
            elif not (maker and maker.keeps_grid):
                tensors.append(self._tensor(x))
        plain_cost, plain = _trial(tensors, None)
        if fixed or (saving := self._least_saving(group)) >= plain_cost:
            return fixed | plain
        widths = np.max([tensor.widths() for tensor in tensors], 0).clip(_NARROWEST_CHANNEL)
        trials = [_trial(tensors, (widths**strength).astype(FLOAT32)) for strength in _STRENGTHS]
        cost, best = min(trials, key=lambda trial: trial[0])
        return best if cost * _LEAST_GAIN + saving < plain_cost else plain

    def _tensor(self, x: Value) -> "_Tensor":
        readers, function, seen = self._final_readers(x), None, self._statistics[x]
        products = [unit for unit in readers if isinstance(unit, Product)]
        if len(readers) == 1 and isinstance(readers[0], Function):
            function, readers = readers[0], self._final_readers(readers[0].output)
        variances = function(seen.rows).var(0) if function else seen.variances
        return _Tensor(x, seen, sum(_importance(unit, variances) for unit in readers or [None]), function, products)

    def _least_saving(self, group: Sequence[Value]) -> float:
        """The noise that equalising these must save to be worth while."""
        plan = self._plan
        edges = {*plan.graph.inputs, *plan.graph.outputs} if plan.policy.integer_only else set()
        makers = [unit for x in group if (unit := plan.makers.get(x)) and not plan.gives_floats(unit)]
        units = makers + [unit for x in group for unit in plan.readers(x) if unit]
        if channels_of(group[0]) == 1 or edges.intersection(group) or any(unit.factors == "blocks" for unit in units):
            return np.inf
        # The bounds of a clamp are the same steps in all channels, which is right only for a bound of 0.
        if any(unit.bounds != UNBOUNDED and unit.bounds[0] != 0 for unit in makers):
            return np.inf
        has_tables = plan.policy.avoids_floats and any(isinstance(unit, Function) for unit in units)
        if has_tables and channels_of(group[0]) > _MOST_TABLES:
            return np.inf
        return _COSTLY_SAVING if any(unit.equalises_dearly for unit in units) else 0

    def _final_readers(self, x: Value) -> list[Unit | None]:
        """Past those that hand its channels on as they are."""
        found: list[Unit | None] = []
        for unit in self._plan.readers(x):
            if unit and unit.keeps_grid:
                found += self._final_readers(unit.output) if unit.factors == "passes" else [None]
            else:
                found.append(unit)
        return found


class _Tensor:
    """Values of one tensor, each with what its squared error costs, as a share of the readers' signal."""

    def __init__(
        self,
        value: Value,
        seen: Statistics,
        importance: ArrayLike,
        function: Function | None,
        products: Sequence[Product],
    ) -> None:
        """With a `function`, the importance is that of its result's channels."""
        self.value, self._seen, self._products = value, seen, products
        rows, shares = seen.weighted()
        self._rows, slopes = _through(function, rows) if function else (rows, 1)
        self._weights = shares * np.square(slopes) * importance

    def widths(self) -> np.ndarray:
        """The share of the whole tensor's range that each channel needs.

        One that is mostly off waits for something that the samples may lack, so it needs what the wide ones do.
        """
        reach, bulk = np.abs(self._rows).max(0), self._rows[: len(self._seen.rows)]
        is_rectified = -self._rows.min() < _RECTIFIED * self._rows.max()
        idle = 1 - (bulk > 0 if is_rectified else bulk != 0).mean(0) / _DENSE
        needed = _HEADROOM * np.maximum(reach, idle * np.quantile(reach, _WIDE))
        return np.asarray((needed / (reach.max() or 1)).clip(max=1))

    def encoded(self, factors: np.ndarray | None) -> tuple[float, Encoding]:
        stretch = np.ones(self._seen.channels, FLOAT32) if factors is None else factors
        noise, low, high = best_range(self._rows / stretch, self._weights * stretch**2)
        noise += sum(_weight_noise(unit, self._seen, stretch) for unit in self._products)
        return noise, Encoding(grid_over(low, high), factors)


def _trial(tensors: Sequence[_Tensor], factors: np.ndarray | None) -> tuple[float, dict[Value, Encoding]]:
    found = {tensor.value: tensor.encoded(factors) for tensor in tensors}
    return sum(noise for noise, _ in found.values()), {x: encoding for x, (_, encoding) in found.items()}


def _through(function: Function, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values clipped where the function has gone flat, and its slope at each."""
    places = np.linspace(min(values.min(), 0), max(values.max(), 1e-12), 8 * _BINS)
    results = function(places)
    flat = _FLAT * np.sqrt(np.square(function(values)).mean())
    first, last = (max(int((np.abs(side - side[0]) > flat).argmax()) - 1, 0) for side in (results, results[::-1]))
    slopes = np.abs(np.gradient(results, places[1] - places[0]))
    # Far out, a small slope still adds up over the distance that clipping would take.
    slopes = np.interp(values, places, np.maximum(slopes, slopes[first : len(places) - last].mean() / 4))
    return values.clip(min(places[first], 0), max(places[-1 - last], 0)), slopes


def _importance(reader: Unit | None, variances: np.ndarray) -> np.ndarray:
    """What a squared error in each channel costs, as a share of the reader's signal."""
    weights = reader.importance if isinstance(reader, Product) else np.ones(len(variances))
    if isinstance(reader, Affine) and reader.gain.size == reader.gain.shape[-1]:
        weights = weights * reader.gain.ravel() ** 2
    return np.asarray(weights / (weights @ variances or 1))


def _weight_noise(unit: Product, seen: Statistics, stretch: np.ndarray) -> float:
    """What rounding the weights adds once they have taken the factors in, as a share of the signal."""
    steps = (unit.peaks * unit.by_input(stretch)[:, 0]).max(-1) / 127
    spread = unit.by_input(seen.variances / stretch**2).sum((1, 2, 3), np.float64) * unit.filters.shape[2]
    return float((steps.astype(np.float64) ** 2).sum(1) @ spread / 12 / (unit.importance @ seen.variances or 1))


def best_range(values: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """The least weighted squared error of 256 steps, and their ends."""
    lowest, highest = min(float(values.min()), 0), max(float(values.max()), 0)
    if highest - lowest < 1e-30:
        return 0, 0, 0
    width = (highest - lowest) / _BINS
    bins = np.rint((values - lowest) / width).astype(np.intp).ravel()
    mass = np.bincount(bins, np.where(values == 0, 0, weights).ravel(), _BINS + 1)  # zero is exact
    centres, lows, highs = lowest + width * np.arange(_BINS + 1), lowest * _SHARES, highest * _SHARES
    below, above = ((beyond.clip(0) ** 2) @ mass for beyond in (lows[:, None] - centres, centres - highs[:, None]))
    rounding = ((highs - lows[:, None]) / 255) ** 2 / 12 * mass.sum()
    errors = rounding + _CLIPPING_WEIGHT * (below[:, None] + above)
    i, j = np.unravel_index(errors.argmin(), errors.shape)
    return float(errors[i, j]), float(lows[i]), float(highs[j])

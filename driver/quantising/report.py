"""How far a quantised model is from the float one. A folder keeps this as quantisation.json."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from nn2code.arrays import Arrays
from nn2code.frontends.options import listed
from nn2code.mir import Error
from nn2code.mir.types import is_float

FILE_NAME = "quantisation.json"
_LAYERS_SHOWN = 5


@dataclass
class Distance:
    """The norm of the difference over that of the float model's result; for integers, the share that differ."""

    difference: float = 0
    size: float = 0
    worst: float = 0
    is_count: bool = False

    @property
    def error(self) -> float:
        ratio = self.difference / self.size if self.size else float(self.difference > 0)
        return ratio if self.is_count else math.sqrt(ratio)

    def add(self, got: np.ndarray, want: np.ndarray) -> Self:
        """A result of another shape, or with other infinities, is wholly wrong."""
        self.is_count, x, y = not is_float(want.dtype), got.astype(np.float64), want.astype(np.float64)
        counts = np.abs(y) < 1e18  # not a mask's values
        size = y.size if self.is_count else float(np.square(y[counts]).sum())
        if x.shape != y.shape or not np.array_equal(np.abs(x) < 1e18, counts):
            size = difference = size or 1
        else:
            difference = float((got != want).sum() if self.is_count else np.square(x[counts] - y[counts]).sum())
        self.worst = max(self.worst, Distance(difference, size, is_count=self.is_count).error)
        self.difference, self.size = self.difference + difference, self.size + size
        return self


def as_stored(inputs: Arrays, ports: Sequence[Any]) -> Arrays:
    """Floats as the bytes that an integer-only model takes."""
    grids = {port.name: port for port in ports if port.scale and inputs[port.name].dtype == np.float32}
    steps = {name: np.rint(inputs[name] / np.float32(port.scale)) + port.zero_point for name, port in grids.items()}
    return inputs | {name: np.asarray(x).clip(-128, 127).astype(np.int8) for name, x in steps.items()}


def as_real(outputs: Arrays, ports: Sequence[Any], like: Arrays) -> Arrays:
    """An integer-only model's bytes as the floats that they stand for."""
    grids = [port for port in ports if port.scale and port.name in like and is_float(like[port.name].dtype)]
    return outputs | {p.name: (outputs[p.name].astype(np.float32) - p.zero_point) * np.float32(p.scale) for p in grids}


def percent(error: float) -> str:
    return f"{float(f'{error * 100:.2g}'):g}%"


@dataclass
class Report:
    calibrated_on: int
    measured_on: int
    errors: dict[str, float]
    """Of each output, over the samples that were set aside."""
    worst_errors: dict[str, float]
    """Of each output, in any one of them."""
    layers: dict[str, float]
    """The error that each layer makes when it alone is quantised, largest first."""
    kept_in_float: list[str] = field(default_factory=list)

    def notes(self) -> list[str]:
        samples = f"{self.measured_on} sample{'s' * (self.measured_on > 1)} not calibrated on"
        lines = [
            f"output {name!r} is {percent(error)} from the float model's on {samples}, "
            f"and {percent(self.worst_errors[name])} at worst"
            for name, error in self.errors.items()
        ]
        if shown := [f"{name!r} ({percent(error)})" for name, error in self.layers.items()][:_LAYERS_SHOWN]:
            lines.append(f"the layers that add the most error are {', '.join(shown)}; see --keep-float and --max-error")
        return lines + [f"kept in float: {listed(self.kept_in_float)}"] * bool(self.kept_in_float)

    def write(self, folder: Path) -> None:
        (folder / FILE_NAME).write_text(json.dumps(asdict(self), indent=1) + "\n", "utf-8", newline="\n")

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls(**json.loads((folder / FILE_NAME).read_bytes()))
        except OSError:
            raise Error(f"{folder} was not converted with --int8: it has no {FILE_NAME}") from None
        except (ValueError, TypeError) as error:
            raise Error(f"{folder / FILE_NAME} is damaged: {error}") from None

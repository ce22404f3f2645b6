"""When two arrays count as equal."""

from dataclasses import dataclass

import numpy as np

from nn2code.mir.types import BFLOAT16, FLOAT16, is_float


@dataclass(frozen=True)
class Comparison:
    matches: bool
    largest_error: float | None
    """None if it is not a number, or the types differ."""
    summary: str


@dataclass(frozen=True)
class Tolerance:
    """A float matches if `abs(got - want) <= atol + rtol * abs(want)`, and an integer if it is within `atol`.

    Without an `atol`, integers must be equal, and floats get a share of the tensor's largest magnitude: a sum's
    rounding error follows the size of its terms, not of its result.
    """

    rtol: float | None = None
    atol: float | None = None
    narrowest: np.dtype | None = None
    """The 16-bit type that the model computes or stores in, if any."""
    looseness: int = 1
    """Multiplies the default tolerance of float32."""

    def compare(self, got: np.ndarray, want: np.ndarray) -> Comparison:
        if got.dtype != want.dtype or got.shape != want.shape:
            return Comparison(False, None, f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
        errors, allowed = self._errors(got.ravel(), want.ravel())
        wrong = np.flatnonzero(~(errors <= allowed))
        largest = float(errors.max(initial=0))
        finite = largest if np.isfinite(largest) else None
        if not wrong.size:
            exact = "exact" if want.size else "empty"
            return Comparison(True, finite, f"largest error {largest:.2g}" if largest else exact)
        worst = wrong[np.argmax(errors[wrong])]
        place = [int(i) for i in np.unravel_index(worst, want.shape)]
        summary = (
            f"{wrong.size:,} of {want.size:,} values differ; {place} is {got.flat[worst]!s}, not {want.flat[worst]!s}"
        )
        return Comparison(False, finite, summary)

    def _errors(self, got: np.ndarray, want: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        if not is_float(want.dtype):
            # Unsigned, so that the gap is exact for 64-bit values too.
            gaps = np.maximum(got, want).astype(np.uint64) - np.minimum(got, want).astype(np.uint64)
            return gaps, 0 if want.dtype == bool else self.atol or 0
        x, y = got.astype(np.float64), want.astype(np.float64)
        with np.errstate(all="ignore"):
            return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.abs(x - y)), self.allowed(want)

    def allowed(self, want: np.ndarray) -> np.ndarray:
        """The largest error of each float."""
        kinds = (want.dtype, self.narrowest or want.dtype)
        single = (1e-3 * self.looseness, 1e-4 * self.looseness)
        rtol, share = (5e-2, 5e-2) if BFLOAT16 in kinds else (1e-2, 1e-2) if FLOAT16 in kinds else single
        sizes = np.nan_to_num(np.abs(want.astype(np.float64)), posinf=0)
        # A mask's -1e30 says nothing about the size of the other values.
        scale = np.max(sizes, initial=0, where=sizes < 1e9)
        atol = share * max(scale, 1e-3) if self.atol is None else self.atol
        return np.asarray(atol + (rtol if self.rtol is None else self.rtol) * sizes)

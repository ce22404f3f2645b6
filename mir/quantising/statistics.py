"""What calibration keeps of a tensor. Its size does not grow with the number of samples."""

from functools import cached_property

import numpy as np

from nn2code.mir.graph import Value

_KEPT_VALUES, _FEWEST_ROWS, _KEPT_EXTREMES = 1 << 17, 256, 16


def channels_of(value: Value) -> int:
    """The size of its last axis. An open one counts as one channel."""
    return value.shape[-1] if value.rank and isinstance(value.shape[-1], int) else 1


class Statistics:
    """Random rows of channels show the bulk of the values; each channel's extremes in each sample show the tails."""

    def __init__(self, value: Value, samples: int) -> None:
        self.channels, self.count = channels_of(value), 0
        self.lows = self.highs = np.zeros((1, self.channels), np.float32)
        self.is_finite = True
        self._rows_a_sample = max(_KEPT_VALUES // self.channels, _FEWEST_ROWS) / samples
        self._room = 1.0
        self._rows: list[np.ndarray] = []

    def add(self, array: np.ndarray, rng: np.random.Generator) -> None:
        rows = array.reshape(-1, self.channels)
        self._room += self._rows_a_sample
        if not len(rows):
            return
        low, high = rows.min(0), rows.max(0)
        self.is_finite &= bool(max(-low.min(), high.max()) < 1e18)  # whose square is finite; a mask's is not
        self.lows = np.sort(np.vstack([self.lows, low]), 0)[:_KEPT_EXTREMES]
        self.highs = np.sort(np.vstack([self.highs, high]), 0)[-_KEPT_EXTREMES:]
        taken = min(int(self._room), len(rows))
        self._rows.append(rows[rng.choice(len(rows), taken, replace=False)])
        self._room, self.count = self._room - taken, self.count + len(rows)

    @cached_property
    def rows(self) -> np.ndarray:
        self._rows = [np.concatenate(self._rows or [self.lows])]
        return self._rows[0]

    @cached_property
    def means(self) -> np.ndarray:
        return self.rows.mean(0, np.float64)

    @cached_property
    def variances(self) -> np.ndarray:
        return self.rows.var(0, np.float64)

    def weighted(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and the share of all rows that each stands for."""
        extremes = np.vstack([self.lows, self.highs])
        shares = np.repeat([1 / len(self.rows), 1 / max(self.count, 1)], [len(self.rows), len(extremes)])
        return np.vstack([self.rows, extremes]), shares[:, None]

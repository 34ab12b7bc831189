"""The scored test rows of one line of a table, over its seeds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from harness.metrics.decisions import Floats

LARGEST_DROP = 0.05


@dataclass(frozen=True)
class Sample:
    """Rows of a class weigh the same, so every weighted metric needs only `rate`."""

    legitimate: Floats  # scores, as (seeds, rows)
    fraud: Floats
    false_alarms: NDArray[np.int64]  # counts, a seed each
    caught: NDArray[np.int64]
    rate: float  # the weighted share of fraud
    legitimate_sampled: bool

    @cached_property
    def sizes(self) -> tuple[int, int]:
        return self.legitimate.shape[1], self.fraud.shape[1]

    @cached_property
    def sorted_legitimate(self) -> Floats:
        return np.sort(self.legitimate)

    def precision(self, recall: Floats, false_rate: Floats) -> Floats:
        true = self.rate * recall
        return ratio(true, true + (1 - self.rate) * false_rate)

    def precision_drop(self, legitimate_rows: int) -> float:
        """What one more false alarm among so many legitimate rows would cost the worst-hit seed."""
        recall, false_rate = self.caught / self.sizes[1], self.false_alarms / self.sizes[0]
        after = self.precision(recall, false_rate + 1 / legitimate_rows)
        return float((self.precision(recall, false_rate) - after).max())

    def shortfall(self, drop: Callable[[int], float]) -> str:
        """Empty if the rows support a figure; otherwise how many legitimate rows would."""
        needed = self.sizes[0]
        if not self.legitimate_sampled or drop(needed) <= LARGEST_DROP:
            return ""
        while drop(needed) > LARGEST_DROP:
            needed = int(needed * 1.1) + 1
        step = 10 ** max(0, len(str(needed)) - 2)
        return f"needs about {-(-needed // step) * step:,} legitimate test rows"


def ratio(top: Floats, bottom: Floats) -> Floats:
    """Zero where there is nothing to divide by, as in scikit-learn."""
    return np.asarray(top / np.where(bottom > 0, bottom, 1))

"""The difference between two methods on the same rows and seeds."""

from typing import NamedTuple

import numpy as np
from scipy import special

from harness.evaluation.intervals import TAIL, Estimate, total_variance


class Difference(NamedTuple):
    value: float
    below: float  # how far its interval reaches, for each unit of Student's t
    above: float
    freedom: float
    widest: float  # that two values of the metric can differ by

    def interval(self, comparisons: int = 1) -> tuple[float, float]:
        """95% for all of so many comparisons at once, by Bonferroni's inequality."""
        units = float(special.stdtrit(self.freedom, 1 - TAIL / comparisons))
        low = max(-self.widest, self.value - units * self.below)
        high = min(self.widest, self.value + units * self.above)
        return low, high

    def sign(self, comparisons: int) -> int:
        """0 where the two cannot be told apart."""
        low, high = self.interval(comparisons)
        return (low > 1e-12) - (high < -1e-12)


def difference(first: Estimate, second: Estimate) -> Difference:
    """Zou and Donner's method: each side's own skewed interval, joined by their correlation.

    Near 1 a plain interval around the difference is too narrow, as it is around one ROC-AUC.
    """
    assert first.sources and second.sources
    sources = first.sources(), second.sources()
    (one, one_freedom), (other, other_freedom) = map(total_variance, sources)
    variance, freedom = total_variance(a - b for a, b in zip(*sources, strict=True))
    shared = (one + other - variance) / (2 * (one * other) ** 0.5) if one and other else 0.0
    (down, up), (other_down, other_up) = _reach(first, one_freedom), _reach(second, other_freedom)

    def joined(a: float, b: float) -> float:
        return float(np.sqrt(max(0, a**2 + b**2 - 2 * shared * a * b)))

    value = float(sources[0][2].mean() - sources[1][2].mean())
    widest = first.limits[1] - first.limits[0]
    return Difference(value, joined(down, other_up), joined(up, other_down), freedom, widest)


def _reach(estimate: Estimate, freedom: float) -> tuple[float, float]:
    value, low, high = np.array(estimate[:3], float)
    units = special.stdtrit(freedom, 1 - TAIL)
    return (value - low) / units, (high - value) / units

"""The paired test: the difference between two methods on the same test rows and seeds."""

from typing import NamedTuple

import numpy as np
from scipy import special

from harness.evaluation.intervals import TAIL, Estimate, total_variance


class Difference(NamedTuple):
    """A paired difference. Its interval can be skewed, so each side has a standard error."""

    value: float
    error_below: float
    error_above: float
    degrees_of_freedom: float
    limit: float  # The most that two values of the metric can differ by.

    def interval(self, comparisons: int = 1) -> tuple[float, float]:
        """Return the 95% confidence interval, Bonferroni-corrected for this many comparisons."""
        t_quantile = float(special.stdtrit(self.degrees_of_freedom, 1 - TAIL / comparisons))
        low = max(-self.limit, self.value - t_quantile * self.error_below)
        high = min(self.limit, self.value + t_quantile * self.error_above)
        return low, high

    def sign(self, comparisons: int) -> int:
        """Return 1 or -1 if the difference is significantly above or below zero, and else 0."""
        low, high = self.interval(comparisons)
        return (low > 1e-12) - (high < -1e-12)


def difference(first: Estimate, second: Estimate) -> Difference:
    """Return `first` minus `second`, with an interval by Zou and Donner's method.

    The method combines the two skewed intervals through their correlation. A symmetric interval
    around the difference would be too narrow near 1, as it is around a single ROC-AUC.
    """
    assert first.sources and second.sources
    first_sources = first.sources()
    second_sources = second.sources()
    first_variance, first_degrees = total_variance(first_sources)
    second_variance, second_degrees = total_variance(second_sources)
    variance, degrees = total_variance(
        a - b for a, b in zip(first_sources, second_sources, strict=True)
    )
    correlation = 0.0
    if first_variance and second_variance:
        twice_covariance = first_variance + second_variance - variance
        correlation = twice_covariance / (2 * (first_variance * second_variance) ** 0.5)
    first_below, first_above = _standard_errors(first, first_degrees)
    second_below, second_above = _standard_errors(second, second_degrees)

    def combine(a: float, b: float) -> float:
        return float(np.sqrt(max(0, a**2 + b**2 - 2 * correlation * a * b)))

    return Difference(
        value=float(first_sources[2].mean() - second_sources[2].mean()),
        error_below=combine(first_below, second_above),
        error_above=combine(first_above, second_below),
        degrees_of_freedom=degrees,
        limit=first.limits[1] - first.limits[0],
    )


def _standard_errors(estimate: Estimate, degrees_of_freedom: float) -> tuple[float, float]:
    """Return the standard errors that the interval implies below and above the value."""
    value, low, high = np.array(estimate[:3], float)
    t_quantile = special.stdtrit(degrees_of_freedom, 1 - TAIL)
    return (value - low) / t_quantile, (high - value) / t_quantile

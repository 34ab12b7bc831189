"""95% confidence intervals for a mean over seeds.

They combine two kinds of uncertainty: which test rows were drawn, and which seeds.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from harness.data.history import Floats

TAIL = 0.025  # The probability in each tail of a 95% confidence interval.

# The three samples whose variances make up that of an estimate: the influence values of the
# independent legitimate rows (or clusters), those of the frauds, and the metric for each seed.
VarianceSources = tuple[Floats, Floats, Floats]


class Estimate(NamedTuple):
    """A metric's value and its 95% confidence interval."""

    value: float | None
    low: float | None
    high: float | None
    status: str = "ok"
    note: str = ""
    sources: Callable[[], VarianceSources] | None = None  # A paired test needs them.
    limits: tuple[float, float] = (0, 1)  # The range of values that the metric can take.

    def bounds_only(self, reason: str) -> Estimate:
        """Withhold the value and keep the interval. An empty `reason` changes nothing."""
        return self._replace(value=None, status="bound", note=reason) if reason else self


def not_applicable(reason: str) -> Estimate:
    return Estimate(None, None, None, "not applicable", reason)


def binomial_bounds(
    successes: ArrayLike, trials: float, tail: float = TAIL
) -> tuple[Floats, Floats]:
    """Return the exact (Clopper-Pearson) confidence interval of a proportion."""
    counts, inverse = np.unique(successes, return_inverse=True)
    low = np.where(counts > 0, special.betaincinv(counts, trials - counts + 1, tail), 0)
    high = np.where(counts < trials, special.betaincinv(counts + 1, trials - counts, 1 - tail), 1)
    return low[inverse], high[inverse]


def variance_of_mean(values: Floats) -> float:
    return float(values.var(ddof=1) / len(values)) if len(values) > 1 else 0.0


def total_variance(sources: Iterable[Floats]) -> tuple[float, float]:
    """Return the summed variances of the samples' means, and Satterthwaite's degrees of freedom."""
    parts = [(variance_of_mean(sample), len(sample) - 1) for sample in sources]
    variance = sum(part for part, _ in parts)
    if variance < 1e-24:
        return 0.0, np.inf
    return variance, variance**2 / sum(part**2 / max(1, degrees) for part, degrees in parts)


def mean_over_seeds(
    values: Floats,
    lows: Floats,
    highs: Floats,
    limits: tuple[float, float] = (0, 1),
    influences: Callable[[], tuple[Floats, Floats]] | None = None,
) -> Estimate:
    """Average the seeds' intervals over test rows, and widen that by a t interval over seeds."""
    mean = float(values.mean())
    t_quantile = special.stdtrit(max(1, len(values) - 1), 1 - TAIL)
    seed_margin = t_quantile * variance_of_mean(values) ** 0.5
    low = max(limits[0], float(mean - np.hypot(mean - lows.mean(), seed_margin)))
    high = min(limits[1], float(mean + np.hypot(highs.mean() - mean, seed_margin)))
    sources = None if influences is None else lambda: (*influences(), values)
    return Estimate(mean, low, high, sources=sources, limits=limits)


def mean_with_logit_interval(
    values: Floats, influences: tuple[Floats, Floats], min_standard_error: float = 0
) -> Estimate:
    """Average a metric in [0, 1] over seeds, with an interval that is symmetric in its logit.

    `min_standard_error` is on the logit scale too.
    """
    mean = float(values.mean())
    sources = (*influences, values)
    variance, degrees_of_freedom = total_variance(sources)
    smaller_class_size = min(map(len, influences))
    if not variance or not 0 < mean < 1 or smaller_class_size < 2:
        # Even with perfect separation, the test rows may have missed a small part of a class.
        unseen_share = 1 - TAIL ** (1 / smaller_class_size)
        low = mean * (1 - unseen_share)
        high = mean + (1 - mean) * unseen_share
    else:
        standard_error = max(min_standard_error, variance**0.5 / (mean * (1 - mean)))
        margin = special.stdtrit(degrees_of_freedom, 1 - TAIL) * standard_error
        low, high = special.expit(special.logit(mean) + np.array([-margin, margin]))
    return Estimate(mean, float(low), float(high), sources=lambda: sources)

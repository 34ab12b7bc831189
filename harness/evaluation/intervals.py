"""95% intervals for a mean over seeds, from the uncertainty over test rows and that over seeds."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from harness.data.history import Floats

TAIL = 0.025

# The influence on the mean of each independent legitimate row or cluster of them, the same for
# the frauds, and each seed's value.
Sources = tuple[Floats, Floats, Floats]


class Estimate(NamedTuple):
    value: float | None
    low: float | None
    high: float | None
    status: str = "ok"
    note: str = ""
    sources: Callable[[], Sources] | None = None  # of its uncertainty, for a paired comparison
    limits: tuple[float, float] = (0, 1)  # of the metric

    def bound(self, note: str) -> "Estimate":
        """If there is a note of why the rows support no figure."""
        return self._replace(value=None, status="bound", note=note) if note else self


def binomial_bounds(
    successes: ArrayLike, trials: float, tail: float = TAIL
) -> tuple[Floats, Floats]:
    """Clopper and Pearson's exact bounds."""
    counts, places = np.unique(successes, return_inverse=True)
    low = np.where(counts > 0, special.betaincinv(counts, trials - counts + 1, tail), 0)
    high = np.where(counts < trials, special.betaincinv(counts + 1, trials - counts, 1 - tail), 1)
    return low[places], high[places]


def variance_of_mean(values: Floats) -> float:
    return float(values.var(ddof=1) / len(values)) if len(values) > 1 else 0.0


def total_variance(sources: Iterable[Floats]) -> tuple[float, float]:
    """The variances add up. Also returns Satterthwaite's degrees of freedom."""
    parts = [(variance_of_mean(sample), len(sample) - 1) for sample in sources]
    if (variance := sum(part for part, _ in parts)) < 1e-24:
        return 0.0, np.inf
    return variance, variance**2 / sum(part**2 / max(1, degrees) for part, degrees in parts)


def over_seeds(
    values: Floats,
    lows: Floats,
    highs: Floats,
    limits: tuple[float, float] = (0, 1),
    influences: Callable[[], tuple[Floats, Floats]] | None = None,
) -> Estimate:
    """Each seed's interval over rows, widened by Student's t over the seeds' values."""
    mean = float(values.mean())
    margin = special.stdtrit(max(1, len(values) - 1), 1 - TAIL) * variance_of_mean(values) ** 0.5
    low, high = (
        mean - np.hypot(mean - lows.mean(), margin),
        mean + np.hypot(highs.mean() - mean, margin),
    )
    sources = None if influences is None else lambda: (*influences(), values)
    low, high = max(limits[0], float(low)), min(limits[1], float(high))
    return Estimate(mean, low, high, sources=sources, limits=limits)


def on_logit_scale(
    values: Floats, influences: tuple[Floats, Floats], least_error: float = 0
) -> Estimate:
    """For a metric in [0, 1]. `least_error` is a floor for the standard error on that scale."""
    mean, sources = float(values.mean()), (*influences, values)
    variance, freedom = total_variance(sources)
    if not variance or not 0 < mean < 1 or min(map(len, influences)) < 2:
        # Even perfect separation leaves room for a share of a class that was never drawn.
        unseen = 1 - TAIL ** (1 / min(map(len, influences)))
        low, high = mean * (1 - unseen), mean + (1 - mean) * unseen
    else:
        error = max(least_error, variance**0.5 / (mean * (1 - mean)))
        margin = special.stdtrit(freedom, 1 - TAIL) * error
        low, high = special.expit(special.logit(mean) + np.array([-margin, margin]))
    return Estimate(mean, float(low), float(high), sources=lambda: sources)

"""95% intervals for a mean over seeds, from the uncertainty over test rows and that over seeds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from harness.metrics.decisions import Floats

TAIL = 0.025


class Estimate(NamedTuple):
    value: float | None
    low: float | None
    high: float | None
    status: str = "ok"
    note: str = ""


def binomial_bounds(successes: ArrayLike, trials: int) -> tuple[Floats, Floats]:
    """Clopper and Pearson's exact bounds."""
    counts, places = np.unique(successes, return_inverse=True)
    low = np.where(counts > 0, special.betaincinv(counts, trials - counts + 1, TAIL), 0)
    high = np.where(counts < trials, special.betaincinv(counts + 1, trials - counts, 1 - TAIL), 1)
    return low[places], high[places]


def seed_variance(values: Floats) -> float:
    return float(values.var(ddof=1) / len(values)) if len(values) > 1 else 0.0


def over_seeds(
    values: Floats, lows: Floats, highs: Floats, limits: tuple[float, float] = (0, 1)
) -> Estimate:
    """Each seed's interval over rows, widened by Student's t over the seeds' values."""
    mean = float(values.mean())
    margin = special.stdtrit(max(1, len(values) - 1), 1 - TAIL) * seed_variance(values) ** 0.5
    low, high = (
        mean - np.hypot(mean - lows.mean(), margin),
        mean + np.hypot(highs.mean() - mean, margin),
    )
    return Estimate(mean, max(limits[0], float(low)), min(limits[1], float(high)))


def on_logit_scale(values: Floats, influences: tuple[Floats, Floats]) -> Estimate:
    """For a metric in [0, 1], given each legitimate row's and each fraud's influence on its mean.

    The variances add up, with Satterthwaite's degrees of freedom.
    """
    mean, fewest = float(values.mean()), min(map(len, influences))
    parts = [(seed_variance(sample), len(sample) - 1) for sample in (*influences, values)]
    variance = sum(part for part, _ in parts)
    # Even perfect separation leaves room for a share of a class that was never drawn.
    unseen = 1 - TAIL ** (1 / fewest)
    if variance < 1e-24 or not 0 < mean < 1:
        return Estimate(mean, mean * (1 - unseen), mean + (1 - mean) * unseen)
    freedom = variance**2 / sum(part**2 / max(1, degrees) for part, degrees in parts)
    margin = special.stdtrit(freedom, 1 - TAIL) * variance**0.5 / (mean * (1 - mean))
    low, high = special.expit(special.logit(mean) + np.array([-margin, margin]))
    return Estimate(mean, float(low), float(high))

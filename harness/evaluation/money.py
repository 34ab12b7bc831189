"""The money that a method saves a team, which pays for each review and can do only so many."""

from dataclasses import replace

import numpy as np

from harness.data.history import Floats
from harness.evaluation.intervals import Estimate, over_seeds
from harness.evaluation.operating import NORMAL, highest
from harness.evaluation.sample import ByClass, Sample, ratio

_NEAR_THE_CUT = (0.75, 1.25)  # of the budget


def money_saved(sample: Sample, amounts: ByClass, review_cost: float, budget: float) -> Estimate:
    """For each row: the amounts of the frauds that are reviewed, less the cost of all reviews.

    `amounts` has one for each row. `budget` is the share of all rows that can be reviewed.
    """
    wanted = _wanted(sample, amounts, review_cost)
    reviewed = _within(wanted, budget)
    rate = sample.rate
    values = _saved(reviewed, amounts.fraud, review_cost)

    # Once the budget is spent, a review also costs what the one that it displaces would save.
    cost = review_cost + _marginal_saving(wanted, amounts.fraud, review_cost, budget)
    alarm = (1 - rate) * cost
    gains = rate * reviewed.flagged.fraud * (amounts.fraud - cost[:, None])
    frauds = reviewed.clusters[1]
    # Amounts have a long tail, and one more fraud of the usual size might be caught or missed.
    usual_size = np.sqrt(np.mean((amounts.fraud - review_cost) ** 2))
    spread = NORMAL * np.hypot(
        np.sqrt([frauds.variance_of_mean(own) for own in gains]),
        rate * usual_size / frauds.effective_size(reviewed.flagged.fraud),
    )
    false_rate = reviewed.false_alarms / sample.sizes[0]
    fewest, most = reviewed.false_rate_bounds()
    estimate = over_seeds(
        values,
        values - np.hypot(spread, alarm * (most - false_rate)),
        values + np.hypot(spread, alarm * (false_rate - fewest)),
        (-np.inf, np.inf),
        lambda: sample.influences(-alarm @ reviewed.flagged.legitimate / len(alarm), gains.mean(0)),
    )
    if not (at_stake := rate * amounts.fraud.mean()):
        return estimate
    return estimate.bound(sample.shortfall(lambda rows: alarm.max() / rows / at_stake))


def _wanted(sample: Sample, amounts: ByClass, review_cost: float) -> Sample:
    """Flags on the rows whose expected loss exceeds the cost, and that loss as their score.

    An agent's own flags stand, as do those of a folder that lacks the legitimate rows' amounts.
    """
    if sample.probabilities is None or np.isnan(amounts.legitimate).any():
        return sample
    losses = ByClass(*map(np.multiply, sample.probabilities, amounts))
    return replace(sample, scores=losses, flagged=ByClass(*(own > review_cost for own in losses)))


def _within(wanted: Sample, budget: float) -> Sample:
    """Only the highest of its flags, as far as the budget goes."""
    if (_flagged_share(wanted) <= budget).all():
        return wanted
    priorities = ByClass(*map(_flags_first, wanted.flagged, wanted.scores))
    affordable = highest(replace(wanted, scores=priorities), budget)
    return replace(wanted, flagged=ByClass(*map(np.multiply, wanted.flagged, affordable)))


def _flags_first(flagged: Floats, scores: Floats) -> Floats:
    return np.where(flagged, scores, -np.inf)


def _flagged_share(sample: Sample) -> Floats:
    legitimate, fraud = (own.mean(1) for own in sample.flagged)
    return np.asarray((1 - sample.rate) * legitimate + sample.rate * fraud)


def _saved(reviewed: Sample, fraud_amounts: Floats, review_cost: float) -> Floats:
    recovered = reviewed.rate * (reviewed.flagged.fraud * fraud_amounts).mean(1)
    return np.asarray(recovered - review_cost * _flagged_share(reviewed))


def _marginal_saving(
    wanted: Sample, fraud_amounts: Floats, review_cost: float, budget: float
) -> Floats:
    """For each seed, what a review saves near the end of the budget, or 0 if some is left."""
    if not (spent := _flagged_share(wanted) > budget).any():
        return np.zeros(len(spent))
    fewer, more = (_within(wanted, factor * budget) for factor in _NEAR_THE_CUT)
    gain = _saved(more, fraud_amounts, review_cost) - _saved(fewer, fraud_amounts, review_cost)
    return np.asarray(spent * ratio(gain, _flagged_share(more) - _flagged_share(fewer)).clip(0))

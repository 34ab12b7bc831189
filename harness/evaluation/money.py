"""The money that a method saves a team that pays for each review and has a limited budget."""

from dataclasses import replace

import numpy as np

from harness.data.history import Floats
from harness.evaluation.intervals import Estimate, mean_over_seeds
from harness.evaluation.operating import NORMAL_QUANTILE, flag_top_share
from harness.evaluation.sample import ByClass, Sample, ratio

# The marginal saving of a review is measured between these multiples of the budget.
_BUDGET_FACTORS = (0.75, 1.25)


def money_saved(sample: Sample, amounts: ByClass, review_cost: float, budget: float) -> Estimate:
    """Estimate the saving per row: the amounts of reviewed frauds, minus the cost of all reviews.

    `amounts` has a value for each row. `budget` is the share of all rows that can be reviewed.
    """
    candidates = _worth_reviewing(sample, amounts, review_cost)
    reviewed = _within_budget(candidates, budget)
    fraud_rate = sample.fraud_rate
    values = _saving(reviewed, amounts.fraud, review_cost)

    # Once the budget is spent, a review also costs what the review that it displaces would save.
    full_cost = review_cost + _marginal_saving(candidates, amounts.fraud, review_cost, budget)
    alarm_cost = (1 - fraud_rate) * full_cost
    gains = fraud_rate * reviewed.flagged.fraud * (amounts.fraud - full_cost[:, None])
    fraud_clusters = reviewed.clusters[1]
    # Amounts are heavy-tailed, so allow for one more typical fraud being caught or missed.
    typical_gain = np.sqrt(np.mean((amounts.fraud - review_cost) ** 2))
    fraud_margin = NORMAL_QUANTILE * np.hypot(
        np.sqrt([fraud_clusters.variance_of_mean(seed_gains) for seed_gains in gains]),
        fraud_rate * typical_gain / fraud_clusters.effective_size(reviewed.flagged.fraud),
    )
    fpr_low, fpr_high = reviewed.fpr_bounds()
    lows = values - np.hypot(fraud_margin, alarm_cost * (fpr_high - reviewed.fpr))
    highs = values + np.hypot(fraud_margin, alarm_cost * (reviewed.fpr - fpr_low))

    def influences() -> tuple[Floats, Floats]:
        legitimate_influences = -alarm_cost @ reviewed.flagged.legitimate / len(alarm_cost)
        return sample.influences(legitimate_influences, gains.mean(0))

    estimate = mean_over_seeds(values, lows, highs, (-np.inf, np.inf), influences)
    fraud_money = fraud_rate * amounts.fraud.mean()
    if not fraud_money:
        return estimate
    note = sample.too_few_rows_note(lambda rows: alarm_cost.max() / rows / fraud_money)
    return estimate.bounds_only(note)


def _worth_reviewing(sample: Sample, amounts: ByClass, review_cost: float) -> Sample:
    """Score the rows by their expected loss, and flag those where it exceeds the review cost.

    The existing flags stay for an agent, which has no probabilities, and for an old run folder
    that lacks the amounts of the legitimate rows.
    """
    if sample.probabilities is None or np.isnan(amounts.legitimate).any():
        return sample
    losses = ByClass(*map(np.multiply, sample.probabilities, amounts, strict=True))
    flagged = ByClass(losses.legitimate > review_cost, losses.fraud > review_cost)
    return replace(sample, scores=losses, flagged=flagged)


def _within_budget(candidates: Sample, budget: float) -> Sample:
    """Keep as many of the highest-scoring flags as the budget allows."""
    if (_flagged_share(candidates) <= budget).all():
        return candidates
    priorities = ByClass(*map(_flags_first, candidates.flagged, candidates.scores, strict=True))
    affordable = flag_top_share(replace(candidates, scores=priorities), budget)
    return replace(
        candidates, flagged=ByClass(*map(np.multiply, candidates.flagged, affordable, strict=True))
    )


def _flags_first(flagged: Floats, scores: Floats) -> Floats:
    return np.where(flagged, scores, -np.inf)


def _flagged_share(sample: Sample) -> Floats:
    legitimate, fraud = (flags.mean(1) for flags in sample.flagged)
    return np.asarray((1 - sample.fraud_rate) * legitimate + sample.fraud_rate * fraud)


def _saving(reviewed: Sample, fraud_amounts: Floats, review_cost: float) -> Floats:
    recovered = reviewed.fraud_rate * (reviewed.flagged.fraud * fraud_amounts).mean(1)
    return np.asarray(recovered - review_cost * _flagged_share(reviewed))


def _marginal_saving(
    candidates: Sample, fraud_amounts: Floats, review_cost: float, budget: float
) -> Floats:
    """For each seed, return what a review saves at the end of the budget, or 0 if some is left."""
    is_spent = _flagged_share(candidates) > budget
    if not is_spent.any():
        return np.zeros(len(is_spent))
    fewer, more = (_within_budget(candidates, factor * budget) for factor in _BUDGET_FACTORS)
    gain = _saving(more, fraud_amounts, review_cost) - _saving(fewer, fraud_amounts, review_cost)
    extra_reviews = _flagged_share(more) - _flagged_share(fewer)
    return np.asarray(is_spent * ratio(gain, extra_reviews).clip(0))

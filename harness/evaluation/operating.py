"""The metrics of a model in operation: precision and recall at a review budget, and calibration."""

from dataclasses import replace
from typing import Literal

import numpy as np
from scipy import special

from harness.data.history import Floats
from harness.evaluation.intervals import (
    TAIL,
    Estimate,
    mean_over_seeds,
    mean_with_logit_interval,
    variance_of_mean,
)
from harness.evaluation.sample import MAX_DROP, ByClass, Sample

PROBABILITY_BIN_EDGES = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9])
PROBABILITY_BINS = len(PROBABILITY_BIN_EDGES) + 1
NORMAL_QUANTILE = float(special.ndtri(1 - TAIL))
_MIN_ALERTS = 3  # With fewer sampled rows within the budget, its threshold cannot be located.


def at_budget(sample: Sample, budget: float) -> tuple[Estimate, Estimate]:
    """Return the precision and recall when the top-scoring share `budget` of rows is flagged."""
    fraud_rate = sample.fraud_rate
    flagged = flag_top_share(sample, budget)
    budgeted = replace(sample, flagged=flagged)
    recalls = budgeted.recall
    # The threshold is as uncertain as the share of legitimate rows above it.
    recall_at_low_fpr, recall_at_high_fpr = (
        _recall_within(sample, budget - (1 - fraud_rate) * (bound - budgeted.fpr))
        for bound in budgeted.fpr_bounds()
    )
    low, high = budgeted.recall_bounds()
    lows = recalls - np.hypot(recalls - low, recalls - recall_at_high_fpr)
    highs = recalls + np.hypot(high - recalls, recall_at_low_fpr - recalls)

    def scaled_recall(factor: float) -> Estimate:
        return mean_over_seeds(
            factor * recalls,
            factor * lows,
            factor * highs,
            (0, factor * min(1, budget / fraud_rate)),
            lambda: sample.influences(np.zeros(sample.sizes[0]), factor * flagged.fraud.mean(0)),
        )

    recall_note = sample.too_few_rows_note(lambda rows: MAX_DROP * _MIN_ALERTS / (budget * rows))
    precision_note = budgeted.too_few_rows_note(budgeted.precision_drop) or recall_note
    precision = scaled_recall(fraud_rate / budget).bounds_only(precision_note)
    return precision, scaled_recall(1).bounds_only(recall_note)


def flag_top_share(sample: Sample, share: float) -> ByClass:
    """Flag this share of all rows, by score. Rows that tie at the threshold get a fraction."""
    thresholds = _budget_thresholds(sample, np.full(len(sample.caught), share))
    return ByClass(*(_flags_at(thresholds, scores) for scores in sample.scores))


def _budget_thresholds(sample: Sample, budgets: Floats) -> Floats:
    """For each seed, return the score at which its budget ends and the share of ties that fit."""
    row_weights = np.array([1 - sample.fraud_rate, sample.fraud_rate]) / sample.sizes
    thresholds = []
    for budget, *classes in zip(budgets.clip(0, 1), *sample.sorted_scores, strict=True):
        top_scores = [
            scores[-int(budget / weight) - 2 :]
            for scores, weight in zip(classes, row_weights, strict=True)
        ]
        candidates = np.unique(np.concatenate(top_scores))
        above = row_weights @ _counts_from(classes, candidates, "right")
        at_or_above = row_weights @ _counts_from(classes, candidates, "left")
        index = int(np.argmax(above <= budget))
        share_of_ties = (budget - above[index]) / (at_or_above[index] - above[index])
        thresholds.append((candidates[index], min(1, share_of_ties)))
    return np.array(thresholds)


def _counts_from(
    classes: list[Floats], thresholds: Floats, side: Literal["left", "right"]
) -> Floats:
    """Count each class's sorted scores above each threshold. "left" includes equal scores."""
    return np.array([len(scores) - scores.searchsorted(thresholds, side) for scores in classes])


def _flags_at(thresholds: Floats, scores: Floats) -> Floats:
    threshold, share_of_ties = np.hsplit(thresholds, 2)
    return np.asarray((scores > threshold) + (scores == threshold) * share_of_ties)


def _recall_within(sample: Sample, budgets: Floats) -> Floats:
    return np.asarray(_flags_at(_budget_thresholds(sample, budgets), sample.scores.fraud).mean(1))


def brier(sample: Sample) -> Estimate:
    """Estimate the Brier score, which is the mean squared error of the probabilities."""
    assert sample.probabilities
    legitimate_errors = (1 - sample.fraud_rate) * sample.probabilities.legitimate**2
    fraud_errors = sample.fraud_rate * (1 - sample.probabilities.fraud) ** 2
    values = legitimate_errors.mean(1) + fraud_errors.mean(1)
    influences = sample.influences(legitimate_errors.mean(0), fraud_errors.mean(0))
    return _bounded_if_few_rows(sample, mean_with_logit_interval(values, influences))


def calibration_error(sample: Sample) -> Estimate:
    """Estimate the expected calibration error: the mean gap between probability and fraud rate.

    Sampling noise inflates it, by an amount that differs between methods. The estimate therefore
    has no variance sources, which keeps it out of paired tests.
    """
    assert sample.probabilities
    design_effect = max(
        rows / clusters.effective_size()
        for rows, clusters in zip(sample.sizes, sample.clusters, strict=True)
    )
    intervals = []
    for legitimate, fraud in zip(*sample.probabilities, strict=True):
        classes = [  # Each class has its rows' bins and their weighted residuals.
            (PROBABILITY_BIN_EDGES.searchsorted(legitimate), -(1 - sample.fraud_rate) * legitimate),
            (PROBABILITY_BIN_EDGES.searchsorted(fraud), sample.fraud_rate * (1 - fraud)),
        ]
        bin_gaps = np.zeros(PROBABILITY_BINS)
        bin_variances = np.zeros(PROBABILITY_BINS)
        for bins, residuals in classes:
            contributions = residuals / len(residuals)
            bin_gaps += np.bincount(bins, contributions, PROBABILITY_BINS)
            bin_variances += np.bincount(bins, contributions**2, PROBABILITY_BINS)
        influences = sample.influences(
            *(np.sign(bin_gaps)[bins] * residuals for bins, residuals in classes)
        )
        value = np.abs(bin_gaps).sum()
        margin = NORMAL_QUANTILE * sum(map(variance_of_mean, influences)) ** 0.5
        noise_bias = np.sqrt(2 / np.pi * bin_variances * design_effect).sum()
        intervals.append((value, value - margin - noise_bias, value + margin))
    values, lows, highs = np.array(intervals).T
    return _bounded_if_few_rows(sample, mean_over_seeds(values, lows, highs))


def _bounded_if_few_rows(sample: Sample, estimate: Estimate) -> Estimate:
    """Withhold the value unless one confident false alarm is small beside missing every fraud."""
    legitimate_rate = 1 - sample.fraud_rate
    note = sample.too_few_rows_note(lambda rows: legitimate_rate / rows / sample.fraud_rate)
    if not note:
        return estimate
    _, (unseen_share,) = sample.clusters[0].bounds([0])
    high = min(1, (estimate.high or 0) + legitimate_rate * float(unseen_share))
    return estimate._replace(high=high).bounds_only(note)

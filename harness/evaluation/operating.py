"""What a team would see at work: a budget of alerts, and whether probabilities hold."""

from dataclasses import replace
from typing import Literal

import numpy as np
from scipy import special

from harness.data.history import Floats
from harness.evaluation.intervals import (
    TAIL,
    Estimate,
    on_logit_scale,
    over_seeds,
    variance_of_mean,
)
from harness.evaluation.sample import LARGEST_DROP, ByClass, Sample

EDGES = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9])  # of the probabilities' bins
NORMAL = float(special.ndtri(1 - TAIL))
_ALERTS_TO_PLACE_A_CUT = 3
_SIDES: tuple[Literal["right"], Literal["left"]] = ("right", "left")


def at_budget(sample: Sample, budget: float) -> tuple[Estimate, Estimate]:
    """Precision and recall when that share of all rows is flagged. Equal scores share the rest."""
    (legitimate_rows, frauds), rate = sample.sizes, sample.rate
    flagged = highest(sample, budget)
    cut = replace(sample, flagged=flagged)
    values, false_rate = cut.caught / frauds, cut.false_alarms / legitimate_rows
    # Where the cut falls is as unsure as the share of legitimate rows above it.
    moved = [
        _recall(sample, _flagged_within(sample, budget - (1 - rate) * (bound - false_rate)))
        for bound in cut.false_rate_bounds()
    ]
    low, high = cut.recall_bounds()
    lows = values - np.hypot(values - low, values - moved[1])
    highs = values + np.hypot(high - values, moved[0] - values)

    def scaled(factor: float) -> Estimate:
        return over_seeds(
            factor * values,
            factor * lows,
            factor * highs,
            (0, factor * min(1, budget / rate)),
            lambda: sample.influences(np.zeros(legitimate_rows), factor * flagged.fraud.mean(0)),
        )

    too_few = sample.shortfall(lambda rows: LARGEST_DROP * _ALERTS_TO_PLACE_A_CUT / (budget * rows))
    precision = scaled(rate / budget).bound(cut.shortfall(cut.precision_drop) or too_few)
    return precision, scaled(1).bound(too_few)


def highest(sample: Sample, share: float) -> ByClass:
    """1 for the rows within that share of all, by score. Equal scores share the last places."""
    cuts = _flagged_within(sample, np.full(len(sample.caught), share))
    return ByClass(*(_flagged_at(cuts, own) for own in sample.scores))


def _flagged_within(sample: Sample, budgets: Floats) -> Floats:
    """For each seed, the score at which its budget runs out, and the share of its rows that fit."""
    weights, found = np.array([1 - sample.rate, sample.rate]) / sample.sizes, []
    for budget, *classes in zip(budgets.clip(0, 1), *sample.ordered, strict=True):
        tops = [
            own[-int(budget / weight) - 2 :] for own, weight in zip(classes, weights, strict=True)
        ]
        scores = np.unique(np.concatenate(tops))
        above, from_here = (
            weights @ [len(own) - own.searchsorted(scores, side) for own in classes]
            for side in _SIDES
        )
        at = int(np.argmax(above <= budget))
        found.append((scores[at], min(1, (budget - above[at]) / (from_here[at] - above[at]))))
    return np.array(found)


def _flagged_at(cuts: Floats, scores: Floats) -> Floats:
    return np.asarray((scores > cuts[:, :1]) + (scores == cuts[:, :1]) * cuts[:, 1:])


def _recall(sample: Sample, cuts: Floats) -> Floats:
    return np.asarray(_flagged_at(cuts, sample.scores.fraud).mean(1))


def brier(sample: Sample) -> Estimate:
    assert sample.probabilities
    legitimate, fraud = sample.probabilities
    errors = (1 - sample.rate) * legitimate**2, sample.rate * (1 - fraud) ** 2
    values = errors[0].mean(1) + errors[1].mean(1)
    influences = sample.influences(errors[0].mean(0), errors[1].mean(0))
    return _if_supported(sample, on_logit_scale(values, influences))


def calibration_error(sample: Sample) -> Estimate:
    """The mean gap between probability and fraud rate, over bins of the probability."""
    assert sample.probabilities
    figures = []
    design_effect = max(
        rows / own.effective_size() for rows, own in zip(sample.sizes, sample.clusters, strict=True)
    )
    for legitimate, fraud in zip(*sample.probabilities, strict=True):
        gaps = -(1 - sample.rate) * legitimate, sample.rate * (1 - fraud)
        classes = list(
            zip((EDGES.searchsorted(legitimate), EDGES.searchsorted(fraud)), gaps, strict=True)
        )
        total, variance = (
            np.sum(
                [np.bincount(at, (own / len(own)) ** power, len(EDGES) + 1) for at, own in classes],
                0,
            )
            for power in (1, 2)
        )
        influences = sample.influences(*(np.sign(total)[at] * own for at, own in classes))
        margin = NORMAL * sum(map(variance_of_mean, influences)) ** 0.5
        # Noise only ever adds to a sum of gaps. That differs by method, so no two are compared.
        value, noise = np.abs(total).sum(), np.sqrt(2 / np.pi * variance * design_effect).sum()
        figures.append((value, value - margin - noise, value + margin))
    values, lows, highs = np.array(figures).T
    return _if_supported(sample, over_seeds(values, lows, highs))


def _if_supported(sample: Sample, estimate: Estimate) -> Estimate:
    """One sure false alarm more must be small beside the error of missing every fraud."""
    weight = 1 - sample.rate
    if not (note := sample.shortfall(lambda rows: weight / rows / sample.rate)):
        return estimate
    unseen = weight * float(sample.clusters[0].bounds([0])[1][0])
    return estimate._replace(high=min(1, (estimate.high or 0) + unseen)).bound(note)

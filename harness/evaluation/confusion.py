"""Metrics of the decisions, as functions of the weighted confusion matrix."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from harness.data.history import Floats
from harness.data.task import Rewards
from harness.evaluation.intervals import Estimate, over_seeds
from harness.evaluation.sample import Sample, ratio


class Confusion(NamedTuple):
    """Shares of all rows, by weight."""

    caught: Floats
    missed: Floats
    false_alarm: Floats
    passed: Floats

    @classmethod
    def at(cls, rate: float, recall: Floats, false_rate: Floats) -> "Confusion":
        legitimate = 1 - rate
        return cls(
            rate * recall,
            rate * (1 - recall),
            legitimate * false_rate,
            legitimate * (1 - false_rate),
        )

    def f(self, beta: float) -> Floats:
        hits = (1 + beta**2) * self.caught
        return ratio(hits, hits + beta**2 * self.missed + self.false_alarm)

    def macro_f1(self) -> Floats:
        return (self.f(1) + Confusion(*reversed(self)).f(1)) / 2

    def mcc(self) -> Floats:
        caught, missed, alarm, passed = self
        margins = (caught + alarm) * (caught + missed) * (passed + alarm) * (passed + missed)
        return ratio(caught * passed - alarm * missed, np.sqrt(margins))

    def reward(self, rewards: Rewards) -> Floats:
        return np.asarray(
            sum(share * getattr(rewards, name) for name, share in self._asdict().items())
        )


ON_RATES: dict[str, Callable[[Confusion], Floats]] = {
    "accuracy": lambda c: c.caught + c.passed,
    "recall": lambda c: ratio(c.caught, c.caught + c.missed),
    "specificity": lambda c: ratio(c.passed, c.passed + c.false_alarm),
    "false_positive_rate": lambda c: ratio(c.false_alarm, c.passed + c.false_alarm),
}
ON_PRECISION: dict[str, Callable[[Confusion], Floats]] = {
    "precision": lambda c: ratio(c.caught, c.caught + c.false_alarm),
    "f1": lambda c: c.f(1),
    "f2": lambda c: c.f(2),
    "macro_f1": Confusion.macro_f1,
    "mcc": Confusion.mcc,
}
NAMES = (*ON_RATES, *ON_PRECISION, "reward")


def of_decisions(name: str, sample: Sample, rewards: Rewards) -> Estimate:
    """Exact binomial bounds on recall and the false-positive rate, carried through a metric."""
    formula = (ON_RATES | ON_PRECISION | {"reward": lambda c: c.reward(rewards)})[name]
    payoffs = list(rewards.model_dump().values())
    limits = {"mcc": (-1, 1), "reward": (min(payoffs), max(payoffs))}.get(name, (0, 1))

    def metric(recall: Floats, false_rate: Floats) -> Floats:
        return formula(Confusion.at(sample.rate, recall, false_rate))

    legitimate_rows, frauds = sample.sizes
    recall, false_rate = sample.caught / frauds, sample.false_alarms / legitimate_rows
    recalls = sample.recall_bounds()
    false_rates = sample.false_rate_bounds()
    values = metric(recall, false_rate)
    corners = np.array([metric(r, f) for r in recalls for f in false_rates])
    if name in ON_PRECISION and (shortfall := sample.shortfall(sample.precision_drop)):
        return over_seeds(values, corners.min(0), corners.max(0), limits).bound(shortfall)

    moves = (
        np.array(
            [[metric(r, false_rate) for r in recalls], [metric(recall, f) for f in false_rates]]
        )
        - values
    )
    lows = values - np.hypot(*moves.min(1).clip(max=0))
    highs = values + np.hypot(*moves.max(1).clip(min=0))

    def influences() -> tuple[Floats, Floats]:
        slopes = (
            np.diff(moves, axis=1)[:, 0]
            / np.diff([recalls, false_rates], axis=1)[:, 0]
            / len(values)
        )
        return sample.influences(
            slopes[1] @ sample.flagged.legitimate, slopes[0] @ sample.flagged.fraud
        )

    lows, highs = np.maximum(lows, corners.min(0)), np.minimum(highs, corners.max(0))
    estimate = over_seeds(values, lows, highs, limits, influences)
    silent = int((sample.caught + sample.false_alarms == 0).sum())
    return estimate._replace(
        note=f"flags no row in {silent} of {len(values)} seeds" if silent else ""
    )

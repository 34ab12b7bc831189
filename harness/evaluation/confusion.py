"""The metrics of decisions, which are functions of the weighted confusion matrix."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from harness.data.history import Floats
from harness.data.task import Rewards
from harness.evaluation.intervals import Estimate, mean_over_seeds
from harness.evaluation.sample import Sample, ratio


class Confusion(NamedTuple):
    """A confusion matrix, as weighted shares of all rows. Its fields are those of `Rewards`."""

    caught: Floats  # True positives.
    missed: Floats  # False negatives.
    false_alarm: Floats  # False positives.
    passed: Floats  # True negatives.

    @classmethod
    def from_rates(cls, fraud_rate: float, recall: Floats, fpr: Floats) -> Confusion:
        legitimate_rate = 1 - fraud_rate
        return cls(
            fraud_rate * recall,
            fraud_rate * (1 - recall),
            legitimate_rate * fpr,
            legitimate_rate * (1 - fpr),
        )

    def f_beta(self, beta: float) -> Floats:
        hits = (1 + beta**2) * self.caught
        return ratio(hits, hits + beta**2 * self.missed + self.false_alarm)

    def macro_f1(self) -> Floats:
        classes_swapped = Confusion(*reversed(self))
        return (self.f_beta(1) + classes_swapped.f_beta(1)) / 2

    def mcc(self) -> Floats:
        caught, missed, alarm, passed = self
        margins = (caught + alarm) * (caught + missed) * (passed + alarm) * (passed + missed)
        return ratio(caught * passed - alarm * missed, np.sqrt(margins))

    def reward(self, rewards: Rewards) -> Floats:
        return np.asarray(
            sum(share * getattr(rewards, name) for name, share in self._asdict().items())
        )


RATE_METRICS: dict[str, Callable[[Confusion], Floats]] = {
    "accuracy": lambda c: c.caught + c.passed,
    "recall": lambda c: ratio(c.caught, c.caught + c.missed),
    "specificity": lambda c: ratio(c.passed, c.passed + c.false_alarm),
    "false_positive_rate": lambda c: ratio(c.false_alarm, c.passed + c.false_alarm),
}
# When fraud is rare, a single false alarm among sampled rows can move these a long way.
PRECISION_METRICS: dict[str, Callable[[Confusion], Floats]] = {
    "precision": lambda c: ratio(c.caught, c.caught + c.false_alarm),
    "f1": lambda c: c.f_beta(1),
    "f2": lambda c: c.f_beta(2),
    "macro_f1": Confusion.macro_f1,
    "mcc": Confusion.mcc,
}
NAMES = (*RATE_METRICS, *PRECISION_METRICS, "reward")


def decision_metric(name: str, sample: Sample, rewards: Rewards) -> Estimate:
    """Estimate a metric by propagating the binomial bounds on recall and false positive rate."""
    formula = (RATE_METRICS | PRECISION_METRICS | {"reward": lambda c: c.reward(rewards)})[name]
    payoffs = list(rewards.model_dump().values())
    limits = {"mcc": (-1, 1), "reward": (min(payoffs), max(payoffs))}.get(name, (0, 1))

    def metric(recall: Floats, fpr: Floats) -> Floats:
        return formula(Confusion.from_rates(sample.fraud_rate, recall, fpr))

    recall_bounds = sample.recall_bounds()
    fpr_bounds = sample.fpr_bounds()
    values = metric(sample.recall, sample.fpr)
    corners = np.array([metric(recall, fpr) for recall in recall_bounds for fpr in fpr_bounds])
    if name in PRECISION_METRICS and (note := sample.too_few_rows_note(sample.precision_drop)):
        return mean_over_seeds(values, corners.min(0), corners.max(0), limits).bounds_only(note)

    # `shifts` says how the metric moves when one rate goes to a bound: (rates, bounds, seeds).
    at_recall_bounds = [metric(recall, sample.fpr) for recall in recall_bounds]
    at_fpr_bounds = [metric(sample.recall, fpr) for fpr in fpr_bounds]
    shifts = np.array([at_recall_bounds, at_fpr_bounds]) - values
    lows = np.maximum(values - np.hypot(*shifts.min(1).clip(max=0)), corners.min(0))
    highs = np.minimum(values + np.hypot(*shifts.max(1).clip(min=0)), corners.max(0))

    def influences() -> tuple[Floats, Floats]:
        metric_ranges = np.diff(shifts, axis=1)[:, 0]
        rate_ranges = np.diff([recall_bounds, fpr_bounds], axis=1)[:, 0]
        recall_slope, fpr_slope = metric_ranges / rate_ranges / len(values)
        return sample.influences(
            fpr_slope @ sample.flagged.legitimate, recall_slope @ sample.flagged.fraud
        )

    estimate = mean_over_seeds(values, lows, highs, limits, influences)
    if seeds_without_flags := int((sample.caught + sample.false_alarms == 0).sum()):
        note = f"flags no row in {seeds_without_flags} of {len(values)} seeds"
        return estimate._replace(note=note)
    return estimate

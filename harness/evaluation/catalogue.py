"""The list of metrics, and how each is computed from its name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harness.data.task import Rewards
from harness.errors import InputError, suggest
from harness.evaluation import confusion, money, operating, ranking
from harness.evaluation.intervals import Estimate, not_applicable
from harness.evaluation.sample import ByClass, Sample

_DEFAULT_BUDGET = 0.01
_RANKING_METRICS = {
    "roc_auc": ranking.roc_auc,
    "average_precision": ranking.average_precision,
    "recall_at_1pct_fpr": ranking.recall_at_1pct_fpr,
}
_BUDGET_METRICS = ("precision_at_budget", "recall_at_budget")
_PROBABILITY_METRICS = {"brier": operating.brier, "calibration_error": operating.calibration_error}
COSTS = {"tokens_per_row": "tokens", "seconds_per_row": "seconds"}  # With their stored columns.
METRICS = (
    *_RANKING_METRICS,
    *confusion.NAMES,
    *_BUDGET_METRICS,
    "money_saved",
    *_PROBABILITY_METRICS,
    *COSTS,
)
# The metrics that each review option affects.
METRICS_BY_REVIEW_OPTION = {
    "budget": (*_BUDGET_METRICS, "money_saved"),
    "review_cost": ("money_saved",),
}
LOWER_IS_BETTER = {"false_positive_rate", *_PROBABILITY_METRICS}
NEED_CALIBRATION = {*confusion.NAMES, "money_saved", *_PROBABILITY_METRICS}


def review_options_without_effect(metrics: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each review option that none of these metrics depends on, with the reason."""
    for option, affected in METRICS_BY_REVIEW_OPTION.items():
        if set(affected).isdisjoint(metrics):
            yield option, f"it is for --metric {' or '.join(affected)}"


def check_metrics(metrics: Sequence[str]) -> None:
    for metric in metrics:
        if metric not in METRICS:
            raise InputError(f"There is no metric '{metric}'. {suggest(metric, METRICS)}")


@dataclass(frozen=True)
class MetricSettings:
    """What the reward, budget and money metrics need to know besides the scores."""

    rewards: Rewards
    budget: float | None  # The share of all rows that can be reviewed, if the user gave one.
    review_cost: float
    amounts: ByClass | None  # Of shape (rows,).


@dataclass
class MetricCalculator:
    """Computes any metric of a sample by name, except those in `COSTS`."""

    sample: Sample
    settings: MetricSettings

    def __call__(self, metric: str) -> Estimate:
        if metric in _RANKING_METRICS:
            return _RANKING_METRICS[metric](self.sample)
        if metric in _BUDGET_METRICS:
            estimate = self._at_budget[_BUDGET_METRICS.index(metric)]
            return _with_note(estimate, f"with the top {100 * self._budget:.3g}% of rows flagged")
        if metric in _PROBABILITY_METRICS:
            if self.sample.probabilities is None:
                return not_applicable("this method gives no probabilities")
            return _PROBABILITY_METRICS[metric](self.sample)
        if metric == "money_saved":
            return self._money_saved()
        return confusion.decision_metric(metric, self.sample, self.settings.rewards)

    def _money_saved(self) -> Estimate:
        amounts = self.settings.amounts
        review_cost = self.settings.review_cost
        budget = self.settings.budget
        if amounts is None:
            return not_applicable("needs a run with --amount")
        estimate = money.money_saved(self.sample, amounts, review_cost, budget or 1)
        note = f"saving per row, at a cost of {review_cost:,.2f} per review"
        if budget:
            note += f", with at most {100 * budget:.3g}% of rows reviewed"
        if self.sample.probabilities and np.isnan(amounts.legitimate).any():
            note += (
                "; rows are flagged by the rewards instead of their expected loss, because the"
                " folder lacks amounts (run its command again)"
            )
        return _with_note(estimate, note)

    @property
    def _budget(self) -> float:
        return self.settings.budget or _DEFAULT_BUDGET

    @cached_property
    def _at_budget(self) -> tuple[Estimate, Estimate]:
        return operating.at_budget(self.sample, self._budget)


def _with_note(estimate: Estimate, note: str) -> Estimate:
    return estimate._replace(note="; ".join(filter(None, [note, estimate.note])))

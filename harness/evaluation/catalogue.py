"""Every metric by name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harness.data.task import Rewards
from harness.errors import InputError, suggest
from harness.evaluation import confusion, money, operating, ranking
from harness.evaluation.intervals import Estimate
from harness.evaluation.sample import ByClass, Sample

_RANKING = {
    f.__name__: f for f in (ranking.roc_auc, ranking.average_precision, ranking.recall_at_1pct_fpr)
}
_USUAL_BUDGET = 0.01
AT_BUDGET = ("precision_at_budget", "recall_at_budget")
_OF_PROBABILITIES = {f.__name__: f for f in (operating.brier, operating.calibration_error)}
COSTS = {"tokens_per_row": "tokens", "seconds_per_row": "seconds"}
METRICS = (*_RANKING, *confusion.NAMES, *AT_BUDGET, "money_saved", *_OF_PROBABILITIES, *COSTS)
OPERATING_METRICS = {"budget": (*AT_BUDGET, "money_saved"), "review_cost": ("money_saved",)}
LOWER_IS_BETTER = {"false_positive_rate", *_OF_PROBABILITIES}
NEED_CALIBRATION = {*confusion.NAMES, "money_saved", *_OF_PROBABILITIES}


def review_options_without_effect(metrics: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each review option that none of these metrics depends on, with the reason."""
    for name, users in OPERATING_METRICS.items():
        if set(users).isdisjoint(metrics):
            yield name, f"it is for --metric {' or '.join(users)}"


def check_metrics(metrics: Sequence[str]) -> None:
    for metric in metrics:
        if metric not in METRICS:
            raise InputError(f"There is no metric '{metric}'. {suggest(metric, METRICS)}")


@dataclass(frozen=True)
class Terms:
    rewards: Rewards
    budget: float | None  # the share of all rows that can be reviewed, if the user gave one
    review_cost: float
    amounts: ByClass | None  # each as (rows,)


@dataclass
class Measurer:
    sample: Sample
    terms: Terms

    def __call__(self, metric: str) -> Estimate:
        """Any but the costs."""
        sample, terms = self.sample, self.terms
        if metric in _RANKING:
            return _RANKING[metric](sample)
        if metric in AT_BUDGET:
            return _noted(
                self._at_budget[AT_BUDGET.index(metric)],
                f"{100 * (terms.budget or _USUAL_BUDGET):.3g}% of rows flagged",
            )
        if metric in _OF_PROBABILITIES:
            if sample.probabilities is None:
                return _absent("its score is no probability")
            return _OF_PROBABILITIES[metric](sample)
        if metric != "money_saved":
            return confusion.of_decisions(metric, sample, terms.rewards)
        return self._money_saved()

    def _money_saved(self) -> Estimate:
        sample, terms = self.sample, self.terms
        if terms.amounts is None:
            return _absent("needs a run with --amount")
        estimate = money.money_saved(sample, terms.amounts, terms.review_cost, terms.budget or 1)
        note = f"for each row, at {terms.review_cost:,.2f} a review"
        if terms.budget:
            note += f", with at most {100 * terms.budget:.3g}% of rows reviewed"
        if sample.probabilities and np.isnan(terms.amounts.legitimate).any():
            note += "; flagged by the rewards, as the folder lacks amounts (run it again)"
        return _noted(estimate, note)

    @cached_property
    def _at_budget(self) -> tuple[Estimate, Estimate]:
        return operating.at_budget(self.sample, self.terms.budget or _USUAL_BUDGET)


def _noted(estimate: Estimate, note: str) -> Estimate:
    return estimate._replace(note="; ".join(filter(None, [note, estimate.note])))


def _absent(note: str) -> Estimate:
    return Estimate(None, None, None, "not applicable", note)

"""The scored test rows of one result, for all of its seeds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.data.history import Floats
from harness.evaluation.dependence import Clusters, auc_against_chance, fold_inflation

# A metric gets no value if one more false alarm among sampled rows would lower it by more.
MAX_DROP = 0.05


class ByClass(NamedTuple):
    """An array for each class, usually of shape (seeds, rows)."""

    legitimate: NDArray[Any]
    fraud: NDArray[Any]

    def select_seeds(self, positions: list[int]) -> ByClass:
        return ByClass(self.legitimate[positions], self.fraud[positions])


@dataclass(frozen=True)
class Sample:
    """Scores and decisions, split by class.

    All rows of a class have the same weight, so weighted metrics need only `fraud_rate`.
    """

    scores: ByClass
    flagged: ByClass
    fraud_rate: float  # The weighted share of fraud.
    legitimate_sampled: bool  # Whether the legitimate rows were downsampled.
    probabilities: ByClass | None = None
    groups: ByClass | None = None  # Of shape (rows,). The rows of a group are not independent.
    overlapping_folds: int = 0  # The number of folds, if they trained on each other's test rows.

    @cached_property
    def sizes(self) -> tuple[int, int]:
        """The numbers of legitimate rows and of frauds."""
        return self.scores.legitimate.shape[1], self.scores.fraud.shape[1]

    @cached_property
    def sorted_scores(self) -> ByClass:
        return ByClass(*map(np.sort, self.scores))

    @cached_property
    def false_alarms(self) -> Floats:
        """The number of flagged legitimate rows, for each seed."""
        return np.asarray(self.flagged.legitimate.sum(1))

    @cached_property
    def caught(self) -> Floats:
        """The number of flagged frauds, for each seed."""
        return np.asarray(self.flagged.fraud.sum(1))

    @property
    def recall(self) -> Floats:
        return self.caught / self.sizes[1]

    @property
    def fpr(self) -> Floats:
        """The false positive rate, for each seed."""
        return self.false_alarms / self.sizes[0]

    @cached_property
    def clusters(self) -> tuple[Clusters, Clusters]:
        """The clusters of the legitimate rows, and those of the frauds."""
        legitimate, fraud = map(Clusters, self.scores, self.groups or (None, None), strict=True)
        if not self.overlapping_folds:
            return legitimate, fraud
        inflation = fold_inflation(self.overlapping_folds, *auc_against_chance(legitimate, fraud))
        return replace(legitimate, inflation=inflation), replace(fraud, inflation=inflation)

    def influences(self, legitimate: Floats, fraud: Floats) -> tuple[Floats, Floats]:
        """Turn each row's influence on a metric into that of each independent row or cluster."""
        return self.clusters[0].jackknife(legitimate), self.clusters[1].jackknife(fraud)

    def fpr_bounds(self) -> tuple[Floats, Floats]:
        return self.clusters[0].bounds(self.false_alarms, self.flagged.legitimate)

    def recall_bounds(self) -> tuple[Floats, Floats]:
        return self.clusters[1].bounds(self.caught, self.flagged.fraud)

    def select_seeds(self, positions: list[int]) -> Sample:
        return replace(
            self,
            scores=self.scores.select_seeds(positions),
            flagged=self.flagged.select_seeds(positions),
            probabilities=self.probabilities and self.probabilities.select_seeds(positions),
        )

    def precision(self, recall: Floats, fpr: Floats) -> Floats:
        true_positives = self.fraud_rate * recall
        return ratio(true_positives, true_positives + (1 - self.fraud_rate) * fpr)

    def precision_drop(self, legitimate_rows: int) -> float:
        """Return the most precision that any seed loses to one more false alarm in so many rows."""
        before = self.precision(self.recall, self.fpr)
        after = self.precision(self.recall, self.fpr + 1 / legitimate_rows)
        return float((before - after).max())

    def too_few_rows_note(self, drop: Callable[[int], float]) -> str:
        """Say how many legitimate rows a value needs, or return "" if there are enough.

        `drop` gives the effect of one more false alarm among a number of legitimate rows.
        """
        needed = self.sizes[0]
        if not self.legitimate_sampled or drop(needed) <= MAX_DROP:
            return ""
        while drop(needed) > MAX_DROP:
            needed = int(needed * 1.1) + 1
        step = 10 ** max(0, len(str(needed)) - 2)  # Round up to two significant digits.
        rounded = -(-needed // step) * step
        return f"a point estimate needs about {rounded:,} legitimate test rows"


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Divide, taking 0 / 0 as 0, as scikit-learn's metrics do."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, 1))

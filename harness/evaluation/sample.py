"""The scored test rows of one line of a table, over its seeds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.data.history import Floats
from harness.evaluation.dependence import Clusters, against_chance, fold_inflation

LARGEST_DROP = 0.05


class ByClass(NamedTuple):
    """Each as (seeds, rows)."""

    legitimate: NDArray[Any]
    fraud: NDArray[Any]

    def of_seeds(self, seeds: list[int]) -> "ByClass":
        return ByClass(self.legitimate[seeds], self.fraud[seeds])


@dataclass(frozen=True)
class Sample:
    """Rows of a class weigh the same, so every weighted metric needs only `rate`."""

    scores: ByClass
    flagged: ByClass
    rate: float  # the weighted share of fraud
    legitimate_sampled: bool
    probabilities: ByClass | None = None
    groups: ByClass | None = None  # each as (rows,): rows of one group depend on each other
    overlapping_folds: int = 0  # if models that learnt from each other's test rows gave the scores

    @cached_property
    def sizes(self) -> tuple[int, int]:
        return self.scores.legitimate.shape[1], self.scores.fraud.shape[1]

    @cached_property
    def ordered(self) -> ByClass:
        return ByClass(*map(np.sort, self.scores))

    @cached_property
    def false_alarms(self) -> Floats:
        """A count for each seed."""
        return np.asarray(self.flagged.legitimate.sum(1))

    @cached_property
    def caught(self) -> Floats:
        return np.asarray(self.flagged.fraud.sum(1))

    @cached_property
    def clusters(self) -> tuple[Clusters, Clusters]:
        """Of the legitimate rows and of the frauds."""
        legitimate, fraud = map(Clusters, self.scores, self.groups or (None, None))
        if not self.overlapping_folds:
            return legitimate, fraud
        inflation = fold_inflation(self.overlapping_folds, *against_chance(legitimate, fraud))
        return replace(legitimate, inflation=inflation), replace(fraud, inflation=inflation)

    def influences(self, legitimate: Floats, fraud: Floats) -> tuple[Floats, Floats]:
        """From each row's influence on a metric, that of each independent unit."""
        return self.clusters[0].jackknife(legitimate), self.clusters[1].jackknife(fraud)

    def false_rate_bounds(self) -> tuple[Floats, Floats]:
        return self.clusters[0].bounds(self.false_alarms, self.flagged.legitimate)

    def recall_bounds(self) -> tuple[Floats, Floats]:
        return self.clusters[1].bounds(self.caught, self.flagged.fraud)

    def of_seeds(self, seeds: list[int]) -> "Sample":
        """`seeds` are positions."""
        return replace(
            self,
            scores=self.scores.of_seeds(seeds),
            flagged=self.flagged.of_seeds(seeds),
            probabilities=self.probabilities and self.probabilities.of_seeds(seeds),
        )

    def precision(self, recall: Floats, false_rate: Floats) -> Floats:
        true = self.rate * recall
        return ratio(true, true + (1 - self.rate) * false_rate)

    def precision_drop(self, legitimate_rows: int) -> float:
        """What one more false alarm among so many legitimate rows would cost the worst-hit seed."""
        recall, false_rate = self.caught / self.sizes[1], self.false_alarms / self.sizes[0]
        after = self.precision(recall, false_rate + 1 / legitimate_rows)
        return float((self.precision(recall, false_rate) - after).max())

    def shortfall(self, drop: Callable[[int], float]) -> str:
        """Empty if the rows support a figure; otherwise how many legitimate rows would."""
        needed = self.sizes[0]
        if not self.legitimate_sampled or drop(needed) <= LARGEST_DROP:
            return ""
        while drop(needed) > LARGEST_DROP:
            needed = int(needed * 1.1) + 1
        step = 10 ** max(0, len(str(needed)) - 2)
        return f"needs about {-(-needed // step) * step:,} legitimate test rows"


def ratio(top: Floats, bottom: Floats) -> Floats:
    """Zero where there is nothing to divide by, as in scikit-learn."""
    return np.asarray(top / np.where(bottom > 0, bottom, 1))

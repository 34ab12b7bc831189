"""Uncertainty over test rows that depend on each other: through an account, or through folds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from harness.data.history import Floats
from harness.evaluation.intervals import TAIL, binomial_bounds, variance_of_mean

_SIDES: tuple[Literal["left"], Literal["right"]] = ("left", "right")
_CLEAR_SIGNAL = 3  # standard errors of the ROC-AUC above or below chance


@dataclass(frozen=True)
class Clusters:
    """`groups` has a number for each row, and is None if the rows are independent."""

    scores: Floats  # as (seeds, rows)
    groups: NDArray[np.int64] | None
    inflation: float = 1  # of every variance

    @cached_property
    def members(self) -> NDArray[np.intp] | None:
        if self.groups is None:
            return None
        distinct, members = np.unique(self.groups, return_inverse=True)
        return members if len(distinct) < len(members) else None

    def jackknife(self, values: Floats) -> Floats:
        """A pseudo-value for each cluster. Their mean varies as much as that of `values` does."""
        if self.members is None:
            return np.asarray(values * self.inflation**0.5)
        sums = np.bincount(self.members, values - values.mean())
        other_rows = len(values) - np.bincount(self.members)
        return np.asarray((len(sums) - 1) * sums / other_rows.clip(1) * self.inflation**0.5)

    def variance_of_mean(self, values: Floats) -> float:
        return variance_of_mean(self.jackknife(values))

    def effective_size(self, marks: Floats | None = None) -> float:
        """How many independent rows would tell the share of marked rows as exactly.

        This is Korn and Graubard's. Without marks that vary, it is judged by the scores' ranks.
        """
        rows: int = self.scores.shape[1]
        if self.members is None:
            return max(1, rows / self.inflation)
        sizes = np.bincount(self.members)
        if len(sizes) < 2:
            return 1
        values = self._ranks if marks is None or not np.ptp(marks.mean(0)) else marks.mean(0)
        if independent := variance_of_mean(values):
            design_effect = max(self.inflation, self.variance_of_mean(values) / independent)
        else:
            design_effect = (sizes**2).sum() / rows * self.inflation
        few_clusters = special.stdtrit([rows - 1, len(sizes) - 1], 1 - TAIL)
        return max(1, float(rows / design_effect * (few_clusters[0] / few_clusters[1]) ** 2))

    def bounds(self, counts: ArrayLike, marks: Floats | None = None) -> tuple[Floats, Floats]:
        """Binomial bounds on a share of the rows. `marks` are the counted rows, by seed."""
        size = self.effective_size(marks)
        return binomial_bounds(np.multiply(counts, size / self.scores.shape[1]).clip(0, size), size)

    @cached_property
    def _ranks(self) -> Floats:
        return np.asarray(np.mean([np.sort(own).searchsorted(own) for own in self.scores], 0))


def against_chance(legitimate: Clusters, fraud: Clusters) -> tuple[float, float]:
    """The ROC-AUC less 0.5, and its variance if the labels were dealt to the clusters at random."""
    scores = np.hstack([legitimate.scores, fraud.scores])
    midranks = [sum(np.sort(own).searchsorted(own, side) for side in _SIDES) for own in scores]
    places = np.mean(midranks, 0) / (2 * scores.shape[1]) - 0.5
    classes = np.split(places, [legitimate.scores.shape[1]])

    pairs, products = [], 0.0  # of two rows of one cluster
    for clusters, own in zip((legitimate, fraud), classes, strict=True):
        members = np.arange(len(own)) if clusters.members is None else clusters.members
        pairs.append((np.bincount(members) ** 2).sum() - len(own))
        products += (np.bincount(members, own) ** 2).sum() - own @ own
    covariance = max(0.0, products / max(1, sum(pairs)))
    variance = sum(
        (places.var() + covariance * count / len(own)) / len(own)
        for own, count in zip(classes, pairs, strict=True)
    )
    return float(classes[1].mean() - classes[0].mean()), float(variance)


def fold_inflation(folds: int, lead: float, variance: float) -> float:
    """Nadeau and Bengio's factor for folds that learn from each other's test rows.

    Those folds err together as far as their models have learnt noise. So the factor fades once
    the ROC-AUC's `lead` over chance is clear.
    """
    noise_share = min(1, _CLEAR_SIGNAL**2 * variance / lead**2) if lead else 1
    return 1 + noise_share * folds / (folds - 1)

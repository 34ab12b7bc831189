"""Variances for test rows that are not independent: duplicates, accounts and overlapping folds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from harness.data.history import Floats
from harness.evaluation.intervals import TAIL, binomial_bounds, variance_of_mean

_CLEAR_SIGNAL = 3  # A ROC-AUC this many standard errors from 0.5 is clearly not chance.


@dataclass(frozen=True)
class Clusters:
    """Test rows, grouped into clusters that are independent of each other."""

    scores: Floats  # Of shape (seeds, rows).
    groups: NDArray[np.int64] | None  # Each row's group, or None if the rows are independent.
    inflation: float = 1  # Every variance is multiplied by this factor.

    @cached_property
    def cluster_ids(self) -> NDArray[np.intp] | None:
        """Each row's cluster, numbered from 0, or None if no two rows share one."""
        if self.groups is None:
            return None
        distinct, cluster_ids = np.unique(self.groups, return_inverse=True)
        return cluster_ids if len(distinct) < len(cluster_ids) else None

    def jackknife(self, values: Floats) -> Floats:
        """Return a pseudo-value for each cluster. Their mean varies as that of `values` does."""
        if self.cluster_ids is None:
            return np.asarray(values * self.inflation**0.5)
        sums = np.bincount(self.cluster_ids, values - values.mean())
        other_rows = len(values) - np.bincount(self.cluster_ids)
        return np.asarray((len(sums) - 1) * sums / other_rows.clip(1) * self.inflation**0.5)

    def variance_of_mean(self, values: Floats) -> float:
        return variance_of_mean(self.jackknife(values))

    def effective_size(self, indicators: Floats | None = None) -> float:
        """Return Korn and Graubard's effective sample size for the mean of `indicators`.

        That is the number of independent rows that would estimate the proportion as precisely.
        If the indicators are missing or constant, the ranks of the scores stand in for them.
        """
        rows: int = self.scores.shape[1]
        if self.cluster_ids is None:
            return max(1, rows / self.inflation)
        cluster_sizes = np.bincount(self.cluster_ids)
        if len(cluster_sizes) < 2:
            return 1
        if indicators is None or not np.ptp(indicators.mean(0)):
            values = self._mean_ranks
        else:
            values = indicators.mean(0)
        if independent_variance := variance_of_mean(values):
            variance_ratio = self.variance_of_mean(values) / independent_variance
            design_effect = max(self.inflation, variance_ratio)
        else:
            design_effect = (cluster_sizes**2).sum() / rows * self.inflation
        # A variance from few clusters is itself uncertain, which lowers the size further.
        t_rows, t_clusters = special.stdtrit([rows - 1, len(cluster_sizes) - 1], 1 - TAIL)
        return max(1, float(rows / design_effect * (t_rows / t_clusters) ** 2))

    def bounds(self, counts: ArrayLike, indicators: Floats | None = None) -> tuple[Floats, Floats]:
        """Return binomial bounds on a proportion. `indicators` marks each seed's counted rows."""
        size = self.effective_size(indicators)
        effective_counts = np.multiply(counts, size / self.scores.shape[1]).clip(0, size)
        return binomial_bounds(effective_counts, size)

    @cached_property
    def _mean_ranks(self) -> Floats:
        ranks = [np.sort(scores).searchsorted(scores) for scores in self.scores]
        return np.asarray(np.mean(ranks, 0))


def auc_against_chance(legitimate: Clusters, fraud: Clusters) -> tuple[float, float]:
    """Return the ROC-AUC minus 0.5, and its variance if clusters were labelled at random."""
    scores = np.hstack([legitimate.scores, fraud.scores])
    doubled_midranks = [_doubled_midranks(seed_scores) for seed_scores in scores]
    centred_ranks = np.mean(doubled_midranks, 0) / (2 * scores.shape[1]) - 0.5
    ranks_by_class = np.split(centred_ranks, [legitimate.scores.shape[1]])

    # Estimate the covariance of two rows of the same cluster.
    pair_counts = []
    pair_products = 0.0
    for clusters, ranks in zip((legitimate, fraud), ranks_by_class, strict=True):
        ids = np.arange(len(ranks)) if clusters.cluster_ids is None else clusters.cluster_ids
        pair_counts.append((np.bincount(ids) ** 2).sum() - len(ranks))
        pair_products += (np.bincount(ids, ranks) ** 2).sum() - ranks @ ranks
    covariance = max(0.0, pair_products / max(1, sum(pair_counts)))

    variance = sum(
        (centred_ranks.var() + covariance * pairs / len(ranks)) / len(ranks)
        for ranks, pairs in zip(ranks_by_class, pair_counts, strict=True)
    )
    return float(ranks_by_class[1].mean() - ranks_by_class[0].mean()), float(variance)


def _doubled_midranks(scores: Floats) -> NDArray[np.intp]:
    sorted_scores = np.sort(scores)
    return sorted_scores.searchsorted(scores) + sorted_scores.searchsorted(scores, "right")


def fold_inflation(folds: int, lead: float, variance: float) -> float:
    """Return Nadeau and Bengio's variance factor for folds that train on each other's test rows.

    The folds' errors are correlated to the extent that their models have fitted noise. The factor
    therefore shrinks towards 1 once the ROC-AUC's `lead` over chance is clear.
    """
    noise_share = min(1, _CLEAR_SIGNAL**2 * variance / lead**2) if lead else 1
    return 1 + noise_share * folds / (folds - 1)

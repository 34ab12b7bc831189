"""The rows that a policy meets, and what its actions pay. Every environment steps on these."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.data.history import Floats
from harness.data.table import Labels, Matrix, Positions

_LEAST_SHARE = 0.2


@dataclass(frozen=True)
class Transactions:
    features: Matrix
    payoffs: Floats  # (rows, action)
    chances: Floats  # of each row coming next; they add up to 1

    @classmethod
    def joined(
        cls, parts: list["Transactions"], labels: Labels, rate: float, weights: Floats | None = None
    ) -> "Transactions":
        features = np.vstack([part.features for part in parts])
        return cls(features, np.vstack([p.payoffs for p in parts]), at_rate(labels, rate, weights))

    @property
    def stakes(self) -> Floats:
        """What flagging each row adds to the mean reward."""
        return self.chances * np.diff(self.payoffs)[:, 0]

    def draw(self, random: np.random.Generator, count: int) -> Positions:
        points = random.random(count) * self._cumulative[-1]
        return np.asarray(self._cumulative.searchsorted(points, "right"))

    def reward(self, rows: Any, actions: Any) -> Floats:
        return np.asarray(self.payoffs[rows, actions])

    def mean_reward(self, flagged: NDArray[np.bool_]) -> float:
        return float(self.chances @ self.reward(np.arange(len(flagged)), flagged.astype(int)))

    def for_learning(self) -> "Transactions":
        """Other chances and rewards under which every policy ranks as it did.

        A row comes up in proportion to what a mistake on it costs, and pays as much for the right
        action as it takes for the wrong one. Rows that call for the rarer action come up at least
        a fifth of the time, and pay that much less.
        """
        stakes = self.stakes
        total, flag = np.abs(stakes).sum(), stakes > 0
        share = stakes[flag].sum() / total
        drawn = np.clip(share, _LEAST_SHARE, 1 - _LEAST_SHARE) if 0 < share < 1 else 0.5
        worth = np.array([(1 - share) / (1 - drawn), share / drawn])[flag.astype(int)]
        chances = np.divide(np.abs(stakes), worth, out=np.zeros(len(worth)), where=worth > 0)
        half_gap = np.where(flag, worth, -worth)
        payoffs = np.column_stack([-half_gap, half_gap])
        return Transactions(self.features, payoffs, chances / chances.sum())

    @cached_property
    def _cumulative(self) -> Floats:
        return self.chances.cumsum()


def at_rate(labels: Labels, rate: float, weights: Floats | None = None) -> Floats:
    """Chances under which this share of the rows is fraud."""
    weights = np.ones(len(labels)) if weights is None else weights
    totals = np.bincount(labels, weights, minlength=2)
    return np.asarray(weights * np.array([1 - rate, rate])[labels] / totals[labels])

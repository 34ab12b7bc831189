"""The rows that a policy trains on, with their rewards. Every environment samples from these."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.data.history import Floats
from harness.data.table import Labels, Matrix, Positions
from harness.methods.policies.rewards import flagging_gains

_MIN_ACTION_SHARE = 0.2  # After rebalancing, each action is right on at least this share of draws.


@dataclass(frozen=True)
class Transactions:
    """A sampling distribution over rows, and the reward of each action on each row."""

    features: Matrix
    payoffs: Floats  # The shape is (rows, actions).
    probabilities: Floats  # The probability that each row is sampled next. They sum to 1.

    @classmethod
    def concatenate(
        cls,
        parts: list[Transactions],
        labels: Labels,
        fraud_rate: float,
        weights: Floats | None = None,
    ) -> Transactions:
        features = np.vstack([part.features for part in parts])
        payoffs = np.vstack([part.payoffs for part in parts])
        return cls(features, payoffs, sampling_probabilities(labels, fraud_rate, weights))

    @property
    def weighted_gains(self) -> Floats:
        """How much the mean reward rises if each row is flagged instead of passed."""
        return self.probabilities * flagging_gains(self.payoffs)

    def sample(self, random: np.random.Generator, count: int) -> Positions:
        """Draw row positions with replacement."""
        points = random.random(count) * self._cumulative_probabilities[-1]
        return np.asarray(self._cumulative_probabilities.searchsorted(points, "right"))

    def reward(self, positions: Any, actions: Any) -> Floats:
        return np.asarray(self.payoffs[positions, actions])

    def mean_reward(self, flagged: NDArray[np.bool_]) -> float:
        rewards = self.reward(np.arange(len(flagged)), flagged.astype(int))
        return float(self.probabilities @ rewards)

    def rebalanced(self) -> Transactions:
        """Return probabilities and rewards that are easier to learn from, and rank policies alike.

        This is importance sampling. A row is sampled in proportion to the cost of a mistake on it,
        and the right and wrong actions get rewards of equal size and opposite sign. Rows on which
        the rarer action is right are oversampled to at least a fifth of the draws, and their
        rewards shrink by the same factor.
        """
        gains = self.weighted_gains
        mistake_costs = np.abs(gains)
        should_flag = gains > 0
        true_share = gains[should_flag].sum() / mistake_costs.sum()
        if 0 < true_share < 1:
            sampled_share = np.clip(true_share, _MIN_ACTION_SHARE, 1 - _MIN_ACTION_SHARE)
        else:
            sampled_share = 0.5
        by_action = np.array([(1 - true_share) / (1 - sampled_share), true_share / sampled_share])
        importance = by_action[should_flag.astype(int)]
        weights = np.divide(
            mistake_costs, importance, out=np.zeros(len(importance)), where=importance > 0
        )
        flag_rewards = np.where(should_flag, importance, -importance)
        payoffs = np.column_stack([-flag_rewards, flag_rewards])
        return Transactions(self.features, payoffs, weights / weights.sum())

    @cached_property
    def _cumulative_probabilities(self) -> Floats:
        return self.probabilities.cumsum()


def sampling_probabilities(
    labels: Labels, fraud_rate: float, weights: Floats | None = None
) -> Floats:
    """Return each row's probability, such that frauds are sampled at this rate."""
    if weights is None:
        weights = np.ones(len(labels))
    class_priors = np.array([1 - fraud_rate, fraud_rate])
    class_totals = np.bincount(labels, weights, minlength=2)
    return np.asarray(weights * class_priors[labels] / class_totals[labels])

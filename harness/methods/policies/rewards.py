"""The rewards for passing or flagging a transaction."""

from dataclasses import dataclass

import numpy as np

from harness.data.history import Floats
from harness.data.table import Labels
from harness.data.task import Rewards

PASS, FLAG = 0, 1


@dataclass(frozen=True)
class RewardScheme:
    """The task's fixed rewards, or rewards in money if there is a `review_cost`.

    In money, flagging a row costs a review, and passing a fraud costs its amount.
    """

    rewards: Rewards
    review_cost: float | None = None

    def payoffs(self, labels: Labels, amounts: Floats | None = None) -> Floats:
        """Return the reward of each action on each row, with the shape (rows, actions)."""
        if self.review_cost is None:
            if_legitimate = [self.rewards.passed, self.rewards.false_alarm]
            if_fraud = [self.rewards.missed, self.rewards.caught]
            return np.array([if_legitimate, if_fraud])[labels]
        assert amounts is not None
        return np.column_stack([-amounts * labels, np.full(len(labels), -self.review_cost)])

    def gain(self, probabilities: Floats, amounts: Floats | None = None) -> Floats:
        """Return the expected reward of flagging minus that of passing, for each row."""
        count = len(probabilities)
        if_legitimate = flagging_gains(self.payoffs(np.zeros(count, np.int8), amounts))
        if_fraud = flagging_gains(self.payoffs(np.ones(count, np.int8), amounts))
        return np.asarray((1 - probabilities) * if_legitimate + probabilities * if_fraud)


def flagging_gains(payoffs: Floats) -> Floats:
    """Return the reward of flagging minus that of passing, for each row."""
    return payoffs[:, FLAG] - payoffs[:, PASS]

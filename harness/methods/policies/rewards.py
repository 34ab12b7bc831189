"""What passing or flagging a transaction pays."""

from dataclasses import dataclass

import numpy as np

from harness.data.history import Floats
from harness.data.table import Labels
from harness.data.task import Rewards

PASS, FLAG = 0, 1


@dataclass(frozen=True)
class RewardScheme:
    """The task's rewards; or with `review_cost`, money: a passed fraud loses its amount."""

    rewards: Rewards
    review_cost: float | None = None

    def payoffs(self, labels: Labels, amounts: Floats | None = None) -> Floats:
        """As (rows, action)."""
        if self.review_cost is None:
            paid = self.rewards
            return np.array([[paid.passed, paid.false_alarm], [paid.missed, paid.caught]])[labels]
        assert amounts is not None
        return np.column_stack([-amounts * labels, np.full(len(labels), -self.review_cost)])

    def gain(self, probabilities: Floats, amounts: Floats | None = None) -> Floats:
        """What flagging is expected to pay more than passing."""
        legitimate, fraud = (
            np.diff(self.payoffs(np.full(len(probabilities), label, np.int8), amounts))[:, 0]
            for label in (0, 1)
        )
        return np.asarray((1 - probabilities) * legitimate + probabilities * fraud)

"""Contextual bandits as learners. Each sees only the reward of the action that it took."""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from harness.data.history import Floats
from harness.data.table import Labels, Matrix
from harness.methods.policies.policy import Feedback, PolicySettings, RowPolicy
from harness.methods.policies.rewards import flagging_gains
from harness.methods.policies.transactions import Transactions
from harness.methods.step import Context
from harness.store.state import State

_BATCH_SIZE = 2048


class BanditSettings(PolicySettings):
    steps: int = Field(default=40_000, ge=1, description="Training samples this many rows.")
    warm_up: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="For this share of the training steps, at the start, it acts at random.",
    )
    penalty: float = Field(
        default=100.0, gt=0, description="Each action's ridge regression has this L2 penalty."
    )
    memory: int = Field(
        default=5000,
        ge=1,
        description="In a stream, a row's weight decays to about 1/e after this many newer rows.",
    )


class AlphaSettings(BanditSettings):
    alpha: float = Field(
        default=1.0,
        ge=0,
        description="This scales LinUCB's confidence bound, or the standard deviation of Thompson"
        " sampling's draws. A larger value explores more.",
    )


class EpsilonSettings(BanditSettings):
    epsilon: float = Field(
        default=0.02,
        ge=0,
        le=1,
        description="While it learns, it takes a random action with this probability.",
    )


class Bandit(RowPolicy):
    """The base of the learners that wrap a class of `linear_bandits`."""

    algorithm: ClassVar[str]
    exploration_setting: ClassVar[str] = "alpha"

    def train(self, transactions: Transactions, labels: Labels, context: Context) -> None:
        steps = self.settings.steps
        warm_up_steps = self.settings.warm_up * steps
        random = np.random.default_rng(context.seed)
        self._build_bandit(context.seed)
        mistake_costs = np.abs(flagging_gains(transactions.payoffs))
        self._mean_mistake_cost = float(transactions.probabilities @ mistake_costs)
        self._effective_rows = float(steps)
        rebalanced = transactions.rebalanced()
        for start in range(0, steps, _BATCH_SIZE):
            positions = rebalanced.sample(random, min(_BATCH_SIZE, steps - start))
            features = _with_intercept(rebalanced.features[positions])
            flagged = random.random(len(positions)) < 0.5
            after_warm_up = start + np.arange(len(positions)) >= warm_up_steps
            if after_warm_up.any():
                flagged[after_warm_up] = self.bandit.explore(features[after_warm_up]) > 0
            rewards = rebalanced.reward(positions, flagged.astype(int))
            self.bandit.learn(features, flagged, np.sign(rewards), np.abs(rewards))

    def update(self, feedback: Feedback, context: Context) -> None:
        transactions = self.to_transactions(feedback.labelled, context)
        # This is the reward of the action that was taken minus that of the other action.
        gains = flagging_gains(transactions.payoffs) * np.where(feedback.flagged, 1, -1)
        weights = feedback.weights * np.abs(gains) / self._mean_mistake_cost
        # All of training counts as at most `memory` rows, or a stream could never outweigh it.
        decay = min(1, self.settings.memory / (self._effective_rows + len(gains)))
        self._effective_rows = decay * self._effective_rows + len(gains)
        features = _with_intercept(transactions.features)
        self.bandit.learn(features, feedback.flagged, np.sign(gains), weights, decay)

    def decision_function(self, features: Matrix) -> Floats:
        return np.asarray(self.bandit.decision_function(_with_intercept(features)))

    def explore(self, rows: Any, context: Context) -> Floats:
        return np.asarray(self.bandit.explore(_with_intercept(self.scaler(rows))))

    def save(self, context: Context) -> State:
        coefficients = [model.coefficients for model in self.bandit.reward_models]
        return super().save(context) | {"actions": coefficients}

    def load(self, state: State, context: Context) -> None:
        super().load(state, context)
        self._build_bandit(context.seed)
        for model, coefficients in zip(self.bandit.reward_models, state["actions"], strict=True):
            model.coefficients = coefficients

    def _build_bandit(self, seed: int) -> None:
        from harness.methods.policies import linear_bandits

        bandit_class = getattr(linear_bandits, self.algorithm)
        width = self.feature_count + 1  # The last column is the intercept.
        exploration = getattr(self.settings, self.exploration_setting)
        self.bandit: Any = bandit_class(width, self.settings.penalty, exploration, seed)


class LinUcb(Bandit):
    """A linear contextual bandit that explores by upper confidence bounds (LinUCB)."""

    Settings = AlphaSettings
    algorithm = "LinUcb"


class LinThompson(Bandit):
    """A linear contextual bandit that explores by Thompson sampling."""

    Settings = AlphaSettings
    algorithm = "LinThompson"


class EpsilonGreedy(Bandit):
    """A linear contextual bandit that explores by sometimes acting at random."""

    Settings = EpsilonSettings
    algorithm = "LinearBandit"
    exploration_setting = "epsilon"


def _with_intercept(features: Matrix) -> Floats:
    return np.column_stack([features, np.ones(len(features))])

"""LinUCB, linear Thompson sampling and epsilon-greedy. Each sees only its own action's reward."""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from harness.data.history import Floats
from harness.data.table import Labels, Matrix
from harness.methods.policies.policy import Feedback, PolicySettings, RowPolicy
from harness.methods.policies.transactions import Transactions
from harness.methods.step import Context, LabelledRows
from harness.store.state import State

_BATCH = 2048


class BanditSettings(PolicySettings):
    steps: int = Field(default=40_000, ge=1)
    warm_up: float = Field(default=0.5, ge=0, le=1)  # the share of the steps that toss a coin
    penalty: float = Field(default=100.0, gt=0)
    memory: int = Field(default=5000, ge=1)  # in a stream: rows after which a row counts 1/e


class BoundSettings(BanditSettings):
    alpha: float = Field(default=1.0, ge=0)


class GreedySettings(BanditSettings):
    epsilon: float = Field(default=0.02, ge=0, le=1)


class Bandit(RowPolicy):
    algorithm: ClassVar[str]
    exploration: ClassVar[str] = "alpha"

    def train(self, rows: Transactions, labels: Labels, context: Context) -> None:
        settings, random = self.settings, np.random.default_rng(context.seed)
        self._make(context.seed)
        self._usual_stake = float(rows.chances @ np.abs(np.diff(rows.payoffs)[:, 0]))
        self._remembered, rows = float(settings.steps), rows.for_learning()
        for start in range(0, settings.steps, _BATCH):
            drawn = rows.draw(random, min(_BATCH, settings.steps - start))
            features, flagged = (
                _with_intercept(rows.features[drawn]),
                random.random(len(drawn)) < 0.5,
            )
            if (own := start + np.arange(len(drawn)) >= settings.warm_up * settings.steps).any():
                flagged[own] = self.bandit.explore(features[own]) > 0
            rewards = rows.reward(drawn, flagged.astype(int))
            self.bandit.learn(features, flagged, np.sign(rewards), np.abs(rewards))

    def update(self, feedback: Feedback, context: Context) -> None:
        rows = self.transactions(LabelledRows(*feedback[:2]), context)
        gain = np.diff(rows.payoffs)[:, 0] * np.where(feedback.flagged, 1, -1)
        weights = feedback.weights * np.abs(gain) / self._usual_stake
        # All of training counts as one memory's worth of rows, or a stream could never outweigh it.
        keep = min(1, self.settings.memory / (self._remembered + len(gain)))
        self._remembered = keep * self._remembered + len(gain)
        features = _with_intercept(rows.features)
        self.bandit.learn(features, feedback.flagged, np.sign(gain), weights, keep)

    def save(self, context: Context) -> State:
        return super().save(context) | {"actions": [a.coefficients for a in self.bandit.actions]}

    def load(self, state: State, context: Context) -> None:
        super().load(state, context)
        self._make(context.seed)
        for action, coefficients in zip(self.bandit.actions, state["actions"], strict=True):
            action.coefficients = coefficients

    def _make(self, seed: int) -> None:
        from harness.methods.policies import linear_bandits

        self.bandit: Any = getattr(linear_bandits, self.algorithm)(
            sum(self.scaler.widths) + 1,
            self.settings.penalty,
            getattr(self.settings, self.exploration),
            seed,
        )

    def preference(self, features: Matrix) -> Floats:
        return np.asarray(self.bandit.preference(_with_intercept(features)))

    def explore(self, rows: Any, context: Context) -> Floats:
        return np.asarray(self.bandit.explore(_with_intercept(self.scaler(rows))))


class LinUcb(Bandit):
    Settings, algorithm = BoundSettings, "LinUcb"


class LinThompson(Bandit):
    Settings, algorithm = BoundSettings, "LinThompson"


class EpsilonGreedy(Bandit):
    Settings, algorithm, exploration = GreedySettings, "LinearBandit", "epsilon"


def _with_intercept(features: Matrix) -> Floats:
    return np.column_stack([features, np.ones(len(features))])

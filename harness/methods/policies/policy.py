"""Learners that choose an action from its rewards, and can go on learning from a stream."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from harness.data.history import Floats
from harness.data.table import Labels, Matrix, Rows
from harness.data.task import Task
from harness.files import Strict
from harness.methods.features.scaling import FeatureScaler
from harness.methods.policies.rewards import RewardScheme
from harness.methods.policies.transactions import Transactions, at_rate
from harness.methods.step import Context, LabelledRows, Learner, Scores, in_blocks


class Feedback(NamedTuple):
    """Rows whose outcome has become known."""

    rows: Rows
    labels: Labels
    flagged: NDArray[np.bool_]
    weights: Floats  # at the true fraud rate, with a mean of about 1 over all rows


class PolicySettings(Strict):
    review_cost: float | None = Field(default=None, gt=0)


def transactions(
    features: Matrix, part: LabelledRows, review_cost: float | None, context: Context
) -> Transactions:
    """At the true fraud rate, however the rows were sampled."""
    amounts = None if review_cost is None else context.amounts(part.rows)
    payoffs = RewardScheme(context.task.rewards, review_cost).payoffs(part.labels, amounts)
    return Transactions(features, payoffs, at_rate(part.labels, context.base_rate))


def make_environment(
    features: LabelledRows, review_cost: float | None, batch: int | None, context: Context
) -> Any:
    """A Gymnasium environment on these rows, or with `batch` a Stable-Baselines3 VecEnv."""
    from harness.methods.policies.environment import BatchedFraudEnv, FraudEnv

    observations = FeatureScaler.of(features.rows)(features.rows)
    rows = transactions(observations, features, review_cost, context)
    return FraudEnv(rows) if batch is None else BatchedFraudEnv(rows, batch)


class Policy(Learner):
    decides = True
    learns_from_rewards = True

    def needs_amounts(self) -> bool:
        return self.settings.review_cost is not None

    def identity(self, task: Task) -> Any:
        return [super().identity(task), task.base_rate, task.rewards.model_dump()]

    @abstractmethod
    def explore(self, rows: Rows, context: Context) -> Floats:
        """The preference that it acts on while it goes on learning."""

    @abstractmethod
    def update(self, feedback: Feedback, context: Context) -> None: ...


class RowPolicy(Policy):
    """One model, whose state is one row's scaled columns."""

    kept: ClassVar[tuple[str, ...]] = ("scaler",)
    saved_as: ClassVar = {"scaler": "observe"}

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        self.scaler = FeatureScaler.of(rows)
        self.train(self.transactions(LabelledRows(rows, labels), context), labels, context)

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        yield in_blocks(rows, lambda block: self.preference(self.scaler(block)))

    def explore(self, rows: Rows, context: Context) -> Floats:
        return self.preference(self.scaler(rows))

    def transactions(self, part: LabelledRows, context: Context) -> Transactions:
        return transactions(self.scaler(part.rows), part, self.settings.review_cost, context)

    @abstractmethod
    def train(self, rows: Transactions, labels: Labels, context: Context) -> None: ...

    @abstractmethod
    def preference(self, features: Matrix) -> Floats:
        """Above zero where it flags."""

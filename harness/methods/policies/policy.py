"""The base classes of policies: learners that learn from rewards, and can keep learning online."""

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
from harness.methods.policies.transactions import Transactions, sampling_probabilities
from harness.methods.step import Context, LabelledRows, Learner, Scores, in_blocks


class Feedback(NamedTuple):
    """Rows of a stream whose labels have arrived, with the decisions that were made on them."""

    rows: Rows
    labels: Labels
    flagged: NDArray[np.bool_]
    weights: Floats  # They restore the true fraud rate, and average about 1 over all rows.

    @property
    def labelled(self) -> LabelledRows:
        return LabelledRows(self.rows, self.labels)


class PolicySettings(Strict):
    review_cost: float | None = Field(
        default=None,
        gt=0,
        description="With this, rewards are in money: a review costs this much, and a missed fraud"
        " costs its amount. By default the task's fixed rewards are used.",
    )


def make_transactions(
    features: Matrix, labelled: LabelledRows, review_cost: float | None, context: Context
) -> Transactions:
    """Give the rows their rewards, and sampling probabilities that restore the true fraud rate."""
    amounts = None if review_cost is None else context.amounts(labelled.rows)
    payoffs = RewardScheme(context.task.rewards, review_cost).payoffs(labelled.labels, amounts)
    probabilities = sampling_probabilities(labelled.labels, context.base_rate)
    return Transactions(features, payoffs, probabilities)


def make_environment(
    features: LabelledRows, review_cost: float | None, batch: int | None, context: Context
) -> Any:
    """Return a Gymnasium environment on these rows, or with `batch` a Stable-Baselines3 VecEnv."""
    from harness.methods.policies.environment import BatchedFraudEnv, FraudEnv

    scaler = FeatureScaler.of(features.rows)
    transactions = make_transactions(scaler(features.rows), features, review_cost, context)
    return FraudEnv(transactions) if batch is None else BatchedFraudEnv(transactions, batch)


class Policy(Learner):
    """A learner that maximises the task's reward, and flags a row if its score is above zero."""

    decides = True
    learns_from_rewards = True

    def needs_amounts(self) -> bool:
        return self.settings.review_cost is not None

    def identity(self, task: Task) -> Any:
        return [super().identity(task), task.base_rate, task.rewards.model_dump()]

    @abstractmethod
    def explore(self, rows: Rows, context: Context) -> Floats:
        """Return the scores to act on while learning online, including any exploration."""

    @abstractmethod
    def update(self, feedback: Feedback, context: Context) -> None:
        """Learn incrementally from newly labelled rows."""


class RowPolicy(Policy):
    """A policy with a single model, whose observation is the scaled features of one row."""

    kept: ClassVar[tuple[str, ...]] = ("scaler",)
    saved_as: ClassVar = {"scaler": "observe"}

    @property
    def feature_count(self) -> int:
        return sum(self.scaler.widths)

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        self.scaler = FeatureScaler.of(rows)
        self.train(self.to_transactions(LabelledRows(rows, labels), context), labels, context)

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        yield in_blocks(rows, lambda block: self.decision_function(self.scaler(block)))

    def explore(self, rows: Rows, context: Context) -> Floats:
        return self.decision_function(self.scaler(rows))

    def to_transactions(self, labelled: LabelledRows, context: Context) -> Transactions:
        features = self.scaler(labelled.rows)
        return make_transactions(features, labelled, self.settings.review_cost, context)

    @abstractmethod
    def train(self, transactions: Transactions, labels: Labels, context: Context) -> None: ...

    @abstractmethod
    def decision_function(self, features: Matrix) -> Floats:
        """Score scaled features. A score above zero means that the row is flagged."""

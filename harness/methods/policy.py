"""Learners that choose an action from its rewards, and can go on learning from a stream."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from harness.algorithms.scaling import Scaler
from harness.algorithms.transactions import Matrix, Transactions, at_rate
from harness.data.table import Labels, Rows
from harness.data.task import Task
from harness.files import Strict
from harness.methods.step import Context, Labelled, Learner, Scores
from harness.metrics.decisions import Floats
from harness.metrics.rewards import Tariff

_ROWS_AT_ONCE = 16_384


class Feedback(NamedTuple):
    """Rows whose outcome has become known."""

    rows: Rows
    labels: Labels
    flagged: NDArray[np.bool_]
    weights: Floats  # at the true fraud rate, with a mean of about 1 over all rows


class PolicySettings(Strict):
    review_cost: float | None = Field(default=None, gt=0)


class Observer:
    """A method's matrix as a policy sees it: scaled, view by view."""

    def __init__(self, rows: Rows) -> None:
        self._scalers = {view: Scaler(rows[view].to_numpy()) for view in rows.columns.unique(0)}
        self.widths = [scaler.width for scaler in self._scalers.values()]

    def __call__(self, rows: Rows) -> Matrix:
        return np.hstack([scale(rows[view].to_numpy()) for view, scale in self._scalers.items()])


def transactions(
    part: Labelled, observe: Observer, review_cost: float | None, context: Context
) -> Transactions:
    """At the true fraud rate, however the rows were sampled."""
    amounts = None if review_cost is None else context.amounts(part.rows)
    payoffs = Tariff(context.task.rewards, review_cost).payoffs(part.labels, amounts)
    return Transactions(observe(part.rows), payoffs, at_rate(part.labels, context.base_rate))


class Policy(Learner):
    decides = True

    def identity(self, task: Task) -> Any:
        return [super().identity(task), task.base_rate, task.rewards.model_dump()]

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        self.observe = Observer(rows)
        self.train(self.transactions(Labelled(rows, labels), context), labels, context)

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        blocks = (
            rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE)
        )
        scores = np.concatenate([self.preference(self.observe(block)) for block in blocks])
        yield Scores(rows.index.to_numpy(), scores)

    def explore(self, rows: Rows) -> Floats:
        """The preference that it acts on while it goes on learning."""
        return self.preference(self.observe(rows))

    def transactions(self, part: Labelled, context: Context) -> Transactions:
        return transactions(part, self.observe, self.settings.review_cost, context)

    @abstractmethod
    def train(self, rows: Transactions, labels: Labels, context: Context) -> None: ...

    @abstractmethod
    def update(self, feedback: Feedback, context: Context) -> None: ...

    @abstractmethod
    def preference(self, features: Matrix) -> Floats:
        """Above zero where it flags."""

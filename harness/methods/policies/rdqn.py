"""A voting ensemble of DQNs, each trained on the features of one rough-set reduct."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator

from harness.data.history import Floats
from harness.data.table import Labels, Rows
from harness.errors import InputError, suggest
from harness.methods.features.selection import RoughSettings, find_reducts
from harness.methods.policies.agents import AgentSettings, Dqn
from harness.methods.policies.policy import Feedback, Policy, PolicySettings
from harness.methods.policies.transactions import Transactions, sampling_probabilities
from harness.methods.step import Context, LabelledRows, Scores
from harness.store.state import State

# These are the reducts that the paper lists. Its `Time` is `hour` in the creditcard task.
PAPER_REDUCTS = (
    "hour,V4,V13,V14,V15,V17,V18,V21,V22,V24,V25,V26,Amount;"
    "V4,V9,V11,V12,V14,V15,V22,V24,V26,Amount;"
    "V4,V14,V15,V17,V19,V21,V23,V26,Amount;"
    "hour,V1,V3,V28,V24,V11,V25,V12,V26,V4;"
    "hour,V1,V3,V28,V24,V11,V12,V25,V26,V4,V15,V22"
)
_MAX_FRAUDS_AFTER_SMOTE = 50_000
_TIE_BREAK = 1e-3  # The weight of a member's confidence, next to its vote of ±1.


class RdqnSettings(PolicySettings, RoughSettings):
    reducts: int | str = Field(
        default=5,
        description="This is the number of reducts (feature subsets) to find, 'paper' for the five"
        " that the paper lists, or lists of features as in 'a,b;a,c'.",
    )
    vote: Literal["weighted", "majority"] = Field(
        default="weighted",
        description="The members' votes are weighted by their validation accuracy, or count"
        " equally.",
    )
    smote: bool = Field(
        default=True,
        description="If true, SMOTE oversamples the frauds to the number of legitimate rows, up to"
        " 50,000.",
    )
    steps: int = Field(
        default=100_000, ge=1, description="Each DQN trains for this many environment steps."
    )
    hidden: int = Field(
        default=64, ge=1, description="Each of a DQN's two hidden layers has this many units."
    )

    @field_validator("reducts")
    @classmethod
    def _parse_count(cls, value: int | str) -> int | str:
        if not str(value).lstrip("-").isdecimal():
            return value
        count = int(value)
        if not 1 <= count <= 100:
            raise ValueError("give 1 to 100, 'paper', or columns as in 'a,b;a,c'")
        return count


class Member(Dqn):
    """One DQN of the ensemble, with a Mish output and optional SMOTE oversampling."""

    algorithm = "mish-dqn"

    def __init__(self, settings: RdqnSettings) -> None:
        shared = settings.model_dump(include={"review_cost", "steps", "hidden"})
        super().__init__(AgentSettings(**shared))
        self._smote = settings.smote

    def train(self, transactions: Transactions, labels: Labels, context: Context) -> None:
        legitimate_count, fraud_count = np.bincount(labels).tolist()
        target_count = min(legitimate_count, _MAX_FRAUDS_AFTER_SMOTE)
        if self._smote and 1 < fraud_count < target_count:
            from imblearn.over_sampling import SMOTE

            smote = SMOTE(
                sampling_strategy={1: target_count},
                k_neighbors=min(5, fraud_count - 1),
                random_state=context.seed,
            )
            # The two payoffs are appended as columns, so that SMOTE interpolates them too. They are
            # scaled down so far that they do not change which rows are neighbours.
            scale = 1e-6 / np.abs(transactions.payoffs).max()
            matrix = np.hstack(
                [transactions.features, transactions.payoffs * scale], dtype=np.float32
            )
            matrix, labels = smote.fit_resample(matrix, labels)
            transactions = Transactions(
                features=matrix[:, :-2].copy(),
                payoffs=matrix[:, -2:].astype(np.float64) / scale,
                probabilities=sampling_probabilities(labels, context.base_rate),
            )
        super().train(transactions, labels, context)


class Rdqn(Policy):
    """A voting ensemble of DQNs, each on a feature subset chosen by rough sets."""

    Settings = RdqnSettings
    settings: RdqnSettings
    kept = ("reducts", "weights", "members")

    def start(self) -> None:
        Member(self.settings).start()

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        self.reducts = [list(reduct) for reduct in self._choose_reducts(rows, labels, context.seed)]
        self.members = len(self.reducts)
        self.voters = [Member(self.settings) for _ in self.reducts]
        evaluation = context.validation or LabelledRows(rows, labels)
        accuracies = []
        for voter, reduct in zip(self.voters, self.reducts, strict=True):
            reduced = LabelledRows(evaluation.rows.iloc[:, reduct], evaluation.labels)
            validation = reduced if context.validation else None
            voter.fit(rows.iloc[:, reduct], labels, context.with_validation(validation))
            accuracies.append(_cost_weighted_accuracy(voter, reduced, context))

        if self.settings.vote == "weighted":
            weights = np.array(accuracies) + 1e-9
        else:
            weights = np.ones(self.members)
        self.weights = weights / weights.mean()
        feature_names = rows.columns.get_level_values(1)
        self.member_notes = [
            f"weight {weight / self.members:.3f}, on {', '.join(feature_names[reduct])}"
            for weight, reduct in zip(self.weights, self.reducts, strict=True)
        ]
        if isinstance(self.settings.reducts, int) and self.members < self.settings.reducts:
            self.notes.append(f"fewer than {self.settings.reducts} reducts were found")

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        features = rows.iloc[:, self.reducts[member]]
        for batch in self.voters[member].apply(features, context):
            yield Scores(batch.rows, self._weighted_vote(member, batch.scores))

    def explore(self, rows: Rows, context: Context) -> Floats:
        votes = [next(self.apply(rows, context, member)).scores for member in range(self.members)]
        return np.asarray(np.mean(votes, 0))

    def update(self, feedback: Feedback, context: Context) -> None:
        for voter, reduct in zip(self.voters, self.reducts, strict=True):
            voter.update(feedback._replace(rows=feedback.rows.iloc[:, reduct]), context)

    def save(self, context: Context) -> State:
        return super().save(context) | {"voters": [voter.save(context) for voter in self.voters]}

    def load(self, state: State, context: Context) -> None:
        super().load(state, context)
        self.voters = [Member(self.settings) for _ in self.reducts]
        for voter, voter_state in zip(self.voters, state["voters"], strict=True):
            voter.load(voter_state, context)

    def _weighted_vote(self, member: int, scores: Floats) -> Floats:
        """Turn a member's scores into votes. A small term for its confidence breaks ties."""
        votes = np.where(scores > 0, 1, -1) + _TIE_BREAK * np.tanh(scores)
        return np.asarray(self.weights[member] * votes)

    def _choose_reducts(self, rows: Rows, labels: Labels, seed: int) -> list[Any]:
        """Return each reduct as the positions of its columns."""
        setting = self.settings.reducts
        if isinstance(setting, int):
            return find_reducts(rows.to_numpy(), labels, self.settings.bins, setting, seed)
        feature_names = rows.columns.get_level_values(1).tolist()
        text = PAPER_REDUCTS if setting == "paper" else setting
        reducts = []
        for names in text.split(";"):
            positions: set[int] = set()
            for name in names.split(","):
                positions.update(_feature_positions(name.strip(), feature_names))
            reducts.append(sorted(positions))
        return reducts


def _feature_positions(name: str, feature_names: list[str]) -> list[int]:
    """Find a feature by name. A categorical column's name selects all of its one-hot columns."""
    positions = [
        position
        for position, feature in enumerate(feature_names)
        if name in (feature, feature.partition("=")[0])
    ]
    if not positions:
        raise InputError(
            f"rdqn.reducts names '{name}', which is not a feature. {suggest(name, feature_names)}"
        )
    return positions


def _cost_weighted_accuracy(voter: Member, labelled: LabelledRows, context: Context) -> float:
    """Return the accuracy, with each row weighted by the expected cost of a mistake on it."""
    transactions = voter.to_transactions(labelled, context)
    gains = transactions.weighted_gains
    is_correct = (voter.decision_function(transactions.features) > 0) == (gains > 0)
    return float(np.abs(gains) @ is_correct / np.abs(gains).sum())

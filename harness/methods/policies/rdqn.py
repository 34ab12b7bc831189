"""A vote of DQNs, each on the columns of one rough-set reduct."""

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
from harness.methods.policies.transactions import Transactions, at_rate
from harness.methods.step import Context, LabelledRows, Scores
from harness.store.state import State

# As the paper lists them, with the card task's `hour` for its `Time`.
PAPER_REDUCTS = (
    "hour,V4,V13,V14,V15,V17,V18,V21,V22,V24,V25,V26,Amount;"
    "V4,V9,V11,V12,V14,V15,V22,V24,V26,Amount;"
    "V4,V14,V15,V17,V19,V21,V23,V26,Amount;"
    "hour,V1,V3,V28,V24,V11,V25,V12,V26,V4;"
    "hour,V1,V3,V28,V24,V11,V12,V25,V26,V4,V15,V22"
)
_MOST_SYNTHETIC = 50_000
_TIE_BREAK = 1e-3


class RdqnSettings(PolicySettings, RoughSettings):
    reducts: int | str = 5  # how many to find, "paper", or "a,b;a,c"
    vote: Literal["weighted", "majority"] = "weighted"
    smote: bool = True
    steps: int = Field(default=100_000, ge=1)
    hidden: int = Field(default=64, ge=1)

    @field_validator("reducts")
    @classmethod
    def _count_or_columns(cls, given: int | str) -> int | str:
        if str(given).lstrip("-").isdecimal() and not 1 <= (given := int(given)) <= 100:
            raise ValueError("give 1 to 100, 'paper', or columns as in 'a,b;a,c'")
        return given


class Member(Dqn):
    algorithm = "mish-dqn"

    def __init__(self, settings: RdqnSettings) -> None:
        shared = settings.model_dump(include={"review_cost", "steps", "hidden"})
        super().__init__(AgentSettings(**shared))
        self._smote = settings.smote

    def train(self, rows: Transactions, labels: Labels, context: Context) -> None:
        legitimate, frauds = np.bincount(labels).tolist()
        if self._smote and 1 < frauds < (wanted := min(legitimate, _MOST_SYNTHETIC)):
            from imblearn.over_sampling import SMOTE

            smote = SMOTE(
                sampling_strategy={1: wanted},
                k_neighbors=min(5, frauds - 1),
                random_state=context.seed,
            )
            # Payoffs ride along, too small to change which rows are near.
            shrink = 1e-6 / np.abs(rows.payoffs).max()
            both = np.hstack([rows.features, rows.payoffs * shrink], dtype=np.float32)
            both, labels = smote.fit_resample(both, labels)
            payoffs = both[:, -2:].astype(np.float64) / shrink
            rows = Transactions(both[:, :-2].copy(), payoffs, at_rate(labels, context.base_rate))
        super().train(rows, labels, context)


class Rdqn(Policy):
    Settings = RdqnSettings
    settings: RdqnSettings
    kept = ("reducts", "weights", "members")

    def start(self) -> None:
        Member(self.settings).start()

    def fit(self, rows: Rows, labels: Labels, context: Context) -> None:
        self.reducts = [list(reduct) for reduct in self._choose(rows, labels, context.seed)]
        self.members = len(self.reducts)
        self.voters = [Member(self.settings) for _ in self.reducts]
        held, worth = context.validation or LabelledRows(rows, labels), []
        for voter, reduct in zip(self.voters, self.reducts, strict=True):
            own = LabelledRows(held.rows.iloc[:, reduct], held.labels)
            voter.fit(
                rows.iloc[:, reduct], labels, context.with_validation(context.validation and own)
            )
            worth.append(_accuracy(voter, own, context))
        weights = (
            np.array(worth) + 1e-9 if self.settings.vote == "weighted" else np.ones(len(worth))
        )
        self.weights = weights / weights.mean()
        names = rows.columns.get_level_values(1)
        self.member_notes = [
            f"weight {weight / self.members:.3f}, on {', '.join(names[reduct])}"
            for weight, reduct in zip(self.weights, self.reducts, strict=True)
        ]
        if isinstance(self.settings.reducts, int) and self.members < self.settings.reducts:
            self.notes.append(f"fewer than {self.settings.reducts} reducts were found")

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        own = rows.iloc[:, self.reducts[member]]
        for ids, preference, _ in self.voters[member].apply(own, context):
            yield Scores(ids, self._vote(member, preference))

    def explore(self, rows: Rows, context: Context) -> Floats:
        votes = [next(self.apply(rows, context, at)).scores for at in range(self.members)]
        return np.asarray(np.mean(votes, 0))

    def update(self, feedback: Feedback, context: Context) -> None:
        for voter, reduct in zip(self.voters, self.reducts, strict=True):
            voter.update(feedback._replace(rows=feedback.rows.iloc[:, reduct]), context)

    def save(self, context: Context) -> State:
        return super().save(context) | {"voters": [voter.save(context) for voter in self.voters]}

    def load(self, state: State, context: Context) -> None:
        super().load(state, context)
        self.voters = [Member(self.settings) for _ in self.reducts]
        for voter, own in zip(self.voters, state["voters"], strict=True):
            voter.load(own, context)

    def _vote(self, member: int, preference: Floats) -> Floats:
        """The members' mean is above zero where the vote flags. How sure they are ranks ties."""
        vote = np.where(preference > 0, 1, -1) + _TIE_BREAK * np.tanh(preference)
        return np.asarray(self.weights[member] * vote)

    def _choose(self, rows: Rows, labels: Labels, seed: int) -> list[Any]:
        given = self.settings.reducts
        if isinstance(given, int):
            return find_reducts(rows.to_numpy(), labels, self.settings.bins, given, seed)
        names = rows.columns.get_level_values(1).tolist()
        listed = (PAPER_REDUCTS if given == "paper" else given).split(";")
        return [
            sorted({at for name in reduct.split(",") for at in _places(name.strip(), names)})
            for reduct in listed
        ]


def _places(name: str, names: list[str]) -> list[int]:
    """A column of categories stands for all the columns that `raw` made of it."""
    if found := [at for at, own in enumerate(names) if name in (own, own.partition("=")[0])]:
        return found
    raise InputError(f"rdqn.reducts names '{name}', which is no feature. {suggest(name, names)}")


def _accuracy(voter: Member, held: LabelledRows, context: Context) -> float:
    """The share of what is at stake that it gets right: with even rewards, its accuracy."""
    rows = voter.transactions(held, context)
    stakes = rows.stakes
    right = (voter.preference(rows.features) > 0) == (stakes > 0)
    return float(np.abs(stakes) @ right / np.abs(stakes).sum())

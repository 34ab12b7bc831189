"""What a run's folder records, apart from the scores. docs/store.md describes the format."""

import hashlib
import json
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from harness.data.split import Count
from harness.data.task import Rewards

FORMAT = 4
OLDEST_FORMAT = 3  # Earlier ones were never released.
_NEARLY_FLAT = 1e-4
Problem = Literal["failed", "not applicable"]
NAMES = ("task", "method", "template", "model", "variant", "shots")  # of a line in a table


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def fold_key(key: str, fold: int, fold_count: int) -> str:
    return key if fold_count == 1 else key_of(key, fold)


def digest_of(*arrays: NDArray[Any]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


class TaskRecord(BaseModel):
    """What turns a task's scores into decisions and metrics."""

    key: str  # of the data and the split
    split: str
    test_rows: tuple[int, int]  # legitimate, fraud
    class_weights: tuple[float, float]
    base_rate: float
    fold_rates: list[float] = []  # if there are folds: the base rate of each
    rewards: Rewards
    leaks: list[str] = []
    notes: list[str] = []
    details: str | None = None  # the key of the test rows' amounts and groups
    amounts: str | None = None  # in format 3, the key of the test frauds' amounts
    split_key: str = ""  # of the labels and the split, without the features
    features: dict[str, int] = {}  # a checksum of each
    scores: list[str] = []  # the columns that have been entered as methods
    review_cost: float = 0  # at which the rewards' threshold suits a fraud of the mean amount

    @property
    def rates(self) -> list[float]:
        return self.fold_rates or [self.base_rate]

    @property
    def scoring_rates(self) -> list[float]:
        """Random folds differ in rate by chance only, which must not reorder their rows."""
        if self.split == "time" or not self.split_key:  # format 3 keeps its decisions
            return self.rates
        return [float(np.mean(self.rates))] * len(self.rates)

    def same_test(self, other: "TaskRecord") -> bool:
        terms = {"split", "test_rows", "class_weights", "rewards"}
        return self.same_data(other) and self.model_dump(include=terms) == other.model_dump(
            include=terms
        )

    def same_data(self, other: "TaskRecord") -> bool:
        """A column may be a method in one run and a feature in another."""
        if self.key == other.key:
            return True
        shared = self.features.keys() & other.features.keys()
        return (
            self.split_key == other.split_key != ""
            and all(self.features[key] == other.features[key] for key in shared)
            and self.features.keys() ^ other.features.keys() <= {*self.scores, *other.scores}
        )

    def weights(self, sizes: tuple[int, int]) -> NDArray[np.float64]:
        """What one test row of each class stands for, when only so many are scored."""
        return np.asarray(np.multiply(self.class_weights, self.test_rows) / sizes)

    def is_sampled(self, legitimate_rows: int) -> bool:
        """Whether so many legitimate test rows stand for more."""
        legitimate_weight, fraud_weight = self.class_weights
        return legitimate_rows < self.test_rows[0] or legitimate_weight > fraud_weight

    @property
    def stakes(self) -> str:
        return key_of(self.base_rate, [float(paid) for paid in self.rewards.model_dump().values()])


class CellRecord(BaseModel):
    """One cell as a table lists it."""

    task: str
    method: str
    template: str | None
    model: str | None
    variant: str
    shots: Count
    seed: int
    recipe: str  # the key less shots and seed
    key: str
    folds: list[str] = []  # if there are folds: the key of each
    test_rows: tuple[int, int]
    stakes: str | None = None  # for a policy: the base rate and rewards that it was trained for
    withheld: list[str] | None = None  # other systems' scores that were no features of its run
    problem: Problem | None = None
    note: str = ""

    @property
    def keys(self) -> list[str]:
        return self.folds or [self.key]

    @property
    def line(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in NAMES)


class RunRecord(BaseModel):
    """What was asked for, so that it can be asked again."""

    request: dict[str, Any]  # as an experiment file holds it
    versions: dict[str, str]


class Index(BaseModel):
    format: int = FORMAT
    tasks: dict[str, TaskRecord] = {}
    cells: list[CellRecord] = []
    runs: list[RunRecord] = []


class FitRecord(BaseModel):
    """What fitting a cell found. `slope * score + intercept` is the log-likelihood ratio."""

    slope: float = 1.0
    intercept: float = 0.0
    calibrated: bool = False
    decides: bool = False  # if so, it flags where the score is above zero
    own_scale: bool = False  # if so, the score comes from elsewhere and is no log-odds
    members: int = 1  # a row's score is the mean of this many
    notes: list[str] = []
    member_notes: list[str] = []  # for members that are results of their own
    curves: dict[str, list[float | None]] = {}
    made_from: dict[str, Any] = {}

    def increasing(self, advice: str) -> "FitRecord":
        """Format 3 and model format 1 can hold a negative slope, which reverses the order.

        Such a fit shows only that the score says little, so it becomes nearly flat.
        """
        if self.slope >= 0:
            return self
        note = (
            f"its calibration ran backwards, so its probabilities stay near the base rate: {advice}"
        )
        changes = {"slope": -self.slope * _NEARLY_FLAT, "intercept": 0.0, "calibrated": False}
        return self.model_copy(update=changes | {"notes": [*self.notes, note]})

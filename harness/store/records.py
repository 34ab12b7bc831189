"""The records in a run folder, apart from the scores. docs/store.md describes the format."""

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
_FLATTENING_FACTOR = 1e-4
Problem = Literal["failed", "not applicable"]
# The fields that identify a result row. The shot count must stay last.
NAMES = ("task", "method", "template", "model", "variant", "shots")


def key_of(*parts: Any) -> str:
    """Return a hash of JSON values, for use as a cache key."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def fold_key(key: str, fold: int, fold_count: int) -> str:
    """Return the key of one cross-validation fold. A single split keeps the key as it is."""
    return key if fold_count == 1 else key_of(key, fold)


def digest_of(*arrays: NDArray[Any]) -> str:
    """Return the SHA-256 hash of the arrays' contents."""
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


class TaskRecord(BaseModel):
    """Everything about a task that is needed to turn its scores into decisions and metrics."""

    key: str  # It covers the data and the split.
    split: str
    test_rows: tuple[int, int]  # The numbers of legitimate rows and of frauds.
    class_weights: tuple[float, float]
    base_rate: float
    fold_rates: list[float] = []  # With cross-validation, the base rate of each fold.
    rewards: Rewards
    leaks: list[str] = []
    notes: list[str] = []
    details: str | None = None  # The key of the file with the test rows' amounts and groups.
    amounts: str | None = None  # In format 3, the key of the file with the test frauds' amounts.
    split_key: str = ""  # It covers the labels and the split, but not the features.
    features: dict[str, int] = {}  # A checksum of each feature.
    scores: list[str] = []  # The columns that have been evaluated as `column:NAME` methods.
    # The cost of a review at which the rewards' threshold is right for a fraud of the mean amount.
    review_cost: float = 0

    @property
    def rates(self) -> list[float]:
        """The base rate of each fold."""
        return self.fold_rates or [self.base_rate]

    @property
    def scoring_rates(self) -> list[float]:
        """The base rate at which each fold's scores become probabilities.

        Random folds share their mean rate, so that chance differences do not reorder their rows.
        """
        is_format_3 = not self.split_key  # Its decisions stay as they were.
        if self.split == "time" or is_format_3:
            return self.rates
        return [float(np.mean(self.rates))] * len(self.rates)

    def has_same_test_set(self, other: TaskRecord) -> bool:
        """Whether both have the same test rows, weights and rewards, so that results compare."""
        if not self.same_data(other):
            return False
        fields = {"split", "test_rows", "class_weights", "rewards"}
        return self.model_dump(include=fields) == other.model_dump(include=fields)

    def same_data(self, other: TaskRecord) -> bool:
        """Whether data and split match. A column may be a method in one, a feature in the other."""
        if self.key == other.key:
            return True
        shared = self.features.keys() & other.features.keys()
        in_only_one = self.features.keys() ^ other.features.keys()
        return (
            self.split_key != ""
            and self.split_key == other.split_key
            and all(self.features[name] == other.features[name] for name in shared)
            and in_only_one <= {*self.scores, *other.scores}
        )

    def weights(self, sizes: tuple[int, int]) -> NDArray[np.float64]:
        """Return the sample weight of each class, if only `sizes` of its test rows are scored."""
        return np.asarray(np.multiply(self.class_weights, self.test_rows) / sizes)

    def is_sampled(self, legitimate_rows: int) -> bool:
        """Whether the legitimate class is downsampled, if this many of its test rows are scored."""
        legitimate_weight, fraud_weight = self.class_weights
        return legitimate_rows < self.test_rows[0] or legitimate_weight > fraud_weight

    @property
    def stakes(self) -> str:
        """A key of the base rate and the rewards, which a policy is trained for."""
        rewards = [float(reward) for reward in self.rewards.model_dump().values()]
        return key_of(self.base_rate, rewards)


class CellRecord(BaseModel):
    """The index entry of a cell: one method on one task, at one shot count and seed."""

    task: str
    method: str
    template: str | None
    model: str | None
    variant: str
    shots: Count
    seed: int
    recipe: str  # Like `key`, but it does not cover the shots and the seed.
    key: str
    folds: list[str] = []  # With cross-validation, the key of each fold.
    test_rows: tuple[int, int]
    stakes: str | None = None  # For a policy, the `TaskRecord.stakes` that it was trained for.
    withheld: list[str] | None = None  # The score columns that its run did not use as features.
    problem: Problem | None = None
    note: str = ""

    @property
    def keys(self) -> list[str]:
        """The key of each fold."""
        return self.folds or [self.key]

    @property
    def line(self) -> tuple[Any, ...]:
        """The values of `NAMES`, which identify the result row that this cell belongs to."""
        return tuple(getattr(self, name) for name in NAMES)


class RunRecord(BaseModel):
    """The options and library versions of one run, so that it can be repeated."""

    request: dict[str, Any]  # The options, in the form of an experiment file.
    versions: dict[str, str]


class Index(BaseModel):
    """The content of `run.json`."""

    format: int = FORMAT
    tasks: dict[str, TaskRecord] = {}
    cells: list[CellRecord] = []
    runs: list[RunRecord] = []


class FitRecord(BaseModel):
    """The calibration and notes of a fit. The log-likelihood ratio is slope * score + intercept."""

    slope: float = 1.0
    intercept: float = 0.0
    calibrated: bool = False
    decides: bool = False  # If so, it flags the rows whose score is above zero.
    own_scale: bool = False  # If so, the score comes from another system and is not a log-odds.
    members: int = 1  # A row's score is the mean over this many ensemble members.
    notes: list[str] = []
    member_notes: list[str] = []  # They describe members that are also shown as separate results.
    curves: dict[str, list[float | None]] = {}  # Learning curves.
    made_from: dict[str, Any] = {}  # What the cell's key covers.

    def with_nonnegative_slope(self, advice: str) -> FitRecord:
        """Return a record whose calibration keeps the order of the scores.

        Run folders of format 3 and models of format 1 can hold a negative slope. That shows only
        that the score is uninformative, so it is replaced by a slope just above zero.
        """
        if self.slope >= 0:
            return self
        note = (
            "its calibration had a negative slope, so its probabilities stay near the base rate:"
            f" {advice}"
        )
        changes = {
            "slope": -self.slope * _FLATTENING_FACTOR,
            "intercept": 0.0,
            "calibrated": False,
            "notes": [*self.notes, note],
        }
        return self.model_copy(update=changes)

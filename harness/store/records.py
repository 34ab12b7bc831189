"""What a run's folder records, apart from the scores. docs/store.md describes the format."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel

from harness.data.split import Count
from harness.data.task import Rewards

FORMAT = 1
NAMES = ("task", "method", "template", "model", "variant", "shots")  # of a line in a table


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class TaskRecord(BaseModel):
    """What turns a task's scores into decisions and metrics."""

    key: str  # of the data and the split
    split: str
    test_rows: tuple[int, int]  # legitimate, fraud
    class_weights: tuple[float, float]
    base_rate: float
    rewards: Rewards


class Entry(BaseModel):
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
    test_rows: tuple[int, int]
    problem: Literal["failed", "not applicable"] | None = None
    note: str = ""

    @property
    def line(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in NAMES)


class Index(BaseModel):
    format: int = FORMAT
    tasks: dict[str, TaskRecord] = {}
    cells: list[Entry] = []


class Fit(BaseModel):
    """What fitting a cell found. `slope * score + intercept` is the log-likelihood ratio."""

    slope: float = 1.0
    intercept: float = 0.0
    calibrated: bool = False
    members: int = 1  # a row's score is the mean of this many
    notes: list[str] = []
    made_from: dict[str, Any] = {}

"""What a learner and a view must do, and all that they get to see."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from harness.data.split import Count
from harness.data.table import Labels, RowIds, Rows
from harness.data.task import Task
from harness.engines.backends import Engines
from harness.files import Strict


class Labelled(NamedTuple):
    rows: Rows
    labels: Labels


@dataclass(frozen=True)
class Context:
    task: Task
    seed: int
    validation: Labelled | None  # only where a cell may use all labels
    unlabelled: Rows  # the training rows' columns, which every cell may use
    engines: Engines


class Scores(NamedTuple):
    """Log-odds of fraud for some rows, and the prompt tokens that each took."""

    rows: RowIds
    scores: NDArray[np.float64]
    tokens: NDArray[np.int64] | int = 0


class View(Protocol):
    version: ClassVar[int]

    def fit(self, rows: Rows) -> None: ...

    def apply(self, rows: Rows) -> Rows: ...


class Learner(ABC):
    version: ClassVar[int] = 1  # raise it when the same settings would give other scores
    Settings: ClassVar[type[Strict]] = Strict
    slow: ClassVar[bool] = False  # by default a slow learner scores a sample of the test rows
    members = 1  # after `fit`: how many scores a row gets, whose mean is its score

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self.notes: list[str] = []

    def identity(self, task: Task) -> Any:
        """As JSON, all that can change the scores, apart from the rows and the seed."""
        return self.settings.model_dump(mode="json")

    def uses_seed(self, shots: Count) -> bool:
        return True

    def load(self, context: Context) -> None:  # noqa: B027
        """Start-up, which is not part of the cost of a row."""

    @abstractmethod
    def fit(self, rows: Rows, labels: Labels, context: Context) -> None: ...

    @abstractmethod
    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        """Yield scores as they are ready, in any order, so that a stopped run loses little."""

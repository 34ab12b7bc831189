"""What a learner and a view must do, and all that they get to see."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.history import Floats, History
from harness.data.split import Count
from harness.data.table import Labels, RowIds, Rows
from harness.data.task import Task
from harness.engines.backends import Engines
from harness.errors import CellError
from harness.files import Strict
from harness.store.cache import Cache
from harness.store.state import State

_ROWS_AT_ONCE = 16_384


class LabelledRows(NamedTuple):
    rows: Rows
    labels: Labels

    def take(self, places: NDArray[np.intp]) -> "LabelledRows":
        return LabelledRows(self.rows.iloc[places], self.labels[places])


def unheard(activity: str) -> None:
    """Progress that nobody watches."""


@dataclass(frozen=True)
class Context:
    task: Task
    seed: int
    base_rate: float
    validation: LabelledRows | None  # only where a cell may use all labels
    unlabelled: Rows  # the training rows' columns, which every cell may use
    engines: Engines
    cache: Cache
    report: Callable[[str], None] = unheard
    known_amounts: pd.Series | None = None  # by row id, for a learner that is paid in money
    history: History | None = None  # for a step that needs it
    see: Callable[[Rows], Rows] | None = None  # a learner's views, for rows from the history

    def with_validation(self, validation: LabelledRows | None) -> "Context":
        return replace(self, validation=validation)

    def amounts(self, rows: Rows) -> NDArray[np.float64]:
        assert self.known_amounts is not None
        return self.known_amounts.loc[rows.index].to_numpy(np.float64)


class Scores(NamedTuple):
    """Log-odds of fraud for some rows, and the prompt tokens that each took."""

    rows: RowIds
    scores: NDArray[np.float64]
    tokens: NDArray[np.int64] | int = 0


def in_blocks(rows: Rows, score: Callable[[Rows], Any]) -> Scores:
    starts = range(0, len(rows), _ROWS_AT_ONCE)
    parts = [score(rows.iloc[start : start + _ROWS_AT_ONCE]) for start in starts]
    return Scores(rows.index.to_numpy(), np.concatenate(parts, dtype=np.float64))


def installed_version(distribution: str) -> str:
    """Read without importing the library, which must stay out of the process that has torch."""
    names = (distribution, f"{distribution}-cpu")
    return next((d.version for name in names for d in metadata.distributions(name=name)), "")


class Step:
    Settings: ClassVar[type[Strict]] = Strict
    version: ClassVar[int] = 1  # raise it when the same settings would give other results
    slow: ClassVar[bool] = False  # by default a cell with a slow step scores a sample of test rows
    kept: ClassVar[tuple[str, ...]] = ()  # the attributes that `fit` sets and `apply` reads
    cache_name = ""

    def __init__(self, settings: Any = None) -> None:
        self.settings: Any = settings or self.Settings()
        self.notes: list[str] = []

    def identity(self, task: Task) -> Any:
        """As JSON, all that can change the results, apart from the rows and the seed."""
        return self.settings.model_dump(mode="json")

    def save(self, context: Context) -> State:
        """Plain values, arrays, DataFrames, scikit-learn estimators and blobs."""
        return {name: getattr(self, name) for name in self.kept}

    def load(self, state: State, context: Context) -> None:
        """In place of `fit`."""
        vars(self).update({name: state[name] for name in self.kept})

    def check(self, task: Task) -> None:
        """Refuse a task that lacks what the step needs, before anything runs."""

    def needs_history(self) -> bool:
        return False

    def uses_seed(self, shots: Count) -> bool:
        return True

    def most_training_rows(self) -> int | None:
        """At `all`, unless --train-rows says otherwise."""
        return None

    def most_validation_rows(self) -> int | None:
        return None


class View(Step, ABC):
    """Rows in, a float32 matrix with the same index out."""

    uses_labels: ClassVar[bool] = True  # if so, it is fitted anew for each fold of a calibration

    @abstractmethod
    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        """The features of those training rows that a learner may have.

        None of them may come from anything that saw that row's label.
        """

    @abstractmethod
    def apply(self, rows: Rows, context: Context) -> Rows: ...


class Learner(Step, ABC):
    needs_labels: ClassVar[bool] = True
    decides: ClassVar[bool] = False  # its score is no log-odds: it flags above zero
    own_scale: ClassVar[bool] = False  # its score is no log-odds, and no fit changes it
    apart: ClassVar[bool] = False  # its library cannot share a process with torch
    stops_early: ClassVar[bool] = False  # if so, `early_stopping` says where
    cross_fits: ClassVar[bool] = True  # whether it can be fitted a few times more to calibrate it
    members = 1  # after `fit`: how many scores a row gets, whose mean is its score

    def __init__(self, settings: Any = None) -> None:
        super().__init__(settings)
        self.curves: dict[str, list[float | None]] = {}  # of its training, for the store
        self.member_notes: list[str] = []

    def start(self) -> None:
        """Start-up, which is not part of the cost of a row."""

    def early_stopping(self) -> dict[str, int]:
        """After `fit`: the settings with which it would train as long without validation rows."""
        return {}

    def unfitted(self, changes: dict[str, Any]) -> "Learner":
        """Another one, with these changes to its settings."""
        return type(self)(self.settings.model_copy(update=changes))

    @abstractmethod
    def fit(self, rows: Rows, labels: Labels, context: Context) -> None: ...

    @abstractmethod
    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        """Yield scores as they are ready, in any order, so that a stopped run loses little."""


def all_scores(learner: Learner, rows: Rows, context: Context) -> Floats:
    """In the rows' order."""
    scores = np.zeros(len(rows))
    for member in range(learner.members):
        for batch in map(finite, learner.apply(rows, context, member)):
            scores[rows.index.get_indexer(pd.Index(batch.rows))] += batch.scores / learner.members
    return scores


def finite(batch: Scores) -> Scores:
    if not (good := np.isfinite(batch.scores)).all():
        raise CellError(
            f"Row {batch.rows[~good][0]} got a score that is not a number. If the model runs in"
            " float16, use --dtype float32."
        )
    return batch

"""The two kinds of step in a pipeline: views, which make features, and learners, which score."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib import metadata
from typing import Any, ClassVar, Literal, NamedTuple, get_args, get_origin

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from harness.data.history import Floats, History
from harness.data.split import Count
from harness.data.table import Labels, Positions, RowIds, Rows
from harness.data.task import Task
from harness.engines.backends import Engines
from harness.errors import CellError
from harness.files import Strict
from harness.methods.runtime import Runtime
from harness.store.cache import Cache
from harness.store.state import State

_ROWS_AT_ONCE = 16_384


class LabelledRows(NamedTuple):
    rows: Rows
    labels: Labels

    def take(self, positions: Positions) -> LabelledRows:
        return LabelledRows(self.rows.iloc[positions], self.labels[positions])

    @classmethod
    def concatenate(cls, parts: list[LabelledRows]) -> LabelledRows:
        rows, labels = zip(*parts, strict=True)
        return cls(pd.concat(rows), np.concatenate(labels))


@dataclass(frozen=True)
class Context:
    """Everything that a step may use besides its training rows. It holds no test label."""

    task: Task
    seed: int
    base_rate: float  # The fraud rate at which the method will be used.
    validation: LabelledRows | None  # There is a validation set only with `--shots all`.
    unlabelled: Rows  # All rows of the training set, without their labels.
    cache: Cache
    runtime: Runtime
    known_amounts: pd.Series | None = None  # By row id, if a learner's rewards are in money.
    history: History | None = None  # If a step needs the other rows of the table.
    # By row id: the time or group that a split keeps together. With None, `raw` uses no labels.
    units: Floats | None = None
    # By row id: the hashes of entities and the clear text of personal columns, for `raw` alone.
    private: Rows = field(default_factory=pd.DataFrame)
    transform: Callable[[Rows], Rows] | None = None  # Makes features of rows from the history.

    @property
    def engines(self) -> Engines:
        return self.runtime.engines

    def report(self, activity: str) -> None:
        """Show what the step is doing in the progress bar."""
        self.runtime.report(activity)

    def with_validation(self, validation: LabelledRows | None) -> Context:
        return replace(self, validation=validation)

    def amounts(self, rows: Rows) -> NDArray[np.float64]:
        assert self.known_amounts is not None
        return self.known_amounts.loc[rows.index].to_numpy(np.float64)


class Scores(NamedTuple):
    """The log-odds of fraud for some rows, and the number of prompt tokens that each took."""

    rows: RowIds
    scores: NDArray[np.float64]
    tokens: NDArray[np.int64] | int = 0


def in_blocks(rows: Rows, score: Callable[[Rows], Any]) -> Scores:
    """Score the rows a block at a time, which bounds the memory that it takes."""
    starts = range(0, len(rows), _ROWS_AT_ONCE)
    parts = [score(rows.iloc[start : start + _ROWS_AT_ONCE]) for start in starts]
    return Scores(rows.index.to_numpy(), np.concatenate(parts, dtype=np.float64))


def installed_version(distribution: str) -> str:
    """Read a library's version without importing it, since it may have to stay away from torch."""
    names = (distribution, f"{distribution}-cpu")
    installed = (found for name in names for found in metadata.distributions(name=name))
    return next((found.version for found in installed), "")


class Settings(Strict):
    """The base for a step's hyperparameters, as pydantic fields. Unknown names are refused."""


class Step:
    """The base of learners and views."""

    Settings: ClassVar[type[BaseModel]] = Settings  # Its hyperparameters, which `--set` changes.
    version: ClassVar[int] = 1  # Raise it when the same settings would give other results.
    # The fitted attributes that a saved model keeps. With None, it keeps all that `fit` sets.
    kept: ClassVar[tuple[str, ...] | None] = None
    saved_as: ClassVar[Mapping[str, str]] = {}  # Their names in the saved model, where they differ.
    cache_name = ""  # Its name in the keys of the work that it caches.
    slow: ClassVar[bool] = False  # If so, it scores a sample of the test rows by default.
    reads_text: ClassVar[bool] = False  # If so, personal data is masked in the rows that it gets.
    uses_graph: ClassVar[bool] = False  # If so, a saved model keeps all columns of earlier rows.
    shortcuts: ClassVar[Mapping[str, str]] = {}  # Options such as --model, and what each one sets.

    def __init__(self, settings: Any = None) -> None:
        self.settings: Any = settings or self.Settings()
        self.notes: list[str] = []  # Remarks for the results table.

    @classmethod
    def describe_settings(cls) -> dict[str, str]:
        """A description of each hyperparameter, with its choices and its default."""
        descriptions = {}
        for name, setting in cls.Settings.model_fields.items():
            sentences = [setting.description or ""]
            if get_origin(setting.annotation) is Literal:
                sentences.append(f"One of: {', '.join(map(str, get_args(setting.annotation)))}.")
            if setting.default is not None:
                sentences.append(f"Default: {setting.default}.")
            descriptions[name] = " ".join(sentences).strip()
        return descriptions

    def identity(self, task: Task) -> Any:
        """Everything that can change its results, apart from the rows and the seed, as JSON."""
        return self.settings.model_dump(mode="json")

    def save(self, context: Context) -> State:
        """Return its fitted state: plain values, arrays, DataFrames and scikit-learn estimators."""
        names = self.kept
        if names is None:
            names = tuple(name for name in vars(self) if name not in ("settings", "cache_name"))
        return {self.saved_as.get(name, name): getattr(self, name) for name in names}

    def load(self, state: State, context: Context) -> None:
        """Restore what `save` returned, instead of fitting."""
        for name in state if self.kept is None else self.kept:
            setattr(self, name, state[self.saved_as.get(name, name)])

    def check(self, task: Task) -> None:
        """Raise an InputError, before anything runs, if the task lacks what the step needs."""

    def needs_history(self) -> bool:
        return False

    def reads_row_order(self) -> bool:
        """Whether, without a time column, it takes the order of the file for the order in time."""
        return False

    def uses_seed(self, shots: Count) -> bool:
        return True

    def max_training_rows(self) -> int | None:
        """The default limit on the training rows at `--shots all`."""
        return None

    def max_validation_rows(self) -> int | None:
        return None


class View(Step, ABC):
    """A feature set: it turns rows into a float32 DataFrame with the same index."""

    # If so, it is fitted again for each fold of an out-of-fold calibration.
    uses_labels: ClassVar[bool] = True
    # If so, its context has `units` and `private`. It must store only hashes of those values.
    reads_private: ClassVar[bool] = False

    def stored_keys(self, rows: Rows, labels: Labels, context: Context) -> list[Any]:
        """The cache keys of work that a fit on these rows could reuse in another process."""
        return []

    def private_inputs(self) -> list[str]:
        """After `fit`: the columns of `context.private` that it may read for new rows."""
        return []

    @abstractmethod
    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        """Return the features of those training rows that the learner may use.

        No row's features may come from anything that saw that row's label.
        """

    @abstractmethod
    def apply(self, rows: Rows, context: Context) -> Rows:
        """Return the features of new rows."""


class Learner(Step, ABC):
    """A model that scores rows. A subclass defines `fit`, and either `score` or `apply`."""

    family: ClassVar[str] = ""  # What the report groups it with: "trees", "llm" or "encoder".
    takes_views: ClassVar[bool] = True  # If not, it gets the table's columns as they are.
    takes_column: ClassVar[bool] = False  # If so, it is named LEARNER:COLUMN and gets that column.
    needs_labels: ClassVar[bool] = True
    decides: ClassVar[bool] = False  # If so, it flags where its score is above zero.
    external_scale: ClassVar[bool] = False  # If so, its score is neither learned nor a log-odds.
    isolated: ClassVar[bool] = False  # If so, its library cannot share a process with torch.
    stops_early: ClassVar[bool] = False  # If so, `early_stopping` says where it stopped.
    cross_fits: ClassVar[bool] = True  # If so, it may be fitted on folds as well, to calibrate it.
    can_refit: ClassVar[bool] = True  # If so, a stream may train it again on new labels.
    learns_from_rewards: ClassVar[bool] = False  # If so, it can also learn online.
    is_baseline: ClassVar[bool] = False  # If so, it is only there for the others to beat.
    members = 1  # After `fit`: the number of scores for each row, whose mean is the row's score.

    def __init__(self, settings: Any = None) -> None:
        super().__init__(settings)
        self.curves: dict[str, list[float | None]] = {}  # Learning curves, for the run folder.
        self.member_notes: list[str] = []

    @classmethod
    def adapt_to_shots(cls, settings: Any, shots: Count) -> tuple[Any, Count]:
        """Return the settings, and the number of labels that it really uses at this shot count."""
        return settings, shots

    def start(self) -> None:
        """Import libraries, so that this does not count towards the cost of a row."""

    def needs_amounts(self) -> bool:
        return False

    def early_stopping(self) -> dict[str, int]:
        """After `fit`: the settings that would train it as long without a validation set."""
        return {}

    @abstractmethod
    def fit(self, rows: Rows, labels: Labels, context: Context) -> None: ...

    def score(self, rows: Rows) -> ArrayLike:
        """Return the log-odds of fraud for each row."""
        raise NotImplementedError

    def apply(self, rows: Rows, context: Context, member: int = 0) -> Iterator[Scores]:
        """Yield scores as they are ready, in any order, so that a stopped run loses little."""
        yield in_blocks(rows, self.score)


def all_scores(learner: Learner, rows: Rows, context: Context) -> Floats:
    """Return each row's mean score over the learner's members, in the order of the rows."""
    scores = np.zeros(len(rows))
    for member in range(learner.members):
        for batch in map(check_scores, learner.apply(rows, context, member)):
            scores[rows.index.get_indexer(pd.Index(batch.rows))] += batch.scores / learner.members
    return scores


def check_scores(batch: Scores) -> Scores:
    if batch.scores.shape != batch.rows.shape:
        raise CellError(
            f"The method gave scores of shape {batch.scores.shape} for {len(batch.rows):,} rows."
            " It must give one number for each row."
        )
    is_finite = np.isfinite(batch.scores)
    if not is_finite.all():
        raise CellError(
            f"Row {batch.rows[~is_finite][0]} got a score that is not a number. If the model runs"
            " in float16, use --dtype float32."
        )
    return batch

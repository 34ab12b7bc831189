"""The graph of a task's rows and its settings, shared by the learners and views that use it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from harness.data.history import History
from harness.data.table import Matrix, RowIds, Rows
from harness.data.task import Task
from harness.errors import InputError
from harness.files import Strict
from harness.methods.features.raw import ColumnEncoder, RawSettings
from harness.methods.features.scaling import MatrixScaler
from harness.methods.step import Context

if TYPE_CHECKING:
    from harness.methods.graph.edges import Neighbours

# Stored results hold this note and are matched against its text, so the text must not change.
DOWNSAMPLED_NOTE = "the data was downsampled by class, so its graph lacks rows and may leak labels"
# Cells that 0.3.0 and 0.4.0 stored have the note in these words.
EARLIER_DOWNSAMPLED_NOTE = (
    "the file is a sample by class, so its graph lacks rows and may give labels away"
)


class GraphSettings(Strict):
    edges: Literal["auto", "similar", "accounts", "both", "none"] = Field(
        default="auto",
        description="Edges link similar rows, rows that share an account, both or neither. With"
        " auto, every edge type that the task has the columns for is used.",
    )
    neighbours: int = Field(
        default=10, ge=1, le=100, description="A row is linked to at most this many similar rows."
    )
    account_neighbours: int = Field(
        default=4,
        ge=1,
        le=100,
        description="For each account column, a row is linked to at most this many of the"
        " account's latest rows.",
    )
    window: float = Field(
        default=3600, ge=0, description="A similar row may be at most this many seconds earlier."
    )
    similarity: float = Field(
        default=0.9, ge=-1, lt=1, description="A similar row's cosine similarity must exceed this."
    )
    space: Literal["standard", "min-max"] = Field(
        default="standard",
        description="Before rows are compared, their columns are standardised or min-max scaled.",
    )

    def check(self, task: Task) -> None:
        if self.edges == "auto" and not task.time and not task.entities:
            raise InputError(
                f"A graph links rows by time or by account, and {task.name} has neither."
                " Name a time column with --time, or an account column with --entity."
            )
        if self.edges in ("similar", "both") and not task.time:
            raise InputError(
                "Edges between similar rows need each row's time. Name a time column with --time."
            )
        if self.edges in ("accounts", "both") and not task.entities:
            raise InputError(
                "Edges between the rows of an account need each row's account."
                " Name an account column with --entity."
            )


@dataclass(frozen=True)
class SimilaritySpace:
    """Preprocesses rows for the similarity search, from the raw columns whatever the views are."""

    encoding: ColumnEncoder
    scaler: MatrixScaler | None

    @classmethod
    def of(cls, training: Rows, settings: GraphSettings) -> SimilaritySpace:
        if settings.space == "min-max":
            return cls(ColumnEncoder.of(training, RawSettings(preset="paper")), None)
        encoding = ColumnEncoder.of(training)
        return cls(encoding, MatrixScaler.of(encoding(training).to_numpy()))

    def __call__(self, rows: Rows) -> Matrix:
        matrix = self.encoding(rows).to_numpy()
        return self.scaler(matrix) if self.scaler else matrix.clip(-1e6, 1e6)


class Graph:
    """The edges between rows: a relation (edge type) for similarity, and one per account column."""

    def __init__(self, history: History, space: SimilaritySpace, settings: GraphSettings) -> None:
        from harness.methods.graph.edges import CachedRelation, SharedAccounts, SimilarRows

        start_time = time.perf_counter()
        times = history.times
        account_columns = history.accounts.shape[1]
        self.points = np.ascontiguousarray(space(history.rows))
        finders: list[Callable[[RowIds], Neighbours]] = []
        if settings.edges in ("auto", "similar", "both") and times is not None:
            similar = SimilarRows(
                self.points, times, settings.neighbours, settings.window, settings.similarity
            )
            finders.append(similar)
        if settings.edges in ("auto", "accounts", "both") and account_columns:
            shared = SharedAccounts(history.accounts, times, settings.account_neighbours)
            finders += [partial(shared, column=column) for column in range(account_columns)]
        self.relations = [CachedRelation(find, len(self.points)) for find in finders]
        self._setup_seconds = time.perf_counter() - start_time

    @property
    def seconds(self) -> float:
        """The time spent so far on building the graph."""
        return self._setup_seconds + sum(relation.seconds for relation in self.relations)

    @classmethod
    def of(
        cls,
        context: Context,
        space: SimilaritySpace,
        settings: GraphSettings,
        *,
        count_build_time: bool = False,
    ) -> Graph:
        """Return the graph for these settings, which is built once and shared between cells.

        With `count_build_time`, the time that other cells spent on it is added to this cell's cost.
        """
        history = context.history
        assert history
        key = settings.model_dump_json(include=set(GraphSettings.model_fields))
        if key not in history.derived:
            history.derived[key] = cls(history, space, settings)
        elif count_build_time:
            context.cache.cost.stored_seconds += history.derived[key].seconds
        graph: Graph = history.derived[key]
        return graph

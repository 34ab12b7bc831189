"""The graph of a task's rows, as the steps that use one ask for it."""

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

SAMPLED = "the file is a sample by class, so its graph lacks rows and may give labels away"


class LinkSettings(Strict):
    edges: Literal["auto", "similar", "accounts", "both", "none"] = "auto"
    neighbours: int = Field(default=10, ge=1, le=100)
    account_neighbours: int = Field(default=4, ge=1, le=100)  # for each account column
    window: float = Field(default=3600, ge=0)  # seconds
    similarity: float = Field(default=0.9, ge=-1, lt=1)
    space: Literal["standard", "min-max"] = "standard"

    def check(self, task: Task) -> None:
        time, accounts = "Name a time column with --time", "an account column with --entity"
        if self.edges == "auto" and not task.time and not task.entities:
            raise InputError(
                f"A graph joins rows by time or by account, and {task.name} has neither."
                f" {time}, or {accounts}."
            )
        if self.edges in ("similar", "both") and not task.time:
            raise InputError(f"Edges between similar rows need their times. {time}.")
        if self.edges in ("accounts", "both") and not task.entities:
            raise InputError(f"Edges between the rows of an account need one. Name {accounts}.")


@dataclass(frozen=True)
class SimilaritySpace:
    """Where rows are compared. It is the table's own columns, whatever the nodes' features are."""

    encoding: ColumnEncoder
    scaler: MatrixScaler | None

    @classmethod
    def of(cls, training: Rows, settings: LinkSettings) -> "SimilaritySpace":
        if settings.space == "min-max":
            return cls(ColumnEncoder.of(training, RawSettings(preset="paper")), None)
        encoding = ColumnEncoder.of(training)
        return cls(encoding, MatrixScaler.of(encoding(training).to_numpy()))

    def __call__(self, rows: Rows) -> Matrix:
        matrix = self.encoding(rows).to_numpy()
        return self.scaler(matrix) if self.scaler else matrix.clip(-1e6, 1e6)


class Graph:
    """A relation gives rows their neighbours: the similar rows, then each account column's."""

    def __init__(self, history: History, space: SimilaritySpace, settings: LinkSettings) -> None:
        from harness.methods.graph.edges import Remembered, SharedAccounts, SimilarRows

        began, times, edges = time.perf_counter(), history.times, settings.edges
        finders: list[Callable[[RowIds], Neighbours]] = []
        self.points = np.ascontiguousarray(space(history.rows))
        if edges in ("auto", "similar", "both") and times is not None:
            bounds = settings.neighbours, settings.window, settings.similarity
            finders.append(SimilarRows(self.points, times, *bounds))
        if edges in ("auto", "accounts", "both") and (columns := history.accounts.shape[1]):
            shared = SharedAccounts(history.accounts, times, settings.account_neighbours)
            finders += [partial(shared, column=column) for column in range(columns)]
        self.relations = [Remembered(find, len(self.points)) for find in finders]
        self._seconds = time.perf_counter() - began

    @property
    def seconds(self) -> float:
        return self._seconds + sum(relation.seconds for relation in self.relations)

    @classmethod
    def of(
        cls,
        context: Context,
        space: SimilaritySpace,
        settings: LinkSettings,
        *,
        charge: bool = False,
    ) -> "Graph":
        """Cells share it. With `charge`, this one pays for what others have built."""
        history = context.history
        assert history
        key = settings.model_dump_json(include=set(LinkSettings.model_fields))
        if key not in history.derived:
            history.derived[key] = cls(history, space, settings)
        elif charge:
            context.cache.cost.stored_seconds += history.derived[key].seconds
        graph: Graph = history.derived[key]
        return graph

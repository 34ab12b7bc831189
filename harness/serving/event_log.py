"""The rows that came before: a model keeps what its features need of them, and no label."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

from harness.data.entities import compute_history_features, history_feature_names
from harness.data.history import History
from harness.data.table import Events, RowIds, Rows
from harness.data.task import Task


@dataclass(frozen=True)
class EventLog:
    events: pd.DataFrame  # `time`, `amount`, and the hashes of `account 0`, `account 1`, ...
    columns: Rows  # with none, unless a graph needs them

    @classmethod
    def of(cls, events: Events, columns: Rows) -> "EventLog":
        found = {"time": events.times, "amount": events.amounts}
        found |= {f"account {at}": own for at, own in enumerate(events.accounts.T)}
        known = {name: own for name, own in found.items() if own is not None}
        return cls(pd.DataFrame(known, range(len(columns))), columns.reset_index(drop=True))

    @classmethod
    def joined(cls, parts: list["EventLog"]) -> "EventLog":
        events = pd.concat([part.events for part in parts], ignore_index=True)
        columns = {key: _joined([part.columns[key] for part in parts]) for key in parts[0].columns}
        return cls(events, pd.DataFrame(columns, events.index))

    def rows(self, which: slice | NDArray[np.bool_]) -> "EventLog":
        return EventLog(self.events[which], self.columns[which])

    def described_by(self, details: pd.DataFrame) -> "EventLog":
        """With further columns that tell its rows apart."""
        return EventLog(self.events.join(details.set_axis(self.events.index)), self.columns)

    def find(self, new: "EventLog") -> RowIds:
        """Each new row's position among these, or -1."""
        ids = np.full(len(new.events), -1)
        near = np.arange(len(self.events))
        if "time" in self.events:
            times = self.events["time"]
            near = np.flatnonzero(
                ~(times < new.events["time"].min()) & ~(times > new.events["time"].max())
            )
        if len(near):
            own = EventLog(self.events.iloc[near], self.columns.iloc[near])
            ids = np.append(near, -1)[pd.Index(own._keys()).get_indexer(pd.Index(new._keys()))]
        return ids

    def features(self, task: Task, ids: RowIds) -> Rows:
        """What their accounts did before these rows."""
        if not history_feature_names(task):
            return pd.DataFrame(index=ids)
        times, amounts = self._column("time"), self._column("amount")
        assert times is not None
        accounts = [own.to_numpy() for _, own in self.events.filter(like="account").items()]
        return pd.DataFrame(
            compute_history_features(task, times, accounts, amounts, ids), ids, copy=False
        )

    def history(self, task: Task) -> History:
        rows = self.columns
        if len(rows.columns):
            rows = rows.join(self.features(task, np.arange(len(rows))))
        accounts = self.events.filter(like="account").to_numpy(np.uint64)
        return History(rows, self._column("time"), accounts)

    def _column(self, name: str) -> np.ndarray | None:
        return self.events[name].to_numpy() if name in self.events else None

    def _keys(self) -> np.ndarray:
        """Equal rows are told apart by their turn."""
        keys: np.ndarray = np.zeros(len(self.events), np.uint64)
        for _, values in (*self.events.items(), *self.columns.items()):
            own = values.fillna(np.inf) if values.dtype.kind == "f" else values
            keys = (
                pd.util.hash_array(keys) ^ pd.util.hash_pandas_object(own, index=False).to_numpy()
            )
        ordered = np.sort(keys)
        repeated = pd.Index(keys).isin(ordered[1:][ordered[1:] == ordered[:-1]])
        turns = pd.Series(keys[repeated]).groupby(keys[repeated]).cumcount()
        keys[repeated] += turns.to_numpy(np.uint64)
        return keys


def _joined(parts: list[pd.Series]) -> pd.Series:
    if isinstance(parts[0].dtype, pd.CategoricalDtype):
        return pd.Series(union_categoricals(parts, sort_categories=True))
    return pd.concat(parts, ignore_index=True)

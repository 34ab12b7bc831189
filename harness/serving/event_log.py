"""What a model keeps of earlier rows in order to compute its features. It includes no labels."""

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
    """The time, amount and accounts of each row, and its features if a graph needs them."""

    events: pd.DataFrame  # It has `time`, `amount`, and the hashes `account 0`, `account 1`, ...
    columns: Rows  # The rows' features. It has no columns unless the method uses a graph.

    @classmethod
    def of(cls, events: Events, columns: Rows) -> EventLog:
        fields = {"time": events.times, "amount": events.amounts}
        fields |= {f"account {number}": hashes for number, hashes in enumerate(events.accounts.T)}
        available = {name: values for name, values in fields.items() if values is not None}
        return cls(pd.DataFrame(available, range(len(columns))), columns.reset_index(drop=True))

    @classmethod
    def concatenate(cls, parts: list[EventLog]) -> EventLog:
        events = pd.concat([part.events for part in parts], ignore_index=True)
        columns = {
            name: _concatenate_column([part.columns[name] for part in parts])
            for name in parts[0].columns
        }
        return cls(events, pd.DataFrame(columns, events.index))

    @property
    def has_features(self) -> bool:
        """Whether it keeps the rows' features, as it does for a method that uses a graph."""
        return bool(len(self.columns.columns))

    def rows(self, selection: slice | NDArray[np.bool_]) -> EventLog:
        return EventLog(self.events[selection], self.columns[selection])

    def with_fingerprints(self, fingerprints: pd.DataFrame) -> EventLog:
        """Return the log with more columns, which `find` then compares as well."""
        return EventLog(self.events.join(fingerprints.set_axis(self.events.index)), self.columns)

    def find(self, new: EventLog) -> RowIds:
        """Return each new row's position in this log, or -1 if it is not there."""
        candidates = np.arange(len(self.events))
        if "time" in self.events:
            times = self.events["time"]
            new_times = new.events["time"]
            # The negations keep the rows whose time is missing.
            candidates = np.flatnonzero(~(times < new_times.min()) & ~(times > new_times.max()))
        if not len(candidates):
            return np.full(len(new.events), -1)
        candidate_log = EventLog(self.events.iloc[candidates], self.columns.iloc[candidates])
        matches = pd.Index(candidate_log._row_keys()).get_indexer(pd.Index(new._row_keys()))
        positions: RowIds = np.append(candidates, -1)[matches]  # No match picks the appended -1.
        return positions

    def features(self, task: Task, ids: RowIds) -> Rows:
        """Return the account history features of these rows: what their accounts did before."""
        if not history_feature_names(task):
            return pd.DataFrame(index=ids)
        times = self._column("time")
        assert times is not None
        accounts = [hashes.to_numpy() for _, hashes in self.events.filter(like="account").items()]
        features = compute_history_features(task, times, accounts, self._column("amount"), ids)
        return pd.DataFrame(features, ids, copy=False)

    def history(self, task: Task) -> History:
        """Return all rows in the form that a step gets in its context."""
        rows = self.columns
        if self.has_features:
            rows = rows.join(self.features(task, np.arange(len(rows))))
        accounts = self.events.filter(like="account").to_numpy(np.uint64)
        return History(rows, self._column("time"), accounts)

    def _column(self, name: str) -> np.ndarray | None:
        return self.events[name].to_numpy() if name in self.events else None

    def _row_keys(self) -> np.ndarray:
        """A hash of each row. Duplicate rows are numbered in order, so that every key is unique."""
        keys: np.ndarray = np.zeros(len(self.events), np.uint64)
        for _, values in (*self.events.items(), *self.columns.items()):
            filled = values.fillna(np.inf) if values.dtype.kind == "f" else values
            column_hashes = pd.util.hash_pandas_object(filled, index=False).to_numpy()
            keys = pd.util.hash_array(keys) ^ column_hashes
        ordered = np.sort(keys)
        is_duplicate = pd.Index(keys).isin(ordered[1:][ordered[1:] == ordered[:-1]])
        occurrences = pd.Series(keys[is_duplicate]).groupby(keys[is_duplicate]).cumcount()
        keys[is_duplicate] += occurrences.to_numpy(np.uint64)
        return keys


def _concatenate_column(parts: list[pd.Series]) -> pd.Series:
    if isinstance(parts[0].dtype, pd.CategoricalDtype):
        return pd.Series(union_categoricals(parts, sort_categories=True))
    return pd.concat(parts, ignore_index=True)

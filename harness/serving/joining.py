"""Adding new rows to a model's account history, and noticing when rows in between are missing."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from harness.data.columns import ColumnReader
from harness.data.dates import swap_day_and_month
from harness.data.entities import history_feature_names
from harness.data.history import History
from harness.data.numeric_dates import SECONDS
from harness.data.table import Events, RowIds, Rows
from harness.data.time_columns import refuse_date_order
from harness.errors import InputError
from harness.serving.account_history import AccountHistory, Gap, gap_before
from harness.serving.event_log import EventLog
from harness.serving.reading import NewRows


@dataclass(frozen=True)
class JoinedHistory:
    """What the account history contributes to scoring the new rows."""

    updated_history: AccountHistory | None  # It includes the new rows, if they are kept.
    ids: RowIds  # The position of each new row in the history.
    features: Rows  # The account history features of the new rows.
    history: History | None  # All rows, if a step of the pipeline needs them.
    known_rows: int  # The length of the history before the rows to score were added.

    def history_without(self, positions: list[int]) -> AccountHistory:
        """Leave out new rows that got no score, or they would count twice once corrected."""
        assert self.updated_history
        ids = self.ids[positions]
        return self.updated_history.without(ids[ids >= self.known_rows])


@dataclass
class HistoryJoiner:
    """Joins the data of one call of `predict` to the account history."""

    new_rows: NewRows
    allow_gap: bool
    remember: bool

    def join(self, history: AccountHistory, sources: list[pd.DataFrame | Path]) -> JoinedHistory:
        """The last source is the one to score. Each is read in full, since it may be unsorted."""
        added_rows = []
        for source in sources:
            start = len(history.log.events)
            parts = [self._read(reader, history) for reader in self.new_rows.readers(source, [])]
            logs, fingerprints = zip(*parts, strict=True)
            history, ids = history.extended(
                EventLog.concatenate(list(logs)), pd.concat(fingerprints, ignore_index=True)
            )
            del parts, logs
            pa.default_memory_pool().release_unused()
            added_rows.append(slice(start, len(history.log.events)))
        for source, rows in zip(sources, added_rows, strict=True):
            self._check_gap(history, rows, source)

        task = self.new_rows.task
        log = history.log
        # For a graph, `all_rows` includes the account history features already.
        features = pd.DataFrame() if log.has_features else log.features(task, ids)
        all_rows = log.history(task) if self.new_rows.saved.pipeline.needs_history else None
        return JoinedHistory(
            history if self.remember else None, ids, features, all_rows, added_rows[-1].start
        )

    def _read(self, reader: ColumnReader, history: AccountHistory) -> tuple[EventLog, pd.DataFrame]:
        """Return the log of one part of the data, and the fingerprints of its rows."""
        has_graph = history.log.has_features
        no_columns = reader.frame[[]]
        features = self.new_rows.features(reader) if has_graph or self.remember else no_columns
        log = EventLog.of(Events(reader), features if has_graph else no_columns)
        if reader.task.time in reader.guessed_orders:
            self._check_date_order(reader, log, history)
        if not self.remember:
            return log, no_columns
        identifiers = [name for name in self.new_rows.manifest.identifiers if name in reader.frame]
        fingerprints = pd.DataFrame(
            {f"id {name}": reader.accounts(name) for name in identifiers}, no_columns.index
        )
        if len(features.columns):
            fingerprints["features"] = pd.util.hash_pandas_object(features, index=False)
        return log, fingerprints

    def _check_date_order(
        self, reader: ColumnReader, new: EventLog, history: AccountHistory
    ) -> None:
        """Refuse ambiguous dates that continue the history only if day and month are swapped."""
        column = str(reader.task.time)
        dates = reader.moments(column).utc.dropna()
        if not len(dates) or (history.log.find(new) >= 0).all():
            return
        known_times = history.times(slice(None))
        known_end = np.quantile(known_times, 0.99)

        def continue_history(dates: pd.Series) -> bool:
            seconds = np.asarray((dates - pd.Timestamp(0)).dt.total_seconds(), np.float64)
            return bool(seconds.min() >= known_end) and not gap_before(seconds, known_times)

        if not continue_history(dates) and continue_history(swap_day_and_month(dates)):
            refuse_date_order(reader, column)

    def _check_gap(self, history: AccountHistory, rows: slice, source: pd.DataFrame | Path) -> None:
        task = self.new_rows.task
        links_accounts = history.log.has_features and task.entities and task.time
        if self.allow_gap or not (history_feature_names(task) or links_accounts):
            return
        times_before = history.times(slice(rows.start))
        times_after = history.times(slice(rows.stop, None))
        if gap := gap_before(history.times(rows), np.append(times_before, times_after)):
            source_name = source.name if isinstance(source, Path) else "the DataFrame"
            raise InputError(
                f"{self._describe_gap(gap, source_name)} Without the rows in between, accounts look"
                " inactive and their scores are wrong. Give those rows with --earlier FILE, or fit"
                " the model again on newer rows or with --no-history. If there were no such rows,"
                " add --allow-gap."
            )

    def _describe_gap(self, gap: Gap, source_name: str) -> str:
        task = self.new_rows.task
        seconds = gap.end - gap.start
        if self.new_rows.manifest.clocks.get(str(task.time)) == "number":
            unit = SECONDS[task.time_unit]
            start = f"{gap.start / unit:,.15g}"
            end = f"{gap.end / unit:,.15g}"
            length = f"{seconds / unit:,.6g} {task.time_unit}"
        else:
            start = f"{pd.Timestamp(gap.start, unit='s'):%Y-%m-%d %H:%M}"
            end = f"{pd.Timestamp(gap.end, unit='s'):%Y-%m-%d %H:%M}"
            length = f"{seconds / SECONDS['days']:,.1f} days"
        return (
            f"The model's account history ends at {start}, and {source_name} starts at {end}:"
            f" a gap of {length}."
        )

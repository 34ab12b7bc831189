"""Joining new rows to the ones that came before them, and noticing when some are missing."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from harness.data.columns import SECONDS, ColumnReader
from harness.data.dates import swap_day_and_month
from harness.data.entities import history_feature_names
from harness.data.history import Floats, History
from harness.data.table import Events, RowIds, Rows
from harness.errors import InputError
from harness.serving.account_history import AccountHistory, Gap, gap_before
from harness.serving.event_log import EventLog
from harness.serving.reading import NewRows


@dataclass(frozen=True)
class Joined:
    """What the earlier rows add to a file's."""

    memory: AccountHistory | None  # with the file's rows, if they are to be remembered
    ids: RowIds  # of the file's rows, among all
    features: Rows
    history: History | None


@dataclass
class Joiner:
    new_rows: NewRows
    allow_gap: bool
    remember: bool

    def join(self, memory: AccountHistory, sources: list[pd.DataFrame | Path]) -> Joined:
        """The last source is the one to score. Each is read whole, as it may be in any order."""
        spans = []
        for data in sources:
            start = len(memory.past.events)
            parts = [self._read(reader, memory) for reader in self.new_rows.readers(data, [])]
            pasts, details = zip(*parts, strict=True)
            memory, ids = memory.extended(
                EventLog.joined(list(pasts)), pd.concat(details, ignore_index=True)
            )
            del parts, pasts
            pa.default_memory_pool().release_unused()
            spans.append(slice(start, len(memory.past.events)))
        for data, span in zip(sources, spans, strict=True):
            self._check_gap(memory, span, data)

        task = self.new_rows.task
        past = memory.past
        # A graph's history holds these features already.
        features = pd.DataFrame() if len(past.columns.columns) else past.features(task, ids)
        history = past.history(task) if self.new_rows.saved.pipeline.needs_history else None
        return Joined(memory if self.remember else None, ids, features, history)

    def _read(self, reader: ColumnReader, memory: AccountHistory) -> tuple[EventLog, pd.DataFrame]:
        has_graph = bool(len(memory.past.columns.columns))
        bare = reader.frame[[]]
        features = self.new_rows.features(reader) if has_graph or self.remember else bare
        past = EventLog.of(Events(reader), features if has_graph else bare)
        if reader.task.time in reader.guessed_orders:
            self._check_date_order(reader, past, memory)
        if not self.remember:
            return past, bare
        identifiers = [key for key in self.new_rows.manifest.identifiers if key in reader.frame]
        details = pd.DataFrame(
            {f"id {key}": reader.accounts(key) for key in identifiers}, bare.index
        )
        if len(features.columns):
            details["features"] = pd.util.hash_pandas_object(features, index=False)
        return past, details

    def _check_date_order(
        self, reader: ColumnReader, new: EventLog, memory: AccountHistory
    ) -> None:
        """Dates in doubt must not follow on from the history only with day and month exchanged."""
        key = str(reader.task.time)
        if not len(dates := reader.times(key).dropna()) or (memory.past.find(new) >= 0).all():
            return
        known = memory.times(slice(None))
        end = np.quantile(known, 0.99)

        def follow_on(dates: pd.Series) -> bool:
            seconds = np.asarray((dates - pd.Timestamp(0)).dt.total_seconds(), np.float64)
            return bool(seconds.min() >= end) and not gap_before(seconds, known)

        if not follow_on(dates) and follow_on(swap_day_and_month(dates)):
            reader.refuse_date_order(key)

    def _check_gap(self, memory: AccountHistory, span: slice, data: pd.DataFrame | Path) -> None:
        task = self.new_rows.task
        links_accounts = len(memory.past.columns.columns) and task.entities and task.time
        if self.allow_gap or not (history_feature_names(task) or links_accounts):
            return
        others: Floats = np.append(
            memory.times(slice(span.start)), memory.times(slice(span.stop, None))
        )
        if gap := gap_before(memory.times(span), others):
            place = data.name if isinstance(data, Path) else "the DataFrame"
            raise InputError(
                f"The model's account history {self._described(gap, place)}. Without the rows in"
                " between, accounts look idle and their scores are wrong. Give those rows with"
                " --earlier FILE, or fit the model again on newer rows or with --no-history. If"
                " there were no such rows, add --allow-gap."
            )

    def _described(self, gap: Gap, place: str) -> str:
        task = self.new_rows.task
        length = gap.end - gap.start
        if self.new_rows.manifest.clocks.get(str(task.time)) == "number":
            unit = SECONDS[task.time_unit]
            start, end = (f"{own / unit:,.15g}" for own in (gap.start, gap.end))
            later = f"{length / unit:,.6g} {task.time_unit}"
        else:
            start, end = (
                f"{pd.Timestamp(own, unit='s'):%Y-%m-%d %H:%M}" for own in (gap.start, gap.end)
            )
            later = f"{length / SECONDS['days']:,.1f} days"
        return f"ends at {start}, and {place} starts at {end}: a gap of {later}"

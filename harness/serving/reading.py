"""Reading new rows in the same way as the table that a model was fitted on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from harness.data.columns import ColumnReader
from harness.data.doubts import Check, find_doubts, raise_doubts
from harness.data.formats import stream_file
from harness.data.frames import ColumnRequest, to_raw_table
from harness.data.personal import concealed
from harness.data.profile import match_category_case
from harness.data.raw_table import RawTable
from harness.data.table import Rows, read_features
from harness.data.task import Task
from harness.serving.folder import SavedModel
from harness.serving.manifest import ModelManifest


@dataclass
class NewRows:
    """Parses the data of one call of `predict`, and collects the notes on it."""

    saved: SavedModel
    task: Task  # The model's task, with this call's options for reading the file.
    notes: dict[str, None] = field(default_factory=dict)  # The keys are an ordered set.
    # A model with an account history reads the data twice. These keep the last input with its
    # result, so that a DataFrame is parsed only once.
    _last_reader: tuple[pd.DataFrame, ColumnReader] | None = None
    _last_features: tuple[ColumnReader, Rows] | None = None

    @property
    def manifest(self) -> ModelManifest:
        return self.saved.manifest

    def readers(self, data: pd.DataFrame | Path, keep: list[str]) -> Iterator[ColumnReader]:
        """Yield a reader for each part of the data, once it is known to have the needed columns."""
        habits: dict[str, Any] = {}  # The parts of a file share their number and date formats.
        needed = self._needed_columns()
        request = ColumnRequest.of(self.task, needed, self.manifest.reading_version == 1)
        if isinstance(data, pd.DataFrame):
            if self._last_reader is None or self._last_reader[0] is not data:
                # Its columns keep their types, in which `keep` returns them.
                raw_table = to_raw_table(data, "the DataFrame", replace(request, text=()))
                self._last_reader = data, self._reader(raw_table, habits)
            readers: Iterable[ColumnReader] = [self._last_reader[1]]
        else:
            readers = (self._reader(part, habits) for part in stream_file(data, self.task, request))
        for reader in readers:
            raise_doubts(find_doubts(self._checks(reader, keep)), reader.raw_table.name)
            self.notes |= dict.fromkeys(reader.raw_table.notes)
            yield reader

    def features(self, reader: ColumnReader) -> Rows:
        """Return the features of one part, apart from the account history features."""
        if self._last_features is None or self._last_features[0] is not reader:
            rows = read_features(reader, self.task.columns)
            rows = match_category_case(rows, self.manifest.profiles)
            self._last_features = reader, concealed(rows, self.manifest.concealed)
        return self._last_features[1]

    def private(self, reader: ColumnReader) -> Rows:
        """Return what `Context.private` holds for one part."""
        columns = {
            key: reader.values(key, "text") if key in self.task.columns else reader.accounts(key)
            for key in self.manifest.private_inputs
        }
        return pd.DataFrame(columns, reader.frame.index)

    def _checks(self, reader: ColumnReader, keep: list[str]) -> Iterator[Check]:
        """Reading each column also finds the rows with a bad cell, and the reader keeps both."""
        table = reader.raw_table
        task = self.task
        for key in dict.fromkeys(self._needed_columns()):
            yield partial(table.require, [key], "The model was fitted with it.")
        for key in keep:
            yield partial(table.require, [key], "Check --keep.")
        for key, column in task.columns.items():
            if not column.derive and key in table.frame:
                yield partial(reader.values, key, column.format)
        if task.time in table.frame and task.time in self.manifest.clocks:
            yield partial(reader.seconds, task.time)

    def _reader(self, raw_table: RawTable, habits: dict[str, Any]) -> ColumnReader:
        return ColumnReader(
            raw_table,
            self.task,
            habits,
            self.manifest.habits,
            self.manifest.reading_version,
            clocks=dict(self.manifest.clocks),
        )

    def _needed_columns(self) -> list[str]:
        task = self.task
        needed = [name for key, column in task.columns.items() for name in column.inputs(key)]
        if self.saved.past is not None:
            needed += filter(None, [task.time, task.amount, *task.entities])
        return needed + task.scores + self.manifest.private_inputs

"""Reading new rows as a model's table was read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from harness.data.columns import ColumnReader
from harness.data.formats import raw_table_from_frame, stream_file
from harness.data.personal import concealed
from harness.data.profile import match_category_case
from harness.data.raw_table import RawTable
from harness.data.table import Rows, read_features
from harness.data.task import Task
from harness.serving.folder import SavedModel
from harness.serving.manifest import ModelManifest


@dataclass
class NewRows:
    saved: SavedModel
    task: Task  # the card's, with this call's options for the file
    notes: dict[str, None] = field(default_factory=dict)
    # A model with a past goes through the data twice, and a DataFrame is parsed only once.
    _frame: tuple[pd.DataFrame, ColumnReader] | None = None
    _features: tuple[ColumnReader, Rows] | None = None

    @property
    def manifest(self) -> ModelManifest:
        return self.saved.manifest

    def readers(self, data: pd.DataFrame | Path, keep: list[str]) -> Iterator[ColumnReader]:
        """One for each part of the data."""
        habits: dict[str, Any] = {}
        needed = self._needed_columns()
        if isinstance(data, pd.DataFrame):
            if self._frame is None or self._frame[0] is not data:
                self._frame = (
                    data,
                    self._reader(raw_table_from_frame(data, "the DataFrame"), habits),
                )
            readers: Iterable[ColumnReader] = [self._frame[1]]
        else:
            readers = (self._reader(own, habits) for own in stream_file(data, self.task, needed))
        for reader in readers:
            reader.raw_table.require(needed, "The model was fitted with it.")
            reader.raw_table.require(keep, "Check --keep.")
            self.notes |= dict.fromkeys(reader.raw_table.notes)
            yield reader

    def features(self, reader: ColumnReader) -> Rows:
        """Apart from the accounts' past."""
        if self._features is None or self._features[0] is not reader:
            rows = match_category_case(
                read_features(reader, self.task.columns), self.manifest.profiles
            )
            self._features = reader, concealed(rows, self.manifest.concealed)
        return self._features[1]

    def _reader(self, sheet: RawTable, habits: dict[str, Any]) -> ColumnReader:
        return ColumnReader(
            sheet, self.task, habits, self.manifest.habits, dict(self.manifest.clocks)
        )

    def _needed_columns(self) -> list[str]:
        task = self.task
        needed = [name for key, column in task.columns.items() for name in column.inputs(key)]
        if self.saved.past is not None:
            needed += filter(None, [task.time, task.amount, *task.entities])
        return needed + task.scores
